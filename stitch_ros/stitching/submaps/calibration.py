"""Corrections to the camera and the odometry that the robot reports, estimated by the bundle adjustment."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property, lru_cache
from itertools import compress

import numpy as np

from stitch_ros.geometry.camera import Camera
from stitch_ros.geometry.se2 import SE2
from stitch_ros.geometry.se3 import to_rotation_matrix
from stitch_ros.stitching.submaps.config import MatchingConfig
from stitch_ros.stitching.submaps.projection import Lens


class Parameter(IntEnum):
    """Indices of the calibration vector. Each is zero for a robot that is as it reports itself."""

    LOG_FOCAL_SCALE = 0
    ROLL = 1
    PITCH = 2  # Positive downward.
    MOUNT_X = 3  # These three move the levelled camera along its own axes.
    MOUNT_Y = 4
    MOUNT_YAW = 5
    TIME_OFFSET = 6  # The image's stamp minus the odometry's, for one instant.
    HEADING_BIAS = 7  # Odometry's heading error per metre.
    TURN_SCALE = 8  # Odometry's heading error per radian.


CAMERA_PARAMETERS = slice(Parameter.LOG_FOCAL_SCALE, Parameter.PITCH + 1)
NOTABLE_CAMERA_ERRORS = np.array([0.01, np.radians(0.5), np.radians(0.5)])  # Objects tolerate less.
SIGNIFICANCE = 4.0  # Standard deviations.
PRIOR_SIGMAS = np.array([0.1, 0.04, 0.04, 0.02, 0.01, 0.02, 0.1, 0.02, 0.03])


@dataclass(frozen=True, eq=False)
class Calibration:
    """The corrections to `nominal_camera`, which is the camera as the robot reports it, and their covariance."""

    nominal_camera: Camera
    values: np.ndarray = field(default_factory=lambda: np.zeros(len(Parameter)))
    covariance: np.ndarray = field(default_factory=lambda: np.diag(PRIOR_SIGMAS**2))

    @property
    def tilt(self) -> np.ndarray:
        """The corrections to roll and pitch."""
        return self.values[Parameter.ROLL : Parameter.PITCH + 1]

    @cached_property
    def lens(self) -> Lens:
        """The projection of keypoints that were extracted with `nominal_camera`."""
        camera = self.nominal_camera
        half_size = np.array([camera.width, camera.height]) / (2 * np.diag(camera.K)[:2])
        focal_scale = float(np.exp(self.values[Parameter.LOG_FOCAL_SCALE]))
        return Lens(camera.mount.R_camera_optical, camera.mount.height_m, half_size, focal_scale)

    @cached_property
    def significant_values(self) -> np.ndarray:
        """`values`, with zero for each that is within its uncertainty. A nominal value is usually exact."""
        return np.where(np.abs(self.values) > SIGNIFICANCE * np.sqrt(np.diag(self.covariance)), self.values, 0.0)

    @cached_property
    def camera_errors(self) -> np.ndarray:
        """The logarithm of the focal scale, the roll and the pitch, with zero for each that is small or uncertain."""
        errors = self.significant_values[CAMERA_PARAMETERS]
        return np.where(np.abs(errors) > NOTABLE_CAMERA_ERRORS, errors, 0.0)

    @cached_property
    def is_camera_measured(self) -> bool:
        """Whether the focal length and the tilt are known well enough to rule out a notable error."""
        return bool((self.covariance.diagonal()[CAMERA_PARAMETERS] < (NOTABLE_CAMERA_ERRORS / SIGNIFICANCE) ** 2).all())

    @cached_property
    def T_base_camera(self) -> SE2:
        """The corrected planar mount."""
        offset = self.significant_values[Parameter.MOUNT_X : Parameter.MOUNT_YAW + 1]
        return self.nominal_camera.mount.T_base_camera @ SE2(*offset.tolist())

    def correct_camera(self, camera: Camera) -> Camera:
        """Return `camera`, which is `nominal_camera` up to a quarter turn, with corrected focal length and tilt."""
        K = camera.K.copy()
        K[:2, :2] *= self.lens.focal_scale
        tilt = to_rotation_matrix(np.append(self.tilt, 0.0)) @ camera.mount.R_camera_optical
        return replace(camera, K=K, mount=replace(camera.mount, R_camera_optical=tilt))

    def has_other_camera_errors(self, other: Calibration) -> bool:
        """Return whether `camera_errors` differs notably from that of `other`."""
        return bool((np.abs(self.camera_errors - other.camera_errors) > NOTABLE_CAMERA_ERRORS / 2).any())

    def describe_corrections(self) -> list[str]:
        """Return a line for each of `camera_errors` that is not zero."""
        log_focal_scale, *tilt = self.camera_errors
        lines = [f"corrected the focal length of the camera info by {np.expm1(log_focal_scale):+.1%}"]
        lines += [
            f"corrected the camera's {n} by {np.degrees(e):+.2f} degrees" for n, e in zip(("roll", "pitch"), tilt)
        ]
        return list(compress(lines, self.camera_errors))

    def with_camera_errors(self, errors: np.ndarray) -> Calibration:
        """Return a calibration that starts again from the `camera_errors` `errors`, which count as significant."""
        values, sigmas = np.zeros(len(Parameter)), PRIOR_SIGMAS.copy()
        values[CAMERA_PARAMETERS] = errors
        sigmas[CAMERA_PARAMETERS] = np.where(errors, np.abs(errors) / (SIGNIFICANCE + 1), sigmas[CAMERA_PARAMETERS])
        return Calibration(self.nominal_camera, values, np.diag(sigmas**2))

    def with_time_offset(self, time_offset_s: float) -> Calibration:
        """Return a copy whose time offset starts again from `time_offset_s`, with its prior uncertainty."""
        values, covariance, index = self.values.copy(), self.covariance.copy(), Parameter.TIME_OFFSET
        covariance[index] = covariance[:, index] = 0
        values[index], covariance[index, index] = time_offset_s, PRIOR_SIGMAS[index] ** 2
        return Calibration(self.nominal_camera, values, covariance)

    def extend_covariance(self, planar_covariance: np.ndarray, config: MatchingConfig) -> np.ndarray:
        """Return the covariance (5, 5) of a pose with `planar_covariance` (3, 3), whose tilt is `tilt`."""
        covariance, tilt = np.zeros((5, 5)), slice(Parameter.ROLL, Parameter.PITCH + 1)
        covariance[:3, :3] = planar_covariance
        covariance[3:, 3:] = self.covariance[tilt, tilt] + config.search_tilt_sigma_rad**2 * np.eye(2)
        return covariance

    def is_for_camera(self, camera: Camera) -> bool:
        """Return whether `camera` reports the same intrinsics and mount as `nominal_camera`."""
        return camera is self.nominal_camera or _is_same_camera(camera, self.nominal_camera)


@lru_cache(4)  # Every frame compares the live camera with a stored map's.
def _is_same_camera(first: Camera, second: Camera) -> bool:
    is_same_size = (first.width, first.height) == (second.width, second.height)
    return is_same_size and np.allclose(first.K, second.K) and first.mount.is_close(second.mount)
