"""Corrects a goal pose by direct matching, and decides whether the live view verifies the arrival."""

from typing import Literal, NamedTuple

import numpy as np

from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.keypoints import Keypoints, count_occupied_cells
from stitch_ros.stitching.goals.config import DirectMatchingConfig, GoalConfig
from stitch_ros.stitching.goals.context import GoalContext, LiveView
from stitch_ros.stitching.goals.direct_matching import MIN_BASELINE_M, DirectMatch, DirectMatcher
from stitch_ros.stitching.goals.image_location import match_with_map
from stitch_ros.stitching.goals.intrinsics import UNVERIFIED_INTRINSICS_REASON, describe_intrinsics_error
from stitch_ros.stitching.submaps.calibration import Calibration
from stitch_ros.stitching.submaps.tracker import describe_missing_texture

MAX_MATCH_AGE = 0.015  # Metres plus radians of travel after which a match no longer verifies the pose.
MAX_BLIND_TRAVEL_FACTOR = 2.0  # Of `max_blind_m`: the travel, rotations included, from the last match to a blind place.
MAX_CORRECTION_SIGMA_M = 0.03
MAX_CORRECTION_M, MAX_CORRECTION_RAD = 0.25, 0.15  # A larger one means that the map's pose or the odometry has jumped.
MAX_DIVERGENCE_COUNT = 3  # Of such corrections. Matching then ends, or the robot would alternate between two poses.
AGREEMENT_M, AGREEMENT_RAD = 0.025, 0.02  # Between two estimates of the goal's pose.
MIN_BACKGROUND_VIEW_COUNT = 2
PLACE_SUPPORT_FACTOR = 1.6  # Of `min_support`, with `min_place_fraction`.
MIN_BLIND_M = 0.2  # A place that is nearer to its view shows the same scene.
EDGE_WIDTH, MIN_OFF_EDGE_COUNT = 0.04, 6  # In normalised coordinates, and in image cells.
NO_MATCH_REASON = "the view does not match the goal image"

type PoseSource = Literal["place", "snapshot", "search", "candidate"]


def can_verify_arrival(keypoints: Keypoints, config: GoalConfig) -> bool:
    """Return whether `keypoints` are many and spread enough for `config`. Those along one edge match anywhere on it."""
    coordinates = keypoints.coordinates
    if describe_missing_texture(keypoints) or count_occupied_cells(coordinates) < config.min_cell_count:
        return False
    normal = np.linalg.eigh(np.cov(coordinates.T)).eigenvectors[:, 0]
    offsets = coordinates @ normal
    return count_occupied_cells(coordinates[np.abs(offsets - np.median(offsets)) > EDGE_WIDTH]) >= MIN_OFF_EDGE_COUNT


class Verification(NamedTuple):
    """The goal's pose by the live view. An empty `reason` means that an arrival there is verified."""

    T_map_goal: SE2  # Of the base.
    reason: str
    caveat: str = ""
    is_contradicted: bool = False  # The view is evidence against an arrival, which no other evidence may override.


