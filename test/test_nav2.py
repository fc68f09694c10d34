"""The planner node with its robot defaults, beside a stand-in for Nav2."""

import pytest
from geometry_msgs.msg import PoseStamped
from nav2_msgs.action import NavigateToPose
from planner_node_fixture import PLACES, T_NAV2_MAP, start_planner, wait_until
from rclpy.action import ActionClient

from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.estimate import EstimateState
from stitch_ros.planning.status import TaskCause, TaskPhase
from stitch_ros.ros import nav2_client
from stitch_ros.ros.conversions.geometry import pose_to_msg
from stitch_ros.sensors.messages import pose_from_msg

GOAL = SE2(0.3, -0.5, 0.2)


@pytest.fixture
def robot():
    with start_planner() as robot:
        yield robot


def start_held_goal(robot):
    robot.nav2.is_driving = False
    robot.send_pose_goal(GOAL)
    wait_until(lambda: robot.nav2.navigator.current)
    return robot.nav2.navigator


def test_goal_is_transformed_into_the_frame_of_nav2_and_no_name_of_nav2_is_used(robot):
    robot.send_pose_goal(GOAL)
    assert robot.wait_for_result().phase is TaskPhase.ARRIVED and not robot.commands
    (request,) = robot.nav2.navigator.requests
    assert request.pose.header.frame_id == "map"
    assert pose_from_msg(request.pose.pose).distance_to(T_NAV2_MAP @ GOAL) < 1e-6
    names = [name for name, _ in robot.get_publisher_names_and_types_by_node("planner", robot.get_namespace())]
    foreign_names = {name for name in names if not name.startswith(f"/{robot.namespace}/stitch/")}
    assert foreign_names <= {"/diagnostics", "/rosout", "/parameter_events"}


def test_error_code_without_a_message_is_described(robot):
    robot.nav2.error_code = 206
    robot.send_pose_goal(GOAL)
    status = robot.wait_for_result()
    assert (status.phase, status.cause) == (TaskPhase.FAILED, TaskCause.NAVIGATOR_FAILED)
    assert "206 of its planner: the goal is in an occupied cell" in status.reason


def test_goal_is_resent_until_nav2_is_active(robot):
    robot.nav2.navigator.is_active = False
    robot.send_pose_goal(GOAL)
    wait_until(lambda: robot.nav2.navigator.rejection_count >= 2 and "not active" in robot.status.reason)
    robot.nav2.navigator.is_active = True
    assert robot.wait_for_result().phase is TaskPhase.ARRIVED


def test_new_goal_preempts_the_previous_one_without_a_cancellation(robot, monkeypatch):
    monkeypatch.setattr(nav2_client, "PREEMPTION_TIMEOUT_S", 1e3)
    navigator = start_held_goal(robot)
    robot.send_pose_goal(PLACES["near"])
    wait_until(lambda: navigator.results)
    robot.nav2.is_driving = True
    assert robot.wait_for_result().phase is TaskPhase.ARRIVED and navigator.results == ["abort", "succeed"]


def test_goal_is_resumed_only_after_nav2_has_finished_cancelling(robot, monkeypatch):
    monkeypatch.setattr(nav2_client, "CANCELLATION_TIMEOUT_S", 1e3)
    navigator = start_held_goal(robot)
    navigator.is_halt_blocked, robot.state = True, EstimateState.LOST
    wait_until(lambda: navigator.is_halting)
    robot.state = EstimateState.TRACKING
    robot.wait_for_frames(20)
    assert len(navigator.requests) == 1
    navigator.is_halt_blocked, robot.nav2.is_driving = False, True
    assert robot.wait_for_result().phase is TaskPhase.ARRIVED and navigator.results == ["canceled", "succeed"]


def test_nav2_rotates_a_lost_robot_until_it_is_localised(robot):
    wait_until(lambda: robot.count_clients("spin/_action/send_goal"))
    robot.state = EstimateState.LOST
    robot.wait_for_frames(3)
    robot.send_pose_goal(GOAL)
    wait_until(lambda: abs(robot.pose.yaw) > 1)
    robot.state = EstimateState.TRACKING
    assert robot.wait_for_result().phase is TaskPhase.ARRIVED and robot.nav2.spin.results == ["canceled"]


@pytest.mark.parametrize("state", [EstimateState.LOST, EstimateState.AMBIGUOUS])
def test_goal_of_another_client_is_cancelled_when_the_localiser_withholds_its_transform(state):
    with start_planner(global_frame_id="map") as robot:
        robot.nav2.is_driving = False
        other_client = ActionClient(robot, NavigateToPose, "navigate_to_pose")
        wait_until(other_client.server_is_ready)
        other_client.send_goal_async(NavigateToPose.Goal(pose=PoseStamped(pose=pose_to_msg(GOAL))))
        wait_until(lambda: robot.nav2.navigator.current)
        robot.state = state
        wait_until(lambda: robot.nav2.navigator.results == ["canceled"])


def test_final_approach_commands_the_input_of_the_velocity_smoother_and_shutdown_cancels_the_goal():
    with start_planner(final_approach=True) as robot:
        robot.send_pose_goal(GOAL)
        assert robot.wait_for_result().phase is TaskPhase.REACHED and robot.pose.distance_to(GOAL) < 0.02
        assert robot.commands and not robot.count_publishers("cmd_vel")

        robot.nav2.is_driving = False
        robot.send_pose_goal(SE2())
        wait_until(lambda: robot.nav2.navigator.current)
        robot.executor.create_task(robot.planner.close)
        wait_until(lambda: robot.nav2.navigator.results[-1] == "canceled" and robot.planner.is_shutdown_complete)
