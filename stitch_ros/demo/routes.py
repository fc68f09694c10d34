"""Seeded routes through a scene's ground-truth free space, and a driver that follows them."""

from collections import deque
from collections.abc import Sequence
from itertools import pairwise, permutations
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.ndimage import gaussian_filter1d
from scipy.sparse.csgraph import dijkstra

from stitch_ros.errors import InputError
from stitch_ros.geometry.se2 import SE2, wrap_angle
from stitch_ros.interfaces.robot_model import Velocity
from stitch_ros.simulation.floor_plan import RESOLUTION_M, FloorPlan

MAPPING_WAYPOINT_COUNT = 8
REVISIT_LENGTH_M = 40.0

NODE_SPACING_M = 0.1
SAFETY_MARGIN_M = 0.12  # Beyond the robot's radius; it absorbs smoothing and tracking errors.
PREFERRED_CLEARANCE_M = 0.8
CLEARANCE_COST_WEIGHT = 6.0
WAYPOINT_CLEARANCE_M = 0.7
SMOOTHING_SIGMA_NODES = 2.0
_NEIGHBOUR_OFFSETS = [(0, 1), (1, 0), (1, 1), (1, -1), (1, 2), (2, 1), (1, -2), (2, -1)]

SPEED_M_S = 0.4
YAW_RATE_RAD_S = 0.8
LOOKAHEAD_M = 0.3
ARRIVAL_TOLERANCE_M = 0.08
MAX_HEADING_ERROR_RAD = 0.8  # Beyond this the robot rotates in place, down to ALIGNED_HEADING_ERROR_RAD.
ALIGNED_HEADING_ERROR_RAD = 0.15


class RouteSegment(NamedTuple):
    """A dense path (N, 2) in the world frame, and a signed rotation in place at its end, in radians."""

    points: np.ndarray
    final_rotation: float = 0.0


def plan_mapping_route(
    floor_plan: FloorPlan, T_world_start: SE2, radius_m: float, rng: np.random.Generator
) -> list[RouteSegment]:
    """Return a closed route through MAPPING_WAYPOINT_COUNT waypoints, with one full rotation at each.

    The first waypoint is `T_world_start`, and each further one is drawn from `rng` among the points of `floor_plan`
    that are farthest from the previous ones. `radius_m` is the robot's radius.
    """
    roadmap = Roadmap(floor_plan, T_world_start, radius_m)
    nodes = [roadmap.start_node]
    while len(nodes) < MAPPING_WAYPOINT_COUNT:
        distances_m = roadmap.compute_distances_m(nodes)[:, roadmap.waypoint_nodes].min(axis=0)
        nodes.append(rng.choice(roadmap.waypoint_nodes[distances_m >= 0.9 * distances_m.max()]))
    orders = np.array([(0, *order, 0) for order in permutations(range(1, len(nodes)))])
    lengths_m = roadmap.compute_distances_m(nodes)[:, nodes][orders[:, :-1], orders[:, 1:]].sum(axis=1)
    return [
        RouteSegment(roadmap.find_path(nodes[source], nodes[target]), rng.choice([-2, 2]) * np.pi)
        for source, target in pairwise(orders[lengths_m.argmin()])
    ]


def plan_revisit_route(
    floor_plan: FloorPlan,
    T_world_start: SE2,
    radius_m: float,
    rng: np.random.Generator,
    length_m: float = REVISIT_LENGTH_M,
) -> list[RouteSegment]:
    """Return an open route of `length_m` from `T_world_start` through distant points of `floor_plan`.

    The points are drawn from `rng`, and `radius_m` is the robot's radius.
    """
    roadmap = Roadmap(floor_plan, T_world_start, radius_m)
    nodes, route = [roadmap.start_node], []
    while length_m > 0:
        distances_m = roadmap.compute_distances_m(nodes[-3:])[:, roadmap.waypoint_nodes].min(axis=0)
        nodes.append(rng.choice(roadmap.waypoint_nodes[distances_m >= 0.5 * distances_m.max()]))
        points = roadmap.find_path(nodes[-2], nodes[-1])
        arc_lengths_m = np.cumsum(np.linalg.norm(np.diff(points, axis=0, prepend=points[:1]), axis=1))
        route.append(RouteSegment(points[arc_lengths_m <= length_m]))
        length_m -= max(arc_lengths_m[-1], NODE_SPACING_M)
    return route


