"""Selection of a bag's image, camera info, mask and odometry topics by type and content. Names only break ties."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from stitch_ros.bags.options import BagOptions
from stitch_ros.bags.storage import CAMERA_INFO, COMPRESSED_IMAGE, IMAGE, ODOMETRY, BagStorage
from stitch_ros.bags.topic_survey import ImageContent, TopicSurvey, survey_topics
from stitch_ros.errors import InputError
from stitch_ros.sensors.camera_info import get_image_size

MAX_ODOMETRY_MESSAGE_COUNT = 5_000_000  # Seven hours at 200 Hz.
MIN_STREAM_FRACTION = 0.05  # Of the busiest image topic's messages. A topic with fewer holds single images.
MIN_PAIRED_MASK_FRACTION = 0.5
MAX_LISTED_TOPIC_COUNT = 60
# This package's own topics that have an input's type and content.
OWN_TOPICS = ("overlay", "imagined", "goal/image", "goal/mask", "goal/camera_info", "ground_truth")
# The outputs of image_proc for one camera, in order of preference.
CAMERA_IMAGE_NAMES = ("image_raw", "image", "image_color", "image_rect_color", "image_rect", "image_mono")
_MESSAGE_TYPES = {
    "image": (IMAGE, COMPRESSED_IMAGE),
    "mask": (IMAGE, COMPRESSED_IMAGE),
    "camera-info": (CAMERA_INFO,),
    "odom": (ODOMETRY,),
}

type _Score = Callable[[TopicSurvey], float]


@dataclass(frozen=True)
class SelectedTopics:
    """The inputs of a bag."""

    image: TopicSurvey
    camera_info: TopicSurvey
    mask: TopicSurvey | None
    odometry: TopicSurvey


def select_topics(storage: BagStorage, options: BagOptions) -> SelectedTopics:
    """Return the input topics of `storage`. Raise InputError if one is missing or ambiguous and not in `options`."""
    parameters = options.parameters
    requested_names = {
        "image": options.image_topic or parameters.image_topic,
        "camera-info": options.camera_info_topic or parameters.camera_info_topic,
        "odom": options.odom_topic or parameters.odom_topic,
    }
    if options.mask_topic != "none":
        requested_names["mask"] = options.mask_topic or parameters.mask_topic
    names = {role: _list_candidates(storage, role, name) for role, name in requested_names.items()}
    for role, name in requested_names.items():
        # As in the live nodes, masks are optional unless the command line requests them.
        if not names[role] and (role != "mask" or options.mask_topic):
            raise _build_selection_error(storage, role, f"no {name or role} topic")
    _check_odometry_count(storage, min(names["odom"], key=storage.message_counts.__getitem__))
    surveys = survey_topics(storage, sorted({name for role_names in names.values() for name in role_names}))
    candidates = {role: [survey for survey in surveys if survey.name in names[role]] for role in names}

    def select_best(role: str, topics: Sequence[TopicSurvey], *scores: _Score) -> TopicSurvey:
        for score in scores:
            best_score = max(map(score, topics))
            topics = [topic for topic in topics if score(topic) == best_score]
        if len(topics) > 1:
            listing = ", ".join(topic.name for topic in topics)
            raise _build_selection_error(storage, role, f"several topics could be the {role} ({listing})")
        return topics[0]

    images = _filter_decodable_images(candidates["image"])
    if not requested_names["image"] and all(map(_is_default_mask_topic, images)):
        raise _build_selection_error(storage, "image", "no image topic")
    image = select_best("image", images, *_build_image_scores(images, candidates["camera-info"]))
    camera_info = select_best("camera-info", candidates["camera-info"], *_build_camera_info_scores(image))
    odometry = select_best("odom", candidates["odom"], *_build_odometry_scores(image))
    _check_odometry_count(storage, odometry.name)
    masks = [
        topic
        for topic in candidates.get("mask", [])
        if topic is not image and (requested_names["mask"] or _is_instance_mask(topic, image))
    ]
    mask = select_best("mask", masks, *_build_mask_scores(image)) if masks else None
    return SelectedTopics(image, camera_info, mask, odometry)


def is_in_parent_namespace(topic: str, other_topic: str) -> bool:
    """Return whether the namespace of `topic` is that of `other_topic` or an ancestor of it."""
    return _count_shared_namespaces(topic, other_topic) == len(_split_name(topic)) - 1


def _split_name(topic: str) -> list[str]:
    """Return the namespaces and the base name of `topic`, without image_transport's suffix."""
    return topic.removesuffix("/compressed").lstrip("/").split("/")


def _count_shared_namespaces(topic: str, other_topic: str) -> int:
    pairs = zip(_split_name(topic)[:-1], _split_name(other_topic)[:-1], strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))


def _is_sibling(topic: TopicSurvey, other: TopicSurvey) -> bool:
    return _split_name(topic.name)[:-1] == _split_name(other.name)[:-1]


def _list_candidates(storage: BagStorage, role: str, requested_name: str) -> list[str]:
    """Return the topics of `role`'s type. A relative `requested_name` may be in any namespace."""
    topics = {f"/{topic.lstrip('/')}": topic for topic in storage.get_topics(*_MESSAGE_TYPES[role])}
    if not requested_name:
        own_suffixes = tuple(f"/{name}" for name in OWN_TOPICS)
        return [topic for name, topic in topics.items() if not name.removesuffix("/compressed").endswith(own_suffixes)]
    absolute_name = f"/{requested_name.lstrip('/')}"
    for suffix in (absolute_name, f"{absolute_name}/compressed", absolute_name.removesuffix("/compressed")):
        if suffix in topics:
            return [topics[suffix]]
        matches = [topic for name, topic in topics.items() if name.endswith(suffix)]
        if matches and not requested_name.startswith("/"):
            return matches
    return []


