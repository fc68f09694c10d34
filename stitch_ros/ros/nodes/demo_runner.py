"""The demo sequence: map the scene, send goal images, and record the results.

It runs in the simulator process, because it needs the ground truth and the renderer. It observes the other nodes only
through their topics.
"""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from diagnostic_msgs.msg import DiagnosticStatus
from nav_msgs.msg import OccupancyGrid
from rclpy.task import Future
from sensor_msgs.msg import Image, PointCloud2
from std_msgs.msg import String
from std_srvs.srv import Trigger

from stitch_ros.demo.building_drives import create_route_driver
from stitch_ros.demo.goal_loop import EXPLORATION_TIMEOUT_S, GoalMonitor, TaskMonitor
from stitch_ros.demo.recorder import DemoRecorder
from stitch_ros.demo.routes import RouteDriver
from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.robot_model import Velocity
from stitch_ros.interfaces.sighting import ObjectClass
from stitch_ros.io.files import expand_user_path
from stitch_ros.planning.status import TaskPhase, TaskStatus
from stitch_ros.ros import planner_topics, topics
from stitch_ros.ros.conversions.keypoints import points_from_msg
from stitch_ros.ros.conversions.navigation import grid_from_msg
from stitch_ros.ros.conversions.point_clouds import landmark_poses_from_msg, object_classes_from_msg
from stitch_ros.ros.conversions.status import goal_status_from_msg
from stitch_ros.ros.estimate_subscriber import EstimateSubscriber
from stitch_ros.ros.nodes.base import StitchNode
from stitch_ros.sensors.images import image_from_msg
from stitch_ros.simulation.config import DemoConfig
from stitch_ros.simulation.simulator import START_TIME_S, Simulator

PROGRESS_PERIOD_S = 20.0
SAVE_TIMEOUT_S = 120.0


