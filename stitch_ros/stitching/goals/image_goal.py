"""Resolves a goal image or a place to a pose, by the most reliable evidence that it has."""

from collections.abc import Iterator
from dataclasses import replace

from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.estimate import GoalFailure, ResolvedGoal
from stitch_ros.interfaces.goal_request import GoalRequest
from stitch_ros.stitching.goals.candidate_search import CandidateSearch, find_unobstructed_pose
from stitch_ros.stitching.goals.context import GoalContext, LiveView
from stitch_ros.stitching.goals.image_location import (
    KeypointLocation,
    locate_keypoints,
    match_with_map,
    search_keypoints,
)
from stitch_ros.stitching.goals.keypoint_servo import KeypointServo, PoseSource, can_verify_arrival
from stitch_ros.stitching.goals.object_servo import ObjectServo
from stitch_ros.stitching.mapping.places import AnchoredPose, Place

MAX_ADDED_CANDIDATE_COUNT = 2  # By the search after a visit.
MAX_MAP_SHIFT_M, MAX_MAP_SHIFT_RAD = 1.5, 0.2  # Of a stored pose. An image located further away matches a copy.


class ImageGoal:
    """The goal `request` in one map. If it shows a `place`, that gives its pose.

    A stored pose comes first, then the submaps, and then the objects, which are the likeliest to have moved. If
    none gives one pose, those that the submaps suggest are visited.
    """

    def __init__(self, context: GoalContext, request: GoalRequest, place: Place | None = None) -> None:
        self._request, self._objects = request, ObjectServo(request.sightings, request.has_intrinsics)
        self._anchored_pose = place.pose if place else None  # Of the base; None if only objects locate the image.
        self._keypoint_servo: KeypointServo | None = None
        self._location = KeypointLocation(None)
        self._pending_search: Iterator[KeypointLocation | None] | None = None
        self._candidate_search: CandidateSearch | None = None
        self._scored_view: LiveView | None = None
        self._candidate: SE2 | None = None  # The pose of the search to which `_anchored_pose` was last set.
        self._refusal: ResolvedGoal | None = None
        self._landmarks_key: tuple[int, ...] | None = None
        scene_map, keypoints, stored = context.scene_map, request.keypoints, request.stored_pose
        T_map_base = stored.pose if stored and stored.map_id == scene_map.id else None
        calibration = context.calibration if scene_map.submaps.has_geometry else None
        if keypoints and calibration and can_verify_arrival(keypoints, context.config.goal):
            T_goal_view = place.T_place_view if place else SE2()
            pose_source: PoseSource = "place" if place else "snapshot" if T_map_base else "search"
            self._keypoint_servo = KeypointServo(
                keypoints, T_goal_view, request.has_intrinsics, calibration, pose_source
            )
            if T_map_base:  # Unlike a place, a stored pose has not followed the loop closures since.
                located, *_ = locate_keypoints(context, calibration, keypoints, has_intrinsics=True)
                T_map_located = located and located.T_map_camera @ context.T_base_camera.inverse()
                if T_map_located and T_map_located.is_near(T_map_base, MAX_MAP_SHIFT_M, MAX_MAP_SHIFT_RAD):
                    T_map_base = T_map_located
            if T_map_goal := place.pose.get_map_pose(scene_map.submaps) if place else T_map_base:
                T_goal_camera = T_goal_view @ context.T_base_camera  # The map may have been adjusted since.
                match = match_with_map(context, calibration, keypoints, T_map_goal @ T_goal_camera)
                T_map_base = match.T_map_camera @ T_goal_camera.inverse()
            elif scene_map.calibration:
                self._pending_search = search_keypoints(context, calibration, keypoints, request.has_intrinsics)
        elif keypoints is not None and calibration:
            self._location = KeypointLocation(None, "it has too few keypoints")
        if T_map_base:
            self._set_pose(context, T_map_base)

    def resolve(self, context: GoalContext) -> ResolvedGoal:
        """Return the goal's base pose at the current frame of `context`, without its action."""
        if self._pending_search:
            if (location := next(self._pending_search)) is None:
                return ResolvedGoal(reason="verifying the goal image's intrinsics", failure=GoalFailure.AMBIGUOUS)
            self._set_location(context, location)
        if self._location.is_edited:
            return ResolvedGoal(reason=self._location.reason)
        search = self._candidate_search
        return self._step_candidate_search(context, search) if search else self._verify_pose(context)

    def _set_pose(self, context: GoalContext, T_map_base: SE2) -> None:
        self._anchored_pose = AnchoredPose.from_map_pose(context.scene_map.get_anchor_submaps(), T_map_base)
        self._landmarks_key = self._refusal = None

    def _set_location(self, context: GoalContext, location: KeypointLocation) -> None:
        self._pending_search, search = None, self._candidate_search
        if search and not location.is_edited:
            search.add_poses(location.candidates[:MAX_ADDED_CANDIDATE_COUNT])
            return
        self._location = location
        if location.match:
            self._set_pose(context, location.match.T_map_camera @ context.T_base_camera.inverse())
        elif location.candidates and self._objects.locate_image(context):
            self._candidate_search = CandidateSearch(context.config.goal.candidates, location.candidates)
            assert self._keypoint_servo
            self._keypoint_servo.pose_source = "candidate"

    def _step_candidate_search(self, context: GoalContext, search: CandidateSearch) -> ResolvedGoal:
        """Return the current candidate, which is not verified before the decision, and score the latest view of it."""
        servo, reason, views = self._keypoint_servo, self._location.reason, context.history.views
        assert servo and self._request.keypoints
        has_new_view = bool(views) and views[-1] is not self._scored_view
        if search.pose and not search.is_decided and (has_new_view or search.pose is not self._candidate):
            grid = context.occupancy.render_local_grid(context.scene_map.landmarks, search.pose)
            if (pose := find_unobstructed_pose(grid, search.pose, context.config.radius_m)) is not search.pose:
                search.replace_pose(pose)
        if search.pose is None:
            return ResolvedGoal(reason=f"{reason}, and the live view singled out none of these poses")
        pause = ResolvedGoal(reason=f"{reason}: checking each", failure=GoalFailure.AMBIGUOUS)
        if search.pose is not self._candidate:
            self._candidate = search.pose
            self._set_pose(context, search.pose)
            servo.reset_match()
            return pause  # The planner discards its plan while a goal is ambiguous.
        goal = self._verify_pose(context)
        if goal.pose and has_new_view:
            self._scored_view = views[-1]
            has_visited = search.add_view(goal.pose.inverse() @ context.T_map_base, servo.raised_fraction)
            if has_visited and not search.has_match and context.calibration:
                # The visit has mapped this view from nearby. It has also mapped furniture that may have moved.
                keypoints, has_intrinsics = self._request.keypoints, self._request.has_intrinsics
                self._pending_search = search_keypoints(context, context.calibration, keypoints, has_intrinsics)
                servo.requires_background = True
            if search.pose is not self._candidate:
                return pause
        return goal if search.is_decided else replace(goal, in_view=False, reason=reason)

    def _verify_pose(self, context: GoalContext) -> ResolvedGoal:
        T_map_goal = self._anchored_pose.get_map_pose(context.scene_map.submaps) if self._anchored_pose else None
        self._associate_objects(context, T_map_goal)
        if self._refusal:
            return self._refusal
        T_map_camera = self._objects.update_pose()
        if T_map_goal is None:
            assert T_map_camera
            T_map_goal = T_map_camera @ context.T_base_camera.inverse()
        result = self._objects.verify_pose(context, T_map_goal)
        if self._keypoint_servo:
            direct = self._keypoint_servo.verify_pose(context, T_map_goal)
            has_direct_match = direct.T_map_goal is not T_map_goal
            if (
                direct.is_contradicted
                or self._objects.hypothesis is None
                or (has_direct_match and (result.reason or not direct.reason))
            ):
                result = direct._replace(caveat="; ".join(filter(None, [direct.caveat, self._objects.conflict])))
        return ResolvedGoal(
            result.T_map_goal,
            in_view=not result.reason,
            reason=result.reason,
            needs_staging=self._keypoint_servo is not None and self._objects.hypothesis is None,
            caveat=result.caveat,
        )

    def _associate_objects(self, context: GoalContext, T_map_goal: SE2 | None) -> None:
        """Match the image's sightings again whenever a landmark is added, removed or fixed."""
        landmarks = context.scene_map.landmarks
        key = len(landmarks), landmarks[-1].key if len(landmarks) else -1, len(landmarks.moved_ids)
        if key == self._landmarks_key:
            return
        self._landmarks_key = key
        if T_map_goal:
            self._objects.associate_at_pose(context, T_map_goal @ context.T_base_camera)
            return
        self._refusal = self._objects.locate_image(context)
        if self._refusal and self._location.reason and not any(item.is_trusted for item in self._request.sightings):
            advice = "" if self._request.has_intrinsics else "; it may also be cropped or from another camera"
            self._refusal = ResolvedGoal(reason=f"the goal image cannot be located: {self._location.reason}{advice}")
