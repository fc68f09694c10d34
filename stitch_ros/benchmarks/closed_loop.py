"""The simulator, the encoder, the frame pipeline and the planner in one process, without ROS."""

import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from stitch_ros.demo.building_drives import drive_route
from stitch_ros.demo.goal_loop import EXPLORATION_TIMEOUT_S, GoalMonitor, TaskMonitor
from stitch_ros.demo.goal_metrics import GoalRun
from stitch_ros.demo.routes import RouteDriver
from stitch_ros.geometry.camera import Camera
from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.estimate import Estimate
from stitch_ros.interfaces.goal_request import GoalRequest
from stitch_ros.interfaces.protocols import ObjectEncoder
from stitch_ros.interfaces.robot_model import RobotModel
from stitch_ros.interfaces.sighting import Sighting
from stitch_ros.paper.encoder import PaperEncoder
from stitch_ros.paper.model import PaperModel
from stitch_ros.paper.stitcher import PaperStitcher
from stitch_ros.perception.encoder import Encoder
from stitch_ros.perception.goal_image import encode_goal_image
from stitch_ros.perception.keypoints.extractor import KeypointConfig, extract_keypoints
from stitch_ros.perception.keypoints.schedule import KeypointSchedule
from stitch_ros.perception.model import ObjectModel
from stitch_ros.pipeline import SlamPipeline
from stitch_ros.planning.config import PlannerConfig
from stitch_ros.planning.planner import Planner
from stitch_ros.planning.status import TaskStatus
from stitch_ros.sensors.messages import NS_PER_S
from stitch_ros.sensors.snapshot import Snapshot
from stitch_ros.simulation.simulator import CameraFrame, Simulator
from stitch_ros.stitching.goal import Goal
from stitch_ros.stitching.stitcher import Stitcher
from stitch_ros.stitching.submaps.calibration import Calibration

type Model = ObjectModel | PaperModel


class _CorrectedEncoder(NamedTuple):
    """An ObjectEncoder that applies `calibration` to the images of the robot's own camera."""

    encoder: ObjectEncoder
    calibration: Calibration

    def encode(self, image: np.ndarray, mask: np.ndarray | None, camera: Camera, video: bool = False) -> list[Sighting]:
        if self.calibration.camera_errors.any() and self.calibration.is_for_camera(camera):
            camera = self.calibration.correct_camera(camera)
        return self.encoder.encode(image, mask, camera, video)


