"""The decoder d: from a viewpoint to the expected crop and its window.

It is linear in a Fourier basis of the azimuth, so it is fitted in closed form and costs one small matrix product.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stitch_ros.geometry.viewpoint import Viewpoint, ViewpointArray
from stitch_ros.perception.crop import CROP_PX, CropWindow

AZIMUTH_HARMONIC_COUNT = 14
RANGE_HARMONIC_COUNT = 4  # Of the azimuth, in the terms that also depend on the range.
RIDGE_WEIGHT = 1e-5
MIN_WINDOW_SIGMA = 1e-4


def compute_fourier_basis(angle: float | np.ndarray, harmonic_count: int) -> np.ndarray:
    """Return 1, the cosines and the sines of the first multiples of `angle`, (..., 2 `harmonic_count` + 1)."""
    angles = np.multiply.outer(angle, np.arange(harmonic_count + 1))
    return np.concatenate([np.cos(angles), np.sin(angles[..., 1:])], axis=-1)


@dataclass(frozen=True, eq=False)
class Decoder:
    """The linear coefficients of one object class, valid between the two ranges of `range_m`."""

    pixels: np.ndarray  # (basis size, CROP_PX * CROP_PX * 4)
    windows: np.ndarray  # (basis size, 4): the window's fields, multiplied by the range.
    range_m: tuple[float, float]

    @staticmethod
    def fit(
        crops: np.ndarray, windows: CropWindow[np.ndarray], viewpoints: ViewpointArray, range_m: tuple[float, float]
    ) -> Decoder:
        """Fit the uint8 `crops` and their `windows` as functions of `viewpoints`, by ridge regression."""
        basis = _compute_basis(viewpoints, range_m)
        pseudo_inverse = np.linalg.solve(basis.T @ basis + RIDGE_WEIGHT * len(basis) * np.eye(basis.shape[1]), basis.T)
        windows_m = np.array([windows.bearing - viewpoints.bearing, *windows[1:]]) * viewpoints.range_m
        pixels = pseudo_inverse.astype(np.float32) @ crops.reshape(len(crops), -1).astype(np.float32) / 255
        return Decoder(pixels, pseudo_inverse @ windows_m.T, range_m)

    @cached_property
    def brightness(self) -> float:
        """The object's mean intensity over all azimuths, from 0 to 1."""
        channel_sums = self.pixels[0].reshape(-1, 4).sum(axis=0)
        return float(channel_sums[:3].mean() / channel_sums[3])

    def decode(self, viewpoint: Viewpoint) -> tuple[np.ndarray, CropWindow[float]]:
        """Return the expected crop (CROP_PX, CROP_PX, 4), in [0, 1], and its window at `viewpoint`."""
        basis = _compute_basis(viewpoint, self.range_m)
        crop = np.clip(basis.astype(np.float32) @ self.pixels, 0, 1).reshape(CROP_PX, CROP_PX, 4)
        bearing_offset, slope, bearing_sigma, slope_sigma = basis @ self.windows / viewpoint.range_m
        sigmas = max(bearing_sigma, MIN_WINDOW_SIGMA), max(slope_sigma, MIN_WINDOW_SIGMA)
        return crop, CropWindow(viewpoint.bearing + bearing_offset, slope, *sigmas)


def _compute_basis(viewpoint: Viewpoint | ViewpointArray, range_m: tuple[float, float]) -> np.ndarray:
    inverse_range = np.asarray(range_m[0] / np.clip(viewpoint.range_m, *range_m) - 0.5)[..., None]
    azimuth_terms = compute_fourier_basis(viewpoint.azimuth, AZIMUTH_HARMONIC_COUNT)
    range_terms = inverse_range * compute_fourier_basis(viewpoint.azimuth, RANGE_HARMONIC_COUNT)
    return np.concatenate([azimuth_terms, range_terms, inverse_range**2], axis=-1)
