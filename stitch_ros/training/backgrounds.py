"""Procedural backgrounds, the negative examples of a segmentation network."""

from collections.abc import Callable

import cv2
import numpy as np

BACKGROUND_PX = 96


def generate_background(object_colours: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a wall, a floor and random polygons, (BACKGROUND_PX, BACKGROUND_PX, 3) uint8.

    Some of their colours are sampled from `object_colours` (N, 3), so that colour alone does not identify the object.
    """

    def sample_colour() -> np.ndarray:
        sample = rng.random()
        if sample < 0.15:
            return object_colours[rng.integers(len(object_colours))] * rng.uniform(0.8, 1.2)
        return rng.uniform(0, 255, 3) if sample < 0.45 else rng.uniform(10, 245) + rng.normal(0, 18, 3)

    image, horizon_row = _generate_texture(sample_colour, rng), int(BACKGROUND_PX * rng.uniform(0.1, 0.9))
    image[horizon_row:] = _generate_texture(sample_colour, rng)[horizon_row:]
    for _ in range(rng.integers(5)):
        vertices = rng.uniform(0, BACKGROUND_PX, 2) + rng.normal(0, rng.uniform(4, 22), (rng.integers(3, 9), 2))
        mask = np.zeros((BACKGROUND_PX, BACKGROUND_PX), np.uint8)
        if rng.random() < 0.35:
            cv2.rectangle(mask, *vertices[:2].astype(int).tolist(), 1, -1)
        else:
            cv2.fillPoly(mask, [vertices.astype(np.int32)], 1)
        cv2.copyTo(_generate_texture(sample_colour, rng), mask, image)
    return cv2.GaussianBlur(image, (5, 5), rng.uniform(0.3, 1.0))


def _generate_texture(sample_colour: Callable[[], np.ndarray], rng: np.random.Generator) -> np.ndarray:
    """Blend two colours by a grid of noise, whose random shape gives a gradient, patches or stripes."""
    first_colour = sample_colour()
    second_colour = sample_colour() if rng.random() < 0.4 else first_colour * rng.uniform(0.55, 1.3)
    grid_shape = np.exp(rng.uniform(0, 4, 2)).astype(int)
    noise = rng.random(tuple(grid_shape), np.float32)[..., None]
    weights = noise > 0.7 if rng.random() < 0.4 else noise
    cells = np.clip(first_colour + (second_colour - first_colour) * weights, 0, 255).astype(np.uint8)
    rotation = cv2.getRotationMatrix2D((0, 0), rng.normal(0, 25) * (rng.random() < 0.5), 1)
    cells_from_image = rotation * grid_shape[::-1, None] / BACKGROUND_PX
    flags = cv2.WARP_INVERSE_MAP | (cv2.INTER_NEAREST if rng.random() < 0.5 else cv2.INTER_LINEAR)
    size = (BACKGROUND_PX, BACKGROUND_PX)
    return cv2.warpAffine(cells, cells_from_image, size, flags=flags, borderMode=cv2.BORDER_WRAP)
