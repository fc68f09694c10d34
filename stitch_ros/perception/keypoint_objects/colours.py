"""The colours of patches. They reject a structure whose greyscale pattern matches by chance, such as stripes."""

import numpy as np

from stitch_ros.perception.keypoint_objects.alignment import Alignment

DARK_LEVEL = 12.0  # Added to each channel, because the hue of a dark pixel is noise.


def sample_colours(rgb: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Return the colours (N, 3) of the image `rgb` nearest to `pixels` (N, 2)."""
    x, y = np.clip(np.rint(pixels), 0, np.array(rgb.shape[1::-1]) - 1).astype(int).T
    return rgb[y, x]


def measure_colour_cast(alignment: Alignment, rgb: np.ndarray) -> float:
    """Return the ratio of the highest to the lowest channel gain that takes the patches of `alignment` to `rgb`.

    `rgb` is the undistorted image. The result is 1 if it or the model is greyscale.
    """
    expected, observed = alignment.patches.rows["colour"], sample_colours(rgb, alignment.patches.pixels)
    if not (np.ptp(expected, axis=1).any() and np.ptp(observed, axis=1).any()):
        return 1.0
    is_matched = alignment.correlations >= np.median(alignment.correlations)
    log_gains = np.log((observed + DARK_LEVEL) / (expected + DARK_LEVEL))[is_matched]
    return float(np.exp(np.ptp(np.median(log_gains - log_gains.mean(axis=1, keepdims=True), axis=0))))
