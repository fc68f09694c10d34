"""Estimation of the offset between the odometry's clock and the camera's.

Odometry predicts how the bearing of a static point changes between two images. The estimator evaluates that prediction
on a grid of offsets and selects the offset with the smallest sum of truncated squared residuals.
"""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from pydantic import Field

from stitch_ros.config import Settings
from stitch_ros.geometry.se2 import SE2Array, wrap_angle
from stitch_ros.sensors.messages import NS_PER_S

SEARCH_LIMIT_NS = 2 * NS_PER_S
OFFSET_STEP_NS = 5_000_000
CANDIDATE_OFFSETS_NS = np.arange(-SEARCH_LIMIT_NS, SEARCH_LIMIT_NS + 1, OFFSET_STEP_NS)
CLOCK_ADVICE = "synchronise the clocks of the base and the camera, for example with chrony"


class TimeOffsetConfig(Settings):
    """Thresholds of TimeOffsetEstimator."""

    max_offset_s: float = Field(0.32, gt=0, le=1.9, description="A larger offset is reported and not compensated")
    window_size: int = Field(100, ge=20, description="The number of recent measurements that are fitted")
    min_bearing_change_rad: float = Field(0.02, gt=0, description="A smaller change does not constrain the offset")
    max_residual_rad: float = Field(0.05, gt=0, description="Residuals are truncated at this value")
    min_improvement_rad: float = Field(0.03, gt=0, description="The root of the cost reduction that changes the offset")
    min_cost_ratio: float = Field(1.5, ge=1, description="The ratio of old to new cost that changes the offset")
    outlier_count: int = Field(2, ge=0, description="Measurements that are ignored in the cost reduction")
    min_measurement_count: int = Field(15, ge=1, description="Measurements in motion that are needed to judge the fit")
    max_unexplained_fraction: float = Field(0.5, gt=0, description="Of the squared bearing changes, in a valid fit")


class TimeOffsetState(Enum):
    """Whether odometry can be looked up at an image's stamp."""

    UNOBSERVED = auto()  # There has been too little motion to judge the fit.
    CONSISTENT = auto()
    OUT_OF_RANGE = auto()  # The best offset exceeds max_offset_s, or is at the edge of the search range.
    INCONSISTENT = auto()  # No offset in the search range explains the measurements.


class PointBearings(NamedTuple):
    """The bearings of a static point in the base frame, in radians, in two images.

    `inverse_range` is in 1/m, in the first image. It is 0 for a point at infinity, which measures rotation alone.
    """

    start_bearing: float
    end_bearing: float
    inverse_range: float = 0.0

    @staticmethod
    def from_positions(start_position: np.ndarray, end_position: np.ndarray) -> "PointBearings":
        """Return the bearings of a point at `start_position` (2,) and then `end_position` (2,) in the base frame."""
        (start_x, start_y), (end_x, end_y) = start_position, end_position
        inverse_range = 1 / max(math.hypot(start_x, start_y), 1e-3)
        return PointBearings(math.atan2(start_y, start_x), math.atan2(end_y, end_x), inverse_range)

    @staticmethod
    def from_rotation(yaw_change: float) -> "PointBearings":
        """Return the bearings of a point at infinity while the base rotates by `yaw_change` radians."""
        return PointBearings(0.0, -yaw_change)


@dataclass(frozen=True)
class MotionMeasurement:
    """The motion of `points` between the images stamped `start_ns` and `end_ns`."""

    start_ns: int
    end_ns: int
    points: Sequence[PointBearings]


