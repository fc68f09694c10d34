"""Near-shortest paths: Dijkstra's algorithm over the cells, followed by shortcutting and smoothing."""

import numpy as np
import scipy  # Its subpackages take 30 MB, and load on first use.
from pydantic import Field

from stitch_ros.config import Settings
from stitch_ros.geometry.grid import CELL_SIZE_M, UNKNOWN
from stitch_ros.planning.costmap import Costmap, UnknownCellPolicy
from stitch_ros.planning.path import Path

SHORTCUT_TOLERANCE_M = 0.01  # The clearance that a shortcut may lose, to allow for interpolation error.
_NEIGHBOUR_OFFSETS = ((0, 1), (1, 0), (1, 1), (1, -1), (1, 2), (2, 1), (1, -2), (2, -1))  # Half of 16; undirected.


class PathSearchConfig(Settings):
    """The cost function and post-processing of DijkstraPlanner. A free cell far from obstacles costs 1 per metre."""

    inflation_radius_m: float = Field(0.11, gt=0, description="The preferred clearance beyond the required one")
    inflation_cost: float = Field(2.0, ge=0, description="The extra cost per metre at the required clearance")
    unknown_cost: float = Field(0.3, ge=0, description="The extra cost per metre in unobserved cells")
    off_track_cost: float = Field(
        8.0, ge=0, description="The extra cost per metre off the floor driven before, where obstacles may be missed"
    )
    overhang_m: float = Field(
        0.9, gt=0, description="With a scan, that cost falls to zero at this distance from the obstacles that it shows"
    )
    hidden_extent_m: float = Field(
        0.7, gt=0, description="In a building, an obstacle may extend this far beyond the part that was detected"
    )
    hidden_extent_cost: float = Field(60.0, ge=0, description="The extra cost per metre falls from this to zero there")
    endpoint_radius_m: float = Field(
        0.3, ge=0, le=1, description="Within this distance of an endpoint, its own clearance is sufficient"
    )
    smoothing_sigma_m: float = Field(0.08, gt=0, le=0.2, description="The standard deviation of path smoothing")


