"""The stitcher node's `detected_dock_pose`, with which a saved place replaces the dock's tag in opennav_docking."""

from geometry_msgs.msg import PoseStamped

from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.estimate import Estimate
from stitch_ros.interfaces.goal_request import GoalRequest
from stitch_ros.ros import topics
from stitch_ros.ros.conversions.geometry import make_header, pose_to_msg
from stitch_ros.ros.map_transforms import is_localised
from stitch_ros.ros.nodes.base import StitchNode
from stitch_ros.ros.parameters import StitcherParameters
from stitch_ros.stitching.goal import Goal
from stitch_ros.stitching.mapping.places import Place
from stitch_ros.stitching.stitcher import Stitcher

MAX_MATCHING_DISTANCE_M = 2.0  # Farther from the dock, its pose in the map is published without direct matching.


class DockPublisher:
    """Publishes the place `dock_place` of `stitcher`'s map with `node`, while the topic has a subscriber."""

    def __init__(self, node: StitchNode[StitcherParameters], stitcher: Stitcher) -> None:
        self._node, self._stitcher = node, stitcher
        self._approach: tuple[Place, Goal] | None = None
        self._publisher = node.advertise(topics.DETECTED_DOCK_POSE)

    def publish_frame(self, time_ns: int, estimate: Estimate) -> None:
        """Publish the pose at which the base must stop, in the odometry frame, if `estimate` at `time_ns` is valid."""
        if not (self._publisher.get_subscription_count() and is_localised(estimate)):
            self._approach = None
            return
        with self._node.catch_errors(topics.DETECTED_DOCK_POSE):
            if self._stitcher.is_place_confirmed and (T_map_dock := self._locate_dock(estimate.pose)):
                header = make_header(time_ns, self._node.config.odom_frame_id)
                pose = pose_to_msg(estimate.T_map_odom.inverse() @ T_map_dock)
                self._publisher.publish(PoseStamped(header=header, pose=pose))

    def _locate_dock(self, T_map_base: SE2) -> SE2 | None:
        name, scene_map = self._node.config.dock_place, self._stitcher.map
        place = scene_map.places.find(name)
        T_map_dock = place.pose.get_map_pose(scene_map.submaps)
        if T_map_dock.distance_to(T_map_base) > MAX_MATCHING_DISTANCE_M:
            self._approach = None
            return T_map_dock
        if self._approach is None or self._approach[0] is not place:
            self._approach = place, Goal.from_request(GoalRequest(name=name))
        return self._stitcher.resolve(self._approach[1]).pose
