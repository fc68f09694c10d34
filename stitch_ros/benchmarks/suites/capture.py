"""The `capture` suite: keypoint models from one drive past an object, and from real photographs."""

import json
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from stitch_ros.bags.offline_localisation import POSES_FILE_NAME
from stitch_ros.bags.offline_object_localisation import locate_photographs
from stitch_ros.benchmarks.arcs import ObjectView, record_arc, render_test_views
from stitch_ros.benchmarks.building_runs import list_worlds
from stitch_ros.benchmarks.config import BenchmarkConfig, Metrics, Samples, pool_samples, sample_items
from stitch_ros.benchmarks.model_frame import fit_latent_frame
from stitch_ros.errors import InputError
from stitch_ros.extras import has_extra
from stitch_ros.geometry.se3 import compute_rotation_angle
from stitch_ros.parallel import run_in_parallel
from stitch_ros.perception.encoder import Encoder
from stitch_ros.perception.library import load_library, load_named_keypoint_model
from stitch_ros.sensors.transforms_file import T_OPENGL_OPTICAL, Photograph, read_transforms_file
from stitch_ros.simulation.scene import APARTMENT, Shape
from stitch_ros.training.bag_job import BagTrainingJob
from stitch_ros.training.from_bag import train_from_bag
from stitch_ros.training.keypoints.jobs import ImageTrainingJob, train_from_images

CLASS_NAME = "object"
LOCATED_DEG, WRONG_M = 2.0, 0.3
ARC_METRIC_NAMES = ("arc_teach_s", "arc_located_pct", "arc_position_cm", "arc_wrong_pct")
PHOTO_METRIC_NAMES = ("photo_located_pct", "photo_median_deg", "colmap_over_ours_time")


def measure_metrics(config: BenchmarkConfig) -> Metrics:
    """Return the metrics of arcs, and those of photographs if the data directory of `config` has any."""
    metrics = _measure_arcs(config) if config.is_requested(*ARC_METRIC_NAMES) else {}
    directory = config.find_data_directory("captures")
    if (
        config.is_requested(*PHOTO_METRIC_NAMES)
        and directory
        and (paths := sorted(directory.glob("*/transforms.json")))
    ):
        metrics |= _measure_photographs(config, paths)
    return metrics


def _measure_arcs(config: BenchmarkConfig) -> Metrics:
    shapes, worlds = config.list_shapes(), list_worlds(config)
    shapes = sample_items(shapes, config.select_size(len(shapes), 2), config.create_rng())
    worlds += [APARTMENT] * (len(worlds) < 2)
    jobs = [
        (config, shape, shapes[index - 1], worlds[index % len(worlds)], worlds[(index + 1) % len(worlds)], index)
        for index, shape in enumerate(shapes)
    ]
    results = list(run_in_parallel(evaluate_arc, jobs, "arcs"))
    errors_m, is_wrong = np.array(pool_samples(results, "error_m")), pool_samples(results, "is_wrong")
    return {
        "arc_teach_s": float(np.max(pool_samples(results, "teach_s"))),
        "arc_located_pct": 100 * float(np.mean(errors_m <= WRONG_M)),
        "arc_position_cm": 100 * float(np.median(errors_m[np.isfinite(errors_m)])),
        "arc_wrong_pct": 100 * float(np.mean(is_wrong)),
    }


