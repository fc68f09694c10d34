"""The camera of a bag: its intrinsics from CameraInfo, and its mount from TF and the options."""

import math
from collections import Counter
from itertools import islice

import numpy as np

from stitch_ros.bags.storage import TF_MESSAGE, BagStorage
from stitch_ros.bags.topic_selection import SelectedTopics, is_in_parent_namespace
from stitch_ros.errors import InputError
from stitch_ros.geometry.camera import Camera, Mount
from stitch_ros.sensors.camera_info import camera_from_msg, get_image_size, is_rectified_topic
from stitch_ros.sensors.messages import Message
from stitch_ros.sensors.mount import MountConfig, resolve_mount
from stitch_ros.sensors.transform_buffer import TransformBuffer

MOUNT_SAMPLE_COUNT = 200
INITIAL_TF_MESSAGE_COUNT = 200
MOUNT_TOLERANCE_M, MOUNT_TOLERANCE_RAD = 0.01, math.radians(1.0)
MIN_CONSTANT_MOUNT_FRACTION = 0.95


def read_camera(storage: BagStorage, topics: SelectedTopics, base_frame: str, config: MountConfig) -> Camera:
    """Return the camera of the unrotated images of `topics`, mounted on `base_frame` with the overrides in `config`."""
    is_rectified = is_rectified_topic(topics.image.name)
    camera_info = _select_camera_info(topics, is_rectified)
    optical_frame = config.get_optical_frame(camera_info.header.frame_id or topics.image.frame_id)
    mount = _read_mount(storage, topics.image.name, base_frame, optical_frame, config)
    return camera_from_msg(camera_info, mount, is_rectified)


def _select_camera_info(topics: SelectedTopics, is_rectified: bool) -> Message:
    """Return the most frequent valid sample, because a driver may load its calibration after it has started."""
    messages_by_K, counts, error = {}, Counter[bytes](), "its messages cannot be deserialised"
    for message in sorted(
        topics.camera_info.sample_messages, key=lambda sample: get_image_size(sample) != topics.image.image_size
    ):
        if counts and get_image_size(message) != topics.image.image_size:
            break
        try:
            key = camera_from_msg(message, Mount(), is_rectified).K.tobytes()
        except InputError as exception:
            error = str(exception)
            continue
        messages_by_K[key] = message
        counts[key] += 1
    if not counts:
        raise InputError(f"{topics.camera_info.name}: {error}")
    return messages_by_K[counts.most_common(1)[0][0]]


def _read_mount(
    storage: BagStorage, image_topic: str, base_frame: str, optical_frame: str, config: MountConfig
) -> Mount:
    # Robots with namespaced TF topics may use the same frame names.
    all_topics = storage.get_topics(TF_MESSAGE)
    topics = [topic for topic in all_topics if is_in_parent_namespace(topic, image_topic)] or all_topics
    static_topics = [topic for topic in topics if topic.endswith("tf_static")]
    dynamic_topics = [topic for topic in topics if topic not in static_topics]
    transforms = TransformBuffer("TF")
    for logged in storage.read_messages(static_topics):
        if logged.message:
            transforms.add_transforms(logged.message)
    is_static = transforms.can_transform(base_frame, optical_frame)
    # Even with a static mount, the footprint frame may be on /tf.
    dynamic_messages = islice(storage.read_messages(dynamic_topics), INITIAL_TF_MESSAGE_COUNT if is_static else None)
    stride = max(sum(storage.message_counts[topic] for topic in dynamic_topics) // MOUNT_SAMPLE_COUNT, 1)
    mounts = []
    try:
        for index, logged in enumerate(dynamic_messages):
            if logged.message:
                transforms.add_transforms(logged.message)
            if not is_static and index % stride == 0 and transforms.can_transform(base_frame, optical_frame):
                mounts.append(resolve_mount(config, transforms, base_frame, optical_frame))
        return _get_constant_mount(mounts or [resolve_mount(config, transforms, base_frame, optical_frame)])
    except InputError as error:
        raise InputError(
            f"{error}. Alternatively, give the mount with --camera-height and --camera-pitch, or in --params"
        ) from None


def _get_constant_mount(mounts: list[Mount]) -> Mount:
    """Return the one of `mounts` nearest to their median. Raise InputError if they vary."""
    matrices = np.array([mount.to_transform() for mount in mounts])
    median_mount = mounts[np.abs(matrices - np.median(matrices, axis=0)).sum(axis=(1, 2)).argmin()]
    is_close = [mount.is_close(median_mount, MOUNT_TOLERANCE_M, MOUNT_TOLERANCE_RAD) for mount in mounts]
    if np.mean(is_close) < MIN_CONSTANT_MOUNT_FRACTION:
        raise InputError("TF shows that the camera moves on the base: keep its joints fixed while recording")
    return median_mount
