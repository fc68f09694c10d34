"""Collects goals of every type while a robot maps a building."""

from enum import StrEnum
from typing import NamedTuple

import cv2
import numpy as np

from stitch_ros.benchmarks.closed_loop import ClosedLoop
from stitch_ros.demo.building_drives import create_route_driver, drive_route
from stitch_ros.demo.goal_sampling import BUILDING_CLEARANCE_M, sample_pose_near_route
from stitch_ros.demo.routes import RouteDriver, RouteSegment
from stitch_ros.errors import InputError
from stitch_ros.geometry.se2 import SE2, wrap_angle
from stitch_ros.interfaces.robot_model import Velocity
from stitch_ros.sensors.snapshot import Snapshot
from stitch_ros.simulation.floor_plan import FloorPlan
from stitch_ros.simulation.simulator import Simulator
from stitch_ros.stitching.goals.commands import check_snapshot_view, save_place
from stitch_ros.stitching.stitcher import Stitcher

STANDSTILL_S = 1.0  # Before a place is saved.
SAVING_FRACTIONS = (0.05, 0.95)  # The part of the route along which the robot stops to save places.
DOCK_GAP_M = (0.15, 0.6)  # From the base's edge to the furniture ahead.
WALL_PROBE_HEIGHT_M, WALL_TOLERANCE_M = 2.0, 0.2  # An obstacle that is also there at this height is a wall.
DOCK_APPROACH_M = (0.6, 1.8)
RESIZE_FACTORS = (0.5, 0.75, 1.5, 2.0)
CROP_FRACTIONS = (0.8, 0.9, 0.95)
OTHER_VERTICAL_FOVS_DEG = (49.0, 70.0)


class GoalType(StrEnum):
    """How a goal was made."""

    PLACE = "place"
    SNAPSHOT = "snapshot"
    DOCK = "dock"  # A place close in front of furniture.
    IMAGE = "image"
    RESIZED = "resized"
    EDITED = "edited"  # Cropped, mirrored or from another lens.


class Exclusion(StrEnum):
    """Why a goal is not valid on the revisit, which is decided from the floor plan alone."""

    NONE = ""
    BLOCKED = "blocked"  # Moved furniture is within BUILDING_CLEARANCE_M of the base there.
    NO_FURNITURE = "no furniture"  # A dock is no longer within DOCK_GAP_M of anything ahead.


class BuildingGoal(NamedTuple):
    """A goal, which is the place `name` unless it has a `snapshot`. `refusal` is why it could not be saved."""

    type: GoalType
    name: str
    T_world_base: SE2
    snapshot: Snapshot | None = None
    refusal: str = ""
    exclusion: Exclusion = Exclusion.NONE


def map_building(
    loop: ClosedLoop, revisit_plan: FloorPlan, goal_count: int, rng: np.random.Generator
) -> tuple[list[BuildingGoal], list[SE2]]:
    """Drive the mapping route with `loop`, and save `goal_count` places or snapshots, and as many docks.

    Return those goals and the route's true poses. `rng` selects where the robot stops. A goal that `revisit_plan`
    excludes is returned too, and another is drawn from the rest of the route.
    """
    simulator, goals, route_poses = loop.simulator, list[BuildingGoal](), []
    with Simulator(simulator.scene, simulator.config) as rehearsal:
        frame_count = sum(1 for _ in drive_route(rehearsal, create_route_driver(rehearsal)))
    first_frame, last_frame = (round(fraction * frame_count) for fraction in SAVING_FRACTIONS)
    place_frames, dock_frames = (rng.integers(first_frame, last_frame, goal_count).tolist() for _ in range(2))

    def add_goal(goal_type: GoalType, frames: list[int], frame_index: int) -> None:
        goal = _save_goal(loop, goal_type, f"{goal_type} {len(goals)}")
        goals.append(goal._replace(exclusion=find_exclusion(goal, revisit_plan, simulator.config.radius_m)))
        frames.remove(min(frames))
        if goals[-1].exclusion:
            frames.append(int(rng.integers(frame_index, frame_count)))

    for frame_index, _ in enumerate(drive_route(simulator, create_route_driver(simulator))):
        loop.process_frame()
        route_poses.append(simulator.cart.T_world_base)
        if place_frames and frame_index >= min(place_frames):
            add_goal(GoalType.SNAPSHOT if len(place_frames) % 2 else GoalType.PLACE, place_frames, frame_index)
        elif dock_frames and frame_index >= min(dock_frames) and (dock := _sample_dock(simulator, rng)):
            start = simulator.cart.T_world_base
            _drive_straight(loop, dock)
            add_goal(GoalType.DOCK, dock_frames, frame_index)
            _drive_straight(loop, start)
    return goals, route_poses


