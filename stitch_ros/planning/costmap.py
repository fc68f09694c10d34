"""A rectangle of the occupancy grid, with each cell's distance to the nearest obstacle."""

from collections.abc import Sequence
from enum import Enum, auto
from functools import cached_property

import cv2
import numpy as np
import scipy  # Its subpackages take 30 MB, and load on first use.

from stitch_ros.geometry.grid import CELL_SIZE_M, OCCUPIED, PROBABLY_FREE, TRAVERSED, UNKNOWN, Grid
from stitch_ros.planning.bounds import Bounds

BORDER_CELLS = 12  # Obstacles slightly outside the bounds also reduce the clearance inside them.
FOOTPRINT_TOLERANCE_M = 0.8 * CELL_SIZE_M  # The track that the robot has driven does not follow cell centres.
OBSTACLE_WINDOW_CELLS, MIN_OBSTACLE_CELL_COUNT = 21, 4  # The window around one leg of a chair covers the others.
UNSEEN_EXTENT_M, MIN_NEW_CELL_COUNT = 0.25, 2
# A new obstacle includes the cells within this distance that have at most this fraction of unknown neighbours.
MAX_NEW_OBSTACLE_SIZE_M, MAX_UNKNOWN_FRACTION = 1.3, 0.2
DOCKING_RADIUS_M, RETURN_RADIUS_M = 0.5, 0.15
MAX_CLEARANCE_M = 10.0  # Keeps the clearance finite when there is no obstacle.


class UnknownCellPolicy(Enum):
    """How the robot treats cells that are not known to be free."""

    OBSERVE = auto()  # A path may cross them, and masks show that they are free before the robot enters.
    SCAN = auto()  # The same with a laser scan, which misses obstacles above and below its plane.
    ENTER = auto()  # No sensor shows free floor, and the user has declared the bounds drivable.
    AVOID = auto()


