"""The `navigate_to_image` action and the goal topics, through Commander, with a stand-in for the stitcher."""

import signal
import subprocess
import sys

import numpy as np
import pytest
from action_msgs.msg import GoalStatus
from planner_node_fixture import PLACES, start_planner, wait_until
from rclpy.action import ActionClient
from sensor_msgs.msg import Image
from stitch_interfaces.action import NavigateToImage

from stitch_ros.commander import Commander, ResultCode
from stitch_ros.errors import InputError
from stitch_ros.geometry.se2 import SE2
from stitch_ros.planning.status import TaskCause, TaskPhase
from stitch_ros.ros.tools import connection, remote_task
from stitch_ros.sensors.snapshot import Snapshot, save_snapshot

IMAGE = np.zeros((24, 32, 3), np.uint8)
Result = NavigateToImage.Result


@pytest.fixture(scope="module")
def robot():
    with start_planner(driver="alone") as robot:
        yield robot


@pytest.fixture
def commander(robot):
    robot.pose, robot.is_stalled, robot.is_encoding = SE2(), False, True
    with Commander(robot.namespace) as commander:
        yield commander


def wait_for_driving(commander):
    def is_driving():
        assert not commander.is_task_complete(), commander.get_result()
        return (feedback := commander.get_feedback()) and feedback.distance_remaining_m > 0

    wait_until(is_driving)


def test_every_result_code_and_cause_has_its_own_constant():
    assert len({getattr(Result, code.name) for code in ResultCode}) == len(ResultCode)
    assert len({getattr(Result, f"CAUSE_{cause.name}") for cause in TaskCause}) == len(TaskCause)


def test_image_goal_has_feedback_and_a_result(robot, commander):
    robot.is_stalled = True
    commander.go_to_image(IMAGE)
    wait_for_driving(commander)
    feedback = commander.get_feedback()
    assert feedback.distance_remaining_m == pytest.approx(feedback.pose.distance_to(PLACES[""]))
    assert commander.get_result() is None
    robot.is_stalled = False
    result = commander.wait_for_result()
    assert result.code is ResultCode.REACHED and result.distance_remaining_m < 0.03
    assert robot.pose.distance_to(PLACES[""]) < 0.03 and robot.wait_for_result().phase is TaskPhase.REACHED


def test_unknown_and_malformed_names_are_refused(commander):
    commander.go_to_place("厨房/..")
    result = commander.wait_for_result()
    assert (result.code, result.cause, result.message) == (
        ResultCode.REFUSED,
        TaskCause.UNKNOWN_NAME,
        "no place 厨房/..",
    )
    for name in ("near\0suffix", "\udcff"):
        with pytest.raises(InputError, match="NUL character or is not valid Unicode"):
            commander.go_to_place(name)
    with pytest.raises(InputError, match="float64"):
        commander.go_to_image(np.zeros((8, 8)))


@pytest.mark.parametrize("has_interfaces", [True, False])
def test_preempted_client_gets_a_result_and_cannot_cancel_the_new_goal(robot, commander, monkeypatch, has_interfaces):
    robot.is_stalled = True
    with monkeypatch.context() as patch:
        if not has_interfaces:
            patch.setattr(connection, "NavigateToImage", None)
        first_commander = Commander(robot.namespace)
    with first_commander:
        first_commander.go_to_image(IMAGE)
        wait_for_driving(first_commander)
        commander.go_to_place("near")
        wait_for_driving(commander)
        first_commander.cancel_task()
        assert first_commander.get_result().code is ResultCode.PREEMPTED
    robot.is_stalled = False
    assert commander.wait_for_result().has_succeeded and robot.pose.distance_to(PLACES["near"]) < 0.03


def test_released_topics_and_services_end_an_action_goal(robot, commander):
    robot.is_stalled = True
    commander.go_to_place("far")
    wait_for_driving(commander)
    robot.send_pose_goal(SE2(1.0))
    assert commander.wait_for_result().code is ResultCode.PREEMPTED
    commander.go_to_place("far")
    wait_for_driving(commander)
    assert commander.cancel_any_task() and commander.wait_for_result().code is ResultCode.CANCELLED
    assert not commander.cancel_any_task()


def test_goal_that_is_cancelled_during_encoding_never_starts(robot, commander):
    robot.is_encoding, robot.goal_images = False, []
    commander.go_to_image(IMAGE)
    wait_until(lambda: robot.goal_images)
    commander.cancel_task()
    robot.publish_latents(robot.goal_images[0])
    robot.wait_for_frames(20)
    assert commander.get_result().code is ResultCode.CANCELLED and robot.status.phase is TaskPhase.CANCELLED


def test_invalid_goal_is_aborted_with_its_cause_and_preempts_nothing(robot, commander):
    robot.is_stalled = True
    commander.go_to_place("far")
    wait_for_driving(commander)
    client = ActionClient(robot, NavigateToImage, "stitch/navigate_to_image")
    wait_until(client.server_is_ready)
    truncated_image = Image(width=8, height=8, step=24, encoding="rgb8", data=bytes(5))
    for fields in ({}, {"place": "near", "object": "chair"}, {"image": truncated_image}, {"place": "x" * 5000}):
        wait_until((response := client.send_goal_async(NavigateToImage.Goal(**fields))).done)
        wait_until((future := response.result().get_result_async()).done)
        status, result = future.result().status, future.result().result
        assert (status, result.code, result.cause) == (
            GoalStatus.STATUS_ABORTED,
            Result.REFUSED,
            Result.CAUSE_INVALID_GOAL,
        )
    commander.cancel_task()
    assert commander.get_result().code is ResultCode.CANCELLED


def test_task_fails_if_the_planner_stops_responding(robot, commander, monkeypatch):
    robot.is_stalled = True
    commander.go_to_place("far")
    wait_for_driving(commander)
    monkeypatch.setattr(remote_task, "RESPONSE_TIMEOUT_S", 0.3)
    (executor := robot.executor).remove_node(robot.planner)
    assert commander.wait_for_result() == remote_task.PLANNER_STOPPED
    executor.add_node(robot.planner)


def test_ctrl_c_cancels_the_goal_of_the_command(robot, tmp_path):
    robot.pose, robot.is_stalled, robot.is_encoding = SE2(), True, True
    save_snapshot(Snapshot(IMAGE), tmp_path / "goal.png")
    command = [sys.executable, "-m", "stitch_ros", "goto", tmp_path / "goal.png", "--namespace", robot.namespace]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as goto:
        assert any(line.startswith("driving") for line in goto.stdout)
        goto.send_signal(signal.SIGINT)
        output = goto.stdout.read()
    assert goto.returncode == 130 and "cancelled" in output and "Traceback" not in output
    assert robot.wait_for_result().phase is TaskPhase.CANCELLED