class KeypointServo:
    """Follows one goal whose `keypoints` were taken with the base at `T_goal_view`, by a camera with `calibration`.

    Unless `has_intrinsics`, an arrival is verified only if the images show that both cameras' intrinsics are equal.
    `pose_source` is how the goal's pose in the map was found, which decides how much must match.
    """

    def __init__(
        self,
        keypoints: Keypoints,
        T_goal_view: SE2,
        has_intrinsics: bool,
        calibration: Calibration,
        pose_source: PoseSource,
    ) -> None:
        self._keypoints, self._T_goal_view, self._has_intrinsics = keypoints, T_goal_view, has_intrinsics
        self._calibration, self.pose_source = calibration, pose_source
        self._background_goals: dict[float, SE2] = {}  # T_odom_goal, by the odometer reading of its image.
        self._matcher: DirectMatcher | None = None
        self._match: DirectMatch | None = None
        self._latest_view: LiveView | None = None
        self._intrinsics_error = ""
        self._divergence_count = 0
        self.requires_background = False  # Set this if furniture that has moved may have given the map's pose.

    @property
    def raised_fraction(self) -> float:
        """That of the latest live image, or 0 unless it matches as if taken at the goal."""
        match = self._match
        is_at_goal = match and match.view is self._latest_view and match.T_goal_camera.length < MIN_BASELINE_M
        return match.raised_fraction if match and is_at_goal else 0.0

    def reset_match(self) -> None:
        """Discard the evidence of the approach so far."""
        self._matcher = self._match = None
        self._divergence_count, self._background_goals = 0, {}

    def verify_pose(self, context: GoalContext, T_map_goal: SE2) -> Verification:
        """Return the correction of `T_map_goal`, which the map gives, by the latest keypoints of `context`."""
        config, history = context.config.goal.direct_matching, context.history
        T_map_view, T_map_odom = T_map_goal @ self._T_goal_view, context.stitches.T_map_odom
        if not history.views or context.T_map_base.distance_to(T_map_view) > config.range_m:
            self.reset_match()
        elif history.views[-1] is not self._latest_view and self._divergence_count < MAX_DIVERGENCE_COUNT:
            self._add_view(context, history.views[-1], T_map_view @ context.T_base_camera)
        if (match := self._match) is None:
            return Verification(T_map_goal, NO_MATCH_REASON)
        T_map_camera = T_map_odom @ match.view.T_odom_base @ context.T_base_camera
        T_camera_goal = match.T_goal_camera.inverse() @ (self._T_goal_view @ context.T_base_camera).inverse()
        corrected = T_map_camera @ T_camera_goal
        conflict, age = T_map_goal.inverse() @ corrected, history.travel_distance - match.view.travel_distance
        if conflict.length > MAX_CORRECTION_M or abs(conflict.yaw) > MAX_CORRECTION_RAD:
            self._matcher = self._match = None
            self._divergence_count += 1
            return Verification(T_map_goal, NO_MATCH_REASON)
        is_conflicting = conflict.length > config.max_map_conflict_m or abs(conflict.yaw) > config.max_map_conflict_rad
        has_background = self._check_background(match, T_map_odom.inverse() @ corrected, config)
        if is_conflicting and not has_background:
            reason = (
                f"the goal image matches only nearby furniture, {100 * conflict.length:.0f} cm and "
                f"{np.degrees(abs(conflict.yaw)):.0f} deg from its mapped pose: the furniture may have moved"
            )
            return Verification(T_map_goal, reason, is_contradicted=True)
        if self.requires_background and not has_background:
            return Verification(corrected, "the goal image matches only nearby furniture, which may have moved")
        if self._intrinsics_error:
            return Verification(corrected, self._intrinsics_error, is_contradicted=True)
        is_blind = self._T_goal_view.length >= MIN_BLIND_M
        max_age = MAX_BLIND_TRAVEL_FACTOR * context.config.goal.max_blind_m if is_blind else MAX_MATCH_AGE
        min_fraction = self._get_min_fraction(match, conflict, is_conflicting, config)
        if age > max_age or match.matched_fraction < min_fraction:
            return Verification(corrected, NO_MATCH_REASON)
        if match.position_sigma_m > config.max_sigma_m:
            reason = f"the matching keypoints fix the position only to {100 * match.position_sigma_m:.1f} cm"
            return Verification(corrected, reason)
        blind_m = match.view.T_odom_base.distance_to(history.T_odom_base)
        return Verification(corrected, "", f"the last {blind_m:.2f} m were measured by odometry" if is_blind else "")

    def _get_min_fraction(
        self, match: DirectMatch, conflict: SE2, is_conflicting: bool, config: DirectMatchingConfig
    ) -> float:
        """Return the matched fraction that verifies `match`, whose goal is `conflict` away from the map's."""
        if self.pose_source in ("search", "candidate"):
            # The search chose the pose that resembles the image most, so a resemblance is no evidence: a repeated
            # structure, or the distant points of a cropped image, match weakly and without fixing the position.
            is_precise = self.pose_source == "search" and match.position_sigma_m <= config.precise_sigma_m
            return config.conclusive_fraction if is_precise else config.min_located_fraction
        is_agreeing = self.pose_source == "place" and conflict.is_near(SE2(), AGREEMENT_M, AGREEMENT_RAD)
        if is_agreeing and match.is_best_nearby and match.support >= PLACE_SUPPORT_FACTOR * config.min_support:
            return config.min_place_fraction  # Much of the view may be furniture that has moved.
        return config.conclusive_fraction if is_conflicting else config.min_matched_fraction

    def _check_background(self, match: DirectMatch, T_odom_goal: SE2, config: DirectMatchingConfig) -> bool:
        """Return whether the background supports `T_odom_goal` in `match`, or has in several earlier images."""
        if match.background_support >= config.min_support:
            if match.matched_fraction >= config.conclusive_fraction:
                self._background_goals[match.view.travel_distance] = T_odom_goal
            return True
        agreements = [T_odom_goal.is_near(pose, AGREEMENT_M, AGREEMENT_RAD) for pose in self._background_goals.values()]
        return sum(agreements) >= MIN_BACKGROUND_VIEW_COUNT

    def _add_view(self, context: GoalContext, view: LiveView, T_map_goal_camera: SE2) -> None:
        config, self._latest_view = context.config.goal.direct_matching, view
        T_map_camera = context.stitches.T_map_odom @ view.T_odom_base @ context.T_base_camera
        predicted = T_map_goal_camera.inverse() @ T_map_camera
        if abs(predicted.yaw) > config.range_rad:
            return
        if self._matcher is None:
            map_match = match_with_map(context, self._calibration, self._keypoints, T_map_goal_camera)
            inverse_ranges = map_match.compute_inverse_ranges()
            self._matcher = DirectMatcher(config, context.config, self._keypoints, inverse_ranges, self._calibration)
        match = self._matcher.add_view(view, predicted)
        if match is None or match.position_sigma_m > MAX_CORRECTION_SIGMA_M:
            return
        self._match = match
        if not self._has_intrinsics:
            self._intrinsics_error = self._check_intrinsics(self._matcher, match, config.max_intrinsics_error_m)

    @staticmethod
    def _check_intrinsics(matcher: DirectMatcher, match: DirectMatch, max_error_m: float) -> str:
        if (adjustment := matcher.adjust_with_intrinsics()) is None:
            return "the goal image's intrinsics have not been verified"
        # The adjustment scales the live images, so the goal image's error is the opposite.
        if error := describe_intrinsics_error(adjustment._replace(intrinsics=-adjustment.intrinsics)):
            return error
        if adjustment.pose.distance_to(match.T_goal_camera) + 2 * adjustment.position_sigma_m > max_error_m:
            return UNVERIFIED_INTRINSICS_REASON
        return ""
