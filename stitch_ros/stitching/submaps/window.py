"""Turns images into keyframes and points, and adjusts the latest keyframes together."""

import numpy as np

from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.keypoints import Keypoints
from stitch_ros.stitching.submaps.bundle_adjustment import (
    INVERSE_RANGE_SIGMA,
    POINT_DAMPING,
    Linearisation,
    Problem,
    guess_inverse_ranges,
    iterate,
)
from stitch_ros.stitching.submaps.calibration import Calibration
from stitch_ros.stitching.submaps.config import SubmapConfig
from stitch_ros.stitching.submaps.keyframes import OBSERVATION, Keyframe, build_problem
from stitch_ros.stitching.submaps.matching import PointMatches
from stitch_ros.stitching.submaps.projection import compute_directions
from stitch_ros.stitching.submaps.store import VIEW, Submap, SubmapStore


class SlidingWindow:
    """Owns `keyframes`, those whose observations are still kept, and adjusts the last few at each addition."""

    def __init__(self, store: SubmapStore, config: SubmapConfig) -> None:
        self.keyframes: list[Keyframe] = []
        self.start = 0  # The index of the first keyframe in the window.
        self._run_start = 0  # The index of the first keyframe since the latest `flush`.
        self._gap_keyframe_count = np.inf  # Since the latest keyframe that the stored map could localise.
        self._store, self._config = store, config

    @property
    def is_anchored(self) -> bool:
        """Whether one of the latest keyframes matched enough fixed points to be localised by them."""
        return self._gap_keyframe_count <= self._config.builder.max_gap_keyframe_count

    def get_view_sets(self) -> list[tuple[SE2, np.ndarray]]:
        """Return T_map_submap and the views of each keyframe in the window."""
        return [(keyframe.submap.pose, keyframe.views) for keyframe in self.keyframes[self.start :]]

    def add_keyframe(
        self,
        submap: Submap,
        time_s: float,
        odometry: np.ndarray,
        keypoints: Keypoints,
        matches: PointMatches,
        calibration: Calibration,
    ) -> Keyframe:
        """Add a keyframe to `submap` at the pose of `matches`, start a point for each other keypoint, and adjust."""
        store, config = self._store, self._config.builder
        azimuths, slopes = compute_directions(keypoints.coordinates, matches.pose, calibration.lens)
        point_ids, is_new = np.zeros(len(keypoints), int), np.ones(len(keypoints), bool)
        point_ids[matches.keypoint_indices], is_new[matches.keypoint_indices] = matches.point_ids, False
        point_ids[is_new] = new_ids = store.allocate_points(submap, int(is_new.sum()))
        points = store.points[new_ids]
        points["origin"] = *matches.pose[:2], calibration.lens.height_m
        points["mean"] = np.column_stack([azimuths, slopes, guess_inverse_ranges(slopes, calibration.lens)])[is_new]
        points["prior_mean"] = points["mean"]
        points["covariance"] = np.square(keypoints.sigmas[is_new, None, None]) * np.eye(3)
        points["covariance"][:, 2, 2] = INVERSE_RANGE_SIGMA**2
        store.write_points(new_ids, points)
        store.points["observation_count"][point_ids] += 1

        T_submap_camera = submap.pose.inverse() @ matches.T_map_camera
        observations, views = np.zeros(len(keypoints), OBSERVATION), np.zeros(len(keypoints), VIEW)
        observations["point"] = views["point"] = point_ids
        observations["coordinates"], observations["sigma"] = keypoints.coordinates, keypoints.sigmas
        views["azimuth"], views["position"] = azimuths - submap.pose.yaw, T_submap_camera.position
        views["descriptor"] = keypoints.descriptors
        is_localisable = matches.is_fixed.sum() >= config.localisable_match_count
        self._gap_keyframe_count = 0 if is_localisable else self._gap_keyframe_count + 1
        views["is_temporary"] = self.is_anchored
        views = np.delete(views, matches.keypoint_indices[matches.similarities > config.new_view_similarity])
        submap.keyframe_poses.append(T_submap_camera)
        index = len(submap.keyframe_poses) - 1
        self.keyframes.append(Keyframe(submap, index, time_s, matches.pose[3:].copy(), odometry, observations, views))
        if len(self.keyframes) - self.start > config.max_unmatched_age:
            self._drop_unmatched_points(self.keyframes[-1 - config.max_unmatched_age])
        self._adjust(calibration, int(len(self.keyframes) - self.start > config.window_size))
        return self.keyframes[-1]

    def flush(self, calibration: Calibration) -> None:
        """Move every keyframe out of the window, because the next one will not follow on from them."""
        for keyframe in self.keyframes[self.start :]:
            self._drop_unmatched_points(keyframe)
        if self.start < len(self.keyframes):
            self._adjust(calibration, len(self.keyframes) - self.start)
        self._run_start = self.start

    def discard_keyframe(self) -> None:
        """Remove the latest keyframe, none of whose keypoints may have been matched."""
        self._drop_unmatched_points(keyframe := self.keyframes.pop())
        keyframe.submap.keyframe_poses.pop()
        self.start = self._run_start = len(self.keyframes)

    def fix_points(self, calibration: Calibration) -> None:
        """Drop every keyframe's observations, so that time and memory stay bounded. Their points become fixed."""
        self.flush(calibration)
        self._store.fix_points(self._config.builder.min_observation_count)
        self.keyframes, self.start, self._run_start = [], 0, 0

    def _drop_unmatched_points(self, keyframe: Keyframe) -> None:
        counts = self._store.points["observation_count"]
        is_unmatched = counts[keyframe.observations["point"]] == 1
        keyframe.views = keyframe.views[counts[keyframe.views["point"]] > 1]
        self._store.release_points(keyframe.observations["point"][is_unmatched])
        keyframe.observations = keyframe.observations[~is_unmatched]

    def _adjust(self, calibration: Calibration, leaving_count: int) -> None:
        """Iterate once, then move the oldest `leaving_count` keyframes' observations into their points' priors."""
        first_observed = int(self.start > self._run_start)  # The keyframe before the window is fixed.
        keyframes = self.keyframes[self.start - first_observed :]
        problem, point_ids, points = build_problem(
            keyframes,
            self._store,
            calibration,
            self._config.matching.tilt_sigma_rad,
            first_observed,
        )
        # The priors assume exact poses. At full weight they would hold the scale against the odometry for ever.
        weights = np.where(points["is_fixed"], 1.0, self._config.builder.prior_weight)
        problem.prior_informations = weights[:, None, None] * points["prior_information"]
        linearisation = iterate(problem)
        add_to_priors(points, problem, linearisation, first_observed + leaving_count)
        points["mean"], points["covariance"] = problem.points, linearisation.point_covariances
        self._store.write_points(point_ids[~points["is_fixed"]], points[~points["is_fixed"]])
        for keyframe, pose in zip(keyframes[first_observed:], problem.poses[first_observed:], strict=True):
            keyframe.set_pose(pose)
        for keyframe in self.keyframes[self.start : self.start + leaving_count]:
            keyframe.submap.views = np.concatenate([keyframe.submap.views, keyframe.views])
            keyframe.views = np.zeros(0, VIEW)
        self.start += leaving_count


def add_to_priors(points: np.ndarray, problem: Problem, linearisation: Linearisation, keyframe_count: int) -> None:
    """Fold the observations of the first `keyframe_count` keyframes into the priors of the POINT rows `points`.

    `points` must still hold the means at which `linearisation` was taken.
    """
    count = np.searchsorted(problem.keyframe_indices, keyframe_count)
    rows, inverse = np.unique(problem.point_indices[:count], return_inverse=True)
    informations, means = points["prior_information"][rows], points["mean"][rows]
    gradients = np.matvec(informations, points["prior_mean"][rows] - means)
    np.add.at(informations, inverse, linearisation.observation_informations[:count])
    np.add.at(gradients, inverse, linearisation.observation_gradients[:count])
    points["prior_information"][rows] = informations
    points["prior_mean"][rows] = means + np.linalg.solve(informations + POINT_DAMPING, gradients[..., None])[..., 0]
