"""Associates sightings with landmarks, and tracks the sightings that match none.

In a single sighting, a duplicate instance, a moved object and a kidnapped robot are indistinguishable: a mapped class
appears where it is not mapped. Such a *conflict* lasts until a landmark is matched, or two objects agree on another
pose.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from stitch_ros.geometry.se2 import SE2, wrap_angle
from stitch_ros.interfaces.sighting import Sighting
from stitch_ros.stitching.config import AssociationConfig
from stitch_ros.stitching.frontend.pose_filter import PoseFilter
from stitch_ros.stitching.frontend.relocalisation import compute_object_pose
from stitch_ros.stitching.mapping.landmarks import Landmark, Landmarks, Match


@dataclass(eq=False)
class _Candidate:
    """A track of sightings that are consistent with each other and with no landmark."""

    sighting: Sighting  # The latest.
    pose: SE2  # T_map_object.
    time_s: float
    view_distance: float  # The filter's travel distance at the latest distinct view.
    first_camera_pose: SE2
    frame_count: int = 1
    view_count: int = 1
    is_pose_verified: bool = False  # A landmark has confirmed the camera pose since the track began.


@dataclass(eq=False)
class AssociationResult:
    """The interpretation of one frame's unmatched sightings."""

    new_objects: list[Sighting] = field(default_factory=list)  # Ready to become landmarks.
    persistent: list[Sighting] = field(default_factory=list)  # Unmatched for too many frames to be outliers.
    loop_closure: Match | None = None
    conflicting_class: str | None = None


