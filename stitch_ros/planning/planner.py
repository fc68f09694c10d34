"""The planner's task state machine. It runs one task at a time: exploration, or a drive to a pose or a goal image."""

import numpy as np

from stitch_ros.errors import InputError
from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.estimate import Estimate, EstimateState, GoalFailure, ObstacleSensor, ResolvedGoal
from stitch_ros.interfaces.robot_model import Velocity
from stitch_ros.planning.config import PlannerConfig
from stitch_ros.planning.costmap_cache import CostmapCache
from stitch_ros.planning.exploration import ExplorationTask
from stitch_ros.planning.local_navigator import LocalNavigator
from stitch_ros.planning.navigator import ControlInput, NavigationState, Navigator
from stitch_ros.planning.path import Path
from stitch_ros.planning.recovery import LocalisationRecovery
from stitch_ros.planning.status import TaskCause, TaskPhase, TaskStatus

MAX_CYCLE_DURATION_S = 0.25  # A longer gap between estimates counts as this long for acceleration and timeouts.
NO_EXPLORATION_REASON = "exploration needs a laser scan or the parameter bounds, because the camera may miss a wall"


class Planner:
    """Converts estimates into velocity commands. Starting a task replaces the previous one.

    `navigator` moves the robot to goal poses; the default is a LocalNavigator configured by `config`.
    """

    def __init__(self, config: PlannerConfig | None = None, navigator: Navigator | None = None) -> None:
        self.config = config or PlannerConfig()
        self.costmaps = CostmapCache(self.config.bounds, self.config.radius_m)
        self._navigator = navigator or LocalNavigator(self.config.navigation, self.config)
        self._velocity = Velocity()
        self._previous_time_s: float | None = None
        self._was_ambiguous = False
        self.status = TaskStatus()
        self._pose_goal: ResolvedGoal | None = None
        self._start_task(TaskPhase.IDLE)

    @property
    def path(self) -> Path | None:
        """The remaining path of the active task."""
        return (self._exploration or self._navigator).path if self.status.phase.is_active else None

    def set_config(self, config: PlannerConfig) -> None:
        """Use the speed limits, acceleration limits and goal tolerances of `config` from the next cycle on."""
        self.config = config

    def start_exploration(self) -> None:
        """Start exploring. Raise InputError if another navigation stack drives the base.

        The task is refused unless there are bounds or a laser scan.
        """
        if not self._navigator.is_standalone:
            raise InputError("exploration requires driver:=alone; otherwise drive the robot manually or with Nav2")
        self._start_task(TaskPhase.EXPLORING)

    def navigate_to_pose(self, T_map_goal: SE2) -> None:
        """Start driving the base to `T_map_goal`. Raise InputError if that pose is not finite."""
        if not np.isfinite(np.array(T_map_goal)).all():
            raise InputError(f"the goal pose must be finite, got {T_map_goal}")
        self._start_task(TaskPhase.DRIVING)
        self._pose_goal = ResolvedGoal(T_map_goal, in_view=True)

    def navigate_to_image(self) -> None:
        """Start driving to an image, a place or an object. Each later `step` must pass the stitcher's resolution."""
        self._start_task(TaskPhase.DRIVING)

    def end_task(self, phase: TaskPhase, reason: str, cause: TaskCause = TaskCause.NONE) -> None:
        """End the task with the inactive `phase`, and report `reason` and `cause`."""
        self.status = TaskStatus(phase, reason, self.status.pose_error, cause)

    def pause_task(self, reason: str) -> None:
        """Record that the caller has stopped the base because of `reason`. The next `step` resumes an active task."""
        self._velocity, self._previous_time_s = Velocity(), None
        self._navigator.suspend()
        if self.status.phase.is_active:
            self.status = TaskStatus(TaskPhase.WAITING, reason, self.status.pose_error)

    def step(self, estimate: Estimate, image_goal: ResolvedGoal | None = None) -> Velocity | None:
        """Run one control cycle for `estimate`. `image_goal` is the current resolution of the goal image, if any.

        Return the velocity to command, or None if nothing is to be published: either there is no task and the base
        has been stopped, or Nav2 is driving.
        """
        elapsed_s = 0.0 if self._previous_time_s is None else estimate.time_s - self._previous_time_s
        self._previous_time_s = estimate.time_s
        duration_s = float(np.clip(elapsed_s, 0.0, MAX_CYCLE_DURATION_S))
        self._handle_map_change(estimate)
        self.costmaps.record_position(estimate)
        was_moving, was_active = any(self._velocity), self.status.phase.is_active
        is_lost, self.costmaps.obstacle_sensor = not estimate.has_pose, estimate.obstacle_sensor

        target = Velocity()
        if was_active and is_lost:
            target = self._step_recovery(estimate, duration_s)
            if not any(target):
                self._velocity = target  # Bypass the acceleration limit, to stop as quickly as the base can.
        elif was_active:
            self._recovery.mark_localised()
            goal = self._pose_goal or image_goal
            target = self._step_task(
                ControlInput(estimate, self._velocity, duration_s, self.costmaps, self.config, goal)
            )
        if not self.status.phase.is_active:
            self._navigator.suspend()
        self._velocity = self.config.clamp_velocity(self._velocity, target, duration_s)
        return self._velocity if was_moving or (was_active and self._navigator.is_commanding) else None

    def _start_task(self, phase: TaskPhase) -> None:
        self.status, self._initial_phase = TaskStatus(phase), phase
        self._pose_goal = None
        self._exploration: ExplorationTask | None = None
        should_rotate = self.config.look_round_when_lost and self._navigator.is_standalone
        self._recovery = LocalisationRecovery(self.config.recovery, self.config, should_rotate)
        self._unresolved_s = self._waited_s = 0.0
        self._has_moved = False
        self._map_id: str | None = None
        self._navigator.reset()
        self.costmaps.clear_blocked_points()
        self.costmaps.set_visited_point(None)

    def _reject_task(self, reason: str, cause: TaskCause) -> None:
        self.end_task(TaskPhase.FAILED if self._has_moved else TaskPhase.REFUSED, reason, cause)

    def _wait_or_reject(self, duration_s: float, timeout_s: float, reason: str, cause: TaskCause) -> None:
        """Pause the task for another `duration_s`, or end it with `reason` and `cause` after `timeout_s`."""
        self._waited_s += duration_s
        self._navigator.suspend()
        self.status = TaskStatus(TaskPhase.WAITING, reason)
        if self._waited_s > timeout_s:
            self._reject_task(reason, cause)

    def _handle_map_change(self, estimate: Estimate) -> None:
        """Restart or end the task if the map was replaced.

        Exploration and goal images remain valid when place recognition selects a saved map. Goal poses do not.
        """
        is_map_replaced = self._map_id not in (None, estimate.map_id)
        is_ambiguous = estimate.state is EstimateState.AMBIGUOUS and estimate.has_pose  # The pose is in a local map.
        if self.status.phase.is_active:
            if self._pose_goal and is_ambiguous:
                self._reject_task(f"ambiguous: {estimate.reason}", TaskCause.LOST)
            elif is_map_replaced and (self._was_ambiguous or is_ambiguous):
                self._start_task(self._initial_phase)
            elif is_map_replaced:
                self.end_task(TaskPhase.FAILED, "the map was replaced", TaskCause.MAP_REPLACED)
        self._map_id, self._was_ambiguous = estimate.map_id, is_ambiguous

    def _step_recovery(self, estimate: Estimate, duration_s: float) -> Velocity:
        velocity = self._recovery.step(duration_s)
        # A brief loss keeps the plan, so that a pose that is lost intermittently still reaches the progress timeout.
        if self._recovery.is_past_standstill:
            (self._exploration or self._navigator).discard_plan()
        is_search_due = self._recovery.is_past_standstill and self.config.look_round_when_lost
        is_searching = is_search_due and self._navigator.step_search(duration_s)
        if not is_search_due:
            self._navigator.suspend()
        self.status = TaskStatus(TaskPhase.WAITING, f"lost: {estimate.reason}")
        if self._recovery.has_failed and not is_searching:
            self.end_task(TaskPhase.FAILED, self.status.reason, TaskCause.LOST)
        return velocity

    def _step_task(self, control_input: ControlInput) -> Velocity:
        config, goal, duration_s = self.config, control_input.goal, control_input.duration_s
        can_explore = self.costmaps.bounds is not None or self.costmaps.obstacle_sensor is ObstacleSensor.SCAN
        if self._initial_phase is TaskPhase.EXPLORING:
            if can_explore:
                running_status, final_status = TaskStatus(TaskPhase.EXPLORING), TaskStatus(TaskPhase.EXPLORED)
                return self._step_exploration(control_input, running_status, final_status)
            self._wait_or_reject(duration_s, config.scan_timeout_s, NO_EXPLORATION_REASON, TaskCause.INVALID_GOAL)
            return Velocity()
        self._unresolved_s = 0.0 if goal else self._unresolved_s + duration_s
        if goal is None:
            self.status = TaskStatus(TaskPhase.WAITING, "the stitcher has not resolved the goal image")
            if self._unresolved_s > config.goal_resolution_timeout_s:
                self.end_task(TaskPhase.FAILED, self.status.reason, TaskCause.TIMEOUT)
        elif goal.pose is not None:
            return self._step_navigation(control_input, goal, goal.pose)
        elif goal.searchable and self._navigator.is_standalone and can_explore:
            reason = f"searched the whole bounds; {goal.reason}"
            final_status = TaskStatus(TaskPhase.FAILED, reason, cause=TaskCause.GOAL_NOT_LOCATED)
            return self._step_exploration(control_input, TaskStatus(TaskPhase.SEARCHING, goal.reason), final_status)
        else:
            cause = TaskCause.UNKNOWN_NAME if goal.failure is GoalFailure.UNKNOWN_NAME else TaskCause.GOAL_NOT_LOCATED
            if goal.failure is GoalFailure.AMBIGUOUS:  # It may continue at another pose.
                self._navigator.discard_plan()
            if goal.failure is GoalFailure.AMBIGUOUS or control_input.estimate.state is EstimateState.AMBIGUOUS:
                self._wait_or_reject(duration_s, config.ambiguity_timeout_s, goal.reason, cause)
            else:
                self._reject_task(goal.reason, cause)
        return Velocity()

    def _step_exploration(
        self, control_input: ControlInput, running_status: TaskStatus, final_status: TaskStatus
    ) -> Velocity:
        if self._exploration is None:
            self._exploration = ExplorationTask(self.config.exploration, self.config.navigation, self.config)
            self._navigator.discard_plan()
        self._waited_s = 0.0
        velocity = self._exploration.step(control_input._replace(goal=None))
        self.status, self._has_moved = final_status if velocity is None else running_status, True
        return Velocity() if velocity is None else velocity

    def _step_navigation(self, control_input: ControlInput, goal: ResolvedGoal, T_map_goal: SE2) -> Velocity:
        self._exploration, self._waited_s = None, 0.0
        self.costmaps.set_visited_point(T_map_goal.position if goal.needs_staging else None)
        result = self._navigator.step(control_input, T_map_goal)
        self._has_moved |= self._navigator.has_started
        pose_error = control_input.estimate.pose.inverse() @ T_map_goal
        self.status = TaskStatus(TaskPhase.DRIVING, pose_error=pose_error)
        match result.state:
            case NavigationState.WAITING:
                self.status = TaskStatus(TaskPhase.WAITING, result.reason, pose_error)
            case NavigationState.UNREACHABLE:
                self._reject_task(result.reason, TaskCause.UNREACHABLE)
            case NavigationState.ABORTED:
                self.end_task(TaskPhase.FAILED, result.reason, TaskCause.NAVIGATOR_FAILED)
            case NavigationState.ARRIVED | NavigationState.DOCKED:
                failure_reason = self._verify_arrival(pose_error, goal)
                if failure_reason is None:
                    self.end_task(TaskPhase.REACHED, goal.caveat)
                elif result.state is NavigationState.ARRIVED:
                    self.end_task(TaskPhase.ARRIVED, "")
                else:
                    self.end_task(TaskPhase.FAILED, failure_reason, TaskCause.NOT_VERIFIED)
        return result.velocity

    def _verify_arrival(self, pose_error: SE2, goal: ResolvedGoal) -> str | None:
        """Return the reason why REACHED may not be reported, or None if it may."""
        if not goal.in_view:
            return f"the robot is at the goal pose, but {goal.reason or 'the view does not match the goal image'}"
        if pose_error.length < self.config.reached_m and abs(pose_error.yaw) < self.config.reached_rad:
            return None
        return (
            f"docking ended {pose_error.length:.3f} m and {abs(pose_error.yaw):.3f} rad from the goal; "
            f"reached_m is {self.config.reached_m:g} and reached_rad is {self.config.reached_rad:g}"
        )
