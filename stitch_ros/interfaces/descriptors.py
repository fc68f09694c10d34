"""Descriptors: the uint8 format that submaps and keypoint models share, and matching by appearance alone."""

import numpy as np

from stitch_ros.interfaces.keypoints import DESCRIPTOR_NORM, normalise_descriptors

MIN_SQUARED_DISTANCE = 1e-4  # Identical descriptors have a distance ratio of 1.


def quantise_descriptors(descriptors: np.ndarray) -> np.ndarray:
    """Return the non-negative `descriptors` (N, size) as uint8 vectors of length DESCRIPTOR_NORM."""
    norms = np.sqrt(np.vecdot(descriptors, descriptors))[:, None] + 1e-9
    return np.minimum(descriptors * (DESCRIPTOR_NORM / norms) + 0.5, 255).astype(np.uint8)


def compute_distance_ratios(best: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the ratios of Euclidean distances for the similarities `best` and `second` of unit vectors."""
    return np.sqrt(np.maximum(1 - best, MIN_SQUARED_DISTANCE) / np.maximum(1 - second, MIN_SQUARED_DISTANCE))


def match_descriptors(
    first: np.ndarray, second: np.ndarray, min_similarity: float, max_distance_ratio: float = np.inf
) -> tuple[np.ndarray, np.ndarray]:
    """Return one-to-one pairs (M, 2) of rows of the non-empty uint8 `first` and `second`, and their distance ratios.

    A pair exceeds `min_similarity`, and its ratio to the second most similar row is below `max_distance_ratio`.
    """
    similarities = normalise_descriptors(first) @ normalise_descriptors(second).T
    rows, columns = np.arange(len(first)), similarities.argmax(axis=1)
    best = similarities[rows, columns]
    similarities[rows, columns] = 0
    ratios = compute_distance_ratios(best, similarities.max(axis=1))
    rows = rows[(best > min_similarity) & (ratios < max_distance_ratio)]
    rows = rows[np.argsort(-best[rows])]
    rows = rows[np.unique(columns[rows], return_index=True)[1]]
    return np.column_stack([rows, columns[rows]]), ratios[rows]
