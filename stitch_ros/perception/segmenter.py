"""Coarse-to-fine segmentation of one image: a search of a downscaled copy, then a tile around each candidate."""

from collections.abc import Sequence
from functools import cached_property

import cv2
import numpy as np
from pydantic import Field

from stitch_ros.config import Settings
from stitch_ros.errors import InputError
from stitch_ros.perception.inference.segmentation import SegmentationNetwork
from stitch_ros.perception.segment import Segment
from stitch_ros.perception.tiles import TILE_PX, TileRegion, select_largest_component

type Shifts = Sequence[tuple[int, int]]  # Of a tile, in rows and columns. Their predictions are averaged.

COARSE_STRIDE, NETWORK_STRIDE = 4, 8
SEARCH_FOCAL_PX = 96.0  # Images are scaled to this focal length, at which an object in range spans 16 to 60 pixels.
MAX_SEARCH_PIXEL_COUNT = 2**21  # A pinhole camera with a field of view of 165 degrees each way.
TILE_SHIFTS_PX = ((-2, -1), (1, -2), (2, 1), (-1, 2))  # Each has another phase relative to the strides.


class SegmenterConfig(Settings):
    """The thresholds of the coarse search and of the refinement."""

    min_cell_logit: float = Field(-1.4, description="Negative, because a thin object fills only part of a cell")
    min_cell_count: int = Field(2, ge=1, description="Minimum size of a candidate in the coarse search")
    max_candidate_count: int = Field(4, ge=1, description="Candidates per class and image, the largest first")
    max_overlap: float = Field(0.3, ge=0, le=1, description="A segment that overlaps another more is a duplicate")
    max_iteration_count: int = Field(3, ge=1, description="Iterations that fit a tile to its segment")
    convergence_fraction: float = Field(0.07, gt=0, description="The change of a tile's region that ends iteration")
    min_gain: float = Field(0.5, gt=0, le=1, description="Minimum gain that normalises a tile's brightness")
    max_gain: float = Field(2.5, ge=1, description="Maximum gain that normalises a tile's brightness")


class ImageSegmenter:
    """Applies segmentation networks to one upright RGB `image` of focal length `focal_px`."""

    def __init__(self, image: np.ndarray, focal_px: float, config: SegmenterConfig) -> None:
        self._image, self._config = image, config
        size = np.array(image.shape[1::-1])
        search_size = np.maximum(np.round(size * SEARCH_FOCAL_PX / focal_px / NETWORK_STRIDE), 2) * NETWORK_STRIDE
        if search_size.prod() > MAX_SEARCH_PIXEL_COUNT:
            raise InputError(
                f"a focal length of {focal_px:.3g} pixels is too short for a {size[0]}x{size[1]} image: "
                "check K in the camera info"
            )
        self._search_size, self._px_per_cell = search_size.astype(int), COARSE_STRIDE * size / search_size

    def find_segments(self, network: SegmentationNetwork, known_segments: Sequence[Segment] = ()) -> list[Segment]:
        """Return the candidates for the class of `network` outside `known_segments`. They are not yet confirmed."""
        config = self._config
        cells = (network.predict_cell_logits(self._search_image) > config.min_cell_logit).view(np.uint8)
        components = cv2.connectedComponentsWithStats(cells)[2][1:]
        largest_components = components[np.argsort(-components[:, cv2.CC_STAT_AREA])[: config.max_candidate_count]]
        segments = list(known_segments)
        for x, y, width, height, cell_count in largest_components:
            region = TileRegion.from_bounding_rect(*self._px_per_cell * (x, y), *self._px_per_cell * (width, height))
            if cell_count < config.min_cell_count or any(_box_contains(other, region.centre) for other in segments):
                continue
            segment = self._segment_region(network, region, config.max_iteration_count)
            if segment and not any(segment.compute_overlap(other) > config.max_overlap for other in segments):
                segments.append(segment)
        return segments[len(known_segments) :]

    def refine_segment(self, network: SegmentationNetwork, segment: Segment, brightness: float) -> Segment | None:
        """Predict `segment` again, scaled to the trained `brightness` (0 to 1) and averaged over shifted tiles.

        This makes the mask repeatable between two images from the same pose.
        """
        region = TileRegion.from_bounding_rect(*segment.compute_bounding_rect())
        return self._segment_region(network, region, 1, self._compute_gain(segment, brightness), TILE_SHIFTS_PX)

    def track_segment(
        self, network: SegmentationNetwork, previous: Segment, offset_px: np.ndarray, brightness: float, shifts: Shifts
    ) -> Segment | None:
        """Like `refine_segment` with `shifts`, for the segment `previous` of the last frame, moved by `offset_px`."""
        centre, size = TileRegion.from_bounding_rect(*previous.compute_bounding_rect())
        region, gain = TileRegion(centre + offset_px, size), self._compute_gain(previous, brightness)
        return self._segment_region(network, region, self._config.max_iteration_count, gain, shifts)

    @cached_property
    def _search_image(self) -> np.ndarray:
        return cv2.resize(self._image, self._search_size.tolist(), interpolation=cv2.INTER_AREA) / np.float32(255)

    def _compute_gain(self, segment: Segment, brightness: float) -> float:
        return min(max(255 * brightness / (1 + segment.brightness), self._config.min_gain), self._config.max_gain)

    def _segment_region(
        self,
        network: SegmentationNetwork,
        region: TileRegion,
        iteration_count: int,
        gain: float = 1.0,
        shifts: Shifts = ((0, 0),),
    ) -> Segment | None:
        """Alternate between segmenting `region` and fitting it to the segment, until it converges."""
        for remaining_count in reversed(range(iteration_count)):
            tile = region.extract_tile(self._image) * np.float32(gain / 255)
            outputs = network.predict_pixel_probabilities(np.array([_shift_tile(tile, *shift) for shift in shifts]))
            probabilities = np.mean([_shift_tile(item, -dy, -dx) for item, (dy, dx) in zip(outputs, shifts)], axis=0)
            component = select_largest_component(probabilities > 0.5)
            if not component.any():
                return None
            x, y, width, height = cv2.boundingRect(component)
            cell_size = region.size / TILE_PX
            fitted = TileRegion.from_bounding_rect(*region.top_left + cell_size * (x, y), *cell_size * (width, height))
            change = np.abs([fitted.centre - region.centre, (fitted.size - region.size) / 2]) / region.size
            if not remaining_count or change.max() < self._config.convergence_fraction:
                break
            region = fitted
        return region.extract_segment(self._image, probabilities * cv2.dilate(component, None))


def _shift_tile(tile: np.ndarray, row_count: int, column_count: int) -> np.ndarray:
    return np.roll(tile, (row_count, column_count), (0, 1)) if row_count or column_count else tile


def _box_contains(segment: Segment, point_xy: np.ndarray) -> bool:
    return all(span.start <= value < span.stop for span, value in zip(segment.box, point_xy[::-1]))
