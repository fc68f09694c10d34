"""Configuration of the simulator and the demo."""

from pydantic import Field

from stitch_ros.config import Settings
from stitch_ros.interfaces.robot_model import OdometryNoise, RobotModel

MAX_IMAGE_DELAY_S = 1.0


class OdometryDrift(OdometryNoise):
    """The random and systematic errors of simulated odometry."""

    heading_bias_rad_m: float = Field(0.003, description="Odometry's systematic heading error per metre")


class CameraEffects(Settings):
    """Properties of a real camera. The defaults give an ideal, aliased rendering."""

    supersampling: float = Field(1.0, ge=1, le=2, description="Anti-aliasing: rendered samples per pixel on each axis")
    exposure_time_s: float = Field(0.0, ge=0, le=0.1, description="Shutter time, which causes motion blur")
    auto_exposure: bool = Field(False, description="Adapt the gain to the mean image intensity")
    noise_sigma: float = Field(0.0, ge=0, le=25, description="Standard deviation of pixel noise, in 8-bit levels")
    jpeg_quality: int = Field(0, ge=0, le=100, description="JPEG quality; 0 disables compression")
    vibration_deg: float = Field(0.0, ge=0, le=2, description="Standard deviation of per-frame roll and pitch")


class CalibrationErrors(Settings):
    """True values minus the nominal ones. Only the nominal values are published."""

    focal_length_pct: float = Field(0.0, ge=-60, le=100, description="Error of the focal length")
    wheel_radius_pct: float = Field(0.0, ge=-50, le=50, description="Error of the wheel radius")
    pitch_deg: float = Field(0.0, ge=-15, le=15, description="Error of the camera pitch, positive downward")
    roll_deg: float = Field(0.0, ge=-15, le=15, description="Error of the camera roll, positive right side down")
    height_m: float = Field(0.0, ge=-0.04, le=0.5, description="Error of the camera height")
    image_delay_s: float = Field(0.0, ge=0, le=MAX_IMAGE_DELAY_S, description="Image stamp minus exposure time")


class SceneChanges(Settings):
    """Differences from the nominal state of a scene."""

    evening_light: bool = Field(False, description="Dimmer, warmer light from another direction")
    furniture_moved: bool = Field(False, description="Displace a building's chairs and bins")
    pedestrian_count: int = Field(0, ge=0, le=20, description="Number of people who walk through the scene")


class BaseLimits(Settings):
    """Commands that a real base does not execute. The defaults give an ideal base."""

    min_speed_m_s: float = Field(0.0, ge=0, description="A lower linear speed is executed as zero")
    min_turn_rad_s: float = Field(0.0, ge=0, description="A lower angular speed is executed as zero")
    max_reverse_m: float | None = Field(
        None, ge=0, description="How far the base reverses before it must drive forward"
    )


class SimulatorConfig(RobotModel, OdometryDrift):
    """The simulated robot, its camera and the conditions in the scene."""

    seed: int = Field(0, ge=0, description="Seed of the odometry noise, the lighting and the goals")
    rate_hz: float = Field(15.0, ge=5, le=120, description="Frames per simulated second")
    image_width: int = Field(320, ge=64, le=4096, description="Image width in pixels")
    image_height: int = Field(240, ge=64, le=4096, description="Image height in pixels")
    vertical_fov_deg: float = Field(60.0, ge=20, le=120, description="The camera's vertical field of view")
    camera_height_m: float = Field(0.3, ge=0.05, le=2, description="The camera's height above the floor")
    masks: bool = Field(True, description="Provide a mask with every image")
    scan: bool = Field(False, description="Provide a laser scan with every image")
    scan_height_m: float = Field(0.17, gt=0, le=2, description="The laser scanner's height above the floor")
    realistic: bool = Field(False, description="A textured room, varying light, noise, and a distorting, tilted camera")
    base_limits: BaseLimits = BaseLimits()
    camera_effects: CameraEffects = CameraEffects()
    calibration_errors: CalibrationErrors = CalibrationErrors()
    scene_changes: SceneChanges = SceneChanges()


class DemoConfig(SimulatorConfig):
    """The simulator's configuration, and what the demo runs and records."""

    scene: str = Field("three", description="A shipped scene, a scene file or an MJCF world")
    realtime: bool = Field(True, description="In lock-step, run no faster than the wall clock")
    goals: int = Field(0, ge=0, le=1000, description="Random goal images to send before exiting; 0 runs indefinitely")
    bag: str = Field("", description="A new directory in which to record the camera and the odometry")
    out: str = Field("", description="The directory for the demo's files; none are written without one")
