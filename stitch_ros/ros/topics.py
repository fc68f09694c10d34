"""The name, message type and QoS profile of the topics of the encoder, the stitcher and the simulator."""

from typing import Any, NamedTuple

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from geometry_msgs.msg import PoseStamped, PoseWithCovarianceStamped
from nav_msgs.msg import OccupancyGrid, Odometry
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import CameraInfo, CompressedImage, Image, LaserScan, PointCloud2
from std_msgs.msg import Float64MultiArray, Header, String, UInt32
from visualization_msgs.msg import MarkerArray

RELIABLE = QoSProfile(depth=5)
KEEP_LATEST = QoSProfile(depth=1)
LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)


def make_sensor_qos(depth: int) -> QoSProfile:
    """Return a best-effort profile of `depth` messages that accepts reliable and best-effort publishers."""
    return QoSProfile(depth=depth, reliability=ReliabilityPolicy.BEST_EFFORT)


class Topic(NamedTuple):
    """Publishers use `qos`. Subscriptions use `subscriber_qos` if it is set, and otherwise `qos`.

    `name` is relative to the node's `topic_prefix`, or to its namespace if `is_external`: another package names it.
    """

    name: str
    message_type: type[Any]
    qos: QoSProfile = RELIABLE
    subscriber_qos: QoSProfile | None = None
    is_external: bool = False


IMAGE = Topic("camera/image_raw", Image, subscriber_qos=make_sensor_qos(1), is_external=True)
MASK = Topic("camera/mask", Image, subscriber_qos=make_sensor_qos(1), is_external=True)
CAMERA_INFO = Topic("camera/camera_info", CameraInfo, subscriber_qos=make_sensor_qos(1), is_external=True)
ODOM = Topic("odom", Odometry, subscriber_qos=make_sensor_qos(50), is_external=True)
SCAN = Topic("scan", LaserScan, subscriber_qos=make_sensor_qos(2), is_external=True)

KINDS = Topic("kinds", String, LATCHED)
LATENTS = Topic("latents", PointCloud2)
KEYPOINTS = Topic("keypoints", PointCloud2)
OVERLAY = Topic("overlay", Image, KEEP_LATEST)
IMAGINED = Topic("imagined", Image, KEEP_LATEST)

INITIAL_POSE = Topic("initialpose", PoseWithCovarianceStamped, is_external=True)
POSE = Topic("pose", PoseWithCovarianceStamped, subscriber_qos=KEEP_LATEST)
STATE = Topic("state", DiagnosticStatus, subscriber_qos=KEEP_LATEST)
OBJECTS = Topic("objects", PointCloud2, LATCHED)
GRID = Topic("objects/grid", OccupancyGrid, LATCHED)
GRID_NEARBY = Topic("objects/grid_nearby", OccupancyGrid)
MAP_POINTS = Topic("map_points", PointCloud2, LATCHED)
TRACKED_KEYPOINTS = Topic("keypoints/tracked", PointCloud2, KEEP_LATEST)
CALIBRATION = Topic("calibration", DiagnosticStatus, LATCHED)
DETECTED_DOCK_POSE = Topic("detected_dock_pose", PoseStamped, is_external=True)
MARKERS = Topic("markers", MarkerArray, LATCHED)

GOAL_IMAGE = Topic("goal/image", Image)
GOAL_MASK = Topic("goal/mask", Image)
GOAL_CAMERA_INFO = Topic("goal/camera_info", CameraInfo)
GOAL_STORED_POSE = Topic("goal/stored_pose", PoseStamped)
GOAL_LATENTS = Topic("goal/latents", PointCloud2)
GOAL_ACTIVE = Topic("goal/active", PointCloud2)
GOAL_RESOLVED = Topic("goal/resolved", DiagnosticStatus, subscriber_qos=KEEP_LATEST)

VALUES_Z, VALUES_R, VALUES_P, VALUES_ACTION = (
    Topic(f"values/{name}", Float64MultiArray) for name in ("z", "R", "P", "action")
)
DIAGNOSTICS = Topic("/diagnostics", DiagnosticArray, is_external=True)

CLOCK = Topic("/clock", Clock, is_external=True)
GROUND_TRUTH = Topic("ground_truth", Odometry, is_external=True)
CONTACTS = Topic("sim/contacts", UInt32, LATCHED, is_external=True)
PICTURE_POSE = Topic("sim/picture_pose", PoseStamped, is_external=True)
FRAME_DONE = Topic("sim/frame_done", Header, is_external=True)


def make_image_topic(name: str) -> Topic:
    """Return the camera image topic `name`, whose type is CompressedImage if it ends in /compressed."""
    return IMAGE._replace(name=name, message_type=CompressedImage if name.endswith("/compressed") else Image)
