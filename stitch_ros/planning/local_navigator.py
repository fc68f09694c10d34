"""The navigator that drives the base with the planner's own path search and controllers."""

from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.robot_model import RobotModel
from stitch_ros.planning.navigation_task import NavigationConfig, NavigationTask
from stitch_ros.planning.navigator import ControlInput, NavigationResult
from stitch_ros.planning.path import Path


class LocalNavigator:
    """A `Navigator` that runs one NavigationTask for `robot` at a time, ending with docking."""

    is_standalone = True
    is_commanding = True

    def __init__(self, config: NavigationConfig, robot: RobotModel) -> None:
        self._config, self._robot = config, robot
        self._task: NavigationTask | None = None

    @property
    def has_started(self) -> bool:
        """Whether a path was found or docking began."""
        return self._task is not None and self._task.has_started

    @property
    def path(self) -> Path | None:
        """The remaining path."""
        return self._task.path if self._task else None

    def step(self, control_input: ControlInput, T_map_goal: SE2) -> NavigationResult:
        """Run one control cycle with `control_input` towards `T_map_goal`."""
        self._task = self._task or NavigationTask(self._config, self._robot, should_dock=True)
        return self._task.step(control_input, T_map_goal)

    def step_search(self, duration_s: float) -> bool:
        """Return False: the planner itself rotates a base that no other stack drives."""
        return False

    def suspend(self) -> None:
        """Do nothing: the base moves only by the velocities that `step` returns."""

    def discard_plan(self) -> None:
        """Discard the path and its timeouts."""
        self._task = None

    def reset(self) -> None:
        """Discard all state of the current goal."""
        self.discard_plan()
