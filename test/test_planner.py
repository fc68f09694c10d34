"""The planner on hand-made grids, and in closed loop with the simulator, encoder and stitcher."""

import numpy as np
import pytest
from planner_fixture import FRAME_PERIOD_S, PlannerFixture

from stitch_ros.benchmarks.closed_loop import ClosedLoop
from stitch_ros.config import validate_settings
from stitch_ros.demo.goal_metrics import GoalRun
from stitch_ros.demo.goal_sampling import compute_shortest_path_m, sample_goal
from stitch_ros.errors import InputError
from stitch_ros.geometry.grid import FREE, OCCUPIED, TRAVERSED, UNKNOWN, Grid
from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.estimate import EstimateState, GoalFailure, ObstacleSensor, ResolvedGoal
from stitch_ros.interfaces.robot_model import Velocity
from stitch_ros.planning.config import PlannerConfig
from stitch_ros.planning.status import TaskCause, TaskPhase
from stitch_ros.simulation.config import SimulatorConfig
from stitch_ros.simulation.scene import Placement, Scene, load_scene
from stitch_ros.simulation.simulator import Simulator

DRIVE_TYPES = ["holonomic", "differential"]


@pytest.mark.parametrize("drive", DRIVE_TYPES)
def test_path_around_obstacle_is_short_collision_free_and_within_limits(drive):
    fixture, wall, goal = PlannerFixture(drive), (1.0, -0.5, 1.5, 1.0), SE2(3.0, 0.3, 2.0)
    fixture.fill_rectangle(*wall)
    fixture.planner.navigate_to_pose(goal)
    assert fixture.run_cycles().phase is TaskPhase.REACHED and fixture.pose.distance_to(goal) < 0.007
    wall_polygon = np.array([[1, -0.5], [1.5, -0.5], [1.5, 1], [1, 1]])
    driven_m = np.linalg.norm(np.diff(fixture.positions, axis=0), axis=1).sum()
    assert driven_m < 1.1 * compute_shortest_path_m(np.zeros(2), goal.position, [wall_polygon], 0.17)
    assert fixture.compute_min_clearance_m(*wall) > 0.2
    config, accelerations = fixture.planner.config, np.diff(fixture.commands, axis=0) / FRAME_PERIOD_S
    assert max(command.speed for command in fixture.commands) <= config.max_speed_m_s + 1e-9
    assert np.hypot(*accelerations.T[:2]).max() <= config.max_accel_m_s2 + 1e-6
    assert drive == "holonomic" or not any(command.y for command in fixture.commands)


@pytest.mark.parametrize("sigma_m, safety_margin_m", [(0.07, 0.05), (0.0, 0.19)])
def test_pose_uncertainty_and_safety_margin_increase_clearance(sigma_m, safety_margin_m):
    fixture, wall = PlannerFixture(navigation={"safety_margin_m": safety_margin_m}), (1.0, -0.3, 1.5, 1.0)
    fixture.fill_rectangle(*wall)
    fixture.planner.navigate_to_pose(SE2(3.0))
    assert fixture.run_cycles(sigma_m=sigma_m).phase is TaskPhase.REACHED
    assert fixture.compute_min_clearance_m(*wall) > 0.34


def test_new_obstacle_triggers_replanning():
    fixture, wall = PlannerFixture(), (2.0, -0.4, 2.2, 0.4)
    fixture.planner.navigate_to_pose(SE2(3.5))
    fixture.run_cycles(2)
    fixture.fill_rectangle(*wall)
    assert fixture.run_cycles().phase is TaskPhase.REACHED and fixture.compute_min_clearance_m(*wall) > 0.2


def test_unknown_cells_are_observed_before_being_entered():
    fixture = PlannerFixture(cell_value=UNKNOWN)
    fixture.planner.navigate_to_pose(SE2(-1.5))
    fixture.run_cycles(3)
    assert fixture.pose.length == 0 and abs(fixture.pose.yaw) > 2.9
    fixture.fill_rectangle(-2, -1, 0, 1, FREE)
    assert fixture.run_cycles().phase is TaskPhase.REACHED


@pytest.mark.parametrize(
    "goal, expected_reason",
    [(SE2(3.0), "block every path"), (SE2(1.1), "too close"), (SE2(-3.0), "bounds"), (SE2(1e30), "bounds")],
)
def test_unreachable_goal_is_refused_with_reason(goal, expected_reason):
    fixture = PlannerFixture()
    fixture.fill_rectangle(1.0, -4, 1.2, 4)
    fixture.planner.navigate_to_pose(goal)
    status = fixture.run_cycles()
    assert status.phase is TaskPhase.REFUSED and expected_reason in status.reason and fixture.pose == SE2()