class DijkstraPlanner:
    """The minimum-cost paths from `start` (2,) to every cell of `costmap`.

    A cell is traversable if it is at least `min_clearance_m` from every obstacle. That requirement is relaxed near
    `start` and the optional `goal` (2,), so that the robot can leave and approach a position beside an obstacle.
    """

    def __init__(
        self,
        config: PathSearchConfig,
        costmap: Costmap,
        start: np.ndarray,
        min_clearance_m: float,
        goal: np.ndarray | None = None,
    ) -> None:
        self._config, self._costmap, self._start = config, costmap, start
        self._preferred_clearance_m = min_clearance_m + config.inflation_radius_m
        cell_costs = self._compute_cell_costs(min_clearance_m, [start] if goal is None else [start, goal])
        start_index = np.ravel_multi_index(costmap.to_indices(start), cell_costs.shape)
        path_costs, self._predecessors = scipy.sparse.csgraph.dijkstra(
            _build_graph(cell_costs), directed=False, indices=start_index, return_predecessors=True
        )
        self._path_costs = path_costs.reshape(cell_costs.shape)

    def get_costs(self, points: np.ndarray) -> np.ndarray:
        """Return the path cost, approximately in metres, to each of `points` (..., 2); infinite if unreachable."""
        return self._path_costs[self._costmap.to_indices(points)]

    def extract_path(self, goal: np.ndarray) -> Path | None:
        """Return the smoothed path to `goal` (2,), or None if it is unreachable."""
        if not np.isfinite(self.get_costs(goal)):
            return None
        cell_indices = [np.ravel_multi_index(self._costmap.to_indices(goal), self._path_costs.shape)]
        while self._predecessors[cell_indices[-1]] >= 0:
            cell_indices.append(self._predecessors[cell_indices[-1]])
        interior_points = self._costmap.cell_centres.reshape(-1, 2)[np.array(cell_indices[-2:0:-1], int)]
        path = Path(np.vstack([self._start, interior_points, goal]))
        if not self._costmap.is_coverage_partial:  # It would leave the track.
            path = self._shortcut_path(path.points)
        return path.resample().smooth(self._config.smoothing_sigma_m)

    def _compute_cell_costs(self, min_clearance_m: float, endpoints: list[np.ndarray]) -> np.ndarray:
        config, costmap, clearances_m = self._config, self._costmap, self._costmap.clearances_m
        is_traversable = (clearances_m >= min_clearance_m) & costmap.is_within_bounds(costmap.cell_centres)
        for endpoint in endpoints:
            is_near_endpoint = np.linalg.norm(costmap.cell_centres - endpoint, axis=2) < config.endpoint_radius_m
            relaxed_clearance_m = min(clearances_m[costmap.to_indices(endpoint)], min_clearance_m)
            is_traversable |= is_near_endpoint & (clearances_m >= relaxed_clearance_m)
        inflation = np.clip((self._preferred_clearance_m - clearances_m) / config.inflation_radius_m, 0, None)
        costs = 1 + config.inflation_cost * inflation + config.unknown_cost * (costmap.grid.cells == UNKNOWN)
        if costmap.is_coverage_partial:  # A seat or a table top extends beyond its legs.
            costs += config.hidden_extent_cost * np.clip(1 - clearances_m / config.hidden_extent_m, 0, 1) ** 2
        if costmap.policy is UnknownCellPolicy.AVOID:
            is_at_start = np.linalg.norm(costmap.cell_centres - self._start, axis=2) < 2 * CELL_SIZE_M
            is_traversable &= is_at_start | costmap.is_footprint_known(costmap.cell_centres)
            proximity = np.clip(1 - costmap.unknown_distances_m / config.overhang_m, 0, 1)
            costs += config.off_track_cost * costmap.off_track_fractions * (1 + proximity)
        elif costmap.policy is UnknownCellPolicy.SCAN:
            proximity = np.clip(1 - clearances_m / config.overhang_m, 0, 1)
            costs += config.off_track_cost * costmap.off_track_fractions * proximity
        return np.where(is_traversable, costs, np.inf)

    def _shortcut_path(self, points: np.ndarray) -> Path:
        """Remove each vertex of `points` (N, 2) that a straight segment with the same clearance can replace."""
        clearances_m = np.minimum(self._costmap.interpolate_clearance_m(points), self._preferred_clearance_m)
        vertex_indices = [0]
        for end_index in range(2, len(points)):
            segment = Path(points[[vertex_indices[-1], end_index]]).resample()
            min_clearance_m = clearances_m[vertex_indices[-1] : end_index + 1].min() - SHORTCUT_TOLERANCE_M
            if self._costmap.interpolate_clearance_m(segment.points).min() < min_clearance_m:
                vertex_indices.append(end_index - 1)
        return Path(points[[*vertex_indices, -1]])


def _build_graph(cell_costs: np.ndarray) -> "scipy.sparse.csr_matrix":
    """Connect each cell to 16 neighbours. An inflated obstacle is too wide for an edge to cross it."""
    row_count, column_count = cell_costs.shape
    padded = np.pad(cell_costs, 2, constant_values=np.inf)
    weights = np.stack(
        [
            (cell_costs + padded[2 + dy :, 2 + dx :][:row_count, :column_count]) * (CELL_SIZE_M * np.hypot(dy, dx) / 2)
            for dy, dx in _NEIGHBOUR_OFFSETS
        ],
        -1,
    ).reshape(cell_costs.size, -1)
    is_edge = np.isfinite(weights)
    neighbour_indices = np.arange(cell_costs.size)[:, None] + [dy * column_count + dx for dy, dx in _NEIGHBOUR_OFFSETS]
    row_offsets = np.append(0, np.cumsum(is_edge.sum(axis=1)))
    return scipy.sparse.csr_matrix(
        (weights[is_edge], neighbour_indices[is_edge], row_offsets), (cell_costs.size, cell_costs.size)
    )
