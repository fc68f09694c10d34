"""Publishes a mapping drive to a robot's three nodes over DDS, and measures their latency and memory."""

import os
import sys
import time
from array import array
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import cv2
import numpy as np
from sensor_msgs.msg import CompressedImage, Image
from std_msgs.msg import Header

from stitch_ros.benchmarks.timing import run_in_new_process
from stitch_ros.demo.building_drives import create_building_config, create_route_driver, drive_route
from stitch_ros.geometry.camera import Camera
from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.robot_model import Velocity
from stitch_ros.ros import topics
from stitch_ros.ros.conversions.geometry import make_header
from stitch_ros.ros.conversions.images import camera_info_to_msg, image_to_msg
from stitch_ros.ros.conversions.navigation import odometry_to_msg
from stitch_ros.ros.launching.processes import build_robot_node_specs
from stitch_ros.ros.launching.supervisor import Supervisor
from stitch_ros.ros.tools.client import Client, connect_client
from stitch_ros.ros.transforms import HAS_TF, TF_STATIC, mount_to_msg
from stitch_ros.sensors.images import image_from_msg
from stitch_ros.sensors.messages import stamp_to_ns
from stitch_ros.simulation.scene import load_scene
from stitch_ros.simulation.simulator import Simulator

RATE_HZ = 30.0
WARM_UP_POSE_COUNT = 30
MAX_WARM_UP_FRAME_COUNT = 3000
LAST_POSE_TIMEOUT_S = 0.5


class RecordedDrive(NamedTuple):
    """The frames of `camera` at RATE_HZ. They are JPEG files, because raw ones would take gigabytes."""

    camera: Camera
    jpeg_images: list[bytes]
    odometry: list[SE2]


def measure_building_nodes(
    world: str, seed: int, frame_count: int, image_size: tuple[int, int] = (640, 480), is_compressed: bool = False
) -> dict[str, float]:
    """Return `latency_p99_ms` and `robot_memory_mb` of nodes without models that map `world` in real time.

    The drive is the first `frame_count` frames of the mapping route of `seed`. `image_size` is (width, height), and the
    images are published as JPEG if `is_compressed`, and otherwise as rgb8.
    """
    return run_in_new_process(measure_nodes, record_drive(world, seed, frame_count, image_size), is_compressed)


def record_drive(world: str, seed: int, frame_count: int, image_size: tuple[int, int]) -> RecordedDrive:
    """Render the drive that `measure_building_nodes` describes."""
    width, height = image_size
    config = create_building_config(seed)
    config = config.model_copy(update={"rate_hz": RATE_HZ, "image_width": width, "image_height": height})
    with Simulator(load_scene(world), config) as simulator:
        drive = RecordedDrive(simulator.camera, [], [])
        for _ in islice(drive_route(simulator, create_route_driver(simulator)), frame_count):
            drive.jpeg_images.append(cv2.imencode(".jpg", simulator.picture().image[..., ::-1])[1].tobytes())
            drive.odometry.append(simulator.cart.odometer.T_odom_base)
    return drive


def measure_nodes(drive: RecordedDrive, is_compressed: bool) -> dict[str, float]:
    """Start the nodes and return their metrics for `drive`, which is published as JPEG if `is_compressed`.

    This changes the process's DDS environment, so call it in a new process.
    """
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"  # `connect_client` then selects a loopback profile.
    namespace = f"stitch_bench_{os.getpid()}"
    image_topic = topics.make_image_topic(topics.IMAGE.name + ("/compressed" if is_compressed else ""))
    with TemporaryDirectory() as temp_directory:
        (library := Path(temp_directory, "models")).mkdir()
        node_specs = build_robot_node_specs(
            None,
            library=str(library),
            map_file=f"{temp_directory}/map",
            image_topic=image_topic.name,
            camera_height_m=drive.camera.mount.height_m,
        )
        with (
            Supervisor(node_specs, namespace, Path(temp_directory)) as supervisor,
            connect_client(namespace, topics.POSE) as client,
        ):
            latencies_ms = _DrivePublisher(client, drive, image_topic).measure_latencies_ms()
            memory_mb = {name: _read_pss_mb(child.pid) for name, child in supervisor.children.items()}
    median_ms, p95_ms, p99_ms = np.quantile(latencies_ms, [0.5, 0.95, 0.99], method="nearest")
    print(
        f"image to pose: median {median_ms:.1f} ms, 95th percentile {p95_ms:.1f} ms, "
        f"{np.isinf(latencies_ms).sum()} of {len(latencies_ms)} frames dropped; "
        + ", ".join(f"{name} {size_mb:.0f} MB" for name, size_mb in memory_mb.items()),
        file=sys.stderr,
    )
    return {"latency_p99_ms": float(p99_ms), "robot_memory_mb": sum(memory_mb.values())}


class _DrivePublisher:
    """Publishes `drive` with `client` as a robot's drivers would, with the images on `image_topic`."""

    def __init__(self, client: Client, drive: RecordedDrive, image_topic: topics.Topic) -> None:
        self._client, self._drive, self._is_raw = client, drive, image_topic.message_type is Image
        self._odometry_publisher, self._info_publisher, self._image_publisher = map(
            client.advertise, (topics.ODOM, topics.CAMERA_INFO, image_topic)
        )
        self._pose_times_s: dict[int, float] = {}  # By the frame's stamp.
        client.subscribe(
            topics.POSE._replace(subscriber_qos=topics.RELIABLE),
            lambda pose: self._pose_times_s.setdefault(stamp_to_ns(pose.header.stamp), time.monotonic()),
        )
        if HAS_TF:
            mount = mount_to_msg(make_header(0, "base_link"), "camera", drive.camera.mount)
            client.advertise(TF_STATIC._replace(name="tf_static")).publish(TF_STATIC.message_type(transforms=[mount]))

    def measure_latencies_ms(self) -> list[float]:
        """Return the time from publishing each image to receiving its pose, which is infinite if none is received."""
        for _ in range(MAX_WARM_UP_FRAME_COUNT):
            if len(self._pose_times_s) < WARM_UP_POSE_COUNT:
                self._publish_frame(0)
        image_times_s = dict(map(self._publish_frame, range(len(self._drive.odometry))))
        self._client.spin_for(LAST_POSE_TIMEOUT_S)
        return [1000 * (self._pose_times_s.get(key, np.inf) - time_s) for key, time_s in image_times_s.items()]

    def _publish_frame(self, index: int) -> tuple[int, float]:
        """Publish frame `index` and spin for one period. Return its stamp and the monotonic time of publication."""
        deadline_s, stamp_ns = time.monotonic() + 1 / RATE_HZ, time.time_ns()
        header, pose = make_header(stamp_ns, "camera"), self._drive.odometry[index]
        self._odometry_publisher.publish(odometry_to_msg(make_header(stamp_ns, "odom"), "base_link", pose, Velocity()))
        self._info_publisher.publish(camera_info_to_msg(header, self._drive.camera))
        image = self._build_image(header, index)
        publication_time_s = time.monotonic()
        self._image_publisher.publish(image)
        self._client.spin_for(deadline_s - time.monotonic())
        return stamp_ns, publication_time_s

    def _build_image(self, header: Header, index: int) -> Image | CompressedImage:
        image = CompressedImage(header=header, format="jpeg", data=array("B", self._drive.jpeg_images[index]))
        return image_to_msg(header, image_from_msg(image)) if self._is_raw else image


def _read_pss_mb(pid: int) -> float:
    """Return the proportional set size of process `pid`."""
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("Pss:")) * 1024 / 1e6