class DemoRunner:
    """Runs `config.goals` goals in `simulator`, after exploration if `explores`, and then finishes `node`.

    The planner explores an open floor; in a building, this class drives a route through every room.
    `send_goal` publishes the image at a pose T_world_base as a goal, and returns its stamp in nanoseconds.
    """

    def __init__(
        self,
        node: StitchNode[Any],
        simulator: Simulator,
        config: DemoConfig,
        explores: bool,
        send_goal: Callable[[SE2], int],
    ) -> None:
        self._node, self._simulator, self._goal_count, self._send_goal = node, simulator, config.goals, send_goal
        self._explores = explores
        self._rng = np.random.default_rng([config.seed, 4])
        self._recorder = DemoRecorder(simulator, expand_user_path(config.out) if config.out else None)
        self._object_classes: list[ObjectClass] = []
        self._overlay: np.ndarray | None = None
        self._goal_ns = 0
        self._status = TaskStatus(TaskPhase.EXPLORING if explores and not simulator.scene.world else TaskPhase.IDLE)
        self._monitor = TaskMonitor(simulator, EXPLORATION_TIMEOUT_S)
        # True until the planner accepts a goal. The simulator pauses, so that in lockstep the frame is reproducible.
        self.is_goal_pending = False
        self._is_planner_busy = False  # A task that a user sends ends the mapping drive.
        self._route_driver = create_route_driver(simulator) if explores and simulator.scene.world else None
        self._route_poses: list[SE2] = []
        self._save_client = node.create_client(Trigger, node.add_prefix("map/save"))
        self._save_future: Future | None = None
        self._save_deadline_s = 0.0
        node.subscribe(topics.KINDS, self._on_object_classes)
        node.subscribe(topics.OBJECTS, self._on_objects)
        node.subscribe(topics.GRID, self._on_grid)
        if simulator.scene.world:
            node.subscribe(topics.MAP_POINTS, self._on_map_points)
        if config.out:
            node.subscribe(topics.OVERLAY, self._on_overlay)
        EstimateSubscriber(node, lambda _, estimate: self._recorder.record_estimate(estimate))
        node.subscribe(planner_topics.GOAL_STATUS, self._on_goal_status)

    @property
    def is_saving_map(self) -> bool:
        """Whether the stitcher is adjusting and saving the map after the mapping drive. The simulator pauses."""
        return (
            self._save_future is not None and not self._save_future.done() and time.monotonic() < self._save_deadline_s
        )

    def process_frame(self) -> None:
        """Record the simulator's current frame, and start the next goal if the task has ended or timed out."""
        simulator, rate_hz = self._simulator, self._simulator.config.rate_hz
        self._recorder.record_ground_truth()
        if self._recorder.is_overlay_due and self._overlay is not None:
            self._recorder.record_overlay(self._overlay, self._describe_task())
        is_exploring = self._status.phase is TaskPhase.EXPLORING and not isinstance(self._monitor, GoalMonitor)
        if (is_exploring or self._route_driver) and simulator.frame_index % round(PROGRESS_PERIOD_S * rate_hz) == 1:
            self._print_mapping_progress("mapping" if self._route_driver else "exploring")
        if self._route_driver:
            self._drive_route(self._route_driver)
        elif self._goal_count and self._monitor.check_finished(self._status):
            self._finish_task()
            if len(self._recorder.runs) == self._goal_count:
                self._node.is_finished = True
            else:
                self._start_goal()

    def close(self) -> None:
        """Write the output files, and print the metrics."""
        print(self._recorder.write_results(), flush=True)

    def _drive_route(self, driver: RouteDriver) -> None:
        """Drive through a building as a user would by teleoperation, and then save the map."""
        base = self._simulator.cart
        self._route_poses.append(base.T_world_base)
        command = None if self._is_planner_busy else driver.compute_command(base.T_world_base)
        base.set_command(command or Velocity())
        if command is None:
            self._route_driver = None
            if self._save_client.service_is_ready():  # The paper's method has no map file.
                self._save_future = self._save_client.call_async(Trigger.Request())
                self._save_deadline_s = time.monotonic() + SAVE_TIMEOUT_S

    def _describe_task(self) -> str:
        if self._route_driver:
            return "mapping drive"
        is_goal = isinstance(self._monitor, GoalMonitor)
        prefix = (
            f"goal {min(len(self._recorder.runs) + 1, self._goal_count)} of {self._goal_count}: " if is_goal else ""
        )
        return f"{prefix}{self._status.phase} {self._status.reason}".strip()

    def _finish_task(self) -> None:
        if isinstance(self._monitor, GoalMonitor):
            runs = self._recorder.runs
            runs.append(self._monitor.evaluate_run(self._status))
            print(result_text := f"goal {len(runs)} of {self._goal_count}: {runs[-1]}", flush=True)
            if self._overlay is not None:
                self._recorder.record_overlay(self._overlay, result_text, is_result=True)
        elif self._explores:
            self._print_mapping_progress("finished" if self._simulator.scene.world else "explored")

    def _start_goal(self) -> None:
        simulator = self._simulator
        trained_indices = [index for index, placement in enumerate(simulator.scene.objects) if not placement.clutter]
        self._monitor = monitor = GoalMonitor(simulator, self._rng, trained_indices, self._route_poses)
        self._recorder.record_goal(monitor.goal.pose)
        self._goal_ns = self._send_goal(monitor.goal.pose)
        self._status, self.is_goal_pending = TaskStatus(TaskPhase.WAITING), True

    def _print_mapping_progress(self, phase: str) -> None:
        recorder, scene = self._recorder, self._simulator.scene
        counts = [f"{len(recorder.objects)} of {len(scene.objects)} objects"] if scene.objects else []
        if scene.world:
            counts.append(f"{0 if recorder.map_points is None else len(recorder.map_points)} points")
        elapsed_s = self._simulator.time_s - START_TIME_S
        print(f"{phase}: {' and '.join(counts)} mapped after {elapsed_s:.0f} s", flush=True)

    def _on_object_classes(self, message: String) -> None:
        self._object_classes = object_classes_from_msg(message)

    def _on_objects(self, message: PointCloud2) -> None:
        self._recorder.objects = landmark_poses_from_msg(message, self._object_classes)

    def _on_map_points(self, message: PointCloud2) -> None:
        self._recorder.map_points = points_from_msg(message)

    def _on_grid(self, message: OccupancyGrid) -> None:
        self._recorder.grid = grid_from_msg(message)

    def _on_overlay(self, message: Image) -> None:
        self._overlay = image_from_msg(message)

    def _on_goal_status(self, message: DiagnosticStatus) -> None:
        goal_ns, status = goal_status_from_msg(message)
        self._is_planner_busy = status.phase.is_active
        if goal_ns == self._goal_ns:
            self._status, self.is_goal_pending = status, False
        elif not self.is_goal_pending and self._status.phase.is_active:
            self._status = TaskStatus(TaskPhase.FAILED, "the planner dropped the goal")
