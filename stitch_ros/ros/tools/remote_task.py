"""A client's view of one goal: sent to the action, or to the goal topics if stitch_interfaces is not installed."""

import math
import time
from typing import Any, Protocol

from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.action import ActionClient
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.task import Future

from stitch_ros.planning.status import TaskCause, TaskPhase
from stitch_ros.ros import planner_topics
from stitch_ros.ros.conversions.status import goal_status_from_msg, key_values_from_msg
from stitch_ros.ros.goal_image_publisher import GoalImage, GoalImagePublisher
from stitch_ros.ros.task_result import PREEMPTED, ResultCode, TaskFeedback, TaskResult
from stitch_ros.ros.tools.client import Client
from stitch_ros.sensors.messages import NS_PER_S, pose_from_msg, stamp_to_ns

RESPONSE_TIMEOUT_S = 15.0
MAX_POLL_INTERVAL_S = 1.0
CANCEL_TIMEOUT_S = 2.0
STATUS_DRAIN_TIME_S = 0.3
STATUS_QOS = QoSProfile(depth=1000, durability=DurabilityPolicy.TRANSIENT_LOCAL)  # It queues between polls.
PLANNER_STOPPED = TaskResult(ResultCode.FAILED, "the planner stopped responding", TaskCause.TIMEOUT)


class RemoteTask(Protocol):
    """A goal that has been sent to the planner. Its state changes only while the client spins."""

    feedback: TaskFeedback | None

    def poll_result(self) -> TaskResult | None:
        """Return the result, or None while the goal is running."""

    def cancel(self) -> None:
        """Request the cancellation of this goal, and of no other."""


class _ResponseTimer:
    """Counts the time without a response, except long intervals between polls, in which no message is processed."""

    def __init__(self) -> None:
        self.restart()

    def restart(self) -> None:
        self._elapsed_s, self._poll_time_s = 0.0, time.monotonic()

    def poll_timeout(self) -> bool:
        now_s = time.monotonic()
        self._elapsed_s += min(now_s - self._poll_time_s, MAX_POLL_INTERVAL_S)
        self._poll_time_s = now_s
        return self._elapsed_s > RESPONSE_TIMEOUT_S


class ActionTask:
    """Sends `goal` with `action_client`, which belongs to `client`."""

    def __init__(self, client: Client, action_client: ActionClient, goal: Any) -> None:
        self.feedback: TaskFeedback | None = None
        self._client, self._goal_name = client, goal.place or goal.object
        self._result: Future | None = None
        self._timer = _ResponseTimer()
        self._response = action_client.send_goal_async(goal, self._on_feedback)

    def poll_result(self) -> TaskResult | None:
        """Return the result, or None while the goal is running."""
        if self._result is None and self._response.done():
            self._result = self._response.result().get_result_async()
        if self._result is not None and self._result.done():
            return _result_from_msg(self._result.result().result)
        return PLANNER_STOPPED if self._timer.poll_timeout() else None

    def cancel(self) -> None:
        """Request the cancellation of this goal, and of no other."""
        self._client.wait_until(self._response.done, "the planner to accept the goal")
        self._client.spin_until(self._response.result().cancel_goal_async().done, CANCEL_TIMEOUT_S)

    def _on_feedback(self, message: Any) -> None:
        feedback = message.feedback
        self._timer.restart()
        self.feedback = TaskFeedback(
            TaskPhase(feedback.phase),
            feedback.message,
            feedback.distance_remaining,
            feedback.angle_remaining,
            pose_from_msg(feedback.current_pose.pose) if feedback.current_pose.header.frame_id else None,
            stamp_to_ns(feedback.navigation_time) / NS_PER_S,
            self._goal_name,
        )


class TopicTask:
    """Publishes `goal` with `client` on the goal topics, and follows `goal/status`."""

    def __init__(self, client: Client, goal: GoalImage) -> None:
        self.feedback: TaskFeedback | None = None
        self._client, self._start_time_s = client, time.monotonic()
        self._result: TaskResult | None = None
        self._timer = _ResponseTimer()
        self._has_status = self._is_accepted = False
        publisher = GoalImagePublisher(client)
        self._goal_ns = publisher.queue_image(goal)
        client.subscribe(planner_topics.GOAL_STATUS._replace(subscriber_qos=STATUS_QOS), self._on_status)
        client.wait_until(lambda: self._has_status and publisher.flush_queue(), "the encoder and the planner")

    def poll_result(self) -> TaskResult | None:
        """Return the result, or None while the goal is running."""
        is_planner_running = self._client.has_publisher(self._client.get_topic_name(planner_topics.GOAL_STATUS))
        is_ignored = not self._is_accepted and self._timer.poll_timeout()
        return self._result or (None if is_planner_running and not is_ignored else PLANNER_STOPPED)

    def cancel(self) -> None:
        """Cancel the planner's task if it is still this goal."""
        self._client.wait_until(lambda: self._is_accepted, "the planner to accept the goal")
        if not self._client.spin_until(lambda: self._result, STATUS_DRAIN_TIME_S):
            self._client.call_service(self._client.add_prefix("goal/cancel"))

    def _on_status(self, message: DiagnosticStatus) -> None:
        (goal_ns, status), values = goal_status_from_msg(message), key_values_from_msg(message)
        errors = float(values.get("left_m", math.nan)), math.radians(float(values.get("left_deg", math.nan)))
        self._has_status = True
        if self._result is not None:
            return
        if goal_ns == self._goal_ns:
            self._is_accepted = True
            if status.phase.is_active:
                elapsed_s = time.monotonic() - self._start_time_s
                self.feedback = TaskFeedback(status.phase, status.reason, *errors, elapsed_s=elapsed_s)
            else:
                self._result = TaskResult(ResultCode(status.phase), status.reason, status.cause, *errors)
        elif self._is_accepted:
            is_restarted = status.phase is TaskPhase.IDLE
            self._result = PLANNER_STOPPED if is_restarted else PREEMPTED


def _result_from_msg(message: Any) -> TaskResult:
    code = next((code for code in ResultCode if getattr(message, code.name) == message.code), None)
    if code is None:  # The server does not know the goal, because it was restarted.
        return PLANNER_STOPPED
    cause = next(cause for cause in TaskCause if getattr(message, f"CAUSE_{cause.name}") == message.cause)
    return TaskResult(code, message.message, cause, message.distance_remaining, message.angle_remaining)
