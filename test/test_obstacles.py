"""Evidence for free and occupied cells, and the simulator's laser scanner and base limits."""

import numpy as np
import pytest
from point_world import CAMERA, PointWorld

from stitch_ros.benchmarks.closed_loop import ClosedLoop
from stitch_ros.geometry.grid import FREE, OCCUPIED, TRAVERSED, UNKNOWN, Grid
from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.estimate import Estimate, EstimateState, ObstacleSensor
from stitch_ros.interfaces.keypoints import Keypoints
from stitch_ros.interfaces.laser_scan import LaserScan
from stitch_ros.interfaces.robot_model import Velocity
from stitch_ros.pipeline import SlamPipeline
from stitch_ros.planning.config import PlannerConfig
from stitch_ros.planning.costmap import Costmap, UnknownCellPolicy
from stitch_ros.planning.costmap_cache import CostmapCache
from stitch_ros.planning.goal_clearance import is_beside_obstacle
from stitch_ros.planning.path_search import DijkstraPlanner, PathSearchConfig
from stitch_ros.planning.planner import Planner
from stitch_ros.planning.status import TaskPhase
from stitch_ros.sensors.messages import NS_PER_S
from stitch_ros.simulation.config import BaseLimits, SimulatorConfig
from stitch_ros.simulation.scene import Placement, Scene
from stitch_ros.simulation.simulator import Simulator
from stitch_ros.stitching.mapping.occupancy_config import OccupancyConfig, PointObstacleConfig
from stitch_ros.stitching.mapping.point_triangulation import PointTriangulator
from stitch_ros.stitching.mapping.sight_lines import compute_sight_lines
from stitch_ros.stitching.stitcher import Stitcher
from stitch_ros.stitching.submaps.calibration import Calibration

BEARINGS = np.linspace(-1.0, 1.0, 201)
WALL_SCAN = LaserScan(SE2(0.1), BEARINGS, 1.42 / np.cos(BEARINGS), 0.1, 8.0)  # A wall 1.52 m ahead of the base.


def run_frames(pipeline, scan, count=3):
    for _ in range(count):
        time_ns = NS_PER_S + pipeline.frame_count * NS_PER_S // 10
        pipeline.odometry.add_pose(time_ns, SE2(5.0, 1.0, 2.0))
        if scan:
            pipeline.add_scan(time_ns, scan)
        estimate = pipeline.process_frame(time_ns, [], CAMERA, sees_all=False).estimate
    return estimate


def get_cells(pipeline, *distances_m):
    grid = pipeline.get_occupancy_grid()
    columns, rows = np.round(grid.to_cells(np.array([[x, 0.02] for x in distances_m]))).astype(int).T
    return grid.cells[rows, columns].tolist()


def test_image_without_mask_is_no_evidence_of_free_floor():
    pipeline = SlamPipeline(Stitcher())
    assert run_frames(pipeline, None).obstacle_sensor is ObstacleSensor.NONE
    assert get_cells(pipeline, 0.02, 0.32, 1.02, 2.02) == [TRAVERSED, UNKNOWN, UNKNOWN, UNKNOWN]


def test_scan_marks_floor_and_wall_and_clears_an_obstacle_that_has_gone():
    pipeline = SlamPipeline(Stitcher())
    assert run_frames(pipeline, WALL_SCAN).obstacle_sensor is ObstacleSensor.SCAN
    assert get_cells(pipeline, -1.02, 1.02, 1.52, 2.02) == [UNKNOWN, FREE, OCCUPIED, UNKNOWN]
    run_frames(pipeline, LaserScan(SE2(), BEARINGS, np.full(201, np.inf), 0.1, 8.0), count=6)
    assert get_cells(pipeline, 1.52, 2.02) == [FREE, FREE]
    assert run_frames(pipeline, None, count=20).obstacle_sensor is ObstacleSensor.NONE


