"""A goal, and its resolution to a pose and an action at every frame (Stitching Manifolds, section F.3.3)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from stitch_ros.errors import InputError
from stitch_ros.geometry.representation import compute_action, to_latent
from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.estimate import GoalFailure, ResolvedGoal
from stitch_ros.interfaces.goal_request import GoalRequest
from stitch_ros.interfaces.keypoints import Keypoints
from stitch_ros.interfaces.sighting import Sighting
from stitch_ros.stitching.goals.context import GoalContext
from stitch_ros.stitching.goals.image_goal import ImageGoal
from stitch_ros.stitching.goals.object_goal import ObjectGoal
from stitch_ros.stitching.mapping.scene_map import SceneMap


class Goal:
    """An image by the live camera, given by its `sightings` and `keypoints`; `from_request` makes any other goal.

    Pass the same instance to a localiser's `resolve` at every frame.
    """

    def __init__(self, sightings: Sequence[Sighting], keypoints: Keypoints | None = None) -> None:
        self.request = GoalRequest(sightings, keypoints)
        self._resolver: ImageGoal | ObjectGoal | None = None
        self._resolver_key: tuple[SceneMap, bool, bool] | None = None

    @classmethod
    def from_request(cls, request: GoalRequest) -> Self:
        """Return the goal that `request` describes."""
        goal = cls(())
        goal.request = request
        return goal

    @property
    def sightings(self) -> Sequence[Sighting]:
        """The objects in the goal image."""
        return self.request.sightings

    def resolve(self, context: GoalContext) -> ResolvedGoal:
        """Return the goal's base pose at the current frame of `context`, or the reason why it is unknown."""
        if self.request.refusal:
            return ResolvedGoal(reason=self.request.refusal)
        key = context.scene_map, context.scene_map.submaps.has_geometry, context.calibration is None
        if self._resolver is None or key != self._resolver_key:
            try:
                self._resolver, self._resolver_key = self._create_resolver(context), key
            except InputError as error:
                return ResolvedGoal(reason=str(error), failure=GoalFailure.UNKNOWN_NAME)
        goal = self._resolver.resolve(context)
        return goal if goal.pose is None else replace(goal, action=_compute_action(context, goal.pose))

    def _create_resolver(self, context: GoalContext) -> ImageGoal | ObjectGoal:
        request = self.request
        if not request.name:
            return ImageGoal(context, request)
        if request.name_type == "object":
            return ObjectGoal(request.name)
        place = context.scene_map.places.find(request.name)
        return ImageGoal(context, GoalRequest(place.sightings, place.keypoints), place)


def _compute_action(context: GoalContext, T_map_goal: SE2) -> np.ndarray:
    """Return g* from the current pose to the base pose `T_map_goal`, through R and P if an object is in view."""
    stitches, T_map_camera = context.stitches, T_map_goal @ context.T_base_camera
    if not context.matches:
        T_odom_map = stitches.T_map_odom.inverse()
        return compute_action(T_odom_map @ stitches.T_map_camera, T_odom_map @ T_map_camera)
    source = context.matches[0].landmark
    target = next(iter(context.scene_map.landmarks.find_within_radius(T_map_goal, np.inf)), source)
    return stitches.action(source, stitches.predict(source), target, to_latent(target.pose.inverse() @ T_map_camera))
