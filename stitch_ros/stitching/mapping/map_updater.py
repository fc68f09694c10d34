"""Applies observations to a map: keyframes, new and missing landmarks, and occupancy."""

from collections.abc import Sequence

import numpy as np

from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.sighting import Sighting
from stitch_ros.stitching.backend.keyframe_selection import KeyframeSelector
from stitch_ros.stitching.config import StitcherConfig
from stitch_ros.stitching.frontend.pose_filter import PoseFilter
from stitch_ros.stitching.localiser import Frame
from stitch_ros.stitching.mapping.change_detection import ChangeDetector
from stitch_ros.stitching.mapping.landmarks import Landmark, Match
from stitch_ros.stitching.mapping.occupancy_map import MAX_CELL_COUNT, OccupancyMap
from stitch_ros.stitching.mapping.scene_map import SceneMap

_FOV_MARGIN_RAD = 1.0  # A near landmark is partly visible while its origin is well outside the field of view.


class MapUpdater:
    """Modifies `scene_map` with the thresholds of `config`. The caller decides when that is allowed."""

    def __init__(self, config: StitcherConfig, scene_map: SceneMap) -> None:
        self._config, self._map = config, scene_map
        scene_map.occupancy.config = config.occupancy
        self.keyframes = KeyframeSelector(config.keyframes, scene_map)
        self._is_grid_full = False
        self.reset_track()

    @property
    def occupancy(self) -> OccupancyMap:
        """The map's occupancy, plus the observations that await confirmation of the place."""
        return self._pending_occupancy or self._map.occupancy

    def reset_track(self) -> None:
        """Discard all observations that have not been applied, because the pose that they assumed is invalid."""
        self.keyframes.reset_motion()
        self._changes = ChangeDetector(self._config.change_detection, self._map.landmarks)
        self._pending_occupancy: OccupancyMap | None = None
        self._view_distance = self._view_time_s = -np.inf

    def close_loop(self, T_map_camera: SE2, matches: Sequence[Match]) -> SE2:
        """Add a keyframe at `T_map_camera` with `matches`, optimise the whole graph, and return the keyframe's pose."""
        self._map.revision += 1
        return self.keyframes.maybe_add_keyframe(T_map_camera, matches, closes_loop=True) or T_map_camera

    def extend_map(
        self, T_map_camera: SE2, matches: Sequence[Match], new_objects: Sequence[Sighting]
    ) -> tuple[SE2 | None, list[str]]:
        """Offer a keyframe at `T_map_camera` with `matches` and `new_objects`.

        Returns its optimised pose, or None if it was not added, and a log line for each new landmark.
        """
        landmarks, previous_count = self._map.landmarks, len(self._map.landmarks)
        if (pose := self.keyframes.maybe_add_keyframe(T_map_camera, matches, new_objects)) is None:
            self.keyframes.refresh_landmarks()
            return None, []
        self._map.revision += 1
        new_landmarks = [landmarks[index] for index in range(previous_count, len(landmarks))]
        for landmark in new_landmarks:
            self.occupancy.clear_hits_near(landmark)
        return pose, [f"mapped {landmarks.get_label(landmark)}" for landmark in new_landmarks]

    def get_missing_landmarks(self) -> list[Landmark]:
        """Return the recognisable landmarks whose positions `integrate_view` has found empty."""
        return list(filter(self._map.landmarks.is_recognisable, self._changes.get_missing_landmarks()))

    def apply_changes(self, pose_filter: PoseFilter, matches: Sequence[Match], sees_all: bool) -> list[str]:
        """Confirm duplicates and remove missing landmarks, if `matches` verify `pose_filter`'s pose. Return log lines.

        `sees_all` is that of the frame.
        """
        if not (matches and self._config.objects_may_move):
            return []
        self._changes.confirm_duplicates(matches)
        events = self._changes.remove_missing_landmarks(
            lambda landmark: self.keyframes.is_position_certain(landmark, pose_filter), sees_all
        )
        self._map.revision += bool(events)
        return events

    def integrate_view(
        self, frame: Frame, pose_filter: PoseFilter, matches: Sequence[Match], is_place_confirmed: bool
    ) -> list[str]:
        """Record the obstacles in `frame`, and the landmarks absent from `matches`, at `pose_filter`'s pose.

        The planner needs obstacles even in a frozen or unconfirmed map. Until `is_place_confirmed`, they go to a copy
        of the grid, which then replaces the map's. Returns warnings for the log.
        """
        if is_place_confirmed and self._pending_occupancy:
            self._map.occupancy.hit_counts, self._pending_occupancy = self._pending_occupancy.hit_counts, None
            self._map.occupancy.revision += 1
        elif not (is_place_confirmed or self._pending_occupancy):
            self._pending_occupancy = self._map.occupancy.copy()

        config, pose, half_fov = self._config.occupancy, pose_filter.pose, frame.camera.half_fov
        if (
            pose_filter.travel_distance - self._view_distance < config.update_spacing
            and frame.time_s - self._view_time_s < config.update_period_s
        ):
            return []
        self._view_distance, self._view_time_s = pose_filter.travel_distance, frame.time_s
        in_view = [
            landmark
            for landmark in self._map.landmarks.find_within_radius(pose, 2 * config.max_range_m)
            if abs(landmark.predict_viewpoint(pose).bearing) < half_fov + _FOV_MARGIN_RAD
        ]
        self._changes.add_view(pose, half_fov, in_view, frame.sightings, matches)
        extents, was_grid_full = [sighting.extent for sighting in frame.sightings], self._is_grid_full
        self._is_grid_full = not self.occupancy.integrate_observations(pose, half_fov, extents, in_view, frame.sees_all)
        if self._is_grid_full and not was_grid_full:
            return [f"the occupancy grid has reached its limit of {MAX_CELL_COUNT} cells: this area stays unknown"]
        return []
