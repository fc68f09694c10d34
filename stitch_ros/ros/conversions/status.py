"""Conversions of the stitcher state, the resolved goal and the task status to and from DiagnosticStatus."""

from collections.abc import Iterable
from typing import Annotated

import numpy as np
from diagnostic_msgs.msg import DiagnosticStatus, KeyValue
from geometry_msgs.msg import PoseWithCovarianceStamped
from pydantic import BaseModel, BeforeValidator, FiniteFloat

from stitch_ros.config import validate_settings
from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.estimate import Estimate, EstimateState, GoalFailure, ObstacleSensor, ResolvedGoal
from stitch_ros.planning.status import TaskCause, TaskPhase, TaskStatus
from stitch_ros.ros.conversions.geometry import covariance_from_msg
from stitch_ros.sensors.messages import NS_PER_S, pose_from_msg, stamp_to_ns

_DIAGNOSTIC_LEVELS = {
    EstimateState.COASTING: DiagnosticStatus.WARN,
    EstimateState.AMBIGUOUS: DiagnosticStatus.WARN,
    EstimateState.LOST: DiagnosticStatus.ERROR,
    TaskPhase.WAITING: DiagnosticStatus.WARN,
    TaskPhase.REFUSED: DiagnosticStatus.ERROR,
    TaskPhase.FAILED: DiagnosticStatus.ERROR,
}
type _Vector3 = tuple[FiniteFloat, FiniteFloat, FiniteFloat]
_SPLIT_ON_SPACES = BeforeValidator(lambda text: text.split() or None)


class _StateFields(BaseModel):
    message: EstimateState
    reason: str
    source: int
    map_id: str
    map_to_odom: Annotated[_Vector3, _SPLIT_ON_SPACES]
    stamp_ns: int
    obstacle_sensor: ObstacleSensor
    frame_sigma_m: FiniteFloat = 0.0


class _ResolvedGoalFields(BaseModel):
    message: str
    pose: Annotated[_Vector3 | None, _SPLIT_ON_SPACES]
    action: Annotated[_Vector3, _SPLIT_ON_SPACES]
    in_view: bool
    searchable: bool
    failure: GoalFailure
    needs_staging: bool
    caveat: str
    request_ns: int


class _GoalStatusFields(BaseModel):
    message: TaskPhase
    reason: str
    cause: TaskCause
    goal_ns: int


def make_status_msg(name: str, level: bytes, text: str, **values: object) -> DiagnosticStatus:
    """Return the status of component `name`, with `level`, `text` as its message, and `values` as strings."""
    key_values = [KeyValue(key=key, value=str(value)) for key, value in values.items()]
    return DiagnosticStatus(name=name, level=level, message=text, values=key_values)


def key_values_from_msg(message: DiagnosticStatus) -> dict[str, str]:
    """Return the values of `message` by key."""
    return {key_value.key: key_value.value for key_value in message.values}


def state_to_msg(estimate: Estimate, time_ns: int, object_count: int, frozen: bool, room: str) -> DiagnosticStatus:
    """Return the `state` message of the frame at `time_ns`: the fields of `estimate` that `pose` cannot hold.

    `object_count`, `frozen` and `room` describe the map.
    """
    return make_status_msg(
        "stitcher",
        _DIAGNOSTIC_LEVELS.get(estimate.state, DiagnosticStatus.OK),
        estimate.state.value,
        reason=estimate.reason,
        source=estimate.source_landmark_id,
        objects=object_count,
        frozen=frozen,
        room=room,
        map_to_odom=_format_floats(estimate.T_map_odom),
        map_id=estimate.map_id,
        obstacle_sensor=estimate.obstacle_sensor,
        frame_sigma_m=estimate.frame_sigma_m,
        stamp_ns=time_ns,
    )


def state_stamp_from_msg(state: DiagnosticStatus) -> int:
    """Validate the `state` message, and return the stamp of its frame in nanoseconds."""
    return parse_fields(_StateFields, state).stamp_ns


def estimate_from_msgs(pose: PoseWithCovarianceStamped | None, state: DiagnosticStatus | None) -> Estimate | None:
    """Return the estimate that `pose` and `state` hold, or None if one is missing or their stamps differ."""
    if pose is None or state is None:
        return None
    fields = parse_fields(_StateFields, state)
    if fields.stamp_ns != stamp_to_ns(pose.header.stamp):
        return None
    return Estimate(
        fields.stamp_ns / NS_PER_S,
        pose_from_msg(pose.pose.pose),
        covariance_from_msg(pose),
        fields.message,
        fields.reason,
        fields.source,
        fields.map_id,
        SE2(*fields.map_to_odom),
        fields.obstacle_sensor,
        fields.frame_sigma_m,
    )


def resolved_goal_to_msg(request_ns: int, goal: ResolvedGoal) -> DiagnosticStatus:
    """Return `goal` as the response to the `goal/active` message with the stamp `request_ns`."""
    return make_status_msg(
        "goal",
        DiagnosticStatus.OK,
        goal.reason,
        pose="" if goal.pose is None else _format_floats(goal.pose),
        action=_format_floats(goal.action),
        in_view=goal.in_view,
        searchable=goal.searchable,
        failure=goal.failure,
        needs_staging=goal.needs_staging,
        caveat=goal.caveat,
        request_ns=request_ns,
    )


def resolved_goal_from_msg(message: DiagnosticStatus) -> tuple[int, ResolvedGoal]:
    """Return the stamp of the request that `message` responds to, in nanoseconds, and the resolved goal."""
    fields = parse_fields(_ResolvedGoalFields, message)
    pose = None if fields.pose is None else SE2(*fields.pose)
    goal = ResolvedGoal(
        pose,
        np.array(fields.action),
        fields.in_view,
        fields.searchable,
        fields.message,
        fields.failure,
        fields.needs_staging,
        fields.caveat,
    )
    return fields.request_ns, goal


def goal_status_to_msg(status: TaskStatus, goal_ns: int) -> DiagnosticStatus:
    """Return `status` with `goal_ns`, the stamp of its goal, by which a client identifies its own goal."""
    values: dict[str, object] = {"reason": status.reason, "cause": status.cause, "goal_ns": goal_ns}
    if status.pose_error is not None:
        values |= {"left_m": f"{status.pose_error.length:.4f}", "left_deg": f"{np.degrees(status.pose_error.yaw):.2f}"}
    level = _DIAGNOSTIC_LEVELS.get(status.phase, DiagnosticStatus.OK)
    return make_status_msg("planner", level, status.phase.value, **values)


def goal_status_from_msg(message: DiagnosticStatus) -> tuple[int, TaskStatus]:
    """Return the stamp of the goal that `message` refers to, in nanoseconds, and its phase, reason and cause."""
    fields = parse_fields(_GoalStatusFields, message)
    return fields.goal_ns, TaskStatus(fields.message, fields.reason, cause=fields.cause)


def _format_floats(values: Iterable[float]) -> str:
    return " ".join(repr(float(value)) for value in values)


def parse_fields[Fields: BaseModel](fields_type: type[Fields], message: DiagnosticStatus) -> Fields:
    """Return the values of `message`, and its text as `message`, as a `fields_type`. Raise InputError if invalid."""
    return validate_settings(fields_type, key_values_from_msg(message) | {"message": message.message}, "invalid status")
