"""Training of one object model from images, masks and camera poses (the first paper's phase 1)."""

import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from threading import Event

import numpy as np
import torch
from tqdm import tqdm

from stitch_ros.geometry.representation import compute_manifold_score, to_latent
from stitch_ros.geometry.statistics import find_circular_gaps
from stitch_ros.geometry.viewpoint import ViewpointArray
from stitch_ros.interfaces.sighting import ObjectClass
from stitch_ros.io.tensor_file import compute_checksum
from stitch_ros.perception.decoder import Decoder
from stitch_ros.perception.histogram import fit_colour_log_probabilities
from stitch_ros.perception.inference.segmentation import SegmentationNetwork
from stitch_ros.perception.inference.viewpoint import ViewpointNetwork
from stitch_ros.perception.metadata import ModelMetadata
from stitch_ros.perception.model import ObjectModel
from stitch_ros.perception.networks.segmentation import SegmentationModule
from stitch_ros.perception.networks.weights import get_stored_weights
from stitch_ros.training.augmentation import augment_shading, augment_uint8_colours
from stitch_ros.training.calibration import (
    INITIAL_CALIBRATION,
    calibrate_model,
    compute_trusted_range,
    estimate_symmetry,
)
from stitch_ros.training.config import TrainingConfig
from stitch_ros.training.dataset import CropDataset
from stitch_ros.training.footprint import estimate_footprint
from stitch_ros.training.network_trainer import predict_viewpoints, train_network
from stitch_ros.training.pose_labels import estimate_viewpoints, triangulate_viewpoints
from stitch_ros.training.preprocessing import PreprocessedSequence, extract_whole_segments, preprocess_sequence
from stitch_ros.training.segmenter_trainer import iterate_segmenter_training
from stitch_ros.training.sequence import TrainingSequence

# One block of consecutive views in HELD_OUT_BLOCK_PERIOD is held out, because adjacent frames are nearly identical.
HELD_OUT_BLOCK_SIZE, HELD_OUT_BLOCK_PERIOD = 8, 14
INDEPENDENT_VIEW_COUNT_KEY = "independent_view_count"  # Held-out views whose labels do not depend on a network.
HISTOGRAM_CROP_COUNT = 2500
PROGRESS_PER_STEP = 6  # An optimiser step takes about as long as preprocessing six views.


@dataclass(frozen=True, eq=False)
class TrainingResult:
    """A model, and the clean held-out crops from which its metrics are computed."""

    model: ObjectModel
    held_out: CropDataset
    labels: ViewpointArray
    predicted: ViewpointArray


@dataclass(frozen=True, eq=False)
class _TrainedNetworks:
    network: ViewpointNetwork
    segmenter: SegmentationNetwork
    viewpoints: ViewpointArray  # The label of each view.
    cpu_time_s: float  # Of the final viewpoint network.


def train_model(
    name: str, sequence: TrainingSequence, config: TrainingConfig | None = None, seed: int = 0, progress: bool = False
) -> TrainingResult:
    """Train and calibrate a model of the class `name` on `sequence`, with a progress bar if `progress`.

    Raise InputError if the views are too few or do not determine the object's position.
    """
    config, rng = config or TrainingConfig(), np.random.default_rng(seed)
    with _create_progress_bar(name, sequence, config, progress) as bar:
        data = preprocess_sequence(sequence, config.crop_count, rng, bar.update)
        dataset = data.dataset
        is_held_out = dataset.view_indices // HELD_OUT_BLOCK_SIZE % HELD_OUT_BLOCK_PERIOD == 0
        training_set = dataset.select(~is_held_out)
        trained = _train_networks(sequence, data, training_set, config, seed, lambda: bar.update(PROGRESS_PER_STEP))

    viewpoints, test_set = trained.viewpoints, dataset.select(is_held_out & dataset.is_clean)
    labels, predicted = test_set.get_labels(viewpoints), predict_viewpoints(trained.network, test_set)[0]
    object_class = ObjectClass(
        name,
        footprint=estimate_footprint(viewpoints.to_pose(), data.edge_bearings),
        range_m=compute_trusted_range(viewpoints.range_m, config.calibration),
        symmetry=estimate_symmetry(predicted.azimuth - labels.azimuth, config.calibration),
        fingerprint=compute_checksum(name, {"head": trained.network.weights["head.weight"]})[:12],
    )
    metrics = {**_compute_metrics(predicted, labels, object_class.symmetry), "train_s": round(trained.cpu_time_s, 1)}
    if sequence.has_adjusted_poses:
        metrics[INDEPENDENT_VIEW_COUNT_KEY] = len(test_set.crops)
    metadata = ModelMetadata(
        kind=object_class,
        camera_height_m=sequence.camera.mount.height_m,
        focal_px=sequence.camera.upright.K[0, 0],
        is_greyscale=data.is_greyscale,
        azimuth_gaps=find_circular_gaps(viewpoints.azimuth, np.radians(config.calibration.min_azimuth_gap_deg)),
        calibration=INITIAL_CALIBRATION,
        metrics=metrics,
    )
    model = _assemble_model(metadata, trained, training_set.select(training_set.is_clean))
    model = calibrate_model(model, dataset.select(is_held_out), viewpoints, sequence, config.calibration, rng)
    return TrainingResult(model, test_set, labels, predicted)


