"""The base watchdog: stops a base without a command timeout when the planner dies, hangs or is disconnected."""

import time
from typing import override

from std_msgs.msg import Bool

from stitch_ros.interfaces.robot_model import Velocity
from stitch_ros.ros import planner_topics
from stitch_ros.ros.nodes.base import StitchNode, run_node
from stitch_ros.ros.planner_parameters import BaseWatchdogParameters
from stitch_ros.ros.velocity_publisher import VelocityPublisher

CHECK_PERIOD_S = 0.05
STOP_COMMAND_COUNT = 10  # A best-effort subscriber may miss some of them.


class BaseWatchdogNode(StitchNode[BaseWatchdogParameters]):
    """Commands zero velocity if `is_moving` was true and is not repeated within `command_timeout_s`.

    It observes only the planner, so it never interrupts teleoperation or Nav2.
    """

    def __init__(self) -> None:
        super().__init__("base_watchdog", BaseWatchdogParameters)
        self._deadline_s = 0.0
        self._remaining_stop_count = 0
        self._velocity_publisher = VelocityPublisher(self, self.config)
        self.subscribe(planner_topics.IS_MOVING, self._on_is_moving)
        self.add_timer(CHECK_PERIOD_S, self._check_deadline)

    @override
    def close(self) -> None:
        if self._remaining_stop_count:
            self._velocity_publisher.publish(Velocity())
            self._velocity_publisher.flush()

    def _on_is_moving(self, message: Bool) -> None:
        self._deadline_s = time.monotonic() + self.config.command_timeout_s
        self._remaining_stop_count = STOP_COMMAND_COUNT if message.data else 0

    def _check_deadline(self) -> None:
        self.frame_count += 1
        if self._remaining_stop_count and time.monotonic() > self._deadline_s:
            self._remaining_stop_count -= 1
            self._velocity_publisher.publish(Velocity())
            self.report_error(f"the planner sent no command for {self.config.command_timeout_s:g} s: stopping the base")


def main() -> None:
    """Run the base watchdog until it is signalled to stop."""
    run_node(BaseWatchdogNode)


if __name__ == "__main__":
    main()
