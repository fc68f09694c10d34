"""The kinematic limits of a wheeled base and the noise model of its odometry."""

from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field

from stitch_ros.config import Settings
from stitch_ros.geometry.se2 import SE2

DriveType = Literal["holonomic", "differential"]


class Velocity(NamedTuple):
    """A twist in the base frame: `x` forward and `y` to the left in m/s, `yaw` anticlockwise in rad/s."""

    x: float = 0.0
    y: float = 0.0
    yaw: float = 0.0

    @property
    def speed(self) -> float:
        """The norm of the linear velocity, in m/s."""
        return float(np.hypot(self.x, self.y))

    def integrate(self, duration_s: float) -> SE2:
        """Return the displacement after `duration_s` seconds at this velocity: the exponential map of SE(2)."""
        half_rotation = SE2(yaw=self.yaw * duration_s / 2)
        chord_s = duration_s * np.sinc(half_rotation.yaw / np.pi)
        return half_rotation @ SE2(self.x * chord_s, self.y * chord_s) @ half_rotation


class RobotModel(Settings):
    """The drive type, footprint and kinematic limits of the base."""

    drive: DriveType = Field("holonomic", description="The drive type: holonomic or differential")
    radius_m: float = Field(0.17, gt=0, le=2, description="The radius of the base's bounding circle")
    max_speed_m_s: float = Field(0.5, gt=0, le=5, description="The linear velocity limit")
    max_turn_rad_s: float = Field(1.5, gt=0, le=10, description="The angular velocity limit")
    max_accel_m_s2: float = Field(2.5, gt=0, description="The linear acceleration limit")
    max_turn_accel_rad_s2: float = Field(7.5, gt=0, description="The angular acceleration limit")

    def clamp_velocity(self, current: Velocity, target: Velocity, duration_s: float) -> Velocity:
        """Return the velocity nearest to `target` that the limits allow `duration_s` seconds after `current`."""
        linear = _clamp_norm(np.array([target.x, target.y * (self.drive == "holonomic")]), self.max_speed_m_s)
        x, y = current[:2] + _clamp_norm(linear - current[:2], self.max_accel_m_s2 * duration_s)
        angular = _clamp_norm(target.yaw, self.max_turn_rad_s)
        angular = current.yaw + _clamp_norm(angular - current.yaw, self.max_turn_accel_rad_s2 * duration_s)
        return Velocity(float(x), float(y), float(angular))


def _clamp_norm(value: np.ndarray | float, max_norm: float) -> np.ndarray:
    return np.asarray(value) * min(1.0, max_norm / max(float(np.linalg.norm(value)), 1e-12))


class OdometryNoise(Settings):
    """Odometry error as a random walk over the travel distance, which is metres plus radians."""

    position_noise_m: float = Field(
        0.01, ge=0, description="The standard deviation of odometry's position after 1 m or 1 rad of travel"
    )
    heading_noise_rad: float = Field(
        0.01, ge=0, description="The standard deviation of odometry's heading after 1 m or 1 rad of travel"
    )

    def compute_sigmas(self, step: SE2) -> np.ndarray:
        """Return the standard deviations, (3,), of the x, y and yaw of the displacement `step`."""
        unit_sigmas = [self.position_noise_m, self.position_noise_m, self.heading_noise_rad]
        return np.multiply.outer(np.sqrt(step.travel_distance), unit_sigmas)
