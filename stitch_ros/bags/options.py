"""Settings that select a bag's topics, frames and camera mount, and how its images are encoded."""

from typing import Self

from pydantic import Field, model_validator

from stitch_ros.config import Settings
from stitch_ros.perception.encoder import EncoderConfig
from stitch_ros.perception.keypoints.extractor import KeypointConfig
from stitch_ros.sensors.mount import MAX_PITCH_DEG, MIN_HEIGHT_M, MIN_PITCH_DEG, MountConfig
from stitch_ros.sensors.time_offset import TimeOffsetConfig


class BagParameters(MountConfig):
    """The node parameters that apply to a bag. A topic or frame that is empty is inferred from the bag."""

    image_topic: str = ""
    camera_info_topic: str = ""
    mask_topic: str = ""
    odom_topic: str = ""
    base_frame_id: str = ""
    encoding: EncoderConfig = EncoderConfig()
    keypoints: KeypointConfig = KeypointConfig()
    time_offset: TimeOffsetConfig = (
        TimeOffsetConfig()
    )  # Values that are the nodes' defaults give way to those for bags.

    @classmethod
    def from_node_settings(cls, *node_settings: Settings) -> Self:
        """Collect the parameters that `node_settings` set explicitly. Earlier settings take precedence."""
        return cls(
            **{
                name: getattr(settings, name)
                for settings in reversed(node_settings)
                for name in settings.model_fields_set & cls.model_fields.keys()
            }
        )


class BagOptions(Settings):
    """The command-line options of a bag. They take precedence over `parameters`."""

    image_topic: str | None = None
    mask_topic: str | None = Field(None, description="'none' ignores the bag's masks")
    camera_info_topic: str | None = None
    odom_topic: str | None = None
    camera_height: float | None = Field(None, ge=MIN_HEIGHT_M, le=2, description="In metres; replaces the mount in TF")
    camera_pitch: float = Field(0.0, ge=MIN_PITCH_DEG, le=MAX_PITCH_DEG, description="In degrees, positive downward")
    camera_ahead: float = Field(0.0, ge=-2, le=2, description="Forward offset on the base, in metres")
    parameters: BagParameters = BagParameters()

    @model_validator(mode="after")
    def _check_mount_options(self) -> Self:
        if (self.camera_pitch or self.camera_ahead) and not self.camera_height:
            raise ValueError("--camera-pitch and --camera-ahead need --camera-height")
        return self

    def get_mount_config(self) -> MountConfig:
        """Return the mount overrides. With `camera_height`, no component comes from TF."""
        if not self.camera_height:
            return self.parameters
        return MountConfig(
            camera_height_m=self.camera_height,
            camera_pitch_deg=self.camera_pitch or self.parameters.camera_pitch_deg or 0.0,
            camera_roll_deg=self.parameters.camera_roll_deg or 0.0,
            camera_yaw_deg=self.parameters.camera_yaw_deg or 0.0,
            camera_x_m=self.camera_ahead or self.parameters.camera_x_m or 0.0,
            camera_y_m=self.parameters.camera_y_m or 0.0,
        )
