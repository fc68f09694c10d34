"""The planner's copy of the map, from which it builds costmaps no larger than each query needs."""

from collections import deque
from collections.abc import Iterator, Sequence

import numpy as np

from stitch_ros.errors import InputError
from stitch_ros.geometry.grid import CELL_SIZE_M, UNKNOWN, Grid
from stitch_ros.geometry.se2 import SE2, SE2Array
from stitch_ros.interfaces.estimate import Estimate, MappedObject, ObstacleSensor
from stitch_ros.planning.bounds import MAX_BOUNDS_SIZE_M, Bounds
from stitch_ros.planning.costmap import Costmap, UnknownCellPolicy

SEARCH_MARGINS_M = (4.0, 16.0, MAX_BOUNDS_SIZE_M)  # A search is repeated with each margin until it succeeds.
MAX_GRID_AREA_M2 = 160_000.0  # Four times the stitcher's limit, since patches may arrive before a replaced grid.
RANGE_MARGIN_FRACTION = 0.1
RECENT_SPACING_M, RECENT_POSITION_COUNT = 0.1, 300


class CostmapCache:
    """Holds the occupancy grid, the mapped objects and the last costmap, for a robot of `radius_m`.

    No costmap exceeds `bounds`, which the user gave, or if that is None, the grid.
    """

    def __init__(self, bounds: Bounds | None, radius_m: float) -> None:
        self.bounds, self._radius_m = bounds, radius_m
        self.obstacle_sensor = ObstacleSensor.MASKS
        self._visited_point: np.ndarray | None = None
        self._grid = Grid(np.full((1, 1), UNKNOWN, np.int8), np.zeros(2, int))
        self.set_objects(())
        self._recent_positions: deque[np.ndarray] = deque(maxlen=RECENT_POSITION_COUNT)
        self._map_id = ""
        self._blocked_points: list[np.ndarray] = []
        self._costmap: Costmap | None = None

    @property
    def policy(self) -> UnknownCellPolicy:
        """How unknown cells are treated, given `obstacle_sensor` and `bounds`."""
        if self.obstacle_sensor is ObstacleSensor.SCAN:
            return UnknownCellPolicy.SCAN
        if self.obstacle_sensor is ObstacleSensor.MASKS:
            return UnknownCellPolicy.OBSERVE
        return UnknownCellPolicy.ENTER if self.bounds else UnknownCellPolicy.AVOID

    @property
    def extent(self) -> Bounds:
        """`bounds`, or else the rectangle of the grid."""
        corners = np.array([self._grid.origin_cell, self._grid.origin_cell + self._grid.size]) * CELL_SIZE_M
        x0, y0, x1, y1 = self.bounds or corners.ravel().tolist()
        return x0, y0, x1, y1

    def set_grid(self, grid: Grid) -> None:
        """Replace the occupancy grid by a copy of `grid`."""
        self._grid, self._costmap = Grid(grid.cells.copy(), grid.origin_cell), None

    def patch_grid(self, patch: Grid) -> None:
        """Write `patch` into the occupancy grid. Raise InputError if the grid would exceed MAX_GRID_AREA_M2."""
        width_m, height_m = np.abs(self._grid.compute_union(patch)[1] * CELL_SIZE_M)
        if width_m * height_m > MAX_GRID_AREA_M2:
            raise InputError(
                f"the patch would enlarge the grid to {width_m:g} m by {height_m:g} m; "
                f"the limit is {MAX_GRID_AREA_M2:g} square metres"
            )
        self._grid, self._costmap = self._grid.apply_patch(patch, UNKNOWN), None

    def set_objects(self, objects: Sequence[MappedObject]) -> None:
        """Replace the mapped objects by `objects`."""
        self.objects = objects
        self._positions = SE2Array.stack([mapped_object.pose for mapped_object in objects]).position
        self._ranges_m = np.reshape([mapped_object.range_m for mapped_object in objects], (-1, 2))

    def compute_object_bearings(self, T_map_base: SE2) -> np.ndarray:
        """Return the bearings from `T_map_base` of the objects that are inside their viewing range by a margin."""
        x, y = T_map_base.inverse().apply(self._positions).T
        distances_m = np.hypot(x, y)
        near_m, far_m = self._ranges_m.T * [[1 + RANGE_MARGIN_FRACTION], [1 - RANGE_MARGIN_FRACTION]]
        is_in_range = (near_m < distances_m) & (distances_m < far_m)
        return np.arctan2(y[is_in_range], x[is_in_range])

    def add_blocked_point(self, point: np.ndarray) -> None:
        """Treat the cell at `point` (2,) as occupied until `clear_blocked_points` is called."""
        self._blocked_points.append(point)
        self._costmap = None

    def clear_blocked_points(self) -> None:
        """Remove the obstacles that `add_blocked_point` added."""
        self._blocked_points, self._costmap = [], None

    def set_visited_point(self, point: np.ndarray | None) -> None:
        """Declare that the robot has stood at `point` (2,), as it has where it took a goal image."""
        if (point is None) != (self._visited_point is None):
            self._costmap = None
        self._visited_point = point

    def record_position(self, estimate: Estimate) -> None:
        """Add the position of `estimate` to those that the robot has recently driven through in its map."""
        positions, position = self._recent_positions, estimate.pose.position
        if estimate.map_id != self._map_id:
            self._map_id = estimate.map_id
            positions.clear()
        if estimate.has_pose and (not positions or np.linalg.norm(position - positions[-1]) > RECENT_SPACING_M):
            positions.append(position)

    def get_costmap(self, points: np.ndarray, margin_m: float) -> Costmap:
        """Return a costmap that covers `points` (N, 2) and `margin_m` around them, clipped to `extent`."""
        corners = np.array([np.floor(points.min(axis=0) - margin_m), np.ceil(points.max(axis=0) + margin_m)])
        x0, y0, x1, y1 = np.clip(corners, *np.reshape(self.extent, (2, 2))).ravel().tolist()
        if self._costmap is None or (self._costmap.bounds, self._costmap.policy) != ((x0, y0, x1, y1), self.policy):
            self._costmap = Costmap(
                self._grid,
                (x0, y0, x1, y1),
                self._radius_m,
                self.policy,
                self._blocked_points,
                self._visited_point,
                self._recent_positions,
            )
        return self._costmap

    def iterate_costmaps(self, points: np.ndarray) -> Iterator[Costmap]:
        """Yield successively larger costmaps around `points` (N, 2). The last one covers `extent`."""
        for margin_m in SEARCH_MARGINS_M:
            yield (costmap := self.get_costmap(points, margin_m))
            if costmap.bounds == self.extent:
                return
