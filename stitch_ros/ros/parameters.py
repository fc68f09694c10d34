"""The common, encoder and stitcher parameters: the settings of each node's core, and those that only ROS needs."""

from pathlib import Path
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from stitch_ros.config import Settings
from stitch_ros.io.files import expand_user_path
from stitch_ros.perception.encoder import EncoderConfig
from stitch_ros.perception.keypoints.extractor import KeypointConfig
from stitch_ros.perception.library_paths import get_paper_library
from stitch_ros.ros.launching.processes import DEFAULT_GLOBAL_FRAME_ID, DEFAULT_TOPIC_PREFIX
from stitch_ros.sensors.mount import MountConfig
from stitch_ros.sensors.time_offset import TimeOffsetConfig
from stitch_ros.stitching.config import StitcherConfig

TopicPrefix = Annotated[str, Field(pattern=r"^([A-Za-z_][A-Za-z0-9_]*(/[A-Za-z_][A-Za-z0-9_]*)*)?$")]
TopicName = Annotated[str, Field(pattern=r"^/?[A-Za-z_][A-Za-z0-9_]*(/[A-Za-z_][A-Za-z0-9_]*)*$")]


class CommonParameters(Settings):
    """The parameters of every node."""

    WRITABLE_NAMES: ClassVar[tuple[str, ...]] = ()  # The dotted names that `ros2 param set` may change.

    topic_prefix: TopicPrefix = Field(
        DEFAULT_TOPIC_PREFIX, description="Namespace of this package's own topics, services and action"
    )
    global_frame_id: str = Field(DEFAULT_GLOBAL_FRAME_ID, min_length=1, description="Frame of the landmark map")
    odom_frame_id: str = Field("odom", min_length=1, description="Frame of the odometry")
    base_frame_id: str = Field("base_link", min_length=1, description="Frame of the robot, whose pose odometry reports")
    method: Literal["ours", "paper"] = Field(
        "ours", description="`ours`, or `paper` for the first paper's method as published"
    )


class CameraParameters(MountConfig, CommonParameters):
    """The parameters of the nodes that subscribe to the camera and the odometry."""

    image_topic: TopicName = Field(
        "camera/image_raw", description="Camera images; may end in `/compressed`, and `image_rect` means rectified"
    )
    camera_info_topic: TopicName | Literal[""] = Field(
        "", description="Camera intrinsics; by default `camera_info` in the image topic's namespace"
    )
    mask_topic: TopicName = Field(
        "camera/mask", description="Segmentation masks; if the topic has no publisher, the trained segmenters are used"
    )
    odom_topic: TopicName = Field("odom", description="Odometry input")

    @property
    def info_topic(self) -> str:
        """The CameraInfo topic, with its default resolved."""
        namespace, slash, _ = self.image_topic.removesuffix("/compressed").rpartition("/")
        return self.camera_info_topic or f"{namespace}{slash}camera_info"


class LibraryParameters(CommonParameters):
    """The parameters of the nodes that read the model library."""

    library: str = Field("", description="Directory of models; by default the shipped and user libraries")

    @property
    def library_path(self) -> Path | None:
        """The directory of models, or None for the default libraries."""
        if self.library:
            return expand_user_path(self.library)
        return get_paper_library() if self.method == "paper" else None


class EncoderParameters(CameraParameters, LibraryParameters):
    """The encoder node's parameters."""

    encoding: EncoderConfig = EncoderConfig()
    keypoints: KeypointConfig = KeypointConfig()


class StitcherParameters(CameraParameters, StitcherConfig):
    """The stitcher node's parameters."""

    WRITABLE_NAMES = ("map_file", "forget_object")

    time_offset: TimeOffsetConfig = TimeOffsetConfig()
    scan_topic: TopicName | Literal[""] = Field("scan", description="Optional laser scans of obstacles; empty for none")
    dock_place: str = Field("", description="The place that is published on `detected_dock_pose`; empty for none")
    map_file: str = Field("", description="Loaded at start-up if it exists, and saved periodically; empty for none")
    rooms: str = Field("", description="Directory of saved maps to select from, instead of `map_file`")
    save_period_s: float = Field(2.0, ge=0.1, description="Interval at which a modified map is saved")
    frozen: bool = Field(False, description="Start with the map frozen")
    forget_object: str = Field("", description="Name or id of the landmark that `map/forget` removes")
    tf_broadcast: bool = Field(
        False, description="Act as the localiser: broadcast `map` to `odom`, and subscribe to `initialpose`"
    )
    transform_tolerance: float = Field(1.0, ge=0, le=60, description="Seconds by which `map` to `odom` is post-dated")
