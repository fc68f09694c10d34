"""One drive to one pose: plan, follow the path through observed cells, replan and dock."""

import numpy as np
from pydantic import Field

from stitch_ros.config import Settings
from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.estimate import Estimate
from stitch_ros.interfaces.robot_model import RobotModel, Velocity
from stitch_ros.planning.costmap import Costmap, UnknownCellPolicy
from stitch_ros.planning.docking import DockingConfig, DockingController, DockingInput
from stitch_ros.planning.goal_clearance import is_beside_obstacle
from stitch_ros.planning.navigator import ControlInput, NavigationResult, NavigationState
from stitch_ros.planning.path import Path
from stitch_ros.planning.path_search import DijkstraPlanner, PathSearchConfig
from stitch_ros.planning.pure_pursuit import ControllerConfig, PurePursuitController, compute_bearing

GOAL_COSTMAP_MARGIN_M = 1.0
CLEARANCE_HYSTERESIS_M = 0.03  # A path stays valid with this much less clearance than planning requires.
REPLAN_PERIOD_PATH_M_PER_S = 3.0  # The replanning period is at least the path's length divided by this.
OCCLUSION_BEARING_RAD = 0.2  # A cell counts as in view within this bearing.
STAGING_FRACTIONS = (1.0, 0.75, 0.5)  # Of `staging_m`; the longest approach that is free is used.
# An approach that leaves the floor driven before keeps this clearance, or that of its goal.
MAX_OFF_TRACK_FRACTION, OFF_TRACK_CLEARANCE_M = 0.5, 0.45
MAX_CONTACT_MOTION, MIN_CONTACT_SPEED_M_S = 0.01, 0.05  # The first is in metres, and in radians.
NEAR_OBSTACLE_REASON = "the goal is unreachable: an obstacle beside it may extend further than the sensors show"
MAX_APPROACH_SLOPE = 0.15  # The lateral error over the remaining distance from which an approach converges.
DOCKING_TIMEOUT_DISCOUNT = 3 / 4  # Retries are slow, so this fraction of docking time is not counted as a stall.
DETOUR_PROGRESS_STEPS = 3  # A path that is longer than the last by this many `min_progress_m` is a detour.


class NavigationConfig(Settings):
    """The margins, distances and timeouts of NavigationTask."""

    safety_margin_m: float = Field(0.05, ge=0, description="The clearance required beyond radius_m")
    max_uncertainty_margin_m: float = Field(
        0.15, ge=0, description="The limit of the further clearance, which is two standard deviations of the position"
    )
    goal_margin_m: float = Field(
        0.09, ge=0, le=0.6, description="Without masks, the clearance beyond radius_m beside and behind a goal"
    )
    new_obstacle_margin_m: float = Field(
        0.3, ge=0, le=0.6, description="The same from an obstacle that has appeared on floor driven before"
    )
    docking_start_m: float = Field(0.03, gt=0, description="Docking starts within this distance of the goal")
    docking_abort_m: float = Field(0.15, gt=0, description="Path following resumes beyond this distance from the goal")
    staging_m: float = Field(
        0.6, ge=0, le=0.7, description="A goal verified by keypoints is approached from up to this far behind it"
    )
    waypoint_tolerance_m: float = Field(0.12, gt=0, description="The position tolerance of exploration viewpoints")
    goal_alignment_m: float = Field(
        0.8, ge=0, description="A holonomic base rotates to the goal's heading over this last part of the path"
    )
    max_path_deviation_m: float = Field(0.12, gt=0, description="Replan if the robot or goal is this far off the path")
    collision_horizon_m: float = Field(4.0, ge=1, description="The length of path checked for obstacles in each frame")
    replan_period_s: float = Field(3.0, gt=0, description="Replan this often, as new free cells may shorten the path")
    no_path_timeout_s: float = Field(2.0, ge=0, description="A drive fails after this long without a path")
    occlusion_timeout_s: float = Field(
        1.5, gt=0, description="A cell that stays unknown for this long in view is treated as occupied"
    )
    contact_timeout_s: float = Field(
        1.5, gt=0, description="A base that does not follow forward commands for this long is touching an obstacle"
    )
    progress_timeout_s: float = Field(
        12.0, gt=0, description="A drive fails after this long without progress, plus the time of two full rotations"
    )
    min_progress_m: float = Field(0.1, gt=0, description="The decrease in path length that counts as progress")
    max_detour_count: int = Field(20, ge=0, description="A drive fails when its path has lengthened more often")
    path_search: PathSearchConfig = PathSearchConfig()
    controller: ControllerConfig = ControllerConfig()
    docking: DockingConfig = DockingConfig()

    def compute_min_clearance_m(self, robot: RobotModel, estimate: Estimate) -> float:
        """Return the distance that the centre of `robot` must keep from obstacles, given `estimate`'s uncertainty."""
        return robot.radius_m + self.safety_margin_m + min(2 * estimate.position_sigma_m, self.max_uncertainty_margin_m)


