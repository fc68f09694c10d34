"""Finds corners at several scales, spreads them over the image and describes them."""

import cv2
import numpy as np
from pydantic import Field

from stitch_ros.config import Settings
from stitch_ros.geometry.camera import Camera
from stitch_ros.interfaces.keypoints import Keypoints
from stitch_ros.perception.keypoints.descriptor import compute_descriptors

BORDER_PX = 6
GRID_CELL_PX = 48
MAX_COORDINATE = 2.0  # 63 degrees from the optical axis; beyond it the image plane is too stretched to be matched.


class KeypointConfig(Settings):
    """How keypoints are detected."""

    max_count: int = Field(250, ge=0, le=4000, description="Keypoints per image; 0 turns keypoints and submaps off")
    max_pixel_count: int = Field(640 * 480, ge=10_000, description="Larger images are reduced to this size first")
    level_count: int = Field(3, ge=1, le=6, description="Levels of the image pyramid")
    level_ratio: float = Field(1.5, gt=1, le=2, description="Scale between two levels")
    min_contrast: float = Field(1.2, gt=0, description="Weakest corner, in grey levels per pixel")
    spacing_m: float = Field(0.23, gt=0, description="Translation after which keypoints are extracted again")
    spacing_rad: float = Field(0.3, gt=0, description="Rotation after which they are extracted again")
    max_period_s: float = Field(0.55, ge=0, description="Time after which they are extracted again without motion")
    sigma_px: float = Field(0.5, gt=0, description="Standard deviation of a corner's position, in pixels of its level")


def extract_keypoints(
    image: np.ndarray, camera: Camera, config: KeypointConfig | None = None, mask: np.ndarray | None = None
) -> Keypoints:
    """Return the keypoints of an RGB or greyscale `image`, undistorted with the intrinsics of `camera`.

    Pixels that are nonzero in `mask` belong to objects, which may move, and give no keypoints.
    """
    config = config or KeypointConfig()
    image, mask, camera = camera.make_upright(image, mask)
    excluded = None if mask is None else (mask != 0).view(np.uint8)
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if image.ndim == 3 else image
    size = np.array(grey.shape[::-1])
    first_scale = max(1.0, np.sqrt(grey.size / config.max_pixel_count))
    shares = config.level_ratio ** -np.arange(config.level_count)
    level, pixels, sigmas_px, descriptors = grey, [], [], []
    for index, share in enumerate(shares / shares.sum()):
        level_size = np.maximum(np.round(size / (first_scale * config.level_ratio**index)), 16).astype(int)
        level = cv2.resize(level, level_size.tolist(), interpolation=cv2.INTER_LINEAR if index else cv2.INTER_AREA)
        corners = _detect_corners(level, round(share * config.max_count), config.min_contrast, excluded)
        descriptors.append(compute_descriptors(cv2.pyrDown(level), corners))
        pixels.append((corners + 0.5) * size / level_size - 0.5)
        sigmas_px.append(np.full(len(corners), config.sigma_px * size[0] / level_size[0]))
    bearings, slopes = camera.unproject_pixels(np.concatenate(pixels)).T
    rays = np.column_stack([np.cos(bearings), np.sin(bearings), slopes]) @ camera.mount.R_camera_optical
    coordinates = rays[:, :2] / rays[:, 2:]
    is_usable = (np.abs(coordinates) < MAX_COORDINATE).all(axis=1)  # False for NaN too.
    sigmas = np.concatenate(sigmas_px) / camera.K[0, 0]
    brightness = cv2.mean(level)[0] / 255
    return Keypoints(coordinates[is_usable], sigmas[is_usable], np.concatenate(descriptors)[is_usable], brightness)


def _detect_corners(level: np.ndarray, count: int, min_contrast: float, excluded: np.ndarray | None) -> np.ndarray:
    """Return up to `count` subpixel maxima (N, 2) of the corner response, the best of every grid cell first."""
    smooth = cv2.GaussianBlur(level, (3, 3), 0)
    response = cv2.cornerMinEigenVal(smooth, 3)
    if excluded is not None:
        excluded = cv2.resize(excluded, level.shape[::-1], interpolation=cv2.INTER_NEAREST)
        response[cv2.dilate(excluded, np.ones((2 * BORDER_PX + 1,) * 2, np.uint8)) > 0] = 0
    threshold = (min_contrast * 2 / 3 / 255) ** 2 * 9
    is_peak = response >= cv2.max(cv2.dilate(response, np.ones((5, 5), np.uint8)), threshold)
    rows, columns = np.divmod(np.flatnonzero(is_peak), level.shape[1])
    is_inside = (np.minimum(rows, columns) >= BORDER_PX) & (rows < level.shape[0] - BORDER_PX)
    is_inside &= columns < level.shape[1] - BORDER_PX
    rows, columns = rows[is_inside], columns[is_inside]

    strengths, cells = response[rows, columns], rows // GRID_CELL_PX * level.shape[1] + columns // GRID_CELL_PX
    order = np.lexsort([-strengths, cells])
    ranks = np.arange(len(order)) - np.searchsorted(cells[order], cells[order])
    selected = order[np.argsort(-strengths[order] / (1.0 + ranks) ** 3)[:count]]
    rows, columns, peak = rows[selected], columns[selected], strengths[selected]

    def fit_parabola(before: np.ndarray, after: np.ndarray) -> np.ndarray:
        return (after - before) / (2 * (2 * peak - before - after) + 1e-12)

    x = columns + fit_parabola(response[rows, columns - 1], response[rows, columns + 1])
    y = rows + fit_parabola(response[rows - 1, columns], response[rows + 1, columns])
    return np.column_stack([x, y])
