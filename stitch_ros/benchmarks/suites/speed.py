"""The `speed` suite: accuracy and time against AprilTags, and the time and memory of each way to run the package."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from tqdm import tqdm

from stitch_ros.benchmarks.bag_speed import COLMAP_METRICS, measure_bag_mapping
from stitch_ros.benchmarks.baselines.apriltag import TagDetector, create_detectors, locate_cubes, write_tag_cube
from stitch_ros.benchmarks.building_runs import list_worlds
from stitch_ros.benchmarks.building_speed import compare_with_tagged_building
from stitch_ros.benchmarks.config import BenchmarkConfig, Metrics, sample_items
from stitch_ros.benchmarks.layouts import create_placement
from stitch_ros.benchmarks.map_scaling import measure_frame_time_ratio
from stitch_ros.benchmarks.model_cache import prepare_models
from stitch_ros.benchmarks.tag_trials import (
    OURS,
    OURS_WITHOUT_MASKS,
    compare_with_tags,
    compute_unoccluded_errors_m,
    draw_comparison,
)
from stitch_ros.benchmarks.targets import select_worst_metrics
from stitch_ros.benchmarks.timing import measure_durations_ms
from stitch_ros.extras import require_extra
from stitch_ros.geometry.camera import Camera
from stitch_ros.geometry.se2 import SE2
from stitch_ros.parallel import run_in_parallel
from stitch_ros.perception.encoder import Encoder
from stitch_ros.perception.histogram import LEVEL_COUNT
from stitch_ros.perception.library import load_model
from stitch_ros.perception.model import ObjectModel
from stitch_ros.simulation.scene import Shape
from stitch_ros.simulation.textures import RoomTextures
from stitch_ros.simulation.world import World

VGA_CAMERA = Camera.from_fov(640, 480)
ACCURACY_METRICS = ("tags_over_ours", "tags_over_ours_p95", "tags_over_ours_own_masks")
OBJECT_METRICS = (*ACCURACY_METRICS, "tags_over_ours_time", "object_ms", "library_100_over_10", "objects_6_over_1")
FRAME_COUNT = 90
THREE_POSITIONS = ((2.0, -0.75), (2.0, 0.0), (2.0, 0.75))
SIX_POSITIONS = ((2.5, 0.3), (2.5, -0.3), (2.4, 0.9), (2.4, -0.9), (2.3, 1.4), (2.3, -1.4))
_CHANNEL_ORDERS = ([0, 1, 2], [1, 2, 0], [2, 0, 1], [0, 2, 1], [2, 1, 0], [1, 0, 2])


def measure_metrics(config: BenchmarkConfig) -> Metrics:
    """Return the metrics that `config` requests."""
    worlds, metrics = list_worlds(config), dict[str, float]()
    if config.is_requested("tagged_over_ours", "tagged_over_ours_time"):
        results = run_in_parallel(compare_with_tagged_building, [(world, config) for world in worlds], "tags")
        metrics |= select_worst_metrics("speed", list(results))
    if config.is_requested("bag_speedup", *COLMAP_METRICS):
        metrics |= select_worst_metrics("speed", [measure_bag_mapping(world, config) for world in worlds])
    if config.is_requested("frame_10x_over_1x") and (config.only_metric or not config.quick):
        jobs = [(world, config.seed) for world in worlds]
        metrics["frame_10x_over_1x"] = max(run_in_parallel(measure_frame_time_ratio, jobs, "large maps"))
    if config.is_requested("latency_p99_ms", "robot_memory_mb"):
        metrics |= _measure_over_dds(config)
    if config.is_requested(*OBJECT_METRICS):
        metrics |= _measure_objects(config)
    return metrics


def _measure_objects(config: BenchmarkConfig) -> Metrics:
    shapes = config.list_shapes()
    shapes = sample_items(shapes, len(shapes), config.create_rng())
    model_paths = prepare_models(shapes)
    models = [load_model(path) for path in model_paths[:10]]
    metrics: Metrics = {}
    durations_ms: dict[str, float] = {}
    with TemporaryDirectory() as temp_directory:
        directory = Path(temp_directory)
        if config.is_requested("tags_over_ours_time"):
            durations_ms = _measure_method_durations_ms(config, shapes, models, directory)
            metrics["tags_over_ours_time"] = _get_best_tag_value(durations_ms) / durations_ms[OURS]
        if config.is_requested("object_ms", "library_100_over_10"):
            metrics |= _measure_library_scaling(config, shapes, models)
        if config.is_requested("objects_6_over_1"):
            metrics["objects_6_over_1"] = _measure_object_scaling(config, shapes, models)
    if config.is_requested(*ACCURACY_METRICS):
        metrics |= _measure_accuracy(config, shapes, model_paths, durations_ms)
    return metrics


def _get_best_tag_value(values_by_method: Mapping[str, float]) -> float:
    return min(value for method, value in values_by_method.items() if method not in (OURS, OURS_WITHOUT_MASKS))


def _measure_accuracy(
    config: BenchmarkConfig, shapes: Sequence[Shape], model_paths: Sequence[Path], durations_ms: Mapping[str, float]
) -> Metrics:
    jobs = [
        (shape, model_paths[index], model_paths, config.select_size(160, 40), config.create_rng(2, index))
        for index, shape in enumerate(shapes[: config.select_size(None, 2)])
    ]
    comparisons = list(run_in_parallel(compare_with_tags, jobs, "objects"))
    medians_m, p95s_m = (compute_unoccluded_errors_m(comparisons, quantile) for quantile in (0.5, 0.95))
    for method, median_m in medians_m.items():
        duration = f", {durations_ms[method]:.1f} ms" if durations_ms else ""
        tqdm.write(f"{method}: median {100 * median_m:.2f} cm, 95th percentile {100 * p95s_m[method]:.2f} cm{duration}")
    if config.plot_directory and durations_ms:
        draw_comparison(comparisons, durations_ms, config.plot_directory / "tags.png")
    return {
        "tags_over_ours": _get_best_tag_value(medians_m) / medians_m[OURS],
        "tags_over_ours_p95": _get_best_tag_value(p95s_m) / p95s_m[OURS],
        "tags_over_ours_own_masks": _get_best_tag_value(medians_m) / medians_m[OURS_WITHOUT_MASKS],
    }


def _render_frames(
    config: BenchmarkConfig,
    shapes: Sequence[Shape],
    camera: Camera,
    positions: Sequence[tuple[float, float]] = THREE_POSITIONS,
) -> list[tuple[np.ndarray, np.ndarray, SE2]]:
    """Return the images, masks and poses of a camera that oscillates in front of the first `shapes` at `positions`."""
    rng = config.create_rng(1)
    objects = [create_placement(shape, x, y, rng) for shape, (x, y) in zip(shapes, positions)]
    phases = np.linspace(0, 2 * np.pi, FRAME_COUNT, endpoint=False)
    poses = [SE2(0.25 * np.sin(phase), 0.1 * np.sin(2 * phase), 0.05 * np.sin(phase)) for phase in phases]
    with World(objects, camera, textures=RoomTextures.sample_random((-1, -2, 3, 2), rng)) as world:
        return [(*world.render(pose), pose) for pose in poses]


def _measure_median_durations_ms(functions: Mapping[str, Callable[[int], object]]) -> dict[str, float]:
    return {name: float(np.median(values)) for name, values in measure_durations_ms(functions, FRAME_COUNT).items()}


def _measure_method_durations_ms(
    config: BenchmarkConfig, shapes: Sequence[Shape], models: Sequence[ObjectModel], directory: Path
) -> dict[str, float]:
    """Return each method's median time from an image of three objects or three tag cubes to their poses."""
    object_frames, encoder = _render_frames(config, shapes, VGA_CAMERA), Encoder(models)
    cube_frames = _render_frames(config, [write_tag_cube(index, directory) for index in range(3)], VGA_CAMERA)

    def process_cube_frame(detector: TagDetector, index: int) -> object:
        return locate_cubes(detector, cube_frames[index][0], VGA_CAMERA)

    return _measure_median_durations_ms(
        {
            OURS: lambda index: encoder.encode(*object_frames[index][:2], VGA_CAMERA),
            OURS_WITHOUT_MASKS: lambda index: encoder.encode(object_frames[index][0], None, VGA_CAMERA, video=True),
            **{name: partial(process_cube_frame, detector) for name, detector in create_detectors().items()},
        }
    )


