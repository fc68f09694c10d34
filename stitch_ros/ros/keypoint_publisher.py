"""The encoder node's `keypoints` topic."""

from collections import deque
from collections.abc import Sequence

import numpy as np
from nav_msgs.msg import Odometry
from std_msgs.msg import Header

from stitch_ros.geometry.camera import Camera
from stitch_ros.geometry.se2 import SE2
from stitch_ros.perception.background_keypoints import extract_frame_keypoints
from stitch_ros.perception.keypoints.schedule import KeypointSchedule
from stitch_ros.perception.protocols import Detection
from stitch_ros.ros import topics
from stitch_ros.ros.conversions.keypoints import keypoints_to_msg
from stitch_ros.ros.nodes.base import StitchNode
from stitch_ros.ros.parameters import EncoderParameters
from stitch_ros.sensors.messages import NS_PER_S, pose_from_msg, stamp_to_ns


class KeypointPublisher:
    """Publishes one message per image with `node`, so that the stitcher never waits for one that will not come.

    The message is empty unless the image is due, by the latest odometry.
    """

    def __init__(self, node: StitchNode[EncoderParameters]) -> None:
        self._config = node.config.keypoints
        self._schedule = KeypointSchedule(self._config)
        self._odometry: deque[tuple[int, SE2]] = deque(maxlen=2)  # Stamps in nanoseconds, and T_odom_base.
        self._extraction_time_ns: int | None = None
        self._publisher = node.advertise(topics.KEYPOINTS)
        odometry_topic = topics.ODOM._replace(name=node.config.odom_topic, subscriber_qos=topics.make_sensor_qos(2))
        node.subscribe(odometry_topic, self._on_odometry)

    def select_image(self, header: Header) -> bool:
        """Return whether keypoints are due in the image with `header`. Call this once per image."""
        time_ns = stamp_to_ns(header.stamp)
        # Odometry with the image's own stamp is ignored: it races with the image, so a run would not be reproducible.
        T_odom_base = next((pose for stamp_ns, pose in reversed(self._odometry) if stamp_ns != time_ns), None)
        # In lockstep, the first image is repeated until every node is connected.
        if self._schedule.select_image(time_ns / NS_PER_S, T_odom_base):
            self._extraction_time_ns = time_ns
        return time_ns == self._extraction_time_ns

    def publish_keypoints(
        self, header: Header, image: np.ndarray, camera: Camera, detections: Sequence[Detection]
    ) -> None:
        """Publish the keypoints of `image`, which has `header` and shows the objects `detections`.

        `camera` must be as the robot reports it, because the stitcher's calibration is relative to that.
        """
        keypoints = extract_frame_keypoints(image, camera, detections, self._config)
        self._publisher.publish(keypoints_to_msg(header, keypoints))

    def publish_empty_message(self, header: Header) -> None:
        """Announce that no keypoints are extracted from the image with `header`."""
        self._publisher.publish(keypoints_to_msg(header, None))

    def _on_odometry(self, message: Odometry) -> None:
        self._odometry.append((stamp_to_ns(message.header.stamp), pose_from_msg(message.pose.pose)))