@pytest.mark.parametrize("goal", [SE2(np.nan), SE2(0.0, np.inf), SE2(yaw=np.nan)])
def test_non_finite_goal_is_rejected(goal):
    with pytest.raises(InputError, match="must be finite"):
        PlannerFixture().planner.navigate_to_pose(goal)


@pytest.mark.parametrize(
    "bounds, expected_message",
    [
        ((0, 0, 100.1, 1), "at most 100 m"),
        ((0, -1e300, 1, 1e300), "at most 100 m"),
        ((1, 0, -1, 1), "x min, y min"),
        ((0, 0, 1, 0), "x min, y min"),
        ((0, 0, np.inf, 1), "finite"),
        ((0, np.nan, 1, 1), "finite"),
        ((5e17, 0, 5e17 + 64, 1), "of the map's origin"),
    ],
)
def test_invalid_bounds_are_rejected(bounds, expected_message):
    with pytest.raises(InputError, match=f"bounds.*{expected_message}"):
        validate_settings(PlannerConfig, {"bounds": bounds}, "parameters")


def test_distant_grid_patch_is_rejected_and_grid_is_kept():
    fixture = PlannerFixture()
    with pytest.raises(InputError, match="the limit is"):
        fixture.planner.costmaps.patch_grid(Grid(np.zeros((2, 2), np.int8), np.array([10**9, 10**9])))
    fixture.planner.navigate_to_pose(SE2(0.5))
    assert fixture.run_cycles().phase is TaskPhase.REACHED


def test_stalled_base_fails_task():
    fixture = PlannerFixture()
    fixture.planner.navigate_to_pose(SE2(2.0))
    status = fixture.run_cycles(40, is_stalled=True)
    assert status.phase is TaskPhase.FAILED and "no progress" in status.reason and not any(fixture.commands[-1])


def test_undetected_obstacle_that_blocks_the_base_is_avoided():
    robot = PlannerFixture("differential")
    robot.planner.navigate_to_pose(SE2(2.0))
    robot.run_cycles(2, is_stalled=True)
    assert robot.run_cycles().phase is TaskPhase.REACHED and robot.compute_min_clearance_m(0.25, 0, 0.25, 0) > 0.17


@pytest.mark.parametrize(
    "size_m, distance_m, expected_phase",
    [(0.1, 0.4, TaskPhase.REFUSED), (0.1, 0.6, TaskPhase.REACHED), (0.05, 0.4, TaskPhase.REACHED)],
    ids=["near", "far", "isolated cell"],
)
def test_goal_beside_a_new_obstacle_of_unknown_extent_is_refused(size_m, distance_m, expected_phase):
    robot = PlannerFixture("differential", TRAVERSED)
    robot.obstacle_sensor = ObstacleSensor.SCAN
    robot.fill_rectangle(1.0, 0.0, 1.0 + size_m, size_m)
    robot.planner.navigate_to_pose(SE2(1.025, 0.025 + distance_m))
    assert robot.run_cycles().phase is expected_phase


def test_path_keeps_its_distance_from_a_leg_that_a_scan_shows():
    robot = PlannerFixture("differential", TRAVERSED)
    robot.obstacle_sensor = ObstacleSensor.SCAN
    robot.fill_rectangle(1.0, 0.0, 1.05, 0.05)
    robot.planner.navigate_to_pose(SE2(2.0))
    assert robot.run_cycles().phase is TaskPhase.REACHED and robot.compute_min_clearance_m(1, 0, 1.05, 0.05) > 0.5


def test_new_goal_preempts_active_goal():
    fixture = PlannerFixture("differential")
    fixture.planner.navigate_to_pose(SE2(3.0))
    fixture.run_cycles(2)
    fixture.planner.navigate_to_pose(SE2(0.0, 1.0))
    assert fixture.run_cycles().phase is TaskPhase.REACHED and fixture.pose.distance_to(SE2(0.0, 1.0)) < 0.007


def test_lost_pose_stops_base_until_relocalisation_or_timeout():
    fixture = PlannerFixture()
    fixture.planner.navigate_to_pose(SE2(3.5))
    fixture.run_cycles(2)
    assert fixture.run_cycles(2, EstimateState.LOST).phase is TaskPhase.WAITING
    assert set(fixture.commands[-30:]) == {Velocity()}
    assert fixture.run_cycles(1).phase is TaskPhase.DRIVING and fixture.commands[-1].speed > 0.4
    last_valid_pose = fixture.pose
    assert fixture.run_cycles(60, EstimateState.LOST).phase is TaskPhase.FAILED
    assert fixture.pose.distance_to(last_valid_pose) == 0