class TimeOffsetEstimator:
    """Estimates `offset_ns`: the odometry's stamp minus the camera's stamp for the same instant."""

    def __init__(self, config: TimeOffsetConfig) -> None:
        self.config = config
        self.state = TimeOffsetState.UNOBSERVED
        self.offset_ns = 0  # The latest estimate within max_offset_s.
        self._best_index = len(CANDIDATE_OFFSETS_NS) // 2
        # Per measurement, (2, offsets): the squared residual, and the squared bearing change or 0 if that is small.
        self._window: deque[np.ndarray] = deque()
        self._sums = np.zeros((2, len(CANDIDATE_OFFSETS_NS)))

    @property
    def error_message(self) -> str:
        """Why odometry cannot be matched to the images, or an empty string if it can."""
        if self.state is TimeOffsetState.INCONSISTENT:
            return (
                f"odometry contradicts the motion in the images at every clock offset up to "
                f"{SEARCH_LIMIT_NS / NS_PER_S:g} s: {CLOCK_ADVICE}, and check the camera's mount"
            )
        if self.state is TimeOffsetState.OUT_OF_RANGE:
            offset_ns = CANDIDATE_OFFSETS_NS[self._best_index]
            qualifier = "at least" if abs(offset_ns) == SEARCH_LIMIT_NS else "about"
            return (
                f"the odometry's clock is {qualifier} {abs(offset_ns) / NS_PER_S:.2f} s "
                f"{'ahead of' if offset_ns > 0 else 'behind'} the camera's, and at most "
                f"{self.config.max_offset_s:.1f} s is compensated: {CLOCK_ADVICE}"
            )
        return ""

    def clear_measurements(self) -> None:
        """Discard the measurements and any error, because a clock has stepped. `offset_ns` is kept."""
        self._window.clear()
        self._sums[:] = 0
        self._best_index = int(np.searchsorted(CANDIDATE_OFFSETS_NS, self.offset_ns))
        self.state = TimeOffsetState.UNOBSERVED

    def add_measurement(self, points: Sequence[PointBearings], T_end_start: SE2Array) -> None:
        """Update the estimate. `T_end_start` is odometry's motion between the images, per CANDIDATE_OFFSETS_NS."""
        config = self.config
        start, end, inverse_range = np.array(points).T[..., None]
        rotated = start + T_end_start.yaw
        predicted = np.arctan2(
            np.sin(rotated) + inverse_range * T_end_start.y, np.cos(rotated) + inverse_range * T_end_start.x
        )
        predicted_changes = np.abs(wrap_angle(predicted - start))
        if predicted_changes.max() < config.min_bearing_change_rad:
            return  # The base is stationary, so any motion in the images is that of the objects.
        changes = np.maximum(predicted_changes, np.abs(wrap_angle(end - start)))
        terms = np.array([np.abs(wrap_angle(predicted - end)), changes * (changes >= config.min_bearing_change_rad)])
        # The lower median over the points ignores an object that moves.
        terms = np.sort(terms, axis=1)[:, (len(points) - 1) // 2]
        self._window.append(np.minimum(terms, config.max_residual_rad) ** 2)
        self._sums += self._window[-1]
        if len(self._window) > config.window_size:
            self._sums -= self._window.popleft()
        self._update_best_index()
        self._update_state()

    def _update_best_index(self) -> None:
        config, costs = self.config, self._sums[0]
        min_improvement = config.min_improvement_rad**2
        is_plausible = costs <= config.min_cost_ratio * costs.min() + min_improvement
        plausible_indices = np.flatnonzero(is_plausible)
        intervals = np.split(plausible_indices, np.flatnonzero(np.diff(plausible_indices) > 1) + 1)
        if is_plausible[self._best_index]:
            if CANDIDATE_OFFSETS_NS[self._best_index]:  # Zero is kept until it is refuted; other offsets are refined.
                interval = next(indices for indices in intervals if self._best_index in indices)
                self._best_index = int(interval[costs[interval].argmin()])
            return
        # Periodic motion fits several offsets, so take the minimum of the plausible interval nearest to zero.
        interval = min(intervals, key=lambda indices: np.abs(CANDIDATE_OFFSETS_NS[indices]).min())
        index = int(interval[costs[interval].argmin()])
        # A jump in odometry corrupts one measurement at each offset, and must not change the estimate.
        improvements = sorted((terms[0, self._best_index] - terms[0, index] for terms in self._window), reverse=True)
        if sum(improvements[config.outlier_count :]) > min_improvement:
            self._best_index = index

    def _update_state(self) -> None:
        config, index = self.config, self._best_index
        offset_ns = int(CANDIDATE_OFFSETS_NS[index])
        is_in_range = abs(offset_ns) <= config.max_offset_s * NS_PER_S
        if is_in_range:
            self.offset_ns = offset_ns
        residuals, changes = np.array([terms[:, index] for terms in self._window]).T
        is_observed = np.count_nonzero(changes) >= config.min_measurement_count
        unexplained = residuals[(changes > 0) & (residuals > config.min_bearing_change_rad**2)].sum()  # Not noise.
        if is_observed and unexplained > config.max_unexplained_fraction * changes.sum():
            self.state = TimeOffsetState.INCONSISTENT
        elif not is_in_range:
            self.state = TimeOffsetState.OUT_OF_RANGE
        else:
            self.state = TimeOffsetState.CONSISTENT if is_observed else TimeOffsetState.UNOBSERVED
