"""Transforms goal poses from any frame into the map frame."""

from geometry_msgs.msg import PoseStamped

from stitch_ros.errors import InputError
from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.estimate import Estimate
from stitch_ros.ros.parameters import CommonParameters
from stitch_ros.sensors.messages import pose_from_msg
from stitch_ros.sensors.transform_buffer import TransformBuffer, normalise_frame_id

MIN_TILT_COSINE = 0.9


def transform_goal_pose(
    message: PoseStamped, config: CommonParameters, estimate: Estimate | None, transforms: TransformBuffer
) -> SE2:
    """Return `message` as T_map_goal, by the latest `estimate` and `transforms`; `config` names the frames.

    An empty frame is the map frame. Raise InputError if the pose is invalid or cannot be transformed.
    """
    frame_id, T_frame_goal = normalise_frame_id(message.header.frame_id), pose_from_msg(message.pose)
    if frame_id in (normalise_frame_id(config.global_frame_id), ""):
        return T_frame_goal
    if estimate is None or not estimate.has_pose:
        raise InputError(f"the robot is not localised, so a goal in frame {frame_id!r} cannot be transformed")
    if frame_id == normalise_frame_id(config.base_frame_id):
        return estimate.pose @ T_frame_goal
    if transforms.lookup_transform(config.odom_frame_id, frame_id)[2, 2] < MIN_TILT_COSINE:
        raise InputError(f"the z axis of frame {frame_id!r} does not point up, so it cannot hold a planar goal")
    return estimate.T_map_odom @ transforms.lookup_planar_transform(config.odom_frame_id, frame_id) @ T_frame_goal
