"""The stitcher node's TF output: the map frame, and one frame for each object and each place."""

from collections.abc import Callable, Mapping

from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.estimate import Estimate, EstimateState
from stitch_ros.ros.conversions.geometry import make_header
from stitch_ros.ros.nodes.base import StitchNode
from stitch_ros.ros.parameters import StitcherParameters
from stitch_ros.ros.transforms import TF, make_broadcaster, planar_transform_to_msg
from stitch_ros.sensors.messages import NS_PER_S
from stitch_ros.stitching.mapping.landmarks import Landmarks

LOCALISER_FRAME_ID = "map"  # REP 105: the parent of `odom`, which a localiser broadcasts.
FRAME_ID_PREFIX = "stitch/"
NAMED_FRAME_PERIOD_NS = 500_000_000
MAX_OBJECT_FRAME_COUNT, MAX_OBJECT_FRAME_DISTANCE_M = 200, 100.0


def is_localised(estimate: Estimate) -> bool:
    """Return whether other nodes may rely on the pose of `estimate`."""
    return estimate.state not in (EstimateState.LOST, EstimateState.AMBIGUOUS)


class MapTransformPublisher:
    """Broadcasts on /tf with `node`.

    With `tf_broadcast`, the map frame is the parent of the odometry frame. Otherwise it is a child, which conflicts
    with no other localiser.
    """

    def __init__(self, node: StitchNode[StitcherParameters]) -> None:
        self._config = node.config
        self._broadcast = make_broadcaster(node, TF)
        self._T_odom_map = SE2()  # Of the latest localised frame.
        self._named_frame_time_ns = 0

    def publish_frame(
        self, time_ns: int, estimate: Estimate, landmarks: Landmarks, get_place_poses: Callable[[], Mapping[str, SE2]]
    ) -> None:
        """Broadcast the `estimate` at `time_ns`, and periodically `landmarks` and the result of `get_place_poses`."""
        self._publish_map_frame(time_ns, estimate)
        if is_localised(estimate) and abs(time_ns - self._named_frame_time_ns) >= NAMED_FRAME_PERIOD_NS:
            self._named_frame_time_ns = time_ns
            nearest = landmarks.find_within_radius(estimate.pose, MAX_OBJECT_FRAME_DISTANCE_M)[:MAX_OBJECT_FRAME_COUNT]
            object_poses = {landmarks.get_label(landmark): landmark.pose for landmark in nearest}
            self._publish_named_frames(time_ns, {**object_poses, **get_place_poses()})

    def _publish_map_frame(self, time_ns: int, estimate: Estimate) -> None:
        config = self._config
        stamp_ns = time_ns + round(config.transform_tolerance * NS_PER_S)
        if config.tf_broadcast:
            if is_localised(estimate):  # Nav2 stops when the transform expires.
                header = make_header(stamp_ns, config.global_frame_id)
                self._broadcast(planar_transform_to_msg(header, config.odom_frame_id, estimate.T_map_odom))
        elif config.global_frame_id != LOCALISER_FRAME_ID:  # Otherwise the TF tree would have a cycle.
            if is_localised(estimate):
                self._T_odom_map = estimate.T_map_odom.inverse()
            header = make_header(stamp_ns, config.odom_frame_id)
            self._broadcast(planar_transform_to_msg(header, config.global_frame_id, self._T_odom_map))

    def _publish_named_frames(self, time_ns: int, poses: Mapping[str, SE2]) -> None:
        """The frames are post-dated, so that a lookup at the current time succeeds until the next broadcast."""
        if poses:
            header = make_header(time_ns + 2 * NAMED_FRAME_PERIOD_NS, self._config.global_frame_id)
            self._broadcast(
                *(planar_transform_to_msg(header, FRAME_ID_PREFIX + name, pose) for name, pose in poses.items())
            )