def _measure_library_scaling(
    config: BenchmarkConfig, shapes: Sequence[Shape], models: Sequence[ObjectModel]
) -> Metrics:
    camera = Camera.from_fov()
    frames, small_encoder = _render_frames(config, shapes, camera), Encoder(models)
    large_encoder = Encoder(
        [_recolour_model(models[index % len(models)], index // len(models)) for index in range(100)]
    )
    durations_ms = _measure_median_durations_ms(
        {
            "small": lambda index: small_encoder.encode(*frames[index][:2], camera),
            "large": lambda index: large_encoder.encode(*frames[index][:2], camera),
        }
    )
    return {
        "object_ms": durations_ms["small"] / len(THREE_POSITIONS),
        "library_100_over_10": durations_ms["large"] / durations_ms["small"],
    }


def _measure_object_scaling(config: BenchmarkConfig, shapes: Sequence[Shape], models: Sequence[ObjectModel]) -> float:
    """Return the mean frame time without masks for six trained objects in view, over that for one."""

    def create_frame_function(object_count: int) -> Callable[[int], object]:
        frames = _render_frames(config, shapes, VGA_CAMERA, SIX_POSITIONS[:object_count])
        encoder = Encoder(models[:object_count])
        return lambda index: encoder.encode(frames[index][0], None, VGA_CAMERA, video=True)

    durations_ms = measure_durations_ms({"one": create_frame_function(1), "six": create_frame_function(6)}, FRAME_COUNT)
    return float(durations_ms["six"].mean() / durations_ms["one"].mean())


def _recolour_model(model: ObjectModel, variant: int) -> ObjectModel:
    """Return `model` with other colours in its histogram and decoder, as another class. `variant` 0 is `model`."""
    if not variant:
        return model
    dimming, order_index = divmod(variant, len(_CHANNEL_ORDERS))
    order, log_probabilities = _CHANNEL_ORDERS[order_index], model.colour_log_probabilities
    histograms = log_probabilities.reshape(-1, *[LEVEL_COUNT] * 3).transpose(0, *np.add(order, 1))
    pixels = model.decoder.pixels.reshape(-1, 4)[:, [*order, 3]] * np.array([1 - dimming / 3, 1, 1, 1], np.float32)
    return replace(
        model,
        metadata=model.metadata.model_copy(update={"kind": replace(model.kind, name=f"{model.kind.name} {variant}")}),
        colour_log_probabilities=np.roll(histograms, -dimming, axis=1).reshape(log_probabilities.shape),
        decoder=replace(model.decoder, pixels=pixels.reshape(model.decoder.pixels.shape)),
    )


def _measure_over_dds(config: BenchmarkConfig) -> Metrics:
    require_extra("rclpy")
    from stitch_ros.benchmarks.latency import measure_building_nodes  # No other metric imports rclpy.

    return measure_building_nodes(list_worlds(config)[0], config.seed, config.select_size(900, 150))
