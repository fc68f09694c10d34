"""The `navigation` suite: random scenes, each explored autonomously, and then goal images."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stitch_ros.benchmarks.closed_loop import ClosedLoop
from stitch_ros.benchmarks.config import BenchmarkConfig, Metrics, sample_items
from stitch_ros.benchmarks.layouts import create_random_scene
from stitch_ros.benchmarks.model_cache import prepare_models
from stitch_ros.demo.goal_metrics import GoalRun, summarise_goal_runs
from stitch_ros.interfaces.robot_model import DriveType
from stitch_ros.parallel import run_in_parallel
from stitch_ros.perception.library import load_model
from stitch_ros.simulation.config import SimulatorConfig
from stitch_ros.simulation.scene import Shape
from stitch_ros.simulation.simulator import Simulator

MAPPED_TOLERANCE_M = 0.3


class SceneResult(NamedTuple):
    """The outcome of exploration and of the goals in one scene."""

    mapped_flags: list[bool]  # One per object.
    goal_runs: list[GoalRun]
    collision_count: int


def measure_metrics(config: BenchmarkConfig) -> Metrics:
    """Return the suite's metrics for the objects and the seed of `config`."""
    shapes = config.list_shapes()
    model_paths = prepare_models(shapes)
    jobs = [(config, shapes, model_paths, index) for index in range(config.select_size(20, 2))]
    results = list(run_in_parallel(run_scene, jobs, "scenes"))
    return {
        **summarise_goal_runs([run for result in results for run in result.goal_runs]),
        "mapped_pct": 100 * float(np.mean([flag for result in results for flag in result.mapped_flags])),
        "collisions": sum(result.collision_count for result in results),
    }


def run_scene(
    config: BenchmarkConfig, shapes: Sequence[Shape], model_paths: Sequence[Path], scene_index: int
) -> SceneResult:
    """Explore the scene `scene_index`, made from some of `shapes`, and drive to goals with the models `model_paths`."""
    rng = config.create_rng(scene_index)
    object_count = 3 + scene_index // 2 % 10  # Each size from 3 to 12, once with each drive.
    scene = create_random_scene(sample_items(shapes, object_count, rng), rng)
    drive: DriveType = "differential" if scene_index % 2 else "holonomic"
    with Simulator(scene, SimulatorConfig(drive=drive, seed=int(rng.integers(2**31)))) as simulator:
        loop = ClosedLoop(simulator, [load_model(path) for path in model_paths])
        loop.explore_scene()
        landmarks = loop.stitcher.landmarks
        mapped_flags = [
            any(landmark.pose.distance_to(pose) < MAPPED_TOLERANCE_M for landmark in landmarks.get_by_class(name))
            for name, pose in zip(simulator.world.class_names, simulator.world.poses)
        ]
        goal_runs = loop.run_random_goals(config.select_size(10, 5), rng, f"scene {scene_index}, {drive}")
        return SceneResult(mapped_flags, goal_runs, simulator.cart.collision_count)
