"""The parameters and messages that `stitch doctor` collects from the ROS graph. Nothing is published."""

import time
from collections import defaultdict, deque
from functools import partial
from pathlib import Path

from stitch_ros.config import Settings
from stitch_ros.ros import topics
from stitch_ros.ros.launching.processes import build_robot_node_specs
from stitch_ros.ros.parameter_registry import validate_parameters
from stitch_ros.ros.parameters import EncoderParameters, StitcherParameters
from stitch_ros.ros.planner_parameters import PlannerParameters
from stitch_ros.ros.sensor_subscriber import SensorSubscriber
from stitch_ros.ros.tools.client import Client
from stitch_ros.ros.transforms import HAS_TF, TF, TF_STATIC
from stitch_ros.sensors.messages import Message
from stitch_ros.sensors.transform_buffer import TransformBuffer

SAMPLE_DURATION_S = 3.0
IMAGE_BUFFER_SIZE = 3


class GraphSample:
    """Records the inputs and outputs of the system in the namespace of `client`, for SAMPLE_DURATION_S.

    A running node supplies its own parameters, and `params_file` supplies those of the others.
    """

    def __init__(self, client: Client, params_file: Path | None) -> None:
        self.client = client
        self._file_values = dict(build_robot_node_specs(params_file, client.get_namespace()))
        self.encoder_config = self._load_parameters("encoder", EncoderParameters)
        self.stitcher_config = self._load_parameters("stitcher", StitcherParameters)
        self.planner_config = self._load_parameters("planner", PlannerParameters)
        client.topic_prefix = self.stitcher_config.topic_prefix
        self.image_topic = topics.make_image_topic(self.encoder_config.image_topic)
        self.info_topic = topics.CAMERA_INFO._replace(name=self.encoder_config.info_topic)
        self.odometry_topic = topics.ODOM._replace(name=self.stitcher_config.odom_topic)
        self.transforms = TransformBuffer("TF")
        self._messages: dict[str, deque[Message]] = defaultdict(deque)
        self._messages[self.image_topic.name] = deque(maxlen=IMAGE_BUFFER_SIZE)
        self._arrival_times_s: dict[str, list[float]] = defaultdict(list)
        self._record_topics()

    def get_messages(self, topic: topics.Topic) -> deque[Message]:
        """Return the messages of `topic`, oldest first. Only the last IMAGE_BUFFER_SIZE images are retained."""
        return self._messages[topic.name]

    def get_arrival_times(self, topic: topics.Topic) -> list[float]:
        """Return the `time.monotonic()` at which each message of `topic` arrived."""
        return self._arrival_times_s[topic.name]

    def _load_parameters[Parameters: Settings](self, node_name: str, parameters_type: type[Parameters]) -> Parameters:
        if self.client.has_node(node_name):
            return self.client.fetch_parameters(node_name, parameters_type)
        return validate_parameters(parameters_type, self._file_values[node_name], node_name)

    def _record_topics(self) -> None:
        client = self.client
        for topic in (self.odometry_topic, topics.POSE):
            client.subscribe(topic, partial(self._record_message, topic))
        for topic in (self.image_topic, self.info_topic):
            SensorSubscriber(client, topic, partial(self._record_message, topic))
        clock_topic = topics.CLOCK._replace(subscriber_qos=topics.make_sensor_qos(1))
        for topic in (topics.DIAGNOSTICS, clock_topic, *((TF, TF_STATIC) if HAS_TF else ())):
            client.subscribe_global(topic, partial(self._record_message, topic))
        client.spin_for(SAMPLE_DURATION_S)
        for message in (*self.get_messages(TF), *self.get_messages(TF_STATIC)):
            self.transforms.add_transforms(message)

    def _record_message(self, topic: topics.Topic, message: Message) -> None:
        self._arrival_times_s[topic.name].append(time.monotonic())
        self._messages[topic.name].append(message)
