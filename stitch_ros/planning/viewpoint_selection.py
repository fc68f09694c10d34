"""Next-best-view selection: observe all of the floor, and every object from several azimuths."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy  # Its subpackages take 30 MB, and load on first use.
from pydantic import Field

from stitch_ros.config import Settings
from stitch_ros.geometry.grid import CELL_SIZE_M, OCCUPIED
from stitch_ros.geometry.se2 import SE2, wrap_angle
from stitch_ros.interfaces.estimate import MappedObject
from stitch_ros.planning.costmap import Costmap
from stitch_ros.planning.path_search import DijkstraPlanner, PathSearchConfig

LATTICE_SPACING_CELLS = 8  # Candidate viewpoints and floor targets lie on this lattice; each target has a gain of 1.
CANDIDATE_BATCH_SIZE = 400  # Candidates are scored in batches, nearest first, until one has enough gain.
CLEARANCE_MARGIN_M = 0.1  # For floor targets, and beyond the required clearance for viewpoints.
OBJECT_MARGIN_M = 0.2  # Occupied cells within this distance of an object's radius belong to that object.
PREFERRED_RANGE_FRACTIONS = (0.1, 0.5)  # The part of an object's viewing range from which it is to be observed.
MIN_UNMAPPED_BOX_CELLS = 5  # Occupied regions with a smaller bounding box are noise.
MIN_UNMAPPED_RANGE_M, UNMAPPED_RANGE_RADII = (0.5, 2.0), (2.5, 10.0)  # The assumed near and far viewing range.
RAY_SAMPLE_COUNT = 16
MIN_RAY_CLEARANCE_M = 0.07
OPEN_CLEARANCE_M, FRONTIER_DEPTH_M = 0.3, 0.45  # Between walls, a target's clearance, and its distance from free floor.


class ViewpointSelectionConfig(Settings):
    """The information gain and cost by which ViewpointSelector ranks viewpoints."""

    floor_range_m: float = Field(2.6, gt=0, le=10, description="The range within which floor counts as observed")
    azimuth_count: int = Field(3, ge=1, le=12, description="The number of directions to observe each object from")
    object_gain: float = Field(8.0, ge=0, description="The gain of a new direction on a mapped object, in floor points")
    unmapped_obstacle_gain: float = Field(16.0, ge=0, description="The same for an obstacle that is no mapped object")
    min_gain: float = Field(4.0, gt=0, description="Exploration ends when no viewpoint has this gain")
    fixed_cost_m: float = Field(2.0, gt=0, description="The cost of rotating at a viewpoint, as a driving distance")
    min_spacing_m: float = Field(0.35, gt=0, description="The minimum distance between viewpoints")


class _CoverageTargets(NamedTuple):
    """The floor points and object azimuths to observe. Every field has one row per target."""

    points: np.ndarray
    radii_m: np.ndarray
    near_m: np.ndarray
    far_m: np.ndarray
    azimuths: np.ndarray  # The direction from the target to the camera, or NaN for any.
    gains: np.ndarray

    def select(self, mask: np.ndarray) -> _CoverageTargets:
        return _CoverageTargets(*(column[mask] for column in self))


class ViewpointSelector:
    """Selects the positions at which the robot rotates during one exploration."""

    def __init__(self, config: ViewpointSelectionConfig, path_search_config: PathSearchConfig) -> None:
        self._config, self._path_search_config = config, path_search_config
        self.visited_viewpoints: list[np.ndarray] = []
        self.unreachable_viewpoints: list[np.ndarray] = []

    def select_viewpoint(
        self,
        start: np.ndarray,
        costmap: Costmap,
        objects: Sequence[MappedObject],
        min_clearance_m: float,
        has_walls: bool = False,
    ) -> np.ndarray | None:
        """Return the position (2,) in `costmap` with the best gain per cost from `start` (2,), or None.

        `objects` are the mapped objects, and `min_clearance_m` is the distance to keep from obstacles.
        If `has_walls`, other obstacles are no targets, because most are walls and furniture without a model.
        """
        config = self._config
        lattice = costmap.cell_centres[::LATTICE_SPACING_CELLS, ::LATTICE_SPACING_CELLS].reshape(-1, 2)
        lattice = lattice[costmap.is_within_bounds(lattice)]
        targets = self._build_targets(lattice, costmap, objects, has_walls)
        _, observed_indices = self._find_visible_pairs(np.reshape(self.visited_viewpoints, (-1, 2)), targets, costmap)
        targets = targets.select(~np.isin(np.arange(len(targets.points)), observed_indices))

        costs = DijkstraPlanner(self._path_search_config, costmap, start, min_clearance_m).get_costs(lattice)
        is_candidate = np.isfinite(costs) & costmap.is_free(lattice)
        is_candidate &= costmap.interpolate_clearance_m(lattice) > min_clearance_m + CLEARANCE_MARGIN_M
        excluded_positions = scipy.spatial.KDTree([start, *self.visited_viewpoints, *self.unreachable_viewpoints])
        is_candidate &= excluded_positions.query(lattice)[0] > config.min_spacing_m
        indices_by_cost = np.flatnonzero(is_candidate)[np.argsort(costs[is_candidate])]
        for offset in range(0, len(indices_by_cost), CANDIDATE_BATCH_SIZE):
            batch = indices_by_cost[offset : offset + CANDIDATE_BATCH_SIZE]
            viewpoint_indices, target_indices = self._find_visible_pairs(lattice[batch], targets, costmap)
            gains = np.bincount(viewpoint_indices, targets.gains[target_indices], len(batch))
            if gains.max() >= config.min_gain:
                scores = gains * (gains >= config.min_gain) / (costs[batch] + config.fixed_cost_m)
                return lattice[batch[np.argmax(scores)]]
        return None

    def _build_targets(
        self, lattice: np.ndarray, costmap: Costmap, objects: Sequence[MappedObject], has_walls: bool
    ) -> _CoverageTargets:
        config = self._config
        floor_points = lattice[costmap.interpolate_clearance_m(lattice) > CLEARANCE_MARGIN_M]
        gains = (
            _compute_floor_gains(floor_points, costmap, config.min_gain) if has_walls else np.ones(len(floor_points))
        )
        rows = [
            (*point, 0.0, 0.0, config.floor_range_m, np.nan, gain) for point, gain in zip(floor_points, gains) if gain
        ]
        objects_and_gains = [
            (mapped_object, config.object_gain)
            for mapped_object in objects
            if costmap.is_within_bounds(mapped_object.pose.position, margin_m=mapped_object.range_m[1])
        ]
        obstacles = [] if has_walls else _find_unmapped_obstacles(costmap, objects)
        objects_and_gains += [(obstacle, config.unmapped_obstacle_gain) for obstacle in obstacles]
        azimuths = [2 * np.pi * index / config.azimuth_count for index in range(config.azimuth_count)]
        for target, gain in objects_and_gains:
            near_m, far_m = target.range_m
            range_m = [near_m + fraction * (far_m - near_m) for fraction in PREFERRED_RANGE_FRACTIONS]
            rows += [(*target.pose.position, target.radius_m, *range_m, azimuth, gain) for azimuth in azimuths]
        table = np.reshape(rows, (-1, 7))
        return _CoverageTargets(table[:, :2], *table[:, 2:].T)

    def _find_visible_pairs(
        self, viewpoints: np.ndarray, targets: _CoverageTargets, costmap: Costmap
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices into `viewpoints` (N, 2) and `targets` of the pairs that are in range and unoccluded."""
        max_range_m = targets.far_m.max(initial=0.0)
        pairs = scipy.spatial.KDTree(viewpoints).sparse_distance_matrix(
            scipy.spatial.KDTree(targets.points), max_range_m, output_type="ndarray"
        )
        rays, distances_m = viewpoints[pairs["i"]] - targets.points[pairs["j"]], pairs["v"]
        azimuth_errors = wrap_angle(np.arctan2(rays[:, 1], rays[:, 0]) - targets.azimuths[pairs["j"]])
        is_outside_sector = np.abs(azimuth_errors) > np.pi / self._config.azimuth_count  # False for NaN.
        is_in_range = (distances_m >= targets.near_m[pairs["j"]]) & (distances_m <= targets.far_m[pairs["j"]])
        is_valid = is_in_range & ~is_outside_sector
        pairs, rays = pairs[is_valid], rays[is_valid]

        # Each ray starts outside its target, so that the target does not occlude itself.
        radii_m = targets.radii_m[pairs["j"]]
        start_m = radii_m + OBJECT_MARGIN_M * (radii_m > 0)
        start_fractions = np.minimum(start_m / np.maximum(pairs["v"], 1e-6), 1)[:, None]
        fractions = start_fractions + (1 - start_fractions) * np.linspace(0, 1, RAY_SAMPLE_COUNT)
        samples = targets.points[pairs["j"], None] + fractions[..., None] * rays[:, None]
        is_visible = (costmap.clearances_m[costmap.to_indices(samples)] > MIN_RAY_CLEARANCE_M).all(axis=1)
        return pairs["i"][is_visible], pairs["j"][is_visible]


