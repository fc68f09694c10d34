"""Mapping, calibration and relocalisation by keypoints, on synthetic points."""

import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from point_world import CAMERA, PipelineRobot, PointWorld, Robot

from stitch_ros.benchmarks.map_scaling import create_enlarged_map
from stitch_ros.errors import InputError
from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.estimate import EstimateState
from stitch_ros.interfaces.keypoints import DESCRIPTOR_SIZE, Keypoints, normalise_descriptors
from stitch_ros.stitching.map_selector import MapSelector
from stitch_ros.stitching.map_store import MapStore
from stitch_ros.stitching.mapping.map_file import MAP_FORMAT, load_map, serialise_map
from stitch_ros.stitching.submaps.calibration import Calibration, Parameter
from stitch_ros.stitching.submaps.config import VotingConfig
from stitch_ros.stitching.submaps.image_locator import ImageLocator
from stitch_ros.stitching.submaps.image_pairs import measure_rotation
from stitch_ros.stitching.submaps.normal_equations import NormalEquations
from stitch_ros.stitching.submaps.projection import project_points
from stitch_ros.stitching.submaps.voting import VotingIndex, vote_for_poses
from stitch_ros.stitching.trajectory import TrajectoryRecorder

START = SE2(-1.5, -1.5)  # T_world_map.
LENS = Calibration(CAMERA).lens
WORLD = PointWorld(seed=1)


def make_blank_keypoints(brightness):
    return Keypoints(np.zeros((0, 2)), np.zeros(0), np.zeros((0, DESCRIPTOR_SIZE), np.uint8), brightness)


def build_map(world, **camera_errors):
    robot = Robot(world, START, **camera_errors)
    robot.drive(SE2(), 1)
    robot.drive_square()
    robot.stitcher.finish_mapping()
    return robot


def compute_error_m(robot):
    return (START @ robot.stitcher.get_estimate(robot.time_s).pose).distance_to(robot.pose)


@pytest.fixture(scope="module")
def mapping_robot():
    return build_map(WORLD)


@pytest.fixture(scope="module")
def map_path(mapping_robot, tmp_path_factory):
    path = tmp_path_factory.mktemp("submaps") / "map.safetensors"
    MapStore(path).save(mapping_robot.stitcher.map)
    return path


@given(st.integers(0, 10_000))
def test_projection_jacobians_match_finite_differences(seed):
    rng, lens, step = np.random.default_rng(seed), Calibration(CAMERA).lens, 1e-6
    pose = np.array([[*rng.uniform(-3, 3, 3), 0.0, 0.0]])
    point = np.array([[pose[0, 2] + rng.uniform(-0.5, 0.5), rng.uniform(-0.4, 0.4), rng.uniform(0, 0.8)]])
    origin = np.array([[*(pose[0, :2] + rng.uniform(-0.3, 0.3, 2)), 0.3]])
    projection = project_points(point, origin, pose, 0, lens)
    for index, delta in enumerate(step * np.eye(8)):
        moved = project_points(point + delta[5:], origin, pose + delta[:5], 0, lens)
        expected = projection.by_pose[..., index] if index < 5 else projection.by_point[..., index - 5]
        np.testing.assert_allclose((moved.coordinates - projection.coordinates) / step, expected, atol=1e-4)


def test_a_loop_is_mapped_more_accurately_than_odometry_measures_it(mapping_robot):
    odometry_error_m = (START @ SE2(3.0, -1.0, 0.5).inverse() @ mapping_robot.odometry).distance_to(mapping_robot.pose)
    assert compute_error_m(mapping_robot) < 0.01 < 0.05 < odometry_error_m
    scene_map = mapping_robot.stitcher.map
    assert scene_map.graph.count_rows("submaps") == len(scene_map.submaps) >= 6


def test_submaps_have_stitching_matrices(mapping_robot):
    stitches, (first, second, *_) = mapping_robot.stitcher.stitches, mapping_robot.stitcher.map.submaps.submaps
    np.testing.assert_allclose(stitches.R(first, second) @ stitches.predict(second), stitches.predict(first), atol=1e-9)


@pytest.mark.parametrize(("focal_scale", "pitch_deg"), [(1.03, 2.0), (0.97, -5.0)])
def test_the_focal_length_and_the_pitch_are_calibrated(focal_scale, pitch_deg):
    robot = build_map(WORLD, focal_scale=focal_scale, pitch=np.radians(pitch_deg))
    calibration = robot.stitcher.map.calibration
    assert calibration.lens.focal_scale == pytest.approx(focal_scale, abs=0.002)
    assert np.degrees(calibration.values[Parameter.PITCH]) == pytest.approx(pitch_deg, abs=0.1)
    assert compute_error_m(robot) < 0.02


