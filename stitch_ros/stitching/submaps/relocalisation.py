"""Finds the camera's pose without a prior: verifies voted poses, and accumulates the evidence of a moving camera."""

from collections import deque
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.keypoints import Keypoints
from stitch_ros.stitching.submaps.calibration import Calibration
from stitch_ros.stitching.submaps.candidates import gather_candidates
from stitch_ros.stitching.submaps.config import PlaceConfig, SubmapConfig
from stitch_ros.stitching.submaps.hypothesis import MIN_COPY_DISTANCE_M, Hypothesis, Location, select_hypothesis
from stitch_ros.stitching.submaps.matching import match_points
from stitch_ros.stitching.submaps.store import Submap, SubmapStore
from stitch_ros.stitching.submaps.voting import VotingIndex, vote_for_poses

SAME_HYPOTHESIS_TOLERANCE = 0.12, 0.05  # Metres and radians. Floor tiles repeat at little more.
SAME_TRACK_TOLERANCE = 0.25, 0.1
# The sigmas of position and yaw in each round of matching. The first covers a bin of the votes.
REFINEMENT_SIGMAS = ((0.15, 0.035), (0.03, 0.01))
MIN_VIEW_SPACING = 0.1  # Metres plus radians between images that count as separate evidence.
MAX_TRACK_COUNT = 3
HISTORY_LENGTH, HISTORY_SPACING = 40, (0.4, 0.5)  # Images; metres and radians.
CONFLICT_EVIDENCE, MAX_CONFLICT_EVIDENCE = 8.0, 30.0  # Required in addition, per image that preferred another place.
MIN_HISTORY_CELL_COUNT, MIN_HISTORY_FRACTION, MIN_HISTORY_FAILURE_COUNT = 10, 0.25, 2


class PlaceIndex:
    """Finds the poses from which `submaps` of `store` explain an image. It is valid until those submaps change."""

    def __init__(self, store: SubmapStore, submaps: Sequence[Submap], config: SubmapConfig) -> None:
        self._store, self._submaps, self._config = store, dict.fromkeys(submaps), config

    @cached_property
    def _index(self) -> VotingIndex:
        return VotingIndex.from_submaps(self._store, list(self._submaps))

    def find_hypotheses(
        self,
        keypoints: Keypoints,
        calibration: Calibration,
        predicted_poses: Sequence[SE2] = (),
        is_possible: Callable[[SE2], bool] = lambda _: True,
    ) -> list[Hypothesis]:
        """Return distinct verified poses for `keypoints`, the best first.

        `predicted_poses` are verified as well, and a vote is only if `is_possible` accepts it.
        """
        votes = vote_for_poses(self._index, keypoints, calibration.tilt, calibration.lens, self._config.voting)
        poses = [*predicted_poses, *(vote for vote in votes if is_possible(vote) and _is_new(vote, predicted_poses))]
        return self.verify_poses(poses, keypoints, calibration)

    def verify_poses(self, poses: Sequence[SE2], keypoints: Keypoints, calibration: Calibration) -> list[Hypothesis]:
        """Return the distinct hypotheses for `keypoints` that are near `poses`, the best first."""
        verified = [self.verify_pose(pose, keypoints, calibration) for pose in poses]
        best = max(verified, key=lambda item: item.support, default=None)
        if best and best.support >= self._config.relocalisation.min_support:
            # A pattern that repeats within one bin of the votes has several poses there.
            verified.append(self.verify_pose(best.pose, keypoints, calibration, finds_alternative=True))
        hypotheses: list[Hypothesis] = []
        for hypothesis in sorted(verified, key=lambda item: -item.support):
            if _is_new(hypothesis.pose, [other.pose for other in hypotheses]):
                hypotheses.append(hypothesis)
        return hypotheses

    def verify_pose(
        self, pose: SE2, keypoints: Keypoints, calibration: Calibration, finds_alternative: bool = False
    ) -> Hypothesis:
        """Match `keypoints` near `pose`. With `finds_alternative`, look for another pose that is near it."""
        store, config, lens = self._store, self._config.matching, calibration.lens
        nearby = [submap for submap in store.find_nearby(pose, config.search_radius_m) if submap in self._submaps]
        view_sets = [(submap.pose, submap.views) for submap in nearby[: config.max_submap_count]]
        candidates = gather_candidates(store, view_sets, pose, lens, config)
        state = np.array([*pose, *calibration.tilt])
        for sigma_m, sigma_rad in REFINEMENT_SIGMAS:
            covariance = calibration.extend_covariance(np.diag([sigma_m, sigma_m, sigma_rad]) ** 2, config)
            matches = match_points(candidates, keypoints, state, covariance, lens, config, (), finds_alternative)
            state, finds_alternative = matches.pose, False
            if len(matches) < config.min_match_count:
                break
        return Hypothesis.from_matches(matches, keypoints, lens)


