"""Camera mounts, encodings, clocks and goal files, with the robot's nodes in this process."""

import time
from array import array
from contextlib import contextmanager
from dataclasses import replace

import cv2
import numpy as np
import pytest
from system_fixture import get_planar_transform, start_nodes_in_process

from stitch_ros.geometry.camera import Mount
from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.robot_model import Velocity
from stitch_ros.interfaces.sighting import SightingStatus
from stitch_ros.ros import camera_source, topics
from stitch_ros.ros.conversions.geometry import make_header
from stitch_ros.ros.conversions.images import camera_info_to_msg, image_to_msg
from stitch_ros.ros.conversions.navigation import odometry_to_msg
from stitch_ros.ros.conversions.point_clouds import LATENTS_LAYOUT
from stitch_ros.ros.conversions.status import state_stamp_from_msg
from stitch_ros.ros.goal_image_publisher import GoalImage
from stitch_ros.ros.nodes.encoder import EncoderNode
from stitch_ros.ros.nodes.planner import PlannerNode
from stitch_ros.ros.nodes.stitcher import StitcherNode
from stitch_ros.ros.tools import graph_sample
from stitch_ros.ros.tools.graph_checks import check_graph
from stitch_ros.ros.tools.remote_task import TopicTask
from stitch_ros.ros.tools.snapshots import receive_snapshot
from stitch_ros.ros.transforms import HAS_TF, TF, TF_STATIC, mount_to_msg
from stitch_ros.sensors.messages import NS_PER_S, stamp_to_ns
from stitch_ros.sensors.snapshot import load_snapshot
from stitch_ros.simulation.config import SimulatorConfig
from stitch_ros.simulation.scene import load_scene
from stitch_ros.simulation.simulator import Simulator

pytestmark = pytest.mark.skipif(not HAS_TF, reason="tf2_msgs is not installed")

FRAME_PERIOD_S = 0.1
UPRIGHT, UPSIDE_DOWN = Mount(), Mount.from_pitch(0.3, 0.0, SE2(), np.pi)


@pytest.fixture(scope="module")
def rendering():
    """The camera, and its frame at each pose of a short sideways motion. Mapping needs several distinct views."""
    with Simulator(load_scene("three"), SimulatorConfig()) as simulator:
        return simulator.camera, [
            (pose, *simulator.picture(pose)) for pose in (SE2(y=0.03 * step) for step in range(4))
        ]


class SensorDriver:
    """Publishes the views of `rendering` and their odometry with `client`, stamped by the system clock."""

    def __init__(self, client, rendering):
        self.client = client
        self.camera, self._views = rendering
        self.is_moving = False  # If set, the robot moves back and forth. Otherwise, it returns to the first pose.
        self._step = 0
        self.make_image_msg = image_to_msg
        self.odometry_offset_ns = 0  # None stops the odometry.
        self.last_odometry_ns = 0
        self._publishers = [client.advertise(topic) for topic in (topics.CAMERA_INFO, topics.MASK, topics.IMAGE)]
        self._odometry_publisher = client.advertise(topics.ODOM)
        client.add_timer(FRAME_PERIOD_S, self._publish_frame)

    def publish_transforms(self, topic, mounts_by_frames):
        transforms = [mount_to_msg(make_header(0, parent), child, mount) for (parent, child), mount in mounts_by_frames]
        publisher, message = self.client.advertise(topic), TF.message_type(transforms=transforms)
        publisher.publish(message)
        if topic is TF:
            self.client.add_timer(FRAME_PERIOD_S, lambda: publisher.publish(message))

    def _publish_frame(self):
        if self.is_moving or self._step:
            self._step = (self._step + 1) % 6
        pose, image, mask = self._views[min(self._step, 6 - self._step)]
        header = make_header(now_ns := time.time_ns(), "optical")
        if self.odometry_offset_ns is not None:
            self.last_odometry_ns = now_ns + self.odometry_offset_ns
            odometry_header = make_header(self.last_odometry_ns, "odom")
            self._odometry_publisher.publish(odometry_to_msg(odometry_header, "base_link", pose, Velocity()))
        messages = (
            camera_info_to_msg(header, self.camera),
            image_to_msg(header, mask),
            self.make_image_msg(header, image),
        )
        for publisher, message in zip(self._publishers, messages):
            publisher.publish(message)


