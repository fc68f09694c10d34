"""The planner node's exchange about goals: requests to the stitcher, its replies, and the status for clients."""

import time
from typing import Literal, NamedTuple

from diagnostic_msgs.msg import DiagnosticStatus
from sensor_msgs.msg import PointCloud2

from stitch_ros.interfaces.estimate import ResolvedGoal
from stitch_ros.planning.status import TaskPhase, TaskStatus
from stitch_ros.ros import planner_topics, topics
from stitch_ros.ros.conversions.geometry import make_header
from stitch_ros.ros.conversions.status import goal_status_to_msg, resolved_goal_from_msg
from stitch_ros.ros.nodes.base import StitchNode
from stitch_ros.ros.planner_parameters import PlannerParameters
from stitch_ros.sensors.messages import stamp_to_ns

RESOLUTION_EXPIRY_FRAMES = 3


class NamedGoal(NamedTuple):
    """A place or a mapped object to drive to."""

    name_type: Literal["place", "object"]
    name: str


class GoalProtocol:
    """Publishes `goal/active` and `goal/status`, and subscribes to `goal/resolved`, on `node`."""

    def __init__(self, node: StitchNode[PlannerParameters]) -> None:
        self._node = node
        self.goal_ns = 0  # The stamp that the sender gave the current goal.
        self._request: PointCloud2 | None = None
        self._resolution: ResolvedGoal | None = None
        self._resolution_frame_index = 0
        self._published_status: TaskStatus | None = None
        self._status_publisher = node.advertise(planner_topics.GOAL_STATUS)
        self._request_publisher = node.advertise(topics.GOAL_ACTIVE)
        self.resolution_subscription = node.subscribe(topics.GOAL_RESOLVED, self._on_resolution)

    def start_goal(self, goal_ns: int) -> None:
        """Replace the current goal by the one that its sender stamped `goal_ns`."""
        self._withdraw_request()
        self.goal_ns, self._published_status = goal_ns, None

    def request_resolution(self, request: PointCloud2) -> None:
        """Ask the stitcher to resolve `request`, the current goal's encoded image or name, in every frame."""
        # The stamp identifies the request, and a sender may use one stamp for two goals.
        request.header = make_header(time.time_ns(), request.header.frame_id)
        self._request = request
        self._request_publisher.publish(request)

    def poll_resolution(self) -> ResolvedGoal | None:
        """Return the current resolution of the goal image. Without one, repeat the request and return None."""
        age_frames = self._node.frame_count - self._resolution_frame_index
        if self._resolution is not None and age_frames <= RESOLUTION_EXPIRY_FRAMES:
            return self._resolution
        if self._request is not None:
            self._request_publisher.publish(self._request)  # The stitcher may have been restarted.
        return None

    def publish_status(self, status: TaskStatus) -> None:
        """Publish `status` if it has changed, and withdraw the request of a task that has ended."""
        if not status.phase.is_active:
            self._withdraw_request()
        if status == self._published_status:
            return
        if status.phase in (TaskPhase.REFUSED, TaskPhase.FAILED):
            self._node.get_logger().warning(f"{status.phase}: {status.reason}")
        self._published_status = status
        self._status_publisher.publish(goal_status_to_msg(status, self.goal_ns))

    def _withdraw_request(self) -> None:
        if self._request is not None:
            self._request_publisher.publish(PointCloud2())
        self._request = self._resolution = None

    def _on_resolution(self, message: DiagnosticStatus) -> None:
        request_ns, resolution = resolved_goal_from_msg(message)
        if self._request is not None and request_ns == stamp_to_ns(self._request.header.stamp):
            self._resolution, self._resolution_frame_index = resolution, self._node.frame_count
