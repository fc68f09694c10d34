"""Top-down images of the map."""

from collections.abc import Sequence
from colorsys import hsv_to_rgb
from itertools import islice
from typing import NamedTuple

import cv2
import numpy as np

from stitch_ros.geometry.grid import CELL_SIZE_M, OCCUPIED, Grid
from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.estimate import Estimate
from stitch_ros.interfaces.sighting import ObjectClass

type Colour = tuple[int, ...]

FOREGROUND_RGB, UNKNOWN_RGB, FREE_RGB, OCCUPIED_RGB = (30, 30, 30), (222, 224, 228), (255, 255, 255), (170, 170, 175)
NO_LANDMARK_RGB, GOAL_RGB, MAP_POINT_RGB = (150, 150, 150), (200, 0, 40), (40, 90, 170)
MAX_TRAJECTORY_POINT_COUNT = 3000
MAX_LABEL_LENGTH = 14
MARGIN_M = 0.3
LEGEND_HEIGHT_PX, MIN_WIDTH_PX = 40, 520
_SUBPIXEL_BITS = 3
# By a cell's value as uint8, in which unknown is 255.
_CELL_COLOURS = np.array([FREE_RGB] * OCCUPIED + [OCCUPIED_RGB] + [UNKNOWN_RGB] * (255 - OCCUPIED), np.uint8)
_ROBOT_MARKER = 0.17 * np.array([[1, 0], [-0.7, 0.6], [-0.7, -0.6]])
_GOAL_MARKER = 0.22 * np.array([[1, 0.7], [0, 0], [1, -0.7]])


class MapView(NamedTuple):
    """The contents of a map image, in the map frame and in metres."""

    bounds: tuple[float, float, float, float]  # x min, y min, x max, y max.
    grid: Grid | None
    objects: dict[int, tuple[ObjectClass, SE2]]  # By landmark id.
    trajectory: Sequence[Estimate]
    goals: Sequence[SE2] = ()
    ground_truth_footprints: Sequence[np.ndarray] = ()  # Closed polygons, each (N, 2).
    map_points: np.ndarray | None = None  # (N, 2) or (N, 3).


def get_landmark_colour(landmark_id: int) -> Colour:
    """Return the RGB colour of `landmark_id`, or grey if it is negative."""
    if landmark_id < 0:
        return NO_LANDMARK_RGB
    return tuple(int(255 * channel) for channel in hsv_to_rgb(landmark_id * 0.618 % 1, 0.75, 0.85))


def draw_map(view: MapView, max_width: int, max_height: int) -> np.ndarray:
    """Return an RGB image of `view`, at most `max_width` x `max_height` pixels, with a scale bar and a legend.

    Each part of the trajectory has the colour of the landmark that determined the pose there.
    """
    canvas = _Canvas(view.bounds, max_width, max_height - LEGEND_HEIGHT_PX)
    legend: dict[str, Colour] = {}
    if view.grid:
        canvas.draw_grid(view.grid)
        legend |= {"free": FREE_RGB, "occupied": OCCUPIED_RGB, "unknown": UNKNOWN_RGB}
    if view.map_points is not None and len(view.map_points):
        canvas.draw_points(view.map_points[:, :2], MAP_POINT_RGB)
        legend["points"] = MAP_POINT_RGB
    if view.trajectory:
        legend["trajectory"] = _draw_trajectory(canvas, view.trajectory)
    for landmark_id, (object_class, pose) in view.objects.items():
        legend["objects"] = get_landmark_colour(landmark_id)
        footprint = canvas.to_pixels(pose.apply(np.array(object_class.footprint)))
        cv2.fillPoly(canvas.image, [footprint.astype(np.int32)], legend["objects"])
    for points in view.ground_truth_footprints:
        canvas.draw_polyline(points, FOREGROUND_RGB, is_closed=True)
        legend["truth"] = FOREGROUND_RGB
    for object_class, pose in view.objects.values():
        x, y = canvas.to_pixels(pose.position + np.array([0, object_class.radius_m + 0.05]))
        label = object_class.name[:MAX_LABEL_LENGTH]
        _draw_text(canvas.image, label, x - 3 * len(label), y, 0.36)
    for goal in view.goals:
        canvas.draw_polyline(goal.apply(_GOAL_MARKER), GOAL_RGB, thickness=2)
        legend["goals"] = GOAL_RGB
    return np.vstack([canvas.image, _draw_legend(legend, canvas.image.shape[1], canvas.pixels_per_m)])


def draw_demo_frame(overlay: np.ndarray, goal_image: np.ndarray | None, view: MapView, caption: str) -> np.ndarray:
    """Return an 880x510 RGB image: `overlay` above `goal_image`, the map `view` on their right, and `caption` below."""
    frame = _create_image(880, 510, UNKNOWN_RGB)
    frame[480:] = 255
    _draw_text(frame, caption, 6, 501, 0.55)
    for top, title, image in ((0, "camera", overlay), (240, "goal image", goal_image)):
        if image is not None:
            frame[top : top + 240, :320] = cv2.resize(image, (320, 240), interpolation=cv2.INTER_AREA)
            frame[top : top + 20, : 12 + 7 * len(title)] = 255
            _draw_text(frame, title, 6, top + 14)
    map_image = draw_map(view._replace(goals=view.goals[-1:]), 560, 480)
    height, width = map_image.shape[:2]
    top, left = (480 - height) // 2, 320 + (560 - width) // 2
    frame[top : top + height, left : left + width] = map_image
    return frame


