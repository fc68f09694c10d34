"""The pose of the live camera relative to that of a goal image, from keypoints that both images contain.

The map supplies only initial values, so its error cancels: where the two poses are equal, so are the two images,
whatever the ranges of the points. Those ranges are triangulated from the live images of the approach.
"""

from dataclasses import replace
from itertools import cycle, islice, pairwise
from typing import NamedTuple

import numpy as np

from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.keypoints import Keypoints, count_occupied_cells, normalise_descriptors
from stitch_ros.interfaces.robot_model import OdometryNoise
from stitch_ros.stitching.goals.config import DirectMatchingConfig
from stitch_ros.stitching.goals.context import LiveView
from stitch_ros.stitching.goals.intrinsics import INTRINSICS_SIGMAS
from stitch_ros.stitching.goals.view_adjustment import Adjustment, Link, Points, View, adjust_views
from stitch_ros.stitching.submaps.calibration import Calibration
from stitch_ros.stitching.submaps.projection import POSE_SIZE, compute_directions, project_points

TYPICAL_INVERSE_RANGE, INVERSE_RANGE_SIGMA = 0.5, 0.7  # Of a point that the map does not contain.
# Of a live pose, as the map and the mount predict it. Near the goal the map's error must not bias the result.
FAR_PRIOR_SIGMAS, NEAR_PRIOR_SIGMAS = np.array([[0.02, 0.02, 0.01, 0.005, 0.005], [0.1, 0.1, 0.05, 0.005, 0.005]])
SEARCH_SIGMAS = np.array([0.03, 0.03, 0.025, 0.005, 0.005])
MIN_LINK_SIGMA = 3e-4  # Metres and radians.
LINK_TIMING_FRACTION = 0.05  # Of a link's motion: an image's stamp is not exactly the time of its exposure.
MIN_BASELINE_M = 0.06  # Further views triangulate the points, and nearer ones are averaged.
MIN_TRIANGULATION_COUNT = 2  # A single false match along the epipolar line would give a precise, wrong range.
TRIANGULATION_POSE_SIGMAS = np.array([0.002, 0.002, 0.001, 0.001, 0.001])
RELATIVE_RANGE_SIGMA = 0.03
# A point of unknown range must not claim that the offset is zero: it is weighted as if the offset were this large.
UNKNOWN_OFFSET_M = 0.03
GATE_CHI2 = 11.0
MAX_DISTANCE_RATIO = 0.85
MAX_RESTART_M, MAX_RESTART_RAD = 0.15, 0.2  # Further from the goal, a correct pose has few matches too.
RESTART_OFFSETS_M = 0.07 * np.array([[0, 1], [0, -1], [1, 0], [-1, 0], [1, 1], [-1, -1], [1, -1], [-1, 1]])
RESTART_COUNT = 2  # Offsets per image.
MIN_RESTART_RATIO, MIN_RESTART_GAIN = 1.2, 5  # The factor and the further matches with which a restart is adopted.
MIN_RAISED_CELL_COUNT = 15  # A goal with fewer is scored as if it had this many.
MAX_FLOOR_HEIGHT_M, MIN_BACKGROUND_RANGE_M = 0.05, 2.0


class _MatchedView(NamedTuple):
    live_view: LiveView
    view: View


class _Solution(NamedTuple):
    views: list[_MatchedView]
    adjustment: Adjustment
    is_near: bool
    point_indices: np.ndarray  # Of the last view's inliers, whose live `coordinates` follow.
    coordinates: np.ndarray


class DirectMatch(NamedTuple):
    """The result for one live image."""

    view: LiveView
    T_goal_camera: SE2
    position_sigma_m: float
    support: int
    background_support: int  # The part of `support` that is on the floor or far away, and so is not nearby furniture.
    matched_fraction: float
    raised_fraction: float  # The matched fraction of the goal's cells above the horizon, which cannot show the floor.
    is_best_nearby: bool  # Restarts from every offset have found no better pose.


