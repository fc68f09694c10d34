"""The base class of every rclpy node in this package: publishers, subscriptions, timers and error reports."""

import posixpath
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rclpy.clock import Clock, ClockType
from rclpy.event_handler import PublisherEventCallbacks, SubscriptionEventCallbacks
from rclpy.node import Node
from rclpy.publisher import Publisher
from rclpy.subscription import Subscription

from stitch_ros.errors import InputError
from stitch_ros.ros.topics import Topic

ERROR_LOG_PERIOD_S = 10.0
ERROR_KEY_LENGTH = 24  # Errors that share this many leading characters are throttled together.


def describe_unexpected_error(error: Exception) -> str:
    """Return a one-line description of `error`, which is not an InputError."""
    return f"unexpected {type(error).__name__}: {error}"


def process_pending_messages(*subscriptions: Subscription) -> None:
    """Run the callbacks of the messages that have reached `subscriptions`, which the executor may not have seen yet."""
    for subscription in subscriptions:
        while taken := subscription.handle.take_message(subscription.msg_type, subscription.raw):
            subscription.callback(taken[0])  # type: ignore[call-arg]


class TopicNode(Node):
    """A node that is addressed in `Topic` values. `name` and `options` are the arguments of rclpy's Node.

    rclpy's handlers that log an incompatible QoS slow every spin, so only a subscription to an external topic has them,
    unless its `subscriber_qos` accepts any publisher.
    """

    def __init__(self, name: str, **options: Any) -> None:
        super().__init__(name, **options)
        self.topic_prefix = ""  # The namespace of this package's own names, relative to the node's namespace.
        self._steady_clock = Clock(clock_type=ClockType.STEADY_TIME)
        self._error_log_times_s: dict[str, float] = {}

    def add_prefix(self, name: str) -> str:
        """Return the name of this package's topic, service or action `name`, relative to the node's namespace."""
        return posixpath.join(self.topic_prefix, name)

    def get_topic_name(self, topic: Topic) -> str:
        """Return the name of `topic`, relative to the node's namespace."""
        return topic.name if topic.is_external else self.add_prefix(topic.name)

    def advertise(self, topic: Topic) -> Publisher:
        """Return a new publisher on `topic`."""
        events = PublisherEventCallbacks(use_default_callbacks=False)
        return self.create_publisher(topic.message_type, self.get_topic_name(topic), topic.qos, event_callbacks=events)

    def subscribe(self, topic: Topic, callback: Callable[[Any], object]) -> Subscription:
        """Call `callback` with each message on `topic`. If it raises, the error is reported and the message dropped."""

        def handle_message(message: object) -> None:
            with self.catch_errors(topic):
                callback(message)

        qos = topic.subscriber_qos or topic.qos
        may_be_incompatible = topic.is_external and topic.subscriber_qos is None
        events = SubscriptionEventCallbacks(use_default_callbacks=may_be_incompatible)
        return self.create_subscription(
            topic.message_type, self.get_topic_name(topic), handle_message, qos, event_callbacks=events
        )

    def add_timer(self, period_s: float, callback: Callable[[], object]) -> None:
        """Call `callback` every `period_s` seconds of steady time, which advances when a simulator or bag pauses."""
        self.create_timer(period_s, callback, clock=self._steady_clock)

    def has_publisher(self, topic_name: str) -> bool:
        """Return whether any node publishes `topic_name`, after remapping."""
        return self.count_publishers(self.resolve_topic_name(topic_name)) > 0

    @contextmanager
    def catch_errors(self, topic: Topic) -> Iterator[None]:
        """Report and suppress an exception that is raised while a message of `topic` is processed.

        Any node can publish any content, so a message that passes validation and fails later must not end this node.
        """
        try:
            yield
        except InputError as error:
            self.report_error(f"{topic.name}: {error}")
        except Exception as error:
            self.report_error(f"{topic.name}: {describe_unexpected_error(error)}", traceback.format_exc())

    def report_error(self, description: str, details: str = "") -> None:
        """Log `description` and `details`, at most once per ERROR_LOG_PERIOD_S for each type of error."""
        key, now_s = description[:ERROR_KEY_LENGTH], time.monotonic()
        if now_s - self._error_log_times_s.get(key, -ERROR_LOG_PERIOD_S) >= ERROR_LOG_PERIOD_S:
            self._error_log_times_s[key] = now_s
            self.get_logger().error(f"{description}\n{details}".rstrip())
