"""Conversions of images, masks and cameras to ROS messages."""

from array import array

import numpy as np
from sensor_msgs.msg import CameraInfo, Image
from std_msgs.msg import Header

from stitch_ros.geometry.camera import Camera
from stitch_ros.sensors.camera_info import build_camera_info_fields
from stitch_ros.sensors.images import build_image_fields


def image_to_msg(header: Header, pixels: np.ndarray) -> Image:
    """Return `pixels`, which is RGB (H, W, 3), grey (H, W) or a mask (H, W), as an Image with `header`."""
    # rclpy would validate an ndarray element by element.
    return Image(header=header, **build_image_fields(pixels), data=array("B", pixels.tobytes()))


def camera_info_to_msg(header: Header, camera: Camera) -> CameraInfo:
    """Return the intrinsics of `camera` as a CameraInfo with `header`."""
    return CameraInfo(header=header, **build_camera_info_fields(camera) | {"d": camera.distortion.tolist()})
