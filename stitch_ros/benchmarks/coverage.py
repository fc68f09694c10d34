"""Coverage: how often the ground truth lies inside an estimate's 95% confidence ellipsoid."""

from collections.abc import Sequence

import numpy as np
from scipy.stats import chi2

from stitch_ros.geometry.statistics import compute_mahalanobis_sq

_CHI2_95 = {dimension_count: chi2.ppf(0.95, dimension_count) for dimension_count in (2, 3)}


def is_within_95_ellipsoid(error: np.ndarray, covariance: np.ndarray) -> bool:
    """Return whether `error` (N,), with N of 2 or 3, lies inside the 95% ellipsoid of `covariance` (N, N)."""
    return bool(compute_mahalanobis_sq(error, covariance) < _CHI2_95[len(error)])


def compute_coverage_gap_pct(is_covered: Sequence[bool]) -> float:
    """Return how many percentage points the fraction of true values in `is_covered` is from 95%."""
    return float(abs(100 * np.mean(is_covered) - 95))
