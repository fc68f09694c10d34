"""Separation of an object from its background in 3D, given its bounding box in one image.

The world frame has z up and the floor at z = 0, in metres.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from stitch_ros.errors import InputError
from stitch_ros.geometry.se3 import normalise_vectors, transform_points, unproject_to_rays
from stitch_ros.training.keypoints.assembly import TooLittleTextureError
from stitch_ros.training.keypoints.views import PosedView

FLOOR_TOLERANCE_M, FLOOR_TOLERANCE_PER_M = 0.008, 0.004  # The second is per metre of range.
MIN_SEED_POINT_COUNT = 4
MIN_NEARER_WEIGHT_RATIO = 0.3  # A nearer group of points with this much of the heaviest one's weight is the object.
# The remaining lengths are fractions of the box's longer side, at the object's range.
FRONT_MARGIN, MAX_DEPTH = 0.35, 1.3
SURROUNDINGS_MARGIN, CONTOUR_MARGIN = 0.4, 0.05
PLANE_TOLERANCE, MAX_GAP = 0.025, 0.12
MIN_PLANE_POINT_COUNT, MIN_PLANE_WIDTH = 20, 4.0  # The width is in plane tolerances.
MAX_OCCLUDED_FRACTION = 0.05  # A plane behind which more of the object would lie does not bound it.
MIN_RELIEF_FRACTION = 0.15
WALL_NORMAL_COUNT = 180


@dataclass(frozen=True, eq=False)
class BoxFrustum:
    """The space that projects into `box` (2, 2) of `view`, between the `depths` (2,) along its optical axis."""

    view: PosedView
    box: np.ndarray  # The top left and the bottom right pixel.
    depths: np.ndarray
    size_m: float  # The longer side of the box, at the object's depth.

    @staticmethod
    def from_points(view: PosedView, box: np.ndarray, points: np.ndarray) -> BoxFrustum:
        """Return the frustum of the nearest substantial group of `points` (N, 3) in `box` that are above the floor.

        Raise InputError if the box contains only floor, and TooLittleTextureError if it contains too few points.
        """
        pixels, depths = view.project_points(points)
        offsets = np.abs(pixels - box.mean(axis=0)) / (np.ptp(box, axis=0) / 2)
        is_inside = offsets.max(axis=1) < 1
        is_raised = is_inside & (points[:, 2] > 2 * (FLOOR_TOLERANCE_M + FLOOR_TOLERANCE_PER_M * depths))
        if is_raised.sum() < max(MIN_SEED_POINT_COUNT, 0.1 * is_inside.sum()):
            top_ray = view.T_world_optical[:3, :3] @ unproject_to_rays(
                np.array([box[:, 0].mean(), box[0, 1]]), view.image.K
            )
            if top_ray[2] < 0 and (is_inside & ~is_raised).sum() >= MIN_SEED_POINT_COUNT:
                raise InputError("the box contains only floor: no group of points in it is above the floor")
            raise TooLittleTextureError(f"only {is_raised.sum()} keypoints in the box are above the floor")
        angular_size = float(np.ptp(box, axis=0).max() / view.image.K[0, 0])
        weights, depths = np.exp(-1.5 * np.square(offsets[is_raised]).sum(axis=1)), depths[is_raised]
        is_grouped = (depths >= depths[:, None]) & (depths < depths[:, None] * (1 + angular_size / 2))
        totals = (
            is_grouped @ weights * (is_grouped.sum(axis=1) >= min(MIN_SEED_POINT_COUNT, is_grouped.sum(axis=1).max()))
        )
        first = np.where(totals >= MIN_NEARER_WEIGHT_RATIO * totals.max(), depths, np.inf).argmin()
        depth = float(np.quantile(depths[is_grouped[first]], 0.25))
        size_m = angular_size * depth
        return BoxFrustum(
            view, box, np.maximum(depth + size_m * np.array([-FRONT_MARGIN, MAX_DEPTH]), depth / 3), size_m
        )

    @property
    def centre(self) -> np.ndarray:
        """A point (3,) in the middle of the object."""
        ray = unproject_to_rays(self.box.mean(axis=0), self.view.image.K)
        return transform_points(self.view.T_world_optical, ray * (self.depths[0] + (FRONT_MARGIN + 0.2) * self.size_m))

    def compute_corners(self, margin: float = 0.0) -> np.ndarray:
        """Return the corners (8, 3), with the box enlarged on each side by `margin` times its longer side."""
        rays = unproject_to_rays(np.array(list(product(*self._enlarge_box(margin).T))), self.view.image.K)
        return transform_points(self.view.T_world_optical, (self.depths[:, None, None] * rays).reshape(-1, 3))

    def draw_region(self, view: PosedView, margin: float = 0.0) -> np.ndarray:
        """Return the uint8 mask of the pixels of `view` that see the corners for `margin`."""
        pixels, depths = view.project_points(self.compute_corners(margin))
        if depths.min() <= 0:
            return np.ones_like(view.image.grey)
        hull = cv2.convexHull(np.clip(pixels, -30_000, 30_000).astype(np.int32))
        return cv2.fillConvexPoly(np.zeros_like(view.image.grey), hull, 1)

    def contains_points(self, points: np.ndarray, margin: float = 0.0) -> np.ndarray:
        """Return whether each of `points` (N, 3) is inside, with `margin` as for `compute_corners`."""
        box = self._enlarge_box(margin)
        pixels, depths = self.view.project_points(points)
        is_in_box = ((pixels >= box[0]) & (pixels <= box[1])).all(axis=1)
        return is_in_box & (depths > self.depths[0]) & (depths < self.depths[1])

    def _enlarge_box(self, margin: float) -> np.ndarray:
        return self.box + margin * np.ptp(self.box, axis=0).max() * np.array([[-1], [1]])


def select_object_points(frustum: BoxFrustum, points: np.ndarray, ranges_m: np.ndarray) -> np.ndarray:
    """Return which of `points` (N, 3), measured from `ranges_m` (N,), belong to the object in `frustum`.

    The floor is removed, then any shelf or wall that continues outside the frustum, then what is not connected with
    the middle of the box. Raise InputError if the frustum contains only such a surface.
    """
    is_raised = points[:, 2] > FLOOR_TOLERANCE_M + FLOOR_TOLERANCE_PER_M * ranges_m
    is_inside = frustum.contains_points(points)
    is_near = np.linalg.norm(points - frustum.centre, axis=1) < (1 + MAX_DEPTH) * frustum.size_m
    surroundings = points[is_raised & is_near & ~frustum.contains_points(points, CONTOUR_MARGIN)]
    is_object = is_raised & is_inside
    pixels, _ = frustum.view.project_points(points)
    is_central = (np.abs(pixels - frustum.box.mean(axis=0)) < np.ptp(frustum.box, axis=0) / 3).all(axis=1)

    angles = 2 * np.pi * np.arange(WALL_NORMAL_COUNT) / WALL_NORMAL_COUNT
    wall_normals = np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])
    wall_normals = wall_normals[wall_normals @ normalise_vectors(frustum.view.position - frustum.centre) > -0.2]
    tolerance_m = PLANE_TOLERANCE * frustum.size_m
    for normals in (wall_normals, np.array([[0.0, 0.0, 1.0]]), wall_normals):
        if not (is_object & is_central).any():
            break
        core = points[is_object & is_central]
        if (plane := _find_bounding_plane(surroundings, core, normals, tolerance_m)) is not None:
            normal, offset = plane
            is_in_front = points @ normal > offset + tolerance_m
            if is_in_front[is_object].mean() < MIN_RELIEF_FRACTION:
                raise InputError("the box contains no object, only a flat surface that continues outside the box")
            is_object &= is_in_front
            surroundings = surroundings[surroundings @ normal > offset + tolerance_m]

    indices = np.flatnonzero(is_object)
    if len(indices):
        cell_m = MAX_GAP * frustum.size_m / 2
        cells, cell_indices = np.unique(np.floor(points[indices] / cell_m), axis=0, return_inverse=True)
        is_dense = np.bincount(cell_indices) > len(indices) / len(cells) / 8
        tree = KDTree(cells + 1e3 * np.cumsum(~is_dense)[:, None] * ~is_dense[:, None])  # Stray points link nothing.
        labels = connected_components(tree.sparse_distance_matrix(tree, 2.0), directed=False)[1][cell_indices]
        weights = np.bincount(labels, is_central[indices])
        is_object[indices] = weights[labels] >= 0.25 * weights.max()
    return is_object


def _find_bounding_plane(
    surroundings: np.ndarray, core: np.ndarray, normals: np.ndarray, tolerance_m: float
) -> tuple[np.ndarray, float] | None:
    """Return the normal and the offset of the plane with most of `surroundings` (N, 3) that does not hide `core`."""
    best_count, best_plane = MIN_PLANE_POINT_COUNT - 1, None
    for normal in normals:
        offsets = np.sort(surroundings @ normal)
        counts = np.searchsorted(offsets, offsets + tolerance_m) - np.searchsorted(offsets, offsets - tolerance_m)
        counts *= offsets < np.quantile(core @ normal, MAX_OCCLUDED_FRACTION) + tolerance_m
        if len(counts) and counts.max() > best_count:
            offset = float(offsets[counts.argmax()])
            inliers = surroundings[np.abs(surroundings @ normal - offset) < tolerance_m]
            # The interquartile ranges along the plane's two axes. A leg of a table lies in many planes.
            axes = np.linalg.eigh(np.cov(inliers.T))[1][:, 1:]
            if np.ptp(np.quantile(inliers @ axes, [0.25, 0.75], axis=0), axis=0).min() > MIN_PLANE_WIDTH * tolerance_m:
                best_count, best_plane = counts.max(), (normal, offset)
    return best_plane
