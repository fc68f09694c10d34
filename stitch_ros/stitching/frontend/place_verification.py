"""Decides whether the robot is in the place that the map describes.

One object fits some pose in any map that contains its class, so it is no evidence of the place.
"""

from collections.abc import Iterable, Sequence

from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.sighting import Sighting
from stitch_ros.stitching.config import RelocalisationConfig
from stitch_ros.stitching.frontend.relocalisation import compute_object_pose
from stitch_ros.stitching.mapping.landmarks import Landmark, Landmarks, Match


class PlaceVerifier:
    """Accumulates the evidence for and against one pose track in the map of `landmarks`.

    `is_user_pose` states that the track began at a pose that the user supplied.
    """

    def __init__(self, config: RelocalisationConfig, landmarks: Landmarks, is_user_pose: bool = False) -> None:
        self._config, self._landmarks, self._is_user_pose = config, landmarks, is_user_pose
        self._dimension_count_by_key: dict[int, int] = {}  # One entry for each matched landmark.
        self._contradictions: dict[str, str] = {}  # Descriptions by class name, so that a moved object counts once.

    def add_matches(self, matches: Iterable[Match]) -> None:
        """Record `matches` as evidence for the place."""
        for landmark, sighting in matches:
            previous_count = self._dimension_count_by_key.get(landmark.key, 0)
            self._dimension_count_by_key[landmark.key] = max(previous_count, sighting.dimension_count)

    def add_unmapped_objects(self, sightings: Iterable[Sighting], T_map_camera: SE2) -> None:
        """Record persistently unmatched `sightings`, made from `T_map_camera`, as evidence against the place."""
        for sighting in sightings:
            if self._is_contradiction(sighting, T_map_camera):
                self._contradictions[str(sighting.kind)] = f"{sighting.kind} is not mapped at this position"

    def add_missing_landmarks(self, landmarks: Iterable[Landmark]) -> None:
        """Record `landmarks`, whose positions are observed to be empty, as evidence against the place."""
        for landmark in landmarks:
            name = landmark.object_class.name
            self._contradictions.setdefault(name, f"{name} is missing from its mapped position")

    def is_confirmed(self, unmatched: Sequence[Sighting]) -> bool:
        """Return whether the evidence confirms the place. `unmatched` are the current frame's unmatched sightings."""
        config, matched_count = self._config, len(self._dimension_count_by_key)
        if matched_count >= sum(map(self._landmarks.is_recognisable, self._landmarks)):
            # The map has no further evidence to offer. With under two landmarks, only the user can supply it.
            return self._is_user_pose or matched_count >= 2
        unexplained_names = self._contradictions.keys() | {sighting.kind for sighting in unmatched}
        return (
            matched_count >= config.min_landmark_count
            and sum(self._dimension_count_by_key.values()) >= config.min_dimension_count
            and matched_count > len(unexplained_names)
        )

    def describe_rejection(self) -> str:
        """Return why the place is rejected, or "" if more objects agree with the map than contradict it."""
        if len(self._contradictions) < max(1, len(self._dimension_count_by_key)):
            return ""
        details = "; ".join(list(self._contradictions.values())[:3])
        return f"this may not be the mapped place: {details}"

    def _is_contradiction(self, sighting: Sighting, T_map_camera: SE2) -> bool:
        """A poor measurement of a landmark, or one by a retrained model, is unmatched in the right place too."""
        object_class = self._landmarks.object_classes[str(sighting.kind)]
        nearby = self._landmarks.find_within_radius(compute_object_pose(sighting, T_map_camera), object_class.radius_m)
        return not any(landmark.object_class.name == object_class.name for landmark in nearby)