def test_a_map_file_is_unchanged_by_loading_and_saving(map_path):
    tensors, reloaded = (serialise_map(load_map(map_path))[1] for _ in range(2))
    with MAP_FORMAT.open_file(map_path, type(serialise_map(load_map(map_path))[0])) as (_, stored):
        assert len(stored["points"]) > 500 and stored.keys() == tensors.keys() == reloaded.keys()
        for name, tensor in stored.items():
            np.testing.assert_allclose(tensors[name], tensor, atol=1e-5, err_msg=name)


@pytest.mark.parametrize(("name", "column"), [("points", 0), ("views", 1), ("submap_keyframes", 0), ("calibration", 0)])
def test_an_index_out_of_range_is_reported_as_damage(map_path, tmp_path, name, column):
    header, tensors = serialise_map(load_map(map_path))
    tensors[name][0, column] = 1e7
    (path := tmp_path / "map.safetensors").write_bytes(MAP_FORMAT.encode(header, tensors))
    with pytest.raises(InputError, match="damaged"):
        load_map(path)


def test_a_cold_start_finds_the_pose_and_a_repeated_drive_adds_nothing(map_path):
    robot = Robot(WORLD, START, scene_map := load_map(map_path), seed=5)
    submap_count = len(scene_map.submaps)
    assert robot.drive(SE2(), 1)[0].state is EstimateState.TRACKING
    robot.drive_square()
    assert compute_error_m(robot) < 0.02 and len(scene_map.submaps) == submap_count


def test_a_kidnapped_robot_is_found_again(map_path):
    robot = Robot(WORLD, START, load_map(map_path))
    robot.drive(SE2(0.2), 3)
    robot.pose = SE2(1.5, 1.5, np.pi)
    assert robot.drive(SE2(0.2), 3)[-1].has_pose and compute_error_m(robot) < 0.04


def test_another_room_gives_no_pose_and_leaves_the_map_unchanged(map_path):
    robot = Robot(PointWorld(seed=2), START, scene_map := load_map(map_path))
    assert {estimate.state for estimate in robot.drive(SE2(0.2), 12)} == {EstimateState.LOST}
    assert scene_map.revision == 0


def test_a_robot_carried_to_another_room_is_lost_and_maps_nothing_there(map_path):
    robot = Robot(WORLD, START, scene_map := load_map(map_path))
    robot.drive(SE2(0.2), 3)
    robot.world = PointWorld(seed=2)
    assert robot.drive(SE2(0.2), 6)[-1].state is EstimateState.LOST and scene_map.revision == 0


def test_a_symmetric_room_is_ambiguous(tmp_path):
    (world := PointWorld(seed=3)).make_symmetric()
    MapStore(path := tmp_path / "map.safetensors").save(build_map(world).stitcher.map)
    estimates = Robot(world, START, load_map(path)).drive(SE2(0.2), 6)
    assert all(estimate.state is EstimateState.AMBIGUOUS and not estimate.has_pose for estimate in estimates)


@pytest.mark.parametrize(("brightness", "cause"), [(0.01, "dark"), (0.5, "texture")])
def test_a_blank_image_coasts_with_its_cause_and_tracking_resumes(map_path, brightness, cause):
    robot = Robot(WORLD, START, scene_map := load_map(map_path))
    robot.drive(SE2(0.2), 2)
    estimate = robot.drive(SE2(0.2), 6, make_blank_keypoints(brightness))[-1]
    assert estimate.state is EstimateState.COASTING and cause in estimate.reason and scene_map.revision == 0
    assert robot.drive(SE2(0.2), 2)[-1].state is EstimateState.TRACKING and compute_error_m(robot) < 0.03


def test_rotation_alone_coasts_and_gives_no_map():
    robot = Robot(WORLD, START)
    estimate = robot.drive(SE2(yaw=0.25), 20)[-1]
    assert estimate.state is EstimateState.COASTING and "rotation alone" in estimate.reason
    assert robot.stitcher.map.is_empty


