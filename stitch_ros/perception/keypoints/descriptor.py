"""Upright descriptors: square roots of gradient-orientation histograms on a 3x3 grid, as in RootSIFT.

The histograms are computed densely at half resolution and then sampled, which costs a fifth of OpenCV's SIFT. They are
not rotated to a dominant orientation, because the camera of a wheeled robot does not roll.
"""

import cv2
import numpy as np

from stitch_ros.interfaces.descriptors import quantise_descriptors
from stitch_ros.interfaces.keypoints import DESCRIPTOR_SIZE

CELL_SPACING_PX = 12.0
_CELL_OFFSETS = CELL_SPACING_PX * np.array([(x, y) for y in (-1, 0, 1) for x in (-1, 0, 1)], np.float32)
_GRADIENT_SCALE = 32  # Uses the range of int16, in which the histograms are summed.
_DIRECTION_SCALES = np.array([1, 0.5**0.5, 1, 0.5**0.5], np.float32) / _GRADIENT_SCALE
_MAX_BIN_FRACTION = 0.06  # Limits the weight of one strong edge, whose contrast depends on the light.


def compute_descriptors(half_image: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Return the descriptors (N, DESCRIPTOR_SIZE), uint8, of `pixels` (N, 2).

    `half_image` is the greyscale image after `cv2.pyrDown`, and `pixels` are coordinates in the full image.
    """
    if not len(pixels):
        return np.zeros((0, DESCRIPTOR_SIZE), np.uint8)
    dx, dy = (cv2.Sobel(half_image, cv2.CV_16S, *order, ksize=1) * _GRADIENT_SCALE for order in ((1, 0), (0, 1)))
    samples = (pixels[:, None].astype(np.float32) + _CELL_OFFSETS) / 4

    def sample_cells(values: np.ndarray) -> np.ndarray:
        return cv2.remap(cv2.pyrDown(values), samples, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)

    magnitudes = [sample_cells(np.abs(derivative)) for derivative in (dx, dx + dy, dy, dy - dx)]
    dx, dy = sample_cells(dx), sample_cells(dy)
    magnitude, signed = (np.dstack(values) * _DIRECTION_SCALES for values in (magnitudes, (dx, dx + dy, dy, dy - dx)))
    histograms = np.concatenate([magnitude + signed, magnitude - signed], axis=2).reshape(len(pixels), -1)
    histograms = np.square(histograms) + 1e-6
    histograms = np.minimum(histograms / histograms.sum(axis=1, keepdims=True), _MAX_BIN_FRACTION)
    return quantise_descriptors(np.sqrt(histograms))
