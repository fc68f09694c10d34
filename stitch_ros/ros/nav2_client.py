"""The client of Nav2's NavigateToPose and Spin actions."""

import math
import time
from functools import partial
from typing import Any

from action_msgs.msg import GoalStatus
from action_msgs.srv import CancelGoal
from builtin_interfaces.msg import Duration
from geometry_msgs.msg import PoseStamped
from rclpy.action import ActionClient
from rclpy.action.client import ClientGoalHandle
from rclpy.task import Future

from stitch_ros.errors import InputError
from stitch_ros.geometry.se2 import SE2
from stitch_ros.planning.nav2_handoff import ActionResult
from stitch_ros.ros.conversions.geometry import make_header, pose_to_msg
from stitch_ros.ros.nav2_errors import describe_nav2_abort
from stitch_ros.ros.nodes.base import StitchNode
from stitch_ros.ros.planner_parameters import PlannerParameters
from stitch_ros.sensors.transform_buffer import TransformBuffer

try:
    from nav2_msgs.action import NavigateToPose, Spin
except ImportError:
    NavigateToPose = Spin = None

NAVIGATION_ACTION_NAME = "navigate_to_pose"
SPIN_ACTION_NAME = "spin"
MAP_DEPENDENT_ACTION_NAMES = (NAVIGATION_ACTION_NAME, "navigate_through_poses", "follow_waypoints")
PREEMPTION_TIMEOUT_S = 0.5  # A released goal is cancelled unless another one replaces it within this time.
CANCELLATION_TIMEOUT_S = 5.0  # A server that was restarted never sends the result of a cancelled goal.
SPIN_TIMEOUT_S = 30
POLL_PERIOD_S = 0.1


