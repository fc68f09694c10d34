"""The `encoder` suite: single-view accuracy, robustness, and the correctness of statuses and covariances."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from stitch_ros.benchmarks.config import BenchmarkConfig, Metrics
from stitch_ros.benchmarks.coverage import compute_coverage_gap_pct, is_within_95_ellipsoid
from stitch_ros.benchmarks.datasets.coil import measure_azimuth_error_deg
from stitch_ros.benchmarks.model_cache import prepare_models
from stitch_ros.benchmarks.model_frame import fit_model_frame, predict_viewpoint
from stitch_ros.benchmarks.perturbed_views import RenderedView, ViewSampler, render_occluder_masks
from stitch_ros.geometry.camera import Camera
from stitch_ros.geometry.representation import compute_manifold_score, to_latent
from stitch_ros.geometry.se2 import SE2, SE2Array, wrap_angle
from stitch_ros.geometry.viewpoint import Viewpoint
from stitch_ros.parallel import run_in_parallel
from stitch_ros.perception.encoder import Encoder
from stitch_ros.perception.library import load_model
from stitch_ros.perception.model import ObjectModel
from stitch_ros.simulation.scene import Placement, Shape
from stitch_ros.simulation.world import World
from stitch_ros.training.config import TrainingConfig
from stitch_ros.training.from_mesh import MeshTrainingJob, train_from_mesh

MAX_POSITION_ERROR_M = 0.3  # A trusted sighting with a larger error counts as wrong.
SEPARATELY_TRAINED_METRICS = ("drift_taught_cm", "symmetric_cm", "photo_deg")


class SightingScore(NamedTuple):
    """A trusted sighting, compared with the ground truth."""

    has_correct_class: bool
    has_correct_position: bool
    is_covered: bool


class ObjectResult(NamedTuple):
    """The metrics of one object, and the scores of its trusted sightings in all types of view."""

    metrics: Metrics
    scores: list[SightingScore]


def measure_metrics(config: BenchmarkConfig) -> Metrics:
    """Return the metrics that `config` requests."""
    shapes = config.list_shapes()[: config.select_size(None, 4)]
    metrics: Metrics = {}
    if config.only_metric not in SEPARATELY_TRAINED_METRICS and (config.only_metric != "teach_s" or config.quick):
        metrics = _evaluate_objects(config, shapes, prepare_models(shapes))
    if config.is_requested("teach_s") and not config.quick:
        with TemporaryDirectory() as temp_directory:  # Uncached, and with nothing else running.
            job = MeshTrainingJob(shapes[config.seed % len(shapes)], Path(temp_directory))
            metadata = train_from_mesh(job).metadata
        metrics["teach_s"] = metadata.metrics["teach_s"] if metadata else np.inf
    if config.is_requested("drift_taught_cm"):
        subset = shapes[:: max(len(shapes) // 3, 1)][: config.select_size(3, 1)]
        model_paths = prepare_models(subset, drive="differential")
        metrics["drift_taught_cm"] = _evaluate_objects(config, subset, model_paths)["position_cm"]
    if config.is_requested("symmetric_cm") and (subset := config.list_shapes("symmetric")):
        metrics["symmetric_cm"] = _evaluate_objects(config, subset, prepare_models(subset))["object_cm"]
    if config.is_requested("photo_deg") and (photo_directory := config.find_data_directory("photos")):
        directories = sorted(path for path in photo_directory.iterdir() if path.is_dir())[: config.select_size(None, 1)]
        jobs = [(directory, TrainingConfig()) for directory in directories]
        metrics["photo_deg"] = float(np.mean(list(run_in_parallel(measure_azimuth_error_deg, jobs, "photographs"))))
    return metrics


def evaluate_object(
    config: BenchmarkConfig, shapes: Sequence[Shape], model_paths: Sequence[Path], index: int
) -> ObjectResult:
    """Evaluate the object `index` of `shapes`, with all of `model_paths` as the library."""
    camera, rng, view_count = Camera.from_fov(), config.create_rng(index), config.select_size(400, 100)
    models = [load_model(path) for path in model_paths]
    model, other_models = models[index], models[:index] + models[index + 1 :]
    evaluator = _ModelEvaluator(model, fit_model_frame(model, shapes[index]).inverse(), camera)
    occluder_shapes = [shapes[(index + offset) % len(shapes)] for offset in (1, 2, 3)]
    occluders = [occluder for shape in occluder_shapes for occluder in render_occluder_masks(shape, camera, rng)]
    with World([Placement(**shapes[index].model_dump())], camera) as world:
        sampler, encoder = ViewSampler(world, rng), Encoder(models)

        def sample_views(sample_view: Callable[[], RenderedView]) -> list[RenderedView]:
            return [sample_view() for _ in range(view_count)]

        def measure_median_error_cm(sample_view: Callable[[], RenderedView]) -> float:
            estimated, ground_truth = evaluator.estimate_poses(sample_views(sample_view))
            return 100 * float(np.median(estimated.distance_to(ground_truth)))

        clean_views = sample_views(sampler.sample_clean)
        estimated, ground_truth = evaluator.estimate_poses(clean_views)
        scores = evaluator.score_sightings(encoder, clean_views)
        metrics = {
            "teach_s": model.metadata.metrics["teach_s"],
            "position_cm": 100 * float(np.median(estimated.distance_to(ground_truth))),
            "position_p95_cm": 100 * float(np.quantile(estimated.distance_to(ground_truth), 0.95)),
            "heading_deg": float(np.degrees(np.median(np.abs(wrap_angle(estimated.yaw - ground_truth.yaw))))),
            "manifold_score": compute_manifold_score(to_latent(estimated), ground_truth),
            "object_cm": 100 * float(np.median(estimated.inverse().distance_to(ground_truth.inverse()))),
            "hidden30_cm": measure_median_error_cm(lambda: sampler.sample_occluded(0.3, occluders)),
            "mask_off_cm": measure_median_error_cm(sampler.sample_mask_error),
            "relit_cm": measure_median_error_cm(sampler.sample_relit),
            "clean_accepted_pct": 100 * sum(score.has_correct_class for score in scores) / view_count,
        }
        for sample_view in (
            lambda: sampler.sample_occluded(rng.uniform(0, 0.9), occluders),
            sampler.sample_truncated,
            sampler.sample_out_of_range,
        ):
            scores += evaluator.score_sightings(encoder, sample_views(sample_view))
        if other_models:  # To this encoder, the object is untrained.
            scores += evaluator.score_sightings(Encoder(other_models), sample_views(sampler.sample_clean))
    return ObjectResult(metrics, scores)


def _evaluate_objects(config: BenchmarkConfig, shapes: Sequence[Shape], model_paths: Sequence[Path]) -> Metrics:
    """Return the mean of each metric over `shapes`, and the rates over all of their trusted sightings."""
    jobs = [(config, shapes, model_paths, index) for index in range(len(shapes))]
    results = list(run_in_parallel(evaluate_object, jobs, "objects"))
    scores = [score for result in results for score in result.scores]
    wrong_flags = [not (score.has_correct_class and score.has_correct_position) for score in scores]
    return {
        **{name: float(np.mean([result.metrics[name] for result in results])) for name in results[0].metrics},
        "wrong_accepted_pct": 100 * float(np.mean(wrong_flags)),
        "coverage_gap_pct": compute_coverage_gap_pct([score.is_covered for score in scores]),
    }


@dataclass(frozen=True)
class _ModelEvaluator:
    model: ObjectModel
    T_model_mesh: SE2
    camera: Camera

    def estimate_poses(self, views: Sequence[RenderedView]) -> tuple[SE2Array, SE2Array]:
        """Return the estimated and the ground-truth camera poses of `views`, in the model's frame."""
        estimated = [predict_viewpoint(self.model, view.image, view.mask, self.camera).to_pose() for view in views]
        return SE2Array.stack(estimated), self.T_model_mesh @ SE2Array.stack([view.T_mesh_camera for view in views])

    def score_sightings(self, encoder: Encoder, views: Sequence[RenderedView]) -> list[SightingScore]:
        """Return a score for each sighting that `encoder` trusts in `views`."""
        scores = []
        for image, mask, T_mesh_camera in views:
            ground_truth = Viewpoint.from_pose(self.T_model_mesh @ T_mesh_camera)
            for sighting in encoder.encode(image, mask, self.camera):
                if sighting.is_trusted:
                    size, has_correct_class = sighting.dimension_count, sighting.kind == self.model.kind.name
                    error = sighting.viewpoint.compute_residual(ground_truth, sighting.symmetry)[:size]
                    has_correct_position = ground_truth.range_m * np.hypot(error[0], error[-1]) < MAX_POSITION_ERROR_M
                    is_covered = has_correct_class and is_within_95_ellipsoid(error, sighting.covariance[:size, :size])
                    scores.append(SightingScore(has_correct_class, has_correct_position, is_covered))
        return scores
