"""The ground-truth occupancy grid of a scene."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from stitch_ros.errors import InputError
from stitch_ros.geometry.se2 import SE2
from stitch_ros.simulation.scene import Bounds

RESOLUTION_M = 0.025
PREFERRED_CLEARANCE_M = 0.5  # Of sampled poses, where the free space allows it.
_SUBPIXEL_BITS = 4


@dataclass(frozen=True, eq=False)
class FloorPlan:
    """Free floor cells. The *clearance* of a point is its distance to the nearest cell that is not free."""

    is_free: np.ndarray  # bool; rows run along the world's y axis and columns along x.
    origin: np.ndarray  # World coordinates of the centre of cell (0, 0).

    @staticmethod
    def from_bounds(bounds: Bounds) -> FloorPlan:
        """Return a plan in which every cell within `bounds` is free."""
        lower, upper = np.reshape(bounds, (2, 2))
        return FloorPlan(np.ones(np.ceil((upper - lower) / RESOLUTION_M).astype(int)[::-1] + 1, bool), lower)

    @cached_property
    def clearance_m(self) -> np.ndarray:
        """The clearance of each cell. Everything outside the grid counts as occupied."""
        distances = cv2.distanceTransform(np.pad(self.is_free, 1).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
        return RESOLUTION_M * distances[1:-1, 1:-1]

    @cached_property
    def bounds(self) -> Bounds:
        """The bounding box of the free cells."""
        column, row, width, height = cv2.boundingRect(self.is_free.view(np.uint8))
        corners = self.to_points(np.array([[column, row], [column + width - 1, row + height - 1]]))
        x_min, y_min, x_max, y_max = corners.ravel().tolist()
        return x_min, y_min, x_max, y_max

    @cached_property
    def contours(self) -> list[np.ndarray]:
        """The boundaries of the free space, as closed polygons (N, 2) in the world frame."""
        contours, _ = cv2.findContours(self.is_free.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        return [self.to_points(contour[:, 0]) for contour in contours]

    def to_cells(self, points: np.ndarray) -> np.ndarray:
        """Return the fractional (column, row) of world `points` (..., 2)."""
        return (points - self.origin) / RESOLUTION_M

    def to_points(self, cells: np.ndarray) -> np.ndarray:
        """Return the world coordinates of `cells` (..., 2), given as (column, row)."""
        return self.origin + RESOLUTION_M * cells

    def get_clearance_m(self, points: np.ndarray) -> np.ndarray:
        """Return the clearance of world `points` (..., 2); it is zero outside the grid."""
        cells = np.rint(self.to_cells(points)).astype(int)
        clipped = np.clip(cells, 0, np.subtract(self.is_free.shape[::-1], 1))
        return self.clearance_m[clipped[..., 1], clipped[..., 0]] * (cells == clipped).all(axis=-1)

    def rasterise_polygons(self, polygons: Iterable[np.ndarray], is_filled: bool = True) -> np.ndarray:
        """Return the mask of cells covered by convex `polygons`, each (N, 2), or only by their edges."""
        mask = np.zeros(self.is_free.shape, np.uint8)
        # Clipping keeps the corners of unbounded planes within OpenCV's coordinate range.
        cells = [
            np.rint(np.clip(self.to_cells(polygon), -3e4, 3e4) * 2**_SUBPIXEL_BITS).astype(np.int32)
            for polygon in polygons
        ]
        if is_filled:
            for polygon in cells:
                cv2.fillConvexPoly(mask, polygon, (1,), cv2.LINE_8, _SUBPIXEL_BITS)
        else:
            cv2.polylines(mask, cells, True, (1,), 1, cv2.LINE_8, _SUBPIXEL_BITS)
        return mask.view(bool)

    def with_obstacles(self, polygons: Iterable[np.ndarray], is_filled: bool = True) -> FloorPlan:
        """Return a copy in which convex `polygons`, each (N, 2), or only their edges, are occupied."""
        return replace(self, is_free=self.is_free & ~self.rasterise_polygons(polygons, is_filled))

    def find_largest_region(self, radius_m: float, counted_cells: np.ndarray | None = None) -> np.ndarray:
        """Return the mask of the largest connected set of cells whose clearance exceeds `radius_m`.

        If the mask `counted_cells` is given, only those cells count towards the size.
        """
        is_clear = self.clearance_m > radius_m
        _, labels = cv2.connectedComponents(is_clear.view(np.uint8), connectivity=4)
        sizes = np.bincount(labels[is_clear if counted_cells is None else is_clear & counted_cells])
        if not sizes.any():
            raise InputError(f"the scene has no free floor for a disc of radius {radius_m:g} m")
        return labels == sizes.argmax()

    def sample_pose(self, radius_m: float, rng: np.random.Generator) -> SE2:
        """Return a random pose for a disc of `radius_m` in the largest region, away from obstacles."""
        region = self.find_largest_region(radius_m)
        min_clearance_m = min(max(PREFERRED_CLEARANCE_M, 2 * radius_m), self.clearance_m[region].max())
        x, y = self.to_points(rng.choice(np.argwhere(region & (self.clearance_m >= min_clearance_m)))[::-1])
        return SE2(float(x), float(y), rng.uniform(-np.pi, np.pi))
