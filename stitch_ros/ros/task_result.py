"""The feedback and the result of a navigation task, as the `navigate_to_image` action reports them."""

import math
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from stitch_ros.geometry.se2 import SE2
from stitch_ros.planning.status import TaskCause, TaskPhase, TaskStatus


class ResultCode(StrEnum):
    """How a task ended. The names are those of the action's constants."""

    REACHED = "reached"
    ARRIVED = "arrived"
    REFUSED = "refused"
    FAILED = "failed"
    CANCELLED = "cancelled"
    PREEMPTED = "preempted"


@dataclass(frozen=True)
class TaskFeedback:
    """The progress of a running task. The remaining errors are NaN while the goal or the robot has no pose."""

    phase: TaskPhase
    message: str = ""
    distance_remaining_m: float = math.nan
    angle_remaining_rad: float = math.nan
    pose: SE2 | None = None  # T_map_base.
    elapsed_s: float = 0.0
    goal_name: str = ""  # The place or object that the robot is driving to.

    def __str__(self) -> str:
        return _describe_task(self.phase, self.message, self.distance_remaining_m, self.angle_remaining_rad)


@dataclass(frozen=True)
class TaskResult:
    """The result of a task. The remaining errors are NaN if the goal or the robot had no pose."""

    code: ResultCode
    message: str = ""
    cause: TaskCause = TaskCause.NONE
    distance_remaining_m: float = math.nan
    angle_remaining_rad: float = math.nan

    @classmethod
    def from_status(cls, status: TaskStatus) -> Self:
        """Return the result of a goal that has ended with `status`."""
        return cls(ResultCode(status.phase), status.reason, status.cause, *get_remaining_errors(status))

    @property
    def has_succeeded(self) -> bool:
        """Whether the robot is at the goal: the code is REACHED or ARRIVED."""
        return self.code in (ResultCode.REACHED, ResultCode.ARRIVED)

    def __str__(self) -> str:
        return _describe_task(self.code, self.message, self.distance_remaining_m, self.angle_remaining_rad)


PREEMPTED = TaskResult(ResultCode.PREEMPTED, "another task replaced this goal")


def get_remaining_errors(status: TaskStatus) -> tuple[float, float]:
    """Return the distance in metres and the angle in radians from the robot to the goal of `status`, or NaNs."""
    error = status.pose_error
    return (math.nan, math.nan) if error is None else (float(error.length), float(error.yaw))


def _describe_task(state: str, message: str, distance_m: float, angle_rad: float) -> str:
    remaining = f"{100 * distance_m:.1f} cm and {math.degrees(angle_rad):.2f} deg remaining"
    return ": ".join(filter(None, [state, message, "" if math.isnan(distance_m) else remaining]))