class DirectMatcher:
    """Matches live images with the goal image's `keypoints`. Both were taken by a camera with `calibration`.

    `inverse_ranges` (N, 2) has the mean and the standard deviation of each keypoint's inverse range, or NaN.
    """

    def __init__(
        self,
        config: DirectMatchingConfig,
        odometry_noise: OdometryNoise,
        keypoints: Keypoints,
        inverse_ranges: np.ndarray,
        calibration: Calibration,
    ) -> None:
        self._config, self._odometry_noise, self._calibration = config, odometry_noise, calibration
        self._descriptors, lens = normalise_descriptors(keypoints.descriptors), calibration.lens
        azimuths, slopes = compute_directions(keypoints.coordinates, np.array([0, 0, 0, *calibration.tilt]), lens)
        guesses = np.maximum(-slopes / lens.height_m, TYPICAL_INVERSE_RANGE)  # No point is below the floor.
        means, sigmas = inverse_ranges.T
        sigmas = np.column_stack([keypoints.sigmas, keypoints.sigmas, np.nan_to_num(sigmas, nan=INVERSE_RANGE_SIGMA)])
        self._prior = self._points = Points(
            np.tile([0.0, 0.0, lens.height_m], (len(keypoints), 1)),
            np.column_stack([azimuths, slopes, np.where(np.isnan(means), guesses, means)]),
            sigmas[..., None] ** 2 * np.eye(3),
        )
        self._coordinates, self._is_raised = keypoints.coordinates, slopes > 0
        self._far_views: list[View] = []
        self._near_views: list[_MatchedView] = []
        self._latest: _MatchedView | None = None
        self._restart_offsets = cycle(RESTART_OFFSETS_M)
        self._failed_restart_count = 0

    def add_view(self, live_view: LiveView, T_goal_camera: SE2) -> DirectMatch | None:
        """Match `live_view`, whose pose the map predicts as `T_goal_camera`. Return None if too little matches."""
        config, prior_pose = self._config, np.array([*T_goal_camera, *self._calibration.tilt])
        similarities = self._descriptors @ normalise_descriptors(live_view.keypoints.descriptors).T
        pose = prior_pose
        if self._latest:
            motion = self._create_link(self._latest.live_view, live_view).motion
            pose = np.array([*SE2(*self._latest.view.pose[:3].tolist()) @ motion, *prior_pose[3:]])
        solution = self._solve_view(live_view, pose, prior_pose, self._near_views, similarities)
        match_count = len(solution.point_indices) if solution else 0
        is_weak = match_count < config.conclusive_fraction * min(similarities.shape)
        if is_weak and T_goal_camera.is_near(SE2(), MAX_RESTART_M, MAX_RESTART_RAD):
            restarted = self._restart_view(live_view, prior_pose, similarities)
            self._failed_restart_count += RESTART_COUNT
            if restarted and len(restarted.point_indices) > MIN_RESTART_RATIO * match_count + MIN_RESTART_GAIN * bool(
                solution
            ):
                solution, self._points, self._near_views, self._far_views = restarted, self._prior, [], []
                self._failed_restart_count = 0
        if solution is None:
            return None
        views, adjustment, is_near, point_indices, coordinates = solution
        if not is_near:
            self._triangulate_points(views[-1].view)
        if (support := count_occupied_cells(coordinates)) < config.min_support:
            return None
        self._latest = views[-1]
        if is_near:
            self._near_views = views[1 - config.max_view_count :]
        return DirectMatch(
            live_view,
            adjustment.pose,
            adjustment.position_sigma_m,
            support,
            count_occupied_cells(coordinates[self._find_background_points()[point_indices]]),
            len(point_indices) / min(similarities.shape),
            count_occupied_cells(self._coordinates[point_indices[self._is_raised[point_indices]]])
            / max(count_occupied_cells(self._coordinates[self._is_raised]), MIN_RAISED_CELL_COUNT),
            self._failed_restart_count >= len(RESTART_OFFSETS_M),
        )

    def adjust_with_intrinsics(self) -> Adjustment | None:
        """Return the solution if the two cameras' intrinsics may differ, or None unless the latest view is near."""
        is_near = bool(self._near_views) and self._near_views[-1] is self._latest
        return self._adjust_poses(self._near_views, INTRINSICS_SIGMAS) if is_near else None

    def _restart_view(self, live_view: LiveView, prior_pose: np.ndarray, similarities: np.ndarray) -> _Solution | None:
        """Return the best solution for `live_view` alone, from `prior_pose` and the next few poses around it.

        Distant points match from any nearby position, and a few false matches then hold the pose in a local minimum.
        """
        offsets = [np.zeros(2), *islice(self._restart_offsets, RESTART_COUNT)]
        poses = (prior_pose + np.pad(offset, (0, 3)) for offset in offsets)
        solutions = filter(None, (self._solve_view(live_view, pose, pose, [], similarities) for pose in poses))
        return max(solutions, key=lambda solution: len(solution.point_indices), default=None)

    def _solve_view(
        self,
        live_view: LiveView,
        pose: np.ndarray,
        prior_pose: np.ndarray,
        near_views: list[_MatchedView],
        similarities: np.ndarray,
    ) -> _Solution | None:
        """Match `live_view` from the initial `pose`. Near the goal, it is adjusted together with `near_views`."""
        config, view = self._config, View(live_view.keypoints, pose, prior_pose, FAR_PRIOR_SIGMAS)
        covariance = np.diag(SEARCH_SIGMAS**2)
        for min_similarity in (config.min_similarity, config.min_refined_similarity):
            self._match_keypoints(view, covariance, similarities, min_similarity)
            if len(view.point_indices) < config.min_support:
                return None
            is_near = bool(np.hypot(*view.pose[:2]) < MIN_BASELINE_M)
            view.prior_sigmas = NEAR_PRIOR_SIGMAS if is_near else FAR_PRIOR_SIGMAS
            views = [*(near_views if is_near else ()), _MatchedView(live_view, view)]
            adjustment = self._adjust_poses(views)
            view.pose, covariance = adjustment.poses[-1], 4 * adjustment.covariance
        is_inlier = adjustment.is_inlier[-len(view.point_indices) :]
        coordinates = live_view.keypoints.coordinates[view.keypoint_indices[is_inlier]]
        return _Solution(views, adjustment, is_near, view.point_indices[is_inlier], coordinates)

    def _adjust_poses(self, views: list[_MatchedView], intrinsics_sigmas: np.ndarray | None = None) -> Adjustment:
        """The ranges stay fixed: if they were free, a false offset from the goal would explain the keypoints' noise."""
        links = [self._create_link(first.live_view, second.live_view) for first, second in pairwise(views)]
        covariances, lens = self._points.covariances, self._calibration.lens
        inflation = UNKNOWN_OFFSET_M**2 * covariances[:, 2:, 2:] * np.diag([1.0, 1.0, 0.0])
        points = self._points._replace(covariances=covariances + inflation)
        return adjust_views(points, [item.view for item in views], links, lens, intrinsics_sigmas, updates_ranges=False)

    def _create_link(self, first: LiveView, second: LiveView) -> Link:
        T_base_camera = self._calibration.T_base_camera
        motion = (first.T_odom_base @ T_base_camera).inverse() @ second.T_odom_base @ T_base_camera
        sigmas = self._odometry_noise.compute_sigmas(SE2(second.travel_distance - first.travel_distance))
        timing_sigmas = LINK_TIMING_FRACTION * np.array([motion.length, motion.length, abs(motion.yaw)])
        return Link(motion, sigmas + timing_sigmas + MIN_LINK_SIGMA)

    def _match_keypoints(
        self, view: View, pose_covariance: np.ndarray, similarities: np.ndarray, min_similarity: float
    ) -> None:
        """Set the matches of `view` to the pairs that are geometrically possible, similar and unambiguous."""
        points, keypoints = self._points, view.keypoints
        projection = project_points(points.means, points.origins, view.pose[None], 0, self._calibration.lens)
        by_pose, by_point = projection.by_pose[..., :POSE_SIZE], projection.by_point
        spreads = by_pose @ pose_covariance @ by_pose.mT + by_point @ points.covariances @ by_point.mT
        rows, columns = np.nonzero((similarities > min_similarity) & projection.is_in_front[:, None])
        residuals = keypoints.coordinates[columns] - projection.coordinates[rows]
        spreads = spreads[rows] + keypoints.sigmas[columns, None, None] ** 2 * np.eye(2)
        is_gated = np.vecdot(residuals, np.linalg.solve(spreads, residuals[..., None])[..., 0]) < GATE_CHI2
        rows, columns = rows[is_gated], columns[is_gated]
        order = np.argsort(-similarities[rows, columns])
        rows, columns, distances = rows[order], columns[order], 1 - similarities[rows, columns][order]
        _, best, groups = np.unique(rows, return_index=True, return_inverse=True)
        # One corner is often found at two pyramid levels, and is then no alternative to itself.
        separations = np.abs(keypoints.coordinates[columns] - keypoints.coordinates[columns[best]][groups]).sum(axis=1)
        is_alternative = (separations > 6 * keypoints.sigmas[columns]) & (
            MAX_DISTANCE_RATIO**2 * distances < distances[best][groups]
        )
        best = np.sort(np.delete(best, groups[is_alternative]))
        best = best[np.unique(columns[best], return_index=True)[1]]
        view.point_indices, view.keypoint_indices = rows[best], columns[best]

    def _triangulate_points(self, view: View) -> None:
        """Add the far `view`, and update the range of each point on which enough far views agree."""
        views, prior = self._far_views, self._prior
        views.append(replace(view, prior_pose=view.pose, prior_sigmas=TRIANGULATION_POSE_SIGMAS))
        adjustment = adjust_views(prior, views, [], self._calibration.lens)
        inlier_indices = np.concatenate([item.point_indices for item in views])[adjustment.is_inlier]
        rows = np.bincount(inlier_indices, minlength=len(prior.means)) >= MIN_TRIANGULATION_COUNT
        self._points = points = Points(prior.origins, prior.means.copy(), prior.covariances.copy())
        points.means[rows, 2] = inverse_ranges = adjustment.points.means[rows, 2]
        variances = adjustment.points.covariances[rows, 2, 2]
        points.covariances[rows, 2, 2] = variances + np.square(RELATIVE_RANGE_SIGMA * inverse_ranges)
        if len(views) >= self._config.max_view_count:  # Drop the view that adds the least baseline.
            del views[int(np.linalg.norm(np.diff(adjustment.poses[:, :2], axis=0), axis=1).argmin())]

    def _find_background_points(self) -> np.ndarray:
        _, slopes, inverse_ranges = self._points.means.T
        sigmas, height_m = np.sqrt(self._points.covariances[:, 2, 2]), self._calibration.lens.height_m
        is_on_floor = (
            np.abs(slopes + height_m * inverse_ranges) + height_m * sigmas < MAX_FLOOR_HEIGHT_M * inverse_ranges
        )
        return np.asarray(is_on_floor | (inverse_ranges + 2 * sigmas < 1 / MIN_BACKGROUND_RANGE_M))
