"""Conversions of headers, poses, covariances and velocities to and from ROS messages."""

import numpy as np
from builtin_interfaces.msg import Time
from geometry_msgs.msg import (
    Point,
    Pose,
    PoseStamped,
    PoseWithCovarianceStamped,
    Quaternion,
    Twist,
    TwistStamped,
    Vector3,
)
from std_msgs.msg import Header

from stitch_ros.errors import InputError
from stitch_ros.geometry.se2 import SE2, yaw_to_quaternion_xyzw
from stitch_ros.interfaces.robot_model import Velocity
from stitch_ros.sensors.messages import NS_PER_S, pose_from_msg

_PLANAR_INDICES = np.ix_([0, 1, 5], [0, 1, 5])  # x, y and yaw in a ROS covariance (6, 6).
_EIGENVALUE_TOLERANCE = 1e-9  # Relative to the largest eigenvalue; it allows for rounding errors.


def make_header(time_ns: int, frame_id: str) -> Header:
    """Return a header with the stamp `time_ns` and `frame_id`."""
    return Header(stamp=Time(sec=time_ns // NS_PER_S, nanosec=time_ns % NS_PER_S), frame_id=frame_id)


def yaw_to_msg(yaw: float) -> Quaternion:
    """Return the rotation by `yaw` radians about z."""
    x, y, z, w = yaw_to_quaternion_xyzw(yaw)
    return Quaternion(x=x, y=y, z=z, w=w)


def pose_to_msg(pose: SE2) -> Pose:
    """Return `pose` as a 3D pose at height zero."""
    return Pose(position=Point(x=float(pose.x), y=float(pose.y)), orientation=yaw_to_msg(pose.yaw))


def stamped_pose_from_msg(message: PoseStamped | PoseWithCovarianceStamped, frame_id: str) -> SE2:
    """Return the planar pose of `message`. Raise InputError unless its frame is `frame_id` or empty."""
    if message.header.frame_id not in (frame_id, ""):
        raise InputError(f"the pose is in frame {message.header.frame_id!r}, expected {frame_id!r}")
    return pose_from_msg(message.pose if isinstance(message, PoseStamped) else message.pose.pose)


def pose_with_covariance_to_msg(header: Header, pose: SE2, covariance: np.ndarray) -> PoseWithCovarianceStamped:
    """Return `pose` and its `covariance` (3, 3) over x, y and yaw, both in the frame of `header`."""
    covariance_6x6 = np.zeros((6, 6))
    covariance_6x6[_PLANAR_INDICES] = covariance
    message = PoseWithCovarianceStamped(header=header)
    message.pose.pose, message.pose.covariance = pose_to_msg(pose), covariance_6x6.ravel()
    return message


def covariance_from_msg(message: PoseWithCovarianceStamped) -> np.ndarray:
    """Return the covariance (3, 3) of `message` over x, y and yaw. It must be finite and positive semidefinite."""
    covariance = np.reshape(message.pose.covariance, (6, 6))[_PLANAR_INDICES]
    if not np.isfinite(covariance).all():
        raise InputError("the covariance contains NaN or infinity")
    min_eigenvalue, _, max_eigenvalue = np.linalg.eigvalsh(covariance)
    if min_eigenvalue < -_EIGENVALUE_TOLERANCE * max(max_eigenvalue, 1.0):
        raise InputError(f"the covariance has the negative eigenvalue {min_eigenvalue:g}")
    return covariance


def velocity_to_msg(velocity: Velocity) -> Twist:
    """Return `velocity`, which is in the base frame, as a Twist."""
    return Twist(linear=Vector3(x=velocity.x, y=velocity.y), angular=Vector3(z=velocity.yaw))


def velocity_from_msg(message: Twist | TwistStamped) -> Velocity:
    """Return the planar components of `message`, which must be finite."""
    twist = message.twist if isinstance(message, TwistStamped) else message
    velocity = Velocity(twist.linear.x, twist.linear.y, twist.angular.z)
    if not np.isfinite(velocity).all():
        raise InputError("the velocity contains NaN or infinity")
    return velocity