@pytest.mark.parametrize("range_m", [np.nan, -np.inf, 0.0, -1.0, 9.0])
def test_invalid_ranges_are_no_evidence(range_m):
    pipeline = SlamPipeline(Stitcher())
    estimate = run_frames(pipeline, LaserScan(SE2(), BEARINGS, np.full(201, range_m), 0.1, 8.0))
    assert set(np.unique(pipeline.get_occupancy_grid().cells)) == {UNKNOWN, TRAVERSED}
    assert estimate.obstacle_sensor is ObstacleSensor.NONE


@pytest.mark.parametrize(
    "camera_height_m, point_height_m, expected_ranges_m",
    [(0.3, 0.0, [0.0, 1.65]), (0.3, 0.5, [0.0, 0.2]), (0.64, 0.0, [1.0, 1.65]), (0.64, 0.5, []), (0.64, 0.64, [])],
)
def test_only_the_low_part_of_a_sight_line_shows_free_floor(camera_height_m, point_height_m, expected_ranges_m):
    lines = compute_sight_lines(np.array([[2.0, 0.0, point_height_m]]), SE2(), camera_height_m, OccupancyConfig())
    assert lines[..., 0].ravel().tolist() == pytest.approx(expected_ranges_m)


@pytest.mark.parametrize("is_distant", [False, True])
def test_distant_point_does_not_match_similar_points_on_its_epipolar_line(is_distant):
    triangulator, descriptor = PointTriangulator(PointObstacleConfig()), PointWorld(0, 1).descriptors
    for x in (0.0, 0.2, 0.4):
        near_coordinates, similar_descriptor = [0.3 / (1.2 - x), 0.0], descriptor - descriptor // 30
        if is_distant and x < 0.4:  # The last image's keypoint is at infinity, and others resemble it.
            coordinates, descriptors = [near_coordinates, [0.375, 0.0]], np.vstack([similar_descriptor, descriptor])
        else:
            coordinates, descriptors = [near_coordinates], descriptor
        keypoints = Keypoints(np.array(coordinates), np.full(len(coordinates), 1e-3), descriptors)
        points = triangulator.add_image(keypoints, SE2(x), Calibration(CAMERA))
    assert points.ravel().tolist() == pytest.approx([] if is_distant else [1.2, -0.3], abs=0.01)


CHAIR_LEGS = [(x, y) for x in (-0.2, 0.2) for y in (-0.2, 0.2)]
SOLID_FACE = [(x, 0.0) for x in np.arange(-0.5, 0.5, 0.04)]


@pytest.mark.parametrize(
    "points, goal_y, policy, is_refused",
    [
        (CHAIR_LEGS, 0.0, UnknownCellPolicy.SCAN, True),
        (CHAIR_LEGS, 0.4, UnknownCellPolicy.SCAN, True),
        (CHAIR_LEGS, 0.55, UnknownCellPolicy.SCAN, False),
        (CHAIR_LEGS, 0.55, UnknownCellPolicy.AVOID, True),
        (SOLID_FACE, 0.33, UnknownCellPolicy.SCAN, False),
        ([(x / 8, y / 8) for x, y in CHAIR_LEGS], 0.4, UnknownCellPolicy.SCAN, True),
    ],
    ids=["under the seat", "between two legs", "beside the legs", "without a scan", "beside a box", "beside a post"],
)
def test_goal_beside_a_new_obstacle_is_refused_unless_a_scan_shows_its_extent(points, goal_y, policy, is_refused):
    grid = Grid(np.full((80, 80), TRAVERSED, np.int8), np.array([-40, -40]))
    costmap = Costmap(grid, (-1.2, -1.2, 1.2, 1.2), 0.17, policy, list(np.array(points)))
    assert is_beside_obstacle(SE2(0.0, goal_y), costmap, 0.09, 0.3) == is_refused


