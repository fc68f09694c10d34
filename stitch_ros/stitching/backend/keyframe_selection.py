"""Selects the frames that enter the factor graph, and copies the graph's solution to the landmarks."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from stitch_ros.geometry.se2 import SE2
from stitch_ros.geometry.viewpoint import Viewpoint
from stitch_ros.interfaces.sighting import Sighting
from stitch_ros.stitching.config import KeyframeConfig
from stitch_ros.stitching.frontend.odometry import RelativePose
from stitch_ros.stitching.frontend.pose_filter import PoseFilter
from stitch_ros.stitching.frontend.relocalisation import compute_object_pose
from stitch_ros.stitching.mapping.landmarks import Landmark, Landmarks, Match, ViewBin, compute_azimuth_sector
from stitch_ros.stitching.mapping.scene_map import SceneMap
from stitch_ros.stitching.submaps.store import Submap

_MIN_DRIFT_DISTANCE_M = 0.5


@dataclass(frozen=True, eq=False)
class _Keyframe:
    pose: SE2  # T_map_camera.
    matches: Sequence[Match]
    motion: RelativePose | None  # From the previous keyframe; None if odometry was interrupted in between.
    submap_sightings: Sequence[tuple[Submap, RelativePose]] = ()  # Each with T_submap_camera.
    is_motion_tracked: bool = False  # Submaps have tracked the camera ever since the previous keyframe.


@dataclass
class _RoundRobinCursor:
    """Cycles through the landmarks until `remaining_count` of them have been returned."""

    remaining_count: int = 0
    index: int = 0

    def take_next(self, landmarks: Landmarks) -> Landmark | None:
        if not (self.remaining_count and len(landmarks)):
            return None
        self.remaining_count, self.index = self.remaining_count - 1, (self.index + 1) % len(landmarks)
        return landmarks[self.index]


class KeyframeSelector:
    """Extends the graph of `scene_map`. Keyframes are limited per view bin, so the graph is bounded in a known room."""

    def __init__(self, config: KeyframeConfig, scene_map: SceneMap) -> None:
        self._config, self._landmarks, self._graph = config, scene_map.landmarks, scene_map.graph
        self._submaps = scene_map.submaps
        self._reference: tuple[Submap, np.ndarray] | None = None
        self._is_motion_tracked = False
        self._motion_since_keyframe: RelativePose | None = None
        self._skipped_frame: _Keyframe | None = None  # The latest frame with matches, if it did not become a keyframe.
        self._motion_since_skipped_frame = RelativePose()
        self._latest_keys: set[int] = set()  # Of the landmarks in the latest frame with matches.
        self._pose_cursor, self._covariance_cursor = _RoundRobinCursor(), _RoundRobinCursor()
        self._frames_since_covariance_refresh = 0

    def add_motion(self, motion: RelativePose) -> None:
        """Accumulate the camera's `motion` since the previous frame."""
        self._motion_since_keyframe = self._motion_since_keyframe and self._motion_since_keyframe.compose(motion)
        if self._skipped_frame:
            self._motion_since_skipped_frame = self._motion_since_skipped_frame.compose(motion)

    def reset_motion(self) -> None:
        """Discard the accumulated motion, so that no odometry factor connects the next keyframe to the previous one."""
        self._motion_since_keyframe = self._skipped_frame = None
        self._latest_keys = set()

    def set_reference_submap(self, submap: Submap | None, covariance: np.ndarray | None = None) -> None:
        """Declare the `submap` that tracks the camera with `covariance` (3, 3), or None. Later keyframes sight it."""
        is_in_graph = submap is not None and submap.index < self._graph.count_rows("submaps")
        self._reference = (submap, covariance) if submap and is_in_graph and covariance is not None else None
        self._is_motion_tracked &= self._reference is not None

    def add_submap_keyframe(
        self, pose: SE2, sightings: Sequence[tuple[Submap, SE2]], covariance: np.ndarray, closes_loop: bool = False
    ) -> None:
        """Add a keyframe at T_map_camera `pose`, and optimise.

        `sightings` pairs each submap with the T_map_camera that it implies, with `covariance` (3, 3). The first may be
        new to the graph. `closes_loop` optimises the whole graph.
        """
        if (submap := sightings[0][0]).index == self._graph.count_rows("submaps"):
            self._graph.add_submap(submap.pose)
        measurements = [self._measure_submap(submap, T_map_camera, covariance) for submap, T_map_camera in sightings]
        self._add_keyframe(_Keyframe(pose, (), self._motion_since_keyframe, measurements, self._is_motion_tracked))
        self._motion_since_keyframe, self._skipped_frame, self._is_motion_tracked = RelativePose(), None, True
        self._graph.optimise(relinearise=closes_loop)
        self.refresh_all()

    def refresh_all(self) -> None:
        """Copy the graph's solution to every submap and object."""
        self._refresh_submaps()
        for landmark in self._landmarks:
            self._landmarks.set_pose(landmark, self._graph.get_object_pose(landmark.key))

    def is_position_certain(self, landmark: Landmark, pose_filter: PoseFilter) -> bool:
        """Return whether the drift between `landmark` and `pose_filter`'s pose is under half the landmark's radius."""
        if (camera_pose := self._compute_relative_pose(landmark, pose_filter)) is None:
            return False
        jacobian = camera_pose.step.adjoint()[:2]
        variance_m2 = np.trace(jacobian @ camera_pose.covariance @ jacobian.T)
        return bool(variance_m2 < (landmark.object_class.radius_m / 2) ** 2)

    def compute_loop_chi2(self, match: Match, pose_filter: PoseFilter) -> float:
        """Return the gate's statistic for `match`, including the drift from its landmark to `pose_filter`'s pose.

        The result is infinite if the pose is not connected to the graph.
        """
        if (camera_pose := self._compute_relative_pose(match.landmark, pose_filter)) is None:
            return np.inf
        predicted, size = Viewpoint.from_pose(camera_pose.step), match.sighting.dimension_count
        residual = match.sighting.viewpoint.compute_residual(predicted, match.sighting.symmetry)[:size]
        jacobian = predicted.compute_camera_jacobian()[:size]
        covariance = jacobian @ camera_pose.covariance @ jacobian.T + match.covariance
        return pose_filter.gate.compute_chi2(residual, covariance)

    def maybe_add_keyframe(
        self, pose: SE2, matches: Sequence[Match], new_objects: Sequence[Sighting] = (), closes_loop: bool = False
    ) -> SE2 | None:
        """Add a keyframe at T_map_camera `pose` if it is informative, and return its optimised pose, or else None.

        `matches` are its sightings of landmarks, and `new_objects` become landmarks. `closes_loop` forces a keyframe
        and a global optimisation.
        """
        if not (matches or new_objects):
            return None
        adds_connection = bool(closes_loop or new_objects or self._find_new_edges(matches))
        if not (adds_connection or self._is_novel_view(pose, matches)):
            self._skipped_frame = self._create_keyframe(pose, matches)
            self._motion_since_skipped_frame = RelativePose()
            self._latest_keys = {match.landmark.key for match in matches}
            return None

        # Mapped areas add no keyframes, so the previous keyframe may be distant. Connect through the latest matches.
        if adds_connection and self._skipped_frame:
            self._add_keyframe(self._skipped_frame)
            self._graph.optimise()
            self._motion_since_keyframe = self._motion_since_skipped_frame
        matches = [*matches, *(self._add_landmark(sighting, pose) for sighting in new_objects)]
        self._add_keyframe(self._create_keyframe(pose, matches))
        self._landmarks.covisibility_edges |= self._find_new_edges(matches)
        self._latest_keys = {match.landmark.key for match in matches}
        self._motion_since_keyframe, self._skipped_frame = RelativePose(), None
        self._is_motion_tracked = self._reference is not None
        self._graph.optimise(relinearise=closes_loop)
        self._refresh_submaps()

        nearby = self._landmarks.find_within_radius(pose, self._config.refresh_radius_m)[: self._config.refresh_count]
        for landmark in self._landmarks if closes_loop else nearby:
            self._landmarks.set_pose(landmark, self._graph.get_object_pose(landmark.key))
        for landmark in (match.landmark for match in matches if not match.landmark.covariance.any()):
            landmark.covariance = self._graph.compute_object_covariance(landmark.key)
        self._pose_cursor.remaining_count = self._covariance_cursor.remaining_count = len(self._landmarks)
        return self._graph.get_latest_keyframe_pose()

    def refresh_landmarks(self) -> None:
        """Copy the solution to a bounded number of stale landmarks, so that the cost is independent of the map size."""
        config, graph, landmarks = self._config, self._graph, self._landmarks
        if landmark := self._pose_cursor.take_next(landmarks):
            landmarks.set_pose(landmark, graph.get_object_pose(landmark.key))
        # The first marginal after an optimisation traverses the whole graph, and the following ones reuse that work.
        self._frames_since_covariance_refresh += 1
        if self._frames_since_covariance_refresh * config.covariance_refresh_divisor > graph.count_rows("keyframes"):
            self._frames_since_covariance_refresh = 0
            for _ in range(config.refresh_count):
                if landmark := self._covariance_cursor.take_next(landmarks):
                    landmark.covariance = graph.compute_object_covariance(landmark.key)

    def _refresh_submaps(self) -> None:
        """All move together, because one image is matched with several of them."""
        for submap in self._submaps.submaps[: self._graph.count_rows("submaps")]:
            self._submaps.move_submap(submap, self._graph.get_submap_pose(submap.index))

    def _create_keyframe(self, pose: SE2, matches: Sequence[Match]) -> _Keyframe:
        sightings = [self._measure_submap(self._reference[0], pose, self._reference[1])] if self._reference else []
        return _Keyframe(pose, matches, self._motion_since_keyframe, sightings, self._is_motion_tracked)

    def _measure_submap(self, submap: Submap, T_map_camera: SE2, covariance: np.ndarray) -> tuple[Submap, RelativePose]:
        """Return `submap` with T_submap_camera. A submap is treated as rigid, so its deformation is added as noise."""
        pose, rotation = submap.pose.inverse() @ T_map_camera, T_map_camera.rotation_matrix_3x3()
        drift_sigmas = np.array(self._config.submap_drift_sigmas)[[0, 0, 1]] * (pose.length + _MIN_DRIFT_DISTANCE_M)
        return submap, RelativePose(pose, rotation.T @ covariance @ rotation + np.diag(drift_sigmas**2))

    def _compute_relative_pose(self, landmark: Landmark, pose_filter: PoseFilter) -> RelativePose | None:
        """Return T_object_camera with the covariance of both the graph and the filter."""
        if not self._latest_keys:
            return None
        rotation = pose_filter.pose.rotation_matrix_3x3()
        camera_pose = self._graph.compute_relative_pose(landmark.key, pose_filter.pose, min(self._latest_keys))
        return camera_pose.compose(RelativePose(covariance=rotation.T @ pose_filter.covariance @ rotation))

    def _add_landmark(self, sighting: Sighting, T_map_camera: SE2) -> Match:
        landmarks, class_name = self._landmarks, str(sighting.kind)
        pose = compute_object_pose(sighting, T_map_camera)
        landmark = Landmark(
            landmarks.allocate_id(class_name),
            self._graph.add_object(pose, is_oriented=sighting.symmetry > 0),
            landmarks.object_classes[class_name],
            pose,
            provisional=bool(landmarks.get_by_class(class_name)),
        )
        landmarks.add(landmark)
        return Match(landmark, sighting)

    def _find_new_edges(self, matches: Sequence[Match]) -> set[tuple[int, int]]:
        keys = {match.landmark.key for match in matches}
        if not keys & self._latest_keys:
            keys |= {key for key in self._latest_keys if self._landmarks.get_by_key(key)}
        return set(combinations(sorted(keys), 2)) - self._landmarks.covisibility_edges

    def _is_novel_view(self, pose: SE2, matches: Sequence[Match]) -> bool:
        config, motion = self._config, self._motion_since_keyframe
        if motion and motion.step.travel_distance < config.min_spacing:
            return False
        return any(
            match.landmark.view_bin_counts[self._compute_view_bin(match, pose, len(matches))] < config.max_per_view_bin
            for match in matches
        )

    def _add_keyframe(self, keyframe: _Keyframe) -> None:
        graph, pose, motion = self._graph, keyframe.pose, keyframe.motion
        gap_variance = self._config.odometry_gap_sigma**2
        # The submaps' bundle adjustment has already used the odometry of a tracked motion.
        if motion is None or keyframe.is_motion_tracked or motion.covariance[2, 2] > gap_variance:
            previous_pose = graph.get_latest_keyframe_pose() if graph.count_rows("keyframes") else pose
            motion = RelativePose(previous_pose.inverse() @ pose, gap_variance * np.eye(3))
        index = graph.add_keyframe(pose, motion)
        for submap, T_submap_camera in keyframe.submap_sightings:
            graph.add_submap_sighting(index, submap.index, T_submap_camera)
        for match in keyframe.matches:
            landmark, sighting = match
            residual, _, landmark_jacobian = match.linearise(pose)
            # Of the azimuths that the symmetry makes equivalent, use the one nearest to the prediction.
            azimuth = landmark.predict_viewpoint(pose).azimuth + (residual[2] if sighting.symmetry else 0)
            viewpoint = Viewpoint(sighting.viewpoint.log_range, sighting.viewpoint.bearing, azimuth)
            covariance = self._config.covariance_scale * sighting.covariance
            graph.add_sighting(index, landmark.key, len(residual), viewpoint, covariance)
            landmark.view_bin_counts[self._compute_view_bin(match, pose, len(keyframe.matches))] += 1
            information = landmark_jacobian.T @ np.linalg.solve(match.covariance, landmark_jacobian)
            landmark.information = landmark.information + information

    def _compute_view_bin(self, match: Match, T_map_camera: SE2, match_count: int) -> ViewBin:
        viewpoint = match.landmark.predict_viewpoint(T_map_camera)
        log_sigma = np.log(match.sighting.covariance[0, 0]) / 2
        return ViewBin(
            compute_azimuth_sector(viewpoint.azimuth),
            int(viewpoint.log_range // self._config.log_range_bin_width),
            int(log_sigma // self._config.log_sigma_bin_width),
            int(match_count > 1),
        )
