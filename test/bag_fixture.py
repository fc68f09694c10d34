"""Small bags built from lists of records, which tests edit."""

from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np
from rosbags.highlevel import AnyReader
from rosbags.rosbag2 import CompressionFormat, StoragePlugin, Writer

from stitch_ros.bags import writer
from stitch_ros.bags.options import BagOptions
from stitch_ros.bags.reader import open_bag
from stitch_ros.bags.storage import get_ros2_typestore
from stitch_ros.bags.writer import CAMERA_INFO_TOPIC, IMAGE_TOPIC, MASK_TOPIC, ODOMETRY_TOPIC, STATIC_TF_TOPIC
from stitch_ros.geometry.camera import Camera, Mount
from stitch_ros.geometry.se2 import SE2
from stitch_ros.sensors.messages import stamp_to_ns

START_NS, PERIOD_NS, FRAME_COUNT = 1_700_000_000 * 10**9, 10**8, 40
ALL_FRAMES = list(range(FRAME_COUNT))
CAMERA = replace(Camera.from_fov(32, 24), mount=Mount.from_pitch(0.3, 0.1, SE2(0.1, 0.02, 0.05)))


@dataclass
class Record:
    topic: str
    log_time_ns: int
    message: object  # Bytes are written as they are.
    message_type: str = ""

    @property
    def frame_index(self):
        return (self.log_time_ns - START_NS) // PERIOD_NS


def build_image(index):
    """Return noise whose first pixel is `index`."""
    image = np.random.default_rng(index).integers(1, 256, (24, 32, 3), np.uint8)
    image[0, 0] = index
    return image


def build_mask(index):
    mask = np.zeros((24, 32), np.uint8)
    mask[4:20, 4:20] = 1 + index
    return mask


def build_pose(index):
    return SE2(0.02 * index, 0.001 * index**2, 0.03 * index)


def build_records(has_masks=True):
    records = [Record(STATIC_TF_TOPIC, START_NS, writer.mount_to_tf_msg(START_NS, CAMERA.mount))]
    for index in ALL_FRAMES:
        time_ns = START_NS + index * PERIOD_NS
        messages = {
            ODOMETRY_TOPIC: writer.odometry_to_msg(time_ns, build_pose(index)),
            CAMERA_INFO_TOPIC: writer.camera_to_msg(time_ns, CAMERA),
            IMAGE_TOPIC: writer.image_to_msg(time_ns, build_image(index)),
        }
        if has_masks:
            messages[MASK_TOPIC] = writer.image_to_msg(time_ns, build_mask(index))
        records += [Record(topic, time_ns, deepcopy(message)) for topic, message in messages.items()]
    return records


def select_records(records, *topics):
    return [record for record in records if record.topic in topics]


def remove_topics(records, *topics):
    return [record for record in records if record.topic not in topics]


def copy_topic(records, topic, new_topic):
    """Append a copy of each record of `topic` on `new_topic` to `records`, and return the copies."""
    copies = [replace(deepcopy(record), topic=new_topic) for record in select_records(records, topic)]
    records[:] = sorted(records + copies, key=lambda record: record.log_time_ns)
    return copies


def shift_stamps(records, offset_ns):
    for record in records:
        header = record.message.header
        record.message.header = writer.build_header(stamp_to_ns(header.stamp) + offset_ns, header.frame_id)


def write_bag(records, path, storage=StoragePlugin.MCAP, compression=None):
    bag_writer, connections, typestore = Writer(path, version=8, storage_plugin=storage), {}, get_ros2_typestore()
    if compression:
        bag_writer.set_compression(compression, CompressionFormat.ZSTD)
    with bag_writer:
        for record in records:
            data, message_type = record.message, record.message_type or record.message.__msgtype__
            if record.topic not in connections:
                connections[record.topic] = bag_writer.add_connection(record.topic, message_type, typestore=typestore)
            data = data if isinstance(data, bytes) else typestore.serialize_cdr(data, message_type)
            bag_writer.write(connections[record.topic], record.log_time_ns, data)
    return path


def read_records(path):
    with AnyReader([path]) as reader:
        return [
            Record(connection.topic, log_time_ns, reader.deserialize(data, connection.msgtype))
            for connection, log_time_ns, data in reader.messages()
        ]


@dataclass
class BagContents:
    frame_indices: list
    has_masks: bool
    skipped: str


def read_and_verify(path, **options):
    """Read a bag of `build_records`, and assert that the camera and each frame's pixels and pose are the originals."""
    with open_bag(path, BagOptions(**options)) as bag:
        np.testing.assert_allclose(bag.camera.mount.to_transform(), CAMERA.mount.to_transform(), atol=1e-9)
        np.testing.assert_allclose(bag.camera.K, CAMERA.K)
        frame_indices, times_ns = [], []
        for frame in bag.frames():
            image, mask = frame.pixels()
            frame_indices.append(index := int(image[0, 0, 0]))
            times_ns.append(frame.time_ns)
            np.testing.assert_array_equal(image, build_image(index))
            np.testing.assert_array_equal(mask, build_mask(index) if bag.has_masks else None)
            np.testing.assert_allclose(np.array(bag.odometry.at(frame.time_ns)), np.array(build_pose(index)), atol=2e-3)
        assert (np.diff(times_ns) > 0).all()
        return BagContents(frame_indices, bag.has_masks, "\n".join(bag.describe_skipped_messages()))
