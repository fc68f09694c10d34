"""Debug images of the encoder's detections and of the decoders' predictions."""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np
from numpy.typing import ArrayLike

from stitch_ros.geometry.viewpoint import Viewpoint
from stitch_ros.perception.crop import CROP_PX
from stitch_ros.perception.protocols import Detection, RenderableModel
from stitch_ros.perception.segment import convert_to_rgb

TRUSTED_RGB, REJECTED_RGB, TRACKED_RGB, TEXT_RGB = (0, 190, 60), (230, 70, 30), (0, 255, 0), (20, 20, 20)
FONT_FACE, FONT_SCALE, LINE_HEIGHT_PX = cv2.FONT_HERSHEY_SIMPLEX, 0.38, 13
LABEL_LINE_COUNT = 3  # Adjacent labels alternate between this many lines, so that they do not overlap.
GRID_CELL_PX, GRID_ROW_COUNT, GRID_COLUMN_COUNT = 80, 3, 4
MAX_CAPTION_LENGTH = 13


def draw_predicted_views(views: Sequence[tuple[str, Viewpoint]], models: Mapping[str, RenderableModel]) -> np.ndarray:
    """Return an RGB grid of the output of `models` for the nearest of `views`, each a class name and a viewpoint."""
    grid = np.full((GRID_ROW_COUNT * GRID_CELL_PX, GRID_COLUMN_COUNT * GRID_CELL_PX, 3), 255, np.uint8)
    nearest_views = sorted(views, key=lambda view: view[1].log_range)[: GRID_ROW_COUNT * GRID_COLUMN_COUNT]
    size_px = GRID_CELL_PX - LINE_HEIGHT_PX
    for index, (class_name, viewpoint) in enumerate(sorted(nearest_views, key=lambda view: view[0])):
        row, column = divmod(index, GRID_COLUMN_COUNT)
        top, left = row * GRID_CELL_PX, column * GRID_CELL_PX
        decoded_image = cv2.resize(models[class_name].render_image(viewpoint), (size_px, size_px))
        grid[top + LINE_HEIGHT_PX :, left:][:size_px, :size_px] = decoded_image
        _draw_text(grid, class_name[:MAX_CAPTION_LENGTH], left, top + 10)
    return grid


def draw_overlay(
    image: np.ndarray,
    detections: Sequence[Detection],
    models: Mapping[str, RenderableModel],
    tracked_pixels: ArrayLike = (),
) -> np.ndarray:
    """Return the upright `image` with the contour and label of each of `detections`, and `tracked_pixels` (N, 2).

    The reconstructions by `models` are drawn along the bottom edge, in the same left-to-right order.
    """
    overlay = convert_to_rgb(image).copy()
    height, width = overlay.shape[:2]
    for x, y in np.asarray(tracked_pixels).round().astype(int).tolist():
        cv2.circle(overlay, (x, y), max(width // 200, 1), TRACKED_RGB, cv2.FILLED)
    for index, (segment, sighting) in enumerate(sorted(detections, key=lambda detection: detection[0].box[1].start)):
        top, left = (span.start for span in segment.box)
        colour = TRUSTED_RGB if sighting.is_trusted else REJECTED_RGB
        contours, _ = cv2.findContours(segment.mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        cv2.drawContours(overlay, contours, -1, colour, offset=(left, top))

        label = ": ".join(filter(None, [sighting.kind, "" if sighting.is_trusted else sighting.verdict.text]))
        baseline = max(min(top, height // 3) - index % LABEL_LINE_COUNT * LINE_HEIGHT_PX, LINE_HEIGHT_PX)
        label_width = cv2.getTextSize(label, FONT_FACE, FONT_SCALE, 1)[0][0]
        cv2.line(overlay, (left + 2, baseline), (left + 2, top + 2), colour)
        _draw_text(overlay, label, max(min(left, width - label_width), 0), baseline - 2)

        inset = overlay[-CROP_PX - 2 :, index * (CROP_PX + 4) :][:, : CROP_PX + 2]
        if sighting.kind and inset.shape[:2] == (CROP_PX + 2, CROP_PX + 2):
            inset[:] = colour
            inset[1:-1, 1:-1] = cv2.resize(models[sighting.kind].render_image(sighting.viewpoint), (CROP_PX, CROP_PX))
    return overlay


def _draw_text(image: np.ndarray, text: str, left: int, baseline: int) -> None:
    cv2.putText(image, text, (left, baseline), FONT_FACE, FONT_SCALE, TEXT_RGB, 1, cv2.LINE_AA)
