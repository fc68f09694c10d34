"""A robot's node processes, with inputs as real drivers publish them."""

import os
import shutil
import subprocess
import sys
import time
from array import array

import cv2
import pytest
from rclpy.context import Context
from rclpy.qos import ReliabilityPolicy, qos_profile_sensor_data
from sensor_msgs.msg import CompressedImage
from system_fixture import TIMEOUT_S, TopicRecorder

from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.robot_model import Velocity
from stitch_ros.io.files import get_share_path
from stitch_ros.ros import topics
from stitch_ros.ros.conversions.geometry import make_header
from stitch_ros.ros.conversions.images import camera_info_to_msg, image_to_msg
from stitch_ros.ros.conversions.navigation import odometry_to_msg
from stitch_ros.ros.launching.processes import build_robot_node_specs
from stitch_ros.ros.launching.supervisor import Supervisor
from stitch_ros.ros.sensor_subscriber import SensorSubscriber
from stitch_ros.ros.tools.client import connect_client
from stitch_ros.ros.transforms import TF_STATIC, mount_to_msg
from stitch_ros.sensors.messages import NS_PER_S, stamp_to_ns
from stitch_ros.simulation.config import SimulatorConfig
from stitch_ros.simulation.scene import load_scene
from stitch_ros.simulation.simulator import Simulator

IMAGE_TOPIC_NAME = "rgb/image_raw/compressed"
CAMERA_DRIVER = """
import array, sys, time, rclpy, rclpy.qos, sensor_msgs.msg
topic_name, byte_count, is_reliable = sys.argv[1], *map(int, sys.argv[2:])
rclpy.init()
qos = 5 if is_reliable else rclpy.qos.qos_profile_sensor_data
publisher = rclpy.create_node("camera").create_publisher(sensor_msgs.msg.Image, topic_name, qos)
image = sensor_msgs.msg.Image(data=array.array("B", bytes(byte_count)))
for image.header.stamp.sec in range(3000):
    publisher.publish(image)
    time.sleep(0.05)
"""


class RobotFixture(TopicRecorder):
    """Publishes best-effort JPEGs faster than they can be encoded, no masks, and one unstamped CameraInfo."""

    def __init__(self, client):
        super().__init__(client)
        with Simulator(load_scene("three"), SimulatorConfig(realistic=True)) as simulator:
            (image, self.mask), camera = simulator.picture(), simulator.camera
        self.odometry_offset_ns, self.stamps_ns = 0, []
        self.publish_mask = lambda: None
        self._jpeg = array("B", cv2.imencode(".jpg", image[..., ::-1])[1].tobytes())
        info_publisher = client.advertise(topics.CAMERA_INFO._replace(name="rgb/camera_info", qos=topics.LATCHED))
        info_publisher.publish(camera_info_to_msg(make_header(0, "optical"), camera))
        mount = mount_to_msg(make_header(0, "base_link"), "optical", camera.mount)
        client.advertise(TF_STATIC._replace(name="tf_static")).publish(TF_STATIC.message_type(transforms=[mount]))
        self._odometry_publisher, self._image_publisher = (
            client.advertise(topic._replace(qos=qos_profile_sensor_data))
            for topic in (topics.ODOM, topics.make_image_topic(IMAGE_TOPIC_NAME))
        )
        self.subscribe(topics.POSE, topics.LATENTS, topics.VALUES_Z)

    def wait_until(self, predicate, description):
        """Publish sensor data until `predicate()` is true."""
        deadline_s = time.monotonic() + TIMEOUT_S
        while not predicate():
            assert time.monotonic() < deadline_s, f"timed out waiting for {description}: {self.diagnostics}"
            self.stamps_ns.append(now_ns := time.time_ns())
            odometry_header = make_header(now_ns + self.odometry_offset_ns, "odom")
            self._odometry_publisher.publish(odometry_to_msg(odometry_header, "base_link", SE2(), Velocity()))
            image = CompressedImage(header=make_header(now_ns, "optical"), format="jpeg", data=self._jpeg)
            self._image_publisher.publish(image)
            self.publish_mask()
            self.client.spin_for(0.008)

    def get_pose_stamp(self):
        return stamp_to_ns(self.get_latest(topics.POSE).header.stamp)


@pytest.fixture(scope="module")
def robot(tmp_path_factory):
    temp_directory, namespace = tmp_path_factory.mktemp("robot"), f"robot_{os.getpid()}"
    node_specs = build_robot_node_specs(None, image_topic=IMAGE_TOPIC_NAME, map_file=str(temp_directory / "map"))
    with connect_client(namespace, topics.POSE) as client:
        robot = RobotFixture(client)
        with Supervisor(node_specs, namespace, temp_directory):
            yield robot


def test_objects_are_detected_and_old_frames_are_dropped(robot):
    robot.wait_until(lambda: len(robot.get_latest(topics.VALUES_Z).data) == 15, "three trusted sightings")
    assert robot.get_latest(topics.POSE).header.frame_id == "stitch_map"
    end_ns = time.time_ns() + 3 * NS_PER_S
    robot.wait_until(lambda: robot.get_pose_stamp() > end_ns, "three seconds of frames")
    assert robot.stamps_ns[-1] - robot.get_pose_stamp() < NS_PER_S


