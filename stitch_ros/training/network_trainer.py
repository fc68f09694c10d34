"""Training and batch evaluation of the viewpoint network."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from stitch_ros.geometry.se2 import wrap_angle
from stitch_ros.geometry.viewpoint import ViewpointArray
from stitch_ros.perception.crop import CROP_PX
from stitch_ros.perception.inference.viewpoint import (
    SECTOR_CENTRES_RAD,
    SECTOR_WIDTH_RAD,
    ViewpointNetwork,
    compute_target_offsets,
    compute_window_features,
)
from stitch_ros.perception.networks.viewpoint import NetworkOutput, ViewpointModule
from stitch_ros.perception.networks.weights import get_stored_weights
from stitch_ros.training.augmentation import PITCH_SIGMA_RAD, augment_colours
from stitch_ros.training.dataset import CropDataset
from stitch_ros.training.optimiser import Backend, Optimiser, select_backend

BATCH_SIZE = 384
CLEAN_BATCH_FRACTION = 0.36
MAX_SENSOR_NOISE_SIGMA = 0.04
NOISE_OFFSET_COUNT, NOISE_OFFSET_STRIDE = 1024, 37  # Each step adds another slice of one precomputed noise tensor.
REGRESSION_LOSS_WEIGHTS = (0.5, 0.3, 1.0)  # Log range, bearing and azimuth.
CLASSIFICATION_LOSS_WEIGHT = 0.4


def train_network(
    dataset: CropDataset,
    viewpoints: ViewpointArray,
    step_count: int,
    seed: int,
    on_step: Callable[[], object] | None = None,
) -> ViewpointNetwork:
    """Return a network that is trained on `dataset` for `step_count` steps, on a GPU if one is available.

    `viewpoints` has the label of each view. `seed` is set in torch, and `on_step` is called after each step.
    """
    torch.manual_seed(seed)
    backend = select_backend()
    device, labels = backend.device, dataset.get_labels(viewpoints)
    crops = torch.as_tensor(dataset.crops, device=device)
    features, target_offsets, sector_offsets, window_sizes = (
        torch.as_tensor(values, dtype=torch.float32, device=device)
        for values in (
            compute_window_features(dataset.windows),
            compute_target_offsets(labels, dataset.windows),
            wrap_angle(labels.azimuth[:, None] - SECTOR_CENTRES_RAD),
            dataset.windows.slope_sigma,
        )
    )
    network = ViewpointModule().to(device)
    network.feature_mean[:], network.feature_scale[:] = features.mean(0), features.std(0) + 0.02
    network.offset_mean[:2] = target_offsets.median(0).values
    hidden_layers = (network.patches, network.blocks, network.whole, *network.hidden)
    optimiser = Optimiser(network, hidden_layers, step_count, backend.dtype)

    batches, noise = _sample_batches(dataset.has_clean_mask, step_count, device), _sample_sensor_noise(backend)
    for step_index, batch in enumerate(batches):
        batch_noise = noise[step_index * NOISE_OFFSET_STRIDE % NOISE_OFFSET_COUNT :][:BATCH_SIZE]
        batch_crops = augment_colours(crops.index_select(0, batch), backend.dtype).add_(batch_noise)
        batch_features = features[batch]
        batch_features[:, 2] += PITCH_SIGMA_RAD * torch.randn(BATCH_SIZE, device=device) / window_sizes[batch]
        with backend.autocast():
            output = network(batch_crops, batch_features)
        optimiser.take_step(_compute_loss(output, target_offsets[batch], sector_offsets[batch]))
        if on_step:
            on_step()
    return ViewpointNetwork(get_stored_weights(network))


def predict_viewpoints(network: ViewpointNetwork, dataset: CropDataset) -> tuple[ViewpointArray, np.ndarray]:
    """Return the viewpoint that `network` predicts for each crop of `dataset`, and its standard deviations (N, 3)."""
    predictions = [
        network.predict_viewpoint(crop, dataset.get_window(index)) for index, crop in enumerate(dataset.crops)
    ]
    viewpoints, error_scales, ambiguities = map(np.array, zip(*predictions))
    return ViewpointArray(*viewpoints.T), np.sqrt(2) * error_scales + np.outer(ambiguities, [0, 0, np.pi])


def _sample_batches(is_clean: np.ndarray, step_count: int, device: torch.device) -> Tensor:
    """Return crop indices (`step_count`, BATCH_SIZE), of which CLEAN_BATCH_FRACTION are `is_clean` on average."""
    clean_fraction = is_clean.mean()
    augmented_weight = (1 - CLEAN_BATCH_FRACTION) / max(1 - clean_fraction, 1e-9)
    weights = torch.as_tensor(
        np.where(is_clean, CLEAN_BATCH_FRACTION / clean_fraction, augmented_weight), device=device
    )
    return torch.multinomial(weights, step_count * BATCH_SIZE, replacement=True).view(step_count, BATCH_SIZE)


def _sample_sensor_noise(backend: Backend) -> Tensor:
    noise = torch.randn(NOISE_OFFSET_COUNT + BATCH_SIZE, CROP_PX, CROP_PX, 4, device=backend.device)
    noise = noise * MAX_SENSOR_NOISE_SIGMA * torch.rand(len(noise), 1, 1, 1, device=backend.device) ** 2
    noise[..., 3] = 0
    return noise.to(backend.dtype)


def _compute_loss(output: NetworkOutput, target_offsets: Tensor, sector_offsets: Tensor) -> Tensor:
    """Return the Laplace negative log-likelihood of the two sectors nearest the label, plus the cross-entropy.

    `sector_offsets` (batch, SECTOR_COUNT) is the label's azimuth relative to each sector's centre.
    """
    sector_weights = (1 - sector_offsets.abs() / SECTOR_WIDTH_RAD).clamp(min=0)
    targets = torch.cat([target_offsets[:, None].expand(-1, sector_weights.shape[1], -1), sector_offsets[..., None]], 2)
    errors = ((output.offsets - targets).abs() * sector_weights[..., None]).sum(dim=1)
    # The likelihood divides each gradient by the error scale, and so underfits difficult views. Weighting by the
    # scale's square root halves that effect on a logarithmic scale.
    log_scales = output.log_error_scales
    weights = (log_scales.detach() / 2).exp()
    weights = weights / weights.mean(dim=0) * weights.new_tensor(REGRESSION_LOSS_WEIGHTS)
    regression_loss = (weights * (errors / log_scales.exp() + log_scales)).sum(dim=1).mean()
    return regression_loss + CLASSIFICATION_LOSS_WEIGHT * cross_entropy(output.sector_logits, sector_weights)
