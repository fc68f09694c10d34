"""A bag as a stream of upright frames, with its camera and its odometry."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stitch_ros.bags.camera_reader import read_camera
from stitch_ros.bags.odometry_reader import read_odometry
from stitch_ros.bags.options import BagOptions
from stitch_ros.bags.skip_log import SkipLog
from stitch_ros.bags.storage import BagStorage, open_storage
from stitch_ros.bags.timeline import Timeline, repair_timelines
from stitch_ros.bags.topic_selection import MAX_ODOMETRY_MESSAGE_COUNT, select_topics
from stitch_ros.bags.topic_survey import ImageContent, TopicSurvey
from stitch_ros.errors import InputError
from stitch_ros.geometry.camera import Camera
from stitch_ros.sensors.images import image_from_msg, mask_from_msg
from stitch_ros.sensors.messages import Message
from stitch_ros.sensors.odometry_buffer import OdometryBuffer, format_duration
from stitch_ros.sensors.time_offset import CLOCK_ADVICE, SEARCH_LIMIT_NS, TimeOffsetConfig, TimeOffsetState

# A bag's offset is known before it is mapped, so it may be larger than a live robot's, and a smaller one is resolved.
TIME_OFFSET_CONFIG = TimeOffsetConfig(max_offset_s=1.5, window_size=1000, min_improvement_rad=0.012)


class Frame(NamedTuple):
    """A uint8 RGB or greyscale `image` stamped `time_ns`, with its instance `mask` if the bag has masks."""

    time_ns: int
    image: np.ndarray
    mask: np.ndarray | None

    def pixels(self) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the image and the mask."""
        return self.image, self.mask


