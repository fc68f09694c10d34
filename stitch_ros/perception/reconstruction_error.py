"""The difference between a crop and its reconstruction (Stitching Manifolds, F.3)."""

from typing import NamedTuple

import cv2
import numpy as np
from pydantic import Field

from stitch_ros.config import Settings
from stitch_ros.perception.crop import CropWindow, warp_crop

MIN_PITCH_IN_SIGMAS = 0.04  # A quarter of a crop cell; a smaller pitch does not change the comparison.
_DILATION_KERNEL = np.ones((3, 3), np.uint8)


class ReconstructionConfig(Settings):
    """The changes of illumination and camera pitch that do not count as reconstruction error."""

    min_gain: float = Field(0.4, gt=0, le=1, description="Minimum brightness relative to the reconstruction")
    max_gain: float = Field(2.0, ge=1, description="Maximum brightness relative to the reconstruction")
    max_colour_cast: float = Field(1.25, ge=1, description="Maximum ratio of one channel's gain to the common gain")
    intensity_offset: float = Field(0.08, gt=0, description="Keeps the relative error of a black object finite")
    max_pitch_rad: float = Field(0.02, ge=0, description="Maximum pitch of the camera relative to its mount")


class ReconstructionError(NamedTuple):
    """The components of the difference between a segment and a reconstruction."""

    colour_error: float  # The relative RMS difference where both masks are set.
    outside_fraction: float  # The fraction of the segment that is outside the reconstruction.
    visible_fraction: float  # The fraction of the reconstruction that the segment covers.

    @property
    def total(self) -> float:
        """A weighted sum of the components, which is comparable between models."""
        return self.colour_error + 2 * self.outside_fraction + 0.2 * (1 - self.visible_fraction)


def compute_reconstruction_error(
    crop: np.ndarray,
    window: CropWindow[float],
    decoded_crop: np.ndarray,
    decoded_window: CropWindow[float],
    config: ReconstructionConfig,
) -> ReconstructionError:
    """Compare the uint8 `crop` with `decoded_crop`, in [0, 1], after warping that from `decoded_window` to `window`.

    The two align only if the range, the bearing and the camera height are also correct.
    """
    level_error = _compare_crops(crop, window, decoded_crop, decoded_window, config)
    pitch = min(max(window.slope - decoded_window.slope, -config.max_pitch_rad), config.max_pitch_rad)
    if abs(pitch) < MIN_PITCH_IN_SIGMAS * window.slope_sigma:
        return level_error
    pitched_window = decoded_window._replace(slope=decoded_window.slope + pitch)
    pitched_error = _compare_crops(crop, window, decoded_crop, pitched_window, config)
    return min(level_error, pitched_error, key=lambda error: error.total)


def _compare_crops(
    crop: np.ndarray,
    window: CropWindow[float],
    decoded_crop: np.ndarray,
    decoded_window: CropWindow[float],
    config: ReconstructionConfig,
) -> ReconstructionError:
    warped = warp_crop(decoded_crop, decoded_window, window)
    observed_mask, expected_mask = crop[..., 3].ravel() / np.float32(255), warped[..., 3].ravel()
    dilated_mask = np.minimum(1.5 * cv2.dilate(warped[..., 3], _DILATION_KERNEL).ravel(), 1)
    inside_area = np.minimum(observed_mask, dilated_mask).sum()
    cell_ratio = window.bearing_sigma * window.slope_sigma / (decoded_window.bearing_sigma * decoded_window.slope_sigma)
    visible_fraction = float(min(inside_area * cell_ratio / max(decoded_crop[..., 3].sum(), 1.0), 1.0))
    outside_fraction = float(1 - inside_area / max(observed_mask.sum(), 1e-3))

    weights = observed_mask * expected_mask**2  # The edge of a dilated mask contains background.
    if weights.sum() < 1:
        return ReconstructionError(1.0, outside_fraction, visible_fraction)
    weights /= weights.sum()
    observed = crop.reshape(-1, 4)[:, :3] / (255 * observed_mask[:, None] + np.float32(1e-3))
    expected = warped.reshape(-1, 4)[:, :3] / (expected_mask[:, None] + np.float32(1e-2))
    observed_mean, expected_mean = weights @ observed + 0.01, weights @ expected + 0.01
    gain = min(max(observed_mean.sum() / expected_mean.sum(), config.min_gain), config.max_gain)
    cast = config.max_colour_cast
    channel_gains = np.clip(observed_mean / expected_mean, gain * (1 / cast), gain * cast)
    rms_error = np.sqrt((weights @ (observed - channel_gains * expected) ** 2).mean())
    colour_error = float(rms_error / (observed_mean.mean() + config.intensity_offset))
    return ReconstructionError(colour_error, outside_fraction, visible_fraction)
