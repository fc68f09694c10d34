"""The result of navigating to a goal image, measured against the ground truth."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stitch_ros.demo.goal_sampling import SampledGoal
from stitch_ros.geometry.se2 import SE2
from stitch_ros.planning.status import TaskPhase, TaskStatus

REACHED_TOLERANCE_CM, REACHED_TOLERANCE_DEG = 5.0, 2.0
FALSE_REACHED_ERROR_CM, FALSE_REACHED_ERROR_DEG = 15.0, 5.0


@dataclass(frozen=True)
class GoalRun:
    """The planner's final phase and reason, the final pose error and the path lengths. These are report.json keys."""

    outcome: str
    reason: str
    final_cm: float
    final_deg: float
    driven_m: float
    shortest_m: float

    @staticmethod
    def from_final_pose(goal: SampledGoal, status: TaskStatus, T_world_base: SE2, driven_m: float) -> "GoalRun":
        """Return the result of a run to `goal` that ended with `status` at `T_world_base` after `driven_m` metres."""
        error = T_world_base.inverse() @ goal.pose
        error_cm, error_deg = float(100 * error.length), float(np.degrees(abs(error.yaw)))
        return GoalRun(status.phase.value, status.reason, error_cm, error_deg, float(driven_m), goal.shortest_m)

    @property
    def reached(self) -> bool:
        """Whether the planner reported the goal as reached, and the true error is within tolerance."""
        is_within_tolerance = self.final_cm <= REACHED_TOLERANCE_CM and self.final_deg <= REACHED_TOLERANCE_DEG
        return self.outcome == TaskPhase.REACHED and is_within_tolerance

    @property
    def is_false_reached(self) -> bool:
        """Whether the planner reported the goal as reached despite a gross error."""
        is_gross_error = self.final_cm > FALSE_REACHED_ERROR_CM or self.final_deg > FALSE_REACHED_ERROR_DEG
        return self.outcome == TaskPhase.REACHED and is_gross_error

    def __str__(self) -> str:
        return f"{self.outcome}, {self.final_cm:.1f} cm and {self.final_deg:.2f} deg off {self.reason}".strip()


def summarise_goal_runs(runs: Sequence[GoalRun]) -> dict[str, float]:
    """Return the navigation metrics of `runs` by name. `spl` is success weighted by path length."""
    if not runs:
        return {}
    return {
        "reached_pct": 100 * float(np.mean([run.reached for run in runs])),
        "final_cm": float(np.median([run.final_cm for run in runs])),
        "final_deg": float(np.median([run.final_deg for run in runs])),
        "spl": float(np.mean([run.reached * run.shortest_m / max(run.shortest_m, run.driven_m) for run in runs])),
        "false_reached": sum(run.is_false_reached for run in runs),
    }
