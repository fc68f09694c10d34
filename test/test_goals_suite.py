"""How the `goals` suite assigns conditions and counts results."""

import numpy as np
import pytest

from stitch_ros.benchmarks.building_goals import BuildingGoal, Exclusion, GoalType, find_exclusion
from stitch_ros.benchmarks.suites.goals import GoalResult, create_sessions, summarise_results
from stitch_ros.demo.goal_metrics import GoalRun
from stitch_ros.geometry.se2 import SE2
from stitch_ros.simulation.floor_plan import FloorPlan


def make_result(goal_type, outcome="reached", final_cm=0.2, is_saved=True, exclusion=Exclusion.NONE):
    return GoalResult(goal_type, is_saved, exclusion, GoalRun(outcome, "", final_cm, 0.1, 1.0, 1.0), 0)


@pytest.mark.parametrize("worlds", [["a"], ["a", "b"], ["a", "b", "c"]])
def test_half_of_the_sessions_in_each_world_have_a_scan_and_half_are_miscalibrated(worlds):
    for world in worlds:
        sessions = [session for session in create_sessions(worlds, 7) if session.world == world]
        assert 2 * sum(session.has_scan for session in sessions) == len(sessions)
        assert 2 * sum(session.is_miscalibrated for session in sessions) == len(sessions)


def test_refused_and_inaccurate_goals_count_against_their_metrics():
    metrics = summarise_results(
        [
            make_result(GoalType.PLACE),
            make_result(GoalType.SNAPSHOT, "refused", 150.0),
            make_result(GoalType.DOCK, "refused", 90.0, is_saved=False),
            make_result(GoalType.IMAGE, final_cm=3.0),
            make_result(GoalType.RESIZED),
            make_result(GoalType.EDITED, final_cm=6.0),
        ]
    )
    assert (metrics["place_reached_pct"], metrics["image_reached_pct"], metrics["resized_reached_pct"]) == (50, 0, 100)
    assert (metrics["dock_p95_cm"], metrics["false_reached"]) == (90, 1)


def test_excluded_goal_counts_only_as_a_false_arrival():
    results = [make_result(goal_type) for goal_type in GoalType]
    metrics = summarise_results([*results, make_result(GoalType.DOCK, final_cm=8.0, exclusion=Exclusion.NO_FURNITURE)])
    assert metrics == summarise_results(results) | {"false_reached": 1}


@pytest.mark.parametrize(
    "goal_type, pose, expected_exclusion",
    [
        (GoalType.IMAGE, SE2(0.75), Exclusion.BLOCKED),
        (GoalType.IMAGE, SE2(0.0), Exclusion.NONE),
        (GoalType.DOCK, SE2(0.5), Exclusion.NONE),
        (GoalType.DOCK, SE2(0.0), Exclusion.NO_FURNITURE),
        (GoalType.DOCK, SE2(0.5, 0.0, np.pi), Exclusion.NO_FURNITURE),
    ],
)
def test_goal_is_excluded_if_furniture_blocks_it_or_has_left_its_dock(goal_type, pose, expected_exclusion):
    chair = np.array([[1.0, -0.3], [1.5, -0.3], [1.5, 0.3], [1.0, 0.3]])
    floor_plan = FloorPlan.from_bounds((-3, -3, 3, 3)).with_obstacles([chair])
    assert find_exclusion(BuildingGoal(goal_type, "", pose), floor_plan, 0.17) is expected_exclusion
