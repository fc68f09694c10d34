"""The four node processes in one explored scene, tested through their topics, services and commands."""

import numpy as np
import pytest
from geometry_msgs.msg import Twist, Vector3
from rclpy.context import Context
from rviz_fixture import assert_rviz_config_matches_graph
from std_srvs.srv import SetBool
from system_fixture import CMD_VEL, launch_system, run_cli

from stitch_ros.geometry.representation import from_latent
from stitch_ros.geometry.se2 import SE2
from stitch_ros.planning.status import TaskPhase
from stitch_ros.ros import planner_topics, topics
from stitch_ros.ros.conversions.geometry import make_header, pose_with_covariance_to_msg
from stitch_ros.ros.conversions.images import image_to_msg
from stitch_ros.ros.conversions.point_clouds import OBJECTS_LAYOUT
from stitch_ros.ros.launching.processes import ROBOT_NODES, build_demo_node_specs
from stitch_ros.ros.launching.rviz_config import build_rviz_config
from stitch_ros.ros.parameters import StitcherParameters
from stitch_ros.ros.tools.client import connect_client
from stitch_ros.ros.tools.graph_checks import check_graph
from stitch_ros.ros.tools.graph_sample import GraphSample
from stitch_ros.ros.transforms import HAS_TF, TF, planar_transform_to_msg
from stitch_ros.sensors.images import image_from_msg
from stitch_ros.sensors.messages import pose_from_msg
from stitch_ros.stitching.mapping.map_file import load_map

START_POSE, REAR_POSE = SE2(), SE2(3.2, 1.5, -2.4)


@pytest.fixture(scope="module")
def temp_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("nodes")


@pytest.fixture(scope="module")
def system(temp_directory):
    with launch_system(temp_directory) as system:
        assert system.wait_for_result().phase is TaskPhase.EXPLORED
        yield system
        assert system.get_latest(topics.CONTACTS).data == 0


def test_image_goals_from_clicked_poses_are_reached(system):
    system.subscribe(planner_topics.PLAN, planner_topics.VALUES_GOAL_ACTION)
    system.reach_image_goal(START_POSE)
    system.reach_image_goal(REAR_POSE)
    assert max(len(plan.poses) for plan in system.received[planner_topics.PLAN.name]) > 10
    actions = np.array([message.data for message in system.received[planner_topics.VALUES_GOAL_ACTION.name]])
    assert np.abs(actions).max() > 2 and np.abs(actions[-1]).max() < 0.02


def test_published_z_r_p_and_action_are_consistent(system):
    system.reach_image_goal(START_POSE)
    system.subscribe(topics.VALUES_Z, topics.VALUES_R, topics.VALUES_P, topics.VALUES_ACTION)

    def receive_labelled_values(topic):
        message = system.wait_for_next(topic)
        axes = message.layout.dim
        return dict(zip(axes[0].label.split(", "), np.reshape(message.data, [axis.size for axis in axes])))

    z, R, P = map(receive_labelled_values, (topics.VALUES_Z, topics.VALUES_R, topics.VALUES_P))
    assert set(z) == set(P) == {"chair", "watering_can", "toy_truck"}
    for pair, matrix in R.items():
        k, l = pair.split("<-")
        np.testing.assert_allclose(matrix @ z[l], z[k], atol=0.08)
        np.testing.assert_allclose(P[k] @ matrix, P[l], atol=1e-4)
    assert receive_labelled_values(topics.VALUES_ACTION) == {"dx": 0, "dy": 0, "dyaw": 0}