class SequenceRelocaliser:
    """Accumulates the evidence of a moving camera, which resolves what one image leaves ambiguous."""

    def __init__(self, config: PlaceConfig) -> None:
        self._config = config
        self._tracks: list[SE2] = []  # T_map_odom by the latest image's best hypotheses.
        self._T_map_odom: SE2 | None = None  # By the first image in which the best hypothesis led.
        self._T_odom_camera = SE2()  # At the latest image that was counted.
        self._evidence = 0.0  # Summed over the images in which the best hypothesis has led.
        self._images: deque[tuple[SE2, SE2 | None]] = deque(maxlen=HISTORY_LENGTH)  # T_odom_camera, best pose.

    def predict_poses(self, T_odom_camera: SE2) -> list[SE2]:
        """Return the latest image's best hypotheses, moved to `T_odom_camera`."""
        return [T_map_odom @ T_odom_camera for T_map_odom in self._tracks]

    def add_image(self, hypotheses: Sequence[Hypothesis], T_odom_camera: SE2, has_pose: bool = False) -> Location:
        """Add the sorted `hypotheses` of an image taken at `T_odom_camera`, and return the pose if it is certain.

        `has_pose` states that the result would replace a pose that nothing has refuted, which takes more evidence.
        """
        config, location = self._config, select_hypothesis(hypotheses, self._config, is_only_evidence=False)
        plausible = [item for item in hypotheses[:MAX_TRACK_COUNT] if item.support >= config.min_support]
        self._tracks = [item.pose @ T_odom_camera.inverse() for item in plausible]
        self._images.append((T_odom_camera, plausible[0].pose if plausible else None))
        if not plausible:
            return location
        best, step = plausible[0], self._T_odom_camera.inverse() @ T_odom_camera
        # The comparison is with the start of the track, because a wrong pose often slides a little in each image.
        is_continued = self._T_map_odom is not None and best.pose.is_near(
            self._T_map_odom @ T_odom_camera, *SAME_TRACK_TOLERANCE
        )
        if not is_continued:
            self._T_map_odom, self._evidence = self._tracks[0], 0.0
        if not is_continued or step.travel_distance > MIN_VIEW_SPACING:
            self._evidence = max(self._evidence + min(best.compute_evidence(config), _compute_lead(plausible)), 0)
            self._T_odom_camera = T_odom_camera
        min_evidence = config.min_kidnap_evidence if has_pose else config.min_evidence
        min_evidence += min(CONFLICT_EVIDENCE * self._count_conflicts(self._tracks[0]), MAX_CONFLICT_EVIDENCE)
        if location.hypothesis and self._evidence < min_evidence:
            return Location(None, "one mapped place matches, and needs confirmation from another viewpoint", True)
        return location

    def _count_conflicts(self, T_map_odom: SE2) -> int:
        """Return how many recent images fitted another place better than `T_map_odom`, as repeated structures do."""
        return sum(
            bool(best and best.distance_to(T_map_odom @ pose) > MIN_COPY_DISTANCE_M) for pose, best in self._images
        )


class ImageHistory:
    """The latest images of a search. A pose that fits only a copy of a place puts them where they do not match."""

    def __init__(self) -> None:
        self._images: deque[tuple[Keypoints, SE2] | None] = deque(maxlen=HISTORY_LENGTH)
        self._T_odom_camera = SE2(np.inf)

    def add_image(self, keypoints: Keypoints, T_odom_camera: SE2) -> None:
        """Add `keypoints` if `T_odom_camera` is a new viewpoint. Any image ages the others."""
        is_new = not T_odom_camera.is_near(self._T_odom_camera, *HISTORY_SPACING)
        self._images.append((keypoints, T_odom_camera) if is_new else None)
        self._T_odom_camera = T_odom_camera if is_new else self._T_odom_camera

    def contradicts_pose(self, T_map_odom: SE2, index: PlaceIndex, calibration: Calibration) -> bool:
        """Return whether, at `T_map_odom`, the images lack clearly more matches with `index` than they have."""
        hypotheses = [
            index.verify_pose(T_map_odom @ T_odom_camera, keypoints, calibration)
            for keypoints, T_odom_camera in filter(None, self._images)
        ]
        predicted = [item for item in hypotheses if item.expected_cell_count >= MIN_HISTORY_CELL_COUNT]
        failure_count = sum(item.cell_count < MIN_HISTORY_FRACTION * item.expected_cell_count for item in predicted)
        return failure_count >= max(MIN_HISTORY_FAILURE_COUNT, len(predicted) / 3)


def _compute_lead(hypotheses: Sequence[Hypothesis]) -> float:
    """Return how much more support the first of the sorted `hypotheses` has than any other at another place."""
    best, *others = hypotheses
    leads = (
        best.support - other.support for other in others if not best.pose.is_near(other.pose, *SAME_TRACK_TOLERANCE)
    )
    return next(leads, np.inf)


def _is_new(pose: SE2, others: Sequence[SE2]) -> bool:
    return not any(pose.is_near(other, *SAME_HYPOTHESIS_TOLERANCE) for other in others)
