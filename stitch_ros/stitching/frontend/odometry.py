"""Converts odometry poses to relative motions, and detects discontinuities."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from pydantic import Field

from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.robot_model import OdometryNoise


class OdometryConfig(OdometryNoise):
    """The odometry's minimum noise, and the limits of plausible motion."""

    jump_speed_m_s: float = Field(2.0, gt=0, description="Odometry that translates faster than this has jumped")
    jump_turn_rad_s: float = Field(6.0, gt=0, description="Odometry that rotates faster than this has jumped")
    jump_margin: float = Field(0.05, ge=0, description="Metres or radians that timestamp jitter may add to a step")


class OdometryError(Exception):
    """The motion since the previous frame is unknown. The message states the cause."""


@dataclass(frozen=True, eq=False)
class RelativePose:
    """A motion `step` in the frame of its start, with a `covariance` (3, 3) in the frame of its end."""

    step: SE2 = field(default_factory=SE2)
    covariance: np.ndarray = field(default_factory=lambda: np.zeros((3, 3)))

    def compose(self, other: RelativePose) -> RelativePose:
        """Return this motion followed by `other`, with independent errors."""
        jacobian = other.step.inverse().adjoint()
        return RelativePose(self.step @ other.step, jacobian @ self.covariance @ jacobian.T + other.covariance)

    def change_frame(self, T_base_camera: SE2) -> RelativePose:
        """Return the motion of a frame that is mounted at `T_base_camera` on the one that makes this motion."""
        return RelativePose(T_base_camera.inverse()).compose(self).compose(RelativePose(T_base_camera))


class OdometryReader:
    """Differentiates a sequence of odometry poses. `T_odom_base` is the latest valid one."""

    def __init__(self, config: OdometryConfig) -> None:
        self._config = config
        self._time_s: float | None = None
        self.T_odom_base = SE2()

    def read_step(self, time_s: float, T_odom_base: SE2, T_odom_previous: SE2 | None = None) -> SE2:
        """Return the base's uncorrected motion since the previous call, whose pose `T_odom_previous` may revise.

        Raises OdometryError if `time_s` has decreased or the step to `T_odom_base` is implausibly fast. The next call
        then continues from this pose.
        """
        step = (T_odom_previous or self.T_odom_base).inverse() @ T_odom_base
        previous_time_s, self._time_s, self.T_odom_base = self._time_s, time_s, T_odom_base
        if previous_time_s is None:
            return SE2()
        elapsed_s, config = time_s - previous_time_s, self._config
        if elapsed_s < 0:
            raise OdometryError(f"the clock ran backwards by {-elapsed_s:.3g} s")
        if (
            step.length > config.jump_margin + config.jump_speed_m_s * elapsed_s
            or abs(step.yaw) > config.jump_margin + config.jump_turn_rad_s * elapsed_s
        ):
            raise OdometryError(f"odometry jumped by {step.length:.2f} m and {step.yaw:.2f} rad in {elapsed_s:.3g} s")
        return step
