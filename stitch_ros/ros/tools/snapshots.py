"""Receives the live camera image as a snapshot."""

from collections import deque

from sensor_msgs.msg import CompressedImage, Image

from stitch_ros.errors import InputError
from stitch_ros.geometry.camera import Camera, Mount
from stitch_ros.ros import topics
from stitch_ros.ros.conversions.goals import stored_pose_from_json
from stitch_ros.ros.parameters import EncoderParameters
from stitch_ros.ros.sensor_subscriber import SensorSubscriber
from stitch_ros.ros.tools.client import Client
from stitch_ros.sensors.camera_info import camera_from_msg, is_rectified_topic
from stitch_ros.sensors.images import image_from_msg, mask_from_msg
from stitch_ros.sensors.snapshot import Snapshot
from stitch_ros.sensors.time_synchronizer import TimeSynchronizer


def capture_goal_snapshot(client: Client) -> Snapshot:
    """Return the live image of the system of `client`, with its pose. Raise InputError if it cannot serve as a goal."""
    snapshot = receive_snapshot(client)
    response = client.call_service(client.add_prefix("goal/check_view"))
    if not response.success:
        raise InputError(response.message)
    return snapshot._replace(stored_pose=stored_pose_from_json(response.message))


def receive_snapshot(client: Client) -> Snapshot:
    """Return the next valid input image of the encoder in the namespace of `client`."""
    config = client.fetch_parameters("encoder", EncoderParameters)
    camera, image_topic = _receive_camera(client, config), topics.make_image_topic(config.image_topic)
    has_masks, synchronizer = client.has_publisher(config.mask_topic), TimeSynchronizer()
    snapshots: deque[Snapshot] = deque(maxlen=1)

    def add_snapshot(image_message: Image | CompressedImage, mask_message: Image | None = None) -> None:
        image, mask = image_from_msg(image_message), None if mask_message is None else mask_from_msg(mask_message)
        camera.make_upright(image, mask)  # Validates both sizes, as the encoder will.
        snapshots.append(Snapshot(image, mask, camera))

    def add_to_pair(input_index: int, message: Image | CompressedImage) -> None:
        if pair := synchronizer.add_message(input_index, message):
            add_snapshot(*pair)

    if has_masks:
        SensorSubscriber(client, image_topic, lambda message: add_to_pair(0, message))
        SensorSubscriber(client, topics.MASK._replace(name=config.mask_topic), lambda message: add_to_pair(1, message))
    else:
        SensorSubscriber(client, image_topic, add_snapshot)
    client.wait_until(lambda: snapshots, client.resolve_name(image_topic.name))
    return snapshots[0]


def _receive_camera(client: Client, config: EncoderParameters) -> Camera:
    """Return the live camera's intrinsics, with a default mount."""
    cameras: deque[Camera] = deque(maxlen=1)
    is_rectified = is_rectified_topic(config.image_topic)
    info_topic = topics.CAMERA_INFO._replace(name=config.info_topic)
    SensorSubscriber(client, info_topic, lambda info: cameras.append(camera_from_msg(info, Mount(), is_rectified)))
    client.wait_until(lambda: cameras, client.resolve_name(config.info_topic))
    return cameras[0]
