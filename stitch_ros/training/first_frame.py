"""The selection of the object in a bag's first frame."""

import cv2
import numpy as np

from stitch_ros.errors import InputError
from stitch_ros.geometry.camera import Camera
from stitch_ros.perception.segment import Segment, convert_to_rgb, split_segments
from stitch_ros.training.box_tracker import BoundingBox

DOMINANT_AREA_RATIO = 3  # Without a box, the object must be this much larger than every other segment.
TICK_SPACINGS_PX, MAX_TICK_COUNT = (20, 50, 100, 200, 500), 14
AXIS_MARGIN_PX, TICK_LENGTH_PX, FONT_SCALE = 40, 5, 0.35
GRID_OPACITY = 0.3


def is_inside_image(box: BoundingBox, camera: Camera) -> bool:
    """Return whether `box` has a positive area and lies in the image of `camera`."""
    left, top, right, bottom = box
    return 0 <= left < right <= camera.width and 0 <= top < bottom <= camera.height


def check_box(box: BoundingBox, camera: Camera) -> None:
    """Raise InputError unless the user's `box` is inside the image of `camera`."""
    if not is_inside_image(box, camera):
        raise InputError(
            f"--box must be left,top,right,bottom in pixels, inside the {camera.width}x{camera.height} frame"
        )


def select_dominant_segment(image: np.ndarray, mask: np.ndarray | None) -> Segment:
    """Return the segment of `mask` in `image` that is much larger than all others, or raise InputError."""
    if mask is None:
        raise InputError("it has no masks: mark the object in its first frame with --box X0,Y0,X1,Y1")
    segments = sorted(split_segments(convert_to_rgb(image), mask), key=lambda segment: -segment.pixel_count)
    if not segments:
        raise InputError("its first frame has no object")
    if len(segments) > 1 and DOMINANT_AREA_RATIO * segments[1].pixel_count > segments[0].pixel_count:
        raise InputError("its first frame shows several objects: mark one with --box X0,Y0,X1,Y1")
    return segments[0]


def draw_pixel_axes(image: np.ndarray) -> np.ndarray:
    """Return `image` as RGB with a grid. The axes are below and to the right, so pixels keep their coordinates."""
    rgb, (height, width) = convert_to_rgb(image), image.shape[:2]
    spacing_px = min(TICK_SPACINGS_PX, key=lambda spacing: abs(max(width, height) / spacing - MAX_TICK_COUNT + 3))
    grid = rgb.copy()
    grid[::spacing_px] = grid[:, ::spacing_px] = (0, 255, 255)
    canvas = np.full((height + AXIS_MARGIN_PX, width + AXIS_MARGIN_PX, 3), 255, np.uint8)
    canvas[:height, :width] = cv2.addWeighted(grid, GRID_OPACITY, rgb, 1 - GRID_OPACITY, 0)
    canvas[height : height + TICK_LENGTH_PX, :width:spacing_px] = 0
    canvas[:height:spacing_px, width : width + TICK_LENGTH_PX] = 0
    labels = [(str(x), max(x - 3 * len(str(x)), 0), height + 17) for x in range(0, width, spacing_px)]
    labels += [(str(y), width + 8, max(y + 4, 9)) for y in range(0, height, spacing_px)]
    for text, x, y in [*labels, ("x (px)", width // 2 - 15, height + 33), ("y (px)", width + 3, height + 12)]:
        cv2.putText(canvas, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, FONT_SCALE, (0, 0, 0), 1, cv2.LINE_AA)
    return canvas
