"""The robots that the simulator node can imitate: their topics, frames, QoS and parameter defaults."""

import math
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from rclpy.qos import qos_profile_sensor_data

from stitch_ros.ros import topics
from stitch_ros.ros.topics import Topic

type RobotName = Literal["generic", "turtlebot4"]

OAKD_VERTICAL_FOV_DEG = 38.8
OAKD_SQUARE_FOCAL_RATIO = 9 / 16  # The reported focal length over the true one, for a preview that is not 16:9.
OAKD_MAX_MISCALIBRATED_ASPECT_RATIO = 1.34


class RobotInterface(NamedTuple):
    """What a robot's drivers publish."""

    image: Topic = topics.IMAGE
    camera_info: Topic = topics.CAMERA_INFO
    odometry: Topic = topics.ODOM
    camera_frame_id: str = "camera_optical"
    laser_frame_id: str = "laser"
    laser_yaw: float = 0.0  # Of the laser's frame on the base.


ROBOT_INTERFACES: dict[RobotName, RobotInterface] = {
    "generic": RobotInterface(),
    "turtlebot4": RobotInterface(
        topics.IMAGE._replace(name="oakd/rgb/preview/image_raw"),
        topics.CAMERA_INFO._replace(name="oakd/rgb/preview/camera_info"),
        topics.ODOM._replace(qos=qos_profile_sensor_data),
        "oakd_rgb_camera_optical_frame",
        "rplidar_link",
        math.pi / 2,
    ),
}


def get_turtlebot4_defaults(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return the simulator's parameter defaults for a TurtleBot 4, whose preview has the size in `overrides`."""
    size = {name: overrides.get(name, 250) for name in ("image_width", "image_height")}
    width, height = size.values()
    is_wide = (
        isinstance(width, int) and isinstance(height, int) and width > OAKD_MAX_MISCALIBRATED_ASPECT_RATIO * height
    )
    focal_ratio = 1.0 if is_wide else OAKD_SQUARE_FOCAL_RATIO
    reported_half_fov = math.atan(math.tan(math.radians(OAKD_VERTICAL_FOV_DEG) / 2) / focal_ratio)
    return size | {
        "vertical_fov_deg": 2 * math.degrees(reported_half_fov),
        "calibration_errors.focal_length_pct": 100 * (1 / focal_ratio - 1),
        "camera_height_m": 0.244,
        "masks": False,
        "scan": True,
        "scan_height_m": 0.193,
        "drive": "differential",
        "radius_m": 0.17,
        "max_speed_m_s": 0.306,
        "max_turn_rad_s": 1.9,
        "max_accel_m_s2": 0.9,
        "base_limits.max_reverse_m": 0.15,
        "enable_stamped_cmd_vel": True,
    }
