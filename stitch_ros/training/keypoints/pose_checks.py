"""Verifies that the poses of a transforms.json fit its images, and names the axis convention if they do not."""

import numpy as np

from stitch_ros.errors import InputError
from stitch_ros.geometry.se3 import invert_transform
from stitch_ros.sensors.transforms_file import T_OPENGL_OPTICAL
from stitch_ros.training.keypoints.view_matching import ViewMatches

MAX_DISTANCE_RATIO = 0.6  # Only distinctive matches are evidence.
MIN_MATCH_COUNT, MAX_MATCH_COUNT = 20, 5000
MIN_TOLERANCE_PX, MAX_TOLERANCE_PX, TOLERANCE_PER_MEDIAN = 1.5, 10.0, 4.0
MAX_MEDIAN_ERROR_RAD = 0.025
MIN_ERROR_RATIO = 3.0  # Another convention is named if it fits this much better.


def check_poses(matches: ViewMatches, poses: np.ndarray) -> float:
    """Return the tolerance in pixels within which `matches` fit `poses` (V, 4, 4), which are T_world_optical.

    Raise InputError if they do not fit, or if they fit another convention much better.
    """
    pairs = matches.pairs[matches.distance_ratios < MAX_DISTANCE_RATIO]
    if len(pairs) < MIN_MATCH_COUNT:
        return MAX_TOLERANCE_PX
    sample = matches._replace(pairs=pairs[:: len(pairs) // MAX_MATCH_COUNT + 1])
    error_px = float(np.median(sample.compute_epipolar_errors_px(poses)))
    max_error_px = MAX_MEDIAN_ERROR_RAD * np.median(matches.focal_px)
    matrices = poses @ T_OPENGL_OPTICAL  # As in the file.
    alternatives = {
        "camera-to-world in OpenCV's axes (y down, z forward)": matrices,
        "world-to-camera in OpenCV's axes (y down, z forward)": invert_transform(matrices),
        "world-to-camera in OpenGL's axes": invert_transform(matrices) @ T_OPENGL_OPTICAL,
        "camera-to-world with x left, y up and z forward": matrices @ np.diag([-1.0, -1.0, 1.0, 1.0]),
        "camera-to-world with x forward, y left and z up": matrices[..., [1, 2, 0, 3]] * [-1, -1, 1, 1],
    }
    errors_px = {name: np.median(sample.compute_epipolar_errors_px(other)) for name, other in alternatives.items()}
    convention = min(errors_px, key=errors_px.__getitem__)
    expected = "transform_matrix must be camera-to-world in OpenGL's axes (x right, y up, z backward)"
    if errors_px[convention] < max_error_px and error_px > max(MIN_ERROR_RATIO * errors_px[convention], 1.0):
        raise InputError(
            f"the poses are in another axis convention: they fit the images as {convention}, and {expected}"
        )
    if error_px > max_error_px:
        raise InputError(
            f"the poses do not fit the images: matching features are {error_px:.0f} px from their epipolar lines. "
            f"Check the intrinsics, the order of the frames and the axis convention: {expected}"
        )
    return float(np.clip(TOLERANCE_PER_MEDIAN * error_px, MIN_TOLERANCE_PX, MAX_TOLERANCE_PX))
