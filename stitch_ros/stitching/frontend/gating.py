"""The chi-squared test that decides whether a sighting is consistent with a prediction."""

import numpy as np
from pydantic import Field, NonNegativeFloat

from stitch_ros.config import Settings
from stitch_ros.geometry.statistics import compute_mahalanobis_sq


class GateConfig(Settings):
    """Thresholds of `MahalanobisGate`."""

    max_chi2: float = Field(16.0, gt=0, description="Largest squared Mahalanobis distance of an accepted sighting")
    margin_sigmas: tuple[NonNegativeFloat, NonNegativeFloat, NonNegativeFloat] = Field(
        (0.01, 0.005, 0.015),
        description="Sigmas of log range, bearing and azimuth added in the test, as sighting errors are heavy-tailed",
    )


class MahalanobisGate:
    """Tests residuals over (log range, bearing, azimuth), or over the first two if the azimuth is not measured."""

    def __init__(self, config: GateConfig) -> None:
        self.max_chi2 = config.max_chi2
        self._margin_covariance = np.diag(config.margin_sigmas) ** 2

    def compute_chi2(self, residual: np.ndarray, covariance: np.ndarray) -> float:
        """Return the squared Mahalanobis distance of `residual` (N,) under `covariance` (N, N) plus the margin."""
        size = len(residual)
        return float(compute_mahalanobis_sq(residual, covariance + self._margin_covariance[:size, :size]))

    def accepts(self, chi2: float) -> bool:
        """Return whether `chi2`, a result of `compute_chi2`, is inside the gate."""
        return chi2 < self.max_chi2
