"""Subscription to the stitcher's estimate, which is split over the `pose` and `state` topics."""

from collections.abc import Callable

from diagnostic_msgs.msg import DiagnosticStatus
from geometry_msgs.msg import PoseWithCovarianceStamped
from std_msgs.msg import Header

from stitch_ros.interfaces.estimate import Estimate
from stitch_ros.ros import topics
from stitch_ros.ros.conversions.status import estimate_from_msgs, state_stamp_from_msg
from stitch_ros.ros.topic_node import TopicNode


class EstimateSubscriber:
    """Calls `callback(header, estimate)` once per frame, when `node` has received both messages with its stamp."""

    def __init__(self, node: TopicNode, callback: Callable[[Header, Estimate], object]) -> None:
        self._callback = callback
        self._pose: PoseWithCovarianceStamped | None = None
        self._state: DiagnosticStatus | None = None
        node.subscribe(topics.STATE, self._on_state)
        node.subscribe(topics.POSE, self._on_pose)

    def _on_state(self, state: DiagnosticStatus) -> None:
        state_stamp_from_msg(state)  # A malformed message must not replace a valid one.
        self._state = state
        self._dispatch_estimate()

    def _on_pose(self, pose: PoseWithCovarianceStamped) -> None:
        self._pose = pose
        self._dispatch_estimate()

    def _dispatch_estimate(self) -> None:
        pose = self._pose
        if pose is not None and (estimate := estimate_from_msgs(pose, self._state)) is not None:
            self._pose = self._state = None
            self._callback(pose.header, estimate)
