"""Experiments 3.1 and 3.2 of 3D Object-Oriented Learning: classifying ten arrangements of the same seven objects."""

from collections.abc import Callable
from typing import NamedTuple, override

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from stitch_ros.voting.layers import Bind, Vote
from stitch_ros.voting.objects import Objects

CLASS_COUNT, PART_COUNT, FEATURE_COUNT = 10, 7, 16
POSITION_SIGMA, SIGNATURE_SIGMA = 0.03, 0.05
IMAGE_SIZE_PX, PX_PER_UNIT = 24, 6
TRAINING_COPY_COUNT, TEST_COPY_COUNT, EVALUATION_PERIOD_STEPS = 4, 30, 15


class AccuracyCurves(NamedTuple):
    """The accuracy at each of `steps`."""

    steps: list[int]
    train_pct: list[float]  # On the training batch.
    test_pct: list[float]  # On new samples from the training viewpoints.
    novel_pct: list[float]  # On samples from novel viewpoints.


class PatternSampler:
    """Samples arrangements. All classes share their signatures and part orientations, and differ only in positions.

    If `is_flattened`, positions are projected orthographically and rounded to the pixels of `ResNetClassifier`.
    """

    def __init__(self, is_flattened: bool) -> None:
        self._is_flattened, self._training_rotations = is_flattened, _sample_quaternions(2 if is_flattened else 1)
        self._signatures, self._orientations = torch.randn(PART_COUNT, FEATURE_COUNT), _sample_quaternions(PART_COUNT)
        self._positions = 2 * torch.rand(CLASS_COUNT, PART_COUNT, 3) - 1

    def sample_batch(self, copy_count: int, is_novel: bool = False) -> tuple[Objects, Tensor]:
        """Return `copy_count` noisy samples of each class and their labels, from random viewpoints if `is_novel`."""
        labels = torch.arange(CLASS_COUNT).repeat(copy_count)
        batch_size, ones = len(labels), torch.ones(len(labels), PART_COUNT)
        objects = Objects(
            self._signatures + SIGNATURE_SIGMA * torch.randn(batch_size, PART_COUNT, FEATURE_COUNT),
            self._positions[labels] + POSITION_SIGMA * torch.randn(batch_size, PART_COUNT, 3),
            self._orientations.expand(batch_size, -1, -1),
            ones,
            ones,
        )
        rotation_indices = torch.arange(batch_size) // CLASS_COUNT % len(self._training_rotations)
        rotations = _sample_quaternions(batch_size) if is_novel else self._training_rotations[rotation_indices]
        objects = objects.apply_similarity(torch.zeros(batch_size, 3), rotations, ones[:, 0])
        if self._is_flattened:
            pixels = (objects.position * PX_PER_UNIT).round() * torch.tensor([1, 1, 0])
            objects = objects._replace(position=pixels / PX_PER_UNIT)
        return objects, labels


class VotingClassifier(nn.Module):
    """Two pairs of voting and binding layers, mean pooling and a linear head. It is invariant to the input's pose."""

    def __init__(self, feature_count: int = FEATURE_COUNT, class_count: int = CLASS_COUNT, width: int = 32) -> None:
        super().__init__()
        self.votes, self.bind = nn.ModuleList([Vote(feature_count, width), Vote(width, width)]), Bind()
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, class_count)

    def forward(self, objects: Objects) -> Tensor:
        """Return the logits (batch, classes) of `objects`."""
        for vote in self.votes:
            objects = self.bind(vote(objects))
            objects = objects._replace(signature=self.norm(objects.signature).relu())
        return self.head((normalize(objects.presence, p=1, dim=1)[..., None] * objects.signature).sum(1))


class ControlClassifier(VotingClassifier):
    """The voting classifier without positions, which cannot distinguish the classes."""

    @override
    def forward(self, objects: Objects) -> Tensor:
        return super().forward(objects._replace(position=torch.zeros_like(objects.position)))


