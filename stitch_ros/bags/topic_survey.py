"""One pass over the topics that could be inputs, which records their stamps and samples their content."""

from array import array
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from statistics import mode
from zlib import crc32

import numpy as np

from stitch_ros.bags.storage import COMPRESSED_IMAGE, IMAGE, BagStorage
from stitch_ros.errors import InputError
from stitch_ros.sensors.images import image_from_msg, mask_from_msg
from stitch_ros.sensors.messages import Message, stamp_to_ns
from stitch_ros.sensors.transform_buffer import normalise_frame_id

SAMPLE_COUNT = 8
# Of adjacent foreground pixels, labels differ only where two objects touch. Depths and intensities differ everywhere.
MAX_LABEL_EDGE_FRACTION = 0.1


class ImageContent(Enum):
    """What an image's pixels represent."""

    COLOUR = auto()
    MONOCHROME = auto()
    LABELS = auto()


@dataclass(frozen=True)
class ImageSample:
    """The properties of one decodable image."""

    content: ImageContent
    size: tuple[int, int]  # Width and height.
    checksum: int


@dataclass(eq=False)
class TopicSurvey:
    """Evenly spaced samples of a topic. For an image topic, also the sequence number and times of every message."""

    name: str
    message_type: str
    message_count: int
    frame_id: str = ""
    sample_messages: list[Message] = field(default_factory=list)  # Empty for image topics, to save memory.
    image_samples: list[ImageSample] = field(default_factory=list)
    decoding_error: str = "its messages cannot be deserialised"
    image_index: array = field(default_factory=lambda: array("q"))  # Rows of sequence, log time and stamp.

    @property
    def is_image(self) -> bool:
        """Whether the topic has the type Image or CompressedImage."""
        return self.message_type in (IMAGE, COMPRESSED_IMAGE)

    @property
    def image_size(self) -> tuple[int, int] | None:
        """The most frequent width and height, or None if no sample can be decoded."""
        return mode(sample.size for sample in self.image_samples) if self.image_samples else None

    @property
    def content(self) -> ImageContent | None:
        """The most frequent content, or None if no sample can be decoded. LABELS must hold for every sample."""
        contents = [sample.content for sample in self.image_samples]
        camera_contents = [content for content in contents if content is not ImageContent.LABELS]
        return mode(camera_contents or contents) if contents else None

    def get_index_columns(self) -> np.ndarray:
        """Return the sequence numbers, log times and stamps of the messages, (3, N), with times in nanoseconds."""
        return np.array(self.image_index).reshape(-1, 3).T

    def is_sampled(self, sequence: int) -> bool:
        """Return whether the message at position `sequence` is one of about SAMPLE_COUNT samples."""
        return sequence % max(self.message_count // SAMPLE_COUNT, 1) == 0


def survey_topics(storage: BagStorage, topics: Collection[str]) -> list[TopicSurvey]:
    """Return a survey of each of `topics` in `storage`. Their messages must have headers."""
    surveys = {name: TopicSurvey(name, storage.message_types[name], storage.message_counts[name]) for name in topics}

    def is_selected(topic: str, sequence: int) -> bool:
        return surveys[topic].is_image or surveys[topic].is_sampled(sequence)

    for topic, sequence, log_time_ns, message in storage.read_messages(topics, is_selected):
        if message is None:
            continue
        survey = surveys[topic]
        survey.frame_id = survey.frame_id or normalise_frame_id(message.header.frame_id)
        if not survey.is_image:
            survey.sample_messages.append(message)
            continue
        survey.image_index.extend((sequence, log_time_ns, stamp_to_ns(message.header.stamp)))
        if survey.is_sampled(sequence):
            try:
                survey.image_samples.append(_sample_image(message))
            except InputError as error:
                survey.decoding_error = str(error)
    return list(surveys.values())


def _sample_image(message: Message) -> ImageSample:
    with suppress(InputError):
        if _has_label_structure(labels := mask_from_msg(message)):
            return ImageSample(ImageContent.LABELS, (labels.shape[1], labels.shape[0]), crc32(message.data))
    image = image_from_msg(message)
    content = ImageContent.COLOUR if image.ndim == 3 else ImageContent.MONOCHROME
    return ImageSample(content, (image.shape[1], image.shape[0]), crc32(message.data))


def _has_label_structure(labels: np.ndarray) -> bool:
    """Return whether `labels` has background pixels, which are 0, and is piecewise constant elsewhere."""
    if labels.all():
        return False
    first, second = labels[:-1, :-1], labels[1:, 1:]
    is_foreground = (first != 0) & (second != 0)
    edge_count = np.count_nonzero(is_foreground & (first != second))
    return bool(edge_count <= MAX_LABEL_EDGE_FRACTION * np.count_nonzero(is_foreground))
