"""The stitcher's outputs that the planner consumes."""

from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Self

import numpy as np

from stitch_ros.geometry.se2 import SE2

MAX_POSE_SIGMA_M = 100.0


class EstimateState(StrEnum):
    """The localisation state of one frame, as published on the `state` topic."""

    MAPPING = "mapping"  # The map is empty, or was extended recently.
    TRACKING = "tracking"  # At least one landmark is observed.
    COASTING = "coasting"  # No landmark is observed, so the pose is propagated by odometry.
    AMBIGUOUS = "ambiguous"  # Several poses or several saved maps fit the observations.
    LOST = "lost"  # The pose is invalid.


class ObstacleSensor(StrEnum):
    """The input that shows which part of the floor ahead is free."""

    NONE = "none"  # Obstacles are detected only where they have keypoints or a model.
    MASKS = "masks"  # A mask marks every object, but no wall.
    SCAN = "scan"


@dataclass(frozen=True, eq=False)
class Estimate:
    """The pose of the base at one frame."""

    time_s: float
    pose: SE2  # T_map_base.
    covariance: np.ndarray  # (3, 3) over x, y and yaw along the map's axes.
    state: EstimateState
    reason: str = ""  # The cause of a COASTING, LOST or AMBIGUOUS state.
    source_landmark_id: int = -1  # The landmark that constrains the pose most, or -1 if there is none.
    map_id: str = ""
    T_map_odom: SE2 = field(default_factory=SE2)
    obstacle_sensor: ObstacleSensor = ObstacleSensor.MASKS
    frame_sigma_m: float = 0.0  # The part of the position's sigma that the nearby landmarks share with it.

    def with_state(self, state: EstimateState, reason: str) -> Self:
        """Return a copy with `state` and `reason` replaced."""
        return replace(self, state=state, reason=reason)

    @property
    def has_pose(self) -> bool:
        """Whether `pose` may be used. An AMBIGUOUS estimate has a pose only if that is in a local map."""
        return self.state is not EstimateState.LOST and self.position_sigma_m < MAX_POSE_SIGMA_M

    @property
    def position_sigma_m(self) -> float:
        """The square root of the sum of the x and y variances, relative to the nearby landmarks."""
        return float(np.sqrt(max(self.covariance[0, 0] + self.covariance[1, 1] - self.frame_sigma_m**2, 0)))


class GoalFailure(StrEnum):
    """Why a goal has no pose."""

    NOT_LOCATED = "not_located"
    AMBIGUOUS = "ambiguous"  # Several poses fit, which may change when the map is updated.
    UNKNOWN_NAME = "unknown_name"


@dataclass(frozen=True, eq=False)
class ResolvedGoal:
    """The pose from which a goal image was taken, or the reason why it could not be computed."""

    pose: SE2 | None = None  # T_map_base.
    action: np.ndarray = field(default_factory=lambda: np.zeros(3))  # g*, (3,), from the current pose to `pose`.
    in_view: bool = False  # The live view matches the goal, and so verifies `pose` relative to the robot.
    searchable: bool = False  # The image shows a trained object that is not mapped yet.
    reason: str = ""  # Why `pose` is None, or else why `in_view` is False.
    failure: GoalFailure = GoalFailure.NOT_LOCATED  # Applies if `pose` is None.
    needs_staging: bool = False  # Keypoints verify the arrival, so the robot should approach along the goal's x axis.
    caveat: str = ""  # A limit of the verification, or evidence against it, which `reached` must report.


@dataclass(frozen=True)
class MappedObject:
    """The properties of a landmark that the planner uses."""

    pose: SE2  # T_map_object.
    radius_m: float  # The radius of the footprint's bounding circle.
    range_m: tuple[float, float]  # The minimum and maximum distance from which the object can be recognised.