class DataAssociator:
    """Associates sightings with `landmarks` along the pose track of one `pose_filter`.

    `allow_duplicates` permits several landmarks of one class.
    """

    def __init__(
        self, config: AssociationConfig, landmarks: Landmarks, pose_filter: PoseFilter, allow_duplicates: bool
    ) -> None:
        self._config, self._landmarks, self._filter = config, landmarks, pose_filter
        self._allow_duplicates = allow_duplicates
        self._candidates: list[_Candidate] = []
        self._tracks_by_key: dict[int, tuple[int, float]] = {}  # The frame count, and the time of the latest match.

    def match_sightings(self, sightings: Sequence[Sighting]) -> list[Match]:
        """Match `sightings` greedily by Mahalanobis distance, and update the pose filter with each match."""
        pose_filter = self._filter
        pairs = [Match(landmark, sighting) for sighting in sightings for landmark in self._find_landmarks(sighting)]
        scored_pairs = sorted(zip(map(pose_filter.compute_mahalanobis_sq, pairs), pairs), key=lambda item: item[0])
        matches: list[Match] = []
        for prior_chi2, match in scored_pairs:
            if any(match.landmark is other.landmark or match.sighting is other.sighting for other in matches):
                continue
            if pose_filter.gate.accepts(pose_filter.compute_mahalanobis_sq(match) if matches else prior_chi2):
                pose_filter.update(match)
                matches.append(match)
        return matches

    def is_outlier(self, sighting: Sighting) -> bool:
        """Return whether an unmatched `sighting` is more probably a poor measurement of a landmark than a change."""
        inflated = replace(sighting, covariance=self._config.outlier_sigma_scale**2 * sighting.covariance)
        return any(
            self._filter.gate.accepts(self._filter.compute_mahalanobis_sq(Match(landmark, inflated)))
            for landmark in self._find_landmarks(sighting)
        )

    def select_confirmed_matches(self, time_s: float, matches: Sequence[Match]) -> list[Match]:
        """Extend the landmarks' tracks with the `matches` at `time_s`, and return those whose track is long enough.

        An isolated match may be wrong, and must not deform the map.
        """
        config = self._config
        tracks = {key: track for key, track in self._tracks_by_key.items() if time_s - track[1] < config.track_expiry_s}
        for landmark, _ in matches:
            tracks[landmark.key] = (tracks.get(landmark.key, (0, 0))[0] + 1, time_s)
        self._tracks_by_key = tracks
        return [match for match in matches if tracks[match.landmark.key][0] >= config.min_track_length]

    def update_candidates(
        self,
        time_s: float,
        unmatched: Sequence[Sighting],
        matches: Sequence[Match],
        is_pose_verified: bool,
        is_loop_plausible: Callable[[Match], bool],
    ) -> AssociationResult:
        """Track the `unmatched` sightings at `time_s`, and classify them as new objects, loop closures or conflicts.

        `matches` are the same frame's, and `is_pose_verified` states that they confirm the camera pose.
        `is_loop_plausible` tests whether accumulated drift can explain a match's residual.
        """
        self._candidates = [candidate for candidate in self._candidates if not self._is_expired(candidate, time_s)]
        observed = [self._extend_track(time_s, sighting) for sighting in unmatched]
        result, matched_landmarks = AssociationResult(), {match.landmark for match in matches}
        for candidate in self._candidates:
            candidate.is_pose_verified |= is_pose_verified
        for candidate in observed:
            sighting = candidate.sighting
            same_class = self._landmarks.get_by_class(sighting.kind)
            if candidate.frame_count % self._config.min_track_length == 0 and not result.loop_closure:
                available = [landmark for landmark in same_class if landmark not in matched_landmarks]
                result.loop_closure = self._find_loop_closure(candidate, available, is_loop_plausible)
                if result.loop_closure:
                    self._candidates.remove(candidate)
                    continue
            if self._is_persistent(candidate):
                result.persistent.append(sighting)
            if same_class and not candidate.is_pose_verified:
                if self._is_persistent(candidate):
                    result.conflicting_class = sighting.kind
                continue
            is_duplicate = bool(same_class) or (
                not self._allow_duplicates and any(other.kind == sighting.kind for other in result.new_objects)
            )
            if self._is_candidate_confirmed(candidate, is_duplicate):
                result.new_objects.append(sighting)
        return result

    def _find_landmarks(self, sighting: Sighting) -> list[Landmark]:
        """Return the recognisable landmarks of `sighting`'s class that are near enough to be tested."""
        config, landmarks = self._config, self._landmarks
        radius_m = config.search_radius_m + config.search_sigma_count * np.sqrt(np.trace(self._filter.covariance))
        return [
            landmark
            for landmark in landmarks.find_within_radius(compute_object_pose(sighting, self._filter.pose), radius_m)
            if landmark.object_class.name == sighting.kind and landmarks.is_recognisable(landmark)
        ]

    def _is_persistent(self, candidate: _Candidate) -> bool:
        return candidate.frame_count > self._config.min_track_length

    def _is_expired(self, candidate: _Candidate, time_s: float) -> bool:
        """A persistent track outlasts a full rotation, during which a landmark can verify the pose."""
        config = self._config
        expiry_s = config.persistent_track_expiry_s if self._is_persistent(candidate) else config.track_expiry_s
        return time_s - candidate.time_s >= expiry_s

    def _is_candidate_confirmed(self, candidate: _Candidate, is_duplicate: bool) -> bool:
        """Return whether `candidate` has enough distinct views to initialise a landmark.

        If `is_duplicate`, its class is already mapped, and the camera must also have translated.
        """
        config, sighting = self._config, candidate.sighting
        if sighting.symmetry != self._landmarks.object_classes[str(sighting.kind)].symmetry:
            return False  # This view does not determine the object's yaw, but another view will.
        if not is_duplicate:
            return candidate.view_count >= config.min_view_count
        return (
            self._allow_duplicates
            and candidate.view_count >= config.min_duplicate_view_count
            and self._filter.pose.distance_to(candidate.first_camera_pose) >= config.min_duplicate_baseline_m
        )

    def _extend_track(self, time_s: float, sighting: Sighting) -> _Candidate:
        """Append `sighting` to the track that it continues, or start a new one."""
        T_map_camera, travel_distance = self._filter.pose, self._filter.travel_distance
        pose = compute_object_pose(sighting, T_map_camera)
        for candidate in self._candidates:
            if candidate.time_s != time_s and self._is_same_object(candidate, sighting, pose):
                candidate.sighting, candidate.pose, candidate.time_s = sighting, pose, time_s
                candidate.frame_count += 1
                if travel_distance - candidate.view_distance >= self._config.view_spacing:
                    candidate.view_count, candidate.view_distance = candidate.view_count + 1, travel_distance
                return candidate
        self._candidates.append(_Candidate(sighting, pose, time_s, travel_distance, T_map_camera))
        return self._candidates[-1]

    def _is_same_object(self, candidate: _Candidate, sighting: Sighting, T_map_object: SE2) -> bool:
        if candidate.sighting.kind != sighting.kind:
            return False
        config, variances = self._config, np.diag(candidate.sighting.covariance + sighting.covariance)
        sigma_m = sighting.viewpoint.range_m * np.sqrt(variances[:2].sum())
        if candidate.pose.distance_to(T_map_object) > config.track_margin_m + config.track_sigma_count * sigma_m:
            return False
        if not (symmetry := min(candidate.sighting.symmetry, sighting.symmetry)):
            return True
        yaw_error = wrap_angle(T_map_object.yaw - candidate.pose.yaw, 2 * np.pi / symmetry)
        return bool(abs(yaw_error) < config.track_margin_rad + config.track_sigma_count * np.sqrt(variances[2]))

    def _find_loop_closure(
        self, candidate: _Candidate, landmarks: list[Landmark], is_loop_plausible: Callable[[Match], bool]
    ) -> Match | None:
        """Return the match to one of `landmarks` that drift can explain, if there is exactly one."""
        by_distance = sorted(landmarks, key=lambda landmark: landmark.pose.distance_to(candidate.pose))
        pairs = [Match(landmark, candidate.sighting) for landmark in by_distance[: self._config.loop_candidate_count]]
        plausible = list(filter(is_loop_plausible, pairs))
        return plausible[0] if len(plausible) == 1 else None
