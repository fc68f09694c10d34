"""The navigator that hands goals to Nav2, whose costmaps include the walls that the planner's do not."""

from typing import NamedTuple, Protocol

from pydantic import Field

from stitch_ros.config import Settings
from stitch_ros.errors import InputError
from stitch_ros.geometry.se2 import SE2
from stitch_ros.planning.navigator import ControlInput, NavigationResult, NavigationState, Navigator
from stitch_ros.planning.path import Path

APPROACH_RADIUS_FACTOR = 1.5  # The final approach stays within this multiple of `max_arrival_error_m` of the goal.


class HandoffConfig(Settings):
    """The thresholds and timeouts of HandoffNavigator."""

    resend_distance_m: float = Field(0.05, ge=0, description="A goal that has moved this far is sent to Nav2 again")
    resend_angle_rad: float = Field(0.05, ge=0, description="A goal that has rotated this far is sent to Nav2 again")
    resend_period_s: float = Field(2.0, ge=0, description="The minimum time between two such goals")
    server_timeout_s: float = Field(10.0, ge=0, description="A task fails if Nav2 is unavailable for this long")
    retry_period_s: float = Field(1.0, gt=0, description="The time after which a goal that Nav2 rejected is resent")
    settling_time_s: float = Field(0.7, ge=0, description="The delay between Nav2's success and checking the pose")
    max_arrival_error_m: float = Field(0.5, gt=0, le=5, description="A task fails if Nav2 ends further from the goal")


class ActionResult(NamedTuple):
    """The final result of a goal that was sent to Nav2."""

    has_succeeded: bool
    failure_reason: str = ""
    is_rejected: bool = False  # Nav2 rejects goals until it has been activated.


class NavigationClient(Protocol):
    """A client of Nav2's navigation action. Goals are in Nav2's global frame."""

    result: ActionResult | None  # None until the last goal that was sent has ended.

    def transform_goal(self, T_odom_goal: SE2) -> SE2:
        """Return `T_odom_goal` in Nav2's global frame, or raise InputError if Nav2 is not ready."""

    def send_goal(self, T_global_goal: SE2) -> None:
        """Send `T_global_goal`, which preempts any previous goal."""

    def cancel_goal(self) -> None:
        """Cancel every goal and rotation that was sent."""

    def release_goal(self) -> None:
        """Cancel every goal and rotation shortly, unless `send_goal` preempts them first."""

    def start_rotation(self) -> None:
        """Rotate the robot once in place. `result` is set when the rotation has ended or cannot start."""


class _SentGoal(NamedTuple):
    time_s: float
    T_global_goal: SE2


