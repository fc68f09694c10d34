"""Training of the paper's autoencoder with its two-step loss (Stitching Manifolds, D.2)."""

import time
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from stitch_ros.geometry.representation import rho
from stitch_ros.interfaces.sighting import ObjectClass
from stitch_ros.paper.autoencoder import Autoencoder, extract_observation
from stitch_ros.paper.model import PaperModel, PaperModelMetadata, encode_observations
from stitch_ros.perception.networks.weights import export_weights, import_weights
from stitch_ros.training.optimiser import Optimiser, select_backend
from stitch_ros.training.sequence import TrainingSequence

VIEW_COUNT, STEP_COUNT = 12_000, 6000
BATCH_SIZE = 32  # Transitions, of three views each.
GAMMA = 40.0  # The weight of equation 4 relative to equation 5.
HELD_OUT_FRACTION, THRESHOLD_QUANTILE = 0.05, 0.95


def train_paper_model(
    kind: ObjectClass, sequence: TrainingSequence, step_count: int = STEP_COUNT, progress: bool = False
) -> PaperModel:
    """Train a model of the class `kind` for `step_count` steps, with a progress bar if `progress`.

    The poses of `sequence` are taken as exact, as the paper's actions are.
    """
    samples = [(extract_observation(image, mask), pose) for image, mask, pose in sequence.views]
    observations, poses = (np.array(column) for column in zip(*samples))
    held_out_count, start_time_s = int(HELD_OUT_FRACTION * len(observations)), time.thread_time()
    with tqdm(total=step_count, desc=kind.name, disable=not progress, leave=False) as bar:
        network = _train_autoencoder(observations[held_out_count:], poses[held_out_count:], step_count, bar.update)
    z, errors = encode_observations(network, observations[:held_out_count])
    metadata = PaperModelMetadata(
        kind=kind,
        camera_height_m=sequence.camera.mount.height_m,
        half_fov=sequence.camera.half_fov,
        error_threshold=np.quantile(errors, THRESHOLD_QUANTILE),
        heading_scale=np.median(np.linalg.norm(z[:, 3:], axis=1)),
        step_count=step_count,
        train_s=time.thread_time() - start_time_s,
    )
    return PaperModel(metadata, network)


def _train_autoencoder(
    observations: np.ndarray, poses: np.ndarray, step_count: int, on_step: Callable[[], object]
) -> Autoencoder:
    """Any three views form a transition, whose actions are the differences of their `poses` (N, 3)."""
    torch.manual_seed(0)
    backend, rng = select_backend(), np.random.default_rng(0)
    network = Autoencoder().to(backend.device)
    hidden_layers = [*network.down, *network.encoding, *network.decoding, network.up]
    optimiser = Optimiser(network, hidden_layers, step_count, backend.dtype)
    for _ in range(step_count):
        indices = rng.integers(len(observations), size=(BATCH_SIZE, 3))
        transition_poses = poses[indices]
        actions = transition_poses - transition_poses[:, :1]
        action_matrices = torch.as_tensor(rho(actions), dtype=torch.float32, device=backend.device)
        inputs = torch.as_tensor(observations[indices], device=backend.device).to(backend.dtype) / 255
        with backend.autocast():
            loss = _compute_loss(network, inputs, action_matrices)
        optimiser.take_step(loss)
        on_step()
    # Rounded to the stored precision, so that the thresholds match the saved model.
    import_weights(network.cpu(), "autoencoder", export_weights(network, "autoencoder"))
    return network


def _compute_loss(network: Autoencoder, observations: Tensor, action_matrices: Tensor) -> Tensor:
    """Equation 3, for `observations` (batch, 3, ...) and rho (batch, 3, 5, 5) of the actions from each first view."""
    z = network.encode(observations.flatten(0, 1)).view(-1, 3, 5)
    predicted_z = (action_matrices * z[:, :1, None]).sum(dim=3)
    prediction_loss = (z - predicted_z).square().sum()  # Equation 4.
    decoded = network.decode(predicted_z.flatten(0, 1))
    reconstruction_loss = (observations.flatten(0, 1) - decoded).float().square().sum()  # Equation 5.
    return (reconstruction_loss + GAMMA * prediction_loss) / len(z)
