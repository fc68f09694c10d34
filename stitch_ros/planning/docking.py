"""The end of a drive: follow the goal's axis, servo to the goal pose, and retry to remove the lateral error."""

from collections.abc import Generator
from typing import NamedTuple

import numpy as np
from pydantic import Field

from stitch_ros.config import Settings
from stitch_ros.geometry.se2 import SE2, wrap_angle
from stitch_ros.interfaces.robot_model import Velocity
from stitch_ros.planning.pure_pursuit import PurePursuitController

COARSE_YAW_TOLERANCE_RAD = 0.02  # For the rotations before servoing and before a lateral correction.
MIN_SPEED_MARGIN = 1.1  # A command at exactly the minimum speed may be rounded down.
AXIS_END_M = 0.02  # Servoing takes over this far before the goal.
REVERSE_LIMIT_FRACTION = 0.6  # Of `max_reverse_m`, for one move; the rest is left for servoing.


class DockingConfig(Settings):
    """The tolerances and timeouts of DockingController, and the base's limits at low speed."""

    position_tolerance_m: float = Field(0.004, gt=0, description="The position error at which servoing has converged")
    yaw_tolerance_rad: float = Field(0.0015, gt=0, description="The heading error at which servoing has converged")
    lateral_tolerance_m: float = Field(
        0.004, gt=0, description="A differential drive retries if its lateral error exceeds this"
    )
    settling_time_s: float = Field(0.5, gt=0, description="How long the errors must stay within their tolerances")
    servo_timeout_s: float = Field(3.0, gt=0, description="The maximum duration of servoing in each attempt")
    occlusion_timeout_s: float = Field(
        4.0, ge=0, description="Servoing lasts this much longer while the view does not match the goal"
    )
    servo_speed_fraction: float = Field(
        0.6, gt=0, le=1, description="Scales the servo's speed, which must be slower than the goal's low-pass filter"
    )
    max_retry_count: int = Field(3, ge=0, description="The maximum number of lateral corrections")
    retry_reverse_m: float = Field(
        0.05, ge=0, le=0.1, description="A lateral correction reverses to this far behind the goal, if that is free"
    )
    approach_speed_m_s: float = Field(0.15, gt=0, description="The speed from the staging pose to the goal")
    approach_lookahead_m: float = Field(0.12, gt=0, description="The distance along the goal's axis that is pursued")
    min_speed_m_s: float = Field(0.01, ge=0, le=0.2, description="The lowest linear speed at which the base moves")
    min_turn_rad_s: float = Field(0.01, ge=0, le=0.5, description="The lowest angular speed at which the base moves")
    max_reverse_m: float = Field(0.15, ge=0, description="How far a differential drive may reverse")


class DockingInput(NamedTuple):
    """The input of one control cycle."""

    pose_error: SE2  # T_base_goal.
    T_odom_base: SE2
    duration_s: float
    is_measured: bool  # Whether the current view verifies `pose_error`.
    is_rear_free: bool  # Whether the base touches no obstacle `retry_reverse_m` behind the goal.


# Yields a velocity for each input that it is sent, and returns the first input that it did not consume.
type _Manoeuvre = Generator[Velocity, DockingInput, DockingInput]


