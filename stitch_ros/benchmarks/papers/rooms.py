"""Rooms that contain the same objects in different arrangements, with maps and single views for room recognition."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import pdist

from stitch_ros.benchmarks.closed_loop import ClosedLoop
from stitch_ros.benchmarks.layouts import create_row_scene
from stitch_ros.benchmarks.trajectories import follow_poses
from stitch_ros.geometry.se2 import SE2, SE2Array
from stitch_ros.geometry.viewpoint import ViewpointArray
from stitch_ros.interfaces.sighting import Sighting
from stitch_ros.perception.library import load_model
from stitch_ros.simulation.config import SimulatorConfig
from stitch_ros.simulation.scene import Shape
from stitch_ros.simulation.simulator import Simulator
from stitch_ros.simulation.viewing import compute_viewing_range
from stitch_ros.simulation.world import Lighting, World
from stitch_ros.stitching.mapping.landmarks import Landmarks

ROOM_RADIUS_M, MIN_OBJECT_SPACING_M = 1.6, 0.85
LAP_RADIUS_M, LAP_FRAME_COUNT = 2.5, 130
_ROOM_CENTRE = SE2(LAP_RADIUS_M)


class Room(NamedTuple):
    """One arrangement of the objects."""

    landmarks: Landmarks  # Empty if the room was not mapped.
    views: list[list[Sighting]]  # The trusted sightings of each test view.


def simulate_rooms(
    shapes: Sequence[Shape],
    model_paths: Sequence[Path],
    room_count: int,
    view_count: int,
    builds_maps: bool,
    rng: np.random.Generator,
) -> list[Room]:
    """Return `room_count` arrangements of `shapes`, each with `view_count` views and, if `builds_maps`, a map."""
    models, rooms = [load_model(path) for path in model_paths], []
    lap_angles = np.linspace(0, 2.1 * np.pi, LAP_FRAME_COUNT if builds_maps else 0)
    with Simulator(create_row_scene(shapes, rng), SimulatorConfig(seed=int(rng.integers(2**31)))) as simulator:
        for _ in range(room_count):
            _arrange_objects(simulator.world, rng)
            loop, views = ClosedLoop(simulator, models), []
            list(follow_poses(loop, (_ROOM_CENTRE @ SE2(yaw=angle) @ _ROOM_CENTRE.inverse() for angle in lap_angles)))
            for _ in range(view_count):
                simulator.world.set_lighting(Lighting.sample_random(rng))
                frame = simulator.picture(_sample_view_pose(simulator.world, rng))
                views.append([item for item in loop.encoder.encode(*frame, simulator.camera) if item.is_trusted])
            rooms.append(Room(loop.stitcher.landmarks, views))
    return rooms


def _arrange_objects(world: World, rng: np.random.Generator) -> None:
    count = len(world.poses)
    zeros = np.zeros(count)
    while True:
        directions = _ROOM_CENTRE @ SE2Array(zeros, zeros, rng.uniform(-np.pi, np.pi, count))
        poses = directions @ SE2Array(
            ROOM_RADIUS_M * np.sqrt(rng.random(count)), zeros, rng.uniform(-np.pi, np.pi, count)
        )
        if pdist(poses.position).min(initial=np.inf) > MIN_OBJECT_SPACING_M:
            break
    for index in range(count):
        world.set_object_pose(index, poses.at(index))


def _sample_view_pose(world: World, rng: np.random.Generator) -> SE2:
    """Return a pose from which at least two objects are in range, unoccluded and entirely inside the image."""
    near_m, far_m = np.array([compute_viewing_range(size_m, world.camera) for size_m in world.sizes_m]).T
    while True:
        pose = _ROOM_CENTRE @ SE2(*rng.uniform(-1, 1, 3) * [3, 3, np.pi])
        viewpoints = ViewpointArray.from_pose(SE2Array.stack(world.poses).inverse() @ pose)
        ranges_m, bearings = viewpoints.range_m, viewpoints.bearing
        half_widths = np.arcsin(np.minimum(world.radii_m / ranges_m, 1))
        overlaps = np.abs(bearings[:, None] - bearings) < half_widths[:, None] + half_widths
        is_occluded = (overlaps & (ranges_m < ranges_m[:, None])).any(axis=1)
        is_in_view = (near_m < ranges_m) & (ranges_m < far_m) & (abs(bearings) + half_widths < world.camera.half_fov)
        if (is_in_view & ~is_occluded).sum() >= 2 and (ranges_m > world.radii_m + 0.17).all():
            return pose