def _compute_floor_gains(points: np.ndarray, costmap: Costmap, frontier_gain: float) -> np.ndarray:
    """Return the gains of the floor `points` (N, 2): 0 away from open floor, else 1 if free and else `frontier_gain`.

    Unknown space that is visible only through a gap in a wall's cells would otherwise prolong the exploration.
    """
    is_open = costmap.is_free(costmap.cell_centres) & (costmap.clearances_m > OPEN_CLEARANCE_M)
    distances_m = CELL_SIZE_M * scipy.ndimage.distance_transform_edt(~is_open)[costmap.to_indices(points)]
    is_target = (distances_m <= FRONTIER_DEPTH_M) & (costmap.interpolate_clearance_m(points) > OPEN_CLEARANCE_M)
    return np.asarray(is_target * np.where(costmap.is_free(points), 1.0, frontier_gain))


def _find_unmapped_obstacles(costmap: Costmap, objects: Sequence[MappedObject]) -> list[MappedObject]:
    """Return the occupied regions of `costmap` that belong to none of `objects`, with an assumed viewing range."""
    is_unmapped = costmap.grid.cells == OCCUPIED
    if objects:
        object_positions = scipy.spatial.KDTree([mapped_object.pose.position for mapped_object in objects])
        distances_m, nearest_indices = object_positions.query(costmap.cell_centres[is_unmapped])
        radii_m = np.array([mapped_object.radius_m for mapped_object in objects])
        is_unmapped[is_unmapped.copy()] = distances_m > radii_m[nearest_indices] + OBJECT_MARGIN_M
    labels, _ = scipy.ndimage.label(is_unmapped, np.ones((3, 3)))
    obstacles = []
    for bounding_box in scipy.ndimage.find_objects(labels):
        points = costmap.cell_centres[bounding_box].reshape(-1, 2)
        if len(points) >= MIN_UNMAPPED_BOX_CELLS:
            radius_m = float(np.ptp(points, axis=0).max() / 2 + CELL_SIZE_M)
            near_m, far_m = np.maximum(MIN_UNMAPPED_RANGE_M, np.multiply(UNMAPPED_RANGE_RADII, radius_m))
            obstacles.append(MappedObject(SE2(*points.mean(axis=0)), radius_m, (near_m, far_m)))
    return obstacles
