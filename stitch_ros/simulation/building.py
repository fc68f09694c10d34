"""MJCF worlds as buildings: loading, the floor plan, and displacement of furniture."""

import re
from dataclasses import replace

import cv2
import numpy as np

from stitch_ros.errors import InputError
from stitch_ros.geometry.se2 import rotation_matrix
from stitch_ros.simulation.apartment.layout import build_apartment_spec
from stitch_ros.simulation.assembly import BUILDING_COLLISION_GROUP, BUILDING_GROUP, HIDDEN_GROUP
from stitch_ros.simulation.floor_plan import RESOLUTION_M, FloorPlan
from stitch_ros.simulation.geom_geometry import UNBOUNDED_PLANE_HALF_SIZE_M, clip_triangles, compute_triangles
from stitch_ros.simulation.opengl import mujoco
from stitch_ros.simulation.scene import APARTMENT, BOUNDS_MARGIN_M

MAX_BUILDING_SIZE_M = 100.0
MAX_BUILDING_TRIANGLES = 5_000_000
MAX_FLOOR_HEIGHT_M = 0.08  # Geometry below this height, such as a rug or a threshold, is drivable.
MIN_ROBOT_HEIGHT_M = 0.45
FLOOR_PROBE_COUNT = 51

MOVABLE_NAME_WORDS = frozenset({"chair", "armchair", "stool", "bin", "trash", "bucket", "basket"})
DISPLACEMENT_RANGE_M = (0.3, 1.2)
DISPLACEMENT_ATTEMPT_COUNT = 10
FURNITURE_HEIGHT_M = 1.0  # A displaced chair must not intersect a table top.
PASSAGE_MARGIN_M = 0.15  # Beyond the robot's radius.
MAX_BLOCKED_AREA_M2 = 1.0


def load_building_spec(world: str) -> "mujoco.MjSpec":
    """Return the model specification of `world`: the path of an MJCF file, or APARTMENT."""
    if world == APARTMENT:
        return build_apartment_spec()
    try:
        spec = mujoco.MjSpec.from_file(world)
    except ValueError as error:
        raise InputError(f"world {world} is not a valid MJCF file: {error}") from error
    spec.modelname = world
    return spec


