"""An object's convex footprint on the floor, from the edges of its masks."""

import numpy as np
from scipy.spatial import ConvexHull, HalfspaceIntersection

from stitch_ros.geometry.se2 import SE2Array

DIRECTION_COUNT = 24
SUPPORT_QUANTILE = 0.9
MARGIN_M = 0.005


def estimate_footprint(T_object_camera: SE2Array, edge_bearings: np.ndarray) -> tuple[tuple[float, float], ...]:
    """Return the vertices, in the object's frame, of the convex polygon that the masks' edge rays enclose.

    `edge_bearings` (N, 2) has the bearings of the right and left edges at each pose of `T_object_camera`.
    """
    right, left = edge_bearings.T
    normal_angles = np.append(T_object_camera.yaw + left + np.pi / 2, T_object_camera.yaw + right - np.pi / 2)
    x, y = np.tile(T_object_camera.x, 2), np.tile(T_object_camera.y, 2)
    supports_m = x * np.cos(normal_angles) + y * np.sin(normal_angles)
    direction_indices = np.round(normal_angles * DIRECTION_COUNT / (2 * np.pi)) % DIRECTION_COUNT
    half_planes = []
    for index, angle in enumerate(np.arange(DIRECTION_COUNT) * 2 * np.pi / DIRECTION_COUNT):
        is_selected = direction_indices == index
        support_m = np.quantile(supports_m[is_selected] if is_selected.any() else supports_m, SUPPORT_QUANTILE)
        half_planes.append([np.cos(angle), np.sin(angle), -max(support_m, 0.0) - MARGIN_M])
    vertices = HalfspaceIntersection(np.array(half_planes), np.zeros(2)).intersections
    return tuple(map(tuple, vertices[ConvexHull(vertices).vertices].round(4).tolist()))
