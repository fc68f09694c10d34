"""Random navigation goals and their shortest paths, computed from the ground truth."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from stitch_ros.demo.routes import Roadmap
from stitch_ros.errors import InputError
from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.keypoints import count_occupied_cells
from stitch_ros.perception.keypoints.extractor import extract_keypoints
from stitch_ros.simulation.simulator import Simulator
from stitch_ros.simulation.viewing import compute_viewing_range, is_fully_visible, sample_viewpoint
from stitch_ros.simulation.world import World

MIN_GOAL_DISTANCE_M = 2.0
MIN_GOAL_CLEARANCE_M = 0.1  # Beyond the robot's radius.
MAX_SAMPLE_COUNT = 3000
BUILDING_SAMPLE_COUNT, BUILDING_CANDIDATE_COUNT = 200, 6
BUILDING_CLEARANCE_M = 0.12  # Beyond the robot's radius.
MAX_ROUTE_OFFSET_M, MAX_ROUTE_OFFSET_RAD = 0.35, 0.35
INFLATED_POLYGON_SIDE_COUNT = 24
_OUT_OF_VIEW_POSE = SE2(1000.0, 1000.0)


class SampledGoal(NamedTuple):
    """T_world_base at the goal, and the length of the shortest path to it."""

    pose: SE2
    shortest_m: float


def sample_goal(
    simulator: Simulator,
    rng: np.random.Generator,
    object_indices: Sequence[int] | None = None,
    route_poses: Sequence[SE2] = (),
) -> SampledGoal:
    """Return a reachable goal at least MIN_GOAL_DISTANCE_M from the robot of `simulator`, drawn from `rng`.

    In a building it is the most textured of a few views in the farther half of the floor, which are near
    `route_poses` if there are any. Otherwise one of `object_indices`, by default any object, is unoccluded and
    within its viewing range from there.
    Raise InputError if there is no such pose.
    """
    if simulator.scene.world:
        return _sample_building_goal(simulator, rng, route_poses)
    world, start, radius_m = simulator.world, simulator.cart.T_world_base, simulator.config.radius_m
    if object_indices is None:
        object_indices = range(len(world.poses))
    lower, upper = np.reshape(simulator.scene.drivable_bounds, (2, 2))
    footprints = [footprint.astype(np.float32) for footprint in world.compute_world_footprints()]
    for _ in range(MAX_SAMPLE_COUNT if object_indices else 0):
        index = int(rng.choice(object_indices))
        range_m = compute_viewing_range(world.sizes_m[index], world.camera)
        viewpoint = sample_viewpoint(rng, range_m, world.radii_m[index], world.camera)
        T_world_camera = world.poses[index] @ viewpoint.to_pose()
        pose = T_world_camera @ world.camera.mount.T_base_camera.inverse()
        clearance_m = min(
            *(pose.position - lower),
            *(upper - pose.position),
            *(-cv2.pointPolygonTest(footprint, (pose.x, pose.y), True) - radius_m for footprint in footprints),
        )
        if clearance_m < MIN_GOAL_CLEARANCE_M or pose.distance_to(start) < MIN_GOAL_DISTANCE_M:
            continue
        if _is_object_unoccluded(world, T_world_camera, index):
            shortest_m = compute_shortest_path_m(start.position, pose.position, footprints, radius_m)
            if np.isfinite(shortest_m):
                return SampledGoal(pose, shortest_m)
    raise InputError(f"the scene has no reachable view of a trained object {MIN_GOAL_DISTANCE_M:g} m from the robot")


def sample_pose_near_route(simulator: Simulator, route_poses: Sequence[SE2], rng: np.random.Generator) -> SE2:
    """Return a free pose of `simulator`, drawn from `rng`, within MAX_ROUTE_OFFSET_M of one of `route_poses`."""
    while True:
        distance_m, direction = MAX_ROUTE_OFFSET_M * np.sqrt(rng.uniform()), rng.uniform(-np.pi, np.pi)
        offset = SE2(
            distance_m * np.cos(direction), distance_m * np.sin(direction), rng.uniform(-1, 1) * MAX_ROUTE_OFFSET_RAD
        )
        pose = route_poses[int(rng.integers(len(route_poses)))] @ offset
        if simulator.floor_plan.get_clearance_m(pose.position) > simulator.config.radius_m + BUILDING_CLEARANCE_M:
            return pose


def _sample_building_goal(simulator: Simulator, rng: np.random.Generator, route_poses: Sequence[SE2]) -> SampledGoal:
    start = simulator.cart.T_world_base
    roadmap = Roadmap(simulator.floor_plan, start, simulator.config.radius_m)
    if route_poses:
        poses = [sample_pose_near_route(simulator, route_poses, rng) for _ in range(BUILDING_SAMPLE_COUNT)]
    else:
        points = roadmap.points[rng.choice(roadmap.waypoint_nodes, BUILDING_SAMPLE_COUNT)].tolist()
        poses = [SE2(x, y, rng.uniform(-np.pi, np.pi)) for x, y in points]
    distances_m = roadmap.compute_distances_m([roadmap.start_node])[0]
    goals = [
        SampledGoal(pose, float(distances_m[np.linalg.norm(roadmap.points - pose.position, axis=1).argmin()]))
        for pose in poses
        if pose.distance_to(start) >= MIN_GOAL_DISTANCE_M
    ]
    if not (goals := [goal for goal in goals if np.isfinite(goal.shortest_m)]):
        raise InputError(f"the building has no reachable pose {MIN_GOAL_DISTANCE_M:g} m from the robot")
    median_m = np.median([goal.shortest_m for goal in goals])
    candidates = [goal for goal in goals if goal.shortest_m >= median_m][:BUILDING_CANDIDATE_COUNT]
    return max(candidates, key=lambda goal: _count_textured_cells(simulator, goal.pose))


def _count_textured_cells(simulator: Simulator, T_world_base: SE2) -> int:
    """Count the image cells above the horizon that have a keypoint, since floors look alike in every room."""
    image = simulator.world.render_image(T_world_base @ simulator.camera.mount.T_base_camera)
    coordinates = extract_keypoints(image, simulator.camera).coordinates
    return count_occupied_cells(coordinates[coordinates[:, 1] < 0])


def _is_object_unoccluded(world: World, T_world_camera: SE2, index: int) -> bool:
    """Return whether neither the image border nor another object hides any part of object `index`."""
    mask = world.render(T_world_camera)[1] == index + 1
    original_poses = list(world.poses)
    for other_index in set(range(len(original_poses))) - {index}:
        world.set_object_pose(other_index, _OUT_OF_VIEW_POSE)
    isolated_mask = world.render(T_world_camera)[1] == index + 1
    for other_index, pose in enumerate(original_poses):
        world.set_object_pose(other_index, pose)
    return is_fully_visible(mask) and np.array_equal(mask, isolated_mask)


def compute_shortest_path_m(
    start: np.ndarray, goal: np.ndarray, footprints: Sequence[np.ndarray], radius_m: float
) -> float:
    """Return the shortest path length of a disc of `radius_m` from `start` to `goal` (2,), or infinity.

    The obstacles are the convex polygons `footprints`, each (N, 2). The search uses their visibility graph.
    """
    angles = np.linspace(0, 2 * np.pi, INFLATED_POLYGON_SIDE_COUNT, endpoint=False)
    normals = np.column_stack([np.cos(angles), np.sin(angles)])
    # Each inflated obstacle is the intersection of the half-planes normal . p <= support.
    supports = np.array([(footprint @ normals.T).max(axis=0) + radius_m for footprint in footprints])
    normal_pairs = np.stack([normals, np.roll(normals, -1, axis=0)], axis=1)
    corners = np.linalg.solve(normal_pairs, np.stack([supports, np.roll(supports, -1, axis=1)], axis=2)[..., None])
    points = np.vstack([start, goal, corners.reshape(-1, 2)])
    sources, targets = np.triu_indices(len(points), 1)
    for support in supports:
        distances = points @ normals.T - support + 1e-6
        if distances[0].max() < 0:
            continue  # The start is inside this inflated obstacle, and the path must be able to leave it.
        at_source, at_target = distances[sources], distances[targets]
        crossings = at_source / np.where(at_source == at_target, 1e-12, at_source - at_target)
        entry = np.where(at_source > 0, crossings, 0).max(axis=1)
        exit_ = np.where(at_target > 0, crossings, 1).min(axis=1)
        is_visible = ((at_source > 0) & (at_target > 0)).any(axis=1) | (entry >= exit_)
        sources, targets = sources[is_visible], targets[is_visible]
    lengths_m = np.linalg.norm(points[sources] - points[targets], axis=1) + 1e-9
    graph = sparse.csr_array((lengths_m, (sources, targets)), (len(points),) * 2)
    return float(dijkstra(graph, directed=False, indices=0)[1])
