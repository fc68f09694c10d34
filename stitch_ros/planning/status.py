"""The status of the planner's task, as published on `goal/status`."""

from dataclasses import dataclass
from enum import StrEnum

from stitch_ros.geometry.se2 import SE2


class TaskPhase(StrEnum):
    """The phase of a task. The values are part of the `goal/status` topic's format."""

    IDLE = "idle"
    EXPLORING = "exploring"
    EXPLORED = "explored"
    SEARCHING = "searching"  # Exploring until an object of the goal image is mapped.
    DRIVING = "driving"
    WAITING = "waiting"  # The task is paused, and resumes unless it times out first.
    REACHED = "reached"  # The pose error is verified to be within `reached_m` and `reached_rad`.
    ARRIVED = "arrived"  # Nav2 has succeeded within its own tolerance.
    REFUSED = "refused"  # The task was rejected before the robot moved.
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def is_active(self) -> bool:
        """Whether a task is in progress."""
        return self in (TaskPhase.EXPLORING, TaskPhase.SEARCHING, TaskPhase.DRIVING, TaskPhase.WAITING)


class TaskCause(StrEnum):
    """Why a task was refused or has failed, for programs. `TaskStatus.reason` has the details."""

    NONE = "none"
    INVALID_GOAL = "invalid_goal"  # The request is malformed, or is not allowed in this configuration.
    GOAL_NOT_LOCATED = "goal_not_located"
    UNKNOWN_NAME = "unknown_name"
    UNREACHABLE = "unreachable"
    LOST = "lost"
    NOT_VERIFIED = "not_verified"  # The drive has ended, but the view or the pose error does not confirm the arrival.
    MAP_REPLACED = "map_replaced"
    NAVIGATOR_FAILED = "navigator_failed"
    TIMEOUT = "timeout"


@dataclass(frozen=True)
class TaskStatus:
    """The phase of the current or last task, and its cause."""

    phase: TaskPhase = TaskPhase.IDLE
    reason: str = ""
    pose_error: SE2 | None = None  # The estimated T_base_goal.
    cause: TaskCause = TaskCause.NONE
