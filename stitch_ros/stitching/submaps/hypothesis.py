"""The evidence that matches give for a pose, and the decision whether one pose is the only explanation of an image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.keypoints import Keypoints, get_cell_ids
from stitch_ros.stitching.submaps.config import PlaceConfig
from stitch_ros.stitching.submaps.matching import PointMatches
from stitch_ros.stitching.submaps.projection import Lens

UNRANGED_CELL_WEIGHT = 0.7  # A point of unknown range matches along a whole line, and so more often by chance.
MISSED_CELL_WEIGHT = 0.15
# Far from the mapped views, the map predicts few matches, and so cannot contradict a wrong pose.
WELL_PREDICTED_CELL_COUNT, UNPREDICTED_CELL_WEIGHT = 20, 0.15
PENALTY_WEIGHT, MIN_RAISED_CELL_COUNT = 0.3, 6
MAX_SAME_PLACE_DISTANCE_M, MIN_RANGED_RATIO = 0.4, 1.25
CHANCE_CELL_COUNT = 2
MIN_COPY_DISTANCE_M = 1.0


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """A pose with its evidence, which is counted in image cells, so that a cluster on one object counts little."""

    matches: PointMatches
    cell_ids: np.ndarray  # Of each match's keypoint.
    expected_cell_count: int  # Cells in which the map predicts a match.
    support: float  # The cells with a match, less a share of the predicted matches that are missing or too few.

    @classmethod
    def from_matches(cls, matches: PointMatches, keypoints: Keypoints, lens: Lens) -> Self:
        """Count the evidence of `matches`, which index `keypoints` of `lens`."""
        cell_ids = get_cell_ids(keypoints.coordinates[matches.keypoint_indices], lens.cell_size)
        expected_cells = set(get_cell_ids(matches.expected_coordinates, lens.cell_size).tolist())
        missed_count = len(expected_cells.difference(cell_ids.tolist()))
        support = _count_cells(cell_ids, matches.has_range) - MISSED_CELL_WEIGHT * missed_count
        support -= UNPREDICTED_CELL_WEIGHT * max(WELL_PREDICTED_CELL_COUNT - len(expected_cells), 0)
        return cls(matches, cell_ids, len(expected_cells), support)

    @property
    def pose(self) -> SE2:
        """T_map_camera."""
        return self.matches.T_map_camera

    @property
    def cell_count(self) -> int:
        """The number of cells with a match."""
        return len(set(self.cell_ids.tolist()))

    @property
    def ranged_cell_count(self) -> int:
        """The number of cells with a match that measures the distance."""
        return len(set(self.cell_ids[self.matches.has_range].tolist()))

    @property
    def stored_cell_count(self) -> int:
        """The number of cells with a match of a fixed point."""
        return len(set(self.cell_ids[self.matches.is_fixed].tolist()))

    @property
    def raised_cell_count(self) -> int:
        """The number of cells with a match above the floor."""
        return len(set(self.cell_ids[~self.matches.may_be_floor].tolist()))

    def is_conclusive(self, config: PlaceConfig) -> bool:
        """Return whether this one image suffices. Where only the floor matches, each missing match counts more."""
        penalty = max(WELL_PREDICTED_CELL_COUNT - self.expected_cell_count, 0)
        if self.raised_cell_count < MIN_RAISED_CELL_COUNT:
            penalty += 2 * max(self.expected_cell_count - self.cell_count, 0)
        return self.support - PENALTY_WEIGHT * penalty >= config.min_support

    def compute_evidence(self, config: PlaceConfig) -> float:
        """Return the support that may be summed over views. A floor's pattern repeats, and fits every view alike."""
        evidence = min(self.support - config.min_support, self.raised_cell_count - CHANCE_CELL_COUNT)
        return max(evidence, self.support - config.min_floor_support)

    def compute_exclusive_support(self, other: "Hypothesis") -> float:
        """Return the support from keypoints that `other` matches not at all, or without a range."""
        indices, other_indices = self.matches.keypoint_indices, other.matches.keypoint_indices
        is_exclusive = ~np.isin(indices, other_indices)
        is_exclusive |= self.matches.has_range & ~np.isin(indices, other_indices[other.matches.has_range])
        return _count_cells(self.cell_ids[is_exclusive], self.matches.has_range[is_exclusive])


class Location(NamedTuple):
    """The result of locating an image: a `hypothesis`, or the `reason` why there is none."""

    hypothesis: Hypothesis | None
    reason: str = ""
    is_ambiguous: bool = False


def select_hypothesis(hypotheses: Sequence[Hypothesis], config: PlaceConfig, is_only_evidence: bool = True) -> Location:
    """Return the first of the sorted `hypotheses` if it is well supported and no other comes close.

    It needs less support if `is_only_evidence` is False, because odometry or other images must agree with it too.
    """
    if not hypotheses or hypotheses[0].support < config.min_support:
        return Location(None, "no mapped place matches the image")
    best = hypotheses[0]
    for other in hypotheses[1:]:
        distance_m = best.pose.distance_to(other.pose)
        if (
            distance_m < MAX_SAME_PLACE_DISTANCE_M
            and best.ranged_cell_count > MIN_RANGED_RATIO * other.ranged_cell_count
        ):
            continue  # Points without a range fit nearby poses too.
        if distance_m > MIN_COPY_DISTANCE_M:  # One of two copies may just be mapped better.
            ratio = best.support / max(other.support, 1)
        else:
            ratio = (best.compute_exclusive_support(other) + 1) / (other.compute_exclusive_support(best) + 1)
        if ratio < config.min_support_ratio:
            positions = " and ".join(f"({item.pose.x:.1f}, {item.pose.y:.1f})" for item in (best, other))
            return Location(None, f"the image matches the map about equally well at {positions}", is_ambiguous=True)
    if is_only_evidence and not best.is_conclusive(config):
        return Location(None, "one mapped place matches the image, but too weakly to be certain", True)
    if best.ranged_cell_count < config.min_ranged_cell_count:
        return Location(None, "the matched points were mapped without ranges, and give only a direction", True)
    if np.trace(best.matches.covariance[:2, :2]) > config.max_sigma_m**2:
        return Location(None, "the matched points are too distant to give a position")
    return Location(best)


def _count_cells(cell_ids: np.ndarray, has_range: np.ndarray) -> float:
    cell_count, ranged_count = len(set(cell_ids.tolist())), len(set(cell_ids[has_range].tolist()))
    return ranged_count + UNRANGED_CELL_WEIGHT * (cell_count - ranged_count)
