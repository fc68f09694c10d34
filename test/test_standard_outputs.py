"""Detections, TF frames and the dock pose of a robot's nodes, and the simulator's TurtleBot 4, in this process."""

import numpy as np
import pytest
from geometry_msgs.msg import Twist, TwistStamped, Vector3
from rclpy.qos import ReliabilityPolicy
from system_fixture import get_planar_transform, start_nodes_in_process

from stitch_ros.geometry.se2 import SE2
from stitch_ros.ros import planner_topics, topics
from stitch_ros.ros.conversions.detections import DETECTIONS, HAS_VISION_MSGS
from stitch_ros.ros.launching.processes import build_node_environment
from stitch_ros.ros.nodes.encoder import EncoderNode
from stitch_ros.ros.nodes.planner import PlannerNode
from stitch_ros.ros.nodes.simulator import SimulatorNode
from stitch_ros.ros.nodes.stitcher import StitcherNode
from stitch_ros.ros.simulated_robots import ROBOT_INTERFACES
from stitch_ros.ros.transforms import HAS_TF, TF
from stitch_ros.sensors.messages import pose_from_msg
from stitch_ros.simulation.scene import load_scene

services = pytest.importorskip("stitch_interfaces.srv")
pytestmark = pytest.mark.skipif(not (HAS_TF and HAS_VISION_MSGS), reason="tf2_msgs or vision_msgs is not installed")

CMD_VEL = planner_topics.make_cmd_vel_topic(stamped=True)
DOCK_NAME = "Küche/充电 1"
POSES_BY_NAME = {placement.class_name: placement.pose for placement in load_scene("three").objects}
PARAMETERS = {"topic_prefix": "stitch", "enable_stamped_cmd_vel": True, "driver": "alone", "dock_place": DOCK_NAME}


def drive_until(recorder, velocity, predicate):
    while not predicate():
        recorder.publish(CMD_VEL, TwistStamped(twist=Twist(linear=velocity)))
        recorder.wait_for_next(topics.GROUND_TRUTH)
    recorder.publish(CMD_VEL, TwistStamped())
    recorder.wait_for_next(topics.GROUND_TRUTH, 10)


def get_true_pose(recorder):
    return pose_from_msg(recorder.get_latest(topics.GROUND_TRUTH).pose.pose)


def get_odometry_origin(recorder):
    """Return T_world_odom, while the robot stands still."""
    return get_true_pose(recorder) @ pose_from_msg(recorder.get_latest(topics.ODOM).pose.pose).inverse()


