"""Finds earlier submaps that the camera sees again, although drift has put them beyond the reach of tracking."""

from collections.abc import Sequence

import numpy as np

from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.keypoints import Keypoints
from stitch_ros.stitching.submaps.calibration import Calibration
from stitch_ros.stitching.submaps.candidates import gather_candidates
from stitch_ros.stitching.submaps.config import SubmapConfig
from stitch_ros.stitching.submaps.hypothesis import Hypothesis, select_hypothesis
from stitch_ros.stitching.submaps.matching import PointMatches
from stitch_ros.stitching.submaps.relocalisation import PlaceIndex
from stitch_ros.stitching.submaps.store import Submap, SubmapStore

MIN_LOOP_LENGTH_M = 5.0
# Voting finds a larger drift than matching around the pose does. It costs more, and so is used in fewer searches.
VOTING_PERIOD, VOTING_RADIUS_M = 2, 4.5
MIN_CANDIDATE_COUNT, MAX_VIEW_CHANGE = 100, 0.6
# The largest plausible drift in position and yaw: a constant, plus a share of the distance driven around the loop.
DRIFT_BOUNDS, DRIFT_BOUNDS_PER_M = np.array([0.3, 0.06]), np.array([0.015, 0.002])


class LoopDetector:
    """Remembers how far the camera has travelled since it last matched each submap of `store`."""

    def __init__(self, config: SubmapConfig, store: SubmapStore) -> None:
        self._config, self._store = config, store
        self._distance_m = 0.0
        self._matched_distances_m: dict[int, float] = {}  # By submap index.
        self._keyframe_count = 0

    def add_keyframe(self, step_m: float, submap_indices: list[int]) -> None:
        """Record a keyframe `step_m` from the previous one, which is tied to the submaps `submap_indices`."""
        self._distance_m += step_m
        self._keyframe_count += 1
        self._matched_distances_m |= dict.fromkeys(submap_indices, self._distance_m)

    def find_loop(self, keypoints: Keypoints, pose: SE2, calibration: Calibration) -> PointMatches | None:
        """Return the matches of `keypoints` with long-unseen submaps, if drift from `pose` explains their pose."""
        config, store = self._config, self._store
        if self._keyframe_count % config.builder.loop_period:
            return None
        lengths_m = {
            submap: self._distance_m - self._matched_distances_m.get(submap.index, -MIN_LOOP_LENGTH_M)
            for submap in store.find_nearby(pose, config.matching.search_radius_m)
        }
        submaps = [submap for submap, length_m in lengths_m.items() if length_m >= MIN_LOOP_LENGTH_M]
        if not (submaps := submaps[: config.matching.max_submap_count]):
            return None
        nearby = [submap for submap in submaps if submap.pose.distance_to(pose) < VOTING_RADIUS_M]
        is_voting_due = self._keyframe_count % (VOTING_PERIOD * config.builder.loop_period) == 0
        if is_voting_due and self._has_similar_views(nearby, pose, calibration):
            max_m, max_rad = DRIFT_BOUNDS + DRIFT_BOUNDS_PER_M * max(lengths_m[submap] for submap in nearby)
            hypotheses = PlaceIndex(store, nearby, config).find_hypotheses(
                keypoints, calibration, is_possible=lambda other: pose.is_near(other, max_m, max_rad)
            )
            if matches := self._select_matches(hypotheses):
                return matches
        return self._select_matches(PlaceIndex(store, submaps, config).verify_poses([pose], keypoints, calibration))

    def _has_similar_views(self, submaps: Sequence[Submap], pose: SE2, calibration: Calibration) -> bool:
        view_sets = [(submap.pose, submap.views) for submap in submaps]
        candidates = gather_candidates(self._store, view_sets, pose, calibration.lens, self._config.matching)
        return bool((candidates.view_changes < MAX_VIEW_CHANGE).sum() >= MIN_CANDIDATE_COUNT)

    def _select_matches(self, hypotheses: Sequence[Hypothesis]) -> PointMatches | None:
        config = self._config.relocalisation
        hypothesis = select_hypothesis(hypotheses, config, is_only_evidence=False).hypothesis
        return hypothesis.matches if hypothesis and hypothesis.support >= config.min_loop_support else None
