"""Detects that a mapped object has been moved or removed."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np

from stitch_ros.geometry.se2 import SE2, wrap_angle
from stitch_ros.geometry.viewpoint import Viewpoint
from stitch_ros.interfaces.sighting import Sighting
from stitch_ros.stitching.config import ChangeDetectionConfig
from stitch_ros.stitching.mapping.landmarks import (
    AZIMUTH_SECTOR_COUNT,
    Landmark,
    Landmarks,
    Match,
    compute_azimuth_sector,
)

_FOOTPRINT_RAY_COUNT = 10


class ChangeDetector:
    """Counts the camera positions from which each of `landmarks` should have been visible and was absent."""

    def __init__(self, config: ChangeDetectionConfig, landmarks: Landmarks) -> None:
        self._config, self._landmarks = config, landmarks
        self._absent_views: dict[Landmark, list[SE2]] = {}
        self._reobserved_by_duplicate: dict[Landmark, set[Landmark]] = {}

    def add_view(
        self,
        T_map_camera: SE2,
        half_fov: float,
        nearby: Sequence[Landmark],
        sightings: Sequence[Sighting],
        matches: Sequence[Match],
    ) -> None:
        """Record which `nearby` landmarks are absent from a frame with `sightings` and `matches`.

        The camera is at `T_map_camera`, with a horizontal half field of view of `half_fov` radians. The landmarks are
        not modified.
        """
        config, matched = self._config, [match.landmark for match in matches]
        for landmark in nearby:
            if landmark in matched:
                self._absent_views.pop(landmark, None)
                continue
            viewpoint = landmark.predict_viewpoint(T_map_camera)
            # Two objects cannot occupy the same floor area, even if the newer one occludes the other's position.
            is_displaced = any(other.provisional and _do_footprints_overlap(other, landmark) for other in matched)
            if is_displaced or (
                self._is_detectable(landmark, viewpoint, half_fov)
                and self._is_position_empty(landmark, viewpoint, half_fov, sightings)
            ):
                views = self._absent_views.setdefault(landmark, [])
                is_distinct = all(T_map_camera.distance_to(view) > config.view_spacing_m for view in views)
                if is_distinct and len(views) < config.min_view_count:
                    views.append(T_map_camera)

    def get_missing_landmarks(self) -> list[Landmark]:
        """Return the landmarks that have been absent from enough positions."""
        return [landmark for landmark, views in self._absent_views.items() if len(views) >= self._config.min_view_count]

    def confirm_duplicates(self, matches: Sequence[Match]) -> None:
        """Clear a landmark's provisional flag once every older one of its class has appeared in `matches`."""
        for landmark, _ in matches:
            for duplicate in self._landmarks.get_same_class_landmarks(landmark):
                if duplicate.provisional:
                    reobserved = self._reobserved_by_duplicate.setdefault(duplicate, set())
                    reobserved.add(landmark)
                    duplicate.provisional = any(
                        other.key < duplicate.key and other not in reobserved
                        for other in self._landmarks.get_same_class_landmarks(duplicate)
                    )

    def remove_missing_landmarks(self, is_position_certain: Callable[[Landmark], bool], sees_all: bool) -> list[str]:
        """Remove the missing landmarks that satisfy `is_position_certain`, and return a log line for each.

        A newer provisional landmark of the same class is the moved object, and inherits the id. Unless `sees_all`, an
        unsegmented object may occlude the position, so a landmark is removed only if it has such a replacement.
        """
        landmarks, events = self._landmarks, []
        for landmark in self.get_missing_landmarks():
            del self._absent_views[landmark]
            if landmark.is_fixed or not (landmarks.get_by_key(landmark.key) and is_position_certain(landmark)):
                continue
            replacements = [
                other
                for other in landmarks.get_same_class_landmarks(landmark)
                if other.key > landmark.key and (other.provisional or not landmarks.is_recognisable(landmark))
            ]
            if not (replacements or sees_all):
                continue
            landmarks.remove(landmark)
            landmarks.moved_ids.add(landmark.id)
            name = landmark.object_class.name
            if replacements:
                replacement = replacements[-1]
                replacement.id, replacement.provisional = landmark.id, landmark.provisional
                events.append(_describe_move(landmark, replacement))
            else:
                landmarks.vacated_ids[name] = landmark.id
                events.append(f"removed {name}, which is absent from its mapped position")
        return events

    def _is_detectable(self, landmark: Landmark, viewpoint: Viewpoint, half_fov: float) -> bool:
        config, (min_range_m, max_range_m) = self._config, landmark.object_class.range_m
        if not config.min_range_fraction * min_range_m < viewpoint.range_m < max_range_m:
            return False
        if abs(viewpoint.bearing) > half_fov - config.image_margin_rad:
            return False
        # Walls have no masks, so one may occlude the landmark at azimuths from which it has never been observed.
        sector, max_offset = compute_azimuth_sector(viewpoint.azimuth), config.max_sector_offset
        return any(
            (view_bin.azimuth_sector - sector + max_offset) % AZIMUTH_SECTOR_COUNT <= 2 * max_offset
            for view_bin in landmark.view_bin_counts
        )

    def _is_position_empty(
        self, landmark: Landmark, viewpoint: Viewpoint, half_fov: float, sightings: Sequence[Sighting]
    ) -> bool:
        """Return whether enough of `landmark` would be visible, and no unrecognised segment could be that part."""
        radius_m, margin = landmark.object_class.radius_m, self._config.bearing_margin_rad
        x, y = viewpoint.to_pose().inverse().apply(np.array(landmark.object_class.footprint)).T
        vertex_bearings = np.arctan2(y, x)
        bearings = np.linspace(vertex_bearings.min(), vertex_bearings.max(), _FOOTPRINT_RAY_COUNT)
        is_visible = np.abs(bearings) < half_fov
        for sighting in sightings:
            is_covered = (sighting.extent.right <= bearings + margin) & (bearings - margin <= sighting.extent.left)
            if sighting.is_trusted:
                is_visible &= ~(is_covered & (sighting.viewpoint.range_m < viewpoint.range_m - radius_m))
            elif is_covered.any() and sighting.extent.floor_range_m < viewpoint.range_m + 2 * radius_m:
                return False
        return bool(is_visible.mean() >= self._config.min_visible_fraction)


def _describe_move(previous: Landmark, current: Landmark) -> str:
    """A retrained model has another frame, and a symmetric object's yaw is known only up to its symmetry."""
    object_class, motion = previous.object_class, previous.pose.inverse() @ current.pose
    description = f"{object_class.name} moved {motion.length:.2f} m"
    if object_class.symmetry and object_class.fingerprint == current.object_class.fingerprint:
        description += f" and rotated {np.degrees(wrap_angle(motion.yaw, 2 * np.pi / object_class.symmetry)):.0f} deg"
    return description


def _do_footprints_overlap(first: Landmark, second: Landmark) -> bool:
    footprints = (landmark.compute_footprint().astype(np.float32) for landmark in (first, second))
    return bool(cv2.intersectConvexConvex(*footprints)[0] > 0)
