"""The `goals` suite: closed-loop drives to places and images in a building that has changed since it was mapped."""

import math
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from stitch_ros.benchmarks.building_goals import BuildingGoal, Exclusion, GoalType, map_building, take_plain_images
from stitch_ros.benchmarks.building_runs import list_worlds
from stitch_ros.benchmarks.closed_loop import ClosedLoop
from stitch_ros.benchmarks.config import BenchmarkConfig, Metrics
from stitch_ros.benchmarks.targets import select_worst_metrics
from stitch_ros.demo.building_drives import create_building_config
from stitch_ros.demo.goal_metrics import GoalRun
from stitch_ros.demo.goal_sampling import SampledGoal
from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.goal_request import GoalRequest
from stitch_ros.parallel import run_in_parallel
from stitch_ros.perception.keypoints.extractor import KeypointConfig
from stitch_ros.planning.status import TaskPhase
from stitch_ros.simulation.config import BaseLimits, SimulatorConfig
from stitch_ros.simulation.scene import load_scene
from stitch_ros.simulation.simulator import Simulator
from stitch_ros.stitching.map_store import MapStore
from stitch_ros.stitching.mapping.map_file import load_map
from stitch_ros.stitching.stitcher import Stitcher

REACHED_CM, REACHED_DEG = 2.0, 1.0
FALSE_REACHED_CM, FALSE_REACHED_DEG = 5.0, 3.0
BASE_LIMITS = BaseLimits(min_speed_m_s=0.01, min_turn_rad_s=0.01, max_reverse_m=0.15)
MAX_SPEED_M_S, MAX_TURN_RAD_S = 0.4, 1.0
GOAL_COUNT, QUICK_GOAL_COUNT = 100, 2  # Of each type; the first is divided among all sessions.
MIN_GOAL_DISTANCE_M = 1.0  # Each goal is the nearest one beyond this, which keeps the suite short.
GOAL_TIMEOUT_S = 240.0  # A blocked passage may leave only the way round the whole building.
START_MARGIN_M = 0.3  # Beyond the robot's radius.
CONDITIONS = ((True, False), (False, True), (True, True), (False, False))  # `has_scan` and `is_miscalibrated`.


class Session(NamedTuple):
    """One mapping drive and one revisit."""

    world: str
    seed: int
    has_scan: bool
    is_miscalibrated: bool

    def create_simulator(self, visit_index: int) -> Simulator:
        """Return the simulator of the mapping drive if `visit_index` is 0, and of a revisit otherwise."""
        values = create_building_config(self.seed, visit_index, self.is_miscalibrated).model_dump()
        values |= {"scan": self.has_scan, "base_limits": BASE_LIMITS}
        values |= {"max_speed_m_s": MAX_SPEED_M_S, "max_turn_rad_s": MAX_TURN_RAD_S}
        return Simulator(load_scene(self.world), SimulatorConfig(**values))


class GoalResult(NamedTuple):
    """The drive to one goal."""

    type: GoalType
    is_saved: bool  # False if saving the place or snapshot was refused.
    exclusion: Exclusion
    run: GoalRun
    collision_count: int


def measure_metrics(config: BenchmarkConfig) -> Metrics:
    """Return the worst value of each metric over the worlds of `config`, or those of the built-in apartment."""
    worlds = list_worlds(config)
    sessions = create_sessions(worlds, config.seed)
    goal_count = math.ceil(GOAL_COUNT / len(sessions))
    if config.quick:
        sessions, goal_count = sessions[: len(worlds)], QUICK_GOAL_COUNT
    results: dict[str, list[GoalResult]] = {world: [] for world in worlds}
    jobs = [(session, goal_count) for session in sessions]
    for session, session_results in zip(sessions, run_in_parallel(run_session, jobs, "sessions")):
        results[session.world] += session_results
    for world in worlds:
        tqdm.write(f"{world}: {describe_results(results[world])}")
    return select_worst_metrics("goals", [summarise_results(results[world]) for world in worlds])


def create_sessions(worlds: Sequence[str], seed: int) -> list[Session]:
    """Return the sessions of `seed`. Half of those in each of `worlds` have a scan, and half are miscalibrated."""
    repeat_count = 2 if len(worlds) > 1 else len(CONDITIONS)
    return [
        Session(world, len(CONDITIONS) * seed + repeat, *CONDITIONS[(2 * (seed + index) + repeat) % len(CONDITIONS)])
        for repeat in range(repeat_count)
        for index, world in enumerate(worlds)
    ]


def run_session(session: Session, goal_count: int) -> list[GoalResult]:
    """Map the building of `session`, and drive to `goal_count` goals of each type on a revisit."""
    with TemporaryDirectory() as temp_directory:
        map_path = Path(temp_directory, "map.safetensors")
        return drive_to_goals(session, map_path, *prepare_goals(session, goal_count, map_path))