class DockingController:
    """One docking sequence. `controller` supplies the speed profile and the drive type.

    If `is_staged`, the sequence starts behind the goal, and first follows the goal's x axis.
    """

    def __init__(self, config: DockingConfig, controller: PurePursuitController, is_staged: bool) -> None:
        self._config, self._controller, self._is_staged = config, controller, is_staged
        self._is_holonomic = controller.robot.drive == "holonomic"
        self._manoeuvre: _Manoeuvre | None = None

    def step(self, feedback: DockingInput) -> Velocity | None:
        """Return the velocity for `feedback`, or None once docking has converged or used all of its retries."""
        try:
            if self._manoeuvre is not None:
                return self._manoeuvre.send(feedback)
            self._manoeuvre = self._dock(feedback)
            return next(self._manoeuvre)
        except StopIteration:
            return None

    def _dock(self, feedback: DockingInput) -> _Manoeuvre:
        if self._is_staged:
            feedback = yield from self._follow_goal_axis(feedback)
        feedback = yield from self._servo_to_goal(feedback)
        for _ in range(0 if self._is_holonomic else self._config.max_retry_count):
            error = feedback.pose_error
            if abs(error.y) < self._config.lateral_tolerance_m and self._can_drive(error.x):
                break
            # Reversing onto the goal's axis needs a far smaller rotation than driving to the goal itself.
            rear_error = error @ SE2(-self._config.retry_reverse_m)
            if feedback.is_rear_free and self._can_drive(-rear_error.length):
                error = rear_error
            rotation = float(np.arctan2(error.y, error.x))
            if self._can_drive(-error.length):
                rotation = wrap_angle(rotation, np.pi)  # Reverse if that needs the smaller rotation.
            feedback = yield from self._rotate_in_place(feedback, error.yaw - rotation)
            distance_m = error.x * np.cos(rotation) + error.y * np.sin(rotation)
            feedback = yield from self._drive_by_odometry(feedback, distance_m)
            feedback = yield from self._servo_to_goal(feedback)
        return feedback

    def _can_drive(self, distance_m: float) -> bool:
        max_reverse_m = max(REVERSE_LIMIT_FRACTION * self._config.max_reverse_m, self._config.position_tolerance_m)
        return self._is_holonomic or distance_m > -max_reverse_m

    def _follow_goal_axis(self, feedback: DockingInput) -> _Manoeuvre:
        config, controller = self._config, self._controller
        while (remaining_m := -feedback.pose_error.inverse().x) > AXIS_END_M:
            x, y, yaw = feedback.pose_error @ SE2(config.approach_lookahead_m - remaining_m)
            bearing = float(np.arctan2(y, x))
            heading_error = yaw if self._is_holonomic else bearing
            speed = min(config.approach_speed_m_s, controller.compute_linear_speed(remaining_m))
            speed *= controller.compute_alignment(heading_error)
            angular_speed = controller.compute_angular_speed(heading_error)
            feedback = yield Velocity(speed * np.cos(bearing), speed * np.sin(bearing), angular_speed)
        return feedback

    def _rotate_in_place(self, feedback: DockingInput, target_yaw_error: float) -> _Manoeuvre:
        while abs(angle := wrap_angle(feedback.pose_error.yaw - target_yaw_error)) > COARSE_YAW_TOLERANCE_RAD:
            if not (angular_speed := self._compute_angular_speed(angle, feedback.duration_s)):
                break
            feedback = yield Velocity(yaw=angular_speed)
        return feedback

    def _drive_by_odometry(self, feedback: DockingInput, distance_m: float) -> _Manoeuvre:
        """With the goal's view out of the image, the noise of the estimated pose exceeds `distance_m`."""
        T_start_odom, direction = feedback.T_odom_base.inverse(), np.sign(distance_m)
        while True:
            remaining_m = distance_m - (T_start_odom @ feedback.T_odom_base).x
            speed = self._compute_linear_speed(remaining_m, feedback.duration_s)
            if direction * speed <= 0 or abs(remaining_m) < self._config.position_tolerance_m / 8:
                return feedback
            feedback = yield Velocity(speed)

    def _servo_to_goal(self, feedback: DockingInput) -> _Manoeuvre:
        """Rotate to the goal's heading, then reduce the controllable errors until they settle or time out."""
        config = self._config
        feedback = yield from self._rotate_in_place(feedback, 0.0)
        elapsed_s = settled_s = 0.0
        while settled_s < config.settling_time_s or not feedback.is_measured:
            if elapsed_s >= config.servo_timeout_s + (not feedback.is_measured) * config.occlusion_timeout_s:
                break
            x, y, yaw = feedback.pose_error
            x, y = x * self._can_drive(x), y * self._is_holonomic
            distance_m = np.hypot(x, y)
            speed = self._compute_linear_speed(distance_m, feedback.duration_s, config.servo_speed_fraction)
            angular_speed = self._compute_angular_speed(yaw, feedback.duration_s)
            is_within_tolerance = (distance_m < config.position_tolerance_m or not speed) and (
                abs(yaw) < config.yaw_tolerance_rad or not angular_speed
            )
            settled_s = settled_s + feedback.duration_s if is_within_tolerance else 0.0
            gain = speed / max(distance_m, 1e-9)
            feedback = yield Velocity(gain * x, gain * y, angular_speed)
            elapsed_s += feedback.duration_s
        return feedback

    def _compute_linear_speed(self, distance_m: float, period_s: float, fraction: float = 1.0) -> float:
        speed = fraction * self._controller.compute_linear_speed(distance_m)
        return _apply_min_speed(speed, self._config.min_speed_m_s, distance_m, period_s)

    def _compute_angular_speed(self, angle_rad: float, period_s: float) -> float:
        speed = self._controller.compute_angular_speed(angle_rad)
        return _apply_min_speed(speed, self._config.min_turn_rad_s, angle_rad, period_s)


def _apply_min_speed(speed: float, min_speed: float, error: float, period_s: float) -> float:
    """Raise `speed` to `min_speed`, or return 0 if one `period_s` at that speed would overshoot `error`."""
    min_speed *= MIN_SPEED_MARGIN
    return float(np.sign(speed) * max(abs(speed), min_speed)) if abs(error) > min_speed * period_s else 0.0