class _Canvas:
    """An image of at most `max_width` x `max_height` pixels that covers `bounds`, with the map's y axis upward."""

    def __init__(self, bounds: tuple[float, float, float, float], max_width: int, max_height: int) -> None:
        lower, upper = np.reshape(bounds, (2, 2))
        size_m = upper - lower + 2 * MARGIN_M
        self.pixels_per_m = float(min([max_width, max_height] / size_m))
        size_px = np.maximum((size_m * self.pixels_per_m).astype(int), [min(MIN_WIDTH_PX, max_width), 1])
        self._centre_m, self._centre_px = (lower + upper) / 2, size_px / 2
        self.image = _create_image(size_px[0], size_px[1], UNKNOWN_RGB)

    def to_pixels(self, points: np.ndarray) -> np.ndarray:
        return self._centre_px + (points - self._centre_m) * [self.pixels_per_m, -self.pixels_per_m]

    def draw_polyline(self, points: np.ndarray, colour: Colour, is_closed: bool = False, thickness: int = 1) -> None:
        pixels = (self.to_pixels(points) * 2**_SUBPIXEL_BITS).astype(np.int32)
        cv2.polylines(self.image, [pixels], is_closed, colour, thickness, cv2.LINE_AA, _SUBPIXEL_BITS)

    def draw_points(self, points: np.ndarray, colour: Colour) -> None:
        pixels = self.to_pixels(points)
        columns, rows = pixels[((pixels >= 0) & (pixels < self.image.shape[1::-1])).all(axis=1)].astype(int).T
        self.image[rows, columns] = colour

    def draw_grid(self, grid: Grid) -> None:
        (x, y), cell_px = self.to_pixels(grid.to_points(np.zeros(2))), self.pixels_per_m * CELL_SIZE_M
        transform, size = np.array([[cell_px, 0, x], [0, -cell_px, y]]), self.image.shape[1::-1]
        colours = _CELL_COLOURS[grid.cells.view(np.uint8)]
        self.image = cv2.warpAffine(colours, transform, size, flags=cv2.INTER_NEAREST, borderValue=UNKNOWN_RGB)


def _create_image(width: int, height: int, colour: Colour) -> np.ndarray:
    return np.tile(np.full((1, width, 3), colour, np.uint8), (height, 1, 1))  # Many times faster than one np.full.


def _draw_trajectory(canvas: _Canvas, trajectory: Sequence[Estimate]) -> Colour:
    """Draw `trajectory` and the robot at its end, and return the colour of its last part."""
    estimates = list(islice(trajectory, 0, None, len(trajectory) // MAX_TRAJECTORY_POINT_COUNT + 2))
    points = np.array([estimate.pose.position for estimate in estimates])
    landmark_ids = [estimate.source_landmark_id for estimate in estimates]
    boundaries = np.flatnonzero(np.diff(landmark_ids)) + 1
    thickness = 2 if canvas.image.shape[1] > 700 else 1
    for start, end in zip([0, *boundaries], [*boundaries, len(estimates)]):
        canvas.draw_polyline(points[start : end + 1], get_landmark_colour(landmark_ids[start]), thickness=thickness)
    canvas.draw_polyline(trajectory[-1].pose.apply(_ROBOT_MARKER), FOREGROUND_RGB, is_closed=True, thickness=2)
    return get_landmark_colour(landmark_ids[-1])


def _draw_legend(colours: dict[str, Colour], width: int, pixels_per_m: float) -> np.ndarray:
    """Return a strip `width` pixels wide with a scale bar and a colour sample for each entry of `colours`."""
    strip = np.full((LEGEND_HEIGHT_PX, width, 3), 255, np.uint8)
    length_m = 10 ** np.floor(np.log10(0.4 * width / pixels_per_m))
    bar_end = 8 + round(length_m * pixels_per_m)
    cv2.line(strip, (8, 10), (bar_end, 10), FOREGROUND_RGB, 2)
    _draw_text(strip, f"{length_m:g} m", bar_end + 6, 14, 0.36)
    x = 8
    for label, colour in colours.items():
        cv2.rectangle(strip, (x, 23), (x + 9, 32), colour, cv2.FILLED)
        cv2.rectangle(strip, (x, 23), (x + 9, 32), FOREGROUND_RGB)
        _draw_text(strip, label, x + 13, 32, 0.36)
        x += 21 + cv2.getTextSize(label, cv2.FONT_HERSHEY_SIMPLEX, 0.36, 1)[0][0]
    return strip


def _draw_text(image: np.ndarray, text: str, x: float, y: float, font_scale: float = 0.42) -> None:
    cv2.putText(image, text, (int(x), int(y)), cv2.FONT_HERSHEY_SIMPLEX, font_scale, FOREGROUND_RGB, 1, cv2.LINE_AA)