class NavigationTask:
    """Drives `robot` to a goal. Without `should_dock`, it ends near the goal's position with any heading."""

    def __init__(self, config: NavigationConfig, robot: RobotModel, should_dock: bool) -> None:
        self._config, self._robot, self._should_dock = config, robot, should_dock
        self._controller = PurePursuitController(config.controller, robot)
        self.path: Path | None = None
        self.has_started = False
        self._docking: DockingController | None = None
        self._path_age_s = self._no_path_s = self._occluded_s = self._stalled_s = 0.0
        self._min_path_length_m = np.inf
        self._detour_count = 0
        self._T_odom_moved, self._blocked_s = SE2(), 0.0  # The pose of the last motion, and the commanded time since.
        self._staging_m = np.inf  # The distance from the staging pose to the goal, which only decreases.

    def step(self, control_input: ControlInput, T_map_goal: SE2) -> NavigationResult:
        """Run one control cycle with `control_input` towards `T_map_goal`."""
        config, T_map_base = self._config, control_input.estimate.pose
        self._robot = self._controller.robot = control_input.robot
        pose_error = T_map_base.inverse() @ T_map_goal
        self._stalled_s += control_input.duration_s
        progress_timeout_s = config.progress_timeout_s + 4 * np.pi / self._robot.max_turn_rad_s
        if self._stalled_s > progress_timeout_s or self._detour_count > config.max_detour_count:
            return NavigationResult(NavigationState.UNREACHABLE, reason="no progress towards the goal")
        if not self._should_dock and pose_error.length < config.waypoint_tolerance_m:
            return NavigationResult(NavigationState.ARRIVED)
        costmap = control_input.costmaps.get_costmap(T_map_base.position[None], config.collision_horizon_m)
        margins_m = config.goal_margin_m, config.new_obstacle_margin_m
        if pose_error.length > config.docking_abort_m and is_beside_obstacle(T_map_goal, costmap, *margins_m):
            return NavigationResult(NavigationState.UNREACHABLE, reason=NEAR_OBSTACLE_REASON)
        self._detect_contact(control_input)
        staging_m = self._select_staging_m(control_input, T_map_goal)
        if pose_error.length > staging_m + config.docking_abort_m:
            self._docking = None
        if self._docking or self._can_start_docking(pose_error, staging_m):
            return self._step_docking(control_input, pose_error)
        costmap = control_input.costmaps.get_costmap(T_map_base.position[None], config.collision_horizon_m)
        failure_reason = self._update_path(control_input, (T_map_goal @ SE2(-staging_m)).position, costmap)
        if self.path:
            return NavigationResult(velocity=self._follow_path(control_input, self.path, T_map_goal.yaw, costmap))
        if staging_m:  # The goal may be reachable although its staging pose is not.
            self._staging_m = 0.0
            return NavigationResult()
        self._no_path_s += control_input.duration_s
        if not self.has_started or self._no_path_s > config.no_path_timeout_s:
            return NavigationResult(NavigationState.UNREACHABLE, reason=f"the goal is unreachable: {failure_reason}")
        return NavigationResult()

    def _detect_contact(self, control_input: ControlInput) -> None:
        """Add an obstacle ahead of a base that is commanded forward and does not move, so that the path avoids it."""
        estimate = control_input.estimate
        T_odom_base = estimate.T_map_odom.inverse() @ estimate.pose
        if not T_odom_base.is_near(self._T_odom_moved, MAX_CONTACT_MOTION, MAX_CONTACT_MOTION):
            self._T_odom_moved, self._blocked_s = T_odom_base, 0.0
        self._blocked_s += control_input.duration_s * (control_input.velocity.x > MIN_CONTACT_SPEED_M_S)
        if self._blocked_s > self._config.contact_timeout_s:
            contact = estimate.pose @ SE2(self._robot.radius_m + self._config.safety_margin_m)
            control_input.costmaps.add_blocked_point(contact.position)
            self._blocked_s, self._path_age_s = 0.0, np.inf

    def _select_staging_m(self, control_input: ControlInput, T_map_goal: SE2) -> float:
        """Return the length of the straight approach to `T_map_goal`, which must be free of obstacles, or 0."""
        if not (control_input.goal and control_input.goal.needs_staging and self._staging_m):
            return 0.0
        config, T_map_base = self._config, control_input.estimate.pose
        costmap = control_input.costmaps.get_costmap(T_map_base.position[None], config.collision_horizon_m)
        lengths_m = [fraction * config.staging_m for fraction in STAGING_FRACTIONS]
        if not costmap.is_within_bounds(T_map_goal.position, margin_m=-config.staging_m):
            costmap = control_input.costmaps.get_costmap(T_map_goal.position[None], GOAL_COSTMAP_MARGIN_M)
        # The approach needs no more clearance than the goal has, and once begun, ends only if the robot would touch.
        min_clearance_m = self._robot.radius_m + CLEARANCE_HYSTERESIS_M
        goal_clearance_m = costmap.interpolate_clearance_m(T_map_goal.position[None])[0] - CLEARANCE_HYSTERESIS_M
        if not self._docking:
            required_m = config.compute_min_clearance_m(self._robot, control_input.estimate)
            min_clearance_m = max(min_clearance_m, min(required_m, goal_clearance_m))
        for length_m in (length_m for length_m in lengths_m if length_m <= self._staging_m):
            points = Path(np.array([(T_map_goal @ SE2(-length_m)).position, T_map_goal.position])).resample().points
            is_free = costmap.is_within_bounds(points) & (costmap.interpolate_clearance_m(points) >= min_clearance_m)
            if costmap.is_coverage_partial and not self._docking:
                clearances_m = costmap.interpolate_clearance_m(points)
                is_on_track = costmap.off_track_fractions[costmap.to_indices(points)] < MAX_OFF_TRACK_FRACTION
                is_free &= is_on_track | (clearances_m >= min(goal_clearance_m, OFF_TRACK_CLEARANCE_M))
            if costmap.policy is UnknownCellPolicy.AVOID:
                is_free &= costmap.is_footprint_known(points)
            elif self._docking:
                is_free &= costmap.is_free(points) | (
                    np.linalg.norm(points - T_map_base.position, axis=1) > min_clearance_m
                )
            if is_free.all():
                self._staging_m = length_m
                return length_m
        self._staging_m = 0.0
        return 0.0

    def _can_start_docking(self, pose_error: SE2, staging_m: float) -> bool:
        """Return whether the base is at the goal, or near its axis and at most `staging_m` behind it."""
        x, y, _ = pose_error.inverse()
        tolerance_m = self._config.docking_start_m
        is_on_axis = -staging_m - tolerance_m < x < 0 and abs(y) < MAX_APPROACH_SLOPE * -x
        return pose_error.length < tolerance_m or (staging_m > 0 and is_on_axis)

    def _step_docking(self, control_input: ControlInput, pose_error: SE2) -> NavigationResult:
        self.has_started, self.path = True, None
        estimate, goal = control_input.estimate, control_input.goal
        if self._docking:
            self._stalled_s -= control_input.duration_s * DOCKING_TIMEOUT_DISCOUNT
        else:
            is_staged = pose_error.length >= self._config.docking_start_m
            self._docking = DockingController(self._config.docking, self._controller, is_staged)
        T_odom_base, is_measured = estimate.T_map_odom.inverse() @ estimate.pose, goal is None or goal.in_view
        rear = (estimate.pose @ pose_error @ SE2(-self._config.docking.retry_reverse_m)).position[None]
        costmap = control_input.costmaps.get_costmap(estimate.pose.position[None], self._config.collision_horizon_m)
        is_rear_free = costmap.interpolate_clearance_m(rear)[0] > self._robot.radius_m + self._config.safety_margin_m
        velocity = self._docking.step(
            DockingInput(pose_error, T_odom_base, control_input.duration_s, is_measured, bool(is_rear_free))
        )
        return NavigationResult(NavigationState.DOCKED) if velocity is None else NavigationResult(velocity=velocity)

    def _update_path(self, control_input: ControlInput, goal: np.ndarray, costmap: Costmap) -> str:
        """Prune `self.path`, or replan if it is invalid or expired. Return the reason if no path exists."""
        start, failure_reason = control_input.estimate.pose.position, ""
        min_clearance_m = self._config.compute_min_clearance_m(self._robot, control_input.estimate)
        self._path_age_s += control_input.duration_s
        if self.path:
            goal_offset = goal - self.path.points[-1]
            has_goal_jumped = np.linalg.norm(goal_offset) > self._config.max_path_deviation_m
            self.path = None if has_goal_jumped else self.path.prune(start).shift_end(goal_offset)
        if not (self.path and self._is_path_valid(self.path, start, costmap, min_clearance_m)):
            failure_reason = self._replan(control_input, goal, min_clearance_m)
        if self.path and self.path.length_m < self._min_path_length_m - self._config.min_progress_m:
            self._min_path_length_m, self._stalled_s = self.path.length_m, 0.0
        return failure_reason

    def _is_path_valid(self, path: Path, start: np.ndarray, costmap: Costmap, min_clearance_m: float) -> bool:
        """Return whether `path` is recent, begins near `start` and keeps `min_clearance_m` in `costmap`."""
        config, arc_lengths_m = self._config, path.arc_lengths_m
        if self._path_age_s >= max(config.replan_period_s, path.length_m / REPLAN_PERIOD_PATH_M_PER_S):
            return False
        is_checked = arc_lengths_m < config.collision_horizon_m
        clearances_m = np.where(is_checked, costmap.interpolate_clearance_m(path.points), np.inf)
        required_m, endpoint_radius_m = (
            np.full(len(clearances_m), min_clearance_m),
            config.path_search.endpoint_radius_m,
        )
        required_m[arc_lengths_m < endpoint_radius_m] = min(min_clearance_m, clearances_m[0])
        required_m[arc_lengths_m > path.length_m - endpoint_radius_m] = min(required_m[-1], clearances_m[-1])
        is_on_path = np.linalg.norm(path.points[0] - start) < config.max_path_deviation_m
        return bool(is_on_path and (clearances_m > required_m - CLEARANCE_HYSTERESIS_M).all())

    def _replan(self, control_input: ControlInput, goal: np.ndarray, min_clearance_m: float) -> str:
        """Replace `self.path` by a new path to `goal` (2,), or by None. Return the reason in the second case."""
        config, costmaps, start = self._config, control_input.costmaps, control_input.estimate.pose.position
        previous_path, self.path, self._path_age_s = self.path, None, 0.0
        goal_costmap = costmaps.get_costmap(goal[None], GOAL_COSTMAP_MARGIN_M)
        if not goal_costmap.is_within_bounds(goal):
            return f"it is outside the bounds {list(costmaps.bounds)}" if costmaps.bounds else "it is outside the map"
        if goal_costmap.interpolate_clearance_m(goal[None])[0] < self._robot.radius_m:
            return f"it is too close to an obstacle for radius_m = {self._robot.radius_m:g}"
        paths = (
            DijkstraPlanner(config.path_search, costmap, start, min_clearance_m, goal).extract_path(goal)
            for costmap in costmaps.iterate_costmaps(np.array([start, goal]))
        )
        self.path = next(filter(None, paths), None)
        if self.path is None:
            if costmaps.policy is UnknownCellPolicy.AVOID:
                return "every path to it is blocked or leaves the floor known to be free; a laser scan would show more"
            return "obstacles block every path to it"
        self.has_started, self._no_path_s = True, 0.0
        detour_m = DETOUR_PROGRESS_STEPS * config.min_progress_m
        if previous_path and self.path.length_m > previous_path.length_m + detour_m:
            self._min_path_length_m, self._detour_count = np.inf, self._detour_count + 1
        return ""

    def _follow_path(self, control_input: ControlInput, path: Path, goal_yaw: float, costmap: Costmap) -> Velocity:
        """Follow `path`, unless a cell within the stopping distance has not been observed to be free."""
        radius_m, T_map_base = self._robot.radius_m, control_input.estimate.pose
        horizon_m = 2 * radius_m + self._controller.stopping_distance_m
        points_ahead = path.points[(path.arc_lengths_m > radius_m) & (path.arc_lengths_m < horizon_m)]
        unobserved_points = points_ahead[~costmap.is_free(points_ahead)]
        if len(unobserved_points):
            return self._check_occlusion(control_input, unobserved_points[0])
        self._occluded_s = 0.0
        can_align = self._should_dock and self._robot.drive == "holonomic"
        if can_align and path.length_m < self._config.goal_alignment_m and costmap.is_free(path.points).all():
            return self._controller.follow_path_with_yaw(path, T_map_base, goal_yaw)
        object_bearings = control_input.costmaps.compute_object_bearings(T_map_base)
        return self._controller.follow_path(path, T_map_base, object_bearings)

    def _check_occlusion(self, control_input: ControlInput, point: np.ndarray) -> Velocity:
        """Rotate towards `point` (2,). If it stays unknown while in view, it is occluded and becomes an obstacle."""
        bearing = compute_bearing(point, control_input.estimate.pose)
        self._occluded_s += control_input.duration_s * (abs(bearing) < OCCLUSION_BEARING_RAD)
        if self._occluded_s > self._config.occlusion_timeout_s:
            control_input.costmaps.add_blocked_point(point)
            self._occluded_s, self._path_age_s = 0.0, np.inf
        return Velocity(yaw=self._controller.compute_angular_speed(bearing))