def test_landmarks_out_of_view_have_a_predicted_z(system):
    system.send_goal(SE2(yaw=3.0))
    assert system.wait_for_result().phase is TaskPhase.REACHED and system.get_latest(topics.STATE).message == "coasting"
    objects = OBJECTS_LAYOUT.from_msg(system.wait_for_next(topics.OBJECTS))
    assert len(objects) == 3
    for x, y, yaw, *z in objects[["x", "y", "yaw", "z0", "z1", "z2", "z3", "z4"]].tolist():
        assert (SE2(x, y, yaw) @ from_latent(np.array(z))).distance_to(system.ground_truth_pose) < 0.1
    system.subscribe(topics.IMAGINED)
    is_coloured = np.ptp(image_from_msg(system.wait_for_next(topics.IMAGINED)), axis=2) > 40
    assert [is_coloured[:80, left : left + 80].mean() > 0.05 for left in range(0, 320, 80)] == [True, True, True, False]


@pytest.mark.skipif(not HAS_TF, reason="tf2_msgs is not installed")
def test_map_to_odom_is_broadcast_while_no_landmark_is_in_view(system):
    system.send_goal(SE2(yaw=3.0))
    system.wait_for_result()
    system.subscribe(TF._replace(name="tf"))
    system.wait_for_next(TF._replace(name="tf"), 40)
    transforms = {
        stamped.child_frame_id: stamped.transform for message in system.received["tf"] for stamped in message.transforms
    }
    T_map_odom, T_odom_base = (
        SE2(
            transform.translation.x, transform.translation.y, 2 * np.arctan2(transform.rotation.z, transform.rotation.w)
        )
        for transform in (transforms["odom"], transforms["base_link"])
    )
    assert (T_map_odom @ T_odom_base).distance_to(pose_from_msg(system.get_latest(topics.POSE).pose.pose)) < 1e-6


def test_demo_topics_are_inside_its_namespace(system):
    client = system.client
    names = {  # The test's own client also subscribes to the global /diagnostics.
        name
        for name, _ in client.get_topic_names_and_types()
        for endpoint in client.get_publishers_info_by_topic(name) + client.get_subscriptions_info_by_topic(name)
        if endpoint.node_name != client.get_name()
    }
    assert {name for name in names if not name.startswith(f"/{system.namespace}/")} <= {"/rosout", "/parameter_events"}
    system.wait_until(lambda: len(system.diagnostics) == 4, "diagnostics from four nodes")


def test_every_rviz_display_matches_its_publisher(system, temp_directory):
    assert_rviz_config_matches_graph(build_rviz_config(build_demo_node_specs(None, temp_directory)), system.client)
    system.reach_image_goal(START_POSE)
    system.subscribe(topics.MARKERS, topics.OVERLAY)
    namespaces = {marker.ns for marker in system.wait_for_next(topics.MARKERS).markers}
    assert namespaces >= {"footprints", "frames", "names", "links", "track", "measured z", "predicted z"}
    assert system.wait_for_next(topics.OVERLAY).width == 320


def test_goto_returns_to_a_snapshot_after_teleoperation(system, tmp_path):
    system.reach_image_goal(START_POSE)
    snapshot_pose = system.ground_truth_pose
    assert run_cli("snapshot", tmp_path / "here.png").returncode == 0
    while system.ground_truth_pose.distance_to(snapshot_pose) < 0.5:
        system.publish(CMD_VEL, Twist(linear=Vector3(y=0.3)))
        system.wait_for_next(topics.GROUND_TRUTH)
    result = run_cli("goto", tmp_path / "here.png", "--namespace", system.namespace)
    assert result.returncode == 0 and "reached" in result.stdout
    system.wait_for_next(topics.GROUND_TRUTH, 20)
    assert system.ground_truth_pose.distance_to(snapshot_pose) < 0.03


def test_invalid_goals_are_refused(system):
    system.send_goal(SE2(yaw=3.1), topics.PICTURE_POSE)
    assert system.wait_for_result().phase is TaskPhase.REFUSED and "nothing recognised" in system.status.reason
    system.send_goal(SE2(), frame="moon")
    assert system.wait_for_result().phase is TaskPhase.REFUSED and "'moon'" in system.status.reason
    system.send_goal(SE2(np.nan))
    assert system.wait_for_result().phase is TaskPhase.REFUSED and "NaN" in system.status.reason
    system.publish(topics.GOAL_IMAGE, image_to_msg(make_header(5, ""), np.zeros((240, 320, 3), np.uint8)))
    system.wait_until(lambda: system.goal_ns == 5, "a response to an image without a mask")
    assert system.wait_for_result().phase is TaskPhase.REFUSED


