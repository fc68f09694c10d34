"""Scenes with a fixed route, so that mapping is measured independently of the planner."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from stitch_ros.benchmarks.closed_loop import ClosedLoop
from stitch_ros.benchmarks.layouts import ROW_SPACING_M, create_placement
from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.estimate import Estimate
from stitch_ros.simulation.scene import Scene, Shape

STEP_M = 0.5 / 15  # One frame at 0.5 m/s and 15 Hz.
ROW_DISTANCE_M, LOOP_RADIUS_M = 1.8, 1.9
INNER_RADIUS_M, OUTER_RADIUS_M = 0.8, 2.9
LAP_HEADING_OFFSETS_RAD = (-0.3, 0.6)


class Trajectory(NamedTuple):
    """A scene, and a closed route through it with one pose per frame, from the origin."""

    scene: Scene
    poses: list[SE2]


def make_row_trajectory(shapes: Sequence[Shape], rng: np.random.Generator) -> Trajectory:
    """Return `shapes` in a row, and a lap that always faces it, as in figure 7 of Stitching Manifolds."""
    length_m = ROW_SPACING_M * (len(shapes) - 1)
    objects = tuple(
        create_placement(shape, ROW_DISTANCE_M, ROW_SPACING_M * index, rng) for index, shape in enumerate(shapes)
    )
    offsets_m, angles = np.arange(0, length_m, STEP_M), np.arange(0, np.pi, STEP_M / ROW_DISTANCE_M)
    ys = np.concatenate([offsets_m, np.full(len(angles), length_m), length_m - offsets_m, np.zeros(len(angles))])
    yaws = -np.concatenate([np.zeros(len(offsets_m)), angles, np.full(len(offsets_m), np.pi), np.pi + angles])
    poses = [SE2(ROW_DISTANCE_M, y, yaw) @ SE2(-ROW_DISTANCE_M) for y, yaw in zip(ys, yaws)]
    return Trajectory(Scene(objects=objects), poses)


def make_room_trajectory(shapes: Sequence[Shape], rng: np.random.Generator) -> Trajectory:
    """Return a third of `shapes` inside a circle and the rest outside, and two laps: facing outward, then inward."""
    centre, inner_count = SE2(0.0, LOOP_RADIUS_M), len(shapes) // 3
    objects = []
    for index, shape in enumerate(shapes):
        is_inner = index < inner_count
        ring_count, radius_m = (
            (inner_count, INNER_RADIUS_M) if is_inner else (len(shapes) - inner_count, OUTER_RADIUS_M)
        )
        angle = 2 * np.pi * (index + rng.uniform(-0.1, 0.1)) / ring_count
        x, y, _ = centre @ SE2(yaw=angle) @ SE2(radius_m + rng.uniform(-0.15, 0.15))
        objects.append(create_placement(shape, x, y, rng))
    angles = np.arange(0, 2 * np.pi, STEP_M / LOOP_RADIUS_M)
    ramps = np.clip(np.minimum(angles, 2 * np.pi - angles) / 0.3, 0, 1)  # Keeps the heading continuous between laps.
    poses = [
        centre @ SE2(yaw=angle) @ SE2(0.0, -LOOP_RADIUS_M, heading_offset * ramp)
        for heading_offset in LAP_HEADING_OFFSETS_RAD
        for angle, ramp in zip(angles, ramps)
    ]
    return Trajectory(Scene(objects=tuple(objects)), poses)


def follow_poses(loop: ClosedLoop, poses: Iterable[SE2]) -> Iterator[Estimate]:
    """Move the simulated base of `loop` through `poses`, one per frame, and yield each frame's estimate."""
    for pose in poses:
        loop.simulator.carry(pose)
        yield loop.process_frame()
