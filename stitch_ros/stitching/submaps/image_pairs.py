"""Measurements from two consecutive images, matched by descriptor alone, which work before anything is calibrated."""

import numpy as np

from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.keypoints import Keypoints, normalise_descriptors
from stitch_ros.stitching.submaps.projection import Lens, compute_directions, project_points

MIN_SIMILARITY, MIN_MATCH_COUNT = 0.93, 20
MIN_BEARING_SPAN_RAD = 0.35  # Translation also shifts a narrow group of points uniformly.
MAX_RELATIVE_DEVIATION, MAX_STATIONARY_DEVIATION_RAD = 0.1, 0.002
FOCAL_SCALES = np.geomspace(0.4, 2.5, 47)
MAX_INVERSE_RANGE = 1.5
TRANSFER_SIGMA = 0.012  # In normalised coordinates. It covers odometry's error and one step of FOCAL_SCALES.
MIN_INLIER_FRACTION = 0.4


def measure_rotation(before: Keypoints, after: Keypoints, lens: Lens) -> float | None:
    """Return the yaw of `lens` from `before` to `after`, or None unless a rotation alone explains their matches."""
    if (matches := _match_descriptors(before, after)) is None:
        return None
    start_bearings, end_bearings = (compute_directions(coordinates, np.zeros(5), lens)[0] for coordinates in matches)
    changes = start_bearings - end_bearings
    yaw = float(np.median(changes))
    deviation = np.median(np.abs(changes - yaw))
    is_rotation = deviation < max(MAX_RELATIVE_DEVIATION * abs(yaw), MAX_STATIONARY_DEVIATION_RAD)
    return yaw if is_rotation and np.ptp(np.quantile(start_bearings, [0.1, 0.9])) > MIN_BEARING_SPAN_RAD else None


def measure_focal_scale(before: Keypoints, after: Keypoints, motion: SE2, lens: Lens) -> float | None:
    """Return the focal scale of `lens` with which the camera's `motion` takes `before` to `after`, or None.

    `motion` must include a rotation. The result is coarse, and includes the error of the odometry's rotation.
    """
    if (matches := _match_descriptors(before, after)) is None:
        return None
    (start, end), pose, scores = matches, np.array([[*motion, 0.0, 0.0]]), []
    origins = np.tile([0, 0, lens.height_m], (len(start), 1))
    for scaled_lens in (lens._replace(focal_scale=scale) for scale in FOCAL_SCALES):
        points = np.column_stack([*compute_directions(start, np.zeros(5), scaled_lens), np.zeros(len(start))])
        projection = project_points(points, origins, pose, 0, scaled_lens)
        offsets, parallaxes = end - projection.coordinates, projection.by_point[..., 2]
        inverse_ranges = np.vecdot(offsets, parallaxes) / (np.vecdot(parallaxes, parallaxes) + 1e-12)
        errors = offsets - inverse_ranges.clip(0, MAX_INVERSE_RANGE)[:, None] * parallaxes
        scores.append(np.exp(-np.vecdot(errors, errors) / (2 * TRANSFER_SIGMA**2)).mean())
    return float(FOCAL_SCALES[np.argmax(scores)]) if max(scores) > MIN_INLIER_FRACTION else None


def _match_descriptors(before: Keypoints, after: Keypoints) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the coordinates (N, 2) in each image of the mutually most similar keypoints, or None if they are few."""
    if min(len(before), len(after)) < MIN_MATCH_COUNT:
        return None
    similarities = normalise_descriptors(before.descriptors) @ normalise_descriptors(after.descriptors).T
    rows, columns = np.arange(len(before)), similarities.argmax(axis=1)
    is_match = (similarities.argmax(axis=0)[columns] == rows) & (similarities[rows, columns] > MIN_SIMILARITY)
    if is_match.sum() < MIN_MATCH_COUNT:
        return None
    return before.coordinates[is_match], after.coordinates[columns[is_match]]
