"""The name, message type and QoS profile of the planner's topics."""

from diagnostic_msgs.msg import DiagnosticStatus
from geometry_msgs.msg import PolygonStamped, PoseStamped, Twist, TwistStamped
from nav_msgs.msg import Path
from std_msgs.msg import Bool, Float64MultiArray

from stitch_ros.ros.topics import KEEP_LATEST, LATCHED, Topic

GOAL_POSE = Topic("goal_pose", PoseStamped, is_external=True)  # The parameter holds the complete name.
GOAL_STATUS = Topic("goal/status", DiagnosticStatus, LATCHED)
BOUNDS = Topic("bounds", PolygonStamped, LATCHED)
PLAN = Topic("plan", Path, KEEP_LATEST, is_external=True)  # The parameter holds the complete name.
IS_MOVING = Topic("is_moving", Bool, KEEP_LATEST)  # Accompanies each velocity command.
VALUES_GOAL_ACTION = Topic("values/goal_action", Float64MultiArray)
NAVIGATION_ACTION_NAME = "navigate_to_image"


def make_cmd_vel_topic(stamped: bool, name: str = "cmd_vel") -> Topic:
    """Return the velocity command topic `name`, whose type is TwistStamped if `stamped`, and otherwise Twist."""
    return Topic(name, TwistStamped if stamped else Twist, KEEP_LATEST, is_external=True)
