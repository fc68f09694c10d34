"""The stitcher's topics for inspection: markers, points, R, P and the action, each computed only while subscribed."""

import time
from collections.abc import Callable, Mapping

import numpy as np
from std_msgs.msg import Header

from stitch_ros.geometry.representation import compute_action
from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.keypoints import Keypoints
from stitch_ros.ros import topics
from stitch_ros.ros.conversions.arrays import ACTION_LABELS, Z_LABELS, labelled_array_to_msg
from stitch_ros.ros.conversions.geometry import make_header
from stitch_ros.ros.conversions.keypoints import points_to_msg
from stitch_ros.ros.conversions.markers import MarkerBuilder
from stitch_ros.ros.topic_node import TopicNode
from stitch_ros.stitching.localiser import FrameResult, Localiser
from stitch_ros.stitching.stitcher import Stitcher

MARKER_PERIOD_S = 0.3
MAP_POINTS_PERIOD_S = 2.0
MAX_MAP_POINT_COUNT = 200_000


class DebugPublisher:
    """Publishes the state of `localiser` with publishers of `node`, and the points of `stitcher` if there is one."""

    def __init__(self, node: TopicNode, localiser: Localiser, stitcher: Stitcher | None) -> None:
        self._localiser, self._stitcher = localiser, stitcher
        self._map_points_time_s = -np.inf
        self._map_points_revision: tuple[str, int] | None = None
        self._map_points_publisher = node.advertise(topics.MAP_POINTS)
        self._tracked_publisher = node.advertise(topics.TRACKED_KEYPOINTS)
        self._marker_builder = MarkerBuilder()
        self._last_marker_time_s = 0.0
        self._previous_T_odom_camera: SE2 | None = None
        self._marker_publisher = node.advertise(topics.MARKERS)
        self._R_publisher = node.advertise(topics.VALUES_R)
        self._P_publisher = node.advertise(topics.VALUES_P)
        self._action_publisher = node.advertise(topics.VALUES_ACTION)

    def publish_frame(
        self, header: Header, result: FrameResult, get_place_poses: Callable[[], Mapping[str, SE2]]
    ) -> None:
        """Publish the subscribed topics for `result` and the result of `get_place_poses`, in the frame of `header`."""
        self._publish_map_points(header, result.estimate.time_s)
        self._publish_action()
        self._publish_stitches()
        self._marker_builder.add_estimate(result.estimate)
        is_marker_due = time.monotonic() - self._last_marker_time_s > MARKER_PERIOD_S
        if is_marker_due and self._marker_publisher.get_subscription_count():
            markers = self._marker_builder.build_markers(header, self._localiser, result.matches, get_place_poses())
            self._marker_publisher.publish(markers)
            self._last_marker_time_s = time.monotonic()

    def publish_tracked_keypoints(self, time_ns: int, result: FrameResult, keypoints: Keypoints | None) -> None:
        """Publish those of the `keypoints` of the image at `time_ns` that support the pose of `result`."""
        if keypoints is None or result.tracked_keypoints is None:
            return
        if self._tracked_publisher.get_subscription_count():
            coordinates = keypoints.coordinates[result.tracked_keypoints]
            rays = np.column_stack([coordinates, np.ones(len(coordinates))])
            self._tracked_publisher.publish(points_to_msg(make_header(time_ns, ""), rays))

    def _publish_map_points(self, header: Header, time_s: float) -> None:
        is_due = abs(time_s - self._map_points_time_s) >= MAP_POINTS_PERIOD_S
        if not (is_due and self._stitcher and self._map_points_publisher.get_subscription_count()):
            return
        scene_map = self._stitcher.map
        if (revision := (scene_map.id, scene_map.revision)) != self._map_points_revision:
            self._map_points_revision, self._map_points_time_s = revision, time_s
            points = scene_map.submaps.compute_triangulated_positions()
            self._map_points_publisher.publish(points_to_msg(header, points[:: len(points) // MAX_MAP_POINT_COUNT + 1]))

    def _publish_action(self) -> None:
        stitches = self._localiser.stitches
        T_odom_camera = stitches.T_map_odom.inverse() @ stitches.T_map_camera
        if self._previous_T_odom_camera is not None and self._action_publisher.get_subscription_count():
            action = compute_action(self._previous_T_odom_camera, T_odom_camera)
            self._action_publisher.publish(labelled_array_to_msg(action, ACTION_LABELS))
        self._previous_T_odom_camera = T_odom_camera

    def _publish_stitches(self) -> None:
        landmarks, stitches = self._localiser.landmarks, self._localiser.stitches
        if self._P_publisher.get_subscription_count():
            labels = [landmarks.get_label(landmark) for landmark in landmarks]
            matrices = [stitches.P(landmark) for landmark in landmarks]
            self._P_publisher.publish(labelled_array_to_msg(matrices, labels, Z_LABELS, Z_LABELS))
        if self._R_publisher.get_subscription_count() and len(landmarks):
            labels = [f"{landmarks.get_label(landmarks[0])}<-{landmarks.get_label(landmark)}" for landmark in landmarks]
            matrices = [stitches.R(landmarks[0], landmark) for landmark in landmarks]
            self._R_publisher.publish(labelled_array_to_msg(matrices, labels, Z_LABELS, Z_LABELS))
