"""Sends a goal image to the encoder, on `goal/image` and the topics that accompany it."""

import time
from typing import NamedTuple, Self

from geometry_msgs.msg import Pose, PoseStamped
from rclpy.publisher import Publisher
from sensor_msgs.msg import CameraInfo, Image
from std_msgs.msg import Header

from stitch_ros.ros import topics
from stitch_ros.ros.conversions.geometry import make_header, pose_to_msg
from stitch_ros.ros.conversions.images import camera_info_to_msg, image_to_msg
from stitch_ros.ros.topic_node import TopicNode
from stitch_ros.sensors.snapshot import Snapshot


class GoalImage(NamedTuple):
    """The fields of the action's goal that describe an image. An absent part has a zero width or an empty `map_id`."""

    image: Image
    camera_info: CameraInfo
    mask: Image
    map_id: str
    stored_pose: Pose

    @classmethod
    def from_snapshot(cls, snapshot: Snapshot) -> Self:
        """Return the messages of `snapshot`."""
        image, mask, camera, stored_pose = snapshot
        return cls(
            image_to_msg(Header(), image),
            CameraInfo() if camera is None else camera_info_to_msg(Header(), camera),
            Image() if mask is None else image_to_msg(Header(), mask),
            stored_pose.map_id if stored_pose else "",
            pose_to_msg(stored_pose.pose) if stored_pose else Pose(),
        )


class GoalImagePublisher:
    """Publishes goal images on `node`.

    `goal/mask` is advertised when it is first needed, because the encoder waits for a mask if that has a publisher. The
    others are advertised at once, because the encoder ignores metadata that discovery has delayed.
    """

    def __init__(self, node: TopicNode) -> None:
        self._node = node
        initial_topics = topics.GOAL_STORED_POSE, topics.GOAL_CAMERA_INFO, topics.GOAL_IMAGE
        self._publishers = {topic.name: node.advertise(topic) for topic in initial_topics}
        self._queue: list[tuple[Publisher, object]] = []

    def queue_image(self, goal: GoalImage) -> int:
        """Replace the queued image by `goal`, and return the stamp in nanoseconds that identifies it."""
        stamp_ns = time.time_ns()
        stored_pose = PoseStamped(header=Header(frame_id=goal.map_id), pose=goal.stored_pose)
        self._queue = []
        for topic, message, is_present in (
            (topics.GOAL_STORED_POSE, stored_pose, goal.map_id),
            (topics.GOAL_CAMERA_INFO, goal.camera_info, goal.camera_info.width),
            (topics.GOAL_MASK, goal.mask, goal.mask.width),
            (topics.GOAL_IMAGE, goal.image, True),
        ):
            if is_present:
                if topic.name not in self._publishers:
                    self._publishers[topic.name] = self._node.advertise(topic)
                message.header = make_header(stamp_ns, message.header.frame_id)
                self._queue.append((self._publishers[topic.name], message))
        return stamp_ns

    def flush_queue(self) -> bool:
        """Publish the queued image if each of its topics has a subscriber. Return whether the queue is now empty."""
        if all(publisher.get_subscription_count() for publisher, _ in self._queue):
            for publisher, message in self._queue:
                publisher.publish(message)
            self.clear_queue()
        return not self._queue

    def clear_queue(self) -> None:
        """Discard the queued image."""
        self._queue = []
