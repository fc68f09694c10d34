"""MuJoCo renders a level pinhole camera. Any other camera is resampled from one with a sufficient field of view."""

import cv2
import numpy as np

from stitch_ros.errors import InputError
from stitch_ros.geometry.camera import Camera

MAX_RENDER_SIZE_PX = 8192


class DistortionModel:
    """Maps images of `pinhole`, which has `supersampling` times the focal length, to images of `camera`."""

    def __init__(self, camera: Camera, supersampling: float = 1.0) -> None:
        self._size = camera.width, camera.height
        focal_px = camera.K[1, 1]
        bearings, slopes = cv2.split(camera.pixel_directions)
        offsets_px = np.dstack([-np.tan(bearings), -slopes / np.cos(bearings)]) * focal_px
        size = (2 * np.abs(offsets_px).max(axis=(0, 1)) + 1).round()
        width, height = np.ceil(supersampling * size).astype(int).tolist()
        if max(width, height) > MAX_RENDER_SIZE_PX:
            raise InputError(
                f"the camera requires a {width}x{height} rendering, and the limit is {MAX_RENDER_SIZE_PX} pixels "
                "on a side: reduce its resolution, field of view, tilt or supersampling"
            )
        fov_deg = np.degrees(2 * np.arctan(height / 2 / (supersampling * focal_px)))
        self.pinhole = Camera.from_fov(width, height, fov_deg, camera.mount.height_m)
        self._pixel_map = (supersampling * offsets_px + self.pinhole.K[:2, 2]).astype(np.float32)
        pixels = np.dstack(np.meshgrid(np.arange(camera.width), np.arange(camera.height)))
        resize_map = (pixels + 0.5) * np.divide([width, height], self._size) - 0.5
        self._is_resize = np.allclose(self._pixel_map, resize_map, atol=0.01)  # Resizing is faster than remapping.

    def apply_distortion(self, image: np.ndarray, interpolation: int = cv2.INTER_LINEAR) -> np.ndarray:
        """Return the camera's view of the pinhole `image`, resampled with the OpenCV `interpolation` mode."""
        if self._is_resize:
            is_nearest = interpolation == cv2.INTER_NEAREST  # Only the exact variant samples at pixel centres.
            return cv2.resize(image, self._size, interpolation=cv2.INTER_NEAREST_EXACT if is_nearest else interpolation)
        return cv2.remap(image, self._pixel_map, None, interpolation, borderMode=cv2.BORDER_REPLICATE)
