"""The object-centred crop, which makes the encoder independent of the camera's rotation and intrinsics.

A segment is resampled as a level pinhole camera would image it when aimed at its centroid and zoomed to its standard
deviations. A rotation of the robot then changes only the window's bearing.
"""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np

from stitch_ros.geometry.camera import Camera
from stitch_ros.perception.pixel_geometry import get_pixel_geometry
from stitch_ros.perception.segment import Segment

CROP_PX = 32
WINDOW_WIDTH_IN_SIGMAS = 4.8
MAX_SUPERSAMPLING_FACTOR = 8


class CropWindow[T: (float, np.ndarray)](NamedTuple):
    """A mask's centroid and standard deviations, in bearing and slope: floats, or arrays for a batch."""

    bearing: T
    slope: T
    bearing_sigma: T
    slope_sigma: T

    @staticmethod
    def from_segment(segment: Segment, camera: Camera) -> CropWindow[float]:
        """Return the window of `segment`, with each pixel of `camera` weighted by its angular area."""
        geometry = get_pixel_geometry(camera, segment.box)
        mean_area = cv2.mean(geometry.areas, segment.mask)[0]
        moments = cv2.mean(geometry.weighted_moments, segment.mask)
        bearing, slope, bearing_sq, slope_sq = (moment / mean_area for moment in moments)
        pixel_variance = mean_area / 12  # Of a uniform distribution over one pixel.
        bearing_variance, slope_variance = bearing_sq - bearing**2, slope_sq - slope**2
        return CropWindow(
            bearing, slope, (bearing_variance + pixel_variance) ** 0.5, (slope_variance + pixel_variance) ** 0.5
        )


def compute_window_intrinsics(window: CropWindow[float], width: int, height: int, yaw: float) -> np.ndarray:
    """Return K of a level camera at `yaw`, whose image of `width` x `height` pixels covers `window`."""
    fx = width / (WINDOW_WIDTH_IN_SIGMAS * window.bearing_sigma)
    fy = height / (WINDOW_WIDTH_IN_SIGMAS * window.slope_sigma)
    cx, cy = (width - 1) / 2 + fx * (window.bearing - yaw), (height - 1) / 2 + fy * window.slope
    return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])


def extract_crop(segment: Segment, camera: Camera, window: CropWindow[float]) -> np.ndarray:
    """Return the masked colours and the mask of `segment` inside `window`, (CROP_PX, CROP_PX, 4) uint8."""
    # Supersample at nearly the image's resolution and then average, so that the crop does not depend on it.
    px_per_cell = WINDOW_WIDTH_IN_SIGMAS * camera.K[0, 0] / CROP_PX
    width, height = (
        CROP_PX * min(2 + int(px_per_cell * sigma / 2), MAX_SUPERSAMPLING_FACTOR)
        for sigma in (window.bearing_sigma, window.slope_sigma)
    )
    K_virtual = compute_window_intrinsics(window, width, height, window.bearing)
    rows, columns = segment.box
    pixel_map = camera.compute_pixel_map(window.bearing, K_virtual, (width, height))
    pixel_map = cv2.subtract(pixel_map, (columns.start, rows.start, 0, 0))
    supersampled = cv2.remap(segment.to_rgba(), pixel_map, None, cv2.INTER_LINEAR)
    return cv2.resize(supersampled, (CROP_PX, CROP_PX), interpolation=cv2.INTER_AREA)


def warp_crop(crop: np.ndarray, source: CropWindow[float], target: CropWindow[float]) -> np.ndarray:
    """Resample `crop` from the window `source` to the nearby window `target`."""
    x_scale, y_scale = source.bearing_sigma / target.bearing_sigma, source.slope_sigma / target.slope_sigma
    centre, cells_per_sigma = (CROP_PX - 1) / 2, CROP_PX / WINDOW_WIDTH_IN_SIGMAS
    x = centre * (1 - x_scale) + cells_per_sigma * (target.bearing - source.bearing) / target.bearing_sigma
    y = centre * (1 - y_scale) + cells_per_sigma * (target.slope - source.slope) / target.slope_sigma
    return cv2.warpAffine(crop, np.array([[x_scale, 0, x], [0, y_scale, y]]), (CROP_PX, CROP_PX))


def composite_on_white(crop: np.ndarray) -> np.ndarray:
    """Return the premultiplied RGBA `crop`, in [0, 1], as uint8 RGB over a white background."""
    return (255 * np.clip(crop[..., :3] + 1 - crop[..., 3:], 0, 1)).astype(np.uint8)
