"""The stitcher node. It runs `SlamPipeline` on each frame, and publishes the pose, the map and the goal."""

from dataclasses import replace
from typing import override

import numpy as np
from geometry_msgs.msg import PoseWithCovarianceStamped
from sensor_msgs.msg import LaserScan, PointCloud2
from std_msgs.msg import Header, String

from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.estimate import EstimateState, ResolvedGoal
from stitch_ros.interfaces.goal_request import StoredPose
from stitch_ros.io.files import expand_user_path
from stitch_ros.pipeline import GridUpdate, SlamPipeline
from stitch_ros.ros import topics
from stitch_ros.ros.calibration_reporter import CalibrationReporter
from stitch_ros.ros.conversions.geometry import (
    covariance_from_msg,
    make_header,
    pose_with_covariance_to_msg,
    stamped_pose_from_msg,
)
from stitch_ros.ros.conversions.goals import goal_request_from_msg, stored_pose_to_json
from stitch_ros.ros.conversions.navigation import grid_to_msg
from stitch_ros.ros.conversions.point_clouds import landmarks_to_msg, object_classes_from_msg
from stitch_ros.ros.conversions.scans import get_scan_time_ns, scan_from_msg
from stitch_ros.ros.conversions.status import resolved_goal_to_msg, state_to_msg
from stitch_ros.ros.dock_publisher import DockPublisher
from stitch_ros.ros.frame_subscriber import FrameSubscriber, LiveFrame
from stitch_ros.ros.map_services import MapServices
from stitch_ros.ros.map_transforms import MapTransformPublisher
from stitch_ros.ros.nodes.base import StitchNode, run_node
from stitch_ros.ros.nodes.debug_publisher import DebugPublisher
from stitch_ros.ros.parameters import StitcherParameters
from stitch_ros.ros.transforms import HAS_TF
from stitch_ros.sensors.messages import stamp_to_ns
from stitch_ros.stitching.goal import Goal
from stitch_ros.stitching.goals.commands import check_snapshot_view
from stitch_ros.stitching.localiser import FrameResult, Localiser
from stitch_ros.stitching.map_selector import MapSelector
from stitch_ros.stitching.map_store import MapStore
from stitch_ros.stitching.stitcher import Stitcher

try:
    from stitch_ros.ros.place_services import PlaceServices
except ImportError:  # pip cannot build stitch_interfaces.
    PlaceServices = None  # type: ignore[assignment, misc]

MIN_INITIAL_POSE_COVARIANCE = 0.05**2 * np.eye(3)