def test_map_replacement_fails_pose_goal():
    fixture = PlannerFixture()
    fixture.planner.navigate_to_pose(SE2(3.5))
    fixture.run_cycles(2)
    assert "replaced" in fixture.run_cycles(map_id="another").reason and fixture.pose.x < 1.2


def test_reached_requires_matching_view():
    fixture = PlannerFixture()
    fixture.planner.navigate_to_image()
    status = fixture.run_cycles(image_goal=ResolvedGoal(SE2(1.0), in_view=False))
    assert status.phase is TaskPhase.FAILED and "view" in status.reason


@pytest.mark.parametrize("ambiguous_s, expected_phase", [(3, TaskPhase.REACHED), (6, TaskPhase.REFUSED)])
def test_briefly_ambiguous_goal_pauses_the_task(ambiguous_s, expected_phase):
    fixture, ambiguous = PlannerFixture(), ResolvedGoal(reason="two poses", failure=GoalFailure.AMBIGUOUS)
    fixture.planner.navigate_to_image()
    assert fixture.run_cycles(1, image_goal=ambiguous).phase is TaskPhase.WAITING
    fixture.run_cycles(ambiguous_s - 1, image_goal=ambiguous)
    assert fixture.run_cycles(image_goal=ResolvedGoal(SE2(1.0), in_view=True)).phase is expected_phase


def test_ambiguous_relocalisation_pauses_a_pose_goal():
    fixture = PlannerFixture()
    fixture.planner.navigate_to_pose(SE2(1.0))
    assert fixture.run_cycles(2, EstimateState.AMBIGUOUS, sigma_m=200.0).phase is TaskPhase.WAITING
    assert fixture.run_cycles().phase is TaskPhase.REACHED


@pytest.mark.parametrize("sensor", list(ObstacleSensor))
def test_exploration_without_bounds_needs_a_scan(sensor):
    fixture = PlannerFixture(bounds=None)
    fixture.obstacle_sensor = sensor
    fixture.planner.start_exploration()
    status = fixture.run_cycles(3.5)
    if sensor is ObstacleSensor.SCAN:
        assert status.phase is TaskPhase.EXPLORING
    else:
        assert (status.phase, status.cause) == (TaskPhase.REFUSED, TaskCause.INVALID_GOAL)
        assert "scan" in status.reason and not np.any(fixture.commands)


@pytest.mark.parametrize("bounds", [None, (-2, -2, 4, 2)])
def test_without_scan_or_masks_unknown_cells_are_entered_only_within_bounds(bounds):
    fixture = PlannerFixture("differential", UNKNOWN, bounds=bounds)
    fixture.obstacle_sensor = ObstacleSensor.NONE
    fixture.fill_rectangle(-0.2, -0.2, 1.7, 0.2, TRAVERSED)
    fixture.fill_rectangle(1.3, -0.2, 1.7, 1.7, TRAVERSED)
    fixture.planner.navigate_to_pose(SE2(1.5, 1.5))
    assert fixture.run_cycles().phase is TaskPhase.REACHED
    assert (fixture.compute_min_clearance_m(-2, 0.2, 1.3, 2) > 0.13) == (bounds is None)


@pytest.mark.parametrize("drive", DRIVE_TYPES)
def test_staged_goal_is_approached_along_its_axis(drive):
    fixture, goal = PlannerFixture(drive), SE2(1.0, 1.0, -np.pi / 2)
    fixture.planner.navigate_to_image()
    assert (
        fixture.run_cycles(image_goal=ResolvedGoal(goal, in_view=True, needs_staging=True)).phase is TaskPhase.REACHED
    )
    x, y = goal.inverse().apply(np.array(fixture.positions)).T
    assert x[np.abs(y) < 0.1].min() < -0.45 and fixture.pose.is_near(goal, 0.005, 0.003)


def test_small_lateral_error_is_corrected_without_leaving_the_goal_view():
    robot, goal = PlannerFixture("differential"), SE2(0.0, 0.006)
    robot.planner.navigate_to_pose(goal)
    assert robot.run_cycles().phase is TaskPhase.REACHED and robot.pose.is_near(goal, 0.003, 0.002)
    assert np.abs(FRAME_PERIOD_S * np.cumsum([command.yaw for command in robot.commands])).max() < 0.2


