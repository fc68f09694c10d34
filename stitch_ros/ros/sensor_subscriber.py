"""A subscription whose QoS follows that of a camera driver's publisher."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.subscription import Subscription
from sensor_msgs.msg import CompressedImage

from stitch_ros.ros.topic_node import TopicNode
from stitch_ros.ros.topics import Topic

PUBLISHER_POLL_PERIOD_S = 0.25


class _Policies(NamedTuple):
    reliability: ReliabilityPolicy = ReliabilityPolicy.BEST_EFFORT
    durability: DurabilityPolicy = DurabilityPolicy.VOLATILE


class SensorSubscriber:
    """Subscribes `node` to `topic`, whose messages have a header, and calls `callback` with the latest one.

    The subscription becomes reliable if every publisher is. With Fast DDS's default settings, a best-effort subscriber
    receives almost no message above 512 kB, which is the size of the publisher's shared-memory segment. Compressed
    images are smaller, and stay best-effort, which suits Wi-Fi.

    It becomes transient-local if every publisher is, because some drivers publish their CameraInfo only once.
    """

    def __init__(self, node: TopicNode, topic: Topic, callback: Callable[[Any], object]) -> None:
        self._node, self._topic, self._callback = node, topic, callback
        self._policies = _Policies()
        self._subscriptions: dict[_Policies, Subscription] = {}
        self._latest_stamp: object = None
        self._update_subscription()
        node.add_timer(PUBLISHER_POLL_PERIOD_S, self._update_subscription)

    def _update_subscription(self) -> None:
        publishers = self._node.get_publishers_info_by_topic(self._node.get_topic_name(self._topic))
        if profiles := [publisher.qos_profile for publisher in publishers]:
            is_compressed = self._topic.message_type is CompressedImage
            is_reliable = not is_compressed and all(qos.reliability == ReliabilityPolicy.RELIABLE for qos in profiles)
            is_latched = all(qos.durability == DurabilityPolicy.TRANSIENT_LOCAL for qos in profiles)
            self._policies = _Policies(
                ReliabilityPolicy.RELIABLE if is_reliable else ReliabilityPolicy.BEST_EFFORT,
                DurabilityPolicy.TRANSIENT_LOCAL if is_latched else DurabilityPolicy.VOLATILE,
            )
        if (policies := self._policies) not in self._subscriptions:
            topic = self._topic._replace(subscriber_qos=QoSProfile(depth=1, **policies._asdict()))
            self._subscriptions[policies] = self._node.subscribe(topic, partial(self._on_message, policies))

    def _on_message(self, policies: _Policies, message: Any) -> None:
        """Earlier subscriptions remain until the current one has received a message, so that none is lost."""
        is_duplicate = len(self._subscriptions) > 1 and message.header.stamp == self._latest_stamp
        self._latest_stamp = message.header.stamp
        if policies == self._policies:
            for obsolete_policies in self._subscriptions.keys() - {policies}:
                self._node.destroy_subscription(self._subscriptions.pop(obsolete_policies))
        if not is_duplicate:
            self._callback(message)
