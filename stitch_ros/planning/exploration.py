"""Exploration: rotate once in place, drive to the next viewpoint, and repeat."""

import numpy as np
from pydantic import Field

from stitch_ros.config import Settings
from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.robot_model import RobotModel, Velocity
from stitch_ros.planning.navigation_task import NavigationConfig, NavigationTask
from stitch_ros.planning.navigator import ControlInput, NavigationState
from stitch_ros.planning.path import Path
from stitch_ros.planning.viewpoint_selection import ViewpointSelectionConfig, ViewpointSelector


class ExplorationConfig(Settings):
    """The parameters of ExplorationTask."""

    rotation_overlap_rad: float = Field(
        0.4, ge=0, le=3, description="The part of a full rotation that is omitted because the field of view covers it"
    )
    search_radius_m: float = Field(4.0, ge=0, description="The first viewpoint search covers this range, plus a margin")
    viewpoints: ViewpointSelectionConfig = ViewpointSelectionConfig()


class ExplorationTask:
    """One exploration of the bounds by `robot`, which drives between viewpoints with `navigation_config`."""

    def __init__(self, config: ExplorationConfig, navigation_config: NavigationConfig, robot: RobotModel) -> None:
        self._config, self._navigation_config, self._robot = config, navigation_config, robot
        self._selector = ViewpointSelector(config.viewpoints, navigation_config.path_search)
        self._navigation: NavigationTask | None = None
        self._viewpoint: np.ndarray | None = None  # None while the robot rotates.
        self._start_rotation()

    @property
    def path(self) -> Path | None:
        """The remaining path to the next viewpoint."""
        return self._navigation.path if self._navigation else None

    def step(self, control_input: ControlInput) -> Velocity | None:
        """Return the target velocity for `control_input`, or None if no viewpoint with enough gain remains."""
        if self._viewpoint is None:
            self._remaining_rotation_rad -= control_input.velocity.yaw * control_input.duration_s
            if self._remaining_rotation_rad > 0:
                return Velocity(yaw=control_input.robot.max_turn_rad_s)
            self._selector.visited_viewpoints.append(control_input.estimate.pose.position)
            self._viewpoint = self._select_viewpoint(control_input)
            if self._viewpoint is None:
                return None
        self._navigation = self._navigation or NavigationTask(self._navigation_config, self._robot, should_dock=False)
        result = self._navigation.step(control_input, SE2(*self._viewpoint))
        if result.state is NavigationState.UNREACHABLE:
            self._selector.unreachable_viewpoints.append(self._viewpoint)
        if result.state is not NavigationState.RUNNING:
            self._start_rotation()
        return result.velocity

    def discard_plan(self) -> None:
        """Discard the path to the next viewpoint and its timeouts."""
        self._navigation = None

    def _start_rotation(self) -> None:
        self._navigation = self._viewpoint = None
        self._remaining_rotation_rad = 2 * np.pi - self._config.rotation_overlap_rad

    def _select_viewpoint(self, control_input: ControlInput) -> np.ndarray | None:
        position, costmaps = control_input.estimate.pose.position, control_input.costmaps
        min_clearance_m = self._navigation_config.compute_min_clearance_m(self._robot, control_input.estimate)
        for costmap in costmaps.iterate_costmaps(position + self._config.search_radius_m * np.array([[-1], [1]])):
            viewpoint = self._selector.select_viewpoint(
                position, costmap, costmaps.objects, min_clearance_m, has_walls=costmaps.bounds is None
            )
            if viewpoint is not None:
                return viewpoint
        return None
