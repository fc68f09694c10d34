"""Conversions of goal requests to and from PointCloud2, and of a snapshot's stored pose to and from JSON.

A request is one message, so that the planner can repeat it to a restarted stitcher. Its points are the sightings, and
the padding of its only row holds the other fields as JSON.
"""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, FiniteFloat, ValidationError
from sensor_msgs.msg import PointCloud2
from std_msgs.msg import Header

from stitch_ros.errors import InputError
from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.goal_request import GoalRequest, StoredPose
from stitch_ros.ros.conversions.keypoints import KEYPOINTS_LAYOUT, keypoints_from_rows, keypoints_to_rows
from stitch_ros.ros.conversions.point_clouds import LATENTS_LAYOUT, sightings_from_msg, sightings_to_msg


class _StoredPoseFields(BaseModel):
    map_id: str
    pose: tuple[FiniteFloat, FiniteFloat, FiniteFloat]


class _RequestFields(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    keypoints: bytes = b""  # Rows of KEYPOINTS_LAYOUT.
    has_intrinsics: bool = True
    refusal: str = ""
    stored_pose: str = ""  # From `stored_pose_to_json`.
    name: str = ""
    name_type: Literal["place", "object"] = "place"
    model_warning: str = ""


def stored_pose_to_json(stored_pose: StoredPose) -> str:
    """Return `stored_pose` as {"map_id": ..., "pose": [x, y, yaw]}."""
    x, y, yaw = map(float, stored_pose.pose)
    return _StoredPoseFields(map_id=stored_pose.map_id, pose=(x, y, yaw)).model_dump_json()


def stored_pose_from_json(text: str) -> StoredPose:
    """Invert `stored_pose_to_json`. Raise InputError if `text` is invalid."""
    fields = _parse_json(_StoredPoseFields, text)
    return StoredPose(fields.map_id, SE2(*fields.pose))


def goal_request_to_msg(
    header: Header,
    request: GoalRequest,
    class_indices: Mapping[str, int] | None = None,
    T_base_camera: SE2 | None = None,
) -> PointCloud2:
    """Return `request` with `header`. Its sightings need `class_indices` and `T_base_camera`, as `latents` does."""
    message = sightings_to_msg(header, request.sightings, class_indices or {}, T_base_camera or SE2())
    fields = _RequestFields(
        keypoints=keypoints_to_rows(request.keypoints).tobytes(),
        has_intrinsics=request.has_intrinsics,
        refusal=request.refusal,
        stored_pose=stored_pose_to_json(request.stored_pose) if request.stored_pose else "",
        name=request.name,
        name_type=request.name_type,
        model_warning=request.model_warning,
    )
    message.data.frombytes(fields.model_dump_json(exclude_defaults=True).encode())
    message.row_step = len(message.data)
    return message


def named_goal_to_msg(header: Header, name: str, name_type: Literal["place", "object"]) -> PointCloud2:
    """Return the request with `header` for the place or object `name`, according to `name_type`."""
    return goal_request_to_msg(header, GoalRequest(name=name, name_type=name_type))


def goal_request_from_msg(message: PointCloud2, class_names: Sequence[str] = ()) -> GoalRequest:
    """Return the request in `message`, whose `kind` indexes `class_names`. Raise InputError if it is invalid."""
    sightings = sightings_from_msg(message, class_names)
    fields = _parse_json(_RequestFields, bytes(message.data[message.width * LATENTS_LAYOUT.dtype.itemsize :]) or b"{}")
    if len(fields.keypoints) % KEYPOINTS_LAYOUT.dtype.itemsize:
        raise InputError(
            f"the goal's keypoints have {len(fields.keypoints)} bytes, which is not a whole number of rows"
        )
    return GoalRequest(
        sightings,
        keypoints_from_rows(np.frombuffer(fields.keypoints, KEYPOINTS_LAYOUT.dtype)),
        has_intrinsics=fields.has_intrinsics,
        refusal=fields.refusal,
        stored_pose=stored_pose_from_json(fields.stored_pose) if fields.stored_pose else None,
        name=fields.name,
        name_type=fields.name_type,
        model_warning=fields.model_warning,
    )


def _parse_json[Fields: BaseModel](fields_type: type[Fields], text: str | bytes) -> Fields:
    try:
        return fields_type.model_validate_json(text)
    except ValidationError as error:
        first_error = error.errors()[0]
        raise InputError(f"invalid goal at {list(first_error['loc'])}: {first_error['msg']}") from None
