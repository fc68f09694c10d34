"""Publishing on /tf and /tf_static. The tf2_msgs package is optional, because it has no wheel."""

from collections.abc import Callable

import scipy  # Its subpackages take 30 MB, and load on first use.
from geometry_msgs.msg import Quaternion, TransformStamped, Vector3
from rclpy.qos import DurabilityPolicy, QoSProfile
from std_msgs.msg import Header

from stitch_ros.geometry.camera import Mount
from stitch_ros.geometry.se2 import SE2
from stitch_ros.ros.conversions.geometry import yaw_to_msg
from stitch_ros.ros.topic_node import TopicNode
from stitch_ros.ros.topics import Topic

try:
    from tf2_msgs.msg import TFMessage
except ImportError:
    TFMessage = None

HAS_TF = TFMessage is not None
TF = Topic("/tf", TFMessage, QoSProfile(depth=100), is_external=True)
TF_STATIC = Topic(
    "/tf_static", TFMessage, QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL), is_external=True
)


def make_broadcaster(node: TopicNode, topic: Topic) -> Callable[..., None]:
    """Return a function that publishes its TransformStamped arguments on `topic` of `node`, if tf2_msgs exists."""
    if not HAS_TF:
        return lambda *_: None
    publisher = node.advertise(topic)
    return lambda *transforms: publisher.publish(TFMessage(transforms=list(transforms)))


def planar_transform_to_msg(header: Header, child_frame_id: str, T_parent_child: SE2) -> TransformStamped:
    """Return `T_parent_child`, the pose of `child_frame_id` in the frame of `header`."""
    message = TransformStamped(header=header, child_frame_id=child_frame_id)
    message.transform.translation = Vector3(x=float(T_parent_child.x), y=float(T_parent_child.y))
    message.transform.rotation = yaw_to_msg(T_parent_child.yaw)
    return message


def mount_to_msg(header: Header, optical_frame_id: str, mount: Mount) -> TransformStamped:
    """Return `mount` as the pose of `optical_frame_id` in the base frame of `header`."""
    T_base_optical = mount.to_transform()
    quaternion_xyzw = scipy.spatial.transform.Rotation.from_matrix(T_base_optical[:3, :3]).as_quat()
    message = TransformStamped(header=header, child_frame_id=optical_frame_id)
    message.transform.translation = Vector3(**dict(zip("xyz", T_base_optical[:3, 3].tolist())))
    message.transform.rotation = Quaternion(**dict(zip("xyzw", quaternion_xyzw.tolist())))
    return message
