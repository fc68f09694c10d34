"""Conversions of timestamp and pose messages."""

import math
from typing import Any

from stitch_ros.errors import InputError
from stitch_ros.geometry.se2 import SE2

type Message = Any  # An instance of an rclpy or a rosbags message class. They share field names but no base class.

NS_PER_S = 10**9


def stamp_to_ns(stamp: Message) -> int:
    """Return the builtin_interfaces/Time `stamp` in nanoseconds."""
    return int(stamp.sec) * NS_PER_S + int(stamp.nanosec)


def is_valid_pose(position: Message, orientation: Message) -> bool:
    """Return whether the planar `position` is finite and the quaternion `orientation` is finite and nonzero."""
    norm = math.hypot(orientation.x, orientation.y, orientation.z, orientation.w)
    return math.isfinite(position.x) and math.isfinite(position.y) and 0 < norm < math.inf


def pose_from_msg(pose: Message) -> SE2:
    """Return the planar part of the geometry_msgs/Pose `pose`. Raise InputError if it is invalid."""
    if not is_valid_pose(pose.position, pose.orientation):
        raise InputError("the pose has NaN, infinity or a zero quaternion")
    x, y, z, w = pose.orientation.x, pose.orientation.y, pose.orientation.z, pose.orientation.w
    return SE2(pose.position.x, pose.position.y, math.atan2(2 * (w * z + x * y), w * w + x * x - y * y - z * z))
