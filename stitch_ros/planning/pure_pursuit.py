"""Path following by pure pursuit, and the speed profile that docking shares."""

import numpy as np
from pydantic import Field

from stitch_ros.config import Settings
from stitch_ros.geometry.se2 import SE2, wrap_angle
from stitch_ros.interfaces.robot_model import RobotModel, Velocity
from stitch_ros.planning.path import Path

SPEED_RAMP_RAD = 0.15  # A holonomic base slows to zero over this much heading error beyond the maximum.
YAW_OFFSET_CUTOFF_FACTOR = 1.5  # An object that needs this multiple of `max_yaw_offset_rad` is ignored.


class ControllerConfig(Settings):
    """The gains and thresholds of PurePursuitController."""

    lookahead_m: float = Field(0.25, gt=0, description="The distance along the path to the point that is pursued")
    gain_per_s: float = Field(3.5, gt=0, description="The proportional gain from position or heading error to speed")
    braking_fraction: float = Field(
        0.5, gt=0, le=1, description="The fraction of the acceleration limit planned for; the rest covers latency"
    )
    max_heading_error_rad: float = Field(0.5, gt=0, description="Beyond this heading error, rotate before driving")
    max_object_bearing_rad: float = Field(
        0.4, ge=0, description="A holonomic base rotates to keep an object within this bearing"
    )
    max_yaw_offset_rad: float = Field(0.45, ge=0, description="The limit of that rotation away from the path")


def compute_bearing(point: np.ndarray, T_map_base: SE2) -> float:
    """Return the bearing of the map position `point` (2,) from `T_map_base`, in radians, positive to the left."""
    x, y = T_map_base.inverse().apply(point)
    return float(np.arctan2(y, x))


class PurePursuitController:
    """Computes target velocities within the limits of `robot`."""

    def __init__(self, config: ControllerConfig, robot: RobotModel) -> None:
        self._config, self.robot = config, robot

    @property
    def stopping_distance_m(self) -> float:
        """The braking distance from the maximum speed."""
        return self.robot.max_speed_m_s**2 / (2 * self._config.braking_fraction * self.robot.max_accel_m_s2)

    def compute_linear_speed(self, distance_m: float) -> float:
        """Return the signed speed from which the base can stop within the signed `distance_m`."""
        return self._compute_speed(distance_m, self.robot.max_speed_m_s, self.robot.max_accel_m_s2)

    def compute_angular_speed(self, angle_rad: float) -> float:
        """Return the signed angular speed from which the base can stop within `angle_rad`, after wrapping."""
        return self._compute_speed(wrap_angle(angle_rad), self.robot.max_turn_rad_s, self.robot.max_turn_accel_rad_s2)

    def compute_alignment(self, heading_error: float) -> float:
        """Return the fraction of its speed at which the base may drive while it is `heading_error` off its course."""
        return max(0.0, 1 - (heading_error / self._config.max_heading_error_rad) ** 2)

    def follow_path(self, path: Path, T_map_base: SE2, object_bearings: np.ndarray) -> Velocity:
        """Return the velocity that follows `path` from `T_map_base` with the path in the field of view.

        A holonomic base also rotates towards the nearest of `object_bearings` (N,), to keep a landmark in view.
        """
        max_heading_error_rad = self._config.max_heading_error_rad
        bearing, speed = self._pursue_lookahead_point(path, T_map_base)
        if self.robot.drive == "differential":
            return Velocity(speed * self.compute_alignment(bearing), 0.0, self.compute_angular_speed(bearing))
        angular_speed = self.compute_angular_speed(bearing + self._compute_yaw_offset(object_bearings - bearing))
        speed *= np.clip((max_heading_error_rad - abs(bearing)) / SPEED_RAMP_RAD + 1, 0, 1)
        return Velocity(speed * np.cos(bearing), speed * np.sin(bearing), angular_speed)

    def follow_path_with_yaw(self, path: Path, T_map_base: SE2, target_yaw: float) -> Velocity:
        """Return the velocity that moves a holonomic base at `T_map_base` along `path` and rotates to `target_yaw`."""
        bearing, speed = self._pursue_lookahead_point(path, T_map_base)
        angular_speed = self.compute_angular_speed(target_yaw - T_map_base.yaw)
        return Velocity(speed * np.cos(bearing), speed * np.sin(bearing), angular_speed)

    def _compute_speed(self, error: float, max_speed: float, max_acceleration: float) -> float:
        braking_speed = np.sqrt(2 * self._config.braking_fraction * max_acceleration * abs(error))
        return float(np.sign(error) * min(max_speed, self._config.gain_per_s * abs(error), braking_speed))

    def _pursue_lookahead_point(self, path: Path, T_map_base: SE2) -> tuple[float, float]:
        """Return the bearing of the lookahead point and the speed towards it."""
        lookahead_m = self._config.lookahead_m
        lookahead_point = path.interpolate(lookahead_m)
        remaining_m = float(np.linalg.norm(lookahead_point - T_map_base.position)) + max(path.length_m - lookahead_m, 0)
        return compute_bearing(lookahead_point, T_map_base), self.compute_linear_speed(remaining_m)

    def _compute_yaw_offset(self, bearings_from_path: np.ndarray) -> float:
        """Return the rotation from the path's direction that brings the nearest object into view."""
        max_bearing, max_offset = self._config.max_object_bearing_rad, self._config.max_yaw_offset_rad
        nearest_bearing = min(wrap_angle(bearings_from_path), key=abs, default=0.0)
        offset = nearest_bearing - np.clip(nearest_bearing, -max_bearing, max_bearing)
        return float(np.clip(offset, -max_offset, max_offset) * (abs(offset) < YAW_OFFSET_CUTOFF_FACTOR * max_offset))
