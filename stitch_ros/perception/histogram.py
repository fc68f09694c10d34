"""Colour histograms, which shortlist models so that the cost of a segment barely depends on the library's size."""

import numpy as np

LEVEL_COUNT = 6  # Per colour channel.
BIN_COUNT = LEVEL_COUNT**3
AZIMUTH_BIN_COUNT = 8
MIN_PROBABILITY = 2e-4


def compute_histogram(crop: np.ndarray) -> np.ndarray:
    """Return the normalised colour histogram (BIN_COUNT,) of the uint8 RGBA `crop`."""
    pixels = crop.reshape(-1, 4).astype(np.float32)
    pixels = pixels[pixels[:, 3] > 0]
    # The square root quantises dark colours more finely.
    levels = np.minimum(LEVEL_COUNT * np.sqrt(pixels[:, :3] / pixels[:, 3:]), LEVEL_COUNT - 1).astype(int)
    counts = np.bincount(levels @ [LEVEL_COUNT**2, LEVEL_COUNT, 1], pixels[:, 3] ** 2, BIN_COUNT)
    return (counts / max(counts.sum(), 1.0)).astype(np.float32)


def fit_colour_log_probabilities(crops: np.ndarray, azimuths: np.ndarray) -> np.ndarray:
    """Return log P(colour | azimuth bin), (AZIMUTH_BIN_COUNT, BIN_COUNT), of `crops` observed from `azimuths`.

    A likelihood, unlike a histogram distance, does not penalise an occluded object for the colours that are missing.
    """
    totals = np.zeros((AZIMUTH_BIN_COUNT, BIN_COUNT), np.float32)
    azimuth_bins = (azimuths * AZIMUTH_BIN_COUNT / (2 * np.pi) // 1 % AZIMUTH_BIN_COUNT).astype(int)
    np.add.at(totals, azimuth_bins, [compute_histogram(crop) for crop in crops])
    return np.log(totals / np.maximum(totals.sum(axis=1, keepdims=True), 1) + MIN_PROBABILITY)