@pytest.mark.parametrize(
    "floor_value, policy, expected_margin_m",
    [
        (TRAVERSED, UnknownCellPolicy.AVOID, 0.25),
        (TRAVERSED, UnknownCellPolicy.SCAN, 0),
        (FREE, UnknownCellPolicy.AVOID, 0),
    ],
)
def test_new_obstacle_is_enlarged_without_a_scan(floor_value, policy, expected_margin_m):
    grid = Grid(np.full((80, 80), floor_value, np.int8), np.array([-40, -40]))
    costmap = Costmap(grid, (-1.2, -1.2, 1.2, 1.2), 0.17, policy, list(np.array(SOLID_FACE)))
    assert costmap.interpolate_clearance_m(np.array([[0.0, 0.8]])) == pytest.approx(0.8 - expected_margin_m, abs=0.03)


@pytest.mark.parametrize("has_passed", [False, True])
def test_narrow_gap_between_new_obstacles_is_open_only_if_the_robot_has_just_passed_it(has_passed):
    costmaps, start, goal = CostmapCache(None, 0.17), np.array([0.0, 1.0]), np.array([0.0, -1.0])
    grid = Grid(np.full((60, 60), TRAVERSED, np.int8), np.array([-30, -30]))
    grid.cells[30, :23] = grid.cells[30, 37:] = OCCUPIED
    costmaps.obstacle_sensor = ObstacleSensor.NONE
    costmaps.set_grid(grid)
    for y in np.arange(-1.0 if has_passed else 0.9, 1.0, 0.04):
        costmaps.record_position(Estimate(0.0, SE2(0.0, y), np.zeros((3, 3)), EstimateState.TRACKING))
    planner = DijkstraPlanner(PathSearchConfig(), costmaps.get_costmap(start[None], 4.0), start, 0.25, goal)
    assert (planner.extract_path(goal) is not None) == has_passed


@pytest.mark.parametrize("has_scan, bounds", [(True, None), (False, (-1.0, -1.0, 1.2, 1.0)), (False, None)])
def test_building_is_explored_with_a_scan_or_within_bounds(tmp_path, has_scan, bounds):
    walls = [
        (-1.5, 0, 0.05, 1.5),
        (5, 0, 0.05, 1.5),
        (1.75, 1.5, 3.3, 0.05),
        (1.75, -1.5, 3.3, 0.05),
        (1.7, -0.6, 0.05, 0.9),
    ]
    geoms = "".join(f'<geom type="box" pos="{x} {y} 1" size="{dx} {dy} 1"/>' for x, y, dx, dy in walls)
    (world := tmp_path / "two_rooms.xml").write_text(f"<mujoco><worldbody>{geoms}</worldbody></mujoco>")
    config = SimulatorConfig(drive="differential", rate_hz=10, scan=has_scan)
    with Simulator(Scene(world=str(world), start={"x": 0.0, "y": 0.0}), config) as simulator:
        loop = ClosedLoop(simulator, [])
        loop.planner = Planner(PlannerConfig(drive="differential", bounds=bounds))
        loop.explore_scene()
    status, max_x = loop.planner.status, max(true_pose.x for _, true_pose in loop.pose_pairs)
    assert simulator.cart.collision_count == 0
    if has_scan or bounds:
        assert status.phase is TaskPhase.EXPLORED and (max_x > 2.0) == has_scan
    else:
        assert status.phase is TaskPhase.REFUSED and "laser scan" in status.reason and max_x == 0


def test_simulator_scans_objects_and_limits_the_base():
    limits = BaseLimits(min_speed_m_s=0.01, min_turn_rad_s=0.01, max_reverse_m=0.15)
    scene = Scene(objects=[Placement(object="duck", x=0.0, y=1.5)])
    with Simulator(scene, SimulatorConfig(drive="differential", base_limits=limits)) as simulator:
        scan = simulator.measure_scan()
        is_hit = np.isfinite(scan.ranges_m)
        assert is_hit.any() and np.abs(scan.bearings[is_hit] - np.pi / 2).max() < 0.25
        assert np.abs(scan.ranges_m[is_hit] - 1.5).max() < 0.3
        for command, expected_x in [(Velocity(0.009, 0.0, 0.009), 0.0), (Velocity(-0.1), -0.15)]:
            for _ in range(45):
                simulator.cart.set_command(command)
                simulator.step()
            assert simulator.cart.T_world_base.is_near(SE2(expected_x), 0.01, 1e-9)