class ResNetClassifier(nn.Module):
    """A convolutional network on an image that holds each object's signature and orientation at its pixel."""

    def __init__(self, width: int = 24) -> None:
        super().__init__()
        self.stem = nn.Conv2d(FEATURE_COUNT + 4, width, 4, 2, 1)
        self.blocks = nn.ModuleList(nn.Sequential(*_create_layers(width), *_create_layers(width)) for _ in range(2))
        self.head = nn.Linear(width, CLASS_COUNT)

    def forward(self, objects: Objects) -> Tensor:
        """Return the logits (batch, classes) of `objects`."""
        pixels = (objects.position * PX_PER_UNIT).round().long() + IMAGE_SIZE_PX // 2
        x, y, _ = pixels.clamp(0, IMAGE_SIZE_PX - 1).unbind(2)
        images = torch.zeros(len(x), IMAGE_SIZE_PX, IMAGE_SIZE_PX, FEATURE_COUNT + 4)
        values = torch.cat([objects.signature, objects.quaternion_wxyz], 2)
        images.index_put_((torch.arange(len(x))[:, None], y, x), values, accumulate=True)
        features = self.stem(images.permute(0, 3, 1, 2))
        for block in self.blocks:
            features = features + block(features)
        return self.head(features.relu().mean(dim=(2, 3)))


CLASSIFIERS: dict[str, Callable[[], nn.Module]] = {
    "voting": VotingClassifier,
    "ResNet": ResNetClassifier,
    "control": ControlClassifier,
}


def train_classifier(name: str, is_flattened: bool, seed: int, step_count: int = 150) -> AccuracyCurves:
    """Train the classifier `name` for `step_count` steps, on inputs without depth if `is_flattened`."""
    torch.manual_seed(seed)
    sampler, model = PatternSampler(is_flattened), CLASSIFIERS[name]()
    test_batches = sampler.sample_batch(TRAINING_COPY_COUNT), sampler.sample_batch(TEST_COPY_COUNT, is_novel=True)
    optimiser, curves = torch.optim.Adam(model.parameters(), 0.01), AccuracyCurves([], [], [], [])
    for step in range(step_count + 1):
        objects, labels = batch = sampler.sample_batch(TRAINING_COPY_COUNT)
        if step % EVALUATION_PERIOD_STEPS == 0:
            curves.steps.append(step)
            with torch.no_grad():
                for curve, (inputs, expected) in zip(curves[1:], (batch, *test_batches)):
                    curve.append(100 * (model(inputs).argmax(1) == expected).double().mean().item())
        optimiser.zero_grad()
        cross_entropy(model(objects), labels).backward()
        optimiser.step()
    return curves


def compute_equivariance_error(seed: int) -> float:
    """Return the largest difference between T(L(x)) and L(T(x)) over both layers L, for symmetric and random x."""
    torch.manual_seed(seed)
    batch_size, ones = 16, torch.ones(16, 8).double()
    cube_corners = torch.cartesian_prod(*[torch.tensor([-0.5, 0.5])] * 3).double().expand(batch_size, -1, -1)
    identities = torch.tensor([1.0, 0, 0, 0]).double().expand(batch_size, 8, -1)
    rotations = normalize(torch.randn(batch_size, 9, 4).double(), dim=2)
    symmetric_objects = Objects(torch.ones(batch_size, 8, FEATURE_COUNT).double(), cube_corners, identities, ones, ones)
    random_objects = Objects(
        torch.randn_like(symmetric_objects.signature),
        torch.randn_like(cube_corners),
        rotations[:, 1:],
        0.5 + torch.rand_like(ones),
        ones,
    )
    similarity = torch.randn(batch_size, 3).double(), rotations[:, 0], 0.5 + torch.rand(batch_size).double()
    vote, errors = Vote(FEATURE_COUNT, FEATURE_COUNT).double(), []
    for objects in (symmetric_objects, random_objects):
        for layer, inputs in ((vote, objects), (Bind(), vote(objects))):
            field_pairs = zip(layer(inputs).apply_similarity(*similarity), layer(inputs.apply_similarity(*similarity)))
            errors += [(first - second).abs().max().item() for first, second in field_pairs]
    return float(np.max(errors))


def _sample_quaternions(count: int) -> Tensor:
    return normalize(torch.randn(count, 4), dim=1)


def _create_layers(width: int) -> list[nn.Module]:
    return [nn.GroupNorm(4, width), nn.ReLU(), nn.Conv2d(width, width, 3, padding=1)]