class Building:
    """The building's geoms in a compiled `model` and its `data`, for a cylindrical robot of the given size."""

    def __init__(
        self, model: "mujoco.MjModel", data: "mujoco.MjData", robot_radius_m: float, robot_height_m: float
    ) -> None:
        self._model, self._data, self._robot_radius_m = model, data, robot_radius_m
        self._robot_height_m = max(robot_height_m, MIN_ROBOT_HEIGHT_M)
        self._geom_ids = np.flatnonzero(np.isin(model.geom_group, [BUILDING_GROUP, BUILDING_COLLISION_GROUP]))
        mesh_ids = model.geom_dataid[self._geom_ids][model.geom_type[self._geom_ids] == mujoco.mjtGeom.mjGEOM_MESH]
        if (triangle_count := model.mesh_facenum[mesh_ids].sum()) > MAX_BUILDING_TRIANGLES:
            raise InputError(f"the world has {triangle_count:,} triangles; the limit is {MAX_BUILDING_TRIANGLES:,}")
        triangles = self._compute_triangles(self._geom_ids)
        if not len(clip_triangles(triangles, MAX_FLOOR_HEIGHT_M, self._robot_height_m)):
            raise InputError(
                f"the world has no geometry between z = {MAX_FLOOR_HEIGHT_M:g} and {self._robot_height_m:g} m: "
                "it must be in metres, with z up and the floor at z = 0"
            )
        self.floor_plan = self._compute_floor_plan(self._geom_ids, self._robot_height_m)
        floor_heights_m = self._probe_floor_heights_m()
        self.floor_height_m = float(np.median(floor_heights_m)) if floor_heights_m else 0.0
        if floor_heights_m:  # Otherwise the simulator's own floor remains visible.
            model.geom("floor").group = HIDDEN_GROUP

    def displace_furniture(self, rng: np.random.Generator) -> None:
        """Move each chair and bin to a random free pose nearby that blocks no passage, and update `floor_plan`.

        The furniture is identified by the words in the names of top-level bodies. This resets the model's data.
        """
        model, data = self._model, self._data
        root_ids = model.body_rootid[model.geom_bodyid[self._geom_ids]]
        footprints = {
            body_id: cv2.convexHull(np.float32(triangles[..., :2].reshape(-1, 2)))[:, 0].astype(float)
            for body_id in np.unique(root_ids).tolist()
            if _is_movable(model.body(body_id).name)
            for triangles in [self._compute_triangles(self._geom_ids[root_ids == body_id])]
        }
        static_geom_ids = self._geom_ids[~np.isin(root_ids, list(footprints))]
        static_plan = self._compute_floor_plan(static_geom_ids, max(FURNITURE_HEIGHT_M, self._robot_height_m))
        for body_id in list(footprints):
            footprint = footprints.pop(body_id)
            centre = footprint.mean(axis=0)
            radius_m = np.linalg.norm(footprint - centre, axis=1).max()
            position = self._sample_position(static_plan.with_obstacles(footprints.values()), centre, radius_m, rng)
            if position is not None:
                yaw = rng.uniform(-np.pi, np.pi)
                rotation = rotation_matrix(yaw)
                footprint = (footprint - centre) @ rotation.T + position
                body = model.body(body_id)
                body.pos[:2] = rotation @ (body.pos[:2] - centre) + position
                mujoco.mju_mulQuat(body.quat, np.array([np.cos(yaw / 2), 0, 0, np.sin(yaw / 2)]), body.quat.copy())
                model.body_sameframe[body_id] = model.body_simple[body_id] = 0
                if body.jntnum[0] and model.jnt_type[body.jntadr[0]] == mujoco.mjtJoint.mjJNT_FREE:
                    model.qpos0[model.jnt_qposadr[body.jntadr[0]] :][:7] = *body.pos, *body.quat
            footprints[body_id] = footprint
        mujoco.mj_resetData(model, data)
        mujoco.mj_kinematics(model, data)
        self.floor_plan = self._compute_floor_plan(self._geom_ids, self._robot_height_m)

    def _sample_position(
        self, plan: FloorPlan, centre: np.ndarray, radius_m: float, rng: np.random.Generator
    ) -> np.ndarray | None:
        """Return a position near `centre` where a disc of `radius_m` is free and disconnects nothing in `plan`."""
        points = plan.to_points(np.argwhere(plan.clearance_m > radius_m)[:, ::-1])
        distances_m = np.linalg.norm(points - centre, axis=1)
        points = points[(distances_m >= DISPLACEMENT_RANGE_M[0]) & (distances_m <= DISPLACEMENT_RANGE_M[1])]
        passage_radius_m = self._robot_radius_m + PASSAGE_MARGIN_M
        region = plan.find_largest_region(passage_radius_m)
        for position in rng.permutation(points)[:DISPLACEMENT_ATTEMPT_COUNT]:
            is_outside = np.ones(region.shape, np.uint8)
            cell = np.rint(plan.to_cells(position)).astype(int).tolist()
            cv2.circle(is_outside, cell, round((radius_m + passage_radius_m) / RESOLUTION_M), (0,), cv2.FILLED)
            remaining = region & is_outside.view(bool)
            sizes = cv2.connectedComponentsWithStats(remaining.view(np.uint8), connectivity=4)[2][1:, cv2.CC_STAT_AREA]
            if len(sizes) and (sizes.sum() - sizes.max()) * RESOLUTION_M**2 <= MAX_BLOCKED_AREA_M2:
                return position
        return None

    def _compute_triangles(self, geom_ids: np.ndarray) -> np.ndarray:
        triangles = [compute_triangles(self._model, self._data, geom_id) for geom_id in geom_ids]
        return np.concatenate([np.empty((0, 3, 3)), *triangles])

    def _compute_floor_plan(self, geom_ids: np.ndarray, max_height_m: float) -> FloorPlan:
        """Return the floor that the robot can cover, given the parts of `geom_ids` below `max_height_m`."""
        triangles = self._compute_triangles(geom_ids)
        obstacles = clip_triangles(triangles, MAX_FLOOR_HEIGHT_M, max_height_m)
        corners = obstacles.reshape(-1, 2)
        corners = corners[np.abs(corners).max(axis=1) < UNBOUNDED_PLANE_HALF_SIZE_M / 2]
        lower, upper = (corners.min(axis=0), corners.max(axis=0)) if len(corners) else np.zeros((2, 2))
        if (size_m := (upper - lower).max()) > MAX_BUILDING_SIZE_M:
            raise InputError(f"the world is {size_m:.0f} m across; the limit is {MAX_BUILDING_SIZE_M:g} m")
        plan = FloorPlan.from_bounds((*lower - BOUNDS_MARGIN_M, *upper + BOUNDS_MARGIN_M))
        floor_triangles = triangles[np.abs(triangles[..., 2]).max(axis=1) <= MAX_FLOOR_HEIGHT_M]
        has_floor = plan.rasterise_polygons(floor_triangles[..., :2])
        # The undersides of furniture are also near z = 0, but cover far less of the building than a floor does.
        interior = plan.rasterise_polygons([np.array([lower, [upper[0], lower[1]], upper, [lower[0], upper[1]]])])
        open_plan = plan.with_obstacles(obstacles, is_filled=False)
        open_region = open_plan.find_largest_region(self._robot_radius_m, interior)
        is_floor_modelled = has_floor[open_region & interior].mean() > 0.25
        plan = replace(open_plan, is_free=open_plan.is_free & has_floor) if is_floor_modelled else open_plan
        # Edges suffice as obstacles: the inside of furniture and the outside of the walls are separate regions.
        region = plan.find_largest_region(self._robot_radius_m, interior)
        region_distances_m = RESOLUTION_M * cv2.distanceTransform(
            (~region).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5
        )
        is_covered = plan.is_free & (region_distances_m <= self._robot_radius_m + 2 * RESOLUTION_M)
        return replace(plan, is_free=replace(plan, is_free=is_covered).find_largest_region(0.0, region))

    def _probe_floor_heights_m(self) -> list[float]:
        """Return the height of the building's floor at free points that have one."""
        cells = np.argwhere(self.floor_plan.is_free)[:, ::-1]
        points = self.floor_plan.to_points(cells[:: len(cells) // FLOOR_PROBE_COUNT + 1])
        groups, down = np.uint8(np.arange(6) == BUILDING_GROUP), np.array([0.0, 0.0, -1.0])
        distances_m = (
            mujoco.mj_ray(self._model, self._data, np.append(point, MAX_FLOOR_HEIGHT_M), down, groups, 1, -1, None)
            for point in points
        )
        return [MAX_FLOOR_HEIGHT_M - distance_m for distance_m in distances_m if distance_m >= 0]


def _is_movable(body_name: str) -> bool:
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", body_name)
    return not MOVABLE_NAME_WORDS.isdisjoint(word.lower() for word in words)