class Nav2Client:
    """A `NavigationClient` on `node`, which looks Nav2's frame up in `transforms`.

    Goals are numbered, and only the last one sets `result`.
    """

    def __init__(self, node: StitchNode[PlannerParameters], transforms: TransformBuffer) -> None:
        self.result: ActionResult | None = None
        self.pending_request_count = 0  # Goal and cancel requests without a response.
        self._node, self._transforms = node, transforms
        self._navigation_client = NavigateToPose and ActionClient(node, NavigateToPose, NAVIGATION_ACTION_NAME)
        self._spin_client = Spin and ActionClient(node, Spin, SPIN_ACTION_NAME)
        self._cancel_clients = [
            node.create_client(CancelGoal, f"{name}/_action/cancel_goal") for name in MAP_DEPENDENT_ACTION_NAMES
        ]
        self._unfinished_goals: dict[int, ClientGoalHandle | None] = {}  # By index; None until Nav2 accepts it.
        self._goal_index = self._cancelled_goal_index = 0
        self._cancellation_time_s, self._release_time_s = 0.0, math.inf
        node.add_timer(POLL_PERIOD_S, self._enforce_timeouts)

    def transform_goal(self, T_odom_goal: SE2) -> SE2:
        """Return `T_odom_goal` in `nav2_frame_id`. Raise InputError if Nav2 cannot take a goal at present."""
        if self._navigation_client is None:
            raise InputError("nav2_msgs is missing: install Nav2, or set driver:=alone")
        if not self._navigation_client.server_is_ready():
            raise InputError(f"Nav2's {NAVIGATION_ACTION_NAME} action server is not running")
        # Nav2 would hold a new goal as pending, and abort it when the cancellation completes.
        if any(index <= self._cancelled_goal_index for index in self._unfinished_goals):
            raise InputError("Nav2 is cancelling the previous goal")
        config = self._node.config
        return self._transforms.lookup_planar_transform(config.nav2_frame_id, config.odom_frame_id) @ T_odom_goal

    def send_goal(self, T_global_goal: SE2) -> None:
        """Send `T_global_goal` from `transform_goal`. Nav2 preempts the previous goal without stopping the robot."""
        header = make_header(self._node.get_clock().now().nanoseconds, self._node.config.nav2_frame_id)
        request = NavigateToPose.Goal(pose=PoseStamped(header=header, pose=pose_to_msg(T_global_goal)))
        self._send_request(self._navigation_client, request)

    def start_rotation(self) -> None:
        """Cancel every goal, and have Nav2's behaviour server rotate the robot by one full turn."""
        self.cancel_goal()
        if self._spin_client and self._spin_client.server_is_ready():
            request = Spin.Goal(target_yaw=math.tau, time_allowance=Duration(sec=SPIN_TIMEOUT_S))
            self._send_request(self._spin_client, request)
        else:
            self.result = ActionResult(False, f"Nav2's {SPIN_ACTION_NAME} action server is not running")

    def release_goal(self) -> None:
        """Cancel every goal after PREEMPTION_TIMEOUT_S, unless `send_goal` is called first."""
        self._release_time_s = min(self._release_time_s, time.monotonic())

    def cancel_goal(self) -> None:
        """Cancel every goal of this client. One that Nav2 has not accepted yet is cancelled on acceptance."""
        for index, goal_handle in self._unfinished_goals.items():
            if index > self._cancelled_goal_index:
                self._cancellation_time_s = time.monotonic()
                if goal_handle:
                    self._request_cancellation(goal_handle)
        self._cancelled_goal_index, self._release_time_s = self._goal_index, math.inf

    def cancel_goals_of_all_clients(self) -> None:
        """Cancel every navigation goal in Nav2, whichever client sent it."""
        for client in self._cancel_clients:
            if client.service_is_ready():
                client.call_async(CancelGoal.Request())  # A zero id and stamp select all goals.

    def _send_request(self, action_client: ActionClient, request: Any) -> None:
        self._goal_index, self.result, self._release_time_s = self._goal_index + 1, None, math.inf
        self._unfinished_goals[self._goal_index] = None
        self.pending_request_count += 1
        action_client.send_goal_async(request).add_done_callback(partial(self._on_goal_response, self._goal_index))

    def _enforce_timeouts(self) -> None:
        now_s = time.monotonic()
        if now_s - self._release_time_s > PREEMPTION_TIMEOUT_S:
            self.cancel_goal()
        if now_s - self._cancellation_time_s > CANCELLATION_TIMEOUT_S:
            goals = self._unfinished_goals.items()
            self._unfinished_goals = {index: handle for index, handle in goals if index > self._cancelled_goal_index}

    def _request_cancellation(self, goal_handle: ClientGoalHandle) -> None:
        self.pending_request_count += 1
        goal_handle.cancel_goal_async().add_done_callback(self._on_cancel_response)

    def _on_cancel_response(self, _future: Future) -> None:
        self.pending_request_count -= 1

    def _on_goal_response(self, goal_index: int, future: Future) -> None:
        self.pending_request_count -= 1
        if not (goal_handle := future.result()).accepted:
            self._finish_goal(goal_index, ActionResult(False, "Nav2 rejected the goal: it is not active", True))
            return
        self._unfinished_goals[goal_index] = goal_handle
        goal_handle.get_result_async().add_done_callback(partial(self._on_result, goal_index))
        if goal_index <= self._cancelled_goal_index:
            self._request_cancellation(goal_handle)

    def _on_result(self, goal_index: int, future: Future) -> None:
        response = future.result()
        if response.status == GoalStatus.STATUS_SUCCEEDED:
            result = ActionResult(True)
        elif response.status == GoalStatus.STATUS_CANCELED:
            result = ActionResult(False, "the goal was cancelled in Nav2")
        else:
            result = ActionResult(False, describe_nav2_abort(response.result.error_code, response.result.error_msg))
        self._finish_goal(goal_index, result)

    def _finish_goal(self, goal_index: int, result: ActionResult) -> None:
        self._unfinished_goals.pop(goal_index, None)
        if goal_index == self._goal_index > self._cancelled_goal_index:
            self.result = result
