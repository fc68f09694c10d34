"""Conversions of odometry, paths, bounds and occupancy grids to and from ROS messages."""

import math
from array import array
from collections.abc import Sequence

import numpy as np
from geometry_msgs.msg import Point32, PolygonStamped, PoseStamped
from nav_msgs.msg import OccupancyGrid, Odometry, Path
from std_msgs.msg import Header

from stitch_ros.errors import InputError
from stitch_ros.geometry.grid import CELL_SIZE_M, Grid
from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.robot_model import Velocity
from stitch_ros.ros.conversions.geometry import pose_to_msg, velocity_to_msg
from stitch_ros.sensors.messages import pose_from_msg

MAX_GRID_ORIGIN_M = 1e6  # Keeps cell indices within 32 bits.


def odometry_to_msg(header: Header, child_frame_id: str, pose: SE2, velocity: Velocity) -> Odometry:
    """Return the `pose` of `child_frame_id` in the frame of `header`, and its `velocity` in its own frame."""
    message = Odometry(header=header, child_frame_id=child_frame_id)
    message.pose.pose, message.twist.twist = pose_to_msg(pose), velocity_to_msg(velocity)
    return message


def path_to_msg(header: Header, points: np.ndarray) -> Path:
    """Return the path through `points` (N, 2), which are in the frame of `header`."""
    return Path(header=header, poses=[PoseStamped(header=header, pose=pose_to_msg(SE2(x, y))) for x, y in points])


def bounds_to_msg(header: Header, bounds: Sequence[float]) -> PolygonStamped:
    """Return the rectangle `bounds`, which is (min x, min y, max x, max y) in the frame of `header`."""
    min_x, min_y, max_x, max_y = bounds
    corners = (min_x, min_y), (max_x, min_y), (max_x, max_y), (min_x, max_y)
    message = PolygonStamped(header=header)
    message.polygon.points = [Point32(x=x, y=y) for x, y in corners]
    return message


def bounds_from_msg(message: PolygonStamped) -> tuple[float, ...]:
    """Return (min x, min y, max x, max y) of `message`, which must be an axis-aligned rectangle."""
    x_values, y_values = {point.x for point in message.polygon.points}, {point.y for point in message.polygon.points}
    if len(x_values) != 2 or len(y_values) != 2 or not np.isfinite([*x_values, *y_values]).all():
        raise InputError("the polygon must be a finite rectangle that is aligned with the map axes")
    return min(x_values), min(y_values), max(x_values), max(y_values)


def grid_to_msg(header: Header, grid: Grid) -> OccupancyGrid:
    """Return `grid`, which is in the frame of `header`."""
    message = OccupancyGrid(header=header, data=array("b", grid.cells.tobytes()))
    message.info.resolution = CELL_SIZE_M
    message.info.width, message.info.height = grid.size.tolist()
    message.info.origin = pose_to_msg(SE2(*grid.origin_cell * CELL_SIZE_M))
    return message


def grid_from_msg(message: OccupancyGrid) -> Grid:
    """Return the grid of `message`, which must be axis-aligned with a resolution of CELL_SIZE_M."""
    info, origin = message.info, pose_from_msg(message.info.origin)
    if len(message.data) != info.width * info.height:
        raise InputError(f"the grid is {info.width}x{info.height}, but has {len(message.data)} cells")
    if not math.isclose(info.resolution, CELL_SIZE_M, rel_tol=1e-6):
        raise InputError(f"the grid resolution is {info.resolution:g} m, expected {CELL_SIZE_M:g} m")
    if origin.yaw or origin.length > MAX_GRID_ORIGIN_M:
        raise InputError(f"the grid origin must have zero yaw and be within {MAX_GRID_ORIGIN_M:g} m, got {origin}")
    cells = np.frombuffer(message.data, np.int8).reshape(info.height, info.width)
    return Grid(cells, np.round(origin.position / CELL_SIZE_M).astype(int))
