"""The user's commands about goals. Each takes the stitcher's current `context`, and raises InputError if it refuses."""

from stitch_ros.errors import InputError
from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.goal_request import StoredPose
from stitch_ros.interfaces.keypoints import count_occupied_cells
from stitch_ros.stitching.frontend.relocalisation import is_pose_determined
from stitch_ros.stitching.goals.context import GoalContext, LiveView
from stitch_ros.stitching.goals.keypoint_servo import can_verify_arrival
from stitch_ros.stitching.mapping.places import AnchoredPose, Place
from stitch_ros.stitching.submaps.tracker import describe_missing_texture

AMPLE_CELL_FACTOR = 2
MAX_VIEW_OFFSET_M, MAX_VIEW_OFFSET_RAD = 0.12, 0.3  # Of a view from the axis along which its place is approached.


def save_place(context: GoalContext, name: str) -> str:
    """Store the current pose and view in the map as the place `name`, and return a message.

    If the view has no texture, an earlier one from the approach is stored, and the rest is driven by odometry.
    """
    _require_editable_map(context)
    _require_pose(context)
    scene_map, T_place_odom = context.scene_map, context.history.T_odom_base.inverse()
    view = _select_view(context, can_use_earlier_view=True)
    place = Place(
        AnchoredPose.from_map_pose(scene_map.get_anchor_submaps(), context.T_map_base),
        [match.sighting for match in context.matches],
        view.keypoints if view else None,
        T_place_odom @ view.T_odom_base if view else SE2(),
    )
    is_replaced = scene_map.places.add(name, place)
    scene_map.revision += 1
    message = f"{'replaced' if is_replaced else 'saved'} the place {name!r}"
    if view and view is not context.history.views[-1]:
        message += f"; its view has too little texture, so the last {place.T_place_view.length:.2f} m use odometry"
    return message


def remove_place(context: GoalContext, name: str) -> str:
    """Remove the place `name` from the map, and return a message."""
    _require_editable_map(context)
    context.scene_map.places.remove(name)
    context.scene_map.revision += 1
    return f"removed the place {name!r}"


def set_object_fixed(context: GoalContext, label: str, is_fixed: bool) -> str:
    """Declare whether the landmark whose label or id is `label` `is_fixed` at its pose, and return a message."""
    _require_editable_map(context)
    landmarks = context.scene_map.landmarks
    landmarks.set_fixed(landmarks.find(label), is_fixed)
    context.scene_map.revision += 1
    return f"{label} is {'fixed' if is_fixed else 'movable'}"


def check_snapshot_view(context: GoalContext) -> StoredPose:
    """Return the pose to store with a snapshot that is taken now, if the current view can serve as a goal."""
    _require_pose(context)
    _select_view(context, can_use_earlier_view=False)
    return StoredPose(context.scene_map.id, context.T_map_base)


def _require_editable_map(context: GoalContext) -> None:
    if context.is_frozen:
        raise InputError("the map is frozen: call map/freeze with false first")


def _require_pose(context: GoalContext) -> None:
    estimate, max_sigma_m = context.history.estimate, context.config.goal.max_saved_sigma_m
    if estimate is None or not estimate.has_pose:
        raise InputError(f"the robot is not localised: {estimate.reason if estimate else 'no image has arrived'}")
    if context.scene_map.is_empty:
        raise InputError("nothing is mapped yet: drive forward for a metre or two")
    if not context.is_place_confirmed:
        raise InputError("the robot has not confirmed that it is in the mapped place: show it more of the map")
    if estimate.position_sigma_m > max_sigma_m:
        raise InputError(
            f"the position's sigma is {estimate.position_sigma_m:.2f} m, and goal.max_saved_sigma_m is {max_sigma_m:g}"
        )


def _select_view(context: GoalContext, can_use_earlier_view: bool) -> LiveView | None:
    """Return the view whose keypoints will verify an arrival here, or None if objects alone will."""
    config, history = context.config.goal, context.history
    views = list(history.views) if context.scene_map.submaps.has_geometry else []
    if views and can_verify_arrival(views[-1].keypoints, config):
        return views[-1]
    if is_pose_determined(context.matches):
        return None
    approach = []
    for view in reversed(views if can_use_earlier_view else []):
        x, y, yaw = history.T_odom_base.inverse() @ view.T_odom_base
        if (
            not -config.max_blind_m <= x <= MAX_VIEW_OFFSET_M
            or abs(y) > MAX_VIEW_OFFSET_M
            or abs(yaw) > MAX_VIEW_OFFSET_RAD
        ):
            break
        if can_verify_arrival(view.keypoints, config):
            approach.append(view)
    if approach:  # The nearest view that has ample texture, or else the one that has the most.
        ample_count = AMPLE_CELL_FACTOR * config.min_cell_count
        return max(approach, key=lambda view: min(count_occupied_cells(view.keypoints.coordinates), ample_count))
    cause = "it shows no mapped object"
    if history.views:
        cause += f", and {describe_missing_texture(history.views[-1].keypoints) or 'too few mapped keypoints'}"
    raise InputError(f"this view cannot serve as a goal: {cause}")
