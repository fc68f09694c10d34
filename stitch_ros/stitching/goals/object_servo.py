"""Locates a goal image by the mapped objects in it, and verifies the arrival by live sightings of them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.estimate import GoalFailure, ResolvedGoal
from stitch_ros.interfaces.sighting import Sighting
from stitch_ros.stitching.frontend.gating import MahalanobisGate
from stitch_ros.stitching.frontend.relocalisation import (
    PoseHypothesis,
    find_pose_hypotheses,
    is_pose_determined,
    refine_pose,
)
from stitch_ros.stitching.goals.context import GoalContext
from stitch_ros.stitching.goals.intrinsics import (
    UNVERIFIED_INTRINSICS_REASON,
    describe_focal_error,
    estimate_focal_error,
)
from stitch_ros.stitching.goals.keypoint_servo import NO_MATCH_REASON, Verification
from stitch_ros.stitching.mapping.landmarks import Landmark, Landmarks, Match

# A focal error is significant beyond this size and this many sigmas: against the map, and against the live view, whose
# sightings have much the same errors as the goal's.
MAP_FOCAL_LIMITS, LIVE_FOCAL_LIMITS = (0.04, 2.0), (0.012, 0.5)
MAX_VERIFIED_FOCAL_SIGMA = 0.04  # One object gives no estimate, and neither do two at about the same range.
KNOWN_POSE_COVARIANCE = np.diag([0.025, 0.025, 0.012]) ** 2  # Of a pose that was stored, or located by keypoints.


def refuse_unrecognised_goal(sightings: Sequence[Sighting]) -> ResolvedGoal:
    """Return the refusal of a goal image none of whose `sightings` is trusted."""
    details = ", ".join(f"{sighting.kind or 'a segment'}: {sighting.verdict.text}" for sighting in sightings)
    return ResolvedGoal(reason="nothing recognised in the goal image" + (f" ({details})" if details else ""))


class ObjectServo:
    """Follows one goal image, given by its `sightings`. Unless it `has_intrinsics`, those are verified."""

    def __init__(self, sightings: Sequence[Sighting], has_intrinsics: bool) -> None:
        self._sightings, self._has_intrinsics = sightings, has_intrinsics
        self._focal_error, self._focal_sigma = "", 0.0
        self._trusted = [sighting for sighting in sightings if sighting.is_trusted]
        self.hypothesis: PoseHypothesis | None = None  # The landmarks that are where the image shows them.
        self.conflict = ""  # Describes the other landmarks in the image.
        self._correction = SE2()  # From the goal pose by the map to the goal pose by the live view.
        self._shared_landmarks: list[Landmark] = []  # In both images, at the latest correction.
        self._frames_since_correction = np.inf

    def locate_image(self, context: GoalContext) -> ResolvedGoal | None:
        """Set `hypothesis` to the image's unique pose in the map of `context`, or return why there is none."""
        landmarks, trusted, self.hypothesis = context.scene_map.landmarks, self._trusted, None
        hypotheses = find_pose_hypotheses(trusted, landmarks, context.config)
        names = _join_names(trusted)
        if not hypotheses and (unmapped := [item for item in trusted if not landmarks.get_by_class(item.kind)]):
            return ResolvedGoal(searchable=True, reason=f"not in the map: {_join_names(unmapped)}")
        if not trusted:
            return refuse_unrecognised_goal(self._sightings)
        # The image may be older than a move, so only the objects that have not moved tell where it was taken.
        anchored = [
            item for item in hypotheses if not all(landmarks.has_moved(match.landmark) for match in item.matches)
        ]
        if hypotheses and not anchored:
            return ResolvedGoal(
                reason=f"{names} has moved since it was mapped, and the goal image may be older than that: "
                "send a snapshot, which stores its pose, or mark the object as fixed"
            )
        if len(anchored) != 1:
            reason = f"ambiguous: this view of {names} fits more than one pose"
            if len(trusted) > 1:
                reason += "; an object has moved, or the image is cropped, mirrored or from another lens"
            return ResolvedGoal(reason=reason, failure=GoalFailure.AMBIGUOUS)
        conflicts = self._record_conflicts(anchored[0].matches, landmarks)
        unexplained = [
            item for item in conflicts if not any(map(landmarks.has_moved, landmarks.get_by_class(item.kind)))
        ]
        if unexplained and not self._has_intrinsics:
            reason = f"{self.conflict}: it has moved, or the image is cropped, mirrored or from another lens"
            return ResolvedGoal(reason=reason, failure=GoalFailure.AMBIGUOUS)
        log_scale, sigma = estimate_focal_error(anchored[0].matches, anchored[0].pose)
        if not self._has_intrinsics and abs(log_scale) > max(MAP_FOCAL_LIMITS[0], MAP_FOCAL_LIMITS[1] * sigma):
            return ResolvedGoal(reason=describe_focal_error(np.exp(log_scale)))
        self.hypothesis = anchored[0]
        return None

    def associate_at_pose(self, context: GoalContext, T_map_camera: SE2) -> None:
        """Set `hypothesis` to the landmarks of `context` that agree with the image's known pose `T_map_camera`."""
        landmarks, gate = context.scene_map.landmarks, MahalanobisGate(context.config.gate)

        def compute_chi2(match: Match) -> float:
            residual, jacobian, _ = match.linearise(T_map_camera)
            return gate.compute_chi2(residual, match.covariance + jacobian @ KNOWN_POSE_COVARIANCE @ jacobian.T)

        candidates = (
            [Match(item, sighting) for item in landmarks.get_by_class(sighting.kind)] for sighting in self._trusted
        )
        nearest = [min(matches, key=compute_chi2) for matches in candidates if matches]
        matches = [match for match in nearest if gate.accepts(compute_chi2(match))]
        self._record_conflicts(matches, landmarks)
        self.hypothesis = refine_pose(matches, T_map_camera) if is_pose_determined(matches) else None

    def update_pose(self) -> SE2 | None:
        """Return T_map_camera of the image by the landmarks' current poses, or None if there is no `hypothesis`."""
        if self.hypothesis:
            self.hypothesis = refine_pose(self.hypothesis.matches, self.hypothesis.pose)
        return self.hypothesis.pose if self.hypothesis else None

    def verify_pose(self, context: GoalContext, T_map_goal: SE2) -> Verification:
        """Return the goal's base pose by the live sightings of `context`; without a `hypothesis`, `T_map_goal`."""
        if self.hypothesis is None:
            return Verification(T_map_goal, self.conflict or NO_MATCH_REASON, self.conflict)
        self._update_correction(self.hypothesis, context)
        pose = self.hypothesis.pose @ self._correction @ context.T_base_camera.inverse()
        if self._frames_since_correction >= context.config.goal.in_view_expiry_frames:
            return Verification(pose, NO_MATCH_REASON, self.conflict)
        if self._focal_error:
            return Verification(pose, self._focal_error, is_contradicted=True)
        if self._focal_sigma > MAX_VERIFIED_FOCAL_SIGMA:
            return Verification(pose, UNVERIFIED_INTRINSICS_REASON, self.conflict)
        first, *others = self._shared_landmarks
        caveat = "" if others or first.is_fixed else f"verified only by {first.object_class.name}, which is movable"
        return Verification(pose, "", "; ".join(filter(None, [caveat, self.conflict])))

    def _record_conflicts(self, matches: Sequence[Match], landmarks: Landmarks) -> list[Sighting]:
        conflicts = [
            sighting
            for sighting in self._trusted
            if landmarks.get_by_class(sighting.kind) and not any(sighting is match.sighting for match in matches)
        ]
        self.conflict = f"{_join_names(conflicts)} is not where the goal image shows it" if conflicts else ""
        return conflicts

    def _update_correction(self, hypothesis: PoseHypothesis, context: GoalContext) -> None:
        """Near the goal, localise both images by the same landmarks and weights, so that map error cancels."""
        config, T_map_camera = context.config.goal, context.stitches.T_map_camera
        self._frames_since_correction += 1
        pose_error = T_map_camera.inverse() @ hypothesis.pose
        if pose_error.length > config.servo_range_m or abs(pose_error.yaw) > config.servo_range_rad:
            return
        shared_goal_matches, shared_live_matches = [], []
        for landmark, goal_sighting in hypothesis.matches:
            for live_sighting in (match.sighting for match in context.matches if match.landmark is landmark):
                weighted = replace(
                    goal_sighting,
                    covariance=goal_sighting.covariance + live_sighting.covariance,
                    symmetry=min(goal_sighting.symmetry, live_sighting.symmetry),
                )
                shared_goal_matches.append(Match(landmark, weighted))
                shared_live_matches.append(Match(landmark, replace(weighted, viewpoint=live_sighting.viewpoint)))
        if not is_pose_determined(shared_live_matches):
            return
        live_pose = refine_pose(shared_live_matches, T_map_camera).pose
        T_camera_goal = live_pose.inverse() @ refine_pose(shared_goal_matches, hypothesis.pose).pose
        measured, previous = (
            np.array(hypothesis.pose.inverse() @ T_map_camera @ T_camera_goal),
            np.array(self._correction),
        )
        self._correction = SE2(*(previous + config.smoothing_gain * (measured - previous)).tolist())
        self._shared_landmarks = [match.landmark for match in shared_live_matches]
        self._frames_since_correction = 0
        if not self._has_intrinsics:
            log_scale, sigma = estimate_focal_error(shared_goal_matches, hypothesis.pose)
            log_scale -= estimate_focal_error(shared_live_matches, live_pose)[0]
            is_significant = abs(log_scale) > max(LIVE_FOCAL_LIMITS[0], LIVE_FOCAL_LIMITS[1] * sigma)
            self._focal_error = describe_focal_error(np.exp(log_scale)) if is_significant else ""
            self._focal_sigma = sigma


def _join_names(sightings: Sequence[Sighting]) -> str:
    return ", ".join(str(sighting.kind) for sighting in sightings)
