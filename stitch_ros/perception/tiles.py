"""Square tiles that are resampled from an image, and the segments that are predicted in them."""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np

from stitch_ros.geometry.se2 import rotation_matrix
from stitch_ros.perception.segment import Segment, split_segments

TILE_PX = 64
# How an object is framed in a tile. The segmentation networks are trained with these values.
TILE_MARGIN_FACTOR, TILE_PADDING_PX, MIN_TILE_ASPECT_RATIO = 1.3, 4, 0.5
MAX_SUPERSAMPLING_FACTOR = 4
_CONNECTION_KERNEL = np.ones((4, 4), np.uint8)


class TileRegion(NamedTuple):
    """The image rectangle that a tile covers, as (x, y) in pixels. The first pixel spans 0 to 1."""

    centre: np.ndarray
    size: np.ndarray

    @staticmethod
    def from_bounding_rect(x: float, y: float, width: float, height: float) -> TileRegion:
        """Return the region that frames an object whose top left corner is (`x`, `y`), with a margin."""
        size = np.array([width, height], float)
        framed_size = TILE_MARGIN_FACTOR * np.maximum(size, MIN_TILE_ASPECT_RATIO * size.max()) + TILE_PADDING_PX
        return TileRegion(np.array([x, y]) + size / 2, framed_size)

    @property
    def top_left(self) -> np.ndarray:
        """The corner with the minimum x and y."""
        return self.centre - self.size / 2

    def extract_tile(
        self, image: np.ndarray, border_mode: int = cv2.BORDER_REPLICATE, roll_rad: float = 0.0, tile_px: int = TILE_PX
    ) -> np.ndarray:
        """Resample this region of `image`, rotated by `roll_rad`, to a square of `tile_px` pixels."""
        sampled_px = int(np.clip(np.ceil(self.size.max() / tile_px - 0.3), 1, MAX_SUPERSAMPLING_FACTOR)) * tile_px

        linear_part = rotation_matrix(roll_rad) * self.size / sampled_px
        translation = self.centre - 0.5 - linear_part @ np.full(2, (sampled_px - 1) / 2)
        image_from_tile = np.column_stack([linear_part, translation])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        sampled = cv2.warpAffine(image, image_from_tile, (sampled_px, sampled_px), flags=flags, borderMode=border_mode)
        return cv2.resize(sampled, (tile_px, tile_px), interpolation=cv2.INTER_AREA)

    def extract_segment(self, image: np.ndarray, probabilities: np.ndarray) -> Segment | None:
        """Return the part of `image` where `probabilities`, a tile of this region, exceed one half; None if empty."""
        cell_size = self.size / len(probabilities)
        start = np.maximum(self.top_left - 4, 0).astype(int)
        stop = np.minimum(self.top_left + self.size + 5, image.shape[1::-1]).astype(int)
        if (stop <= start).any():
            return None
        patch_from_tile = np.column_stack([np.diag(cell_size), self.top_left - start + cell_size / 2 - 0.5])
        mask = (cv2.warpAffine(probabilities, patch_from_tile, (stop - start).tolist()) > 0.5).view(np.uint8)
        for segment in split_segments(image[start[1] : stop[1], start[0] : stop[0]], mask):
            rows, columns = (
                slice(span.start + offset, span.stop + offset)
                for span, offset in zip(segment.box, start[::-1].tolist())
            )
            return Segment(segment.rgb, segment.mask, (rows, columns))
        return None


def select_largest_component(mask: np.ndarray) -> np.ndarray:
    """Return the largest component of the boolean `mask`, as uint8.

    Gaps of a few pixels are bridged, because thin parts such as legs are often predicted as disconnected.
    """
    pixels = mask.view(np.uint8)
    _, component_labels = cv2.connectedComponents(cv2.dilate(pixels, _CONNECTION_KERNEL))
    return pixels & (component_labels == np.bincount(component_labels[mask], minlength=1).argmax())