@contextmanager
def start_robot(rendering, node_types, **parameters):
    with start_nodes_in_process(node_types, **parameters) as (recorder, _):
        driver = SensorDriver(recorder.client, rendering)
        driver.publish_transforms(TF_STATIC, [(("base_link", "optical"), UPRIGHT)])
        driver.is_moving = True
        yield recorder, driver


def make_bayer_msg(header, image):
    mosaic = image[..., 1].copy()
    mosaic[::2, ::2], mosaic[1::2, 1::2] = image[::2, ::2, 0], image[1::2, 1::2, 2]
    message = image_to_msg(header, mosaic)
    message.encoding = "bayer_rggb8"
    return message


def make_yuyv_msg(header, image):
    message, pixels = image_to_msg(header, image), cv2.cvtColor(image, cv2.COLOR_RGB2YUV_YUY2)
    message.encoding, message.step, message.data = "yuyv", 2 * message.width, array("B", pixels.tobytes())
    return message


BASE_TO_OPTICAL = "base_link", "optical"
FOOTPRINT_TRANSFORMS = [
    (("robot1/base_footprint", "base_link"), Mount(0.1, SE2(), np.eye(3))),
    (BASE_TO_OPTICAL, replace(UPSIDE_DOWN, height_m=0.2)),
]


@pytest.mark.parametrize(
    "tf_topic, transforms, parameters, make_image_msg",
    [
        pytest.param(TF_STATIC, FOOTPRINT_TRANSFORMS, {}, make_bayer_msg, id="static TF with a prefixed footprint"),
        pytest.param(TF, [(BASE_TO_OPTICAL, UPSIDE_DOWN)], {}, make_yuyv_msg, id="dynamic TF"),
        pytest.param(
            TF_STATIC,
            [(("base_link", "lens"), replace(UPSIDE_DOWN, height_m=0.8))],
            {"camera_frame_id": "lens", "camera_height_m": 0.3},
            image_to_msg,
            id="parameters override TF",
        ),
        pytest.param(
            TF_STATIC, [], {"camera_height_m": 0.3, "camera_roll_deg": 180}, image_to_msg, id="parameters only"
        ),
    ],
)
def test_upside_down_camera_locates_the_objects(
    rendering, monkeypatch, tf_topic, transforms, parameters, make_image_msg
):
    if not transforms:
        monkeypatch.setattr(camera_source, "STARTUP_TIMEOUT_S", 0.3)
    with start_nodes_in_process([EncoderNode], **parameters) as (recorder, _):
        camera, ((pose, image, mask), *_) = rendering
        driver = SensorDriver(recorder.client, (camera, [(pose, image[::-1, ::-1].copy(), mask[::-1, ::-1].copy())]))
        driver.make_image_msg = make_image_msg
        driver.publish_transforms(tf_topic, transforms)
        recorder.subscribe(topics.LATENTS)
        points = LATENTS_LAYOUT.from_msg(recorder.get_latest(topics.LATENTS))
    assert points["verdict"].tolist() == [SightingStatus.TRUSTED] * 3
    expected_positions = sorted((placement.y, placement.x) for placement in load_scene("three").objects)
    np.testing.assert_allclose(sorted(points[["y", "x"]].tolist()), expected_positions, atol=0.15)


