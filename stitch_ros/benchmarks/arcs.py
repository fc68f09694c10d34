"""Arcs, which are forward-only drives past one object in a furnished room, and the views on which they are tested."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from stitch_ros.benchmarks.recordings import record_bag
from stitch_ros.demo.building_drives import create_building_config
from stitch_ros.errors import InputError
from stitch_ros.geometry.camera import Camera
from stitch_ros.geometry.se2 import SE2, SE2Array
from stitch_ros.geometry.viewpoint import Viewpoint, ViewpointArray
from stitch_ros.simulation.scene import Placement, Scene, Shape
from stitch_ros.simulation.simulator import Simulator

ARC_FRAME_COUNT = 200  # 20 s at 10 Hz.
START_RANGE_M, END_RANGE_M = 2.5, 0.7
BORDER_MARGIN_RAD = 0.03
MAX_WALL_DISTANCE_M = 0.15  # From the circle round the object's footprint to a wall or furniture, in training.
ALIGNMENT_VIEW_STRIDE = 20
AZIMUTH_MARGIN_RAD = np.radians(30)
MIN_DISTANCE_M, MAX_RANGE_M = 0.25, 3.0  # The first is from the circle round the footprint.
CAMERA_HEIGHTS_M, STAND_HEIGHTS_M = (0.1, 0.6), (0.1, 0.3)
MAX_BEARING_FRACTION = 0.7  # Of half the field of view.
MIN_VISIBLE_PIXEL_COUNT = 200
MAX_ATTEMPT_COUNT = 20_000


class ObjectView(NamedTuple):
    """An RGB image of an object, without a mask."""

    image: np.ndarray
    camera: Camera
    T_mesh_camera: SE2


@dataclass(frozen=True, eq=False)
class Arc:
    """A recorded arc."""

    bag: Path
    box: tuple[int, int, int, int]  # The object in the first frame.
    azimuths: tuple[float, float]  # The lowest and the highest azimuth of the drive, in the mesh's frame.
    alignment_views: list[ObjectView]  # Along the drive. They relate a model's frame to the mesh's.


def generate_arc(camera: Camera, radius_m: float, start_azimuth: float, side: int, frame_count: int) -> list[SE2]:
    """Return T_object_camera of a differential drive that approaches an object of `radius_m` on a spiral.

    The object stays at the left border of the image of `camera` if `side` is 1, and at the right one if it is -1.
    """
    ranges_m = np.linspace(START_RANGE_M, END_RANGE_M, frame_count)
    bearings = side * (camera.half_fov - BORDER_MARGIN_RAD - np.arcsin(np.minimum(radius_m / ranges_m, 1)))
    azimuths = start_azimuth + np.cumsum(np.tan(bearings) * -np.diff(np.log(ranges_m), prepend=np.log(ranges_m[0])))
    return [Viewpoint(*values).to_pose() for values in zip(np.log(ranges_m), bearings, azimuths)]


def record_arc(shape: Shape, world: str, path: Path, rng: np.random.Generator) -> Arc:
    """Record an arc past `shape`, which stands next to a wall or furniture of `world`, as a bag at `path`."""
    scene = Scene(world=world, objects=(Placement(**shape.model_dump()),))
    with Simulator(scene, create_building_config(int(rng.integers(2**31)))) as simulator:
        camera, radius_m = simulator.camera, simulator.world.radii_m[0]
        poses = generate_arc(camera, radius_m, rng.uniform(-np.pi, np.pi), int(rng.choice([-1, 1])), ARC_FRAME_COUNT)
        T_world_object = _place_object(simulator, SE2Array.stack(poses[::10]), MAX_WALL_DISTANCE_M, rng)
        labels = simulator.render_with_labels(T_world_object @ poses[0])[1]
        x, y, width, height = cv2.boundingRect((labels == 1).view(np.uint8))
        record_bag(simulator, [T_world_object @ pose for pose in poses], path)
        views = [
            ObjectView(simulator.picture(T_world_object @ pose).image, camera, pose)
            for pose in poses[::ALIGNMENT_VIEW_STRIDE]
        ]
    azimuths = np.unwrap(ViewpointArray.from_pose(SE2Array.stack(poses)).azimuth)
    box = max(x - 2, 0), max(y - 2, 0), min(x + width + 2, camera.width), min(y + height + 2, camera.height)
    return Arc(path, box, (azimuths.min(), azimuths.max()), views)


def render_test_views(
    shape: Shape, world: str, arc: Arc, is_on_stand: bool, view_count: int, rng: np.random.Generator
) -> Iterator[ObjectView]:
    """Yield `view_count` views of `shape` in `world`, from near the azimuths of `arc`, at one random camera height.

    The light is evening light, and the object is at another position in every view.
    """
    placement = Placement(**shape.model_dump(), stand_height_m=is_on_stand * rng.uniform(*STAND_HEIGHTS_M))
    config = create_building_config(int(rng.integers(2**31)), visit_index=1)
    config = config.model_copy(update={"camera_height_m": rng.uniform(*CAMERA_HEIGHTS_M)})
    with Simulator(Scene(world=world, objects=(placement,)), config) as simulator:
        camera = simulator.camera
        while view_count:
            pose = Viewpoint(
                np.log(rng.uniform(simulator.world.radii_m[0] + MIN_DISTANCE_M, MAX_RANGE_M)),
                MAX_BEARING_FRACTION * camera.half_fov * rng.uniform(-1, 1),
                rng.uniform(arc.azimuths[0] - AZIMUTH_MARGIN_RAD, arc.azimuths[1] + AZIMUTH_MARGIN_RAD),
            ).to_pose()
            T_world_object = _place_object(simulator, SE2Array.stack([pose]), np.inf, rng)
            image, labels = simulator.render_with_labels(T_world_object @ pose)
            if (labels == 1).sum() >= MIN_VISIBLE_PIXEL_COUNT:
                view_count -= 1
                yield ObjectView(image, camera, pose)


def _place_object(
    simulator: Simulator, T_object_cameras: SE2Array, max_wall_distance_m: float, rng: np.random.Generator
) -> SE2:
    """Move the object to a random pose from which `T_object_cameras` are free and have a line of sight to it."""
    assert simulator.world.building
    plan, radius_m = simulator.world.building.floor_plan, simulator.world.radii_m[0]
    is_candidate = (plan.clearance_m > radius_m) & (plan.clearance_m < radius_m + max_wall_distance_m)
    positions = plan.to_points(np.argwhere(is_candidate)[:, ::-1])
    sight_lines = (np.linspace(0, 1, 30)[:, None, None] * T_object_cameras.position).reshape(-1, 2)
    for _ in range(MAX_ATTEMPT_COUNT):
        pose = SE2(*rng.choice(positions)) @ SE2(yaw=rng.uniform(-np.pi, np.pi))
        if plan.get_clearance_m(pose.apply(sight_lines)).min() > max(radius_m, simulator.config.radius_m) / 1.5:
            simulator.world.set_object_pose(0, pose)
            return pose
    raise InputError(f"the world {simulator.scene.world} has no free area for an arc of {START_RANGE_M:g} m")
