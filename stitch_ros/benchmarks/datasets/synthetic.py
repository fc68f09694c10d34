"""Sightings generated from geometry and Gaussian noise, for maps too large or runs too long to render."""

import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from stitch_ros.geometry.camera import Camera
from stitch_ros.geometry.se2 import SE2, SE2Array, wrap_angle
from stitch_ros.geometry.viewpoint import Viewpoint, ViewpointArray
from stitch_ros.interfaces.estimate import Estimate
from stitch_ros.interfaces.sighting import AngularExtent, ObjectClass, Sighting
from stitch_ros.simulation.config import OdometryDrift
from stitch_ros.simulation.odometer import Odometer
from stitch_ros.stitching.stitcher import Stitcher

OBJECT_RADIUS_M = 0.2
VIEWING_RANGE_M = (0.8, 3.0)
SIGHTING_SIGMAS = np.array([0.002, 0.0005, 0.004])  # Of the log range, the bearing and the azimuth.
RATE_HZ = 15.0
MAX_STEP = 0.06  # Metres, or radians, per frame.
ROOM_SPACING_M = 8.0
ROOMS_PER_ROW, OBJECTS_PER_ROOM = 10, 10


def make_circular_class(name: str, symmetry: int = 1) -> ObjectClass:
    """Return an object class called `name`, with a circular footprint and rotational symmetry of order `symmetry`."""
    angles = np.arange(8) * np.pi / 4
    footprint = tuple((OBJECT_RADIUS_M * np.cos(angle), OBJECT_RADIUS_M * np.sin(angle)) for angle in angles)
    return ObjectClass(name, footprint, VIEWING_RANGE_M, symmetry)


def interpolate_poses(start: SE2, end: SE2) -> Iterator[SE2]:
    """Yield evenly spaced poses after `start`, up to and including `end`."""
    difference = np.array([end.x - start.x, end.y - start.y, wrap_angle(end.yaw - start.yaw)])
    step_count = int(max(np.hypot(*difference[:2]), abs(difference[2])) / MAX_STEP) + 1
    return (SE2(*(np.array(start) + difference * (step + 1) / step_count)) for step in range(step_count))


class SyntheticRun:
    """A stitcher on a robot among objects that never occlude each other.

    `object_poses` (N, 3) and the robot's true `pose` may be modified between frames.
    """

    def __init__(
        self, object_classes: Sequence[ObjectClass], object_poses: Sequence[SE2], rng: np.random.Generator
    ) -> None:
        """Put one object of each of `object_classes` at `object_poses`. `rng` draws all the noise."""
        self.object_classes, self.object_poses, self._rng = object_classes, np.array(object_poses, float), rng
        self.camera = Camera.from_fov()
        self.stitcher = Stitcher(object_classes)
        self.odometer = Odometer(OdometryDrift(), rng)
        self.pose, self.time_s = SE2(), 0.0
        self.update_duration_s = 0.0  # The stitcher's time for the latest frame.

    def generate_sightings(self, T_world_camera: SE2) -> list[Sighting]:
        """Return a noisy sighting of each object that is in view and in range of `T_world_camera`."""
        viewpoints = ViewpointArray.from_pose(SE2Array.stack(self.object_poses).inverse() @ T_world_camera)
        is_in_range = (VIEWING_RANGE_M[0] < viewpoints.range_m) & (viewpoints.range_m < VIEWING_RANGE_M[1])
        indices = np.flatnonzero(is_in_range & (abs(viewpoints.bearing) < self.camera.half_fov))
        return [self._measure_viewpoint(self.object_classes[i], np.array(viewpoints)[:, i]) for i in indices.tolist()]

    def process_frame(self, sightings: Sequence[Sighting] | None = None) -> Estimate:
        """Give the stitcher one frame with `sightings`, by default those from the current pose."""
        self.time_s += 1 / RATE_HZ
        sightings = self.generate_sightings(self.pose) if sightings is None else sightings
        start_s = time.perf_counter()
        estimate = self.stitcher.update(self.time_s, self.odometer.T_odom_base, sightings, self.camera)
        self.update_duration_s = time.perf_counter() - start_s
        return estimate

    def follow_waypoints(self, waypoints: Iterable[SE2]) -> Iterator[Estimate]:
        """Move in straight lines through `waypoints`, and yield the estimate of each frame."""
        for waypoint in waypoints:
            for pose in interpolate_poses(self.pose, waypoint):
                self.odometer.advance(self.pose.inverse() @ pose)
                self.pose = pose
                yield self.process_frame()

    def _measure_viewpoint(self, object_class: ObjectClass, ground_truth: np.ndarray) -> Sighting:
        rng, symmetry = self._rng, object_class.symmetry
        log_range, bearing, azimuth = ground_truth + rng.normal(0, SIGHTING_SIGMAS)
        symmetry_rotation = 2 * np.pi * (rng.integers(symmetry) / symmetry if symmetry else rng.random())
        viewpoint = Viewpoint(log_range, bearing, wrap_angle(azimuth + symmetry_rotation))
        half_width = OBJECT_RADIUS_M / viewpoint.range_m
        extent = AngularExtent(bearing - half_width, bearing + half_width, viewpoint.range_m - OBJECT_RADIUS_M)
        return Sighting(object_class.name, viewpoint, np.diag(SIGHTING_SIGMAS**2), symmetry=symmetry, extent=extent)


