"""The encoder node's input of goal images, each with its optional mask, intrinsics and stored pose."""

import time
from collections.abc import Callable
from typing import NamedTuple

from geometry_msgs.msg import PoseStamped
from sensor_msgs.msg import CameraInfo, Image

from stitch_ros.ros import topics
from stitch_ros.ros.topic_node import TopicNode
from stitch_ros.sensors.time_synchronizer import MessageCache

MASK_TIMEOUT_S = 1.0  # Applies only if goal/mask has a publisher.
METADATA_TIMEOUT_S = 0.1


class GoalMessages(NamedTuple):
    """A goal image, and the messages with its stamp."""

    image: Image
    mask: Image | None
    camera_info: CameraInfo | None
    stored_pose: PoseStamped | None


class GoalImageSubscriber:
    """Calls `callback` with each goal image that `node` receives, once its other messages have arrived or timed out.

    `callback` returns False if it is not ready, and is then called again.
    """

    def __init__(self, node: TopicNode, callback: Callable[[GoalMessages], bool]) -> None:
        self._node, self._callback = node, callback
        self._masks, self._infos, self._stored_poses = MessageCache(), MessageCache(), MessageCache()
        self._pending_goal: GoalMessages | None = None
        self._received_time_s = 0.0
        node.subscribe(topics.GOAL_STORED_POSE, self._stored_poses.add_message)
        node.subscribe(topics.GOAL_CAMERA_INFO, self._infos.add_message)
        node.subscribe(topics.GOAL_MASK, self._masks.add_message)
        node.subscribe(topics.GOAL_IMAGE, self._on_image)
        node.add_timer(METADATA_TIMEOUT_S, self._process_pending_goal)

    def _on_image(self, message: Image) -> None:
        self._pending_goal, self._received_time_s = GoalMessages(message, None, None, None), time.monotonic()

    def _process_pending_goal(self) -> None:
        goal, elapsed_s = self._pending_goal, time.monotonic() - self._received_time_s
        if goal is None or elapsed_s < METADATA_TIMEOUT_S:
            return
        stamp = goal.image.header.stamp
        self._pending_goal = goal = GoalMessages(
            goal.image,
            goal.mask or self._masks.pop_message(stamp),
            goal.camera_info or self._infos.pop_message(stamp),
            goal.stored_pose or self._stored_poses.pop_message(stamp),
        )
        has_mask_publisher = self._node.has_publisher(self._node.get_topic_name(topics.GOAL_MASK))
        if goal.mask is None and has_mask_publisher and elapsed_s < MASK_TIMEOUT_S:
            return
        self._pending_goal = None
        with self._node.catch_errors(topics.GOAL_IMAGE):
            if not self._callback(goal):
                self._pending_goal = goal