def _build_selection_error(storage: BagStorage, role: str, problem: str) -> InputError:
    expected_types = _MESSAGE_TYPES[role]
    entries = sorted(storage.message_types.items(), key=lambda entry: (entry[1] not in expected_types, entry[0]))
    listing = "".join(f"\n  {topic} ({message_type})" for topic, message_type in entries[:MAX_LISTED_TOPIC_COUNT])
    return InputError(
        f"{problem}: select one of type {' or '.join(expected_types)} with --{role}-topic. The bag has:{listing}"
    )


def _check_odometry_count(storage: BagStorage, topic: str) -> None:
    if storage.message_counts[topic] > MAX_ODOMETRY_MESSAGE_COUNT:
        raise InputError(f"{topic} exceeds the limit of {MAX_ODOMETRY_MESSAGE_COUNT:,} messages: split the recording")


def _filter_decodable_images(topics: Sequence[TopicSurvey]) -> list[TopicSurvey]:
    """Return the decodable `topics`. If only label images remain, report why the others cannot be decoded."""
    decodable = [topic for topic in topics if topic.content]
    errors = [f"{topic.name}: {topic.decoding_error}" for topic in topics if not topic.content]
    if errors and all(topic.content is ImageContent.LABELS for topic in decodable):
        raise InputError("; ".join(errors))
    return decodable


def _has_matching_size(camera_info: TopicSurvey, image: TopicSurvey) -> bool:
    return any(get_image_size(message) == image.image_size for message in camera_info.sample_messages)


def _build_image_scores(images: Sequence[TopicSurvey], camera_infos: Sequence[TopicSurvey]) -> list[_Score]:
    min_message_count = MIN_STREAM_FRACTION * max(image.message_count for image in images)

    def score_calibration(image: TopicSurvey) -> int:
        """Prefer a camera's own topic to an annotated copy of it, which has no camera info in its namespace."""
        infos = [info for info in camera_infos if info.frame_id == image.frame_id or _is_sibling(info, image)]
        return max((1 + _is_sibling(info, image) for info in infos), default=0)

    def rank_name(image: TopicSurvey) -> int:
        name = _split_name(image.name)[-1]
        return CAMERA_IMAGE_NAMES.index(name) if name in CAMERA_IMAGE_NAMES else len(CAMERA_IMAGE_NAMES)

    def is_best_of_camera(image: TopicSurvey) -> bool:
        """Choose among the versions of one camera's image. Different cameras remain ambiguous."""
        versions = [
            other
            for other in images
            if _is_sibling(other, image) and (other.frame_id, other.content) == (image.frame_id, image.content)
        ]
        max_count = max(other.message_count for other in versions)

        def rank_version(version: TopicSurvey) -> tuple[bool, int, bool]:
            has_dropped_frames = 2 * version.message_count < max_count
            return has_dropped_frames, rank_name(version), version.message_type == COMPRESSED_IMAGE

        return rank_version(image) == min(map(rank_version, versions))

    return [
        lambda image: image.content is not ImageContent.LABELS,
        lambda image: image.message_count >= min_message_count,
        score_calibration,
        lambda image: image.content is ImageContent.COLOUR,
        is_best_of_camera,
    ]


def _build_camera_info_scores(image: TopicSurvey) -> list[_Score]:
    return [
        lambda info: _is_sibling(info, image) + (info.frame_id == image.frame_id),
        lambda info: _has_matching_size(info, image),
        lambda info: _count_shared_namespaces(info.name, image.name),
    ]


def _build_odometry_scores(image: TopicSurvey) -> list[_Score]:
    """Prefer continuous odometry of the base (REP 105) of the robot that carries the camera."""
    return [
        lambda odometry: odometry.frame_id.rpartition("/")[2] not in ("map", "world", "earth", "utm"),
        lambda odometry: any("base" in message.child_frame_id for message in odometry.sample_messages),
        lambda odometry: _count_shared_namespaces(odometry.name, image.name),
        lambda odometry: _split_name(odometry.name)[-1] == "odom",
        lambda odometry: is_in_parent_namespace(odometry.name, image.name),
    ]


def _build_mask_scores(image: TopicSurvey) -> list[_Score]:
    return [
        lambda mask: _count_shared_namespaces(mask.name, image.name),
        _is_default_mask_topic,
        lambda mask: mask.message_type == IMAGE,
    ]


def _is_default_mask_topic(topic: TopicSurvey) -> bool:
    """Return whether `topic` has label images and the base name of the nodes' default `mask_topic`."""
    return topic.content is ImageContent.LABELS and _split_name(topic.name)[-1] == "mask"


def _is_instance_mask(topic: TopicSurvey, image: TopicSurvey) -> bool:
    """Return whether `topic` has label images that vary over time, with the size, frame and stamps of `image`."""
    if topic.content is not ImageContent.LABELS or topic.message_count < MIN_STREAM_FRACTION * image.message_count:
        return False
    if _is_sibling(topic, image) and _is_default_mask_topic(topic):
        return True  # A wrong size or stamp is reported, as it is by the encoder node.
    is_paired = np.isin(topic.get_index_columns()[2], image.get_index_columns()[2])
    return (
        topic.image_size == image.image_size
        and topic.frame_id in (image.frame_id, "")
        and len({sample.checksum for sample in topic.image_samples}) > 1
        and bool(is_paired.mean() >= MIN_PAIRED_MASK_FRACTION)
    )
