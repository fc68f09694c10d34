"""A grid of tracked segments with their contours, in which the user checks the masks of a bag."""

from collections.abc import Sequence

import cv2
import numpy as np

from stitch_ros.perception.segment import Segment
from stitch_ros.perception.tiles import TileRegion

ROW_COUNT, COLUMN_COUNT, CELL_PX = 6, 10, 112
CONTOUR_RGB = (255, 0, 255)


def draw_contact_sheet(segments: Sequence[Segment]) -> np.ndarray:
    """Return an RGB image of an evenly spaced sample of `segments`, which must not be empty."""
    cells = []
    for index in np.linspace(0, len(segments) - 1, ROW_COUNT * COLUMN_COUNT).astype(int):
        segment = segments[index]
        size = np.array(segment.mask.shape[::-1])
        region = TileRegion(size / 2, np.full(2, 1.05 * size.max()))
        rgb, mask = (
            region.extract_tile(array, cv2.BORDER_CONSTANT, tile_px=CELL_PX) for array in (segment.rgb, segment.mask)
        )
        contours, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
        cells.append(cv2.drawContours(rgb, contours, -1, CONTOUR_RGB))
    return np.vstack([np.hstack(list(row)) for row in np.split(np.array(cells), ROW_COUNT)])