def test_one_image_is_located(map_path, rng):
    locator, pose = ImageLocator(load_map(map_path)), SE2(0.0, -1.3, 0.15)
    assert (START @ locator.locate(WORLD.observe(pose, rng), CAMERA).pose).distance_to(pose) < 0.03
    assert locator.locate(PointWorld(seed=2).observe(pose, rng), CAMERA).pose is None


def test_a_rotation_is_measured_and_a_translation_is_not(rng):
    before = WORLD.observe(START, rng)
    assert measure_rotation(before, WORLD.observe(START @ SE2(yaw=0.2), rng), LENS) == pytest.approx(0.2, abs=0.002)
    assert measure_rotation(before, WORLD.observe(START @ SE2(0.4), rng), LENS) is None


@given(st.integers(0, 10_000), st.booleans())
def test_the_banded_solution_equals_the_dense_one(seed, is_shared_fixed):
    rng, equations, dense = np.random.default_rng(seed), NormalEquations(12, 2), np.zeros((40, 14))
    columns = np.array([[*((index + np.arange(3)) % 12), 12, 13] for index in range(40)])
    jacobians, residuals = rng.normal(size=(40, 1, 5)), rng.normal(size=(40, 1))
    equations.add_factors(columns, jacobians, residuals)
    np.put_along_axis(dense, columns, jacobians[:, 0], axis=1)
    dense[:, 12:] *= not is_shared_fixed
    step, covariance = equations.solve(is_shared_fixed)
    np.testing.assert_allclose(step, np.linalg.lstsq(dense, residuals[:, 0])[0], atol=1e-6)
    np.testing.assert_allclose(covariance, np.linalg.pinv(dense.T @ dense)[12:, 12:], atol=1e-6)


def test_a_focal_length_that_is_reported_at_nine_sixteenths_is_corrected():
    robot = PipelineRobot(PointWorld(seed=1, point_count=2000), START, focal_scale=16 / 9)
    robot.drive(SE2(yaw=np.pi / 20), 10)
    robot.drive(SE2(yaw=-np.pi / 20), 10)
    robot.drive_square()
    robot.stitcher.finish_mapping()
    calibration = robot.stitcher.map.calibration
    assert calibration.lens.focal_scale == pytest.approx(16 / 9, rel=0.005) and compute_error_m(robot) < 0.05
    assert "focal length" in calibration.describe_corrections()[0]


def test_an_image_is_located_beside_a_point_where_the_robot_only_rotated(tmp_path, rng):
    robot = Robot(world := PointWorld(seed=4, point_count=2500), START)
    robot.drive(SE2(), 1)
    robot.drive(SE2(0.2), 8)
    robot.drive(SE2(yaw=0.22), 20)
    robot.stitcher.finish_mapping()
    MapStore(path := tmp_path / "map.safetensors").save(robot.stitcher.map)
    pose = robot.pose @ SE2(0.1, 0.25, -1.2)
    assert (START @ ImageLocator(load_map(path)).locate(world.observe(pose, rng), CAMERA).pose).distance_to(pose) < 0.05


def test_a_wrong_initial_pose_does_not_make_the_map_writable(map_path):
    robot = Robot(PointWorld(seed=2), START, scene_map := load_map(map_path))
    robot.stitcher.set_initial_pose(SE2(0.0, 0.0, np.pi), 0.01 * np.eye(3))
    robot.drive(SE2(0.2), 8)
    assert not robot.stitcher.is_map_writable and scene_map.revision == 0


def test_rotation_alone_gives_a_trajectory():
    robot = Robot(WORLD, START)
    recorder = TrajectoryRecorder(robot.stitcher)
    for index in range(6):
        robot.drive(SE2(yaw=0.02), 1)
        recorder.add_frame(index)
    robot.stitcher.finish_mapping()
    assert recorder.compute_trajectory()[-1][1].yaw == pytest.approx(0.1, abs=0.02)


@pytest.mark.parametrize(
    ("names", "seed", "room"), [(["hall"], 1, "hall"), (["hall"], 2, "unknown"), (["hall", "copy"], 1, "ambiguous")]
)
def test_keypoints_select_the_room(map_path, tmp_path, names, seed, room):
    for name in names:
        shutil.copy(map_path, tmp_path / f"{name}.safetensors")
    robot = PipelineRobot(
        PointWorld(seed),
        START if seed == 1 else SE2(-4.5),
        create_localiser=lambda stitcher: MapSelector(tmp_path, stitcher, MapStore()),
    )
    estimate = robot.drive(SE2(0.3), 19 if room == "unknown" else 4)[-1]
    assert robot.pipeline.localiser.room == room
    assert (estimate.state is EstimateState.AMBIGUOUS) == (room == "ambiguous")
    assert room != "hall" or compute_error_m(robot) < 0.03


