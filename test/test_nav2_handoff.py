"""The planner with a HandoffNavigator, against a client that records its requests."""

import pytest
from planner_fixture import PlannerFixture

from stitch_ros.errors import InputError
from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.estimate import EstimateState, ResolvedGoal
from stitch_ros.planning.nav2_handoff import ActionResult, HandoffConfig, HandoffNavigator
from stitch_ros.planning.status import TaskPhase

GOAL = SE2(2.0, 1.0, 0.5)


class RecordingClient:
    def __init__(self):
        self.result, self.is_ready, self.requests = None, True, []

    def transform_goal(self, T_odom_goal):
        if not self.is_ready:
            raise InputError("the server is not running")
        return T_odom_goal

    def send_goal(self, T_global_goal):
        self.requests.append(T_global_goal)
        self.result = None

    def start_rotation(self):
        self.send_goal("rotate")

    def cancel_goal(self):
        if self.requests and self.requests[-1] != "cancel":
            self.requests.append("cancel")

    def release_goal(self):
        pass


@pytest.fixture
def client():
    return RecordingClient()


@pytest.fixture
def fixture(client):
    fixture = PlannerFixture(navigator=HandoffNavigator(HandoffConfig(), client, approach_navigator=None))
    yield fixture
    assert not fixture.commands


@pytest.mark.parametrize(
    "error_m, expected_phase", [(0.01, TaskPhase.REACHED), (0.2, TaskPhase.ARRIVED), (0.6, TaskPhase.FAILED)]
)
def test_result_depends_on_pose_error_after_success(fixture, client, error_m, expected_phase):
    fixture.planner.navigate_to_pose(GOAL)
    fixture.run_cycles(1)
    fixture.pose, client.result = GOAL @ SE2(error_m), ActionResult(True)
    assert fixture.run_cycles().phase is expected_phase


def test_moved_goal_is_resent_after_resend_period(fixture, client):
    fixture.planner.navigate_to_image()
    fixture.run_cycles(0.2, image_goal=ResolvedGoal(GOAL))
    fixture.run_cycles(1, image_goal=ResolvedGoal(moved_goal := SE2(2.25, 1.0, 0.5)))
    assert client.requests == [GOAL]
    fixture.run_cycles(5, image_goal=ResolvedGoal(moved_goal))
    assert client.requests == [GOAL, moved_goal]


def test_goal_is_cancelled_while_lost_or_paused_and_not_resent_after_failure(fixture, client):
    fixture.planner.navigate_to_pose(GOAL)
    fixture.run_cycles(1)
    fixture.run_cycles(2, EstimateState.LOST)
    fixture.run_cycles(1)
    fixture.planner.pause_task("no pose is arriving")
    fixture.planner.end_task(TaskPhase.FAILED, "timed out")
    assert fixture.run_cycles().phase is TaskPhase.FAILED and client.requests == [GOAL, "cancel", GOAL, "cancel"]


def test_unavailable_server_times_out(fixture, client):
    client.is_ready = False
    fixture.planner.navigate_to_pose(GOAL)
    assert fixture.run_cycles(9).phase is TaskPhase.WAITING
    status = fixture.run_cycles(2)
    assert status.phase is TaskPhase.FAILED and "not running" in status.reason


def test_goal_image_that_needs_search_is_refused(fixture):
    fixture.planner.navigate_to_image()
    assert fixture.run_cycles(image_goal=ResolvedGoal(searchable=True)).phase is TaskPhase.REFUSED


def test_rejected_goal_is_resent_until_server_timeout(fixture, client):
    client.send_goal = client.requests.append
    client.result = ActionResult(False, "Nav2 rejected the goal", is_rejected=True)
    fixture.planner.navigate_to_pose(GOAL)
    assert fixture.run_cycles(9).phase.is_active and client.requests.count(GOAL) in (8, 9)
    status = fixture.run_cycles(2)
    assert status.phase is TaskPhase.FAILED and "rejected" in status.reason


def test_lost_task_fails_only_after_the_rotation_has_ended(fixture, client):
    fixture.planner.navigate_to_pose(GOAL)
    assert fixture.run_cycles(25, EstimateState.LOST).phase is TaskPhase.WAITING and client.requests == ["rotate"]
    client.result = ActionResult(True)
    assert fixture.run_cycles(1, EstimateState.LOST).phase is TaskPhase.FAILED
