"""The camera's mount, from TF and from parameters."""

import math

import numpy as np
from pydantic import Field

from stitch_ros.config import Settings
from stitch_ros.errors import InputError
from stitch_ros.geometry.camera import Mount
from stitch_ros.geometry.se2 import SE2
from stitch_ros.sensors.transform_buffer import TransformBuffer

MIN_HEIGHT_M = 0.02
MIN_PITCH_DEG, MAX_PITCH_DEG = -45.0, 60.0  # Bearings are undefined along the vertical.
FOOTPRINT_FRAME_SUFFIX = "base_footprint"  # REP 120. A multi-robot system adds a prefix.
MAX_FOOTPRINT_DISTANCE_M = 0.3  # A footprint frame further from the base belongs to another robot.


class MountConfig(Settings):
    """Overrides of the mount in TF. Each parameter that is set replaces one component."""

    camera_frame_id: str = Field("", description="The camera's optical frame; by default, the frame of its CameraInfo")
    camera_height_m: float = Field(0.0, ge=0, description="Height of the lens above the floor; 0 takes it from TF")
    camera_pitch_deg: float | None = Field(
        None, ge=MIN_PITCH_DEG, le=MAX_PITCH_DEG, description="Pitch, positive downward; by default from TF"
    )
    camera_roll_deg: float | None = Field(
        None, ge=-360, le=360, description="Roll, positive clockwise from behind (180: upside down); by default from TF"
    )
    camera_yaw_deg: float | None = Field(
        None, ge=-360, le=360, description="Yaw on the base, positive to the left; by default from TF"
    )
    camera_x_m: float | None = Field(None, ge=-5, le=5, description="Forward offset on the base; by default from TF")
    camera_y_m: float | None = Field(None, ge=-5, le=5, description="Leftward offset on the base; by default from TF")

    def get_optical_frame(self, camera_info_frame: str) -> str:
        """Return `camera_frame_id` if it is set, and otherwise `camera_info_frame`."""
        return self.camera_frame_id or camera_info_frame


def resolve_mount(config: MountConfig, transforms: TransformBuffer, base_frame: str, optical_frame: str) -> Mount:
    """Return the mount of the camera whose CameraInfo names `optical_frame`, relative to `base_frame`.

    Components that `config` leaves unset come from `transforms`. If those hold no optical frame for the camera,
    `config.camera_height_m` is required, and the unset components are zero.
    """
    optical_frame = config.get_optical_frame(optical_frame)
    try:
        mount = _lookup_mount(transforms, base_frame, optical_frame)
    except InputError:
        if not config.camera_height_m:
            raise
        mount = Mount()
    mount = _apply_overrides(mount, config)
    if mount.height_m < MIN_HEIGHT_M:
        raise InputError(
            f"the camera frame {optical_frame!r} is {mount.height_m:.2f} m above the floor: the origin of "
            f"{base_frame!r}, or a base_footprint frame, must be on the floor, or camera_height_m must be set"
        )
    return mount


def _lookup_mount(transforms: TransformBuffer, base_frame: str, optical_frame: str) -> Mount:
    T_base_optical = transforms.lookup_transform(base_frame, optical_frame)
    T_base_optical[2, 3] += _lookup_base_height(transforms, base_frame)
    mount = Mount.from_transform(T_base_optical)
    if not MIN_PITCH_DEG <= (pitch_deg := round(math.degrees(mount.pitch))) <= MAX_PITCH_DEG:
        raise InputError(
            f"{optical_frame!r} is not the optical frame (z forward, y down) of a supported camera: its z axis has a "
            f"pitch of {pitch_deg} degrees, outside {MIN_PITCH_DEG:g} to {MAX_PITCH_DEG:g}. "
            "Name the optical frame in the CameraInfo or in camera_frame_id"
        )
    return mount


def _lookup_base_height(transforms: TransformBuffer, base_frame: str) -> float:
    """Return the height of `base_frame` above the nearest footprint frame under it, or 0 if there is none."""
    base_positions = [
        transforms.lookup_transform(frame, base_frame)[:3, 3]
        for frame in sorted(transforms.frames)
        if frame.endswith(FOOTPRINT_FRAME_SUFFIX) and transforms.can_transform(frame, base_frame)
    ]
    x, y, height_m = min(base_positions, key=lambda position: math.hypot(*position[:2]), default=np.zeros(3))
    return float(height_m) if math.hypot(x, y) <= MAX_FOOTPRINT_DISTANCE_M else 0.0


def _apply_overrides(mount: Mount, config: MountConfig) -> Mount:
    def override_length(length_m: float, override_m: float | None) -> float:
        return length_m if override_m is None else override_m

    def override_angle(angle: float, override_deg: float | None) -> float:
        return angle if override_deg is None else math.radians(override_deg)

    x, y, yaw = mount.T_base_camera
    return Mount.from_pitch(
        config.camera_height_m or mount.height_m,
        override_angle(mount.pitch, config.camera_pitch_deg),
        SE2(
            override_length(x, config.camera_x_m),
            override_length(y, config.camera_y_m),
            override_angle(yaw, config.camera_yaw_deg),
        ),
        override_angle(mount.roll, config.camera_roll_deg),
    )