def test_no_transform_is_broadcast_without_odometry(rendering):
    with start_robot(rendering, [EncoderNode, StitcherNode], tf_broadcast=True, transform_tolerance=0.0) as (
        recorder,
        driver,
    ):
        recorder.subscribe(topics.STATE, TF)
        recorder.wait_until(lambda: recorder.get_latest(topics.STATE).message == "tracking", "tracking")
        T_map_odom = get_planar_transform(recorder.wait_for_transform("odom"))  # The map starts at the first frame.
        driver.odometry_offset_ns, last_ns = None, driver.last_odometry_ns
        recorder.wait_for_diagnostic("stitcher", "it has stopped")
        recorder.wait_for_next(topics.STATE, 3)
        states = [state for state in recorder.received[topics.STATE.name] if state_stamp_from_msg(state) > last_ns]
        assert {state.message for state in states} == {"lost"}
        assert max(stamp_to_ns(item.header.stamp) for item in recorder.get_transforms("odom")) <= last_ns
        driver.odometry_offset_ns = 0
        assert get_planar_transform(recorder.wait_for_transform("odom")).distance_to(T_map_odom) < 0.05


@pytest.mark.parametrize("offset_s", [1, -1])
def test_clock_offset_is_reported_and_nothing_is_mapped(rendering, offset_s):
    with start_robot(rendering, [EncoderNode, StitcherNode]) as (recorder, driver):
        driver.odometry_offset_ns = offset_s * NS_PER_S
        recorder.subscribe(topics.STATE, topics.OBJECTS)
        recorder.wait_for_next(topics.STATE, 15)
        recorder.wait_for_diagnostic("stitcher", "clocks")
        assert {state.message for state in recorder.received[topics.STATE.name]} == {"lost"}
        assert recorder.get_latest(topics.OBJECTS).width == 0
        driver.odometry_offset_ns = 0
        recorder.wait_until(lambda: recorder.get_latest(topics.OBJECTS).width == 3, "mapping after synchronisation")


def test_doctor_suggests_only_cameras_as_the_image_topic(monkeypatch):
    monkeypatch.setattr(graph_sample, "SAMPLE_DURATION_S", 0.2)
    with start_nodes_in_process([EncoderNode, StitcherNode]) as (recorder, _):
        client = recorder.client

        def check_image():
            results = check_graph(graph_sample.GraphSample(client, None))
            return str(next(result for result in results if result.subject == "image"))

        for topic in (topics.MASK, topics.GOAL_IMAGE, topics.make_image_topic("overlay/compressed")):
            client.advertise(topic)
        assert check_image().startswith("PROBLEM image")
        assert "camera/image_raw: start the camera driver" in check_image()
        client.advertise(topics.make_image_topic("front/image_raw"))
        assert check_image().endswith(f"set image_topic to one of {client.resolve_name('front/image_raw')}")


def test_snapshot_and_goto_with_unusual_images(rendering, tmp_path):
    _, ((_, image, _), *_) = rendering
    node_types, parameters = (
        [EncoderNode, StitcherNode, PlannerNode],
        {"driver": "alone", "stale_s": 9, "most_delay_s": 9},
    )
    with start_robot(rendering, node_types, **parameters) as (recorder, driver):

        def send_file(pixels):
            cv2.imwrite(str(tmp_path / "goal.png"), pixels)
            task = TopicTask(recorder.client, GoalImage.from_snapshot(load_snapshot(tmp_path / "goal.png")))
            recorder.wait_until(task.poll_result, "the result")
            return task.poll_result().has_succeeded, str(task.poll_result())

        recorder.subscribe(topics.OBJECTS)
        recorder.wait_until(lambda: recorder.get_latest(topics.OBJECTS).width == 3, "three landmarks")
        driver.is_moving = False
        recorder.wait_for_next(topics.OBJECTS, 3)
        cropped_images = iter([image[:100]] * 8)
        driver.make_image_msg = lambda header, live_image: image_to_msg(header, next(cropped_images, live_image))
        np.testing.assert_array_equal(receive_snapshot(recorder.client).image, image)
        is_reached, last_line = send_file(image[:100])
        assert not is_reached and last_line.startswith("refused") and "320x100" in last_line
        is_reached, last_line = send_file(image[..., 1].astype(np.uint16) * 257)
        assert not is_reached and "colour" in last_line
        is_reached, last_line = send_file(cv2.cvtColor(image, cv2.COLOR_RGB2BGRA).astype(np.uint16) * 257)
        assert is_reached, last_line