class TestRobotOutputs:
    @pytest.fixture(scope="class")
    @classmethod
    def recorder(cls):
        node_types = [SimulatorNode, EncoderNode, StitcherNode, PlannerNode]
        parameters = PARAMETERS | {"use_sim_time": True, "lockstep": True, "realtime": False}
        with start_nodes_in_process(node_types, **parameters) as (recorder, _):
            recorder.client.topic_prefix = "stitch"
            recorder.subscribe(topics.OBJECTS, topics.GROUND_TRUTH, topics.ODOM, TF)
            drive_until(recorder, Vector3(y=0.2), lambda: recorder.get_latest(topics.OBJECTS).width == 3)
            yield recorder

    def test_detections_have_names_poses_covariances_and_boxes(self, recorder):
        recorder.subscribe(DETECTIONS)
        message = recorder.get_latest(DETECTIONS)
        assert message.header.frame_id == "base_link"
        assert {item.results[0].hypothesis.class_id for item in message.detections} == set(POSES_BY_NAME)
        for detection in message.detections:
            (result,), box = detection.results, detection.bbox
            pose = pose_from_msg(result.pose.pose)
            assert (get_true_pose(recorder) @ pose).distance_to(POSES_BY_NAME[result.hypothesis.class_id]) < 0.1
            assert 0.5 <= result.hypothesis.score <= 1
            assert 1e-7 < result.pose.covariance[0] < 0.01 and 0 < result.pose.covariance[35] < 0.1
            assert pose_from_msg(box.center).distance_to(pose) < 0.2 and box.center.position.z == box.size.z / 2
            assert max(box.size.x, box.size.y, box.size.z) == pytest.approx(0.5, abs=0.1)

    def test_map_and_objects_are_connected_to_the_odometry_frame(self, recorder):
        map_transform = recorder.wait_for_transform("stitch_map")
        assert map_transform.header.frame_id == "odom"
        assert (get_odometry_origin(recorder) @ get_planar_transform(map_transform)).length < 0.05
        for name, pose in POSES_BY_NAME.items():
            transform = recorder.wait_for_transform(f"stitch/{name}")
            assert transform.header.frame_id == "stitch_map" and get_planar_transform(transform).distance_to(pose) < 0.1
        assert not recorder.get_transforms("odom")

    def test_objects_are_listed_and_can_be_fixed(self, recorder):
        request = services.SetObjectFixed.Request(name="chair", fixed=True)
        assert recorder.client.call_service("stitch/objects/set_fixed", request, services.SetObjectFixed).success
        objects = recorder.client.call_service("stitch/objects/list", None, services.ListObjects).objects
        assert {item.name: item.fixed for item in objects} == {name: name == "chair" for name in POSES_BY_NAME}

    def test_saved_place_has_a_frame_and_serves_as_the_dock(self, recorder):
        def save_place(**fields):
            request = services.SavePlace.Request(name=DOCK_NAME, **fields)
            return recorder.client.call_service("stitch/place/save", request, services.SavePlace)

        recorder.subscribe(topics.DETECTED_DOCK_POSE)
        recorder.wait_for_diagnostic("stitcher", "no place")
        T_world_dock = get_true_pose(recorder)
        assert save_place().success and "exists already" in save_place().message and save_place(overwrite=True).success
        drive_until(recorder, Vector3(x=-0.3), lambda: get_true_pose(recorder).distance_to(T_world_dock) > 0.3)
        dock = recorder.wait_for_next(topics.DETECTED_DOCK_POSE)
        assert dock.header.frame_id == "odom"
        assert (get_odometry_origin(recorder) @ pose_from_msg(dock.pose)).distance_to(T_world_dock) < 0.05
        assert get_planar_transform(recorder.wait_for_transform(f"stitch/{DOCK_NAME}")).distance_to(T_world_dock) < 0.05
        recorder.subscribe(topics.MARKERS)
        markers = {marker.ns: marker for marker in recorder.wait_for_next(topics.MARKERS, 2).markers}
        assert markers["place names"].text == DOCK_NAME
        assert pose_from_msg(markers["places"].pose).distance_to(T_world_dock) < 0.05
        (place,) = recorder.client.call_service("stitch/place/list", None, services.ListPlaces).places
        assert place.name == DOCK_NAME
        request = services.RemovePlace.Request(name=DOCK_NAME)
        assert recorder.client.call_service("stitch/place/remove", request, services.RemovePlace).success
        assert not recorder.client.call_service("stitch/place/list", None, services.ListPlaces).places


def test_simulator_imitates_a_turtlebot4():
    robot = ROBOT_INTERFACES["turtlebot4"]
    with start_nodes_in_process([SimulatorNode], robot="turtlebot4") as (recorder, _):
        recorder.subscribe(robot.camera_info, robot.odometry, topics.SCAN, topics.GROUND_TRUTH)
        info, scan = recorder.get_latest(robot.camera_info), recorder.get_latest(topics.SCAN)
        assert (info.header.frame_id, info.width, info.height) == ("oakd_rgb_camera_optical_frame", 250, 250)
        assert info.k[0] == pytest.approx(200, abs=3) and scan.header.frame_id == "rplidar_link"
        angles = scan.angle_min + scan.angle_increment * np.flatnonzero(np.isfinite(scan.ranges))
        assert len(angles) and (np.sin(angles) < 0).all()  # The objects are ahead, which is the laser's -y.
        (publisher,) = recorder.client.get_publishers_info_by_topic("odom")
        assert publisher.qos_profile.reliability == ReliabilityPolicy.BEST_EFFORT
        drive_until(recorder, Vector3(x=-0.3), lambda: get_true_pose(recorder).x < -0.1)
        commands = iter(range(10))
        drive_until(recorder, Vector3(x=-0.3), lambda: next(commands, None) is None)
        assert get_true_pose(recorder).distance_to(SE2(-0.15)) < 0.03


def test_loopback_replaces_zenoh_which_ignores_the_discovery_range(monkeypatch):
    monkeypatch.setenv("RMW_IMPLEMENTATION", "rmw_zenoh_cpp")
    assert build_node_environment(loopback=True)["RMW_IMPLEMENTATION"] == "rmw_fastrtps_cpp"
    assert "RMW_IMPLEMENTATION" not in build_node_environment(loopback=False)
