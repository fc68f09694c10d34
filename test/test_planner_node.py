"""The planner node's pose goals, run-time parameters and stops, without Nav2."""

import numpy as np
import pytest
from planner_node_fixture import T_MAP_ODOM, T_NAV2_MAP, start_planner, wait_until
from rclpy.parameter import Parameter

from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.estimate import EstimateState
from stitch_ros.interfaces.robot_model import Velocity
from stitch_ros.planning.status import TaskPhase
from stitch_ros.ros.nodes.base_watchdog import BaseWatchdogNode


@pytest.mark.parametrize("clock_offset_s, expected_reason", [(-100, "s old"), (100, "s in the future")])
def test_clock_offset_times_out_task_and_task_does_not_resume(clock_offset_s, expected_reason):
    with start_planner(driver="alone", most_delay_s=30.0, **{"watchdog.task_timeout_s": 1.5}) as robot:
        robot.clock_offset_s = clock_offset_s
        robot.wait_for_frames(3)
        robot.send_pose_goal(SE2(1.0))
        status = robot.wait_for_result()
        assert status.phase is TaskPhase.FAILED and "timed out" in status.reason and expected_reason in status.reason

        robot.clock_offset_s = 0
        robot.wait_for_frames(20)
        assert robot.status.phase is TaskPhase.FAILED and not robot.commands


@pytest.mark.parametrize("clock_offset_s", [-1000, 1000])
def test_clock_offset_stops_a_moving_base(clock_offset_s):
    with start_planner(driver="alone", most_delay_s=500.0) as robot:
        robot.clock_offset_s, robot.is_stalled = 0, True
        robot.wait_for_frames(3)
        robot.send_pose_goal(SE2(1.0))
        wait_until(lambda: robot.commands and robot.commands[-1].x > 0)
        robot.clock_offset_s = clock_offset_s
        wait_until(lambda: robot.commands[-1] == Velocity() and "clocks differ" in robot.status.reason)


def test_goal_pose_is_transformed_from_any_connected_frame():
    with start_planner(driver="alone") as robot:
        robot.wait_for_frames(10)
        for frame_id, get_T_map_frame in {
            "base_link": lambda: robot.pose,
            "/odom": lambda: T_MAP_ODOM,
            "map": T_NAV2_MAP.inverse,
        }.items():
            T_map_goal = robot.pose @ SE2(0.1, 0.1, 0.2)
            robot.send_pose_goal(get_T_map_frame().inverse() @ T_map_goal, frame_id)
            assert robot.wait_for_result().phase is TaskPhase.REACHED and robot.pose.distance_to(T_map_goal) < 0.03
            robot.wait_for_frames(10)
        robot.send_pose_goal(SE2(), "moon")
        assert robot.status.phase is TaskPhase.REFUSED and "'moon'" in robot.status.reason
        robot.state = EstimateState.LOST
        robot.wait_for_frames(3)
        robot.send_pose_goal(SE2(), "odom")
        assert robot.status.phase is TaskPhase.REFUSED and "not localised" in robot.status.reason


def test_speed_limit_changes_during_a_task_and_an_invalid_one_is_rejected():
    def set_parameter(name, value):
        return robot.planner.set_parameters([Parameter(name, value=value)])[0]

    with start_planner(driver="alone", max_speed_m_s=0.01) as robot:
        robot.send_pose_goal(SE2(1.5))
        wait_until(lambda: robot.commands and robot.commands[-1].speed > 0.009)
        assert set_parameter("max_speed_m_s", 0.2).successful and set_parameter("reached_m", 0.05).successful
        for value in (-1.0, np.nan, 100.0):
            assert "max_speed_m_s" in set_parameter("max_speed_m_s", value).reason
        assert not set_parameter("radius_m", 0.1).successful
        assert robot.wait_for_result().phase is TaskPhase.REACHED
        assert max(command.speed for command in robot.commands) == pytest.approx(0.2)


def test_base_without_a_command_timeout_stops_when_the_planner_dies():
    with start_planner([BaseWatchdogNode], driver="alone", max_speed_m_s=0.02, command_timeout_s=0.3) as robot:
        wait_until(lambda: robot.count_subscribers("stitch/is_moving"))
        robot.send_pose_goal(SE2(1.5))
        wait_until(lambda: len(robot.commands) > 30)
        robot.executor.remove_node(robot.planner)
        wait_until(lambda: robot.commands[-3:] == [Velocity()] * 3)
        assert robot.status.phase is TaskPhase.DRIVING
