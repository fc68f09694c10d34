"""Records each frame's pose relative to a landmark, so that the trajectory follows later adjustments of the map."""

from collections.abc import Callable
from functools import partial

from stitch_ros.geometry.se2 import SE2
from stitch_ros.stitching.stitcher import Stitcher

MAX_KEYFRAME_DISTANCE_M = 0.5  # A nearby keyframe is a better anchor than an object, whose yaw may change much.


class TrajectoryRecorder:
    """The optimised trajectory of the base that `stitcher` localises."""

    def __init__(self, stitcher: Stitcher) -> None:
        self._stitcher = stitcher
        self._get_anchor: Callable[[], SE2] = SE2  # Returns the current pose of a keyframe or an object.
        self._frames: list[tuple[float, Callable[[], SE2], SE2]] = []

    def add_frame(self, time_s: float) -> None:
        """Record the stitcher's current pose, which is that of the frame at `time_s`."""
        stitcher = self._stitcher
        T_map_camera, submaps, graph = stitcher.stitches.T_map_camera, stitcher.submaps, stitcher.map.graph
        submap = submaps.tracker.reference and (submaps.builder.growing_submap or submaps.tracker.reference)
        if submap and submap.index < graph.count_rows("submaps"):  # Otherwise it may be discarded.
            index = submap.find_nearest_keyframe(submap.pose.inverse() @ T_map_camera)
            self._get_anchor = lambda: submap.pose @ submap.keyframe_poses[index]
        elif stitcher.matches and graph.get_latest_keyframe_pose().distance_to(T_map_camera) < MAX_KEYFRAME_DISTANCE_M:
            self._get_anchor = partial(graph.get_keyframe_pose, graph.count_rows("keyframes") - 1)
        elif stitcher.matches:
            landmark = stitcher.matches[0].landmark
            self._get_anchor = lambda: landmark.pose
        self._frames.append((time_s, self._get_anchor, self._get_anchor().inverse() @ T_map_camera))

    def compute_trajectory(self) -> list[tuple[float, SE2]]:
        """Return the time and T_map_base of every recorded frame, in the map as it is now."""
        T_camera_base = self._stitcher.T_base_camera.inverse()
        return [(time_s, get_anchor() @ pose @ T_camera_base) for time_s, get_anchor, pose in self._frames]