def test_an_odometry_reset_before_any_point_has_a_range_starts_the_map_again():
    robot = Robot(WORLD, START)
    robot.drive(SE2(yaw=0.25), 4)
    robot.odometry = SE2(40.0)
    assert robot.drive(SE2(0.2), 10)[-1].state is EstimateState.MAPPING and not robot.stitcher.map.is_empty


@pytest.mark.parametrize("pose", [SE2(0.4, -0.5, 0.1), SE2(-0.9, 0.3, -0.15)])
def test_distant_points_near_the_horizon_vote_for_the_pose(pose, rng):
    world = PointWorld(seed=5, point_count=80)
    world.positions = rng.uniform([7, -6, 0.15], [14, 6, 0.45], (80, 3))  # Their slopes give no range.
    x, y, _ = world.positions.T
    index = VotingIndex(normalise_descriptors(world.descriptors), world.positions, np.arctan2(y, x), np.hypot(x, y))
    votes = vote_for_poses(index, world.observe(pose, rng), np.zeros(2), LENS, VotingConfig())
    assert any(vote.is_near(pose, 0.3, 0.03) for vote in votes)


def test_a_revisit_that_the_map_localises_adds_no_point_to_its_file(map_path):
    robot = Robot(WORLD, START @ SE2(0.5, 0.9, 0.3), scene_map := load_map(map_path), seed=6)
    point_count = scene_map.submaps.point_count
    robot.drive(SE2(0.2), 12)
    robot.stitcher.finish_mapping()
    assert compute_error_m(robot) < 0.03 and len(serialise_map(scene_map)[1]["points"]) == point_count


def test_a_copy_of_one_wall_gives_no_pose_after_views_that_contradict_it(map_path):
    world, is_copied = PointWorld(seed=2), WORLD.positions[:, 0] == 5
    world.positions[is_copied], world.descriptors[is_copied] = WORLD.positions[is_copied], WORLD.descriptors[is_copied]
    assert Robot(world, START, load_map(map_path)).drive(SE2(0.2), 3)[-1].has_pose
    robot = Robot(world, START @ SE2(0.0, 2.0, -np.pi / 2), load_map(map_path))
    estimates = robot.drive(SE2(0.2), 10) + robot.drive(SE2(yaw=np.pi / 6), 3) + robot.drive(SE2(0.2), 3)
    assert not any(estimate.has_pose for estimate in estimates) and "the way there" in estimates[-1].reason


def test_a_wrong_confirmed_pose_is_replaced_although_new_points_track_it(map_path):
    world, (x, y, _) = PointWorld(seed=2), WORLD.positions.T
    world.positions[x == 5], world.descriptors[x == 5] = WORLD.positions[x == 5], WORLD.descriptors[x == 5]
    # The first wall in view is a copy. The next shows that the mapped room is rotated by half a turn.
    world.positions[y == -5] = WORLD.positions[y == -5] * [-1, -1, 1]
    world.descriptors[y == -5] = WORLD.descriptors[y == -5]
    robot = Robot(world, START, load_map(map_path))
    robot.drive(SE2(0.2), 15)
    assert robot.stitcher.is_map_writable and compute_error_m(robot) < 0.05
    estimate = (robot.drive(SE2(yaw=np.pi / 14), 7) + robot.drive(SE2(0.2), 6))[-1]
    assert estimate.has_pose and (SE2(yaw=np.pi) @ START @ estimate.pose).is_near(robot.pose, 0.1, 0.03)


def test_points_that_move_together_do_not_pull_the_pose_away_from_odometry(map_path):
    robot = Robot(world := PointWorld(seed=1), START, load_map(map_path))
    robot.drive(SE2(0.2), 10)
    world.positions[np.arange(len(world.positions)) % 20 < 12, 0] += 0.1
    robot.drive(SE2(0.2), 1)
    assert compute_error_m(robot) < 0.03


def test_a_cold_start_finds_the_pose_in_a_map_ten_times_as_large(map_path, rng):
    robot = Robot(WORLD, START, scene_map := create_enlarged_map(map_path, rng))
    assert scene_map.graph.count_rows("submaps") == 10 * len(load_map(map_path).submaps)
    assert robot.drive(SE2(0.2), 3)[-1].has_pose and compute_error_m(robot) < 0.03
