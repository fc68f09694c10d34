"""Odometry between consecutive keyframes, as residuals of the bundle adjustment."""

from dataclasses import dataclass

import numpy as np

from stitch_ros.geometry.se2 import SE2, SE2Array, wrap_angle
from stitch_ros.stitching.frontend.odometry import RelativePose
from stitch_ros.stitching.submaps.calibration import Parameter

MIN_VARIANCE = 1e-7
ODOMETRY = np.dtype(
    [
        ("T_odom_base", "f8", 3),  # At the image's stamp minus `time_offset_s`.
        ("velocity", "f8", 3),  # In the base's axes.
        ("time_offset_s", "f8"),  # The offset that was already compensated when the odometry was looked up.
        ("weights", "f8", 3),  # Inverse standard deviations of the step from the previous keyframe; 0 if it is unknown.
    ]
)


@dataclass(frozen=True, eq=False)
class OdometryChain:
    """ODOMETRY `rows`, one per keyframe, of a base whose nominal mount is `T_base_camera`."""

    rows: np.ndarray
    T_base_camera: SE2

    def predict_steps(self, calibration: np.ndarray) -> np.ndarray:
        """Return the camera's motions (K - 1, 3) between keyframes that the odometry implies under `calibration`."""
        remaining_offsets_s = calibration[Parameter.TIME_OFFSET] - self.rows["time_offset_s"]
        poses = SE2Array(*self.rows["T_odom_base"].T) @ SE2Array(*(-remaining_offsets_s * self.rows["velocity"].T))
        steps = poses.select(slice(None, -1)).inverse() @ poses.select(slice(1, None))
        yaw_errors = calibration[Parameter.HEADING_BIAS] * steps.x + calibration[Parameter.TURN_SCALE] * steps.yaw
        steps = SE2Array(steps.x, steps.y - steps.x * yaw_errors / 2, steps.yaw - yaw_errors)
        T_base_camera = self.T_base_camera @ SE2(*calibration[Parameter.MOUNT_X : Parameter.MOUNT_YAW + 1])
        return np.array(T_base_camera.inverse() @ steps @ T_base_camera).T

    def linearise(self, poses: np.ndarray, calibration: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the whitened residuals (K - 1, 3), and their Jacobians (K - 1, 3, 6) by both poses' x, y and yaw."""
        before, after = SE2Array(*poses[:-1, :3].T), SE2Array(*poses[1:, :3].T)
        steps = before.inverse() @ after
        residuals = self.predict_steps(calibration) - np.array(steps).T
        residuals[:, 2] = wrap_angle(residuals[:, 2])
        cos, sin, zero = np.cos(before.yaw), np.sin(before.yaw), np.zeros(len(steps.x))
        rows = [
            [-cos, -sin, steps.y, cos, sin, zero],
            [sin, -cos, -steps.x, -sin, cos, zero],
            [zero, zero, zero - 1, zero, zero, zero + 1],
        ]
        return self.rows["weights"][1:] * residuals, self.rows["weights"][1:, :, None] * np.array(rows).transpose(
            2, 0, 1
        )

    def differentiate_calibration(self, calibration: np.ndarray) -> np.ndarray:
        """Return the Jacobians (K - 1, 3, len(Parameter)) that accompany those of `linearise`."""
        step, nominal = 1e-6, self.predict_steps(calibration)
        changes = [nominal - self.predict_steps(calibration + delta) for delta in step * np.eye(len(calibration))]
        return self.rows["weights"][1:, :, None] * wrap_angle(np.stack(changes, axis=2)) / step


class OdometrySampler:
    """Follows the odometry of every frame, and provides the ODOMETRY row of a keyframe."""

    def __init__(self) -> None:
        self.T_odom_base = SE2()
        self.step_since_keyframe: SE2 | None = None  # None if odometry was interrupted since.
        self._time_s: float | None = None
        self._time_offset_s = 0.0
        self._velocity = np.zeros(3)
        self._motion = RelativePose()
        self._latest_row: np.ndarray | None = None

    def add_frame(self, time_s: float, T_odom_base: SE2, time_offset_s: float, step: SE2, motion: RelativePose) -> None:
        """Add the frame at `time_s`, whose `T_odom_base` was looked up `time_offset_s` earlier.

        `step` is the odometry's motion since the previous frame, and `motion` supplies its covariance.
        """
        if self._time_s is not None and (elapsed_s := time_s - self._time_s) > 1e-3:
            self._velocity = np.array(step) / elapsed_s
        if self._latest_row is not None:  # A central difference, now that the frame after the keyframe is known.
            self._latest_row["velocity"] = (self._latest_row["velocity"] + self._velocity) / 2
        self.step_since_keyframe = self.step_since_keyframe and self.step_since_keyframe @ step
        self.T_odom_base, self._time_s, self._time_offset_s = T_odom_base, time_s, time_offset_s
        self._motion, self._latest_row = self._motion.compose(motion), None

    def reset(self) -> None:
        """Record that the motion since the latest keyframe is unknown."""
        self.step_since_keyframe = self._time_s = self._latest_row = None

    def take_row(self) -> np.ndarray:
        """Return the row of a keyframe at the latest frame."""
        weights = (self.step_since_keyframe is not None) / np.sqrt(np.diag(self._motion.covariance) + MIN_VARIANCE)
        self._latest_row = np.array((tuple(self.T_odom_base), self._velocity, self._time_offset_s, weights), ODOMETRY)
        self.step_since_keyframe, self._motion = SE2(), RelativePose()
        return self._latest_row
