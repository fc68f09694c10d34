"""A stand-in for Nav2's action servers. It follows nav2's simple_action_server.hpp and bt_action_server_impl.hpp."""

import numpy as np
from nav2_msgs.action import NavigateToPose, Spin
from rclpy.action import ActionServer, CancelResponse, GoalResponse
from rclpy.task import Future

from stitch_ros.interfaces.robot_model import Velocity
from stitch_ros.sensors.messages import pose_from_msg

TOLERANCE_M, TOLERANCE_RAD = 0.12, 0.1


class SimpleActionServer:
    """Has one current and one pending goal, and rejects goals until it is active. `step` is one cycle of its tree."""

    def __init__(self, node, action_type, name):
        self.is_active, self.is_halt_blocked = True, False
        self.requests, self.results, self.rejection_count = [], [], 0
        self.current = self.pending = None
        self.is_halting = False
        self._action_type, self._futures = action_type, {}
        self.server = ActionServer(
            node,
            action_type,
            name,
            self._await_result,
            goal_callback=self._on_goal,
            handle_accepted_callback=self._on_accepted,
            cancel_callback=lambda _: CancelResponse.ACCEPT,
        )

    def step(self):
        """Return the request to execute in this cycle, if any."""
        if self.is_halting:
            if not self.is_halt_blocked:  # terminate_all: a goal that arrived during the halt is aborted too.
                for handle in filter(None, (self.current, self.pending)):
                    self._finish(handle, "canceled" if handle.is_cancel_requested else "abort")
                self.current, self.pending, self.is_halting = None, None, False
        elif self.current and (self.pending or self.current).is_cancel_requested:
            self.is_halting = True
        elif self.pending:
            self.finish_current("abort")  # A preempted goal is aborted with an empty result.
        return self.current.request if self.current and not self.is_halting else None

    def finish_current(self, outcome, **result_fields):
        self._finish(self.current, outcome, **result_fields)
        self.current, self.pending = self.pending, None

    def _on_goal(self, _request):
        self.rejection_count += not self.is_active
        return GoalResponse.ACCEPT if self.is_active else GoalResponse.REJECT

    def _on_accepted(self, handle):
        self._futures[bytes(handle.goal_id.uuid)] = Future()
        handle.execute()
        if self.pending:
            self._finish(self.pending, "abort")
        self.current, self.pending = (self.current, handle) if self.current else (handle, None)
        self.requests.append(handle.request)

    def _finish(self, handle, outcome, **result_fields):
        getattr(handle, outcome)()
        self.results.append(outcome)
        self._futures[bytes(handle.goal_id.uuid)].set_result(self._action_type.Result(**result_fields))

    async def _await_result(self, handle):
        return await self._futures[bytes(handle.goal_id.uuid)]


class FakeNav2Server:
    """The navigator and the spin behaviour. As in Jazzy, a failure has an error code and no message."""

    def __init__(self, node):
        self.navigator = SimpleActionServer(node, NavigateToPose, "navigate_to_pose")
        self.spin = SimpleActionServer(node, Spin, "spin")
        self.is_driving, self.error_code = True, 0

    def step(self, T_map_base):
        """Return the velocity that Nav2 commands at `T_map_base`, or None if it has no goal."""
        if self.spin.step():
            return Velocity(yaw=1.5)
        if (request := self.navigator.step()) is None:
            return None
        pose_error = T_map_base.inverse() @ pose_from_msg(request.pose.pose)
        if self.error_code:
            self.navigator.finish_current("abort", error_code=self.error_code)
        elif pose_error.length < TOLERANCE_M and abs(pose_error.yaw) < TOLERANCE_RAD:
            self.navigator.finish_current("succeed")
        elif self.is_driving:
            return Velocity(*np.clip(pose_error, -0.2, 0.2).tolist())
        return Velocity()
