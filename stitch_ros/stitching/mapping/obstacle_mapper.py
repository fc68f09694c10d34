"""Adds the evidence other than masks to an occupancy grid: the track, laser scans, sight lines and obstacle points."""

import numpy as np
from scipy.spatial import KDTree

from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.estimate import Estimate, ObstacleSensor
from stitch_ros.stitching.config import StitcherConfig
from stitch_ros.stitching.localiser import Frame
from stitch_ros.stitching.mapping.occupancy_map import OccupancyMap
from stitch_ros.stitching.mapping.point_triangulation import PointTriangulator
from stitch_ros.stitching.mapping.sight_lines import compute_sight_lines
from stitch_ros.stitching.submaps.calibration import Calibration
from stitch_ros.stitching.submaps.projection import compute_positions
from stitch_ros.stitching.submaps.store import is_triangulated

TRACK_SPACING_M = 0.08  # The track is drawn after this distance, and at each image with keypoints.
MAX_POINT_COUNT = 2000
MIN_TRACK_STEP_M = 0.02
MAX_TRACK_STEP_M = 0.4  # A longer step is a correction of the pose, not floor that was driven over.


class ObstacleMapper:
    """Follows the frames of one robot, with the thresholds of `config`."""

    def __init__(self, config: StitcherConfig) -> None:
        self._config, self._radius_m = config.occupancy, config.radius_m
        self._triangulator = PointTriangulator(config.occupancy.points)
        self.sensor = ObstacleSensor.MASKS  # At the latest frame.
        self._scan_time_s = -np.inf
        self._map_id = ""
        self._track_end: SE2 | None = None
        self._discard_track()

    def update_sensor(self, frame: Frame) -> None:
        """Set `sensor` from the inputs of `frame`."""
        if frame.scan and frame.scan.is_valid.any():
            self._scan_time_s = frame.time_s
        has_scan = abs(frame.time_s - self._scan_time_s) < self._config.scan_timeout_s
        camera_sensor = ObstacleSensor.MASKS if frame.sees_all else ObstacleSensor.NONE
        self.sensor = ObstacleSensor.SCAN if has_scan else camera_sensor

    def add_frame(
        self,
        frame: Frame,
        estimate: Estimate,
        occupancy: OccupancyMap,
        calibration: Calibration | None,
        tracked_points: np.ndarray,
    ) -> None:
        """Add `frame`, at the pose of `estimate`, to `occupancy`.

        `calibration` is that of the frame's camera, and `tracked_points` are the POINT rows that its keypoints match.
        """
        if not estimate.has_pose or estimate.map_id != self._map_id:
            self._map_id = estimate.map_id
            self._discard_track()
        if not estimate.has_pose:
            return
        T_map_base = estimate.pose
        step_m = self._track_end.distance_to(T_map_base) if self._track_end else np.inf
        is_track_due = step_m > (TRACK_SPACING_M if frame.keypoints is None else MIN_TRACK_STEP_M)
        if is_track_due and self.sensor is not ObstacleSensor.MASKS:
            start = self._track_end if self._track_end and step_m < MAX_TRACK_STEP_M else T_map_base
            occupancy.integrate_track(start, T_map_base, self._radius_m)
            self._track_end = T_map_base
        if frame.scan:
            occupancy.integrate_scan(T_map_base @ frame.scan.T_base_laser, frame.scan)
        if frame.keypoints is not None and calibration:
            T_map_camera = T_map_base @ calibration.T_base_camera
            obstacle_points = self._triangulator.add_image(frame.keypoints, T_map_camera, calibration)
            if self.sensor is ObstacleSensor.NONE:
                rows = tracked_points[is_triangulated(tracked_points)]
                positions = compute_positions(rows["mean"], rows["origin"])
                lines = compute_sight_lines(positions, T_map_camera, calibration.lens.height_m, self._config)
                occupancy.integrate_sight_lines(T_map_camera, lines)
            occupancy.obstacle_points = self._update_obstacle_points(obstacle_points, T_map_base, frame.time_s)

    def _discard_track(self) -> None:
        self._triangulator.reset()
        self._track_end = None
        self._points = np.zeros((0, 3))  # x, y and the time of each recent obstacle point.

    def _update_obstacle_points(self, new_points: np.ndarray, T_map_base: SE2, time_s: float) -> np.ndarray:
        """Add `new_points` (N, 2), and return the recent points that have enough neighbours."""
        config = self._config.points
        points = np.vstack([self._points, np.column_stack([new_points, np.full(len(new_points), time_s)])])
        distances_m = np.linalg.norm(points[:, :2] - T_map_base.position, axis=1)
        # A nearby obstacle could not be triangulated again before the robot reached it.
        is_current = (np.abs(time_s - points[:, 2]) < config.expiry_s) | (distances_m < config.retention_radius_m)
        self._points = points[is_current & (distances_m > self._radius_m)][-MAX_POINT_COUNT:]
        positions, times_s = self._points[:, :2], self._points[:, 2]
        first, second = KDTree(positions).query_pairs(config.cluster_radius_m, output_type="ndarray").T
        is_independent = times_s[first] != times_s[second]  # One corner is often found at two pyramid levels.
        counts = np.bincount(np.append(first[is_independent], second[is_independent]), minlength=len(positions))
        return positions[counts >= config.min_neighbour_count]
