"""What the encoder and the stitcher keep off the path from an image to its pose, with the nodes in this process."""

import time

import numpy as np
import pytest
import rclpy
from system_fixture import start_nodes_in_process

from stitch_ros.geometry.camera import Camera
from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.robot_model import Velocity
from stitch_ros.perception.keypoints.extractor import extract_keypoints
from stitch_ros.ros import camera_source, topics
from stitch_ros.ros.conversions.geometry import make_header
from stitch_ros.ros.conversions.images import camera_info_to_msg, image_to_msg
from stitch_ros.ros.conversions.keypoints import keypoints_to_msg
from stitch_ros.ros.conversions.navigation import odometry_to_msg
from stitch_ros.ros.conversions.point_clouds import object_classes_to_msg, sightings_to_msg
from stitch_ros.ros.nodes import encoder
from stitch_ros.ros.nodes.stitcher import StitcherNode
from stitch_ros.sensors.messages import stamp_to_ns

CAMERA = Camera.from_fov(160, 120)
IMAGE = np.random.default_rng(0).integers(256, size=(120, 160, 3), dtype=np.uint8)
FRAME_PERIOD_NS = 30_000_000


@pytest.fixture(autouse=True)
def _skip_the_wait_for_tf(monkeypatch):
    monkeypatch.setattr(camera_source, "STARTUP_TIMEOUT_S", 0.0)


def publish_camera_info(recorder):
    recorder.publish(topics.CAMERA_INFO._replace(qos=topics.LATCHED), camera_info_to_msg(make_header(0, ""), CAMERA))
    process_messages(recorder)


def process_messages(recorder):
    """Messages within a process are delivered when they are published, so this many callbacks empty every queue."""
    for _ in range(50):
        rclpy.spin_once(recorder.client, timeout_sec=0)


def test_pose_precedes_the_keypoints_and_frames_stay_in_order():
    def publish_latents(index):
        recorder.publish(topics.ODOM, odometry_to_msg(headers[index], "base_link", SE2(), Velocity()))
        recorder.publish(topics.LATENTS, sightings_to_msg(headers[index], [], {}, SE2()))
        process_messages(recorder)

    def publish_keypoints(index):
        keypoint_publisher.publish(keypoints_to_msg(headers[index], extract_keypoints(IMAGE, CAMERA)))
        process_messages(recorder)

    start_ns = time.time_ns()
    headers = [make_header(start_ns + index * FRAME_PERIOD_NS, "odom") for index in range(5)]
    with start_nodes_in_process([StitcherNode], camera_height_m=0.3) as (recorder, _):
        recorder.subscribe(*(topic._replace(subscriber_qos=None) for topic in (topics.POSE, topics.STATE)))
        keypoint_publisher = recorder.client.advertise(topics.KEYPOINTS)
        recorder.publish(topics.KINDS, object_classes_to_msg([]))
        publish_camera_info(recorder)
        publish_latents(0)
        assert recorder.get_latest(topics.POSE).header.stamp == headers[0].stamp
        publish_latents(1)
        publish_keypoints(0)
        publish_latents(2)
        publish_keypoints(1)
        publish_latents(3)  # The keypoints of frame 2 are lost.
        publish_keypoints(3)
        publish_latents(4)
        recorder.wait_until(lambda: recorder.get_latest(topics.POSE).header.stamp == headers[4].stamp, "the last pose")
    stamps_ns = [stamp_to_ns(pose.header.stamp) for pose in recorder.received[topics.POSE.name]]
    assert [(stamp_ns - start_ns) // FRAME_PERIOD_NS for stamp_ns in stamps_ns] == [0, 1, 3, 4]
    assert "lost" not in {state.message for state in recorder.received[topics.STATE.name]}


def test_only_images_with_keypoints_are_decoded_until_one_is_invalid(tmp_path, monkeypatch):
    def decode_image(message):
        decoded_indices.append(stamp_to_ns(message.header.stamp) // FRAME_PERIOD_NS)
        return image_from_msg(message)

    image_from_msg, decoded_indices = encoder.image_from_msg, []
    monkeypatch.setattr(encoder, "image_from_msg", decode_image)
    parameters = {"camera_height_m": 0.3, "library": tmp_path, "keypoints.max_period_s": 0.08}
    with start_nodes_in_process([encoder.EncoderNode], **parameters) as (recorder, _):
        recorder.subscribe(topics.LATENTS)
        publish_camera_info(recorder)
        for index in range(1, 8):
            image = IMAGE[::2] if index in (4, 5) else IMAGE
            recorder.publish(topics.IMAGE, image_to_msg(make_header(index * FRAME_PERIOD_NS, ""), image))
            process_messages(recorder)
    assert decoded_indices == [1, 4, 5, 6, 7]
    stamps_ns = [stamp_to_ns(message.header.stamp) for message in recorder.received[topics.LATENTS.name]]
    assert [stamp_ns // FRAME_PERIOD_NS for stamp_ns in stamps_ns] == [1, 2, 3, 6, 7]
