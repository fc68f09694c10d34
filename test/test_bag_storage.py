"""Bag containers: formats, missing metadata, damage and limits."""

import shutil
import sqlite3
import tracemalloc
from contextlib import closing

import numpy as np
import pytest
from bag_fixture import (
    ALL_FRAMES,
    CAMERA,
    FRAME_COUNT,
    START_NS,
    Record,
    build_image,
    build_records,
    read_and_verify,
    select_records,
    write_bag,
)
from mcap.records import Statistics
from mcap.writer import CompressionType
from mcap.writer import Writer as McapWriter
from rosbags.rosbag1 import Writer as Ros1Writer
from rosbags.rosbag2 import CompressionMode, StoragePlugin
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from stitch_ros.bags.reader import open_bag
from stitch_ros.bags.storage import IMAGE, get_ros2_typestore
from stitch_ros.bags.writer import IMAGE_TOPIC, ODOMETRY_TOPIC, BagWriter, image_to_msg
from stitch_ros.errors import InputError
from stitch_ros.geometry.se2 import SE2


def write_mcap(records, path, compression=CompressionType.ZSTD):
    """Write chunks of about three frames, and an action's feedback topic with the schema that rosbag2 gives it."""
    with path.open("wb") as stream:
        writer, channel_ids = McapWriter(stream, chunk_size=12_000, compression=compression), {}
        writer.start("ros2")
        schema_id = writer.register_schema("nav2_msgs/action/NavigateToPose_FeedbackMessage", "unknown", b"")
        writer.add_message(writer.register_channel("/_action/feedback", "cdr", schema_id), START_NS, b"?", START_NS)
        for record in records:
            message_type = record.message.__msgtype__
            if record.topic not in channel_ids:
                schema_id = writer.register_schema(message_type, "ros2msg", b"")
                channel_ids[record.topic] = writer.register_channel(record.topic, "cdr", schema_id)
            data = bytes(get_ros2_typestore().serialize_cdr(record.message, message_type))
            writer.add_message(channel_ids[record.topic], record.log_time_ns, data, record.log_time_ns)
        writer.finish()
    return path


@pytest.mark.parametrize("metadata", ["intact", "missing", "", "{[", "rosbag2_bagfile_information: 3"])
@pytest.mark.parametrize(
    "storage, compression",
    [
        (StoragePlugin.MCAP, CompressionMode.STORAGE),
        (StoragePlugin.SQLITE3, None),
        (StoragePlugin.SQLITE3, CompressionMode.FILE),
        (StoragePlugin.SQLITE3, CompressionMode.MESSAGE),
    ],
)
def test_each_storage_format_is_read_with_or_without_usable_metadata(tmp_path, storage, compression, metadata):
    path = write_bag(build_records(), tmp_path / "bag", storage, compression)
    if metadata == "missing":
        (path / "metadata.yaml").unlink()
    elif metadata != "intact":
        (path / "metadata.yaml").write_text(metadata)
    contents = read_and_verify(path)
    assert contents.frame_indices == ALL_FRAMES and contents.has_masks and not contents.skipped


def test_a_single_database_is_read_from_a_path_with_uri_characters(tmp_path):
    database_path = write_bag(build_records(), tmp_path / "bag", StoragePlugin.SQLITE3) / "bag.db3"
    assert read_and_verify(str(database_path.rename(tmp_path / "a?b#c%20 é.db3"))).frame_indices == ALL_FRAMES


def test_split_files_are_read_in_numeric_order_and_an_empty_one_is_reported(tmp_path):
    records = build_records()
    write_mcap([record for record in records if record.frame_index < 20], tmp_path / "bag_9.mcap")
    write_mcap([record for record in records if record.frame_index >= 20], tmp_path / "bag_10.mcap")
    (tmp_path / "bag_11.mcap").touch()
    contents = read_and_verify(tmp_path)
    assert contents.frame_indices == ALL_FRAMES and "bag_11.mcap cannot be read" in contents.skipped


def test_an_unrelated_topic_with_an_unknown_schema_is_not_parsed(tmp_path):
    contents = read_and_verify(write_mcap(build_records(), tmp_path / "bag.mcap"))
    assert contents.frame_indices == ALL_FRAMES and not contents.skipped


@pytest.mark.parametrize("compression", CompressionType)
@pytest.mark.parametrize("fraction", [0.3, 0.55, 0.8])
def test_the_complete_chunks_of_a_truncated_mcap_are_read(tmp_path, compression, fraction):
    path = write_mcap(build_records(), tmp_path / "bag.mcap", compression)
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    contents = read_and_verify(path)
    assert contents.frame_indices == ALL_FRAMES[: len(contents.frame_indices)] and "truncated" in contents.skipped
    assert len(contents.frame_indices) >= fraction * FRAME_COUNT - 4


def test_a_damaged_chunk_costs_only_its_own_messages(tmp_path):
    path = write_mcap(build_records(), tmp_path / "bag.mcap", CompressionType.NONE)
    path.write_bytes(path.read_bytes().replace(build_image(20).tobytes(), build_image(21).tobytes()))
    contents = read_and_verify(path)
    assert {20} <= set(ALL_FRAMES) - set(contents.frame_indices) <= set(range(16, 25))
    assert "damaged chunks were skipped" in contents.skipped