class Costmap:
    """The part of `grid` within `bounds`, for a robot of `radius_m` that treats unknown cells according to `policy`.

    The cells at `blocked_points`, each (2,), are marked as occupied. The robot has stood at `visited_point` (2,), so
    the unknown cells under it there are marked as free. It has just driven through `recent_positions`, each (2,).
    """

    def __init__(
        self,
        grid: Grid,
        bounds: Bounds,
        radius_m: float,
        policy: UnknownCellPolicy,
        blocked_points: Sequence[np.ndarray] = (),
        visited_point: np.ndarray | None = None,
        recent_positions: Sequence[np.ndarray] = (),
    ) -> None:
        self.bounds, self.radius_m, self.policy, self._visited_point = bounds, radius_m, policy, visited_point
        self._recent_positions = np.reshape(recent_positions, (-1, 2))
        lower, upper = np.floor(np.reshape(bounds, (2, 2)) / CELL_SIZE_M).astype(int)
        self.grid = grid.crop(lower - BORDER_CELLS, upper - lower + 1 + 2 * BORDER_CELLS, fill_value=UNKNOWN)
        for point in blocked_points:
            if self.is_within_bounds(point):
                self.grid.cells[self.to_indices(point)] = OCCUPIED
        if policy is UnknownCellPolicy.AVOID:  # Sight lines leave narrow gaps.
            is_unknown = self.grid.cells == UNKNOWN
            is_gap = ~scipy.ndimage.binary_opening(is_unknown, np.ones((3, 3), bool), border_value=1)
            if visited_point is not None:
                is_gap |= np.linalg.norm(self.cell_centres - visited_point, axis=2) < radius_m + CELL_SIZE_M
            self.grid.cells[is_gap & is_unknown] = PROBABLY_FREE

    @property
    def is_coverage_partial(self) -> bool:
        """Whether a free cell may hide part of an obstacle, so that only the floor driven over is certainly free."""
        return self.policy in (UnknownCellPolicy.AVOID, UnknownCellPolicy.SCAN)

    @cached_property
    def clearances_m(self) -> np.ndarray:
        """Each cell's distance to the nearest occupied cell, (rows, columns).

        Keypoints show only part of an obstacle, and the free cells around a new one were observed before it came. So
        with the policy AVOID, it extends UNSEEN_EXTENT_M beyond its cells, where the result is negative.
        """
        distances_m = _compute_distances_m(self.grid.cells == OCCUPIED)
        if (
            self.policy is not UnknownCellPolicy.AVOID
            or not (is_new := _find_clusters(self._is_on_track, MIN_NEW_CELL_COUNT)).any()
        ):
            return distances_m
        is_linked = self._is_obstacle & (_compute_distances_m(is_new) < MAX_NEW_OBSTACLE_SIZE_M)
        is_linked &= _compute_fractions(self.grid.cells == UNKNOWN) < MAX_UNKNOWN_FRACTION
        new_distances_m = _compute_distances_m(is_new | is_linked) - UNSEEN_EXTENT_M
        if self._visited_point is not None:  # The obstacle may be the furniture at which the goal docks.
            new_distances_m[np.linalg.norm(self.cell_centres - self._visited_point, axis=2) < DOCKING_RADIUS_M] = np.inf
        # The way back stays open, or obstacles that are detected after the robot has passed them would enclose it.
        is_recent, positions = np.zeros_like(is_new), self._recent_positions
        is_recent[self.to_indices(positions[self.is_within_bounds(positions)])] = True
        new_distances_m[_compute_distances_m(is_recent) < RETURN_RADIUS_M] = np.inf
        return np.minimum(distances_m, new_distances_m)

    @cached_property
    def unknown_distances_m(self) -> np.ndarray:
        """Each cell's distance to the nearest unknown cell, (rows, columns)."""
        return _compute_distances_m(self.grid.cells == UNKNOWN)

    @cached_property
    def obstacle_points(self) -> tuple[np.ndarray, np.ndarray]:
        """The positions (N, 2) of the obstacles' cells, and whether each is new: surrounded by floor driven before."""
        return self.grid.to_points(np.argwhere(self._is_obstacle)[:, ::-1]), self._is_on_track[self._is_obstacle]

    @cached_property
    def _is_obstacle(self) -> np.ndarray:
        """Isolated occupied cells are omitted, because they are usually keypoints that were triangulated wrongly."""
        return _find_clusters(self.grid.cells == OCCUPIED, MIN_OBSTACLE_CELL_COUNT)

    @cached_property
    def _is_on_track(self) -> np.ndarray:
        return np.asarray(self._is_obstacle & (_compute_fractions(self.grid.cells == TRAVERSED) > 0.5))

    @cached_property
    def off_track_fractions(self) -> np.ndarray:
        """For each cell, from 0 to 1, how far the robot there extends beyond the floor that it has driven over."""
        distances_m = _compute_distances_m(self.grid.cells != TRAVERSED)
        return np.clip(1 - distances_m / (self.radius_m + CELL_SIZE_M), 0, 1)

    @cached_property
    def cell_centres(self) -> np.ndarray:
        """Each cell's position in the map, (rows, columns, 2)."""
        return self.grid.to_points(np.indices(self.grid.size.tolist()).T)

    def to_indices(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the row and column indices of the cells nearest to `points` (..., 2)."""
        cells = np.clip(np.round(self.grid.to_cells(points)).astype(int), 0, self.grid.size - 1)
        return cells[..., 1], cells[..., 0]

    def interpolate_clearance_m(self, points: np.ndarray) -> np.ndarray:
        """Return the distance of each of `points` (N, 2) from the centre of the nearest occupied cell."""
        return scipy.ndimage.map_coordinates(
            self.clearances_m, self.grid.to_cells(points).T[::-1], order=1, mode="nearest"
        )

    def is_free(self, points: np.ndarray) -> np.ndarray:
        """Return whether each of `points` (..., 2) is in a cell that the robot may enter without observing it."""
        cells = self.grid.cells[self.to_indices(points)]
        return (cells != OCCUPIED) & ((cells != UNKNOWN) | (self.policy is UnknownCellPolicy.ENTER))

    def is_footprint_known(self, points: np.ndarray) -> np.ndarray:
        """Return whether the robot covers no unknown cell at each of `points` (..., 2)."""
        return self.unknown_distances_m[self.to_indices(points)] >= self.radius_m - FOOTPRINT_TOLERANCE_M

    def is_within_bounds(self, points: np.ndarray, margin_m: float = 0.0) -> np.ndarray:
        """Return whether each of `points` (..., 2) is inside the bounds, enlarged by `margin_m`."""
        is_inside = (points + margin_m >= self.bounds[:2]) & (points - margin_m <= self.bounds[2:])
        return np.asarray(is_inside.all(axis=-1))


def _compute_distances_m(is_source: np.ndarray) -> np.ndarray:
    distances_cells = cv2.distanceTransform((~is_source).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    return np.minimum(distances_cells * CELL_SIZE_M, MAX_CLEARANCE_M)


def _find_clusters(is_set: np.ndarray, min_count: int) -> np.ndarray:
    """Return the cells of the mask `is_set` that have `min_count` such cells in their window, themselves included."""
    counts = cv2.boxFilter(is_set.astype(np.float32), -1, (OBSTACLE_WINDOW_CELLS,) * 2, normalize=False)
    return np.asarray(is_set & (counts >= min_count))


def _compute_fractions(is_counted: np.ndarray) -> np.ndarray:
    """Return the fraction of each cell's 5 x 5 neighbourhood for which `is_counted` is True."""
    return cv2.blur(is_counted.astype(np.float32), (5, 5))
