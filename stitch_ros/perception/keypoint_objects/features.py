"""RootSIFT features.

Submaps use cheaper upright corners, because a robot sees them again from the same height and a similar range. An object
is seen at ranges that differ tenfold, and a hand-held camera rolls, so its features need a scale and an orientation.
"""

import cv2
import numpy as np
from pydantic import Field

from stitch_ros.config import Settings
from stitch_ros.geometry.se3 import normalise_vectors, unproject_to_rays
from stitch_ros.interfaces.descriptors import quantise_descriptors
from stitch_ros.perception.keypoint_objects.image import PinholeImage

SIFT_SIZE = 128
# `angle` is in radians, clockwise in the image, and `size` is a diameter in pixels.
FEATURE = np.dtype([("pixel", float, 2), ("size", float), ("angle", float), ("descriptor", np.uint8, SIFT_SIZE)])


class FeatureConfig(Settings):
    """How the features of keypoint objects are detected."""

    max_count: int = Field(2000, ge=100, le=20_000, description="SIFT features per image; the strongest are kept")
    min_contrast: float = Field(0.01, gt=0, description="The contrast threshold of SIFT")


def extract_features(image: PinholeImage, config: FeatureConfig, level: int = 0) -> np.ndarray:
    """Return the FEATURE rows of `image`. Each higher pyramid `level` omits the finest octave, and is much faster."""
    sift = cv2.SIFT_create(config.max_count, 3, config.min_contrast, 10, 1.6, True)
    grey = cv2.convertScaleAbs(image.pyramid[level]) if level else image.grey
    keypoints, descriptors = sift.detectAndCompute(grey, None)
    features = np.zeros(len(keypoints), FEATURE)
    if keypoints:
        x, y, sizes, angles_deg = np.array([(*keypoint.pt, keypoint.size, keypoint.angle) for keypoint in keypoints]).T
        features["pixel"], features["size"] = 2**level * np.column_stack([x, y]), 2**level * sizes
        features["angle"], features["descriptor"] = np.radians(angles_deg), quantise_descriptors(np.sqrt(descriptors))
    return features


def flip_features(features: np.ndarray, image_width: int) -> np.ndarray:
    """Return the `features` of an image of `image_width` as they would be detected in its horizontal mirror image."""
    flipped = features.copy()
    flipped["pixel"][:, 0], flipped["angle"] = image_width - 1 - features["pixel"][:, 0], np.pi - features["angle"]
    histograms = features["descriptor"].reshape(-1, 4, 4, 8)
    flipped["descriptor"] = histograms[:, ::-1, :, -np.arange(8)].reshape(-1, SIFT_SIZE)
    return flipped


def compute_feature_frames(features: np.ndarray, K: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return R_optical_feature (N, 3, 3) and the angular size in radians of `features`, seen with the matrix `K`.

    A feature's z axis is its ray, and its x axis is its orientation.
    """
    rays = unproject_to_rays(features["pixel"], K)
    z = normalise_vectors(rays)
    orientations = np.column_stack([np.cos(features["angle"]), np.sin(features["angle"]), np.zeros(len(features))])
    y = normalise_vectors(np.cross(z, orientations))
    return np.stack([np.cross(y, z), y, z], axis=2), features["size"] / K[0, 0] * z[:, 2] ** 1.5