class StitcherNode(StitchNode[StitcherParameters]):
    """Translates between ROS messages and `SlamPipeline`."""

    def __init__(self) -> None:
        super().__init__("stitcher", StitcherParameters)
        config = self.config
        self._stitcher: Stitcher | None = None  # These two stay None with the paper's method, which has no map file.
        self._map_services: MapServices | None = None
        self._localiser = self._create_localiser()
        self._frames = FrameSubscriber(self, self._process_frame)
        self._pipeline = SlamPipeline(self._localiser, self._frames.odometry)
        self._goal: Goal | None = None
        self._goal_request_ns = 0
        self._grid_update: GridUpdate | None = None  # Not yet published.
        self._result: FrameResult | None = None  # Of the latest frame, if it had odometry.
        self._result_time_ns = 0
        self._was_lost = False
        if not HAS_TF:
            self.get_logger().warning("tf2_msgs is not installed, so /tf is disabled")

        self._transform_publisher = MapTransformPublisher(self)
        self._calibration_reporter = CalibrationReporter(self)
        self._pose_publisher = self.advertise(topics.POSE)
        self._state_publisher = self.advertise(topics.STATE)
        self._objects_publisher = self.advertise(topics.OBJECTS)
        self._grid_publisher = self.advertise(topics.GRID)
        self._local_grid_publisher = self.advertise(topics.GRID_NEARBY)
        self._resolved_goal_publisher = self.advertise(topics.GOAL_RESOLVED)
        self._debug_publisher = DebugPublisher(self, self._localiser, self._stitcher)
        self._dock_publisher = DockPublisher(self, self._stitcher) if self._stitcher and config.dock_place else None
        if config.scan_topic:
            self.subscribe(topics.SCAN._replace(name=config.scan_topic), self._on_scan)
        self.add_service("goal/check_view", self._handle_check_view)
        self.subscribe(topics.KINDS, self._on_object_classes)
        self.subscribe(topics.GOAL_ACTIVE, self._on_goal)
        # Beside another localiser, the unprefixed topic has poses in that localiser's frame.
        self.subscribe(topics.INITIAL_POSE._replace(is_external=config.tf_broadcast), self._on_initial_pose)

    @override
    def describe_missing_input(self) -> str:
        return topics.LATENTS.name

    @override
    def get_diagnostic_values(self) -> dict[str, object]:
        return self._calibration_reporter.get_diagnostic_values()

    @override
    def close(self) -> None:
        if self._map_services:
            self._map_services.close()

    def _create_localiser(self) -> Localiser:
        config = self.config
        if config.method == "paper":
            from stitch_ros.paper.stitcher import PaperStitcher  # It imports torch.

            return PaperStitcher(config=config)
        self._stitcher, store = Stitcher(config=config), MapStore()
        selector = MapSelector(expand_user_path(config.rooms), self._stitcher, store) if config.rooms else None
        self._map_services = MapServices(self, self._stitcher, store)
        if PlaceServices is not None:
            PlaceServices(self, self._stitcher)
        return selector or self._stitcher

    def _handle_check_view(self, _request: object) -> str:
        if self._stitcher is None:  # The paper's method neither checks a view nor uses a stored pose.
            return stored_pose_to_json(StoredPose("", SE2()))
        return stored_pose_to_json(check_snapshot_view(self._stitcher.get_goal_context()))

    def _on_object_classes(self, message: String) -> None:
        object_classes = object_classes_from_msg(message)
        self._localiser.set_object_classes(object_classes)
        self._frames.class_names = [object_class.name for object_class in object_classes]
        if names := self._localiser.landmarks.get_retrained_class_names():
            self.get_logger().warning(f"ignoring landmarks whose model is retrained or missing: {', '.join(names)}")

    def _on_goal(self, message: PointCloud2) -> None:
        """The planner gives each request a unique stamp, and withdraws a request with a stamp of zero."""
        request_ns = stamp_to_ns(message.header.stamp)
        if request_ns == 0 or self._frames.class_names is None:
            self._goal, self._goal_request_ns = None, 0
        elif request_ns != self._goal_request_ns:
            request = goal_request_from_msg(message, self._frames.class_names)
            self._goal, self._goal_request_ns = Goal.from_request(request), request_ns

    def _on_scan(self, message: LaserScan) -> None:
        transforms = self._frames.camera_source.transforms
        if self.frame_count:  # Until the first frame, the static transforms may not have arrived.
            T_base_laser = transforms.lookup_transform(self.config.base_frame_id, message.header.frame_id)
            self._pipeline.add_scan(get_scan_time_ns(message), scan_from_msg(message, T_base_laser))

    def _on_initial_pose(self, message: PoseWithCovarianceStamped) -> None:
        T_map_base = stamped_pose_from_msg(message, self.config.global_frame_id)
        self._localiser.set_initial_pose(T_map_base, covariance_from_msg(message) + MIN_INITIAL_POSE_COVARIANCE)

    def _process_frame(self, frame: LiveFrame) -> None:
        if frame.time_ns == self._result_time_ns and frame.keypoints is None and self._result:
            self._publish_result(frame.time_ns, self._result, None)  # A repeated image is no new evidence.
            return
        result = self._pipeline.process_frame(
            frame.time_ns, frame.sightings, frame.camera, frame.has_mask, frame.keypoints
        )
        self._result_time_ns, self._result = frame.time_ns, None if result.odometry_error else result
        self._grid_update = self._pipeline.get_grid_update() or self._grid_update
        resolved_goal = None if self._goal is None else self._resolve_goal(self._goal)
        # A follow-up's results are published with the next image, so that the planner gets one input per stamp.
        if not frame.is_follow_up:
            self._publish_result(frame.time_ns, result, resolved_goal)
        self._debug_publisher.publish_tracked_keypoints(frame.time_ns, result, frame.keypoints)
        self._log_result(result)
        self.frame_count += not frame.is_follow_up

    def _publish_result(self, time_ns: int, result: FrameResult, resolved_goal: ResolvedGoal | None) -> None:
        header, estimate = make_header(time_ns, self.config.global_frame_id), result.estimate
        # The pose triggers the planner's step and, in lockstep, the next image, so other inputs are published first.
        if result.calibration:
            self._calibration_reporter.update_calibration(result.calibration)
        if self._grid_update:
            self._publish_map(header, self._grid_update)
            self._grid_update = None
        if resolved_goal is not None:
            self._resolved_goal_publisher.publish(resolved_goal_to_msg(self._goal_request_ns, resolved_goal))
        landmark_count, is_frozen = len(self._localiser.landmarks), bool(self._stitcher and self._stitcher.frozen)
        self._state_publisher.publish(state_to_msg(estimate, time_ns, landmark_count, is_frozen, result.room))
        self._pose_publisher.publish(pose_with_covariance_to_msg(header, estimate.pose, estimate.covariance))
        self._transform_publisher.publish_frame(time_ns, estimate, self._localiser.landmarks, self._get_place_poses)
        if self._dock_publisher:
            self._dock_publisher.publish_frame(time_ns, estimate)
        self._debug_publisher.publish_frame(header, result, self._get_place_poses)

    def _resolve_goal(self, goal: Goal) -> ResolvedGoal:
        resolved_goal, warning = self._localiser.resolve(goal), goal.request.model_warning
        if resolved_goal.pose is None and warning and len(self._localiser.landmarks):
            return replace(resolved_goal, reason=f"{resolved_goal.reason}; {warning}")
        return resolved_goal

    def _get_place_poses(self) -> dict[str, SE2]:
        return self._stitcher.map.get_place_poses() if self._stitcher else {}

    def _publish_map(self, header: Header, grid_update: GridUpdate) -> None:
        if not grid_update.is_complete:
            self._local_grid_publisher.publish(grid_to_msg(header, grid_update.grid))
            return
        landmarks = self._localiser.landmarks
        predicted_z = map(self._localiser.stitches.predict, landmarks)
        class_indices = {name: index for index, name in enumerate(self._frames.class_names or ())}
        self._grid_publisher.publish(grid_to_msg(header, grid_update.grid))
        self._objects_publisher.publish(landmarks_to_msg(header, landmarks, predicted_z, class_indices))

    def _log_result(self, result: FrameResult) -> None:
        if result.odometry_error and self.frame_count > 0:  # The first image may precede the first odometry message.
            self.report_error(f"{self.config.odom_topic}: {result.odometry_error}")
        is_lost = result.estimate.state is EstimateState.LOST
        if is_lost and not self._was_lost:
            self.get_logger().warning(f"lost: {result.estimate.reason}")
        self._was_lost = is_lost
        for warning in result.warnings:
            self.get_logger().warning(warning)
        for event in result.events:
            self.get_logger().info(event)


def main() -> None:
    """Run the stitcher node."""
    run_node(StitcherNode)


if __name__ == "__main__":
    main()
