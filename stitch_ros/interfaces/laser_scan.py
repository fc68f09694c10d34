"""One sweep of a planar laser scanner, which is used only to find obstacles."""

from dataclasses import dataclass

import numpy as np

from stitch_ros.geometry.se2 import SE2


@dataclass(frozen=True, eq=False)
class LaserScan:
    """Ranges as in REP 117: +inf means no obstacle up to `max_range_m`; other values out of range are invalid."""

    T_base_laser: SE2
    bearings: np.ndarray  # (N,), in radians, anticlockwise as seen from above.
    ranges_m: np.ndarray  # (N,)
    min_range_m: float
    max_range_m: float

    @property
    def is_valid(self) -> np.ndarray:
        """Whether each ray is a measurement, (N,)."""
        is_in_range = (self.ranges_m >= self.min_range_m) & (self.ranges_m <= self.max_range_m) & (self.ranges_m > 0)
        return np.asarray(is_in_range | np.isposinf(self.ranges_m))
