"""Recording of camera frames and odometry as an MCAP bag."""

from pathlib import Path
from typing import Any, Self

import cv2
import numpy as np
from rosbags.interfaces import Connection, Qos, QosDurability, QosHistory, QosLiveliness, QosReliability, QosTime
from rosbags.rosbag2 import CompressionFormat, CompressionMode, StoragePlugin, Writer, WriterError
from scipy.spatial.transform import Rotation

from stitch_ros.bags.storage import get_ros2_typestore
from stitch_ros.errors import InputError
from stitch_ros.geometry.camera import Camera, Mount
from stitch_ros.geometry.se2 import SE2, yaw_to_quaternion_xyzw
from stitch_ros.sensors.camera_info import build_camera_info_fields
from stitch_ros.sensors.images import build_image_fields
from stitch_ros.sensors.messages import NS_PER_S, Message

ODOMETRY_FRAME, BASE_FRAME, OPTICAL_FRAME = "odom", "base_link", "camera_optical"
IMAGE_TOPIC, MASK_TOPIC, CAMERA_INFO_TOPIC = "/camera/image_raw", "/camera/mask", "/camera/camera_info"
ODOMETRY_TOPIC, STATIC_TF_TOPIC = "/odom", "/tf_static"
_DEFAULT_DURATION = QosTime(0, 0)
_TRANSIENT_LOCAL_QOS = Qos(
    history=QosHistory.KEEP_LAST,
    depth=1,
    reliability=QosReliability.RELIABLE,
    durability=QosDurability.TRANSIENT_LOCAL,
    deadline=_DEFAULT_DURATION,
    lifespan=_DEFAULT_DURATION,
    liveliness=QosLiveliness.AUTOMATIC,
    liveliness_lease_duration=_DEFAULT_DURATION,
    avoid_ros_namespace_conventions=False,
)


class BagWriter:
    """Writes a new zstd-compressed bag directory `path` for `camera`.

    With `jpeg_quality` (1 to 100), images are JPEG CompressedImage messages, and otherwise raw Image messages.
    """

    def __init__(self, path: Path, camera: Camera, jpeg_quality: int | None = None) -> None:
        self._camera, self._jpeg_quality = camera, jpeg_quality
        self._connections: dict[str, Connection] = {}
        try:
            self._writer = Writer(path, version=8, storage_plugin=StoragePlugin.MCAP)
            self._writer.set_compression(CompressionMode.STORAGE, CompressionFormat.ZSTD)
            self._writer.open()
        except (WriterError, OSError) as error:
            raise InputError(f"cannot record to {path}: {error}") from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def close(self) -> None:
        """Write the index and the metadata."""
        self._writer.close()

    def write_frame(
        self, time_ns: int, image: np.ndarray, mask: np.ndarray | None = None, T_odom_base: SE2 | None = None
    ) -> None:
        """Write the RGB or greyscale `image`, the camera info, and any `mask` and `T_odom_base` at `time_ns`."""
        if STATIC_TF_TOPIC not in self._connections:
            self._write_message(STATIC_TF_TOPIC, time_ns, mount_to_tf_msg(time_ns, self._camera.mount))
        if T_odom_base is not None:
            self.write_odometry(time_ns, T_odom_base)
        self._write_message(CAMERA_INFO_TOPIC, time_ns, camera_to_msg(time_ns, self._camera))
        if mask is not None:
            self._write_message(MASK_TOPIC, time_ns, image_to_msg(time_ns, mask))
        if self._jpeg_quality is None:
            self._write_message(IMAGE_TOPIC, time_ns, image_to_msg(time_ns, image))
        else:
            self._write_message(f"{IMAGE_TOPIC}/compressed", time_ns, jpeg_to_msg(time_ns, image, self._jpeg_quality))

    def write_odometry(self, time_ns: int, T_odom_base: SE2) -> None:
        """Write `T_odom_base` with the stamp `time_ns`."""
        self._write_message(ODOMETRY_TOPIC, time_ns, odometry_to_msg(time_ns, T_odom_base))

    def _write_message(self, topic: str, time_ns: int, message: Message) -> None:
        typestore, message_type = get_ros2_typestore(), message.__msgtype__
        if topic not in self._connections:
            qos_profiles = [_TRANSIENT_LOCAL_QOS] if topic == STATIC_TF_TOPIC else []
            self._connections[topic] = self._writer.add_connection(
                topic, message_type, typestore=typestore, offered_qos_profiles=qos_profiles
            )
        self._writer.write(self._connections[topic], time_ns, typestore.serialize_cdr(message, message_type))