def take_plain_images(
    simulator: Simulator, revisit_plan: FloorPlan, route_poses: list[SE2], goal_count: int, rng: np.random.Generator
) -> list[BuildingGoal]:
    """Return `goal_count` plain, resized and edited images each, from poses near `route_poses` that `rng` draws.

    An image that `revisit_plan` excludes is returned too, and another is drawn.
    """
    goals = list[BuildingGoal]()
    for goal_type in (GoalType.IMAGE, GoalType.RESIZED, GoalType.EDITED):
        index = 0
        while index < goal_count:
            pose = sample_pose_near_route(simulator, route_poses, rng)
            image, description = simulator.picture(pose).image, ""
            if goal_type is GoalType.RESIZED:
                factor = RESIZE_FACTORS[index % len(RESIZE_FACTORS)]
                interpolation = cv2.INTER_AREA if factor < 1 else cv2.INTER_LINEAR
                image, description = cv2.resize(image, None, None, factor, factor, interpolation), f" by {factor:g}"
            elif goal_type is GoalType.EDITED:
                image, description = _edit_image(simulator, pose, image, rng)
            goal = BuildingGoal(goal_type, f"{goal_type} {len(goals)}{description}", pose, Snapshot(image))
            goals.append(goal._replace(exclusion=find_exclusion(goal, revisit_plan, simulator.config.radius_m)))
            index += not goals[-1].exclusion
    return goals


def find_exclusion(goal: BuildingGoal, revisit_plan: FloorPlan, radius_m: float) -> Exclusion:
    """Return why `goal` is not valid for a base of `radius_m` in `revisit_plan`, if it is not."""
    if revisit_plan.get_clearance_m(goal.T_world_base.position) <= radius_m + BUILDING_CLEARANCE_M:
        return Exclusion.BLOCKED
    # The base rotates only to about the dock's heading, so anything ahead of its whole width counts.
    ahead = np.mgrid[0 : radius_m + DOCK_GAP_M[1] + 0.05 : 0.02, -radius_m:radius_m:0.02].reshape(2, -1).T
    if goal.type is GoalType.DOCK and revisit_plan.get_clearance_m(goal.T_world_base.apply(ahead)).min() > 0:
        return Exclusion.NO_FURNITURE
    return Exclusion.NONE


def _save_goal(loop: ClosedLoop, goal_type: GoalType, name: str) -> BuildingGoal:
    simulator, stitcher = loop.simulator, loop.stitcher
    assert isinstance(stitcher, Stitcher)
    for _ in range(round(STANDSTILL_S * simulator.config.rate_hz)):
        simulator.cart.set_command(Velocity())
        simulator.step()
        loop.process_frame()
    goal = BuildingGoal(goal_type, name, simulator.cart.T_world_base)
    try:
        if goal_type is GoalType.SNAPSHOT:
            stored_pose = check_snapshot_view(stitcher.get_goal_context())
            return goal._replace(snapshot=Snapshot(simulator.picture().image, None, simulator.camera, stored_pose))
        save_place(stitcher.get_goal_context(), name)
    except InputError as error:
        return goal._replace(refusal=str(error))
    return goal


def _sample_dock(simulator: Simulator, rng: np.random.Generator) -> SE2 | None:
    """Return a pose in front of furniture that the base can reach in a straight line, or None after one trial."""
    start, radius_m = simulator.cart.T_world_base, simulator.config.radius_m
    ray = SE2(start.x, start.y, rng.uniform(-np.pi, np.pi))
    distances_m = np.arange(0.0, DOCK_APPROACH_M[1] + DOCK_GAP_M[1] + radius_m, 0.01)
    clearances_m = simulator.floor_plan.get_clearance_m(ray.apply(np.outer(distances_m, [1.0, 0.0])))
    obstacle_m = distances_m[np.argmax(clearances_m == 0)]
    approach_m = obstacle_m - radius_m - rng.uniform(*DOCK_GAP_M)
    if not DOCK_APPROACH_M[0] <= approach_m <= DOCK_APPROACH_M[1]:
        return None
    wall_m = simulator.world.cast_rays(ray.position, WALL_PROBE_HEIGHT_M, np.array([ray.yaw]), 2 * obstacle_m)[0]
    if abs(wall_m - obstacle_m) < WALL_TOLERANCE_M:
        return None
    is_clear = clearances_m[distances_m <= approach_m].min() > radius_m + BUILDING_CLEARANCE_M
    return ray @ SE2(approach_m) if is_clear else None


def _drive_straight(loop: ClosedLoop, target: SE2) -> None:
    """Drive to the position of `target`, and rotate to about its heading."""
    simulator, base = loop.simulator, loop.simulator.cart
    loop.follow_route(RouteDriver([RouteSegment(np.linspace(base.T_world_base.position, target.position, 20))]))
    while abs(angle := wrap_angle(target.yaw - base.T_world_base.yaw)) > 0.1:
        base.set_command(Velocity(yaw=0.8 * np.sign(angle)))
        simulator.step()
        loop.process_frame()


def _edit_image(simulator: Simulator, pose: SE2, image: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, str]:
    size = np.array(image.shape[1::-1])
    match rng.integers(4):
        case 0:
            return cv2.flip(image, 1), ", mirrored"
        case 1:
            fov_deg = float(rng.choice(OTHER_VERTICAL_FOVS_DEG))
            with Simulator(simulator.scene, simulator.config.model_copy(update={"vertical_fov_deg": fov_deg})) as other:
                return other.picture(pose).image, f", {fov_deg:g} degree lens"
        case edit:
            fraction, position = float(rng.choice(CROP_FRACTIONS)), 0.5 if edit == 2 else rng.uniform(size=2)
            (width, height), (x, y) = np.round([fraction * size, position * (1 - fraction) * size]).astype(int)
            return cv2.resize(
                image[y : y + height, x : x + width], size.tolist()
            ), f", cropped to {fraction:g} at {x}, {y}"