class Roadmap:
    """A lattice graph on the cells of `floor_plan` that a robot of `radius_m` can reach from `T_world_start`.

    `points` (N, 2) holds the node positions, and `waypoint_nodes` the reachable nodes that are away from obstacles.
    """

    def __init__(self, floor_plan: FloorPlan, T_world_start: SE2, radius_m: float) -> None:
        stride = round(NODE_SPACING_M / RESOLUTION_M)
        clearance_grid_m = floor_plan.clearance_m[::stride, ::stride]
        cells = np.argwhere(clearance_grid_m > radius_m + SAFETY_MARGIN_M)
        if not len(cells):
            raise InputError(f"the scene has no route for a robot with radius_m {radius_m:g}")
        clearances_m = clearance_grid_m[*cells.T]
        self.points = floor_plan.to_points(stride * cells[:, ::-1])
        node_grid = np.full(np.add(clearance_grid_m.shape, 2), -1)  # The padding also serves negative indices.
        node_grid[*cells.T] = np.arange(len(cells))
        neighbours = np.array([node_grid[*(cells + offset).T] for offset in _NEIGHBOUR_OFFSETS])
        sources, targets = np.nonzero(neighbours >= 0)[1], neighbours[neighbours >= 0]
        lengths_m = np.linalg.norm(self.points[sources] - self.points[targets], axis=1)
        penalties = 1 + CLEARANCE_COST_WEIGHT * np.maximum(1 - clearances_m / PREFERRED_CLEARANCE_M, 0) ** 2
        self._length_graph, self._cost_graph = (
            sparse.csr_array((weights, (sources, targets)), (len(cells),) * 2)
            for weights in (lengths_m, lengths_m * (penalties[sources] + penalties[targets]))
        )
        self.start_node = int(np.linalg.norm(self.points - T_world_start.position, axis=1).argmin())
        is_reachable = np.isfinite(self.compute_distances_m([self.start_node])[0])
        min_clearance_m = min(WAYPOINT_CLEARANCE_M, np.median(clearances_m[is_reachable]))
        self.waypoint_nodes = np.flatnonzero(is_reachable & (clearances_m >= min_clearance_m))

    def compute_distances_m(self, source_nodes: Sequence[int]) -> np.ndarray:
        """Return the path lengths (source count, node count) from `source_nodes`."""
        return dijkstra(self._length_graph, directed=False, indices=source_nodes)

    def find_path(self, source_node: int, target_node: int) -> np.ndarray:
        """Return a smooth path (N, 2) from `source_node` to `target_node` that avoids passing close to obstacles."""
        _, predecessors = dijkstra(self._cost_graph, directed=False, indices=target_node, return_predecessors=True)
        nodes = [source_node]
        while nodes[-1] != target_node:
            nodes.append(predecessors[nodes[-1]])
        points = self.points[nodes]
        arc_lengths_m = np.cumsum(np.linalg.norm(np.diff(points, axis=0, prepend=points[:1]), axis=1))
        samples_m = np.linspace(0, arc_lengths_m[-1], int(arc_lengths_m[-1] / NODE_SPACING_M) + 2)
        resampled = np.column_stack([np.interp(samples_m, arc_lengths_m, axis) for axis in points.T])
        smoothed = gaussian_filter1d(resampled, SMOOTHING_SIGMA_NODES, axis=0, mode="nearest")
        return np.vstack([points[0], smoothed, points[-1]])


class RouteDriver:
    """Follows `route` by pure pursuit on the ground-truth pose, as a forward-only differential drive."""

    def __init__(self, route: Sequence[RouteSegment]) -> None:
        self._segments = deque(route)
        self._lookahead_index = 0
        self._is_aligning = True
        self._remaining_rotation: float | None = None  # None until the end of the current segment's path.
        self._previous_yaw = 0.0

    def compute_command(self, T_world_base: SE2) -> Velocity | None:
        """Return the velocity command at the pose `T_world_base`, or None once the route is complete."""
        yaw_change, self._previous_yaw = wrap_angle(T_world_base.yaw - self._previous_yaw), T_world_base.yaw
        while self._segments:
            points, rotation = self._segments[0]
            if self._remaining_rotation is None:
                if command := self._follow_path(points, T_world_base):
                    return command
                self._remaining_rotation = abs(rotation)
            else:
                self._remaining_rotation -= np.sign(rotation) * yaw_change
            if self._remaining_rotation > 0:
                return Velocity(yaw=float(np.sign(rotation)) * YAW_RATE_RAD_S)
            self._segments.popleft()
            self._lookahead_index, self._is_aligning, self._remaining_rotation = 0, True, None
        return None

    def _follow_path(self, points: np.ndarray, T_world_base: SE2) -> Velocity | None:
        points_base = T_world_base.inverse().apply(points)
        distances_m = np.linalg.norm(points_base, axis=1)
        while self._lookahead_index < len(points) - 1 and distances_m[self._lookahead_index] < LOOKAHEAD_M:
            self._lookahead_index += 1
        (x, y), distance_m = points_base[self._lookahead_index], distances_m[self._lookahead_index]
        if distance_m < ARRIVAL_TOLERANCE_M:
            return None
        bearing = np.arctan2(y, x)
        self._is_aligning = abs(bearing) > (ALIGNED_HEADING_ERROR_RAD if self._is_aligning else MAX_HEADING_ERROR_RAD)
        if self._is_aligning:
            return Velocity(yaw=float(np.sign(bearing)) * YAW_RATE_RAD_S)
        curvature = 2 * y / distance_m**2
        speed_m_s = SPEED_M_S / max(1.0, abs(curvature) * SPEED_M_S / YAW_RATE_RAD_S)
        return Velocity(float(speed_m_s), 0.0, float(speed_m_s * curvature))
