"""The planner's behaviour while localisation is lost."""

import numpy as np
from pydantic import Field

from stitch_ros.config import Settings
from stitch_ros.interfaces.robot_model import RobotModel, Velocity

ANGULAR_SPEED_FRACTION = 0.5  # Of the base's limit.


class RecoveryConfig(Settings):
    """The timeouts of LocalisationRecovery."""

    standstill_s: float = Field(3.0, ge=0, description="When lost, stand still for this long before rotating")
    timeout_s: float = Field(20.0, gt=0, description="A task fails when lost for this long, after one full rotation")
    max_attempt_count: int = Field(10, ge=0, description="A task fails when lost beyond standstill_s more often")


class LocalisationRecovery:
    """The recovery state of one task: stand still, then, if `should_rotate`, rotate `robot` once in place.

    A rotation in place is safe without a pose, and may bring a landmark into view.
    """

    def __init__(self, config: RecoveryConfig, robot: RobotModel, should_rotate: bool) -> None:
        self._config, self._should_rotate = config, should_rotate
        self._angular_speed = ANGULAR_SPEED_FRACTION * robot.max_turn_rad_s
        self._rotation_duration_s = 2 * np.pi / self._angular_speed
        self._lost_s = 0.0
        self._attempt_count = 0

    @property
    def is_past_standstill(self) -> bool:
        """Whether the current loss has lasted longer than `standstill_s`."""
        return self._lost_s > self._config.standstill_s

    @property
    def has_failed(self) -> bool:
        """Whether the current loss has timed out, or there have been too many."""
        timeout_s = max(self._config.timeout_s, self._config.standstill_s + self._rotation_duration_s)
        return self._lost_s > timeout_s or self._attempt_count > self._config.max_attempt_count

    def step(self, duration_s: float) -> Velocity:
        """Return the target velocity after another `duration_s` seconds without a valid pose."""
        was_past_standstill = self.is_past_standstill
        self._lost_s += duration_s
        self._attempt_count += self.is_past_standstill and not was_past_standstill
        is_rotating = self._should_rotate and 0 < self._lost_s - self._config.standstill_s < self._rotation_duration_s
        return Velocity(yaw=self._angular_speed if is_rotating else 0.0)

    def mark_localised(self) -> None:
        """End the current loss. The attempt count is kept."""
        self._lost_s = 0.0
