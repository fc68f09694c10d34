"""Whether the undetected part of an obstacle, such as the seat above a chair's legs, may cover a goal."""

import numpy as np

from stitch_ros.geometry.se2 import SE2
from stitch_ros.planning.costmap import Costmap, UnknownCellPolicy

MAX_LEG_SPACING_M = 0.6  # Occupied cells this near each other may belong to one piece of furniture.
# A scan shows a wall or a box as this many cells within this radius, and then little of it is hidden.
MIN_SOLID_CELL_COUNT, SOLID_RADIUS_M, SOLID_MARGIN_FRACTION = 16, 0.3, 0.4


def is_beside_obstacle(T_map_goal: SE2, costmap: Costmap, margin_m: float, new_obstacle_margin_m: float) -> bool:
    """Return whether an obstacle of `costmap` is within `margin_m` of the base's edge beside or behind `T_map_goal`.

    An obstacle ahead does not count, because the approach shows its extent. One that has appeared on floor driven
    before includes the space between its cells, and has `new_obstacle_margin_m`, less the radius that a scan shows.
    """
    if not costmap.is_coverage_partial:
        return False
    points, is_new = costmap.obstacle_points
    points = T_map_goal.inverse().apply(points)
    is_near = np.linalg.norm(points, axis=1) < costmap.radius_m + new_obstacle_margin_m + MAX_LEG_SPACING_M
    points, is_new, has_scan = points[is_near], is_new[is_near], costmap.policy is UnknownCellPolicy.SCAN
    spacings_m = np.linalg.norm(points[:, None] - points, axis=2)
    is_solid = has_scan & ((spacings_m < SOLID_RADIUS_M).sum(axis=1) >= MIN_SOLID_CELL_COUNT)
    is_linked = spacings_m < MAX_LEG_SPACING_M
    radii_m = has_scan * (spacings_m * is_linked).max(axis=1, initial=0.0) / 2
    margins_m = np.maximum(
        np.where(is_solid, SOLID_MARGIN_FRACTION, 1) * margin_m, is_new * (new_obstacle_margin_m - radii_m)
    )
    first, second = np.nonzero(is_linked & (is_new & ~is_solid)[:, None])

    def is_within(positions: np.ndarray, margins_m: np.ndarray | float) -> bool:
        x, y = positions.T
        return bool(((np.hypot(x, y) < costmap.radius_m + margins_m) & (x < np.abs(y))).any())

    return is_within(points, margins_m) or is_within((points[first] + points[second]) / 2, margin_m)
