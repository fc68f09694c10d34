"""The viewing direction and angular area of each pixel, computed lazily.

Only the tiles that segments cover are evaluated, so a recalibrated `Camera` or a large image costs little.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from stitch_ros.geometry.camera import Camera

type ImageRegion = tuple[slice, slice]  # Rows and columns.

CACHE_TILE_PX = 32
CACHED_CAMERA_COUNT = 3


class PixelGeometry(NamedTuple):
    """Per-pixel values of an image region. All are zero where `is_valid` is false."""

    directions: np.ndarray  # (height, width, 2): bearing and slope.
    areas: np.ndarray  # (height, width), in (bearing, slope) coordinates.
    weighted_moments: np.ndarray  # (height, width, 4): area times bearing, slope, bearing^2 and slope^2.
    is_valid: np.ndarray  # (height, width): whether the distortion model is invertible at the pixel and beside it.


def get_pixel_geometry(camera: Camera, region: ImageRegion) -> PixelGeometry:
    """Return the geometry of the pixels of `camera` in `region`. The arrays are shared: do not modify them."""
    return _get_cache(camera).get_region(region)


class _TileCache:
    def __init__(self, camera: Camera) -> None:
        self._camera = camera
        shape = (camera.height, camera.width)
        self._geometry = PixelGeometry(
            np.empty((*shape, 2)), np.empty(shape, np.float32), np.empty((*shape, 4), np.float32), np.empty(shape, bool)
        )
        self._is_computed = np.zeros([-(-size // CACHE_TILE_PX) for size in shape], bool)

    def get_region(self, region: ImageRegion) -> PixelGeometry:
        rows, columns = (slice(span.start // CACHE_TILE_PX, -(-span.stop // CACHE_TILE_PX)) for span in region)
        if not self._is_computed[rows, columns].all():
            for row in range(rows.start, rows.stop):  # One row of tiles at a time bounds the temporary memory.
                missing = columns.start + np.flatnonzero(~self._is_computed[row, columns])
                if missing.size:
                    self._compute_tiles(row, missing[0], missing[-1] + 1)
        return PixelGeometry(*(array[region] for array in self._geometry))

    def _compute_tiles(self, row: int, start_column: int, stop_column: int) -> None:
        size = np.array([self._camera.width, self._camera.height])
        start = CACHE_TILE_PX * np.array([start_column, row])
        stop = np.minimum(CACHE_TILE_PX * np.array([stop_column, row + 1]), size)
        # The central differences need one more pixel on each side.
        padded_start, padded_stop = np.maximum(start - 1, 0), np.minimum(stop + 1, size)
        pixels = np.dstack(np.meshgrid(*map(np.arange, padded_start, padded_stop))).astype(float)
        source = tuple(map(slice, (start - padded_start)[::-1], (stop - padded_start)[::-1]))
        for array, values in zip(self._geometry, _compute_geometry(self._camera.unproject_pixels(pixels))):
            array[start[1] : stop[1], start[0] : stop[0]] = values[source]
        self._is_computed[row, start_column:stop_column] = True


@lru_cache(CACHED_CAMERA_COUNT)
def _get_cache(camera: Camera) -> _TileCache:
    return _TileCache(camera)


def _compute_geometry(directions: np.ndarray) -> PixelGeometry:
    d_row, d_column = np.gradient(directions, axis=(0, 1))
    areas = np.abs(d_row[..., 0] * d_column[..., 1] - d_row[..., 1] * d_column[..., 0])
    is_valid = np.isfinite(areas + directions[..., 0] + directions[..., 1])
    areas[~is_valid], directions[~is_valid] = 0, 0
    return PixelGeometry(directions, areas, areas[..., None] * np.dstack([directions, directions**2]), is_valid)