def test_doctor_passes_and_detects_a_second_localiser(system):
    def run_doctor(has_second_localiser):
        with connect_client(system.namespace, topics.KINDS, context=Context()) as client:
            client.wait_until(lambda: all(map(client.has_node, ROBOT_NODES)), "the nodes", 90)
            if has_second_localiser:
                publisher = client.advertise(TF._replace(name="tf"))
                client.add_timer(0.01, lambda: publisher.publish(message))
            return [str(result) for result in check_graph(GraphSample(client, None))]

    message = TF.message_type(transforms=[planar_transform_to_msg(make_header(7, "map"), "odom", SE2())])
    output = "\n".join(run_doctor(False))
    assert "PROBLEM" not in output and "12 compatible models" in output and "only by the stitcher" in output
    assert any(line.startswith("PROBLEM") and "a second localiser" in line for line in run_doctor(True))


def test_initial_pose_is_applied_unless_it_contains_nan(system):
    system.send_goal(SE2(yaw=3.0))
    system.wait_for_result()
    for pose, expected in (
        (SE2(np.nan), system.ground_truth_pose),
        (SE2(0.3, 0.2, 3.0),) * 2,
        (system.ground_truth_pose,) * 2,
    ):
        system.publish(topics.INITIAL_POSE, pose_with_covariance_to_msg(make_header(0, "map"), pose, 0.01 * np.eye(3)))
        assert pose_from_msg(system.wait_for_next(topics.POSE, 10).pose.pose).distance_to(expected) < 0.1


def test_goal_can_be_cancelled(system):
    system.reach_image_goal(START_POSE)
    system.send_goal(REAR_POSE)
    system.wait_until(lambda: system.ground_truth_pose.length > 0.1, "the robot to start moving")
    assert system.client.call_service("goal/cancel").success
    assert system.wait_for_result().phase is TaskPhase.CANCELLED and system.get_latest(CMD_VEL) == Twist()
    assert not system.client.call_service("goal/cancel").success


def test_map_services_save_freeze_forget_clear_and_load(system, temp_directory):
    def call_map_service(service, *request):
        return system.client.call_service(f"map/{service}", *request)

    def get_landmark_count():
        return system.wait_for_next(topics.OBJECTS, 3).width

    system.reach_image_goal(START_POSE)
    assert (
        system.set_parameter("stitcher", "map_file", str(temp_directory / "copy.safetensors"))
        and call_map_service("save").success
    )
    assert len(load_map(temp_directory / "copy.safetensors").landmarks) == 3
    assert system.set_parameter("stitcher", "forget_object", "chair")
    assert call_map_service("freeze", SetBool.Request(data=True), SetBool).success
    assert "frozen" in call_map_service("forget").message and "frozen" in call_map_service("clear").message
    assert call_map_service("freeze", SetBool.Request(data=False), SetBool).success
    assert call_map_service("forget").success and get_landmark_count() == 2
    assert call_map_service("clear").success and get_landmark_count() == 0
    assert len(load_map(temp_directory / "copy.cleared-1.safetensors").landmarks) == 2
    assert system.set_parameter("stitcher", "map_file", str(temp_directory / "map.safetensors"))
    assert "not saving over" in call_map_service("save").message
    assert call_map_service("load").success and get_landmark_count() == 3
    system.reach_image_goal(REAR_POSE)


def test_nested_parameters_are_declared_read_only_by_dotted_name(system):
    config = system.client.fetch_parameters("stitcher", StitcherParameters)
    assert config.association == StitcherParameters().association and config.camera_roll_deg is None
    assert not system.set_parameter("stitcher", "association.min_view_count", 1)
    assert not system.set_parameter("stitcher", "lost_spread_m", 1.0)