def test_stitcher_and_doctor_report_a_clock_offset(robot):
    robot.odometry_offset_ns = 96 * 86400 * NS_PER_S
    robot.wait_for_diagnostic("stitcher", "96.0 days after")
    command = [sys.executable, "-m", "stitch_ros", "doctor", "--namespace", robot.client.get_namespace()]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as doctor:
        robot.wait_until(lambda: doctor.poll() is not None, "the doctor to exit")
        assert any(line.startswith("PROBLEM clocks") and "chrony" in line for line in doctor.stdout)
    robot.odometry_offset_ns = 0
    robot.wait_for_diagnostic("stitcher", "running")


def test_late_mask_is_used_and_a_missing_or_resized_one_is_reported(robot):
    publisher = robot.client.advertise(topics.MASK)

    def publish_late(mask):
        publisher.publish(image_to_msg(make_header(robot.stamps_ns[-8], "optical"), mask))

    robot.wait_for_diagnostic("encoder", "no mask has the stamp of an image")
    robot.publish_mask = lambda: publish_late(robot.mask[::2, ::2])
    robot.wait_for_diagnostic("encoder", "the mask 160x120")
    robot.publish_mask = lambda: publish_late(robot.mask.astype("uint16") * 200)
    robot.wait_for_diagnostic("encoder", "running")
    assert robot.get_latest(topics.LATENTS).width == 3


def test_doctor_reports_a_missing_topic_on_a_host_without_mujoco():
    # An entry of None makes the module unimportable, as it is after an installation without the sim extra.
    program = "import runpy, sys; sys.modules['mujoco'] = None; runpy.run_module('stitch_ros', run_name='__main__')"
    command = [sys.executable, "-c", program, "doctor", "--params", "turtlebot4", "--namespace", "unused"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_S)
    assert result.stdout.startswith("note    OpenGL")
    assert result.returncode == 1 and "nothing publishes /unused/oakd/rgb/preview/image_raw" in result.stdout
    assert "undock" in result.stdout


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("ip"), reason="network namespaces need root and iproute2")
def test_camera_and_nodes_may_be_on_different_hosts(tmp_path):
    robot, laptop = hosts = [f"stitch{os.getpid()}{suffix}" for suffix in "ab"]
    common_arguments = [
        "-p",
        "use_sim_time:=true",
        "-p",
        "lockstep:=true",
        "-p",
        "driver:=alone",
        "-p",
        "explore:=false",
    ]
    (tmp_path / "scene.yaml").write_text("bounds: [-1, -2.5, 2, 2.5]\nobjects: [{object: duck, x: 1.6}]")
    node_arguments = {"simulator": ["-p", "goals:=1", "-p", "realtime:=false", "-p", f"scene:={tmp_path}/scene.yaml"]}
    environment, nodes = {**os.environ, "ROS_AUTOMATIC_DISCOVERY_RANGE": "SUBNET"}, {}
    environment["FASTDDS_DEFAULT_PROFILES_FILE"] = str(get_share_path("config/fastdds.xml"))

    def run_ip(command):
        subprocess.run(["ip", *command.split()], check=True)

    try:
        for host in hosts:
            run_ip(f"netns add {host}")
        run_ip(f"link add veth0 netns {robot} type veth peer name veth0 netns {laptop}")
        for host_number, host in enumerate(hosts, 1):
            for setting in (f"address add 192.0.2.{host_number}/24 dev veth0", "link set veth0 up", "link set lo up"):
                run_ip(f"-n {host} {setting}")
        for name in ("simulator", "encoder", "stitcher", "planner"):
            command = ["ip", "netns", "exec", robot if name == "simulator" else laptop, sys.executable, "-m"]
            command += [f"stitch_ros.ros.nodes.{name}", "--ros-args", *common_arguments, *node_arguments.get(name, [])]
            nodes[name] = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)
        assert "goal 1 of 1: reached" in nodes["simulator"].communicate(timeout=120)[0]
        received_bytes = subprocess.check_output(
            ["ip", "netns", "exec", laptop, "cat", "/sys/class/net/veth0/statistics/rx_bytes"]
        )
        assert int(received_bytes) > 100 * 320 * 240 * 3  # The images used the network, not shared memory.
    finally:
        for node in nodes.values():
            node.terminate()
            node.wait()
        for host in hosts:
            subprocess.run(["ip", "netns", "delete", host], check=False)


@pytest.mark.parametrize("is_reliable", [True, False])
def test_large_images_arrive_from_a_driver_with_default_dds_settings(is_reliable):
    """Only a reliable driver can deliver images that exceed its shared-memory segment."""
    environment = {name: value for name, value in os.environ.items() if not name.endswith("DEFAULT_PROFILES_FILE")}
    with connect_client(f"camera_{time.time_ns()}", topics.POSE, context=Context()) as client:
        recorder, indices = TopicRecorder(client), []
        SensorSubscriber(client, topics.IMAGE, lambda image: indices.append(image.header.stamp.sec))
        arguments = client.resolve_name(topics.IMAGE.name), 2_000_000 if is_reliable else 1000, int(is_reliable)
        with subprocess.Popen([sys.executable, "-c", CAMERA_DRIVER, *map(str, arguments)], env=environment) as driver:
            try:
                recorder.wait_until(lambda: len(indices) >= 10, "ten images")
            finally:
                driver.kill()
        (subscription,) = (item for item in client.subscriptions if item.topic_name == arguments[0])
        assert (subscription.qos_profile.reliability == ReliabilityPolicy.RELIABLE) == is_reliable
    assert indices == sorted(set(indices))
