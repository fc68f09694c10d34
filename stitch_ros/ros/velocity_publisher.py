"""The publisher of velocity commands, which the planner and the base watchdog share."""

from geometry_msgs.msg import TwistStamped
from rclpy.duration import Duration

from stitch_ros.interfaces.robot_model import Velocity
from stitch_ros.ros.conversions.geometry import make_header, velocity_to_msg
from stitch_ros.ros.planner_parameters import DriverParameters
from stitch_ros.ros.planner_topics import make_cmd_vel_topic
from stitch_ros.ros.topic_node import TopicNode

ACKNOWLEDGEMENT_TIMEOUT_S = 0.3


class VelocityPublisher:
    """Publishes on `node`, with the topic and the message type that `config` selects."""

    def __init__(self, node: TopicNode, config: DriverParameters) -> None:
        self._node, self._config = node, config
        self._publisher = node.advertise(make_cmd_vel_topic(config.enable_stamped_cmd_vel, config.velocity_topic))

    def publish(self, velocity: Velocity) -> None:
        """Command `velocity`."""
        message = velocity_to_msg(velocity)
        if self._config.enable_stamped_cmd_vel:
            header = make_header(self._node.get_clock().now().nanoseconds, self._config.base_frame_id)
            message = TwistStamped(header=header, twist=message)
        self._publisher.publish(message)

    def flush(self) -> None:
        """Wait until the subscribers have acknowledged the last command, for at most ACKNOWLEDGEMENT_TIMEOUT_S."""
        self._publisher.wait_for_all_acked(Duration(seconds=ACKNOWLEDGEMENT_TIMEOUT_S))