def build_message(type_name: str, *values: Any, **named_values: Any) -> Message:
    """Return a rosbags message of `type_name`, such as std_msgs/Header, with the given field values."""
    return get_ros2_typestore().types[type_name.replace("/", "/msg/")](*values, **named_values)


def build_header(time_ns: int, frame_id: str) -> Message:
    """Return a Header with the stamp `time_ns` and `frame_id`."""
    stamp = build_message("builtin_interfaces/Time", *divmod(time_ns, NS_PER_S))
    return build_message("std_msgs/Header", stamp, frame_id)


def mount_to_tf_msg(time_ns: int, mount: Mount, parent: str = BASE_FRAME, child: str = OPTICAL_FRAME) -> Message:
    """Return a TFMessage, stamped `time_ns`, with `mount` as the transform from `parent` to `child`."""
    matrix = mount.to_transform()
    transform = build_message(
        "geometry_msgs/Transform",
        build_message("geometry_msgs/Vector3", *matrix[:3, 3]),
        build_message("geometry_msgs/Quaternion", *Rotation.from_matrix(matrix[:3, :3]).as_quat()),
    )
    stamped = build_message("geometry_msgs/TransformStamped", build_header(time_ns, parent), child, transform)
    return build_message("tf2_msgs/TFMessage", [stamped])


def odometry_to_msg(time_ns: int, T_odom_base: SE2) -> Message:
    """Return an Odometry message with the stamp `time_ns`, the pose `T_odom_base`, and zero twist and covariance."""
    pose = build_message(
        "geometry_msgs/Pose",
        build_message("geometry_msgs/Point", T_odom_base.x, T_odom_base.y, 0.0),
        build_message("geometry_msgs/Quaternion", *yaw_to_quaternion_xyzw(T_odom_base.yaw)),
    )
    zero_vector = build_message("geometry_msgs/Vector3", 0.0, 0.0, 0.0)
    twist = build_message("geometry_msgs/Twist", zero_vector, zero_vector)
    return build_message(
        "nav_msgs/Odometry",
        build_header(time_ns, ODOMETRY_FRAME),
        BASE_FRAME,
        build_message("geometry_msgs/PoseWithCovariance", pose, np.zeros(36)),
        build_message("geometry_msgs/TwistWithCovariance", twist, np.zeros(36)),
    )


def camera_to_msg(time_ns: int, camera: Camera) -> Message:
    """Return the CameraInfo of `camera` with the stamp `time_ns`."""
    return build_message(
        "sensor_msgs/CameraInfo",
        build_header(time_ns, OPTICAL_FRAME),
        **build_camera_info_fields(camera),
        binning_x=0,
        binning_y=0,
        roi=build_message("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False),
    )


def image_to_msg(time_ns: int, pixels: np.ndarray) -> Message:
    """Return an Image of `pixels` (RGB, greyscale or labels) with the stamp `time_ns`."""
    header, data = build_header(time_ns, OPTICAL_FRAME), pixels.ravel().view(np.uint8)
    return build_message("sensor_msgs/Image", header, **build_image_fields(pixels), data=data)


def jpeg_to_msg(time_ns: int, image: np.ndarray, quality: int) -> Message:
    """Return a CompressedImage of the RGB or greyscale `image` at JPEG `quality`, with the stamp `time_ns`."""
    is_colour = image.ndim == 3
    samples = cv2.cvtColor(image, cv2.COLOR_RGB2BGR) if is_colour else image
    data = cv2.imencode(".jpg", samples, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].ravel()
    image_format = "rgb8; jpeg compressed bgr8" if is_colour else "mono8; jpeg compressed "
    return build_message("sensor_msgs/CompressedImage", build_header(time_ns, OPTICAL_FRAME), image_format, data)
