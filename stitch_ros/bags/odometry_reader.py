"""The valid poses of one publisher on a bag's odometry topic."""

from array import array
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from stitch_ros.bags.skip_log import SkipLog
from stitch_ros.bags.storage import BagStorage
from stitch_ros.bags.timeline import Timeline
from stitch_ros.errors import InputError
from stitch_ros.geometry.se2 import SE2Array
from stitch_ros.sensors.messages import pose_from_msg, stamp_to_ns
from stitch_ros.sensors.transform_buffer import normalise_frame_id

DEFAULT_BASE_FRAME = "base_link"
MIN_MAIN_PUBLISHER_FRACTION = 0.9
# A spike is a pose that is SPIKE_RATIO times further from both of its neighbours than they are from each other.
SPIKE_RATIO = 3.0
MIN_OUTLIER_SPIKE_SIZE, MIN_PUBLISHER_SPIKE_SIZE = 0.3, 0.02  # Metres plus radians.
MAX_SPIKE_FRACTION = 0.1


@dataclass(frozen=True)
class RecordedOdometry:
    """Poses of `base_frame`. `timeline.indices` index `poses`."""

    base_frame: str
    timeline: Timeline
    poses: SE2Array


@dataclass
class _PublisherMessages:
    times_ns: array = field(default_factory=lambda: array("q"))  # Rows of log time and stamp.
    poses: array = field(default_factory=lambda: array("d"))  # Rows of x, y and yaw.

    def __len__(self) -> int:
        return len(self.times_ns) // 2


def read_odometry(storage: BagStorage, topic: str, base_frame: str, skip_log: SkipLog) -> RecordedOdometry:
    """Read `topic`, and add its invalid messages to `skip_log`.

    Publishers are told apart by their frames. `base_frame` selects one; if it is empty, it is the child frame.
    """
    publishers = defaultdict[tuple[str, str], _PublisherMessages](_PublisherMessages)
    for _, _, log_time_ns, message in storage.read_messages([topic]):
        if message is None:
            skip_log.add_skipped(topic, "the message cannot be deserialised")
            continue
        try:
            pose = pose_from_msg(message.pose.pose)
        except InputError as error:
            skip_log.add_skipped(topic, str(error))
            continue
        publisher = publishers[normalise_frame_id(message.header.frame_id), normalise_frame_id(message.child_frame_id)]
        publisher.times_ns.extend((log_time_ns, stamp_to_ns(message.header.stamp)))
        publisher.poses.extend(pose)
    if not publishers:
        raise InputError(f"{topic} has no valid message: {skip_log.get_main_cause(topic)}")
    counts = {frames: len(messages) for frames, messages in publishers.items()}
    frames = _select_publisher(topic, counts, normalise_frame_id(base_frame))
    skip_log.add_skipped(topic, "the message has other frames", sum(counts.values()) - counts[frames])
    poses = SE2Array.stack(np.array(publishers[frames].poses))
    timeline = Timeline(topic, np.arange(counts[frames]), *np.array(publishers[frames].times_ns).reshape(-1, 2).T)
    spike_sizes = _measure_spikes(poses)
    if np.mean(spike_sizes > MIN_PUBLISHER_SPIKE_SIZE) > MAX_SPIKE_FRACTION:
        raise InputError(
            f"the poses on {topic} alternate between two trajectories, so it has two publishers: "
            "record them on separate topics"
        )
    timeline.retain_messages(spike_sizes < MIN_OUTLIER_SPIKE_SIZE, skip_log, "the pose is an outlier")
    return RecordedOdometry(base_frame or frames[1] or DEFAULT_BASE_FRAME, timeline, poses)


def _select_publisher(topic: str, counts: dict[tuple[str, str], int], base_frame: str) -> tuple[str, str]:
    """Return the parent and child frame of the publisher to use. `counts` has the message count of each."""
    candidates = {frames: count for frames, count in counts.items() if frames[1] == base_frame} or counts
    frames = max(candidates, key=candidates.__getitem__)
    if candidates[frames] < MIN_MAIN_PUBLISHER_FRACTION * sum(candidates.values()):
        listing = ", ".join(f"{parent!r} to {child!r}" for parent, child in list(candidates)[:5])
        raise InputError(
            f"{topic} has several publishers, with the frames {listing}: "
            "select a child frame with base_frame_id in --params"
        )
    return frames


def _measure_spikes(poses: SE2Array) -> np.ndarray:
    """Return, per pose, the travel distance to its nearer neighbour if it is a spike, and otherwise 0."""
    steps, double_steps = (
        (poses.select(slice(None, -stride)).inverse() @ poses.select(slice(stride, None))).travel_distance
        for stride in (1, 2)
    )
    sizes, distances = np.zeros(len(poses.x)), np.minimum(steps[:-1], steps[1:])
    sizes[1:-1] = np.where(distances > SPIKE_RATIO * double_steps, distances, 0)
    return sizes
