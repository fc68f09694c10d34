"""Synthetic examples for a segmentation network: its object's segments, composited over procedural backgrounds."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor

from stitch_ros.perception.segment import Segment
from stitch_ros.perception.segmenter import SEARCH_FOCAL_PX
from stitch_ros.perception.tiles import TILE_PX, TileRegion
from stitch_ros.training.backgrounds import BACKGROUND_PX, generate_background
from stitch_ros.training.optimiser import Backend

BATCH_SIZE = 32
NOISE_BATCH_COUNT = 8
OBJECT_LAYERS_PER_STEP, BACKGROUNDS_PER_STEP = 4, 1.5
FRAMED_TILE_PROBABILITY = 0.55  # Otherwise the object has the scale of the coarse search.
EMPTY_PROBABILITY, DISTRACTOR_PROBABILITY, OCCLUDER_PROBABILITY = 0.15, 0.5, 0.2
MAX_SENSOR_NOISE_SIGMA = 0.025


class CopyPasteDataset:
    """Precomputes premultiplied RGBA layers from `segments`, and composites a new combination for each example.

    `focal_px` is the focal length of the segments' camera. The number of layers is proportional to `step_count`.
    """

    def __init__(self, segments: Sequence[Segment], focal_px: float, step_count: int, rng: np.random.Generator) -> None:
        self._rng = rng
        cutouts = [segment.to_rgba() for segment in segments]
        colour_segments = segments[:: len(segments) // 50 + 1]
        colours = np.concatenate([segment.rgb[segment.mask > 0][::29] for segment in colour_segments])
        self._object_layers = [
            self._make_object_layer(cutouts[index % len(cutouts)], focal_px)
            for index in range(OBJECT_LAYERS_PER_STEP * step_count)
        ]
        self._backgrounds = [generate_background(colours, rng) for _ in range(int(BACKGROUNDS_PER_STEP * step_count))]
        self._distractors = [self._make_distractor(cutouts[rng.integers(len(cutouts))]) for _ in range(step_count)]
        noise = rng.standard_normal((NOISE_BATCH_COUNT * BATCH_SIZE, TILE_PX, TILE_PX, 3), np.float32)
        self._noise = torch.from_numpy(noise * MAX_SENSOR_NOISE_SIGMA * rng.random((len(noise), 1, 1, 1), np.float32))

    def sample_batch(self, backend: Backend) -> tuple[Tensor, Tensor]:
        """Return images (BATCH_SIZE, TILE_PX, TILE_PX, 3) and their masks, both in [0, 1], on `backend`."""
        images, masks = (
            torch.as_tensor(np.array(arrays), device=backend.device)
            for arrays in zip(*(self._sample_example() for _ in range(BATCH_SIZE)))
        )
        self._noise = self._noise.to(backend.device, backend.dtype)
        noise = self._noise[self._rng.integers(len(self._noise) - BATCH_SIZE) :][:BATCH_SIZE]
        return torch.add(noise, images.to(backend.dtype), alpha=1 / 255), masks / 255

    def _sample_example(self) -> tuple[np.ndarray, np.ndarray]:
        samples = self._rng.random(12).tolist()  # One call, because each call to the generator is slow.
        x, y = (int(sample * (BACKGROUND_PX - TILE_PX)) for sample in samples[:2])
        image = _select_layer(self._backgrounds, samples[2])[y : y + TILE_PX, x : x + TILE_PX]
        mask = np.zeros((TILE_PX, TILE_PX), np.uint8)
        if samples[3] < DISTRACTOR_PROBABILITY:
            image = _composite_layer(_select_layer(self._distractors, samples[4]), image)
        if samples[5] > EMPTY_PROBABILITY:
            layer = _select_layer(self._object_layers, samples[6])
            image, mask = _composite_layer(layer, image), layer[..., 3]
        if samples[7] < OCCLUDER_PROBABILITY:
            occluder = _select_layer(self._distractors, samples[8])
            image, mask = _composite_layer(occluder, image), cv2.multiply(mask, 255 - occluder[..., 3], scale=1 / 255)
        gains = (0.6 + 0.75 * samples[9]) * (1 + 0.06 * self._rng.standard_normal(3))
        return cv2.transform(image, np.diag(gains)), mask

    def _make_object_layer(self, cutout: np.ndarray, focal_px: float) -> np.ndarray:
        """Return a tile that frames `cutout` approximately, or that shows it at the scale of the coarse search."""
        rng = self._rng
        centre, size = TileRegion.from_bounding_rect(*cv2.boundingRect(cv2.extractChannel(cutout, 3)))
        if rng.random() < FRAMED_TILE_PROBABILITY:
            jitter = rng.choice([0.04, 0.04, 0.18])
            region = TileRegion(centre + size * rng.normal(0, jitter / 1.5, 2), size * rng.lognormal(0, jitter, 2))
        else:
            size = TILE_PX * focal_px / SEARCH_FOCAL_PX * rng.lognormal(-0.1, 0.25) * rng.lognormal(0, 0.08, 2)
            region = TileRegion(centre + size * rng.uniform(-0.45, 0.45, 2), size)
        if rng.random() < 0.6:
            cutout = cv2.GaussianBlur(cutout, (5, 5), rng.uniform(0.35, 0.8))
        return region.extract_tile(cutout, cv2.BORDER_CONSTANT, roll_rad=rng.normal(0, 0.04))

    def _make_distractor(self, cutout: np.ndarray) -> np.ndarray:
        """Return a tile of `cutout` that is stretched, recoloured and rotated by at least one radian."""
        rng, cutout_size = self._rng, np.array(cutout.shape[1::-1])
        size = cutout_size.max() * rng.uniform(0.9, 3, 2)
        region = TileRegion(cutout_size / 2 + size * rng.uniform(-0.55, 0.55, 2), size)
        tile = region.extract_tile(cutout, cv2.BORDER_CONSTANT, roll_rad=rng.uniform(1.0, 2 * np.pi - 1.0))
        texture = _select_layer(self._backgrounds, rng.random())[:TILE_PX, :TILE_PX] / 255
        permuted_colours = tile[..., rng.permutation(3)] * rng.uniform(0.4, 1.4, 3)
        weight, alpha = rng.choice([0.0, 0.5, 1.0]), tile[..., 3:]
        tile[..., :3] = np.minimum(weight * permuted_colours + (1 - weight) * texture * alpha, alpha)
        return tile


def _select_layer(layers: Sequence[np.ndarray], uniform_sample: float) -> np.ndarray:
    return layers[int(uniform_sample * len(layers))]


def _composite_layer(layer: np.ndarray, image: np.ndarray) -> np.ndarray:
    transparency = cv2.cvtColor(cv2.bitwise_not(cv2.extractChannel(layer, 3)), cv2.COLOR_GRAY2RGB)
    return cv2.add(cv2.multiply(image, transparency, scale=1 / 255), cv2.cvtColor(layer, cv2.COLOR_RGBA2RGB))
