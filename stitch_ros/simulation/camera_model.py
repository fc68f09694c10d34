"""The simulated camera's nominal and true calibration, and the image sensor of `realistic` mode."""

from dataclasses import replace

import cv2
import numpy as np

from stitch_ros.geometry.camera import Camera, Mount
from stitch_ros.geometry.se2 import SE2
from stitch_ros.simulation.config import CalibrationErrors, SimulatorConfig

# These constants define `realistic` mode.
DISTORTION_COEFFICIENTS = np.array([-0.15, 0.04, 0.001, -0.001, 0.0])
T_BASE_CAMERA = SE2(0.08, 0.02)
AIM_DISTANCE_M, AIM_HEIGHT_M = 1.8, 0.2  # A point on the optical axis: a low camera pitches up, and a high one down.
NOISE_SIGMA = 3.0
GAIN_AMPLITUDE, GAIN_PERIOD_S = 0.2, 47.0


def create_camera(config: SimulatorConfig) -> Camera:
    """Return the nominal camera of `config`, which is the calibration that the robot is given."""
    camera = Camera.from_fov(config.image_width, config.image_height, config.vertical_fov_deg, config.camera_height_m)
    if not config.realistic:
        return camera
    pitch = np.arctan2(config.camera_height_m - AIM_HEIGHT_M, AIM_DISTANCE_M)
    mount = Mount.from_pitch(config.camera_height_m, pitch, T_BASE_CAMERA)
    return replace(camera, mount=mount, distortion=DISTORTION_COEFFICIENTS)


def apply_calibration_errors(camera: Camera, errors: CalibrationErrors) -> Camera:
    """Return the true camera, which differs from the nominal `camera` by `errors`."""
    if errors == CalibrationErrors():
        return camera
    K = camera.K.copy()
    K[[0, 1], [0, 1]] *= 1 + errors.focal_length_pct / 100
    R_pitch = cv2.Rodrigues(np.radians([0.0, errors.pitch_deg, 0.0]))[0]  # About the level camera's y axis.
    R_roll = cv2.Rodrigues(np.radians([0.0, 0.0, errors.roll_deg]))[0]  # About the optical axis.
    mount = replace(
        camera.mount,
        height_m=camera.mount.height_m + errors.height_m,
        R_camera_optical=R_pitch @ camera.mount.R_camera_optical @ R_roll,
    )
    return replace(camera, K=K, mount=mount)


class ImageSensor:
    """Adds noise, a colour cast and a slowly oscillating gain, drawn from `rng`, to the images of `camera`."""

    def __init__(self, camera: Camera, rng: np.random.Generator) -> None:
        self._rng, self._colour_gains, self._phase = rng, rng.uniform(0.92, 1.08, 3), rng.uniform(0, 2 * np.pi)
        self._noise = rng.normal(0, NOISE_SIGMA, (2 * camera.height, camera.width, 3)).round().astype(np.int8)

    def expose_image(self, image: np.ndarray, time_s: float) -> np.ndarray:
        """Return the sensor's output for the rendered RGB `image` at `time_s`."""
        gain = 1 + GAIN_AMPLITUDE * np.sin(self._phase + 2 * np.pi * time_s / GAIN_PERIOD_S)
        noise = self._noise[self._rng.integers(len(image)) :][: len(image)]
        return cv2.add(cv2.transform(image, np.diag(gain * self._colour_gains)), noise, dtype=cv2.CV_8U)
