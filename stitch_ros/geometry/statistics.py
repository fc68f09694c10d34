"""Distances under a Gaussian."""

import numpy as np

from stitch_ros.geometry.se2 import wrap_angle


def compute_mahalanobis_sq(residual: np.ndarray, covariance: np.ndarray) -> float:
    """Return the squared Mahalanobis distance of `residual` (N,) under `covariance` (N, N)."""
    return float(residual @ np.linalg.solve(covariance, residual))


def compute_log_density(residuals: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    """Return the log density (...) of `residuals` (..., N) under zero-mean Gaussians with `covariances` (..., N, N)."""
    distances_sq = np.vecdot(residuals, np.linalg.solve(covariances, residuals[..., None])[..., 0])
    return -(distances_sq + np.linalg.slogdet(2 * np.pi * covariances).logabsdet) / 2


def find_circular_gaps(angles: np.ndarray, min_width_rad: float) -> tuple[tuple[float, float], ...]:
    """Return the arcs wider than `min_width_rad` that contain none of `angles`, as starts and anticlockwise widths."""
    starts = np.sort(wrap_angle(angles))
    widths = np.diff(starts, append=starts[0] + 2 * np.pi)
    is_gap = widths > min_width_rad
    return tuple(zip(starts[is_gap].tolist(), widths[is_gap].tolist()))
