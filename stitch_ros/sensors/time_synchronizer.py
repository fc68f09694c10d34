"""Matching of messages by exact stamp. message_filters is not used, because a pip installation of rclpy lacks it."""

from collections import deque

from stitch_ros.sensors.messages import Message

MESSAGE_BUFFER_SIZE = 30


class MessageCache:
    """The latest MESSAGE_BUFFER_SIZE messages of one topic."""

    def __init__(self) -> None:
        self._messages: deque[Message] = deque(maxlen=MESSAGE_BUFFER_SIZE)

    def add_message(self, message: Message) -> None:
        """Store `message`, which must have a header."""
        self._messages.append(message)

    def pop_message(self, stamp: Message) -> Message | None:
        """Remove and return the newest message with `stamp`, if there is one, and discard those received before it."""
        match = next((message for message in reversed(self._messages) if message.header.stamp == stamp), None)
        while match is not None and self._messages.popleft() is not match:
            pass
        return match


class TimeSynchronizer:
    """Pairs the messages of two topics that have equal stamps, in either order of arrival."""

    def __init__(self) -> None:
        self._caches = MessageCache(), MessageCache()

    def add_message(self, topic_index: int, message: Message) -> tuple[Message, Message] | None:
        """Add `message` of topic `topic_index`, 0 or 1. Return the pair in topic order if it completes one."""
        match = self._caches[1 - topic_index].pop_message(message.header.stamp)
        if match is None:
            self._caches[topic_index].add_message(message)
            return None
        return (match, message) if topic_index else (message, match)