class ClosedLoop:
    """Runs a robot in `simulator`. The type of `models` selects our method or the paper's.

    Keypoints are extracted only with a `keypoint_config`. The planner has the scene's bounds, except in a building.
    """

    def __init__(
        self, simulator: Simulator, models: Sequence[Model], keypoint_config: KeypointConfig | None = None
    ) -> None:
        self._keypoint_config = keypoint_config or KeypointConfig(max_count=0)
        self._schedule, self._has_models = KeypointSchedule(self._keypoint_config), bool(models)
        paper_models = [model for model in models if isinstance(model, PaperModel)]
        our_models = [model for model in models if isinstance(model, ObjectModel)]
        object_classes = [model.kind for model in models]
        self.simulator = simulator
        self.encoder = PaperEncoder(paper_models) if paper_models else Encoder(our_models)
        self.stitcher = PaperStitcher(object_classes) if paper_models else Stitcher(object_classes)
        self.pipeline = SlamPipeline(self.stitcher)
        robot_settings = simulator.config.model_dump(include=set(RobotModel.model_fields))
        bounds = None if simulator.scene.world else simulator.scene.drivable_bounds
        self.planner = Planner(PlannerConfig(**robot_settings, bounds=bounds))
        self.sightings: list[Sighting] = []  # Of the latest frame.
        self.frame_times_s: list[float] = []  # CPU time of encoding and stitching.
        self.pose_pairs: list[tuple[SE2, SE2]] = []  # Each frame's estimated and ground-truth base pose.
        self._goal: Goal | None = None
        self._calibration, self._corrected_camera = Calibration(simulator.camera), simulator.camera  # For objects.

    def process_frame(self) -> Estimate:
        """Render, encode and stitch the simulator's current frame, and return the estimate."""
        simulator, camera = self.simulator, self.simulator.camera
        time_ns, T_odom_base = round(simulator.time_s * NS_PER_S), simulator.cart.odometer.T_odom_base
        are_keypoints_due = self._schedule.select_image(simulator.time_s, T_odom_base)
        frame = simulator.picture() if self._has_models or are_keypoints_due else None
        if simulator.config.scan:
            self.pipeline.add_scan(time_ns, simulator.measure_scan())
        start_s, keypoints = time.thread_time(), None
        self.sightings = (
            self.encoder.encode(*frame, self._corrected_camera, video=True) if frame and self._has_models else []
        )
        if frame and are_keypoints_due:
            keypoints = extract_keypoints(frame.image, camera, self._keypoint_config, frame.mask)
        self.pipeline.odometry.add_pose(time_ns, T_odom_base)
        result = self.pipeline.process_frame(time_ns, self.sightings, camera, simulator.config.masks, keypoints)
        estimate, calibration = result.estimate, result.calibration
        if calibration and calibration.has_other_camera_errors(self._calibration):
            self._calibration, self._corrected_camera = calibration, calibration.correct_camera(camera)
        self.frame_times_s.append(time.thread_time() - start_s)
        self.pose_pairs.append((estimate.pose, simulator.cart.T_world_base))
        return estimate

    def step(self) -> Estimate:
        """Process a frame, apply the planner's command, advance the simulator, and return the frame's estimate."""
        estimate, costmaps = self.process_frame(), self.planner.costmaps
        if (update := self.pipeline.get_grid_update()) and update.is_complete:
            costmaps.set_grid(update.grid)
            costmaps.set_objects(self.stitcher.landmarks.get_mapped_objects())
        elif update:
            costmaps.patch_grid(update.grid)
        command = self.planner.step(estimate, self.stitcher.resolve(self._goal) if self._goal else None)
        if command is not None:
            self.simulator.cart.set_command(command)
        self.simulator.step()
        return estimate

    def follow_route(self, driver: RouteDriver) -> None:
        """Let `driver` drive the base to the end of its route."""
        for _ in islice(drive_route(self.simulator, driver), 1, None):
            self.process_frame()

    def set_goal(self, request: GoalRequest) -> None:
        """Start navigating to the goal of `request`."""
        self._goal = Goal.from_request(request)
        self.planner.navigate_to_image()

    def set_snapshot_goal(self, snapshot: Snapshot) -> None:
        """Start navigating to the pose from which `snapshot` was taken."""
        image, mask, camera, stored_pose = snapshot
        encoder = _CorrectedEncoder(self.encoder, self._calibration)
        request = encode_goal_image(image, mask, camera, self.simulator.camera, encoder, self._keypoint_config)
        self.set_goal(replace(request, stored_pose=stored_pose))

    def set_image_goal(self, frame: CameraFrame) -> None:
        """Start navigating to the pose from which the robot's own camera took `frame`."""
        self.set_snapshot_goal(Snapshot(*frame, self.simulator.camera))

    def run_task(self, timeout_s: float) -> tuple[TaskStatus, float]:
        """Step until the task has ended and the base has stopped, or for `timeout_s` simulated seconds.

        Return the task's status and the distance driven in metres.
        """
        self._step_until_finished(monitor := TaskMonitor(self.simulator, timeout_s))
        return self.planner.status, monitor.driven_m

    def _step_until_finished(self, monitor: TaskMonitor) -> None:
        while not monitor.check_finished(self.planner.status):
            self.step()
        self._goal = None

    def explore_scene(self) -> None:
        """Run exploration until it ends or times out."""
        self.planner.start_exploration()
        self.run_task(EXPLORATION_TIMEOUT_S)

    def run_random_goals(
        self, goal_count: int, rng: np.random.Generator, label: str, object_indices: Sequence[int] | None = None
    ) -> list[GoalRun]:
        """Drive to `goal_count` random goal images in sequence, and print each failure after `label`.

        Each image shows one of the scene's objects `object_indices`, by default any.
        """
        runs = []
        for number in range(1, goal_count + 1):
            monitor = GoalMonitor(self.simulator, rng, object_indices)
            self.set_image_goal(self.simulator.picture(monitor.goal.pose))
            self._step_until_finished(monitor)
            runs.append(monitor.evaluate_run(self.planner.status))
            if not runs[-1].reached:
                tqdm.write(f"{label}, goal {number}: {runs[-1]}")
        return runs
