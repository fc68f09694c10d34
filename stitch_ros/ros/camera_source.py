"""The live camera: intrinsics from CameraInfo, the mount from TF and parameters, and the availability of masks."""

import time

from sensor_msgs.msg import CameraInfo

from stitch_ros.errors import InputError
from stitch_ros.geometry.camera import Camera, Mount
from stitch_ros.ros import topics
from stitch_ros.ros.parameters import CameraParameters
from stitch_ros.ros.sensor_subscriber import SensorSubscriber
from stitch_ros.ros.topic_node import TopicNode
from stitch_ros.ros.transforms import HAS_TF, TF, TF_STATIC
from stitch_ros.sensors.camera_info import camera_from_msg, is_rectified_topic
from stitch_ros.sensors.messages import Message
from stitch_ros.sensors.mount import resolve_mount
from stitch_ros.sensors.transform_buffer import TransformBuffer

DYNAMIC_TF_DELAY_S = 0.5  # /tf is costly to receive in Python, so it is used only if /tf_static lacks the mount.
STARTUP_TIMEOUT_S = 4.0  # Longer than DYNAMIC_TF_DELAY_S plus DDS discovery.


class CameraSource:
    """Maintains the model of the camera that `config` names, and `transforms`, with subscriptions of `node`."""

    def __init__(self, node: TopicNode, config: CameraParameters) -> None:
        if not (HAS_TF or config.camera_height_m):
            raise InputError("tf2_msgs is not installed, so TF cannot provide the camera mount: set camera_height_m")
        self._node, self._config = node, config
        self._is_rectified = is_rectified_topic(node.resolve_topic_name(config.image_topic))
        self.transforms = TransformBuffer("TF")
        self._info: CameraInfo | None = None
        self._info_error = f"no message on {config.info_topic}: if it is published only once, restart the camera driver"
        self._mount = Mount()
        self._camera: Camera | None = None
        self._has_new_transforms = False
        self._has_dynamic_tf_subscription = False
        self._wait_start_s: float | None = None
        if HAS_TF:
            node.subscribe(TF_STATIC, self._on_transforms)
        SensorSubscriber(node, topics.CAMERA_INFO._replace(name=config.info_topic), self._on_info)

    @property
    def has_masks(self) -> bool:
        """Whether the mask topic has a publisher."""
        return self._node.has_publisher(self._config.mask_topic)

    def get_camera(self) -> Camera | None:
        """Return the camera of the raw images, or None for up to STARTUP_TIMEOUT_S while CameraInfo or TF is pending.

        After that, raise InputError if either is missing, unless parameters supply the mount.
        """
        if self._camera is not None and not self._has_new_transforms:
            return self._camera
        if self._wait_start_s is None:
            self._wait_start_s = time.monotonic()
        elapsed_s = time.monotonic() - self._wait_start_s
        if self._info is None:
            if elapsed_s < STARTUP_TIMEOUT_S:
                return None
            raise InputError(self._info_error)
        config, info_frame_id = self._config, self._info.header.frame_id
        if HAS_TF and not self.transforms.can_transform(config.base_frame_id, config.get_optical_frame(info_frame_id)):
            if elapsed_s > DYNAMIC_TF_DELAY_S and not self._has_dynamic_tf_subscription:
                self._node.subscribe(
                    TF._replace(subscriber_qos=topics.make_sensor_qos(TF.qos.depth)), self._on_transforms
                )
                self._has_dynamic_tf_subscription = True
            if elapsed_s < STARTUP_TIMEOUT_S:
                return None
        mount = resolve_mount(config, self.transforms, config.base_frame_id, info_frame_id)
        if self._camera is None or not mount.is_close(self._mount):  # A new Camera recomputes its per-pixel tables.
            self._camera, self._mount = camera_from_msg(self._info, mount, self._is_rectified), mount
        self._has_new_transforms = False
        return self._camera

    def _on_transforms(self, message: Message) -> None:
        self.transforms.add_transforms(message)
        self._has_new_transforms = True

    def _on_info(self, message: CameraInfo) -> None:
        if self._info is not None:
            message.header.stamp = self._info.header.stamp
            if message == self._info:
                return
        try:
            camera_from_msg(message, Mount(), self._is_rectified)  # An invalid message must not replace a valid one.
        except InputError as error:
            self._info_error = f"{self._config.info_topic}: {error}"
            raise
        if self._info is None:
            self._wait_start_s = None  # The wait for TF starts now.
        self._info, self._camera = message, None
