"""The demo's node processes, and a client that observes and commands them."""

import json
import math
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager

import rclpy
from geometry_msgs.msg import PoseStamped
from rcl_interfaces.srv import SetParameters
from rclpy.parameter import Parameter
from rclpy.signals import SignalHandlerOptions

from stitch_ros.geometry.se2 import SE2
from stitch_ros.planning.status import TaskPhase
from stitch_ros.ros import planner_topics, topics
from stitch_ros.ros.conversions.geometry import make_header, pose_to_msg
from stitch_ros.ros.conversions.status import goal_status_from_msg, key_values_from_msg
from stitch_ros.ros.launching.processes import DEMO_REMAPPINGS, build_demo_node_specs
from stitch_ros.ros.launching.supervisor import Supervisor
from stitch_ros.ros.tools.client import Client, connect_client
from stitch_ros.ros.transforms import TF
from stitch_ros.sensors.messages import pose_from_msg

TIMEOUT_S = 240
CMD_VEL = planner_topics.make_cmd_vel_topic(stamped=False)


def run_cli(*arguments, **options):
    command = [sys.executable, "-m", "stitch_ros", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=240, **options)


def get_planar_transform(stamped):
    translation, rotation = stamped.transform.translation, stamped.transform.rotation
    return SE2(translation.x, translation.y, 2 * math.atan2(rotation.z, rotation.w))


def has_exited(process):
    return process.poll() is not None


class TopicRecorder:
    """Records topics with `client`. A node survives an unexpected exception, so each wait also checks for those."""

    def __init__(self, client):
        self.client = client
        self.received = defaultdict(list)
        self.diagnostics = {}
        self.diagnostic_values = defaultdict(lambda: defaultdict(str))
        self._unexpected_errors = []
        self._publishers = {}
        client.subscribe_global(topics.DIAGNOSTICS, self._on_diagnostics)

    def _on_diagnostics(self, array):
        for status in array.status:
            node_name = status.name.rpartition("/")[2]
            self.diagnostics[node_name] = status.message
            self.diagnostic_values[node_name].update(key_values_from_msg(status))
            if ": unexpected " in status.message:
                self._unexpected_errors.append(status.message)

    def subscribe(self, *new_topics):
        for topic in new_topics:
            self.client.subscribe(topic, self.received[topic.name].append)

    def wait_until(self, predicate, description):
        is_satisfied = self.client.spin_until(lambda: self._unexpected_errors or predicate(), TIMEOUT_S)
        assert not self._unexpected_errors
        assert is_satisfied, f"timed out waiting for {description}; diagnostics: {self.diagnostics}"

    def wait_for_diagnostic(self, node_name, text):
        self.wait_until(lambda: text in self.diagnostics.get(node_name, ""), f"the {node_name} to report {text!r}")

    def get_latest(self, topic):
        self.wait_until(lambda: self.received[topic.name], topic.name)
        return self.received[topic.name][-1]

    def wait_for_next(self, topic, count=1):
        expected_count = len(self.received[topic.name]) + count
        self.wait_until(lambda: len(self.received[topic.name]) >= expected_count, topic.name)
        return self.received[topic.name][-1]

    def get_transforms(self, child_frame_id):
        """Return the received transforms to `child_frame_id`. The test must have subscribed to TF."""
        transforms = [stamped for message in self.received[TF.name] for stamped in message.transforms]
        return [stamped for stamped in transforms if stamped.child_frame_id == child_frame_id]

    def wait_for_transform(self, child_frame_id):
        self.received[TF.name].clear()
        self.wait_until(lambda: self.get_transforms(child_frame_id), f"a transform to {child_frame_id}")
        return self.get_transforms(child_frame_id)[-1]

    def publish(self, topic, message):
        if topic.name not in self._publishers:
            self._publishers[topic.name] = self.client.advertise(topic)
        self.wait_until(self._publishers[topic.name].get_subscription_count, f"a subscriber to {topic.name}")
        self._publishers[topic.name].publish(message)


