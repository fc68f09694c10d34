"""A planner with a hand-made occupancy grid, exact poses and a base that executes every command."""

import numpy as np

from stitch_ros.geometry.grid import FREE, OCCUPIED, Grid
from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.estimate import Estimate, EstimateState, ObstacleSensor
from stitch_ros.planning.config import PlannerConfig
from stitch_ros.planning.planner import Planner

FRAME_PERIOD_S = 1 / 15


class PlannerFixture:
    def __init__(self, drive="holonomic", cell_value=FREE, navigator=None, bounds=(-2, -2, 4, 2), **config_values):
        self.planner = Planner(PlannerConfig(drive=drive, bounds=bounds, **config_values), navigator)
        self.obstacle_sensor = ObstacleSensor.MASKS
        self.grid = Grid(np.full((200, 200), cell_value, np.int8), np.array([-100, -100]))
        self.pose, self.time_s, self.positions, self.commands = SE2(), 0.0, [], []
        self.planner.costmaps.set_grid(self.grid)

    def fill_rectangle(self, x0, y0, x1, y1, cell_value=OCCUPIED):
        column_0, row_0, column_1, row_1 = (round(100 + 20 * coordinate) for coordinate in (x0, y0, x1, y1))
        self.grid.cells[row_0:row_1, column_0:column_1] = cell_value
        self.planner.costmaps.set_grid(self.grid)

    def run_cycles(
        self, duration_s=90, state=EstimateState.TRACKING, image_goal=None, is_stalled=False, sigma_m=0.0, map_id=""
    ):
        """Step for `duration_s`, or until the task has ended and the base has stopped. Return the status."""
        for _ in range(round(duration_s / FRAME_PERIOD_S)):
            self.time_s += FRAME_PERIOD_S
            estimate = Estimate(
                self.time_s,
                self.pose,
                sigma_m**2 / 2 * np.eye(3),
                state,
                map_id=map_id,
                obstacle_sensor=self.obstacle_sensor,
            )
            command = self.planner.step(estimate, image_goal)
            if command is not None:
                self.pose = self.pose if is_stalled else self.pose @ command.integrate(FRAME_PERIOD_S)
                self.positions.append(self.pose.position)
                self.commands.append(command)
            elif not self.planner.status.phase.is_active:
                break
        return self.planner.status

    def compute_min_clearance_m(self, x0, y0, x1, y1):
        return np.linalg.norm(self.positions - np.clip(self.positions, (x0, y0), (x1, y1)), axis=1).min()