def measure_update_p99_s(room_count: int, frame_count: int, seed: int) -> float:
    """Return the 99th percentile of the stitcher's frame time over `frame_count` frames in the last of the rooms."""
    run, centre = _map_rooms(room_count, np.random.default_rng([seed, 5]))
    estimates = run.follow_waypoints(_sample_waypoints(centre, np.random.default_rng([seed, 6])))
    return float(np.quantile([run.update_duration_s for _ in islice(estimates, frame_count)], 0.99))


def measure_memory_growth_pct(frame_count: int, seed: int) -> float:
    """Return the growth of resident memory from a tenth of `frame_count` frames to all. Call it in a new process."""
    rng = np.random.default_rng([seed, 7])
    run, centre = _map_rooms(1, rng)
    estimates, resident_page_counts = run.follow_waypoints(_sample_waypoints(centre, rng)), []
    for count in (frame_count // 10, frame_count - frame_count // 10):
        for _ in islice(estimates, count):
            pass
        resident_page_counts.append(int(Path("/proc/self/statm").read_text().split()[1]))
    return 100 * (resident_page_counts[1] / resident_page_counts[0] - 1)


def _map_rooms(room_count: int, rng: np.random.Generator) -> tuple[SyntheticRun, SE2]:
    """Map a grid of rooms, row by row in alternating directions. Return the run and the last room's centre."""
    centres = [
        SE2(ROOM_SPACING_M * (ROOMS_PER_ROW - 1 - column if row % 2 else column), ROOM_SPACING_M * row)
        for row, column in (divmod(index, ROOMS_PER_ROW) for index in range(room_count))
    ]
    poses = [
        centre @ SE2(yaw=2 * np.pi * index / OBJECTS_PER_ROOM) @ SE2(2.0, 0.0, rng.uniform(-3, 3))
        for centre in centres
        for index in range(OBJECTS_PER_ROOM)
    ]
    run = SyntheticRun([make_circular_class(f"object{index}") for index in range(len(poses))], poses, rng)
    for _ in run.follow_waypoints(centre @ SE2(yaw=yaw) for centre in centres for yaw in (0, 2, 4, 6, 8)):
        pass
    return run, centres[-1]


def _sample_waypoints(centre: SE2, rng: np.random.Generator) -> Iterator[SE2]:
    while True:
        yield centre @ SE2(*rng.uniform(-1, 1, 3) * [0.8, 0.8, np.pi])
