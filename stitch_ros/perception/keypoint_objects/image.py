"""Undistorted greyscale images, with a pyramid from which patches of any scale are sampled."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, lru_cache

import cv2
import numpy as np

from stitch_ros.geometry.camera import Camera

MAX_PIXEL_COUNT = 1_000_000  # Larger images are reduced to this size.
LEVEL_COUNT = 8
LEVEL_BIAS = 0.35  # A patch is sampled from the level in which its samples are 0.8 to 1.6 pixels apart.
BLUR_SIGMA_PX = 0.7
_MAX_REMAP_ROW_COUNT = 32_000


@dataclass(frozen=True, eq=False)
class PinholeImage:
    """A uint8 greyscale image without distortion, and its camera matrix in OpenCV's convention."""

    grey: np.ndarray
    K: np.ndarray

    @staticmethod
    def from_camera(image: np.ndarray, camera: Camera) -> PinholeImage:
        """Return the RGB or greyscale `image` of `camera`, undistorted and reduced to MAX_PIXEL_COUNT."""
        grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if image.ndim == 3 else image
        return PinholeImage(undistort_image(grey, camera), _get_undistortion(camera)[0])

    @property
    def size(self) -> np.ndarray:
        """The width and the height."""
        return np.array(self.grey.shape[::-1])

    def contains_pixels(self, pixels: np.ndarray, margins_px: np.ndarray | float = 0.0) -> np.ndarray:
        """Return whether each of `pixels` (..., 2) is at least `margins_px` (...) inside the image."""
        distances = np.minimum(pixels, self.size - 1 - pixels)
        return np.minimum(distances[..., 0], distances[..., 1]) >= margins_px

    def flip_horizontally(self) -> PinholeImage:
        """Return the image of the mirrored scene."""
        K = self.K.copy()
        K[0, 2] = self.size[0] - 1 - K[0, 2]
        return PinholeImage(cv2.flip(self.grey, 1), K)

    def sample_patches(self, pixels: np.ndarray, axes: np.ndarray, size: int) -> np.ndarray:
        """Return the float32 patches (N, `size`, `size`) that are centred on `pixels` (N, 2).

        The columns of `axes` (N, 2, 2) are the displacements in pixels of one patch column and of one patch row.
        """
        atlas, level_offsets = self._atlas
        levels = np.clip(np.log2(compute_sample_spacing(axes) + 1e-9) + LEVEL_BIAS, 0, LEVEL_COUNT - 1).astype(int)
        affines = np.concatenate([axes, pixels[..., None]], axis=2) * 0.5 ** levels[:, None, None]
        affines[:, 0, 2] += level_offsets[levels]
        affines = affines.astype(np.float32)
        x, y = (affines[:, axis] @ _get_sample_grid(size) for axis in range(2))
        patches = np.empty_like(x)
        for start in range(0, len(x), _MAX_REMAP_ROW_COUNT):
            rows = slice(start, start + _MAX_REMAP_ROW_COUNT)
            patches[rows] = cv2.remap(atlas, x[rows], y[rows], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        return patches.reshape(-1, size, size)

    @cached_property
    def pyramid(self) -> list[np.ndarray]:
        """The float32 levels. Pixel (x, y) of level n is at (x, y) times 2^n in the image."""
        levels = [self.grey.astype(np.float32)]
        while len(levels) < LEVEL_COUNT:
            levels.append(cv2.pyrDown(levels[-1]))
        return [cv2.GaussianBlur(levels[0], (5, 5), BLUR_SIGMA_PX), *levels[1:]]

    @cached_property
    def _atlas(self) -> tuple[np.ndarray, np.ndarray]:
        """The levels side by side, so that one call samples them all, and the first column of each."""
        height, border = len(self.grey), 8
        tiles = [
            cv2.copyMakeBorder(level, 0, height - len(level), border, border, cv2.BORDER_REPLICATE)
            for level in self.pyramid
        ]
        return np.hstack(tiles), border + np.cumsum([0, *(tile.shape[1] for tile in tiles[:-1])])


def compute_sample_spacing(axes: np.ndarray) -> np.ndarray:
    """Return the mean distance in pixels between the samples of patches with `axes` (N, 2, 2); 0 if they face away."""
    return np.sqrt(np.maximum(axes[:, 0, 0] * axes[:, 1, 1] - axes[:, 0, 1] * axes[:, 1, 0], 0))


def undistort_image(image: np.ndarray, camera: Camera) -> np.ndarray:
    """Return `image` of `camera`, which has any number of channels, in the geometry of `PinholeImage.from_camera`."""
    camera.check_image_size(image)
    _, size, maps = _get_undistortion(camera)
    if size != (camera.width, camera.height):
        image = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    return cv2.remap(image, *maps, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE) if maps else image


@lru_cache(maxsize=4)
def _get_undistortion(camera: Camera) -> tuple[np.ndarray, tuple[int, int], tuple[np.ndarray, ...]]:
    """Return the camera matrix and the size of the reduced image, and the maps that undistort it, if it needs any."""
    scale = min(1.0, np.sqrt(MAX_PIXEL_COUNT / (camera.width * camera.height)))
    size = max(round(camera.width * scale), 1), max(round(camera.height * scale), 1)
    x_scale, y_scale = size[0] / camera.width, size[1] / camera.height
    K = np.array([[x_scale, 0, (x_scale - 1) / 2], [0, y_scale, (y_scale - 1) / 2], [0, 0, 1]]) @ camera.K
    if not (camera.fisheye or camera.distortion.any()):
        return K, size, ()
    create_maps = cv2.fisheye.initUndistortRectifyMap if camera.fisheye else cv2.initUndistortRectifyMap
    return K, size, tuple(create_maps(K, camera.distortion, np.eye(3), K, size, cv2.CV_32FC1))


@lru_cache
def _get_sample_grid(size: int) -> np.ndarray:
    """Return the homogeneous coordinates (3, size * size) of a patch's samples, relative to its centre."""
    rows, columns = np.indices((size, size)).reshape(2, -1) - (size - 1) / 2
    return np.array([columns, rows, np.ones(size * size)], np.float32)
