"""The `paper` suite: the first paper's method against ours, the second paper's experiments, and room recognition."""

from pathlib import Path

import numpy as np
from tqdm import tqdm

from stitch_ros.benchmarks.config import BenchmarkConfig, Metrics, sample_items
from stitch_ros.benchmarks.model_cache import get_cache_directory, prepare_models
from stitch_ros.benchmarks.papers import baseline
from stitch_ros.benchmarks.papers.closed_forms import solve_P, solve_R
from stitch_ros.benchmarks.papers.patterns import compute_equivariance_error, train_classifier
from stitch_ros.benchmarks.papers.rooms import simulate_rooms
from stitch_ros.benchmarks.papers.single_views import evaluate_manifold
from stitch_ros.benchmarks.timing import measure_durations_ms
from stitch_ros.errors import InputError
from stitch_ros.geometry.representation import compute_action, rho, to_latent
from stitch_ros.geometry.se2 import SE2, SE2Array
from stitch_ros.paper.fitting import fit_P, fit_R
from stitch_ros.paper.model import PaperModel
from stitch_ros.parallel import run_in_parallel
from stitch_ros.perception.library import load_model
from stitch_ros.simulation.scene import Shape
from stitch_ros.stitching.room_recognition import recognise_room
from stitch_ros.training.config import TrainingConfig
from stitch_ros.training.from_mesh import MeshTrainingJob, train_from_mesh
from stitch_ros.training.paper_trainer import STEP_COUNT

MIN_TRAINING_TIME_RATIO = 4.0  # The paper's training time over ours.
ROOM_COUNT, ROOM_OBJECT_COUNT = 20, 7
FIT_PROBLEM_COUNT, FIT_SAMPLE_COUNT, FIT_REPEAT_COUNT = 9, 200, 3


def measure_metrics(config: BenchmarkConfig) -> Metrics:
    """Return the metrics that `config` requests."""
    metrics: Metrics = {}
    if config.is_requested("paper_position_cm", "paper_over_ours"):
        shapes = config.list_shapes()
        jobs = [(config, shape) for shape in shapes[len(shapes) // 4 :: max(len(shapes) // 2, 1)]]
        paper_cm, our_cm = np.mean(list(run_in_parallel(_measure_single_view_errors_cm, jobs, "objects")), axis=0)
        metrics |= {"paper_position_cm": paper_cm, "paper_over_ours": paper_cm / our_cm}
    if config.is_requested("fit_speedup"):
        speedups = [_measure_fit_speedup(config.create_rng(1, index)) for index in range(FIT_PROBLEM_COUNT)]
        metrics["fit_speedup"] = float(np.median(speedups))
    for name, is_flattened in (("rotated_pct", False), ("flattened_pct", True)):
        if config.is_requested(name):
            seeds = config.create_rng(2).integers(2**31, size=config.select_size(9, 2)).tolist()
            runs = run_in_parallel(train_classifier, [("voting", is_flattened, seed) for seed in seeds], "patterns")
            metrics[name] = float(np.median([curves.novel_pct[-1] for curves in runs]))
    if config.is_requested("equivariance_error"):
        metrics["equivariance_error"] = compute_equivariance_error(config.seed)
    if config.is_requested("room_pct", "unknown_room_pct"):
        metrics |= _measure_room_recognition(config)
    return metrics


def _measure_single_view_errors_cm(config: BenchmarkConfig, shape: Shape) -> tuple[float, float]:
    """Return the paper's error and ours. One worker trains both in sequence, so that their times are comparable."""
    config_hash = MeshTrainingJob(shape, Path()).compute_config_hash()
    directory = get_cache_directory() / get_cache_directory(baseline).name / config_hash
    job = MeshTrainingJob(shape, directory / "ours", config=TrainingConfig(segmenter_step_count=10))
    if not (result := train_from_mesh(job)).metadata:
        raise InputError(result.error)
    step_count, our_time_s = int(1.2 * STEP_COUNT), result.metadata.metrics["train_s"]
    while True:
        paper_model = PaperModel.load(baseline.train_baseline(shape, directory, step_count))
        if (paper_time_s := paper_model.metadata.train_s) >= MIN_TRAINING_TIME_RATIO * our_time_s:
            break
        step_count = int(1.2 * paper_model.metadata.step_count * MIN_TRAINING_TIME_RATIO * our_time_s / paper_time_s)
    tqdm.write(f"{shape.class_name}: training took {paper_time_s:.0f} s for the paper and {our_time_s:.0f} s for ours")
    view_count = config.select_size(500, 100)
    return (
        evaluate_manifold(paper_model, shape, view_count, config.seed).position_cm,
        evaluate_manifold(load_model(job.model_path), shape, view_count, config.seed).position_cm,
    )


def _measure_fit_speedup(rng: np.random.Generator) -> float:
    """Return the time of Adam over that of the closed forms, for one R and one P on noisy latents.

    Adam stops within 1% of the closed forms' residual. Each time is the shortest of the same number of repeats.
    """
    T_k_l = SE2(*rng.uniform(-np.pi, np.pi, 3))
    start, end = (SE2Array(*rng.uniform(-2, 2, (3, FIT_SAMPLE_COUNT))) for _ in range(2))
    z_k, z_l, z_next = (
        to_latent(poses @ SE2Array(*rng.normal(0, 0.01, (3, FIT_SAMPLE_COUNT))))
        for poses in (T_k_l @ start, start, end)
    )
    actions = compute_action(T_k_l @ start, T_k_l @ end)
    R_error, P = solve_R(z_k, z_l)[1], solve_P(z_l, actions, z_next)
    P_error = ((z_next - (np.linalg.inv(P) @ rho(actions) @ P @ z_l[..., None])[..., 0]) ** 2).sum(axis=1).mean()
    durations_ms = measure_durations_ms(
        {
            "adam": lambda _: (
                fit_R(z_k, z_l, target_error=1.01 * R_error),
                fit_P(z_l, actions, z_next, target_error=1.01 * P_error),
            ),
            "closed": lambda _: (solve_R(z_k, z_l), solve_P(z_l, actions, z_next)),
        },
        FIT_REPEAT_COUNT,
    )
    return float(durations_ms["adam"].min() / durations_ms["closed"].min())


def _measure_room_recognition(config: BenchmarkConfig) -> Metrics:
    """Map half of the rooms, and recognise single views of all. Each half is two jobs."""
    shapes = sample_items(config.list_shapes(), ROOM_OBJECT_COUNT, config.create_rng(3))
    model_paths, room_count = prepare_models(shapes), config.select_size(ROOM_COUNT, 6)
    view_count = config.select_size(30, 10)
    jobs = [
        (shapes, model_paths, room_count // 2, view_count, index < 2, config.create_rng(4, index)) for index in range(4)
    ]
    rooms = [room for batch in run_in_parallel(simulate_rooms, jobs, "rooms") for room in batch]
    maps = {str(index): room.landmarks for index, room in enumerate(rooms[:room_count])}
    answers = [[recognise_room(sightings, maps).room for sightings in room.views] for room in rooms]
    correct_flags = [answer == name for name, room_answers in zip(maps, answers) for answer in room_answers]
    false_positive_flags = [answer in maps for room_answers in answers[room_count:] for answer in room_answers]
    return {
        "room_pct": 100 * float(np.mean(correct_flags)),
        "unknown_room_pct": 100 * float(np.mean(false_positive_flags)),
    }
