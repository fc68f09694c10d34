"""The simulated world: the poses of its contents, their images, and collisions with the robot."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from stitch_ros.geometry.camera import Camera
from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.robot_model import RobotModel
from stitch_ros.simulation.assembly import build_model
from stitch_ros.simulation.building import Building, load_building_spec
from stitch_ros.simulation.distortion import DistortionModel
from stitch_ros.simulation.geom_geometry import compute_bounding_points
from stitch_ros.simulation.opengl import mujoco
from stitch_ros.simulation.posters import Poster
from stitch_ros.simulation.renderer import Renderer
from stitch_ros.simulation.scene import Placement
from stitch_ros.simulation.textures import RoomTextures


@dataclass(frozen=True)
class Lighting:
    """A directional key light, a fill light from the opposite azimuth, ambient light and the background colours."""

    azimuth: float = 0.7
    elevation: float = 0.9
    ambient: float = 0.42
    key: float = 0.5
    fill: float = 0.2
    floor_rgb: tuple[float, ...] = (0.62, 0.6, 0.56)
    sky_rgb: tuple[float, ...] = (0.8, 0.86, 0.92)
    tint_rgb: tuple[float, ...] = (1.0, 1.0, 1.0)

    @staticmethod
    def sample_random(rng: np.random.Generator) -> Lighting:
        """Return white light of any direction and intensity, with random background colours, drawn from `rng`."""
        floor_rgb, sky_rgb = np.clip(rng.uniform(0.1, 0.9, (2, 1)) + rng.normal(0, 0.1, (2, 3)), 0, 1)
        azimuth, elevation, ambient, key, fill = rng.uniform(
            [-np.pi, 0.5, 0.3, 0.3, 0.05], [np.pi, 1.3, 0.55, 0.65, 0.3]
        )
        return Lighting(azimuth, elevation, ambient, key, fill, tuple(floor_rgb), tuple(sky_rgb))

    def sample_evening(self, rng: np.random.Generator) -> Lighting:
        """Return dimmer and warmer light, at least 90 degrees in azimuth from this one, drawn from `rng`."""
        azimuth_offset, elevation, ambient, key, fill, warmth = rng.uniform(
            [np.pi / 2, 0.4, 0.22, 0.3, 0.05, 0.05], [3 * np.pi / 2, 1.0, 0.34, 0.5, 0.15, 0.15]
        )
        sky_rgb, tint_rgb = tuple(0.5 * channel for channel in self.sky_rgb), (1.0, 1 - warmth, 1 - 2 * warmth)
        return Lighting(self.azimuth + azimuth_offset, elevation, ambient, key, fill, self.floor_rgb, sky_rgb, tint_rgb)


class World:
    """Use it as a context manager, because it holds an OpenGL context.

    Attributes:
        class_names, poses: Per object, the name of its model and T_world_object.
        sizes_m, footprints, radii_m: Per object, its longest side, its convex hull (N, 2) on the floor in the object
            frame, and the largest distance of that hull from the object's origin.
        obstacle_names: `class_names`, followed by a name for the building; `find_collision` indexes it.
    """

    def __init__(
        self,
        objects: Sequence[Placement],
        camera: Camera,
        robot: RobotModel | None = None,
        textures: RoomTextures | None = None,
        *,
        building: str | None = None,
        furniture_rng: np.random.Generator | None = None,
        pedestrian_count: int = 0,
        supersampling: float = 1.0,
        posters: Sequence[Poster] = (),
    ) -> None:
        """Build a world with `objects`, seen by `camera` on `robot`.

        `textures` surrounds the objects with a room. `building` is a value of `Scene.world`; its chairs and bins are
        displaced if `furniture_rng` is given. `supersampling` is the number of samples per pixel on each axis.
        """
        self.camera, self._has_textured_floor = camera, textures is not None
        self._distortion = DistortionModel(camera, supersampling)
        self.class_names = [item.class_name for item in objects]
        self.obstacle_names = [*self.class_names, "a wall or furniture"]
        self.poses = [item.pose for item in objects]
        self._robot_radius_m = (robot or RobotModel()).radius_m
        pinhole, building_spec = self._distortion.pinhole, load_building_spec(building) if building else None
        model = build_model(objects, pinhole, self._robot_radius_m, textures, building_spec, pedestrian_count, posters)
        self._model, self._data = model, mujoco.MjData(model)
        self._level_camera_quat = model.camera("camera").quat.copy()
        mujoco.mj_kinematics(model, self._data)

        self.building = None
        if building:
            self.building = Building(model, self._data, self._robot_radius_m, 2 * model.geom("robot").size[1])
            if furniture_rng:
                self.building.displace_furniture(furniture_rng)

        self._geom_labels = np.zeros(model.ngeom, np.uint8)
        self._collision_geom_ids: list[np.ndarray] = []
        points = []
        for index in range(len(objects)):
            geom_ids = np.flatnonzero(model.geom_bodyid == model.body(f"object{index}").id)
            self._geom_labels[geom_ids] = index + 1
            has_same_root = model.body_rootid[model.geom_bodyid] == model.body(f"object{index}").id  # With its stand.
            self._collision_geom_ids.append(np.flatnonzero(has_same_root & (model.geom_contype > 0)))
            geom_ids = geom_ids[model.geom_contype[geom_ids] > 0]
            points.append(np.vstack([compute_bounding_points(model, self._data, geom_id) for geom_id in geom_ids]))
        self.sizes_m = np.array([np.ptp(hull, axis=0).max() for hull in points])
        self.footprints = [cv2.convexHull(hull[:, :2].astype(np.float32))[:, 0].astype(float) for hull in points]
        self.radii_m = np.array([np.linalg.norm(footprint, axis=1).max() for footprint in self.footprints])
        for index, pose in enumerate(self.poses):
            self.set_object_pose(index, pose)
        self.set_lighting(Lighting())
        self._renderer = Renderer(model, self._data, pinhole, use_nearest_mipmap=bool(building))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._renderer.close()

    def compute_world_footprints(self) -> list[np.ndarray]:
        """Return each object's footprint (N, 2) in the world frame."""
        return [pose.apply(footprint) for pose, footprint in zip(self.poses, self.footprints)]

    def set_object_pose(self, index: int, T_world_object: SE2) -> None:
        """Move object `index` to `T_world_object`."""
        self.poses[index] = T_world_object
        self._set_body_pose(f"object{index}", T_world_object)

    def set_pedestrian_pose(self, index: int, T_world_pedestrian: SE2, leg_angle: float) -> None:
        """Move pedestrian `index` to `T_world_pedestrian`, with the legs at plus and minus `leg_angle` radians."""
        self._set_body_pose(f"pedestrian{index}", T_world_pedestrian)
        for leg_index, angle in enumerate((leg_angle, -leg_angle)):
            self._data.joint(f"pedestrian{index}_leg{leg_index}").qpos = angle

    def set_lighting(self, lighting: Lighting) -> None:
        """Use `lighting` for all later images."""
        model, tint = self._model, np.array(lighting.tint_rgb)
        horizontal = np.cos(lighting.elevation) * np.array([np.cos(lighting.azimuth), np.sin(lighting.azimuth)])
        key, fill = model.light("key"), model.light("fill")
        key.dir, fill.dir = [*-horizontal, -np.sin(lighting.elevation)], [*horizontal, -0.3]
        key.diffuse, fill.diffuse = lighting.key * tint, lighting.fill * tint
        model.vis.headlight.ambient[:] = lighting.ambient * tint
        model.geom("floor").rgba[:3] = 1 if self._has_textured_floor else lighting.floor_rgb
        self._sky_rgb = (255 * np.array(lighting.sky_rgb)).astype(np.uint8)

    def render(self, T_world_camera: SE2, tilt: tuple[float, float] = (0.0, 0.0)) -> tuple[np.ndarray, np.ndarray]:
        """Return the image of `render_image` and its ground-truth labels, in which object i has the value i + 1."""
        image = self.render_image(T_world_camera, tilt)
        if not self.poses:
            return image, np.zeros(image.shape[:2], np.uint8)
        return image, self._distortion.apply_distortion(
            self._renderer.render_labels(self._geom_labels), cv2.INTER_NEAREST
        )

    def render_image(self, T_world_camera: SE2, tilt: tuple[float, float] = (0.0, 0.0)) -> np.ndarray:
        """Return the RGB image at `T_world_camera`. `tilt` is a small additional roll and pitch, in radians."""
        self._set_body_pose("robot", T_world_camera)
        camera_quat = self._model.camera("camera").quat
        camera_quat[:] = self._level_camera_quat
        if any(tilt):
            mujoco.mju_quatIntegrate(camera_quat, -np.array([tilt[1], 0, tilt[0]]), 1)
        self._renderer.update_scene()
        image = self._distortion.apply_distortion(self._renderer.render_colour(self._sky_rgb))
        return cv2.cvtColor(image, cv2.COLOR_RGBA2RGB)

    def render_cutout(self, T_world_camera: SE2) -> np.ndarray:
        """Return the RGBA image at `T_world_camera` without the floor and the sky, whose pixels are zero.

        For a single object, its alpha channel replaces the labels of `render`, which take a second pass.
        """
        self._set_body_pose("robot", T_world_camera)
        self._model.camera("camera").quat[:] = self._level_camera_quat
        self._renderer.update_scene(draw_planes=False)
        return self._distortion.apply_distortion(self._renderer.render_cutout())

    def cast_rays(self, position: np.ndarray, height_m: float, azimuths: np.ndarray, max_range_m: float) -> np.ndarray:
        """Return the distances (N,) to visible surfaces along level rays with `azimuths` (N,), or infinity.

        The rays start `height_m` above the floor at `position` (2,). Surfaces beyond `max_range_m` may be missed.
        """
        model, data = self._model, self._data
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        groups = self._renderer.select_visible_geoms()
        origin = np.append(position, height_m + (self.building.floor_height_m if self.building else 0))
        directions = np.column_stack([np.cos(azimuths), np.sin(azimuths), np.zeros(len(azimuths))])
        geom_ids, ranges_m = np.empty(len(azimuths), np.int32), np.empty(len(azimuths))
        mujoco.mj_multiRay(
            model,
            data,
            origin,
            directions.ravel(),
            groups,
            True,
            -1,
            geom_ids,
            ranges_m,
            None,
            len(azimuths),
            max_range_m,
        )
        return np.where(geom_ids < 0, np.inf, ranges_m)

    def find_collision(self, T_world_base: SE2) -> int | None:
        """Return the index in `obstacle_names` of an obstacle that the robot intersects at `T_world_base`, or None."""
        model, data, robot_geom_id = self._model, self._data, self._model.geom("robot").id
        for index, pose in enumerate(self.poses):
            if pose.distance_to(T_world_base) < self.radii_m[index] + self._robot_radius_m:
                self._set_body_pose("robot", T_world_base)
                mujoco.mj_kinematics(model, data)
                geom_ids = self._collision_geom_ids[index]
                if any(mujoco.mj_geomDistance(model, data, robot_geom_id, id_, 0.01, None) <= 0 for id_ in geom_ids):
                    return index
        if self.building and self.building.floor_plan.get_clearance_m(T_world_base.position) <= self._robot_radius_m:
            return len(self.poses)
        return None

    def _set_body_pose(self, body_name: str, pose: SE2) -> None:
        mocap_id = self._model.body(body_name).mocapid[0]
        self._data.mocap_pos[mocap_id] = pose.x, pose.y, self.building.floor_height_m if self.building else 0
        self._data.mocap_quat[mocap_id] = np.cos(pose.yaw / 2), 0, 0, np.sin(pose.yaw / 2)


def shuffle_labels(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a mask with the nonzero values of `labels` permuted by `rng`, so that it reveals no object identity."""
    return cv2.LUT(labels, np.append(0, 1 + rng.permutation(255)).astype(np.uint8))
