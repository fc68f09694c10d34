"""Turns the pose filter's state into the estimate that the robot reports, with the errors that the filter omits."""

from collections.abc import Sequence

import numpy as np

from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.estimate import EstimateState
from stitch_ros.stitching.backend.map_uncertainty import MapUncertainty
from stitch_ros.stitching.config import StitcherConfig
from stitch_ros.stitching.mapping.landmarks import Landmark, Match
from stitch_ros.stitching.mapping.scene_map import SceneMap
from stitch_ros.stitching.submaps.frontend import SubmapFrontend


class PoseReporter:
    """Judges poses in `scene_map`, whose submaps `submaps` tracks, by the thresholds of `config`."""

    def __init__(self, config: StitcherConfig, scene_map: SceneMap, submaps: SubmapFrontend) -> None:
        self._config, self._map, self._submaps = config, scene_map, submaps
        self._map_uncertainty = MapUncertainty(config.map_uncertainty, scene_map.landmarks, scene_map.graph)
        self.source: Landmark | None = None  # The object that determines the latest pose most precisely.

    def set_matches(self, matches: Sequence[Match], T_map_camera: SE2) -> None:
        """Record the `matches` of the latest frame, whose pose is `T_map_camera`."""
        self.source = min(matches, key=_compute_range_variance).landmark if matches else None
        if self.source:
            self._map_uncertainty.set_source(self.source, T_map_camera)

    def compute_map_covariance(self, T_map_base: SE2) -> np.ndarray:
        """Return the covariance (3, 3) that the deformation of the map gives `T_map_base`."""
        covariance = self._map_uncertainty.compute_pose_covariance(T_map_base)
        return covariance + self._map.submaps.has_geometry * np.diag(self._config.submaps.map_sigmas) ** 2

    def compute_frame_covariance(self, T_map_base: SE2, unverified_landmark: Landmark | None) -> np.ndarray:
        """Return the covariance (3, 3) from errors that `T_map_base` shares with all that is near it.

        These are the map's scale and drift, and a move of `unverified_landmark`, on which alone the pose rests. They do
        not make the robot lost.
        """
        store, covariance = self._map.submaps, np.zeros((3, 3))
        if store.has_geometry:
            covariance = store.compute_deformation_covariance(T_map_base, self._config.submaps.drift_fraction)
        if unverified_landmark and self._config.objects_may_move and not unverified_landmark.is_fixed:
            jacobian = T_map_base.rotation_matrix_3x3() @ (T_map_base.inverse() @ unverified_landmark.pose).adjoint()
            covariance += jacobian @ np.diag(self._config.map_uncertainty.moved_object_sigmas) ** 2 @ jacobian.T
        return covariance

    def select_state(self, covariance: np.ndarray, is_map_growing: bool) -> tuple[EstimateState, str]:
        """Return the state and the reason of a pose with `covariance` (3, 3) that nothing contradicts."""
        reason = "" if self.source else self._submaps.describe_coasting()
        is_tracking = self.source is not None or self._submaps.is_tracking
        if not reason and (self._map.is_empty or (is_tracking and is_map_growing)):
            return EstimateState.MAPPING, ""
        if not self._map.is_empty and np.trace(covariance[:2, :2]) > self._config.lost_spread_m**2:
            cause = "too far on odometry alone: the position sigma exceeds lost_spread_m"
            return EstimateState.LOST, "; ".join(filter(None, [cause, reason]))
        return EstimateState.TRACKING if is_tracking and not reason else EstimateState.COASTING, reason


def _compute_range_variance(match: Match) -> float:
    return float(match.covariance[0, 0] * match.sighting.viewpoint.range_m**2)
