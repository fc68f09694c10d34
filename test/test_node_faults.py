"""Nodes killed and restarted while the robot drives, with the simulator in real time."""

import pytest
from geometry_msgs.msg import Twist
from system_fixture import CMD_VEL, launch_system

from stitch_ros.geometry.se2 import SE2
from stitch_ros.planning.status import TaskPhase
from stitch_ros.ros import topics
from stitch_ros.ros.conversions.geometry import velocity_from_msg

FIRST_POSE, SECOND_POSE = SE2(0.0, -0.6, 0.2), SE2(-0.2, 1.4, -0.5)
STOP_FRAME_COUNT = 8  # Half a second.


@pytest.fixture(scope="module")
def system(tmp_path_factory):
    with launch_system(tmp_path_factory.mktemp("faults"), lockstep=False, explore=False, save_period_s=0.5) as system:
        system.send_goal(FIRST_POSE)
        assert system.wait_for_result().phase is TaskPhase.REACHED and system.get_latest(topics.OBJECTS).width >= 2
        yield system


def get_speed(odometry):
    return velocity_from_msg(odometry.twist.twist).speed


def kill_while_driving(system, node_name):
    goal = max(FIRST_POSE, SECOND_POSE, key=system.ground_truth_pose.distance_to)
    system.send_goal(goal, topics.PICTURE_POSE)
    system.wait_until(lambda: get_speed(system.get_latest(topics.GROUND_TRUTH)) > 0.45, "full speed")
    system.supervisor.children[node_name].kill()
    return goal


def restart_node(system, node_name):
    system.supervisor.children[node_name].wait()
    system.supervisor.start_node(node_name)


@pytest.mark.parametrize("node_name", ["encoder", "stitcher"])
def test_robot_stops_when_a_node_is_killed_and_resumes_after_its_restart(system, node_name):
    goal = kill_while_driving(system, node_name)
    assert get_speed(system.wait_for_next(topics.GROUND_TRUTH, STOP_FRAME_COUNT + 1)) == 0
    assert system.get_latest(CMD_VEL) == Twist() and system.status.phase is TaskPhase.WAITING
    restart_node(system, node_name)
    assert system.wait_for_result().phase is TaskPhase.REACHED and system.ground_truth_pose.distance_to(goal) < 0.05


def test_restarted_planner_replays_no_goal_and_accepts_a_new_one(system):
    goal = kill_while_driving(system, "planner")
    assert get_speed(system.wait_for_next(topics.GROUND_TRUTH, STOP_FRAME_COUNT + 1)) == 0
    restart_node(system, "planner")
    system.wait_until(lambda: system.status.phase is TaskPhase.IDLE, "the new planner")
    assert get_speed(system.wait_for_next(topics.GROUND_TRUTH, 75)) == 0
    system.reach_image_goal(goal)


def test_goal_is_reached_after_a_simulator_restart_resets_the_pose_clock_and_odometry(system):
    goal = kill_while_driving(system, "simulator")
    system.wait_until(lambda: system.get_latest(CMD_VEL) == Twist(), "a zero command")
    restart_node(system, "simulator")
    assert system.wait_for_result().phase is TaskPhase.REACHED and system.ground_truth_pose.distance_to(goal) < 0.05


def test_planner_stops_the_robot_at_shutdown(system):
    system.send_goal(max(FIRST_POSE, SECOND_POSE, key=system.ground_truth_pose.distance_to))
    system.wait_until(lambda: get_speed(system.get_latest(topics.GROUND_TRUTH)) > 0.45, "full speed")
    system.supervisor.children["planner"].terminate()
    system.wait_until(lambda: system.get_latest(CMD_VEL) == Twist(), "a zero command")
    assert system.supervisor.children["planner"].wait() == 0
