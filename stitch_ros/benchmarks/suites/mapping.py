"""The `map` suite: the stitcher's accuracy, covariance and recovery, and the cost of a large map or a long run."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stitch_ros.benchmarks.closed_loop import ClosedLoop
from stitch_ros.benchmarks.config import BenchmarkConfig, Metrics, Samples, pool_samples, sample_items
from stitch_ros.benchmarks.coverage import compute_coverage_gap_pct
from stitch_ros.benchmarks.datasets.mrclam import load_log, replay_log
from stitch_ros.benchmarks.datasets.synthetic import measure_memory_growth_pct, measure_update_p99_s
from stitch_ros.benchmarks.map_trials import MapTrials
from stitch_ros.benchmarks.model_cache import prepare_models
from stitch_ros.benchmarks.model_frame import fit_model_frame
from stitch_ros.benchmarks.timing import run_in_new_process
from stitch_ros.benchmarks.trajectories import make_room_trajectory, make_row_trajectory
from stitch_ros.geometry.se2 import SE2
from stitch_ros.parallel import run_in_parallel
from stitch_ros.perception.library import load_model
from stitch_ros.simulation.config import SimulatorConfig
from stitch_ros.simulation.scene import Shape
from stitch_ros.simulation.simulator import Simulator

MRCLAM_METRICS = ("mrclam_pose_cm", "mrclam_map_cm")
UNRENDERED_METRICS = ("update_1000_over_10", "memory_growth_pct", *MRCLAM_METRICS)
ROOM_OBJECT_COUNT, ROW_OBJECT_COUNT = 12, 9
# The first room and the first row get every trial. Coverage and chaining also use the other scenes, because the error
# of one map is a single random sample, which all of its poses share.
PRIMARY_SCENE_INDICES = (0, 1)
ROW_INDICES, ROOM_INDICES = (1, 2, 3, 4, 5), (0, 6, 7, 8, 9)


class TrainedObject(NamedTuple):
    """An object, its model file, and the model's frame."""

    shape: Shape
    model_path: Path
    T_mesh_model: SE2


def measure_metrics(config: BenchmarkConfig) -> Metrics:
    """Return the metrics that `config` requests."""
    metrics = {} if config.only_metric in UNRENDERED_METRICS else _measure_rendered_metrics(config)
    if config.is_requested("update_1000_over_10"):
        small_s, large_s = (
            measure_update_p99_s(count, config.select_size(3000, 1000), config.seed) for count in (1, 100)
        )
        metrics["update_1000_over_10"] = large_s / small_s
    if config.is_requested("memory_growth_pct"):
        # In this process, the memory of torch and MuJoCo would hide the growth.
        frame_count = config.select_size(100_000, 10_000)
        metrics["memory_growth_pct"] = run_in_new_process(measure_memory_growth_pct, frame_count, config.seed)
    if config.is_requested(*MRCLAM_METRICS) and (directory := config.find_data_directory("mrclam")):
        metrics |= replay_log(load_log(directory))
    return metrics


def run_scene_trials(config: BenchmarkConfig, objects: Sequence[TrainedObject], scene_index: int) -> Samples:
    """Map the scene `scene_index`, made from some of `objects`, and return the samples of its trials."""
    rng, is_room = config.create_rng(scene_index), scene_index in ROOM_INDICES
    shapes, paths, T_mesh_models = zip(*sample_items(objects, ROOM_OBJECT_COUNT if is_room else ROW_OBJECT_COUNT, rng))
    scene, route = (make_room_trajectory if is_room else make_row_trajectory)(shapes, rng)
    is_primary = scene_index in PRIMARY_SCENE_INDICES
    with Simulator(scene, SimulatorConfig(seed=int(rng.integers(2**31)))) as simulator:
        trials = MapTrials(ClosedLoop(simulator, [load_model(path) for path in paths]), route, T_mesh_models, rng)
        samples: Samples = {"map": [trials.compute_map_error_m()], "chain": [trials.compute_chain_error_m()]}
        if config.is_requested("coverage_gap_pct") or (is_primary and config.is_requested("pose_rmse_cm")):
            rmse_m, coverage = trials.run_tracking_trial()
            samples["pose"], samples["coverage"] = [rmse_m], list(coverage)
        if is_primary and config.is_requested("rollout400_cm"):
            samples["rollout"] = [trials.run_rollout_trial() for _ in range(config.select_size(50, 10))]
        if is_primary and config.is_requested("relocalise_frames"):
            samples["kidnap"] = [trials.run_kidnap_trial() for _ in range(config.select_size(50, 10))]
        if is_primary and config.is_requested("moved_repaired_pct"):
            samples["repair"] = list(trials.run_repair_trials(config.select_size(20, 1)))
        return samples


def align_object(shape: Shape, model_path: Path) -> TrainedObject:
    """Return `shape` with the frame of its model in `model_path`."""
    return TrainedObject(shape, model_path, fit_model_frame(load_model(model_path), shape))


def _measure_rendered_metrics(config: BenchmarkConfig) -> Metrics:
    shapes, indices = config.list_shapes(), set(PRIMARY_SCENE_INDICES)
    objects = list(run_in_parallel(align_object, list(zip(shapes, prepare_models(shapes))), "model frames"))
    if not config.quick and config.is_requested("chain_over_joint", "coverage_gap_pct"):
        indices.update(ROW_INDICES, ROOM_INDICES if config.is_requested("coverage_gap_pct") else ())
    jobs = [(config, objects, index) for index in sorted(indices)]
    scenes = dict(zip(sorted(indices), run_in_parallel(run_scene_trials, jobs, "scenes"), strict=True))
    primary = [scenes[index] for index in PRIMARY_SCENE_INDICES]
    rows = [scenes[index] for index in ROW_INDICES if index in scenes]
    coverage = pool_samples(list(scenes.values()), "coverage")
    return {
        "map_rmse_cm": 100 * max(pool_samples(primary, "map")),
        "chain_over_joint": float(np.mean(pool_samples(rows, "chain")) / np.mean(pool_samples(rows, "map"))),
        "pose_rmse_cm": 100 * max(pool_samples(primary, "pose")),
        "rollout400_cm": 100 * float(np.median(pool_samples(primary, "rollout"))),
        "coverage_gap_pct": compute_coverage_gap_pct([bool(is_covered) for is_covered in coverage]),
        "relocalise_frames": float(np.quantile(pool_samples(primary, "kidnap"), 0.95, method="higher")),
        "moved_repaired_pct": 100 * float(np.mean(pool_samples(primary, "repair"))),
    }
