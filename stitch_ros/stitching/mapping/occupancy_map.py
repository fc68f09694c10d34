"""An occupancy grid in which a cell is free only on evidence: masks, a laser scan, sight lines or the track."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import cv2
import numpy as np

from stitch_ros.geometry.grid import CELL_SIZE_M, FREE, OCCUPIED, PROBABLY_FREE, TRAVERSED, UNKNOWN, Grid
from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.laser_scan import LaserScan
from stitch_ros.interfaces.sighting import AngularExtent
from stitch_ros.stitching.mapping.landmarks import Landmark, Landmarks
from stitch_ros.stitching.mapping.occupancy_config import OccupancyConfig

MAX_CELL_COUNT = 16_000_000
MAX_COORDINATE_M = 1e7  # Large enough for UTM coordinates.
_GROWTH_CELL_COUNT = 40
_OBSTACLE_RAY_COUNT = 8
_HIT_INCREMENT = 2  # A miss subtracts 1.
_SCAN_HIT_INCREMENT = 4  # Most rays pass a chair's leg.
_TRACK_COUNT = -126  # The hit count of a TRAVERSED cell. Only a hit replaces it.
_SIGHT_LINE_COUNT = -127  # The hit count of a PROBABLY_FREE cell. Any other evidence replaces it.
_CLEARING_RADIUS_SCALE = 1.5
_BELOW_IMAGE_MARGIN_M = 0.1
_SUBPIXEL_BITS = 4
_VALUES_BY_SIGN = np.array([UNKNOWN, OCCUPIED, FREE], np.int8)


class OccupancyMap:
    """A grid that grows with the observed area. `hit_counts` is positive where occupied, and negative where free."""

    def __init__(self, hit_counts: Grid | None = None, config: OccupancyConfig | None = None) -> None:
        self.hit_counts = hit_counts or Grid(np.zeros((1, 1), np.int8), np.zeros(2, int))
        self.config = config or OccupancyConfig()
        self.revision = 0  # Incremented by each observation.
        # These two are not saved: without masks the camera cannot tell that such an obstacle has gone.
        self.obstacle_points = np.zeros((0, 2))
        self._detections: OccupancyMap | None = None  # Of images without a mask. Only its occupied cells are used.

    def copy(self) -> OccupancyMap:
        """Return a map with its own cells."""
        return OccupancyMap(Grid(self.hit_counts.cells.copy(), self.hit_counts.origin_cell), self.config)

    def integrate_observations(
        self,
        T_map_camera: SE2,
        half_fov: float,
        extents: Sequence[AngularExtent],
        landmarks: Sequence[Landmark],
        sees_all: bool = True,
    ) -> bool:
        """Mark the segments `extents` as occupied, trusted or not, and if `sees_all`, the floor before them as free.

        The camera is at `T_map_camera`, with a horizontal half field of view of `half_fov` radians. Segments that
        belong to `landmarks` are not marked, because their footprints are more accurate. Returns False, and changes
        nothing, if the grid would exceed MAX_CELL_COUNT.
        """
        if (window := self._allocate_window(T_map_camera)) is None:
            return False
        if not sees_all:
            if extents or self._detections:
                self._detections = self._detections or OccupancyMap(config=self.config)
                self._detections.integrate_observations(T_map_camera, half_fov, extents, landmarks)
            return True
        self.revision += 1
        config, cells = self.config, window.cells
        bearings = np.linspace(-half_fov, half_fov, config.ray_count)
        ray_spacing = bearings[1] - bearings[0]
        free_ranges_m = np.full(config.ray_count, config.max_range_m)
        for extent in extents:
            is_covered = (bearings > extent.right - ray_spacing) & (bearings < extent.left + ray_spacing)
            free_range_m = self._compute_free_range_m(extent, extents, half_fov)
            free_ranges_m[is_covered] = np.minimum(free_ranges_m[is_covered], free_range_m)

        def rasterise_sector(angles: np.ndarray, inner_m: float, outer_m: np.ndarray | float) -> np.ndarray:
            rays, outer_m = np.column_stack([np.cos(angles), np.sin(angles)]), np.reshape(outer_m, (-1, 1))
            polygon = np.vstack([rays * outer_m, (rays * np.minimum(inner_m, outer_m))[::-1]])
            mask = Grid(np.zeros_like(cells), window.origin_cell)
            _fill_polygon(mask, T_map_camera.apply(polygon), 1)
            return mask.cells.view(bool)

        is_free = rasterise_sector(bearings, config.min_range_m, free_ranges_m)
        self._add_misses(cells, is_free)
        is_below_image = rasterise_sector(bearings, 0.0, np.minimum(free_ranges_m, config.min_range_m + CELL_SIZE_M))
        cells[is_below_image & (cells == 0)] = -1
        for extent in extents:
            if extent.floor_range_m < config.max_range_m and not any(
                self._is_part_of_landmark(extent, landmark, T_map_camera) for landmark in landmarks
            ):
                range_m = extent.floor_range_m or config.min_range_m - config.obstacle_depth_m
                angles = np.linspace(extent.right, extent.left, _OBSTACLE_RAY_COUNT)
                is_hit = rasterise_sector(angles, range_m, range_m + config.obstacle_depth_m)
                cells[is_hit] = np.clip(cells[is_hit] + _HIT_INCREMENT, 1, config.max_hit_count)
        return True

    def integrate_scan(self, T_map_laser: SE2, scan: LaserScan) -> None:
        """Mark the returns of `scan`, measured at `T_map_laser`, as occupied, and the cells before them as free."""
        if (window := self._allocate_window(T_map_laser)) is None:
            return
        self.revision += 1
        ranges_m, max_range_m = scan.ranges_m, min(scan.max_range_m, self.config.max_range_m)
        rays = np.column_stack([np.cos(scan.bearings), np.sin(scan.bearings)])
        free_ranges_m = np.where(scan.is_valid, np.clip(ranges_m - CELL_SIZE_M, 0.0, max_range_m), 0.0)
        is_free = Grid(np.zeros_like(window.cells), window.origin_cell)
        _fill_polygon(is_free, T_map_laser.apply(np.vstack([[0.0, 0.0], rays * free_ranges_m[:, None]])), 1)
        is_return = scan.is_valid & (ranges_m <= max_range_m)
        hits = _get_indices(window, T_map_laser.apply(rays[is_return] * ranges_m[is_return, None]))
        self._add_misses(window.cells, is_free.cells.view(bool))
        window.cells[hits] = np.minimum(window.cells[hits].clip(0) + _SCAN_HIT_INCREMENT, self.config.max_hit_count)

    def integrate_track(self, start: SE2, end: SE2, radius_m: float) -> None:
        """Mark as TRAVERSED the unoccupied cells that a robot of `radius_m` has covered between `start` and `end`."""
        if (window := self._allocate_window(end)) is None:
            return
        reach = int((radius_m + start.distance_to(end)) / CELL_SIZE_M) + 2
        low = np.floor(end.position / CELL_SIZE_M).astype(int) - reach
        points = (low + 0.5 + np.indices((2 * reach, 2 * reach)).reshape(2, -1).T) * CELL_SIZE_M
        step = end.position - start.position
        fractions = np.clip((points - start.position) @ step / max(step @ step, 1e-12), 0, 1)
        is_covered = np.linalg.norm(points - start.position - fractions[:, None] * step, axis=1) <= radius_m
        indices = _get_indices(window, points[is_covered])
        counts = window.cells[indices]
        is_new = (counts <= 0) & (counts != _TRACK_COUNT)
        window.cells[indices] = np.where(is_new, _TRACK_COUNT, counts)
        self.revision += bool(is_new.any())

    def integrate_sight_lines(self, T_map_camera: SE2, lines: np.ndarray) -> None:
        """Mark the unknown cells on the segments `lines` (N, 2, 2), seen from `T_map_camera`, as PROBABLY_FREE."""
        if len(lines) and (window := self._allocate_window(T_map_camera)):
            is_crossed = np.zeros(window.cells.shape, np.uint8)
            cv2.polylines(is_crossed, list(np.round(window.to_cells(lines)).astype(np.int32)), False, (1,))
            is_new = is_crossed.view(bool) & (window.cells == 0)
            window.cells[is_new] = _SIGHT_LINE_COUNT
            self.revision += bool(is_new.any())

    def clear_hits_near(self, landmark: Landmark) -> None:
        """Remove the approximate hits that `landmark` caused before its footprint was known."""
        if self._detections:
            self._detections.clear_hits_near(landmark)
        if window := self._allocate_window(landmark.pose):
            rows, columns = np.nonzero(window.cells > 0)
            offsets = window.to_points(np.column_stack([columns, rows])) - landmark.pose.position
            radius_m = _CLEARING_RADIUS_SCALE * landmark.object_class.radius_m + self.config.obstacle_depth_m
            is_near = np.linalg.norm(offsets, axis=1) < radius_m
            window.cells[rows[is_near], columns[is_near]] = 0

    def render_grid(self, landmarks: Landmarks) -> Grid:
        """Return the whole grid as the cell values of `geometry.grid`, with the footprints of `landmarks`."""
        return self._render(self.hit_counts, landmarks)

    def render_local_grid(self, landmarks: Landmarks, T_map_camera: SE2) -> Grid:
        """Return the part of `render_grid(landmarks)` that is within sensor range of `T_map_camera`."""
        low, high = self._compute_window_bounds(T_map_camera)
        nearby = landmarks.find_within_radius(T_map_camera, 3 * self.config.max_range_m)
        return self._render(self.hit_counts.crop(low, high - low, fill_value=0), nearby)

    def _render(self, hit_counts: Grid, landmarks: Iterable[Landmark]) -> Grid:
        grid = Grid(_VALUES_BY_SIGN[np.sign(hit_counts.cells)], hit_counts.origin_cell)
        grid.cells[hit_counts.cells == _SIGHT_LINE_COUNT] = PROBABLY_FREE
        grid.cells[hit_counts.cells == _TRACK_COUNT] = TRAVERSED
        if self._detections:
            grid.cells[self._detections.hit_counts.crop(grid.origin_cell, grid.size, 0).cells > 0] = OCCUPIED
        grid.cells[_get_indices(grid, self.obstacle_points)] = OCCUPIED
        for landmark in landmarks:
            _fill_polygon(grid, landmark.compute_footprint(), OCCUPIED)
        return grid

    def _add_misses(self, cells: np.ndarray, is_free: np.ndarray) -> None:
        cells -= is_free & (cells > -self.config.max_hit_count)
        cells[is_free & ((cells == 0) | (cells == _SIGHT_LINE_COUNT))] = -1

    def _compute_window_bounds(self, pose: SE2) -> tuple[np.ndarray, np.ndarray]:
        """Return the first cell within sensor range of `pose`, and the cell after the last."""
        radius = int((self.config.max_range_m + self.config.obstacle_depth_m) / CELL_SIZE_M) + 2
        centre = np.floor(pose.position / CELL_SIZE_M).astype(int)
        return centre - radius, centre + radius

    def _allocate_window(self, pose: SE2) -> Grid | None:
        """Return a writable view of the cells within sensor range of `pose`, or None if the grid cannot grow to it."""
        low, high = self._compute_window_bounds(pose)
        grid = self.hit_counts
        if grid.cells.size == 1:  # Nothing is observed yet, so the grid need not include the map's origin.
            grid = Grid(grid.cells, (low + high) // 2)
        end = grid.origin_cell + grid.size
        if (low < grid.origin_cell).any() or (high > end).any():
            origin_cell = np.where(low < grid.origin_cell, low - _GROWTH_CELL_COUNT, grid.origin_cell)
            size = np.where(high > end, high + _GROWTH_CELL_COUNT, end) - origin_cell
            if size.prod(dtype=float) > MAX_CELL_COUNT:
                return None
            grid = self.hit_counts = grid.crop(origin_cell, size, fill_value=0)
        (x0, y0), (x1, y1) = low - grid.origin_cell, high - grid.origin_cell
        return Grid(grid.cells[y0:y1, x0:x1], low)

    def _compute_free_range_m(self, extent: AngularExtent, extents: Sequence[AngularExtent], half_fov: float) -> float:
        """A segment is nearer than it appears if its ground contact is outside the image or behind another segment."""
        margin = self.config.bearing_margin_rad
        if max(extent.left, -extent.right) > half_fov - margin:
            return 0.0
        adjacent = (
            other for other in extents if other.left + margin >= extent.right and other.right - margin <= extent.left
        )
        return max(0.0, min((other.floor_range_m for other in adjacent), default=0.0) - CELL_SIZE_M)

    def _is_part_of_landmark(self, extent: AngularExtent, landmark: Landmark, T_map_camera: SE2) -> bool:
        viewpoint = landmark.predict_viewpoint(T_map_camera)
        radius_m = landmark.object_class.radius_m + self.config.landmark_margin_m
        half_width = np.arcsin(radius_m / viewpoint.range_m) if radius_m < viewpoint.range_m else np.pi
        is_inside = viewpoint.bearing - half_width <= extent.right and extent.left <= viewpoint.bearing + half_width
        range_m = extent.floor_range_m or self.config.min_range_m + _BELOW_IMAGE_MARGIN_M
        return bool(is_inside and range_m >= viewpoint.range_m - radius_m)


def _get_indices(grid: Grid, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the row and column indices of those `points` (N, 2) that are inside `grid`."""
    cells = np.round(grid.to_cells(points)).astype(int)
    columns, rows = cells[((cells >= 0) & (cells < grid.size)).all(axis=1)].T
    return rows, columns


def _fill_polygon(grid: Grid, polygon: np.ndarray, value: int) -> None:
    vertices = np.round(grid.to_cells(polygon) * 2**_SUBPIXEL_BITS).astype(np.int32)
    cv2.fillPoly(grid.cells.view(np.uint8), [vertices], value, shift=_SUBPIXEL_BITS)