class HandoffNavigator:
    """A `Navigator` that sends goals through `client`, and commands no velocity while Nav2 drives.

    If `approach_navigator` is given, it drives the remaining distance after Nav2 has succeeded.
    """

    is_standalone = False

    def __init__(self, config: HandoffConfig, client: NavigationClient, approach_navigator: Navigator | None) -> None:
        self._config, self._client, self._approach_navigator = config, client, approach_navigator
        self._sent_goal: _SentGoal | None = None
        self._waited_s = 0.0
        self._first_rejection_s: float | None = None
        self._is_searching = False
        self.is_commanding = False  # True during the final approach.
        self.has_started = False

    @property
    def path(self) -> Path | None:
        """The remaining path of the final approach."""
        return self._approach_navigator.path if self._approach_navigator else None

    def step(self, control_input: ControlInput, T_map_goal: SE2) -> NavigationResult:
        """Run one control cycle with `control_input` towards `T_map_goal`."""
        if self._is_searching:
            self.suspend()
        config, distance_m = self._config, control_input.estimate.pose.distance_to(T_map_goal)
        approach_radius_m = APPROACH_RADIUS_FACTOR * config.max_arrival_error_m
        if self._approach_navigator and self.is_commanding and distance_m < approach_radius_m:
            return self._approach_navigator.step(control_input, T_map_goal)
        self.is_commanding = False
        self.discard_plan()
        if self._sent_goal is None or self._client.result is None:
            return self._update_goal(control_input, T_map_goal)
        if self._client.result.is_rejected:
            return self._retry_goal(control_input.estimate.time_s, self._sent_goal, self._client.result)
        if not self._client.result.has_succeeded:
            return NavigationResult(NavigationState.ABORTED, reason=self._client.result.failure_reason)
        if self._waited_s + control_input.duration_s < config.settling_time_s:
            self._waited_s += control_input.duration_s
            return NavigationResult()
        if distance_m > config.max_arrival_error_m:
            return NavigationResult(NavigationState.ABORTED, reason=f"Nav2 finished {distance_m:.2f} m from the goal")
        if self._approach_navigator is None:
            return NavigationResult(NavigationState.ARRIVED)
        # Nav2 is not restricted to the `bounds` parameter, so the goal may be outside that rectangle.
        (x0, y0), (x1, y1) = T_map_goal.position - approach_radius_m, T_map_goal.position + approach_radius_m
        self.is_commanding, control_input.costmaps.bounds = True, (float(x0), float(y0), float(x1), float(y1))
        return NavigationResult()

    def step_search(self, duration_s: float) -> bool:
        """Have Nav2 rotate the lost robot once in place, and return whether it is still rotating."""
        if not self._is_searching:
            self._sent_goal, self._is_searching, self.is_commanding = None, True, False
            self._client.start_rotation()
        return self._client.result is None

    def suspend(self) -> None:
        """Cancel Nav2's goal. The next `step` sends it again."""
        self._client.cancel_goal()
        self._sent_goal, self._is_searching = None, False

    def discard_plan(self) -> None:
        """Discard the path of the final approach."""
        if self._approach_navigator:
            self._approach_navigator.discard_plan()

    def reset(self) -> None:
        """Discard all state of the current goal. Nav2's goal is cancelled, unless the next one soon preempts it."""
        self._client.release_goal()
        self._sent_goal, self._first_rejection_s, self._is_searching = None, None, False
        self.discard_plan()
        self.is_commanding, self.has_started, self._waited_s = False, False, 0.0

    def _update_goal(self, control_input: ControlInput, T_map_goal: SE2) -> NavigationResult:
        """Send `T_map_goal` to Nav2, unless Nav2 has a goal that is recent or nearly the same."""
        estimate = control_input.estimate
        try:
            T_global_goal = self._client.transform_goal(estimate.T_map_odom.inverse() @ T_map_goal)
        except InputError as error:
            self.suspend()
            self._waited_s += control_input.duration_s
            has_timed_out = self._waited_s > self._config.server_timeout_s
            state = NavigationState.ABORTED if has_timed_out else NavigationState.WAITING
            return NavigationResult(state, reason=str(error))
        self._waited_s, self.has_started = 0.0, True
        goal = _SentGoal(estimate.time_s, T_global_goal)
        if self._sent_goal and goal.time_s - self._sent_goal.time_s > self._config.retry_period_s:
            self._first_rejection_s = None  # Nav2 has been executing the goal.
        if self._sent_goal is None or self._should_resend(self._sent_goal, goal):
            self._sent_goal = goal
            self._client.send_goal(T_global_goal)
        return NavigationResult()

    def _retry_goal(self, time_s: float, rejected_goal: _SentGoal, result: ActionResult) -> NavigationResult:
        if self._first_rejection_s is None:
            self._first_rejection_s = time_s
        if time_s - self._first_rejection_s > self._config.server_timeout_s:
            return NavigationResult(NavigationState.ABORTED, reason=result.failure_reason)
        if time_s - rejected_goal.time_s >= self._config.retry_period_s:
            self._sent_goal = None
        return NavigationResult(NavigationState.WAITING, reason=result.failure_reason)

    def _should_resend(self, previous: _SentGoal, current: _SentGoal) -> bool:
        config, offset = self._config, previous.T_global_goal.inverse() @ current.T_global_goal
        has_moved = offset.length >= config.resend_distance_m or abs(offset.yaw) >= config.resend_angle_rad
        return has_moved and current.time_s - previous.time_s >= config.resend_period_s