def test_docking_does_not_reverse_beyond_the_limit():
    fixture = PlannerFixture("differential", navigation={"docking": {"max_reverse_m": 0.0}})
    fixture.planner.navigate_to_pose(goal := SE2(-0.025))
    assert fixture.run_cycles().phase is TaskPhase.REACHED and fixture.pose.is_near(goal, 0.005, 0.003)
    assert -FRAME_PERIOD_S * sum(min(command.x, 0) for command in fixture.commands) < 0.005


def test_speed_limit_applies_to_a_running_task():
    fixture = PlannerFixture()
    fixture.planner.navigate_to_pose(SE2(2.0))
    fixture.run_cycles(1)
    fixture.planner.set_config(fixture.planner.config.model_copy(update={"max_speed_m_s": 0.2}))
    assert fixture.run_cycles(2).phase is TaskPhase.DRIVING and fixture.commands[-1].speed == pytest.approx(0.2)


def test_long_detour_is_found_in_maximum_bounds_from_grid_patches():
    fixture = PlannerFixture()
    costmaps = fixture.planner.costmaps
    costmaps.bounds = PlannerConfig(bounds=(-50, -50, 50, 50)).bounds
    costmaps.patch_grid(Grid(np.full((400, 400), FREE, np.int8), np.array([-200, -200])))
    costmaps.patch_grid(Grid(np.full((260, 4), OCCUPIED, np.int8), np.array([20, -130])))
    fixture.planner.navigate_to_pose(SE2(2.5))
    assert fixture.run_cycles().phase is TaskPhase.REACHED
    assert fixture.compute_min_clearance_m(1.0, -6.5, 1.2, 6.5) > 0.2


@pytest.mark.parametrize("drive", DRIVE_TYPES)
def test_exploration_with_clutter_maps_all_objects_and_image_goals_are_reached(models, rng, drive):
    scene = load_scene("three")
    scene = scene.model_copy(update={"objects": (*scene.objects, Placement(object="boot", x=0.6, y=1.4, clutter=True))})
    with Simulator(scene, SimulatorConfig(drive=drive)) as simulator:
        loop = ClosedLoop(simulator, [model for name, model in models.items() if name != "boot"])
        loop.planner.start_exploration()
        assert loop.run_task(300)[0].phase is TaskPhase.EXPLORED
        class_names = sorted(landmark.object_class.name for landmark in loop.stitcher.landmarks)
        assert class_names == ["chair", "toy_truck", "watering_can"]
        for _ in range(3):
            goal = sample_goal(simulator, rng, object_indices=[0, 1, 2])
            loop.set_image_goal(simulator.picture(goal.pose))
            status, driven_m = loop.run_task(120)
            assert GoalRun.from_final_pose(goal, status, simulator.cart.T_world_base, driven_m).reached
        assert simulator.cart.collision_count == 0


def test_goal_image_of_unmapped_object_starts_search(models):
    objects = [Placement(object="duck", x=1.5), Placement(object="teapot", x=5.0, y=0.5)]
    with Simulator(Scene(objects=objects, bounds=(-1, -1.5, 6, 2)), SimulatorConfig()) as simulator:
        loop, goal = ClosedLoop(simulator, list(models.values())), SE2(3.8, 0.2, 0.1)
        loop.set_image_goal(simulator.picture(goal))
        loop.step()
        assert loop.planner.status.phase is TaskPhase.SEARCHING
        assert loop.run_task(200)[0].phase is TaskPhase.REACHED
        assert simulator.cart.T_world_base.distance_to(goal) < 0.02


def test_recovery_rotation_relocalises_after_only_visible_object_moved(models):
    objects = [Placement(object="duck", x=2.5), Placement(object="teapot", x=-1.5, y=0.5)]
    # Only odometry links the remaining object to the goal, and its default heading noise alone would be 8 cm there.
    with Simulator(Scene(objects=objects), SimulatorConfig(drive="differential", heading_noise_rad=0.003)) as simulator:
        loop = ClosedLoop(simulator, list(models.values()))
        loop.planner.start_exploration()
        loop.run_task(5)
        loop.planner.navigate_to_pose(SE2(yaw=2.0))
        loop.run_task(30)
        simulator.world.set_object_pose(0, SE2(2.5, 0.7, 1.0))
        loop.planner.navigate_to_pose(goal := SE2(1.4, 0.0, 0.1))
        assert loop.run_task(60)[0].phase is TaskPhase.REACHED
        assert simulator.cart.T_world_base.distance_to(goal) < 0.08
        assert loop.stitcher.landmarks.find("duck").pose.distance_to(SE2(2.5, 0.7)) < 0.15
