"""Image-space camera effects: motion blur, automatic exposure, noise and JPEG compression."""

from functools import cached_property

import cv2
import numpy as np

from stitch_ros.geometry.camera import Camera
from stitch_ros.interfaces.robot_model import Velocity
from stitch_ros.simulation.config import CameraEffects

MIN_BLUR_PX = 1.0
ASSUMED_DEPTH_M = 3.0  # Translation blur assumes that a pixel shows the floor, or a surface at this depth if nearer.
TARGET_INTENSITY = 120.0
GAIN_RANGE = (0.25, 4.0)
GAIN_TIME_CONSTANT_S = 0.5
NOISE_BUFFER_IMAGE_COUNT = 3


def encode_jpeg(image: np.ndarray, quality: int) -> np.ndarray:
    """Return the bytes of the RGB `image` as a JPEG file of `quality` (1 to 100)."""
    return cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, quality])[1]


class ImageEffects:
    """Applies the image-space effects of `config` to images of `camera`, with noise drawn from `rng`."""

    def __init__(self, camera: Camera, config: CameraEffects, rng: np.random.Generator) -> None:
        self._camera, self._config, self._rng = camera, config, rng
        self._gain, self._gain_time_s = 1.0, -np.inf

    def process_video_frame(self, image: np.ndarray, time_s: float, velocity: Velocity) -> np.ndarray:
        """Return the camera's output for the RGB `image`, exposed at `time_s` while the base moves at `velocity`."""
        if self._config.exposure_time_s:
            image = self._blur_translation(self._blur_rotation(image, velocity.yaw), velocity)
        weight = 1 - np.exp(min(self._gain_time_s - time_s, 0) / GAIN_TIME_CONSTANT_S)
        self._gain, self._gain_time_s = self._gain + weight * (self._compute_target_gain(image) - self._gain), time_s
        return self._digitise_image(image, self._gain)

    def process_still_image(self, image: np.ndarray) -> np.ndarray:
        """Return the output of a stationary camera with converged exposure for the RGB `image`."""
        return self._digitise_image(image, self._compute_target_gain(image))

    def _compute_target_gain(self, image: np.ndarray) -> float:
        if not self._config.auto_exposure:
            return 1.0
        return float(np.clip(TARGET_INTENSITY / max(image[::8, ::8].mean(), 1.0), *GAIN_RANGE))

    def _digitise_image(self, image: np.ndarray, gain: float) -> np.ndarray:
        """Add noise to `image`, amplify both by `gain`, and compress the result."""
        if self._config.noise_sigma:
            offset = self._rng.integers(len(self._noise_buffer) - image.size)
            noise = self._noise_buffer[offset : offset + image.size].reshape(image.shape)
            image = cv2.addWeighted(image, gain, noise, gain, -128 * gain)
        elif gain != 1:
            image = cv2.convertScaleAbs(image, alpha=gain)
        if self._config.jpeg_quality:
            image = np.asarray(cv2.imdecode(encode_jpeg(image, self._config.jpeg_quality), cv2.IMREAD_COLOR_RGB))
        return image

    @cached_property
    def _noise_buffer(self) -> np.ndarray:
        """Gaussian samples with mean 128. A random slice per image is much faster than new samples."""
        sample_count = NOISE_BUFFER_IMAGE_COUNT * 3 * self._camera.width * self._camera.height
        samples = 128 + self._config.noise_sigma * self._rng.standard_normal(sample_count, np.float32)
        return np.clip(samples.round(), 0, 255).astype(np.uint8)

    def _blur_rotation(self, image: np.ndarray, yaw_rate: float) -> np.ndarray:
        """Convolve rows with a box as long as the mean image motion during the exposure."""
        camera = self._camera
        pixels_per_radian = camera.width / (2 * camera.half_fov)
        length_px = abs(yaw_rate) * self._config.exposure_time_s * pixels_per_radian
        if length_px < MIN_BLUR_PX:
            return image
        radius_px = int(np.ceil(length_px / 2 - 0.5))
        kernel = np.clip(length_px / 2 + 0.5 - np.abs(np.arange(-radius_px, radius_px + 1)), 0, 1)
        return cv2.filter2D(image, -1, kernel[None] / kernel.sum(), borderType=cv2.BORDER_REPLICATE)

    def _blur_translation(self, image: np.ndarray, velocity: Velocity) -> np.ndarray:
        """Average two warps along the optical flow, in the rows where the flow exceeds MIN_BLUR_PX."""
        pixels, flow_x, flow_y, row_flows = self._unit_flows
        step_x_m, step_y_m = self._config.exposure_time_s * np.array([velocity.x, velocity.y])
        rows = np.flatnonzero(np.abs([step_x_m, step_y_m]) @ row_flows >= MIN_BLUR_PX)
        if not len(rows):
            return image
        band = slice(rows[0], rows[-1] + 1)
        # Two samples at plus and minus 1/sqrt(12) of the flow have the variance of a box filter of that length.
        offsets = cv2.addWeighted(flow_x[band], step_x_m / np.sqrt(12), flow_y[band], step_y_m / np.sqrt(12), 0)
        first, second = (
            cv2.remap(image, pixel_map, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
            for pixel_map in (pixels[band] + offsets, pixels[band] - offsets)
        )
        blurred = image.copy()
        blurred[band] = cv2.addWeighted(first, 0.5, second, 0.5, 0)
        return blurred

    @cached_property
    def _unit_flows(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Pixel coordinates, flow per metre forward and leftward, each (H, W, 2), and each row's mean flows (2, H)."""
        camera = self._camera
        pixels = np.dstack(np.meshgrid(np.arange(camera.width), np.arange(camera.height))).astype(np.float32)
        bearings, slopes = cv2.split(camera.pixel_directions)
        inverse_depths = np.maximum(-slopes / np.cos(bearings) / camera.mount.height_m, 1 / ASSUMED_DEPTH_M)[..., None]
        flow_x = ((pixels - camera.K[:2, 2]) * inverse_depths).astype(np.float32)
        flow_y = (np.array([camera.K[0, 0], 0]) * inverse_depths).astype(np.float32)
        return pixels, flow_x, flow_y, np.linalg.norm([flow_x, flow_y], axis=3).mean(axis=2)
