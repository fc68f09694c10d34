"""Global localisation of a single image from its sightings and the map.

Each sighting generates a camera pose for every landmark of its class. The pose with the largest number of inlier
sightings is selected. If distinct poses tie, the result is ambiguous.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, product

import numpy as np

from stitch_ros.geometry.se2 import SE2, fit_rigid_transform, wrap_angle
from stitch_ros.interfaces.sighting import Sighting
from stitch_ros.stitching.config import DEFAULT_CONFIG, RelocalisationConfig, StitcherConfig
from stitch_ros.stitching.frontend.gating import MahalanobisGate
from stitch_ros.stitching.mapping.landmarks import Landmarks, Match

_ITERATION_COUNT = 3
_DAMPING = 1e-6 * np.eye(3)  # Keeps the normal equations solvable when the matches do not determine the pose.


@dataclass(frozen=True, eq=False)
class PoseHypothesis:
    """A camera pose and the matches that support it."""

    pose: SE2  # T_map_camera.
    covariance: np.ndarray  # (3, 3), along the map's axes.
    matches: tuple[Match, ...]


def compute_object_pose(sighting: Sighting, T_map_camera: SE2) -> SE2:
    """Return T_map_object for a `sighting` made from `T_map_camera`."""
    return T_map_camera @ sighting.viewpoint.to_pose().inverse()


def count_dimensions(matches: Sequence[Match]) -> int:
    """Return the number of coordinates that `matches` measure."""
    return sum(match.sighting.dimension_count for match in matches)


def is_pose_determined(matches: Sequence[Match]) -> bool:
    """Return whether `matches` measure enough coordinates to determine a planar pose."""
    return count_dimensions(matches) >= 3


def is_same_pose(first: SE2, second: SE2, config: RelocalisationConfig) -> bool:
    """Return whether the poses `first` and `second` are within the tolerances of `config`."""
    return first.is_near(second, config.same_pose_m, config.same_pose_rad)


def refine_pose(matches: Sequence[Match], initial_pose: SE2) -> PoseHypothesis:
    """Return the least-squares T_map_camera for `matches`, by Gauss-Newton iteration from `initial_pose`.

    This runs several times per frame, where the overhead of a general solver would dominate.
    """
    pose = initial_pose
    for _ in range(_ITERATION_COUNT):
        information, gradient = _DAMPING.copy(), np.zeros(3)
        for match in matches:
            residual, camera_jacobian, _ = match.linearise(pose)
            weighted_jacobian = np.linalg.solve(match.covariance, camera_jacobian).T
            information += weighted_jacobian @ camera_jacobian
            gradient += weighted_jacobian @ residual
        x, y, yaw = (np.array(pose) + np.linalg.solve(information, gradient)).tolist()
        pose = SE2(x, y, wrap_angle(yaw))
    return PoseHypothesis(pose, np.linalg.inv(information), tuple(matches))


def find_pose_hypotheses(
    sightings: Sequence[Sighting], landmarks: Landmarks, config: StitcherConfig = DEFAULT_CONFIG
) -> list[PoseHypothesis]:
    """Return the distinct poses that match the largest number of `sightings` to `landmarks`, under `config`.

    One result is a unique solution. Several are an ambiguity.
    """
    gate, thresholds = MahalanobisGate(config.gate), config.relocalisation
    best: list[PoseHypothesis] = []
    for pose in _generate_poses(sightings, landmarks, thresholds.pair_tolerance_m):
        matches = _match_nearest(pose, sightings, landmarks, thresholds.search_radius_m)
        hypothesis = _select_inliers(pose, matches, gate)
        if hypothesis is None or (best and len(hypothesis.matches) < len(best[0].matches)):
            continue
        if best and len(hypothesis.matches) > len(best[0].matches):
            best = []
        if not any(is_same_pose(hypothesis.pose, other.pose, thresholds) for other in best):
            best.append(hypothesis)
    return best


def _generate_poses(sightings: Sequence[Sighting], landmarks: Landmarks, pair_tolerance_m: float) -> Iterator[SE2]:
    """Yield T_map_camera from each sighting with an azimuth, and from each pair of sightings without one."""
    for sighting in sightings:
        for landmark, index in product(landmarks.get_by_class(sighting.kind), range(sighting.symmetry)):
            yield landmark.pose @ SE2(yaw=2 * np.pi * index / sighting.symmetry) @ sighting.viewpoint.to_pose()
    for pair in combinations([sighting for sighting in sightings if not sighting.symmetry], 2):
        p_camera = np.array([compute_object_pose(sighting, SE2()).position for sighting in pair])
        separation_m = np.linalg.norm(p_camera[0] - p_camera[1])
        for first, second in product(*(landmarks.get_by_class(sighting.kind) for sighting in pair)):
            if first is not second and abs(first.pose.distance_to(second.pose) - separation_m) < pair_tolerance_m:
                yield fit_rigid_transform(p_camera, np.array([first.pose.position, second.pose.position]))


def _match_nearest(
    T_map_camera: SE2, sightings: Sequence[Sighting], landmarks: Landmarks, radius_m: float
) -> list[Match]:
    """Match each sighting to the nearest unmatched landmark of its class within `radius_m`."""
    matches: list[Match] = []
    for sighting in sightings:
        available = set(landmarks.get_by_class(sighting.kind)) - {match.landmark for match in matches}
        nearby = landmarks.find_within_radius(compute_object_pose(sighting, T_map_camera), radius_m)
        if landmark := next((other for other in nearby if other in available), None):
            matches.append(Match(landmark, sighting))
    return matches


def _select_inliers(initial_pose: SE2, matches: list[Match], gate: MahalanobisGate) -> PoseHypothesis | None:
    """Remove the match that fits `initial_pose` worst until the remaining ones agree on a pose."""

    def compute_chi2(match: Match, pose: SE2) -> float:
        return gate.compute_chi2(match.linearise(pose)[0], match.covariance)

    while is_pose_determined(matches):
        hypothesis = refine_pose(matches, initial_pose)
        if all(gate.accepts(compute_chi2(match, hypothesis.pose)) for match in matches):
            return hypothesis
        matches.remove(max(matches, key=lambda match: compute_chi2(match, initial_pose)))
    return None
