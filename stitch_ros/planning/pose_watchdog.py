"""Detects missing, late and future poses, and times out a task that has no usable ones."""

from pydantic import Field

from stitch_ros.config import Settings


class WatchdogConfig(Settings):
    """The timeouts of pose monitoring."""

    task_timeout_s: float = Field(60.0, gt=0, description="A task fails after this long without usable poses")
    min_consecutive_pose_count: int = Field(
        5, ge=1, description="This many usable poses without an interruption restart task_timeout_s"
    )
    lockstep_stale_s: float = Field(
        3.0, gt=0, description="Replaces stale_s in lock-step, where the simulator waits and a slow frame is safe"
    )
    nav2_stale_s: float = Field(
        0.45, gt=0, description="The minimum stale_s while Nav2 drives on its own sensors; each cancel costs a replan"
    )


class PoseWatchdog:
    """Tracks the arrival of poses. Every `now_s` is a time in seconds on one monotonic clock.

    A pose is usable if its stamp is at most `max_delay_s` in the past and `max_lead_s` in the future. Isolated usable
    poses do not restart the task timeout: the planner makes no progress on them, so the task would never end.
    """

    def __init__(self, config: WatchdogConfig, max_delay_s: float, max_lead_s: float, now_s: float) -> None:
        self._config, self._max_delay_s, self._max_lead_s = config, max_delay_s, max_lead_s
        self._last_arrival_s = now_s
        self._last_usable_s: float | None = None
        self._timeout_start_s: float | None = None  # None during start-up: until the first pose or goal.
        self._consecutive_pose_count = 0
        self._fault = "no pose is arriving"

    def start_task(self, now_s: float) -> None:
        """Start the timeout of a task requested at `now_s`. It counts from the last usable pose, if there was one."""
        self._timeout_start_s = now_s if self._last_usable_s is None else self._last_usable_s

    def check_stamp(self, now_s: float, delay_s: float) -> str | None:
        """Register a pose that arrived at `now_s`, `delay_s` after its stamp. Return why it is unusable, or None."""
        if self._timeout_start_s is None:
            self._timeout_start_s = now_s
        if -self._max_lead_s <= delay_s <= self._max_delay_s:
            return None
        self._last_arrival_s = now_s
        limit = f"most_delay_s is {self._max_delay_s:g}"
        if delay_s > 0:
            return self._record_fault(
                f"the pose is {delay_s:.1f} s old and {limit}: the pipeline is too slow, or the clocks differ"
            )
        return self._record_fault(f"the pose is stamped {-delay_s:.1f} s in the future and {limit}: the clocks differ")

    def record_usable_pose(self, now_s: float) -> None:
        """Register that the planner completed a control cycle with a usable pose at `now_s`."""
        self._last_arrival_s = self._last_usable_s = now_s
        self._consecutive_pose_count += 1
        if self._consecutive_pose_count >= self._config.min_consecutive_pose_count:
            self._timeout_start_s, self._fault = now_s, "no pose is arriving"

    def check_staleness(self, now_s: float, stale_s: float) -> str | None:
        """Return the reason to stop the base if no pose arrived in the `stale_s` before `now_s`, otherwise None."""
        return self._record_fault("no pose is arriving") if now_s - self._last_arrival_s > stale_s else None

    def check_timeout(self, now_s: float) -> str | None:
        """Return the reason to fail the active task if it has timed out at `now_s`, otherwise None."""
        if self._timeout_start_s is None or now_s - self._timeout_start_s <= self._config.task_timeout_s:
            return None
        return f"timed out after {self._config.task_timeout_s:g} s without usable poses: {self._fault}"

    def _record_fault(self, fault: str) -> str:
        self._consecutive_pose_count, self._fault = 0, fault
        return fault