def evaluate_arc(
    config: BenchmarkConfig, shape: Shape, untrained_shape: Shape, training_world: str, test_world: str, index: int
) -> Samples:
    """Train `shape` from an arc in `training_world`, and test it in `test_world`. `index` selects the random stream.

    A view that is not located has an infinite error. `is_wrong` has an entry for each trusted sighting in the test
    views, in the mirror images of half of them, and in views of `untrained_shape`.
    """
    rng, view_count = config.create_rng(index), config.select_size(12, 6)
    with TemporaryDirectory() as temp_directory:
        directory = Path(temp_directory)
        arc = record_arc(shape, training_world, directory / "bag", rng)
        job, start_s = BagTrainingJob(bag=arc.bag, name=shape.class_name, box=arc.box), time.process_time()
        try:
            train_from_bag(job, directory, config.plot_directory or directory)
        except InputError as error:
            print(f"{shape.class_name}: {error}", file=sys.stderr)
            return {"error_m": [np.inf] * 2 * view_count}
        teach_s, encoder = time.process_time() - start_s, Encoder(load_library(directory))

    def locate_view(view: ObjectView) -> list[np.ndarray]:
        """Return the camera's position in the model's frame by each trusted sighting."""
        sightings = encoder.encode(view.image, None, view.camera)
        return [sighting.viewpoint.to_pose().position for sighting in sightings if sighting.is_trusted]

    pairs = [(position, view.T_mesh_camera.position) for view in arc.alignment_views for position in locate_view(view)]
    if len(pairs) < 2:
        return {"teach_s": [teach_s], "error_m": [np.inf] * 2 * view_count}
    T_mesh_model = fit_latent_frame(*np.swapaxes(pairs, 0, 1))
    views = [
        view for stand in (False, True) for view in render_test_views(shape, test_world, arc, stand, view_count, rng)
    ]
    view_errors_m = [
        [float(np.linalg.norm(T_mesh_model.apply(p) - view.T_mesh_camera.position)) for p in locate_view(view)]
        for view in views
    ]
    negatives = [view._replace(image=view.image[:, ::-1].copy()) for view in views[::2]]
    negatives += render_test_views(untrained_shape, test_world, arc, False, view_count // 2, rng)
    is_wrong = [float(error_m > WRONG_M) for errors_m in view_errors_m for error_m in errors_m]
    is_wrong += [1.0 for view in negatives for _ in locate_view(view)]
    errors_m = [min(errors_m, default=np.inf) for errors_m in view_errors_m]
    located_count = sum(error_m <= WRONG_M for error_m in errors_m)
    print(f"{shape.class_name}: {located_count} of {len(views)} located, {sum(is_wrong):.0f} wrong", file=sys.stderr)
    return {"teach_s": [teach_s], "error_m": errors_m, **({"is_wrong": is_wrong} if is_wrong else {})}


def _measure_photographs(config: BenchmarkConfig, paths: Sequence[Path]) -> Metrics:
    uses_colmap = config.is_requested("colmap_over_ours_time") and has_extra("colmap") and not config.quick
    results = list(run_in_parallel(evaluate_photographs, [(path, uses_colmap) for path in paths], "photographs"))
    metrics = {
        "photo_located_pct": min(result["located_pct"] for result in results),
        "photo_median_deg": min(result["median_deg"] for result in results),
    }
    if uses_colmap:
        ratio = sum(result["colmap_s"] for result in results) / sum(result["time_s"] for result in results)
        is_as_successful = all(result["located_pct"] >= result["colmap_located_pct"] for result in results)
        metrics["colmap_over_ours_time"] = ratio if is_as_successful else 0.0
    return metrics


def evaluate_photographs(path: Path, uses_colmap: bool) -> Metrics:
    """Train on the even frames of the transforms.json at `path` and locate the odd ones, with COLMAP if `uses_colmap`.

    COLMAP's figures are those of its settings that locate most frames, and of those the fastest.
    """
    photographs, document = read_transforms_file(path).photographs, json.loads(path.read_bytes())
    training, queries = photographs[::2], photographs[1::2]
    with TemporaryDirectory() as temp_directory:
        directory = Path(temp_directory)
        for name, start, hidden_keys in (("train", 0, ()), ("test", 1, ("transform_matrix", "mask_path"))):
            frames = [
                {
                    key: str(path.absolute().parent / value) if key in ("file_path", "mask_path") else value
                    for key, value in frame.items()
                    if key not in hidden_keys
                }
                for frame in document["frames"][start::2]
            ]
            (directory / f"{name}.json").write_text(json.dumps({**document, "frames": frames}))
        start_s = time.process_time()
        try:
            train_from_images(ImageTrainingJob(images=directory / "train.json", name=CLASS_NAME), directory, directory)
            locate_photographs(directory / "test.json", load_named_keypoint_model(CLASS_NAME, directory), directory)
            matrices = list(json.loads((directory / POSES_FILE_NAME).read_text()).values())
        except InputError as error:
            print(f"{path}: {error}", file=sys.stderr)
            matrices = [None] * len(queries)
        poses = [None if matrix is None else matrix @ T_OPENGL_OPTICAL for matrix in matrices]
        metrics = _summarise_poses(f"{path.parent.name}, ours", poses, queries, time.process_time() - start_s)
    if uses_colmap:
        from stitch_ros.benchmarks.baselines.colmap_localisation import SETTINGS, locate_with_colmap

        runs = []
        for settings in SETTINGS:
            with TemporaryDirectory() as temp_directory:
                poses, time_s = locate_with_colmap(training, queries, settings, Path(temp_directory))
            runs.append(_summarise_poses(f"{path.parent.name}, {settings}", poses, queries, time_s))
        best = max(runs, key=lambda run: (run["located_pct"], -run["time_s"]))
        metrics |= {"colmap_s": best["time_s"], "colmap_located_pct": best["located_pct"]}
    return metrics


def _summarise_poses(
    title: str, poses: Sequence[np.ndarray | None], queries: Sequence[Photograph], time_s: float
) -> Metrics:
    """Print under `title` and return the rotation errors of `poses`, which are T_source_optical of `queries`."""
    errors_deg = np.array(
        [
            np.inf if pose is None else np.degrees(compute_rotation_angle(pose, query.get_pose()))
            for pose, query in zip(poses, queries, strict=True)
        ]
    )
    located_pct, median_deg = 100 * float(np.mean(errors_deg < LOCATED_DEG)), float(np.median(errors_deg))
    print(f"{title}: {located_pct:.0f}% located, median {median_deg:.3f} deg, {time_s:.1f} s", file=sys.stderr)
    return {"located_pct": located_pct, "median_deg": median_deg, "time_s": time_s}
