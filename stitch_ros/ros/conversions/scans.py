"""Conversions of laser scans to and from sensor_msgs/LaserScan."""

import math
from array import array

import numpy as np
from sensor_msgs import msg
from std_msgs.msg import Header

from stitch_ros.errors import InputError
from stitch_ros.geometry.se2 import SE2, wrap_angle
from stitch_ros.interfaces.laser_scan import LaserScan
from stitch_ros.sensors.messages import NS_PER_S, stamp_to_ns

MAX_RAY_COUNT = 20_000
MAX_TILT_DEG = 5.0  # The rays of a more tilted scanner hit the floor, or pass over obstacles.


def scan_to_msg(header: Header, scan: LaserScan, frame_yaw: float = 0.0) -> msg.LaserScan:
    """Return `scan`, whose bearings are evenly spaced, in the frame of `header`, which is rotated by `frame_yaw`."""
    angle_min, angle_increment = wrap_angle(scan.bearings[0] - frame_yaw), scan.bearings[1] - scan.bearings[0]
    return msg.LaserScan(
        header=header,
        angle_min=float(angle_min),
        angle_max=float(angle_min + angle_increment * (len(scan.bearings) - 1)),
        angle_increment=float(angle_increment),
        range_min=scan.min_range_m,
        range_max=scan.max_range_m,
        ranges=array("f", scan.ranges_m.astype(np.float32).tobytes()),
    )


def get_scan_time_ns(message: msg.LaserScan) -> int:
    """Return the time of the middle ray of `message`, whose stamp is that of the first ray."""
    duration_s = message.time_increment * len(message.ranges)
    return stamp_to_ns(message.header.stamp) + (round(duration_s / 2 * NS_PER_S) if 0 < duration_s < 1 else 0)


def scan_from_msg(message: msg.LaserScan, T_base_laser: np.ndarray) -> LaserScan:
    """Return `message` from a scanner at `T_base_laser` (4, 4), which may be upside down.

    Raise InputError if the message is invalid or the scanner is tilted.
    """
    if not 2 <= len(message.ranges) <= MAX_RAY_COUNT:
        raise InputError(f"the scan has {len(message.ranges)} ranges, expected 2 to {MAX_RAY_COUNT:,}")
    has_angles = math.isfinite(message.angle_min) and 0 < abs(message.angle_increment) < math.pi
    if not (has_angles and 0 <= message.range_min < message.range_max < math.inf):
        raise InputError("the scan has an invalid angle_min, angle_increment, range_min or range_max")
    if (tilt_deg := math.degrees(math.acos(min(abs(T_base_laser[2, 2]), 1.0)))) > MAX_TILT_DEG:
        raise InputError(
            f"the frame {message.header.frame_id!r} is tilted by {tilt_deg:.0f} degrees; the limit is {MAX_TILT_DEG:g}"
        )
    angles = message.angle_min + message.angle_increment * np.arange(len(message.ranges))
    x, y = T_base_laser[:2, 3].tolist()
    return LaserScan(
        SE2(x, y, math.atan2(T_base_laser[1, 0], T_base_laser[0, 0])),
        np.sign(T_base_laser[2, 2]) * angles,
        np.array(message.ranges, float),
        message.range_min,
        message.range_max,
    )
