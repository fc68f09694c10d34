"""The interface between the planner, which manages tasks, and the component that moves the robot to a pose."""

from enum import Enum, auto
from typing import NamedTuple, Protocol

from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.estimate import Estimate, ResolvedGoal
from stitch_ros.interfaces.robot_model import RobotModel, Velocity
from stitch_ros.planning.costmap_cache import CostmapCache
from stitch_ros.planning.path import Path


class ControlInput(NamedTuple):
    """The input of one control cycle."""

    estimate: Estimate
    velocity: Velocity  # The previous command.
    duration_s: float  # The time since the previous cycle.
    costmaps: CostmapCache
    robot: RobotModel  # The current limits, which may change during a task.
    goal: ResolvedGoal | None = None  # None while exploring.


class NavigationState(Enum):
    """The progress of a navigator towards its goal."""

    RUNNING = auto()
    WAITING = auto()  # The navigator is not ready yet.
    UNREACHABLE = auto()  # There is no path to the goal, or the robot makes no progress.
    ABORTED = auto()  # An external navigator failed or is unavailable.
    ARRIVED = auto()  # The robot is within a coarse tolerance of the goal.
    DOCKED = auto()  # Docking has finished, so the pose error should be within the goal tolerances.


class NavigationResult(NamedTuple):
    """The output of one control cycle."""

    state: NavigationState = NavigationState.RUNNING
    velocity: Velocity = Velocity()  # The target, before the acceleration limits.
    reason: str = ""  # The cause of WAITING, UNREACHABLE or ABORTED.


class Navigator(Protocol):
    """Moves the robot to a goal pose, by velocity commands or through an external navigation stack."""

    @property
    def is_standalone(self) -> bool:
        """Whether no other stack drives the base, so that the planner may also explore and rotate when lost."""

    @property
    def is_commanding(self) -> bool:
        """Whether the planner's velocity is to be sent to the base at present."""

    @property
    def has_started(self) -> bool:
        """Whether the robot may have moved for the current goal."""

    @property
    def path(self) -> Path | None:
        """The remaining path, if the navigator planned one."""

    def step(self, control_input: ControlInput, T_map_goal: SE2) -> NavigationResult:
        """Run one control cycle with `control_input`. `T_map_goal` may change between cycles."""

    def step_search(self, duration_s: float) -> bool:
        """Have another stack rotate the lost robot for another `duration_s`. Return whether it is still rotating."""

    def suspend(self) -> None:
        """Stop any motion that continues without calls to `step`. The next `step` resumes it."""

    def discard_plan(self) -> None:
        """Discard the path and its timeouts, so that the next `step` plans again."""

    def reset(self) -> None:
        """Stop, and discard all state of the current goal."""
