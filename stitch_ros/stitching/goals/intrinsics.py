"""The ways in which a goal image may differ from the live camera's images, and their descriptions."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.keypoints import Keypoints
from stitch_ros.stitching.goals.view_adjustment import Adjustment
from stitch_ros.stitching.mapping.landmarks import Match

INTRINSICS_SIGMAS = np.array([0.2, 0.1, 0.03])  # See view_adjustment.INTRINSICS_SIZE.
# Smaller errors are within the accuracy of a calibration.
MIN_INTRINSICS_ERRORS = np.array([0.025, 0.02, 0.025])
SIGNIFICANCE = 4.0  # Standard deviations.
UNVERIFIED_INTRINSICS_REASON = (
    "this view cannot show whether the goal image is cropped: send a snapshot, or the image with its intrinsics"
)
# A descriptor is 3 x 3 cells of 8 gradient directions. Mirroring reverses the columns and reflects the directions.
_MIRRORED_ORDER = np.arange(72).reshape(3, 3, 8)[:, ::-1, (4 - np.arange(8)) % 8].ravel()


def mirror_keypoints(keypoints: Keypoints) -> Keypoints:
    """Return the keypoints that the image of `keypoints` would have if its left and right were exchanged."""
    descriptors = keypoints.descriptors[:, _MIRRORED_ORDER]
    return replace(keypoints, coordinates=keypoints.coordinates * [-1, 1], descriptors=descriptors)


def estimate_focal_error(matches: Sequence[Match], T_map_camera: SE2) -> tuple[float, float]:
    """Return the logarithm of the focal scale that explains the object `matches` near `T_map_camera`, and its sigma.

    A longer focal length makes each object appear nearer, and further from the optical axis. One object cannot tell
    that from a nearer camera.
    """
    information, gradient = np.diag([1e-6, 1e-6, 1e-6, INTRINSICS_SIGMAS[0] ** -2]), np.zeros(4)
    for match in matches:
        residual, camera_jacobian, _ = match.linearise(T_map_camera)
        cos, sin = np.cos(match.sighting.viewpoint.bearing), np.sin(match.sighting.viewpoint.bearing)
        jacobian = np.column_stack([camera_jacobian, [-(cos**2), sin * cos, 0.0][: len(residual)]])
        weighted = np.linalg.solve(match.covariance, jacobian).T
        information, gradient = information + weighted @ jacobian, gradient + weighted @ residual
    covariance = np.linalg.inv(information)
    return float(covariance[3] @ gradient), float(np.sqrt(covariance[3, 3]))


def describe_intrinsics_error(adjustment: Adjustment, focal_scale: float = 1.0) -> str:
    """Return the significant error of the intrinsics in `adjustment`, or an empty string if there is none.

    The goal image's coordinates were divided by `focal_scale` before the adjustment.
    """
    errors = adjustment.intrinsics + np.array([np.log(focal_scale), 0.0, 0.0])
    limits = np.maximum(MIN_INTRINSICS_ERRORS, SIGNIFICANCE * np.sqrt(np.diag(adjustment.intrinsics_covariance)))
    is_zoomed, is_stretched, is_shifted = np.abs(errors) > limits
    if is_zoomed:
        return describe_focal_error(float(np.exp(errors[0])))
    if is_stretched or is_shifted:
        return "the goal image is stretched or cropped off centre: send it unedited, or with its intrinsics"
    return ""


def describe_focal_error(focal_scale: float) -> str:
    """Return the refusal of a goal image whose focal length is `focal_scale` times the assumed one."""
    return (
        f"the goal image is cropped or from another lens: its focal length is about {focal_scale:.2f} times the "
        "expected one; send it unedited, or with its intrinsics"
    )
