"""The state of the stitcher from which goals are resolved and places are saved."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.estimate import Estimate
from stitch_ros.interfaces.keypoints import Keypoints
from stitch_ros.stitching.config import StitcherConfig
from stitch_ros.stitching.mapping.landmarks import Match
from stitch_ros.stitching.mapping.occupancy_map import OccupancyMap
from stitch_ros.stitching.mapping.scene_map import SceneMap
from stitch_ros.stitching.stitches import Stitches
from stitch_ros.stitching.submaps.calibration import Calibration

VIEW_BUFFER_SIZE = 40
MIN_VIEW_SPACING = 0.03  # Metres plus radians. A nearer view replaces the previous one.


class LiveView(NamedTuple):
    """The keypoints of one live image."""

    keypoints: Keypoints
    T_odom_base: SE2
    travel_distance: float  # The odometer reading in metres plus radians, on which odometry's error depends.


class ViewHistory:
    """The latest estimate, and the recent images with keypoints since the robot was last lost, oldest first."""

    def __init__(self) -> None:
        self.views: deque[LiveView] = deque(maxlen=VIEW_BUFFER_SIZE)
        self.estimate: Estimate | None = None
        self.T_odom_base = SE2()
        self.travel_distance = 0.0

    def add_frame(self, estimate: Estimate, T_odom_base: SE2 | None, keypoints: Keypoints | None) -> None:
        """Record a frame's `estimate`, its odometry `T_odom_base` and its `keypoints`."""
        self.estimate, views = estimate, self.views
        if T_odom_base is None or not estimate.has_pose:
            views.clear()
            return
        self.travel_distance += (self.T_odom_base.inverse() @ T_odom_base).travel_distance
        self.T_odom_base = T_odom_base
        if keypoints is not None:
            if len(views) > 1 and self.travel_distance - views[-2].travel_distance < MIN_VIEW_SPACING:
                views.pop()
            views.append(LiveView(keypoints, T_odom_base, self.travel_distance))


@dataclass(frozen=True, eq=False)
class GoalContext:
    """What `Stitcher.get_goal_context` returns. It is valid until the next frame."""

    config: StitcherConfig
    scene_map: SceneMap
    occupancy: OccupancyMap
    stitches: Stitches
    matches: Sequence[Match]  # The landmarks in the latest frame.
    history: ViewHistory
    T_base_camera: SE2
    calibration: Calibration | None
    is_place_confirmed: bool
    is_frozen: bool

    @property
    def T_map_base(self) -> SE2:
        """The current pose."""
        return self.stitches.T_map_camera @ self.T_base_camera.inverse()
