"""The posed images from which a keypoint model is built."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from stitch_ros.geometry.camera import Camera
from stitch_ros.geometry.se3 import invert_transform, project_to_pixels, transform_points
from stitch_ros.perception.keypoint_objects.features import FeatureConfig, extract_features
from stitch_ros.perception.keypoint_objects.image import PinholeImage, undistort_image
from stitch_ros.perception.segment import convert_to_rgb

PREVIEW_SIZE_PX = 320
MASK_MARGIN_PX = 2  # A mask is dilated by this, so that it contains the object's contour.


@dataclass(frozen=True, eq=False)
class PosedView:
    """An undistorted image, its FEATURE rows and its pose."""

    image: PinholeImage
    T_world_optical: np.ndarray
    features: np.ndarray  # Of the whole image, because the background also verifies and refines poses.
    mask: np.ndarray | None  # uint8, nonzero on the object. None means the whole image.
    preview: np.ndarray  # A reduced RGB copy.

    @staticmethod
    def from_image(
        image: np.ndarray,
        mask: np.ndarray | None,
        camera: Camera,
        T_world_optical: np.ndarray,
        config: FeatureConfig,
        level: int = 0,
    ) -> PosedView:
        """Return the view of the RGB or greyscale `image` and the uint8 `mask` that `camera` took at the given pose.

        `config` and `level` are as for `extract_features`.
        """
        pinhole = PinholeImage.from_camera(image, camera)
        if mask is not None:
            mask = cv2.dilate(undistort_image(mask, camera), np.ones((2 * MASK_MARGIN_PX + 1,) * 2, np.uint8))
        preview_size = np.maximum(pinhole.size * min(1, PREVIEW_SIZE_PX / pinhole.size.max()), 1).astype(int)
        preview = cv2.resize(undistort_image(image, camera), preview_size.tolist(), interpolation=cv2.INTER_AREA)
        features = extract_features(pinhole, config, level)
        return PosedView(pinhole, T_world_optical, features, mask, convert_to_rgb(preview))

    @property
    def position(self) -> np.ndarray:
        """The camera's position (3,) in the world frame."""
        return self.T_world_optical[:3, 3]

    def project_points(self, p_world: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the pixels (N, 2) and the depths (N,) of `p_world` (N, 3)."""
        p_optical = transform_points(invert_transform(self.T_world_optical), p_world)
        return project_to_pixels(p_optical, self.image.K), p_optical[:, 2]

    def is_on_object(self, pixels: np.ndarray) -> np.ndarray:
        """Return whether each of `pixels` (N, 2) is inside the image and its mask."""
        is_inside = self.image.contains_pixels(pixels)
        if self.mask is not None:
            x, y = np.rint(pixels[is_inside]).astype(int).T
            is_inside[is_inside] = self.mask[y, x] > 0
        return is_inside


def compute_pose_distances(poses: np.ndarray) -> np.ndarray:
    """Return the distances (V, V) between the cameras at `poses` (V, 4, 4), independently of the unit of length.

    A distance combines the angle between two optical axes with the baseline over the spread of all positions.
    """
    positions = poses[:, :3, 3] - poses[:, :3, 3].mean(axis=0)
    vectors = np.hstack([poses[:, :3, 2], positions / (np.sqrt(positions.var(axis=0).sum()) + 1e-30) / 2])
    squares = np.vecdot(vectors, vectors)
    return np.sqrt(np.maximum(squares[:, None] + squares - 2 * vectors @ vectors.T, 0))