def prepare_goals(session: Session, goal_count: int, map_path: Path) -> tuple[list[BuildingGoal], list[SE2]]:
    """Save the map of `session` to `map_path`. Return `goal_count` goals of each type, and the route's true poses."""
    rng = np.random.default_rng([session.seed, 6])
    with session.create_simulator(1) as simulator:
        revisit_plan = simulator.floor_plan
    with session.create_simulator(0) as simulator:
        loop = ClosedLoop(simulator, [], KeypointConfig())
        goals, route_poses = map_building(loop, revisit_plan, goal_count, rng)
        assert isinstance(loop.stitcher, Stitcher)
        loop.stitcher.finish_mapping()
        MapStore(map_path).save(loop.stitcher.map)
        return goals + take_plain_images(simulator, revisit_plan, route_poses, goal_count, rng), route_poses


def drive_to_goals(
    session: Session, map_path: Path, goals: list[BuildingGoal], route_poses: list[SE2]
) -> list[GoalResult]:
    """Start unlocalised on one of `route_poses` with the map at `map_path`, and send each of `goals`.

    The robot starts each drive where the previous one has ended, even if it is lost there.
    """
    results, rng, remaining = [], np.random.default_rng([session.seed, 7]), list(goals)
    with session.create_simulator(1) as simulator:
        base, loop = simulator.cart, ClosedLoop(simulator, [], KeypointConfig())
        assert isinstance(loop.stitcher, Stitcher)
        loop.stitcher.set_map(load_map(map_path))
        min_clearance_m = simulator.config.radius_m + START_MARGIN_M
        start_poses = [
            pose for pose in route_poses if simulator.floor_plan.get_clearance_m(pose.position) > min_clearance_m
        ]
        simulator.carry(start_poses[rng.integers(len(start_poses))])
        while remaining:
            distances_m = np.array([goal.T_world_base.distance_to(base.T_world_base) for goal in remaining])
            goal = remaining.pop(int(np.where(distances_m < MIN_GOAL_DISTANCE_M, np.inf, distances_m).argmin()))
            collision_count = base.collision_count
            run = _drive_to_goal(loop, goal)
            collision_count = base.collision_count - collision_count
            results.append(GoalResult(goal.type, not goal.refusal, goal.exclusion, run, collision_count))
            if collision_count or (_is_false_reached(run) if goal.type is GoalType.EDITED else not _is_reached(run)):
                notes = f", {goal.exclusion}" * bool(goal.exclusion) + ", collision" * bool(collision_count)
                tqdm.write(f"{session.world}, seed {session.seed}, {goal.name}{notes}: {goal.refusal or run}")
    return results


def summarise_results(results: Sequence[GoalResult]) -> Metrics:
    """Return the suite's metrics over `results`.

    A goal that is refused or failed counts against its rate, and with the distance at which the robot ends. An
    excluded goal counts only towards false arrivals and collisions.
    """

    def select_results(*goal_types: GoalType) -> list[GoalResult]:
        return [result for result in results if result.type in goal_types and not result.exclusion]

    def compute_reached_pct(*goal_types: GoalType) -> float:
        return 100 * float(np.mean([_is_reached(item.run) for item in select_results(*goal_types) if item.is_saved]))

    def compute_error_cm(percentile: float, *goal_types: GoalType) -> float:
        return float(np.percentile([item.run.final_cm for item in select_results(*goal_types)] or [np.nan], percentile))

    route_types = GoalType.PLACE, GoalType.SNAPSHOT
    return {
        "place_reached_pct": compute_reached_pct(*route_types, GoalType.DOCK),
        "place_accepted_pct": 100 * float(np.mean([item.is_saved for item in select_results(*route_types)])),
        "image_reached_pct": compute_reached_pct(GoalType.IMAGE),
        "final_cm": compute_error_cm(50, *route_types, GoalType.IMAGE),
        "dock_p95_cm": compute_error_cm(95, GoalType.DOCK),
        "false_reached": sum(_is_false_reached(item.run) for item in results),
        "resized_reached_pct": compute_reached_pct(GoalType.RESIZED),
        "collisions": sum(item.collision_count for item in results),
    }


def describe_results(results: Sequence[GoalResult]) -> str:
    """Return how many of `results` were reached, for each type and each exclusion, and how many were not saved."""
    groups: dict[str, list[bool]] = {}
    for item in sorted(results, key=lambda item: (item.exclusion, item.type)):
        name = f"{item.type} (excluded: {item.exclusion})" if item.exclusion else item.type
        groups.setdefault(name, []).append(_is_reached(item.run))
    counts = ", ".join(f"{name} {sum(flags)} of {len(flags)}" for name, flags in groups.items())
    return f"reached {counts}; {sum(not item.is_saved for item in results)} refused when saved"


def _drive_to_goal(loop: ClosedLoop, goal: BuildingGoal) -> GoalRun:
    if goal.snapshot:
        loop.set_snapshot_goal(goal.snapshot)
    else:
        loop.set_goal(GoalRequest(name=goal.name))
    status, driven_m = loop.run_task(GOAL_TIMEOUT_S)
    return GoalRun.from_final_pose(
        SampledGoal(goal.T_world_base, 0.0), status, loop.simulator.cart.T_world_base, driven_m
    )


def _is_reached(run: GoalRun) -> bool:
    return run.outcome == TaskPhase.REACHED and run.final_cm <= REACHED_CM and run.final_deg <= REACHED_DEG


def _is_false_reached(run: GoalRun) -> bool:
    return run.outcome == TaskPhase.REACHED and (run.final_cm > FALSE_REACHED_CM or run.final_deg > FALSE_REACHED_DEG)
