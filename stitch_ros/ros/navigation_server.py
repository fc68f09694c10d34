"""The server of the `navigate_to_image` action, a front end to the planner node's one task."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from geometry_msgs.msg import PoseStamped
from rclpy.action import ActionServer, CancelResponse
from rclpy.action.server import ServerGoalHandle
from rclpy.task import Future
from rclpy.time import Time
from stitch_interfaces.action import NavigateToImage

from stitch_ros.errors import InputError
from stitch_ros.planning.status import TaskCause, TaskStatus
from stitch_ros.ros.goal_image_publisher import GoalImage, GoalImagePublisher
from stitch_ros.ros.goal_protocol import NamedGoal
from stitch_ros.ros.planner_topics import NAVIGATION_ACTION_NAME
from stitch_ros.ros.task_result import PREEMPTED, ResultCode, TaskResult, get_remaining_errors
from stitch_ros.ros.topic_node import TopicNode
from stitch_ros.sensors.images import image_from_msg, mask_from_msg

FEEDBACK_PERIOD_S = 0.1
RESULT_EXPIRY_S = 900
MAX_REMEMBERED_STAMP_COUNT = 100
MAX_NAME_LENGTH = 1000


@dataclass
class _ActiveGoal:
    handle: ServerGoalHandle
    start_time: Time
    result: Future = field(default_factory=Future)


class NavigationServer:
    """Serves the action on `node`. At most one goal is active, and it ends when the planner's task ends or is replaced.

    `start_task(goal_ns, named_goal)` starts the task of an accepted goal, and `cancel_task()` cancels it.
    """

    def __init__(
        self, node: TopicNode, start_task: Callable[[int, NamedGoal | None], None], cancel_task: Callable[[], object]
    ) -> None:
        self.current_pose = PoseStamped()  # For the feedback.
        self.image_stamps_ns: deque[int] = deque(maxlen=MAX_REMEMBERED_STAMP_COUNT)  # Of the images that it published.
        self._node, self._start_task, self._cancel_task = node, start_task, cancel_task
        self._image_publisher = GoalImagePublisher(node)
        self._active_goal: _ActiveGoal | None = None
        self._unanswered_goals: dict[bytes, _ActiveGoal] = {}  # By goal id.
        self._status = TaskStatus()
        ActionServer(
            node,
            NavigateToImage,
            node.add_prefix(NAVIGATION_ACTION_NAME),
            self._await_result,
            handle_accepted_callback=self._on_goal,
            cancel_callback=self._on_cancel,
            result_timeout=RESULT_EXPIRY_S,
        )
        node.add_timer(FEEDBACK_PERIOD_S, self._publish_feedback)

    @property
    def has_sent_all_results(self) -> bool:
        """Whether every goal has its result."""
        return not self._unanswered_goals

    def update_status(self, status: TaskStatus) -> None:
        """Record the `status` of the planner's task, and end the active goal if that task has ended."""
        self._status = status
        if self._active_goal and not status.phase.is_active:
            self._end_active_goal(TaskResult.from_status(status))

    def preempt_goal(self) -> None:
        """End the active goal, if there is one, because another task is about to start."""
        self._end_active_goal(PREEMPTED)

    def _end_active_goal(self, result: TaskResult) -> None:
        if self._active_goal:
            self._active_goal.result.set_result(result)
            self._active_goal = None
            self._image_publisher.clear_queue()

    def _on_goal(self, handle: ServerGoalHandle) -> None:
        """An invalid goal is accepted and aborted, because a rejection has no message. It preempts nothing."""
        goal = self._unanswered_goals[bytes(handle.goal_id.uuid)] = _ActiveGoal(handle, self._node.get_clock().now())
        handle.execute()
        request = handle.request
        try:
            named_goal = _validate_request(request)
        except InputError as error:
            goal.result.set_result(TaskResult(ResultCode.REFUSED, str(error), TaskCause.INVALID_GOAL))
            return
        self.preempt_goal()
        goal_ns = time.time_ns()
        if named_goal is None:
            goal_ns = self._image_publisher.queue_image(
                GoalImage(*(getattr(request, name) for name in GoalImage._fields))
            )
            self.image_stamps_ns.append(goal_ns)
        self._start_task(goal_ns, named_goal)
        self._active_goal = goal
        self._image_publisher.flush_queue()

    def _on_cancel(self, handle: ServerGoalHandle) -> CancelResponse:
        if self._active_goal is None or handle != self._active_goal.handle:
            return CancelResponse.REJECT
        self._cancel_task()
        return CancelResponse.ACCEPT

    async def _await_result(self, handle: ServerGoalHandle) -> NavigateToImage.Result:
        goal_id = bytes(handle.goal_id.uuid)
        result: TaskResult = await self._unanswered_goals[goal_id].result
        del self._unanswered_goals[goal_id]
        if handle.is_cancel_requested:
            handle.canceled()
        elif result.has_succeeded:
            handle.succeed()
        else:
            handle.abort()
        return NavigateToImage.Result(
            code=getattr(NavigateToImage.Result, result.code.name),
            cause=getattr(NavigateToImage.Result, f"CAUSE_{result.cause.name}"),
            message=result.message,
            distance_remaining=result.distance_remaining_m,
            angle_remaining=result.angle_remaining_rad,
        )

    def _publish_feedback(self) -> None:
        """Feedback continues while no pose arrives, so that a client can distinguish a pause from a dead planner."""
        if self._active_goal is None:
            return
        self._image_publisher.flush_queue()
        distance_m, angle_rad = get_remaining_errors(self._status)
        feedback = NavigateToImage.Feedback(
            phase=self._status.phase.value,
            message=self._status.reason,
            current_pose=self.current_pose,
            distance_remaining=distance_m,
            angle_remaining=angle_rad,
            navigation_time=(self._node.get_clock().now() - self._active_goal.start_time).to_msg(),
        )
        self._active_goal.handle.publish_feedback(feedback)


def _validate_request(request: NavigateToImage.Goal) -> NamedGoal | None:
    """Return the place or object that `request` names, or None for an image. Raise InputError if it is invalid."""
    if sum(map(bool, (request.image.width or request.image.data, request.place, request.object))) != 1:
        raise InputError("set exactly one of image, place and object")
    if len(name := request.place or request.object) > MAX_NAME_LENGTH:
        raise InputError(f"the name has {len(name)} characters, and the limit is {MAX_NAME_LENGTH}")
    if name:
        return NamedGoal("place" if request.place else "object", name)
    image_from_msg(request.image)
    if request.mask.width:
        mask_from_msg(request.mask)
    return None
