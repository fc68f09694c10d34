"""Place recognition: each object votes for the camera's pose in every saved room, and consistent votes are counted."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.sighting import Sighting
from stitch_ros.stitching.config import DEFAULT_CONFIG, StitcherConfig
from stitch_ros.stitching.frontend.relocalisation import PoseHypothesis, count_dimensions, find_pose_hypotheses
from stitch_ros.stitching.mapping.landmarks import Landmarks

AMBIGUOUS, UNKNOWN = "ambiguous", "unknown"


class RoomRecognition(NamedTuple):
    """The result of `recognise_room`."""

    room: str  # A room's name if there is a hypothesis; otherwise AMBIGUOUS or UNKNOWN.
    hypothesis: PoseHypothesis | None = None


def recognise_room(
    sightings: Sequence[Sighting], rooms: Mapping[str, Landmarks], config: StitcherConfig = DEFAULT_CONFIG
) -> RoomRecognition:
    """Return the one of `rooms`, and the pose in it, that matches over half of `sightings` and more than any other.

    `config` supplies the thresholds.
    """
    candidates = [
        (name, hypothesis)
        for name, landmarks in rooms.items()
        for hypothesis in find_pose_hypotheses(sightings, landmarks, config)
    ]
    match_count = max((len(hypothesis.matches) for _, hypothesis in candidates), default=0)
    if 2 * match_count <= len(sightings):
        oriented_count = sum(sighting.symmetry > 0 for sighting in sightings)
        return RoomRecognition(UNKNOWN if oriented_count - match_count >= 2 else AMBIGUOUS)
    (name, hypothesis), *tied = (candidate for candidate in candidates if len(candidate[1].matches) == match_count)
    if tied or count_dimensions(hypothesis.matches) < config.relocalisation.min_dimension_count:
        return RoomRecognition(AMBIGUOUS)
    return RoomRecognition(name, hypothesis)


def predict_sightings(landmarks: Landmarks, T_map_camera: SE2, config: StitcherConfig) -> list[Sighting]:
    """Return sightings of the `landmarks` near `T_map_camera`, as if all were in view, under `config`."""
    nearby = landmarks.find_within_radius(T_map_camera, config.room_selection.query_radius_m)
    sightings = []
    for landmark in nearby[: config.room_selection.max_query_count]:
        viewpoint, object_class = landmark.predict_viewpoint(T_map_camera), landmark.object_class
        jacobian = viewpoint.compute_object_jacobian()
        covariance = jacobian @ landmark.covariance @ jacobian.T + np.diag(config.room_selection.query_sigmas) ** 2
        sightings.append(Sighting(object_class.name, viewpoint, covariance, symmetry=object_class.symmetry))
    return sightings
