"""Malformed messages on every subscription of the four nodes."""

import json
from array import array
from copy import deepcopy

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticStatus, KeyValue
from geometry_msgs.msg import PolygonStamped, PoseStamped, PoseWithCovarianceStamped, Twist, Vector3
from nav_msgs.msg import OccupancyGrid, Odometry
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import CameraInfo, Image, LaserScan, PointCloud2
from std_msgs.msg import Header, String
from system_fixture import CMD_VEL, start_nodes_in_process

from stitch_ros.geometry.camera import Mount
from stitch_ros.geometry.grid import Grid
from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.keypoints import DESCRIPTOR_SIZE, Keypoints
from stitch_ros.planning.status import TaskPhase
from stitch_ros.ros import planner_topics, topics
from stitch_ros.ros.conversions.geometry import make_header, pose_to_msg, pose_with_covariance_to_msg
from stitch_ros.ros.conversions.keypoints import KEYPOINTS_LAYOUT, keypoints_to_msg, points_to_msg
from stitch_ros.ros.conversions.navigation import bounds_to_msg, grid_to_msg
from stitch_ros.ros.conversions.point_clouds import LATENTS_LAYOUT, OBJECTS_LAYOUT
from stitch_ros.ros.conversions.status import goal_status_from_msg
from stitch_ros.ros.launching.processes import STANDALONE_PARAMETERS
from stitch_ros.ros.nodes.encoder import EncoderNode
from stitch_ros.ros.nodes.planner import PlannerNode
from stitch_ros.ros.nodes.simulator import SimulatorNode
from stitch_ros.ros.nodes.stitcher import StitcherNode
from stitch_ros.ros.simulated_robots import RobotInterface
from stitch_ros.ros.transforms import HAS_TF, TF, mount_to_msg
from stitch_ros.sensors.messages import pose_from_msg

pytestmark = pytest.mark.skipif(not HAS_TF, reason="tf2_msgs is not installed")


def corrupt_cloud(cloud, layout, field_name, value):
    points = layout.from_msg(cloud).copy()
    points[field_name] = value
    return layout.to_msg(cloud.header, points)


def corrupt_status(status, key, value):
    status = deepcopy(status)
    status.values = [KeyValue(key=key, value=value) if pair.key == key else pair for pair in status.values]
    return status


def build_malformed_messages(recorder):
    """Return lists of malformed messages by type. Most are valid messages from `recorder` with one field changed."""
    kinds, latents, objects, state = map(
        recorder.get_latest, (topics.KINDS, topics.LATENTS, topics.OBJECTS, topics.STATE)
    )
    object_class = json.loads(kinds.data)[0]
    class_changes = [{"footprint": []}, {"range_m": [2, 1]}, {"symmetry": -1}, {"name": 5}]
    latent_changes = [("z0", np.nan), ("cov00", -1), ("verdict", 99), ("symmetry", -2), ("floor_range_m", np.nan)]
    keypoints = keypoints_to_msg(
        latents.header, Keypoints(np.zeros((1, 2)), np.full(1, 0.01), np.zeros((1, DESCRIPTOR_SIZE), np.uint8))
    )
    nan_pose = pose_to_msg(SE2(np.nan))
    odometry, zero_quaternion_odometry = Odometry(header=latents.header), Odometry(header=latents.header)
    odometry.pose.pose, zero_quaternion_odometry.pose.pose.orientation.w = nan_pose, 0.0
    truncated_grid = grid_to_msg(Header(), Grid(np.zeros((2, 2), np.int8), np.zeros(2, int)))
    truncated_grid.info.width = 3
    nan_mount = mount_to_msg(make_header(0, "base_link"), RobotInterface().camera_frame_id, Mount())
    nan_mount.transform.rotation.w = np.nan
    return {
        String: [
            *(String(data=text) for text in ("", "{}", "[1]", "[" * 5000, json.dumps([object_class] * 2))),
            *(String(data=json.dumps([object_class | change])) for change in class_changes),
        ],
        DiagnosticStatus: [
            DiagnosticStatus(),
            DiagnosticStatus(message="unknown", values=state.values),
            corrupt_status(state, "stamp_ns", "now"),
            corrupt_status(state, "map_to_odom", "1 nan"),
        ],
        PointCloud2: [
            PointCloud2(header=latents.header),
            PointCloud2(header=latents.header, fields=latents.fields, width=2, data=array("B", b"abc")),
            *(corrupt_cloud(latents, LATENTS_LAYOUT, *change) for change in latent_changes),
            *(corrupt_cloud(keypoints, KEYPOINTS_LAYOUT, name, np.nan) for name in ("x", "sigma", "brightness")),
            PointCloud2(header=latents.header, fields=latents.fields, row_step=3, data=array("B", b"abc")),
            points_to_msg(latents.header, np.full((1, 3), np.nan)),
            *(corrupt_cloud(objects, OBJECTS_LAYOUT, name, np.nan) for name in ("x", "radius_m")),
        ],
        Image: [Image(), Image(encoding="rgb8", width=4, height=4, step=12), Image(encoding="32FC1")],
        CameraInfo: [CameraInfo(), CameraInfo(width=320, height=240, k=[np.nan] * 9)],
        Odometry: [odometry, zero_quaternion_odometry, Odometry()],
        LaserScan: [
            LaserScan(),
            LaserScan(header=latents.header, ranges=[1.0, 1.0], angle_increment=np.nan, range_max=5.0),
            LaserScan(header=latents.header, ranges=[1.0, 1.0], angle_increment=0.1, range_max=np.inf),
        ],
        OccupancyGrid: [OccupancyGrid(), truncated_grid],
        PolygonStamped: [PolygonStamped(), bounds_to_msg(Header(), [0.0, 0.0, np.inf, 1.0])],
        PoseStamped: [PoseStamped(pose=nan_pose), PoseStamped(header=Header(frame_id="unknown"))],
        PoseWithCovarianceStamped: [
            pose_with_covariance_to_msg(Header(), SE2(np.nan), np.eye(3)),
            pose_with_covariance_to_msg(Header(), SE2(1.0), -np.eye(3)),
        ],
        Twist: [Twist(linear=Vector3(x=np.nan)), Twist(angular=Vector3(z=np.inf))],
        Header: [Header()],
        TF.message_type: [TF.message_type(), TF.message_type(transforms=[nan_mount])],
        Clock: [],  # rclpy's own subscription.
    }


