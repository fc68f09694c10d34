"""The stitcher node's input: each image's sightings and keypoints, held until its odometry has arrived."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from nav_msgs.msg import Odometry
from sensor_msgs.msg import PointCloud2
from std_msgs.msg import Header

from stitch_ros.geometry.camera import Camera
from stitch_ros.interfaces.keypoints import Keypoints
from stitch_ros.interfaces.sighting import Sighting
from stitch_ros.ros import topics
from stitch_ros.ros.camera_source import CameraSource
from stitch_ros.ros.conversions.keypoints import keypoints_from_msg
from stitch_ros.ros.conversions.point_clouds import sightings_from_msg
from stitch_ros.ros.live_odometry import LiveOdometryBuffer
from stitch_ros.ros.nodes.base import StitchNode
from stitch_ros.ros.parameters import StitcherParameters
from stitch_ros.sensors.messages import pose_from_msg, stamp_to_ns
from stitch_ros.sensors.time_synchronizer import TimeSynchronizer

ODOMETRY_TIMEOUT_NS = 350_000_000
MAX_PENDING_FRAME_COUNT = 20


class LiveFrame(NamedTuple):
    """The encoder's output for one image."""

    time_ns: int
    sightings: list[Sighting]
    camera: Camera
    has_mask: bool
    keypoints: Keypoints | None
    is_follow_up: bool  # The previous frame was this image without its keypoints.


class _Stamped[Value](NamedTuple):
    """The validated content of a message."""

    header: Header
    value: Value


class FrameSubscriber:
    """Subscribes `node` to the encoder and the odometry, and calls `callback` with each frame.

    An image without a mask or sightings does not wait for its keypoints, which follow as a second frame with the same
    stamp. Extraction, tracking and map adjustment then do not delay its pose, and correct that of the next image.

    Attributes:
        odometry: The received odometry.
        camera_source: The live camera and the static transforms.
        class_names: The names that the encoder's `kind` field indexes. Frames are dropped until it is set.
    """

    def __init__(self, node: StitchNode[StitcherParameters], callback: Callable[[LiveFrame], object]) -> None:
        self._node, self._callback = node, callback
        self.odometry = LiveOdometryBuffer(node.config.time_offset)
        self.camera_source = CameraSource(node, node.config)
        self.class_names: list[str] | None = None
        self._synchronizer = TimeSynchronizer()
        self._keypoint_time_ns: int | None = None
        self._early_sightings: _Stamped[list[Sighting]] | None = None  # The latest that did not wait.
        self._unpaired_sightings: _Stamped[list[Sighting]] | None = None  # The latest, until its keypoints arrive.
        self._pending_frames: deque[LiveFrame] = deque()
        node.subscribe(topics.ODOM._replace(name=node.config.odom_topic), self._on_odometry)
        node.subscribe(topics.KEYPOINTS, self._on_keypoints)
        node.subscribe(topics.LATENTS, self._on_latents)

    def _on_odometry(self, message: Odometry) -> None:
        self.odometry.add_pose(stamp_to_ns(message.header.stamp), pose_from_msg(message.pose.pose))
        self._process_pending_frames()

    def _on_keypoints(self, message: PointCloud2) -> None:
        if pair := self._synchronizer.add_message(1, _Stamped(message.header, keypoints_from_msg(message))):
            with self._node.catch_errors(topics.LATENTS):  # Errors are reported alike whichever message arrives last.
                self._add_pair(pair[0], pair[1].value)

    def _on_latents(self, message: PointCloud2) -> None:
        if self.class_names is None:
            return
        sightings = _Stamped(message.header, sightings_from_msg(message, self.class_names))
        has_keypoint_publisher = self._node.has_publisher(self._node.get_topic_name(topics.KEYPOINTS))
        # If an earlier frame still awaits its keypoints, this one must not overtake them.
        is_early = not (sightings.value or self._unpaired_sightings or self.camera_source.has_masks)
        self._unpaired_sightings = sightings if has_keypoint_publisher else None
        if is_early or not has_keypoint_publisher:
            self._early_sightings = sightings
            self._add_frame(sightings, None)
        if has_keypoint_publisher and (pair := self._synchronizer.add_message(0, sightings)):
            self._add_pair(sightings, pair[1].value)

    def _add_pair(self, sightings: _Stamped[list[Sighting]], keypoints: Keypoints | None) -> None:
        if sightings is self._unpaired_sightings:
            self._unpaired_sightings = None
        if (time_ns := stamp_to_ns(sightings.header.stamp)) == self._keypoint_time_ns:
            keypoints = None  # A repeated image is no new evidence.
        elif keypoints is not None:
            self._keypoint_time_ns = time_ns
        is_follow_up = sightings is self._early_sightings
        if keypoints is not None or not is_follow_up:
            self._add_frame(sightings, keypoints, is_follow_up)

    def _add_frame(
        self, sightings: _Stamped[list[Sighting]], keypoints: Keypoints | None, is_follow_up: bool = False
    ) -> None:
        if (camera := self.camera_source.get_camera()) is None:
            self._keypoint_time_ns = None
            return
        time_ns, has_mask = stamp_to_ns(sightings.header.stamp), self.camera_source.has_masks
        if not is_follow_up:
            self.odometry.record_image_arrival(time_ns)
        self._pending_frames.append(LiveFrame(time_ns, sightings.value, camera, has_mask, keypoints, is_follow_up))
        self._process_pending_frames()

    def _process_pending_frames(self) -> None:
        """Process each frame once odometry has reached its stamp, or after ODOMETRY_TIMEOUT_NS of image time."""
        frames = self._pending_frames
        while frames and (
            self.odometry.has_reached(frames[0].time_ns)
            or abs(frames[-1].time_ns - frames[0].time_ns) > ODOMETRY_TIMEOUT_NS
            or len(frames) > MAX_PENDING_FRAME_COUNT
        ):
            with self._node.catch_errors(topics.LATENTS):
                self._callback(frames.popleft())
