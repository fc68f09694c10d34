"""The goal loop of the demo and the benchmarks. The caller steps the simulator, with or without ROS."""

from collections.abc import Sequence

import numpy as np

from stitch_ros.demo.goal_metrics import GoalRun
from stitch_ros.demo.goal_sampling import sample_goal
from stitch_ros.geometry.se2 import SE2
from stitch_ros.planning.status import TaskStatus
from stitch_ros.simulation.simulator import Simulator

GOAL_TIMEOUT_S, EXPLORATION_TIMEOUT_S = 120.0, 300.0


class TaskMonitor:
    """Measures a planner task that starts at the current frame of `simulator` and may last `timeout_s`."""

    def __init__(self, simulator: Simulator, timeout_s: float) -> None:
        self._simulator, self._deadline_s = simulator, simulator.time_s + timeout_s
        self._previous_pose = simulator.cart.T_world_base
        self.driven_m = 0.0

    def check_finished(self, status: TaskStatus) -> bool:
        """Return whether the task has timed out, or `status` is final and the base has stopped.

        Call it on every frame, because it accumulates `driven_m`.
        """
        base = self._simulator.cart
        self.driven_m += self._previous_pose.distance_to(base.T_world_base)
        self._previous_pose = base.T_world_base
        return not (status.phase.is_active or any(base.velocity)) or self._simulator.time_s >= self._deadline_s


class GoalMonitor(TaskMonitor):
    """Samples `goal` with `sample_goal(simulator, rng, object_indices, route_poses)`, and measures the drive to it."""

    def __init__(
        self,
        simulator: Simulator,
        rng: np.random.Generator,
        object_indices: Sequence[int] | None,
        route_poses: Sequence[SE2] = (),
    ) -> None:
        super().__init__(simulator, GOAL_TIMEOUT_S)
        self.goal = sample_goal(simulator, rng, object_indices, route_poses)

    def evaluate_run(self, status: TaskStatus) -> GoalRun:
        """Return the result of the drive, which ended at the current frame with `status`."""
        return GoalRun.from_final_pose(self.goal, status, self._simulator.cart.T_world_base, self.driven_m)