def test_a_truncated_database_is_read_up_to_the_damage(tmp_path):
    path = write_bag(build_records(), tmp_path / "bag", StoragePlugin.SQLITE3) / "bag.db3"
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    contents = read_and_verify(path)
    assert contents.frame_indices[:20] == ALL_FRAMES[:20] and "damaged" in contents.skipped


def test_the_write_ahead_log_of_an_interrupted_recording_is_read(tmp_path):
    path = write_bag(build_records(), tmp_path / "bag", StoragePlugin.SQLITE3)
    with closing(sqlite3.connect(path / "bag.db3")) as database:
        database.executescript(
            "CREATE TABLE saved AS SELECT * FROM messages; DELETE FROM messages;"
            "PRAGMA journal_mode = WAL; INSERT INTO messages SELECT * FROM saved;"
        )
        shutil.copytree(path, tmp_path / "interrupted")
    assert read_and_verify(tmp_path / "interrupted").frame_indices == ALL_FRAMES


def test_a_ros1_bag_is_read(tmp_path):
    typestore, connections = get_typestore(Stores.ROS1_NOETIC), {}
    typestore.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", "tf2_msgs/msg/TFMessage"))

    def convert_to_ros1(value):
        if isinstance(value, list):
            return list(map(convert_to_ros1, value))
        if not hasattr(value, "__msgtype__"):
            return value
        _, fields = typestore.fielddefs[value.__msgtype__]
        return typestore.types[value.__msgtype__](*(convert_to_ros1(getattr(value, n.lower(), 0)) for n, _ in fields))

    with Ros1Writer(tmp_path / "drive.bag") as writer:
        for record in build_records():
            message_type = record.message.__msgtype__
            if record.topic not in connections:
                connections[record.topic] = writer.add_connection(record.topic, message_type, typestore=typestore)
            data = typestore.serialize_ros1(convert_to_ros1(record.message), message_type)
            writer.write(connections[record.topic], record.log_time_ns, data)
    assert (
        read_and_verify(tmp_path / "drive.bag").frame_indices == read_and_verify(tmp_path).frame_indices == ALL_FRAMES
    )


@pytest.mark.parametrize(
    "name, cause",
    [
        ("a.mcap", "a.mcap cannot be read.*mcap recover"),
        ("a.db3", "a.db3 cannot be read"),
        ("a.db3.zstd", "a.db3.zstd cannot be read"),
        ("a.bag", "rosbag reindex"),
        ("a.txt", "must be a bag directory"),
    ],
)
def test_a_file_that_is_not_a_bag_is_refused(tmp_path, name, cause):
    (tmp_path / name).write_text("This is not a bag.\n" * 20)
    with pytest.raises(InputError, match=cause):
        read_and_verify(tmp_path / name)


def test_a_message_that_cannot_be_deserialised_costs_only_that_message(tmp_path):
    records = build_records()
    for topic, index in ((IMAGE_TOPIC, 0), (ODOMETRY_TOPIC, 9)):
        record = select_records(records, topic)[index]
        record.message, record.message_type = b"\0\1\0\0short", record.message.__msgtype__
    contents = read_and_verify(write_bag(records, tmp_path / "bag"))
    assert contents.frame_indices == ALL_FRAMES[1:]
    assert all(f"skipped 1 of 40 messages on {topic}" in contents.skipped for topic in (IMAGE_TOPIC, ODOMETRY_TOPIC))


def test_the_odometry_limit_is_checked_before_any_message_is_read(tmp_path, monkeypatch):
    write_statistics = Statistics.write

    def write_inflated_statistics(statistics, stream):
        statistics.channel_message_counts = dict.fromkeys(statistics.channel_message_counts, 5_000_001)
        write_statistics(statistics, stream)

    monkeypatch.setattr(Statistics, "write", write_inflated_statistics)
    with pytest.raises(InputError, match="/odom exceeds the limit of 5,000,000 messages"):
        read_and_verify(write_mcap(build_records(), tmp_path / "bag.mcap"))


def test_an_image_over_the_limit_is_refused_without_being_decoded(tmp_path):
    records = [record for record in build_records(has_masks=False) if record.topic != IMAGE_TOPIC]
    message = image_to_msg(START_NS, np.zeros((4097, 4096), np.uint8))
    message.encoding = "bayer_rggb8"
    path = write_bag([*records, Record(IMAGE_TOPIC, START_NS, message, IMAGE)], tmp_path / "bag")
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="4096x4097, which exceeds the limit"):
            read_and_verify(path)
        assert tracemalloc.get_traced_memory()[1] < 4 * message.data.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("colour", [(200, 120, 30), 90])
def test_the_writer_records_jpeg_images_and_odometry_at_its_own_stamps(tmp_path, colour):
    image = np.full((24, 32, *np.shape(colour)), colour, np.uint8)
    with BagWriter(tmp_path / "bag", CAMERA, jpeg_quality=90) as writer:
        writer.write_odometry(START_NS, SE2())
        writer.write_frame(START_NS + 25_000_000, image)
        writer.write_odometry(START_NS + 100_000_000, SE2(0.04))
    with open_bag(tmp_path / "bag") as bag:
        (frame,) = bag.frames()
        np.testing.assert_allclose(frame.image, image, atol=3)
        assert bag.odometry.at(frame.time_ns).x == pytest.approx(0.01)