def train_segmenter(
    sequence: TrainingSequence, is_greyscale: bool, step_count: int, seed: int, progress: bool
) -> SegmentationNetwork:
    """Return a segmentation network that is trained on `sequence` for `step_count` steps, as in `train_model`."""
    torch.manual_seed(seed)
    module, rng, camera = SegmentationModule(), np.random.default_rng(seed), sequence.camera
    segments = [augment_shading(item, rng) for view in sequence.views for item in extract_whole_segments(view, camera)]
    steps = iterate_segmenter_training(module, segments, camera.upright.K[0, 0], is_greyscale, step_count, seed)
    for _ in tqdm(steps, "segmentation network", step_count, leave=False, disable=not progress):
        pass
    return SegmentationNetwork(get_stored_weights(module))


def _get_round_step_count(config: TrainingConfig) -> int:
    return int(config.step_count * config.pose_labels.round_step_fraction)


def _create_progress_bar(name: str, sequence: TrainingSequence, config: TrainingConfig, is_enabled: bool) -> tqdm:
    round_count = config.pose_labels.round_count if sequence.odometry_noise else 0
    step_count = config.step_count + round_count * _get_round_step_count(config)
    return tqdm(
        total=sequence.view_count + PROGRESS_PER_STEP * step_count,
        desc=name,
        disable=not is_enabled,
        mininterval=0.2 if sys.stderr.isatty() else 10,
        bar_format="{desc:<24} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}",
        leave=False,
    )


def _train_networks(
    sequence: TrainingSequence,
    data: PreprocessedSequence,
    training_set: CropDataset,
    config: TrainingConfig,
    seed: int,
    on_step: Callable[[], object],
) -> _TrainedNetworks:
    """Label the views and train the viewpoint network, while another thread trains the segmentation network."""

    def train_round(labels: ViewpointArray) -> ViewpointNetwork:
        return train_network(training_set, labels, _get_round_step_count(config), seed, on_step)

    torch.manual_seed(seed)
    module, focal_px = SegmentationModule(), sequence.camera.upright.K[0, 0]
    segmenter_steps = iterate_segmenter_training(
        module, data.segmenter_samples, focal_px, data.is_greyscale, config.segmenter_step_count, seed
    )
    with _run_in_background(iter(()) if sequence.segmenter else segmenter_steps):
        if sequence.odometry_noise:
            viewpoints = estimate_viewpoints(data, train_round, config.pose_labels)
        else:
            bearings = data.dataset.windows.bearing[data.dataset.is_clean]
            viewpoints = triangulate_viewpoints(data.T_odom_camera, bearings, config.pose_labels)
        start_time_s = time.thread_time()
        network = train_network(training_set, viewpoints, config.step_count, seed, on_step)
        cpu_time_s = time.thread_time() - start_time_s
    segmenter = sequence.segmenter or SegmentationNetwork(get_stored_weights(module))
    return _TrainedNetworks(network, segmenter, viewpoints, cpu_time_s)


@contextmanager
def _run_in_background(steps: Iterator[None]) -> Iterator[None]:
    """Consume `steps` in another thread. On exit, wait for the last step, or cancel them if the block raised."""
    is_cancelled = Event()
    with ThreadPoolExecutor(1) as pool:
        try:
            future = pool.submit(lambda: any(is_cancelled.is_set() for _ in steps))
            yield
            future.result()
        finally:
            is_cancelled.set()


def _assemble_model(metadata: ModelMetadata, trained: _TrainedNetworks, clean_set: CropDataset) -> ObjectModel:
    """Fit the decoder and the colour model to `clean_set`, and combine them with the `trained` networks."""
    labels = clean_set.get_labels(trained.viewpoints)
    decoder = Decoder.fit(clean_set.crops, clean_set.windows, labels, metadata.kind.range_m)
    stride = max(len(clean_set.crops) // HISTOGRAM_CROP_COUNT, 1)
    colour_model = fit_colour_log_probabilities(
        augment_uint8_colours(clean_set.crops[::stride]), labels.azimuth[::stride]
    )
    return ObjectModel(metadata, trained.network, decoder, colour_model, trained.segmenter)


def _compute_metrics(predicted: ViewpointArray, labels: ViewpointArray, symmetry: int) -> dict[str, float]:
    """Return the errors of `predicted` relative to `labels`, modulo `symmetry`. The keys are stored in model files."""
    errors = predicted.compute_residual(labels, symmetry)
    predicted_poses, label_poses = replace(predicted, azimuth=labels.azimuth + errors[:, 2]).to_pose(), labels.to_pose()
    distances_cm = 100 * predicted_poses.distance_to(label_poses)
    heading_errors: np.ndarray = np.abs(errors[:, 2] - errors[:, 1])
    median_heading_error = float(np.median(heading_errors))
    return {
        "position_cm": float(np.median(distances_cm)),
        "position_p95_cm": float(np.quantile(distances_cm, 0.95)),
        "heading_deg": float(np.degrees(median_heading_error)),
        "manifold_score": compute_manifold_score(to_latent(predicted_poses), label_poses),
    }
