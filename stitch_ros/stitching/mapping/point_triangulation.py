"""Triangulates live keypoints over three images, to find obstacles that the map does not contain."""

from collections import deque
from typing import NamedTuple

import numpy as np

from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.keypoints import Keypoints, normalise_descriptors
from stitch_ros.stitching.mapping.occupancy_config import PointObstacleConfig
from stitch_ros.stitching.submaps.calibration import Calibration
from stitch_ros.stitching.submaps.projection import compute_directions

EARLIER_VIEW_COUNT = 3
MIN_BASELINE_M, MAX_BASELINE_M = 0.08, 1.0
MAX_EPIPOLAR_ERROR_SIGMAS = 2.0
MIN_PARALLAX_RAD = 0.025
MAX_RANGE_DIFFERENCE_FRACTION = 0.1  # Between the triangulations with two earlier images.
MIN_RANGE_M = 0.15
FLOOR_SIMILARITY_MARGIN = 0.08  # A repeated floor pattern also matches at wrong ranges, so the floor has priority.


class _View(NamedTuple):
    position: np.ndarray  # (3,), of the camera in the map.
    rays: np.ndarray  # (N, 3), unit vectors.
    sigmas: np.ndarray  # (N,), in radians.
    descriptors: np.ndarray


class PointTriangulator:
    """Keeps the latest few images that were taken at distinct positions."""

    def __init__(self, config: PointObstacleConfig) -> None:
        self._config = config
        self._views: deque[_View] = deque(maxlen=EARLIER_VIEW_COUNT)

    def reset(self) -> None:
        """Discard the earlier images, because their poses are invalid."""
        self._views.clear()

    def add_image(self, keypoints: Keypoints, T_map_camera: SE2, calibration: Calibration) -> np.ndarray:
        """Return the obstacle points (N, 2) among the `keypoints` of a camera with `calibration` at `T_map_camera`."""
        config, lens = self._config, calibration.lens
        azimuths, slopes = compute_directions(keypoints.coordinates, np.array([*T_map_camera, *calibration.tilt]), lens)
        rays = np.column_stack([np.cos(azimuths), np.sin(azimuths), slopes]) / np.hypot(1, slopes)[:, None]
        position = np.append(T_map_camera.position, lens.height_m)
        view = _View(position, rays, keypoints.sigmas, normalise_descriptors(keypoints.descriptors))
        if self._views and np.linalg.norm(view.position - self._views[-1].position) < MIN_BASELINE_M:
            self._views[-1] = view  # The same position gives no new range, but may face another direction.
            return np.zeros((0, 2))
        ranges_m, floor_counts = np.full((EARLIER_VIEW_COUNT, len(rays)), np.nan), np.zeros(len(rays), int)
        for index, earlier in enumerate(self._views):
            if np.linalg.norm(view.position - earlier.position) < MAX_BASELINE_M:
                ranges_m[index], is_on_floor = self._triangulate(view, earlier)
                floor_counts += is_on_floor
        self._views.append(view)

        first, second = np.triu_indices(EARLIER_VIEW_COUNT, 1)
        is_consistent = np.abs(np.log(ranges_m[first] / ranges_m[second])) < MAX_RANGE_DIFFERENCE_FRACTION
        rows = np.flatnonzero(is_consistent.any(axis=0))
        distances_m = ranges_m[first[is_consistent[:, rows].argmax(axis=0)], rows]
        points, is_near = view.position + distances_m[:, None] * rays[rows], distances_m < config.max_range_m
        is_obstacle = is_near & (points[:, 2] > config.min_height_m) & (points[:, 2] < config.max_height_m)
        return points[is_obstacle & (floor_counts[rows] == 0), :2]

    def _triangulate(self, view: _View, earlier: _View) -> tuple[np.ndarray, np.ndarray]:
        """Return the distance to each keypoint of `view` or NaN, and whether some match puts it on the floor."""
        min_similarity, similarities = self._config.min_similarity, view.descriptors @ earlier.descriptors.T
        rows, columns = np.divmod(
            np.flatnonzero(similarities > min_similarity - FLOOR_SIMILARITY_MARGIN), len(earlier.rays)
        )
        x, y, z = baseline = earlier.position - view.position
        normals = view.rays @ np.array([[0, z, -y], [-z, 0, x], [y, -x, 0]])  # Of each keypoint's epipolar plane.
        max_errors = MAX_EPIPOLAR_ERROR_SIGMAS * view.sigmas * np.linalg.norm(normals, axis=1)
        cosines = (view.rays @ earlier.rays.T)[rows, columns]
        # A match without parallax gives no range, but must compete: otherwise a distant point matches another nearby.
        is_distant = cosines >= np.cos(MIN_PARALLAX_RAD)
        is_kept = is_distant | (np.abs((normals @ earlier.rays.T)[rows, columns]) < max_errors[rows])
        rows, columns, cosines, is_distant = rows[is_kept], columns[is_kept], cosines[is_kept], is_distant[is_kept]
        along_m, earlier_along_m = (view.rays @ baseline)[rows], (earlier.rays @ baseline)[columns]
        squared_sines = np.where(is_distant, np.nan, np.maximum(1 - cosines**2, 1e-12))
        distances_m = (along_m - cosines * earlier_along_m) / squared_sines
        is_valid = np.minimum(distances_m, (cosines * along_m - earlier_along_m) / squared_sines) > MIN_RANGE_M
        heights_m = view.position[2] + distances_m * view.rays[rows, 2]
        is_on_floor = np.zeros(len(view.rays), bool)
        is_on_floor[rows[is_valid & (np.abs(heights_m) < self._config.min_height_m)]] = True

        pairs = np.flatnonzero((is_valid | is_distant) & (similarities[rows, columns] > min_similarity))
        pairs = pairs[np.argsort(-similarities[rows[pairs], columns[pairs]])]
        pairs = pairs[np.unique(rows[pairs], return_index=True)[1]]
        ranges_m = np.full(len(view.rays), np.nan)
        ranges_m[rows[pairs]] = distances_m[pairs]
        return ranges_m, is_on_floor