class Bag:
    """An open bag; see `open_bag`. Odometry is held in memory, and images are streamed.

    Attributes:
        camera: The camera of the frames, which are rotated upright.
        sensor_camera: The camera of the recorded images.
        parameters: The node parameters that apply to the bag.
        odometry: The poses of the base.
        image_count: An upper bound on the number of frames.
        travel_distance: The odometry's path length, in metres plus radians.
    """

    def __init__(self, storage: BagStorage, options: BagOptions) -> None:
        self._storage, self._topics = storage, select_topics(storage, options)
        self._skip_log, self._frame_skip_log = SkipLog(), SkipLog()
        topics, self.parameters = self._topics, options.parameters
        recorded = read_odometry(storage, topics.odometry.name, options.parameters.base_frame_id, self._skip_log)
        self.sensor_camera: Camera = read_camera(storage, topics, recorded.base_frame, options.get_mount_config())
        self.camera: Camera = self.sensor_camera.upright

        self._images = self._build_timeline(topics.image)
        masks = self._build_timeline(topics.mask) if topics.mask else None
        self._odometry_lead_ns = repair_timelines(self._images, recorded.timeline, masks, self._skip_log)
        self._mask_sequences = self._pair_masks(masks) if masks else []
        self.image_count = len(self._images.indices)

        poses = recorded.poses.select(recorded.timeline.indices)
        steps = poses.select(slice(None, -1)).inverse() @ poses.select(slice(1, None))
        self.travel_distance = float(steps.travel_distance.sum())
        overrides = options.parameters.time_offset.model_dump(exclude_defaults=True)
        self.odometry = OdometryBuffer(MAX_ODOMETRY_MESSAGE_COUNT, TIME_OFFSET_CONFIG.model_copy(update=overrides))
        for index, time_ns in enumerate(recorded.timeline.stamps_ns):
            self.odometry.add_pose(int(time_ns), poses.at(index))
        if not any(map(self.odometry.has_pose, self._images.stamps_ns.tolist())):
            self.check_time_offset()
            raise InputError(self.odometry.describe_lookup_failure(int(self._images.stamps_ns[-1])))

    @property
    def has_masks(self) -> bool:
        """Whether the frames have instance masks."""
        return self._topics.mask is not None

    @property
    def stamps_ns(self) -> list[int]:
        """The stamps of the images, in order. `frames` omits those that cannot be decoded."""
        return self._images.stamps_ns.tolist()

    @property
    def is_greyscale(self) -> bool:
        """Whether the images have one channel."""
        return self._topics.image.content is not ImageContent.COLOUR

    def frames(self) -> Iterator[Frame]:
        """Yield the frames of `read_all_frames` that odometry covers."""
        for frame in self.read_all_frames():
            if self.odometry.has_pose(frame.time_ns):
                yield frame
            else:
                self.record_missing_odometry()

    def read_all_frames(self, indices: Sequence[int] | None = None) -> Iterator[Frame]:
        """Yield each valid image in stamp order, or those at `indices` of `stamps_ns`. Raise InputError if none is."""
        rows = np.arange(self.image_count) if indices is None else np.array(indices, int)
        self._frame_skip_log, has_frames = SkipLog(), False
        image_topic, mask_topic = self._topics.image, self._topics.mask
        image_messages = self._read_messages(image_topic.name, self._images.indices[rows].tolist())
        mask_sequences = [self._mask_sequences[row] for row in rows] if mask_topic else []
        mask_messages = self._read_messages(mask_topic.name, mask_sequences) if mask_topic else None
        for time_ns, image_message in zip(self._images.stamps_ns[rows].tolist(), image_messages, strict=True):
            try:
                frame = self._decode_frame(time_ns, image_message, next(mask_messages) if mask_messages else None)
            except InputError as error:
                self._frame_skip_log.add_skipped(image_topic.name, str(error))
                continue
            has_frames = True
            yield frame
        if not has_frames:
            raise InputError(self._frame_skip_log.get_main_cause(image_topic.name))

    def record_missing_odometry(self) -> None:
        """Count one frame as skipped because odometry does not cover it."""
        self._frame_skip_log.add_skipped(self._topics.image.name, "there is no odometry at the image's stamp")

    def check_time_offset(self) -> None:
        """Raise InputError if the clock offset, as measured so far through `odometry`, cannot be compensated."""
        if self.odometry.time_offset_error:
            raise InputError(self.odometry.time_offset_error)
        # Beyond the search range, periodic motion may fit a wrong offset. A fit at zero shows a transport delay.
        is_consistent = self.odometry.time_offset_estimator.state is TimeOffsetState.CONSISTENT
        is_transport_delay = is_consistent and not self.odometry.time_offset_ns
        if abs(self._odometry_lead_ns) > SEARCH_LIMIT_NS and not is_transport_delay:
            raise InputError(
                f"odometry is stamped {format_duration(self._odometry_lead_ns)} "
                f"{'after' if self._odometry_lead_ns > 0 else 'before'} the images that were recorded with it: "
                f"{CLOCK_ADVICE}"
            )

    def describe_skipped_messages(self) -> list[str]:
        """Return lines that list damaged files and count the skipped messages, up to the latest frame read."""
        skip_log = self._skip_log.merge(self._frame_skip_log)
        return [*self._storage.describe_damage(), *skip_log.describe_topics(self._storage.message_counts)]

    def _build_timeline(self, survey: TopicSurvey) -> Timeline:
        timeline = Timeline(survey.name, *survey.get_index_columns())
        invalid_count = survey.message_count - len(timeline.indices)
        self._skip_log.add_skipped(survey.name, "the message is damaged", invalid_count)
        return timeline

    def _pair_masks(self, masks: Timeline) -> list[int]:
        """Remove the images that have no mask, and return the sequence number of each remaining image's mask."""
        has_mask = np.isin(self._images.stamps_ns, masks.stamps_ns)
        if not has_mask.any():
            raise InputError(f"no message on {masks.topic} has the stamp of an image: ignore it with --mask-topic none")
        self._images.retain_messages(has_mask, self._skip_log, f"no message on {masks.topic} has the image's stamp")
        sequences_by_stamp = dict(zip(masks.stamps_ns.tolist(), masks.indices.tolist(), strict=True))
        return [sequences_by_stamp[stamp_ns] for stamp_ns in self._images.stamps_ns.tolist()]

    def _read_messages(self, topic: str, sequences: list[int]) -> Iterator[Message]:
        """Yield the messages of `topic` at `sequences`, which must be distinct and may be locally out of order."""
        selected_sequences, messages_by_sequence = set(sequences), {}
        stream = self._storage.read_messages([topic], lambda _, sequence: sequence in selected_sequences)
        for sequence in sequences:
            while sequence not in messages_by_sequence:
                if (logged := next(stream, None)) is None:
                    raise InputError("it was modified while it was being read")
                messages_by_sequence[logged.sequence] = logged.message
            yield messages_by_sequence.pop(sequence)

    def _decode_frame(self, time_ns: int, image_message: Message, mask_message: Message | None) -> Frame:
        image = image_from_msg(image_message)
        if (image.ndim == 2) != self.is_greyscale:
            raise InputError("the image's channel count differs from that of the other images")
        mask = None if mask_message is None else mask_from_msg(mask_message)
        image, mask, _ = self.sensor_camera.make_upright(image, mask)
        return Frame(time_ns, image, mask)


@contextmanager
def open_bag(path: str | os.PathLike[str], options: BagOptions | None = None) -> Iterator[Bag]:
    """Open the bag at `path`: a rosbag2 directory, or one .mcap, .db3 or ROS 1 .bag file.

    `options` overrides the topics and the mount that are inferred. An InputError in the block gains the bag's path.
    """
    try:
        with open_storage(Path(path)) as storage:
            try:
                bag = Bag(storage, options or BagOptions())
            except InputError as error:
                raise InputError("\n".join([str(error), *storage.describe_damage()])) from error
            yield bag
    except InputError as error:
        raise InputError(f"bag {path}: {error}") from error
