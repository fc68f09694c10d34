"""A grid of floor cells with the layout and cell values of ROS's OccupancyGrid."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

FREE, OCCUPIED, UNKNOWN = 0, 100, -1
TRAVERSED = 1  # Free at every height of the robot, which has driven over it. A scan sees only one height.
PROBABLY_FREE = 10  # The camera has seen floor here, and may have missed a thin obstacle.
CELL_SIZE_M = 0.05


@dataclass(frozen=True, eq=False)
class Grid:
    """A rectangle of cells aligned with the map's axes."""

    cells: np.ndarray  # int8, (rows, columns). The row index increases with y and the column index with x.
    origin_cell: np.ndarray  # The (x, y) offset of cells[0, 0] from the map's origin, in cells.

    def to_cells(self, points: np.ndarray) -> np.ndarray:
        """Return the (column, row) coordinates of map `points` (..., 2). Cell centres have integer coordinates."""
        return points / CELL_SIZE_M - self.origin_cell - 0.5

    def to_points(self, cells: np.ndarray) -> np.ndarray:
        """Return the map positions, in metres, of the (column, row) coordinates `cells` (..., 2)."""
        return (cells + self.origin_cell + 0.5) * CELL_SIZE_M

    @property
    def size(self) -> np.ndarray:
        """The column count and the row count."""
        return np.array(self.cells.shape[::-1])

    def crop(self, origin_cell: np.ndarray, size: np.ndarray, fill_value: int) -> Grid:
        """Return a copy of the rectangle of `size` cells at `origin_cell`, with `fill_value` outside this grid."""
        cells = np.full(size[::-1], fill_value, self.cells.dtype)
        lower = np.maximum(origin_cell, self.origin_cell)
        upper = np.minimum(origin_cell + size, self.origin_cell + self.size)
        if (lower < upper).all():
            (x0, y0), (x1, y1), (dx, dy) = lower - origin_cell, upper - origin_cell, origin_cell - self.origin_cell
            cells[y0:y1, x0:x1] = self.cells[y0 + dy : y1 + dy, x0 + dx : x1 + dx]
        return Grid(cells, origin_cell)

    def compute_union(self, other: Grid) -> tuple[np.ndarray, np.ndarray]:
        """Return the origin cell and the size of the smallest rectangle that contains this grid and `other`."""
        lower = np.minimum(self.origin_cell, other.origin_cell)
        return lower, np.maximum(self.origin_cell + self.size, other.origin_cell + other.size) - lower

    def apply_patch(self, patch: Grid, fill_value: int) -> Grid:
        """Write `patch` in place and return this grid, or a copy padded with `fill_value` if `patch` exceeds it."""
        origin_cell, size = self.compute_union(patch)
        grid = self if (size == self.size).all() else self.crop(origin_cell, size, fill_value)
        (x, y), (width, height) = patch.origin_cell - grid.origin_cell, patch.size
        grid.cells[y : y + height, x : x + width] = patch.cells
        return grid
