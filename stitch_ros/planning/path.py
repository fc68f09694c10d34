"""A planar path, parametrised by arc length."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy  # Its subpackages take 30 MB, and load on first use.

from stitch_ros.geometry.grid import CELL_SIZE_M

POINT_SPACING_M = CELL_SIZE_M / 2
LOCAL_SECTION_M = 1.0  # `prune` searches, and `shift_end` deforms, only this length of the path.


@dataclass(frozen=True, eq=False)
class Path:
    """A polyline in the map frame."""

    points: np.ndarray  # (N, 2), in metres.

    @cached_property
    def arc_lengths_m(self) -> np.ndarray:
        """The distance along the path to each point, (N,)."""
        return np.append(0.0, np.cumsum(np.linalg.norm(np.diff(self.points, axis=0), axis=1)))

    @property
    def length_m(self) -> float:
        """The total arc length."""
        return float(self.arc_lengths_m[-1])

    def interpolate(self, arc_length_m: np.ndarray | float) -> np.ndarray:
        """Return the positions, (..., 2), at `arc_length_m` (...), clamped to the path's ends."""
        return np.array([np.interp(arc_length_m, self.arc_lengths_m, column) for column in self.points.T]).T

    def resample(self) -> Path:
        """Return the same path with equally spaced points, at most POINT_SPACING_M apart."""
        return Path(self.interpolate(np.linspace(0, self.length_m, int(self.length_m / POINT_SPACING_M) + 2)))

    def smooth(self, sigma_m: float) -> Path:
        """Return this resampled path convolved with a Gaussian of standard deviation `sigma_m`."""
        sigma = sigma_m / POINT_SPACING_M
        padding = int(4 * sigma) + 1
        # Point reflection about each endpoint keeps the endpoints fixed.
        padded = np.pad(self.points, [(padding, padding), (0, 0)], "reflect", reflect_type="odd")
        return Path(scipy.ndimage.gaussian_filter1d(padded, sigma, axis=0)[padding:-padding])

    def prune(self, position: np.ndarray) -> Path:
        """Return the path without the points that precede the one nearest to `position` (2,)."""
        candidates = self.points[: int(LOCAL_SECTION_M / POINT_SPACING_M)]
        return Path(self.points[np.linalg.norm(candidates - position, axis=1).argmin() :])

    def shift_end(self, offset: np.ndarray) -> Path:
        """Return the path with its endpoint moved by `offset` (2,), blended linearly over the last section."""
        weights = np.clip(1 - (self.length_m - self.arc_lengths_m) / LOCAL_SECTION_M, 0, 1)
        return Path(self.points + weights[:, None] * offset)