class SystemFixture(TopicRecorder):
    def __init__(self, supervisor, client, namespace):
        super().__init__(client)
        self.supervisor, self.namespace = supervisor, namespace
        self.subscribe(planner_topics.GOAL_STATUS, topics.STATE, topics.POSE, topics.OBJECTS)
        self.subscribe(topics.GROUND_TRUTH, topics.CONTACTS, CMD_VEL._replace(qos=topics.RELIABLE))
        children = supervisor.children
        self.wait_until(lambda: self.received[topics.POSE.name] or any(map(has_exited, children.values())), "a pose")
        assert [name for name, child in children.items() if has_exited(child)] == []
        self.get_latest(topics.GROUND_TRUTH)

    @property
    def ground_truth_pose(self):
        return pose_from_msg(self.get_latest(topics.GROUND_TRUTH).pose.pose)

    @property
    def goal_ns(self):
        return goal_status_from_msg(self.get_latest(planner_topics.GOAL_STATUS))[0]

    @property
    def status(self):
        return goal_status_from_msg(self.get_latest(planner_topics.GOAL_STATUS))[1]

    @property
    def room(self):
        return key_values_from_msg(self.get_latest(topics.STATE))["room"]

    def send_goal(self, pose, topic=planner_topics.GOAL_POSE, frame="map"):
        previous_goal_ns = self.goal_ns
        self.publish(topic, PoseStamped(header=make_header(time.time_ns(), frame), pose=pose_to_msg(pose)))
        self.wait_until(lambda: self.goal_ns != previous_goal_ns, "the planner to accept the goal")

    def wait_for_result(self):
        self.wait_until(lambda: not self.status.phase.is_active, "the task to end")
        self.wait_for_next(topics.GROUND_TRUTH, 5)
        return self.status

    def reach_image_goal(self, pose):
        """Have the simulator send the image at `pose` as a goal, as a click in rviz does, and assert it is reached."""
        self.send_goal(pose, topics.PICTURE_POSE)
        assert self.wait_for_result().phase is TaskPhase.REACHED, self.status
        assert self.ground_truth_pose.distance_to(pose) < 0.05

    def set_parameter(self, node_name, name, value):
        request = SetParameters.Request(parameters=[Parameter(name, value=value).to_parameter_msg()])
        return self.client.call_service(f"{node_name}/set_parameters", request, SetParameters).results[0].successful


@contextmanager
def launch_system(temp_directory, **parameters):
    namespace = f"test_{time.time_ns()}"
    node_specs = build_demo_node_specs(None, temp_directory, **{"goals": 0, "realtime": False, **parameters})
    with (
        Supervisor(node_specs, namespace, temp_directory) as supervisor,
        connect_client(namespace, topics.POSE) as client,
    ):
        client.topic_prefix = dict(node_specs)["planner"]["topic_prefix"]
        yield SystemFixture(supervisor, client, namespace)


@contextmanager
def start_nodes_in_process(node_types, params_file=None, namespace=None, **parameters):
    """Yield a TopicRecorder and the nodes of `node_types`, which spin whenever its client does. No process starts."""
    namespace = f"test_{time.time_ns()}" if namespace is None else namespace
    remappings = [("__ns", f"/{namespace}"), *DEMO_REMAPPINGS]
    arguments = [word for name, value in remappings for word in ("-r", f"{name}:={value}")]
    # The demo's names and Twist commands, unless the simulator imitates a robot.
    parameters = (
        {"topic_prefix": ""} | ({} if "robot" in parameters else {"enable_stamped_cmd_vel": False}) | parameters
    )
    arguments += [
        word for name, value in parameters.items() for word in ("-p", f"{name}:={json.dumps(value, default=str)}")
    ]
    arguments += ["--params-file", str(params_file)] if params_file else []
    rclpy.init(args=["--ros-args", *arguments], signal_handler_options=SignalHandlerOptions.NO)
    with ExitStack() as stack:
        stack.callback(rclpy.shutdown)
        client = Client(namespace)
        client.topic_prefix = parameters["topic_prefix"]
        stack.callback(client.destroy_node)
        nodes = []
        for node_type in node_types:
            nodes.append(node := node_type())
            stack.callback(node.destroy_node)
            stack.callback(node.close)
            rclpy.get_global_executor().add_node(node)
        yield TopicRecorder(client), nodes
