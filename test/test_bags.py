"""Reading a bag: topic selection, the camera's mount, and timestamps."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from bag_fixture import (
    ALL_FRAMES,
    CAMERA,
    START_NS,
    Record,
    build_image,
    build_mask,
    build_pose,
    build_records,
    copy_topic,
    read_and_verify,
    remove_topics,
    select_records,
    shift_stamps,
    write_bag,
)
from hypothesis import given
from hypothesis import strategies as st

from stitch_ros.bags import writer
from stitch_ros.bags.options import BagParameters
from stitch_ros.bags.reader import open_bag
from stitch_ros.bags.timeline import find_increasing_subsequence
from stitch_ros.bags.writer import CAMERA_INFO_TOPIC, IMAGE_TOPIC, MASK_TOPIC, ODOMETRY_TOPIC, STATIC_TF_TOPIC
from stitch_ros.errors import InputError
from stitch_ros.geometry.camera import Camera, Mount
from stitch_ros.geometry.se2 import SE2
from stitch_ros.sensors.messages import NS_PER_S


@pytest.fixture
def records():
    return build_records()


@pytest.fixture
def read_bag(tmp_path_factory):
    return lambda records, **options: read_and_verify(
        write_bag(records, tmp_path_factory.mktemp("bag") / "bag"), **options
    )


def set_pixels(record, pixels, encoding=None):
    record.message = writer.image_to_msg(record.log_time_ns, pixels)
    record.message.encoding = encoding or record.message.encoding


def compress_losslessly(record, pixels):
    data = cv2.imencode(".png", pixels[..., ::-1] if pixels.ndim == 3 else pixels)[1].ravel()
    record.message = writer.build_message("sensor_msgs/CompressedImage", record.message.header, "png", data)


def test_topics_with_misleading_names_are_not_masks(read_bag, rng):
    records = build_records(has_masks=False)
    records.append(Record("/keepout_filter_mask", START_NS, b"never parsed", "nav_msgs/msg/OccupancyGrid"))
    for record in copy_topic(records, IMAGE_TOPIC, "/camera/valid_pixel_mask"):
        set_pixels(record, build_mask(0))
    for record in copy_topic(records, IMAGE_TOPIC, "/camera/masked_range"):
        set_pixels(record, rng.integers(0, 50, (24, 32), np.uint16), "16UC1")
    for record in copy_topic(records, IMAGE_TOPIC, "/goal/mask"):
        set_pixels(record, build_mask(record.frame_index))
    contents = read_bag(records)
    assert contents.frame_indices == ALL_FRAMES and not contents.has_masks


def test_topics_are_found_by_content_under_any_names(read_bag, records):
    names = {
        IMAGE_TOPIC: "/depth_camera/unmasked",
        MASK_TOPIC: "/net/out",
        CAMERA_INFO_TOPIC: "/k",
        ODOMETRY_TOPIC: "/o",
    }
    for record in records:
        if record.topic == MASK_TOPIC:
            compress_losslessly(record, build_mask(record.frame_index))
        record.topic = names.get(record.topic, record.topic)
    contents = read_bag(records)
    assert contents.frame_indices == ALL_FRAMES and contents.has_masks


def test_the_camera_is_preferred_to_derived_depth_and_infrared_images(read_bag, records, rng):
    for topic in ("/camera/image_rect_color", "/camera/annotated", "/detector/image_raw", "/overlay"):
        for record in copy_topic(records, IMAGE_TOPIC, topic):
            set_pixels(record, build_image(99))
    for record in copy_topic(records, IMAGE_TOPIC, f"{IMAGE_TOPIC}/compressed"):
        compress_losslessly(record, build_image(99))
    for namespace, dtype, encoding in (("/depth", np.uint16, "16UC1"), ("/infra1", np.uint8, "mono8")):
        for record in copy_topic(records, IMAGE_TOPIC, f"{namespace}/image_raw"):
            set_pixels(record, rng.integers(0, 255, (24, 32), dtype), encoding)
        for record in copy_topic(records, CAMERA_INFO_TOPIC, f"{namespace}/camera_info"):
            record.message.k = 1.1 * record.message.k
    for topic in ("/ground_truth", "/odometry/filtered", "/robot2/odom"):
        for record in copy_topic(records, ODOMETRY_TOPIC, topic):
            record.message.pose.pose.position.x += 1
    assert read_bag(records).frame_indices == ALL_FRAMES


def test_two_cameras_are_ambiguous_until_an_option_or_a_parameter_selects_one(read_bag, records):
    for topic in (IMAGE_TOPIC, CAMERA_INFO_TOPIC):
        for record in copy_topic(records, topic, topic.replace("camera/", "rear/")):
            record.message.header.frame_id = "rear_optical"
    for record in records:
        record.topic = f"/robot1{record.topic}"
    with pytest.raises(InputError, match=r"several topics.*/robot1/camera/image_raw, /robot1/rear/.*--image-topic"):
        read_bag(records)
    assert read_bag(records, image_topic="/robot1/camera/image_raw").has_masks
    parameters = BagParameters(image_topic="camera/image_raw", mask_topic="absent", odom_topic="odom")
    assert not read_bag(records, parameters=parameters).has_masks


@pytest.mark.parametrize(
    "topic, cause",
    [
        (ODOMETRY_TOPIC, r"(?s)no odom topic.*/camera/image_raw \(sensor_msgs/msg/Image\)"),
        (CAMERA_INFO_TOPIC, "no camera-info topic"),
        (IMAGE_TOPIC, "no image topic"),
        (STATIC_TF_TOPIC, "does not connect.*--camera-height"),
    ],
)
def test_a_missing_topic_is_named(read_bag, records, topic, cause):
    with pytest.raises(InputError, match=cause):
        read_bag(remove_topics(records, topic))


def test_one_truncated_image_costs_one_frame(read_bag, records):
    for record in select_records(records, IMAGE_TOPIC):
        compress_losslessly(record, build_image(record.frame_index))
        if record.frame_index in (0, 17):
            record.message = writer.jpeg_to_msg(record.log_time_ns, build_image(0), 90)
            record.message.data = record.message.data[:-200]
    contents = read_bag(records)
    assert set(ALL_FRAMES) - set(contents.frame_indices) == {0, 17}
    assert "skipped 2 of 40 messages on /camera/image_raw: the data is not a complete image" in contents.skipped


def test_masks_are_paired_in_any_order_and_unpaired_masks_are_refused(read_bag, records):
    masks = select_records(records, MASK_TOPIC)
    assert read_bag(remove_topics(records, MASK_TOPIC) + masks[:0:-1]).frame_indices == ALL_FRAMES[1:]
    shift_stamps(masks, 5)
    with pytest.raises(InputError, match="no message on /camera/mask has the stamp"):
        read_bag(records)
    assert not read_bag(records, mask_topic="none").has_masks


@pytest.mark.parametrize(
    "scale, cause", [(0, "no usable size"), (2, "another resolution"), (0.5, "another resolution")]
)
def test_wrong_intrinsics_are_refused_unless_only_the_first_messages_have_them(read_bag, records, scale, cause):
    camera_infos = select_records(records, CAMERA_INFO_TOPIC)
    for record in camera_infos[:8]:
        record.message.k[:6] *= scale
    assert read_bag(records).frame_indices == ALL_FRAMES
    for record in camera_infos[8:]:
        record.message.k[:6] *= scale
    with pytest.raises(InputError, match=f"{cause}.*calibrate the camera"):
        read_bag(records)


@pytest.mark.parametrize("quarter_turn_count", [1, 2, 3])
@pytest.mark.parametrize("source", ["tf_static", "parameters"])
def test_the_frames_of_a_rolled_camera_are_upright(read_bag, records, quarter_turn_count, source):
    size = (24, 32) if quarter_turn_count % 2 else (32, 24)
    K = np.array([[CAMERA.K[0, 0], 0, (size[0] - 1) / 2], [0, CAMERA.K[0, 0], (size[1] - 1) / 2], [0, 0, 1]])
    for record in records:
        if record.topic == CAMERA_INFO_TOPIC:
            record.message = writer.camera_to_msg(record.log_time_ns, Camera(*size, K))
        elif record.topic in (IMAGE_TOPIC, MASK_TOPIC):  # A clockwise roll rotates the scene anticlockwise.
            build_pixels = build_image if record.topic == IMAGE_TOPIC else build_mask
            set_pixels(record, np.rot90(build_pixels(record.frame_index), quarter_turn_count))
    parameters = BagParameters(camera_roll_deg=90 * quarter_turn_count)
    if source == "tf_static":
        mount = Mount.from_pitch(0.3, 0.1, CAMERA.mount.T_base_camera, quarter_turn_count * np.pi / 2)
        records[0].message, parameters = writer.mount_to_tf_msg(0, mount), BagParameters()
    assert read_bag(records, parameters=parameters).frame_indices == ALL_FRAMES


def test_a_constant_mount_on_tf_is_used_and_a_moving_one_is_refused(read_bag, records):
    dynamic_records = copy_topic(records, ODOMETRY_TOPIC, "/tf")
    for record in dynamic_records:
        record.message = writer.mount_to_tf_msg(record.log_time_ns, CAMERA.mount)
    assert read_bag(remove_topics(records, STATIC_TF_TOPIC)).frame_indices == ALL_FRAMES
    for record in dynamic_records[30:]:
        record.message = writer.mount_to_tf_msg(record.log_time_ns, replace(CAMERA.mount, T_base_camera=SE2(yaw=0.5)))
    with pytest.raises(InputError, match="the camera moves on the base"):
        read_bag(remove_topics(records, STATIC_TF_TOPIC))


def test_the_static_transforms_of_another_namespace_are_ignored(read_bag, records):
    records.append(Record("/robot2/tf_static", START_NS, writer.mount_to_tf_msg(0, Mount(0.9))))
    assert read_bag(records).frame_indices == ALL_FRAMES


def test_the_mount_may_come_from_options_and_parameters(read_bag, records):
    parameters = BagParameters(camera_y_m=0.02, camera_yaw_deg=np.degrees(0.05))
    options = {"camera_height": 0.3, "camera_pitch": np.degrees(0.1), "camera_ahead": 0.1, "parameters": parameters}
    assert read_bag(remove_topics(records, STATIC_TF_TOPIC), **options).frame_indices == ALL_FRAMES
    records[0].message = writer.mount_to_tf_msg(0, Mount(0.9))
    assert read_bag(records, **options).frame_indices == ALL_FRAMES


@pytest.mark.parametrize("offset_ns", [None, 10**17, 2 * NS_PER_S, -NS_PER_S], ids=["zero", "years", "+2 s", "-1 s"])
@pytest.mark.parametrize("topic", [ODOMETRY_TOPIC, IMAGE_TOPIC])
@pytest.mark.parametrize("index", [0, 25, 39])
def test_one_wrong_stamp_costs_only_that_message(read_bag, records, topic, index, offset_ns):
    record = select_records(records, topic)[index]
    shift_stamps([record], offset_ns or -record.log_time_ns)
    contents = read_bag(records)
    is_interpolated = topic == ODOMETRY_TOPIC and index == 25
    assert set(ALL_FRAMES) - set(contents.frame_indices) == (set() if is_interpolated else {index})
    assert f"skipped 1 of 40 messages on {topic}" in contents.skipped


@pytest.mark.parametrize("x", [np.nan, 50.0, 1e300])
def test_one_wrong_odometry_pose_costs_only_that_message(read_bag, records, x):
    select_records(records, ODOMETRY_TOPIC)[25].message.pose.pose.position.x = x
    contents = read_bag(records)
    assert contents.frame_indices == ALL_FRAMES and "skipped 1 of 40 messages on /odom" in contents.skipped


def test_duplicate_and_reordered_images_are_skipped(read_bag, records):
    images = select_records(records, IMAGE_TOPIC)
    images.insert(14, images.pop(10))
    images[14].log_time_ns += 450_000_000
    contents = read_bag(remove_topics(records, IMAGE_TOPIC) + [image for image in images for _ in range(2)])
    assert set(ALL_FRAMES) - set(contents.frame_indices) == {10} and len(contents.frame_indices) == 39


@pytest.mark.parametrize("step_s", [30 * 86400, -1, -3600])
@pytest.mark.parametrize("steps_log_time", [True, False])
def test_a_step_of_the_system_clock_loses_no_frame(read_bag, records, step_s, steps_log_time):
    later_records = [record for record in records if record.frame_index >= 22]
    shift_stamps(later_records, step_s * NS_PER_S)
    for record in later_records:
        record.log_time_ns += step_s * NS_PER_S * steps_log_time
    assert read_bag(records).frame_indices == ALL_FRAMES


@pytest.mark.parametrize("offset_s", [2, -1, -86400])
@pytest.mark.parametrize("topics", [[ODOMETRY_TOPIC], [IMAGE_TOPIC, MASK_TOPIC]])
@pytest.mark.parametrize("step_index", [12, 28])
def test_frames_before_one_clock_is_synchronised_are_skipped(read_bag, records, topics, offset_s, step_index):
    early_records = [record for record in select_records(records, *topics) if record.frame_index < step_index]
    shift_stamps(early_records, offset_s * NS_PER_S)
    contents = read_bag(records)
    assert contents.frame_indices == ALL_FRAMES[step_index:] and "clocks differed" in contents.skipped


@pytest.mark.parametrize("offset_s, cause", [(96 * 86400, "96.0 days after"), (-3, "3.0 s before")])
@pytest.mark.parametrize("shifts_log_time", [True, False])
def test_odometry_on_another_clock_is_refused(records, tmp_path, offset_s, cause, shifts_log_time):
    shift_stamps(odometry := select_records(records, ODOMETRY_TOPIC), offset_s * NS_PER_S)
    for record in odometry:
        record.log_time_ns += offset_s * NS_PER_S * shifts_log_time
    path = write_bag(records, tmp_path / "bag")
    with pytest.raises(InputError, match=f"{cause} the images.*clocks"), open_bag(path) as bag:
        bag.check_time_offset()


def test_constant_stamps_are_refused(read_bag, records):
    for record in select_records(records, IMAGE_TOPIC, MASK_TOPIC):
        shift_stamps([record], -record.log_time_ns)
    with pytest.raises(InputError, match="every message on /camera/image_raw has the stamp 0"):
        read_bag(records)


def test_two_odometry_publishers_are_named_and_a_parameter_selects_one(read_bag, records):
    copies = copy_topic(records, ODOMETRY_TOPIC, ODOMETRY_TOPIC)
    for record in copies:
        record.message = writer.odometry_to_msg(record.log_time_ns + 10**7, SE2(0.3) @ build_pose(record.frame_index))
    with pytest.raises(InputError, match="two publishers"):
        read_bag(records)
    for record in copies:
        record.message.child_frame_id = "robot_model"
    with pytest.raises(InputError, match=r"several publishers.*'base_link'.*'robot_model'"):
        read_bag(records)
    assert read_bag(records, parameters=BagParameters(base_frame_id="base_link")).frame_indices == ALL_FRAMES


@given(st.lists(st.integers(0, 12), min_size=1, max_size=20))
def test_the_increasing_subsequence_has_maximum_length(values):
    lengths = []
    for value in values:
        lengths.append(1 + max((length for length, other in zip(lengths, values) if other < value), default=0))
    subsequence = np.array(values)[find_increasing_subsequence(np.array(values))]
    assert (np.diff(subsequence) > 0).all() and len(subsequence) == max(lengths)