@pytest.fixture(scope="module")
def system(tmp_path_factory):
    directory = tmp_path_factory.mktemp("malformed")
    parameters = STANDALONE_PARAMETERS | {"use_sim_time": True, "lockstep": True, "realtime": False, "out": directory}
    with start_nodes_in_process([SimulatorNode, EncoderNode, StitcherNode, PlannerNode], **parameters) as system:
        recorder, _ = system
        recorder.subscribe(
            topics.KINDS, topics.LATENTS, topics.OBJECTS, topics.STATE, topics.POSE, planner_topics.GOAL_STATUS
        )
        while recorder.get_latest(topics.OBJECTS).width < 3:  # Mapping needs several distinct views.
            recorder.publish(CMD_VEL, Twist(linear=Vector3(y=0.2)))
            assert recorder.wait_for_next(topics.POSE).pose.pose.position.y < 1
        recorder.publish(CMD_VEL, Twist())
        recorder.wait_for_next(topics.POSE, 10)
        yield system


def test_malformed_message_is_rejected_by_validation_and_leaves_no_state(system, monkeypatch):
    recorder, nodes = system
    messages_by_type, errors = build_malformed_messages(recorder), []
    expected_pose = pose_from_msg(recorder.get_latest(topics.POSE).pose.pose)
    for node in nodes:
        monkeypatch.setattr(node, "report_error", lambda *description: errors.append(" ".join(description)))
    # The callbacks are called directly, because a subscription of depth 1 could drop the message under test.
    for subscription in [subscription for node in nodes for subscription in node.subscriptions]:
        for message in messages_by_type[subscription.msg_type]:
            subscription.callback(deepcopy(message))
        recorder.wait_for_next(topics.POSE)
    assert [error for error in errors if ": unexpected " in error] == []
    assert {error.partition(":")[0] for error in errors} >= {"kinds", "state", "latents", "odom", "objects", "cmd_vel"}
    assert (
        recorder.wait_for_next(topics.OBJECTS, 3).width == 3 and recorder.get_latest(topics.STATE).message == "tracking"
    )
    assert pose_from_msg(recorder.get_latest(topics.POSE).pose.pose).distance_to(expected_pose) < 0.01

    def get_phase():
        goal_ns, status = goal_status_from_msg(recorder.get_latest(planner_topics.GOAL_STATUS))
        return status.phase if goal_ns == 7 else TaskPhase.WAITING

    recorder.publish(planner_topics.GOAL_POSE, PoseStamped(header=make_header(7, "map"), pose=pose_to_msg(SE2(0.1))))
    recorder.wait_until(lambda: not get_phase().is_active, "the task to end")
    assert get_phase() is TaskPhase.REACHED


def test_malformed_message_is_reported_on_diagnostics(system):
    recorder, _ = system
    recorder.client.advertise(topics.KINDS).publish(String(data="not JSON"))
    recorder.wait_for_diagnostic("stitcher", "kinds: invalid list of object classes")
    class_indices = OBJECTS_LAYOUT.from_msg(recorder.wait_for_next(topics.OBJECTS, 2))["kind"]
    assert len(class_indices) == 3 and class_indices.min() >= 0


def test_unexpected_exception_costs_only_its_message(system, monkeypatch):
    recorder, _ = system
    topic, reciprocals, errors = topics.CONTACTS._replace(name="numbers", qos=topics.RELIABLE), [], []
    monkeypatch.setattr(recorder.client, "report_error", lambda description, details: errors.append(description))
    recorder.client.subscribe(topic, lambda message: reciprocals.append(1 / message.data))
    for number in (0, 2):
        recorder.publish(topic, topic.message_type(data=number))
    recorder.wait_until(lambda: reciprocals, "the second message")
    assert reciprocals == [0.5] and errors == ["numbers: unexpected ZeroDivisionError: division by zero"]


def test_unexpected_exception_costs_only_its_service_request(system, monkeypatch):
    recorder, (node, *_) = system
    monkeypatch.setattr(node, "report_error", lambda description, details: None)
    divisors = iter([0, 2])
    node.add_service("divide", lambda _: str(1 / next(divisors)))
    responses = [recorder.client.call_service("divide") for _ in range(2)]
    assert [response.success for response in responses] == [False, True] and "ZeroDivisionError" in responses[0].message
