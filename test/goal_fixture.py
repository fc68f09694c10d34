"""A robot with a stitcher and a planner in a world of points, which drives to goals without rendering."""

import copy

import numpy as np
from point_world import CAMERA, PointWorld, Robot

from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.goal_request import GoalRequest
from stitch_ros.perception.keypoints.schedule import KeypointSchedule
from stitch_ros.planning.config import PlannerConfig
from stitch_ros.planning.planner import Planner
from stitch_ros.simulation.config import OdometryDrift
from stitch_ros.simulation.odometer import Odometer
from stitch_ros.stitching.goal import Goal
from stitch_ros.stitching.mapping.map_file import load_map
from stitch_ros.stitching.stitcher import Stitcher

PERIOD_S = 0.1
MIN_SPEED = 0.01  # The base ignores slower commands, in m/s and rad/s.
ROUTE_START = SE2(-1.5, -1.5)  # The pose of the map's frame in the world.


def map_room():
    """Return a world, and its map from a square of side 3 m around the centre."""
    robot = Robot(world := PointWorld(0), ROUTE_START)
    robot.drive(SE2(), 1)
    robot.drive_square()
    robot.stitcher.finish_mapping()
    return world, robot.stitcher.map


class GoalFixture:
    """A differential drive that starts unlocalised in a copy of `world`, with the map at `map_path`."""

    def __init__(self, world, map_path):
        self.world, self.pose, self.rng = copy.deepcopy(world), ROUTE_START @ SE2(0.4), np.random.default_rng(1)
        self.stitcher, self.planner = Stitcher(), Planner(PlannerConfig(drive="differential"))
        self.stitcher.set_map(load_map(map_path))
        self._odometer, self._schedule = Odometer(OdometryDrift(), self.rng), KeypointSchedule()
        self.time_s, self.commands, self.positions = 0.0, [], []
        self.observe = lambda pose: self.world.observe(pose, self.rng)
        self.drive(SE2(0.05), 8)

    @property
    def context(self):
        return self.stitcher.get_goal_context()

    def drive(self, step, count):
        for _ in range(count):
            estimate = self._move(step)
        return estimate

    def resolve(self, **fields):
        """Resolve a goal until the search for its edited versions, one per call, is complete."""
        goal = Goal.from_request(GoalRequest(**fields))
        return [self.stitcher.resolve(goal) for _ in range(12)][-1]

    def drive_to_goal(self, timeout_s=60, **fields):
        goal = Goal.from_request(GoalRequest(**fields))
        self.planner.navigate_to_image()
        return self.run_task(goal, timeout_s)

    def run_task(self, goal=None, timeout_s=60):
        step = SE2()
        for index in range(round(timeout_s / PERIOD_S)):
            estimate = self._move(step)
            if index % 4 == 0:
                self.planner.costmaps.set_grid(self.stitcher.occupancy.render_grid(self.stitcher.landmarks))
            command = self.planner.step(estimate, goal and self.stitcher.resolve(goal))
            if command is None:
                break
            self.commands.append(command)
            step = type(command)(*(speed * (abs(speed) >= MIN_SPEED) for speed in command)).integrate(PERIOD_S)
        return self.planner.status

    def is_at(self, pose, tolerance_m=0.006, tolerance_rad=0.004):
        return self.pose.is_near(pose, tolerance_m, tolerance_rad)

    def _move(self, step):
        self.pose, self.time_s = self.pose @ step, self.time_s + PERIOD_S
        self.positions.append(self.pose.position)
        odometry = self._odometer.advance(step)
        keypoints = self.observe(self.pose) if self._schedule.select_image(self.time_s, odometry) else None
        return self.stitcher.update(self.time_s, odometry, [], CAMERA, False, keypoints)
