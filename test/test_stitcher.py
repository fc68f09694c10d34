"""Tracking, mapping, recovery and goal resolution, on synthetic sightings."""

from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
import pytest
from stitching_fixture import (
    REMOVED_X_M,
    ROW_END,
    ROW_POSES,
    compute_map_error_m,
    create_row,
    drive_to,
    get_landmark_poses,
    is_localised,
    map_row,
)

from stitch_ros.benchmarks.datasets.synthetic import SyntheticRun, make_circular_class
from stitch_ros.errors import InputError
from stitch_ros.geometry.camera import Mount
from stitch_ros.geometry.grid import FREE, OCCUPIED, UNKNOWN
from stitch_ros.geometry.representation import compute_action, from_latent
from stitch_ros.geometry.se2 import SE2
from stitch_ros.geometry.statistics import compute_mahalanobis_sq
from stitch_ros.interfaces.estimate import EstimateState
from stitch_ros.interfaces.sighting import AngularExtent, Sighting, SightingStatus
from stitch_ros.stitching.config import StitcherConfig
from stitch_ros.stitching.goal import Goal
from stitch_ros.stitching.localiser import Frame
from stitch_ros.stitching.stitcher import Stitcher


@pytest.fixture
def run(rng):
    return map_row(rng)


def count_keyframes(run):
    return run.stitcher.map.graph.count_rows("keyframes")


def resolve_goal_at(run, pose):
    return run.stitcher.resolve(Goal(run.generate_sightings(pose)))


def test_row_is_mapped_and_each_state_is_reported(rng):
    run = create_row(rng)
    assert run.process_frame().state is EstimateState.MAPPING
    drive_to(run, ROW_END, SE2())
    assert compute_map_error_m(run) < 0.005
    assert [run.process_frame() for _ in range(40)][-1].state is EstimateState.TRACKING
    first, *_, last = drive_to(run, SE2(yaw=-2.0), SE2(-3.0, 0.0, -2.0))
    assert last.state is EstimateState.COASTING and last.position_sigma_m > 2 * first.position_sigma_m
    assert run.process_frame().state is EstimateState.COASTING
    assert "too far on odometry alone" in drive_to(run, SE2(-80.0, 0.0, -2.0))[-1].reason


def test_r_and_p_predict_objects_out_of_view(run):
    stitches, first, last = run.stitcher.stitches, run.stitcher.landmarks.find("a"), run.stitcher.landmarks.find("e")
    z = run.generate_sightings(run.pose)[0].z
    assert from_latent(stitches.R(last, first) @ z).distance_to(ROW_POSES[4].inverse() @ run.pose) < 0.08
    start, motion = run.odometer.T_odom_base, SE2(0.5, 3.0, 1.0)
    action = compute_action(start, start @ motion)
    z_end = stitches.R(last, first) @ stitches.rollout(first, z, np.tile(action / 400, (400, 1)))[-1]
    assert from_latent(z_end).distance_to(ROW_POSES[4].inverse() @ run.pose @ motion) < 0.06
    np.testing.assert_allclose(stitches.action(first, z, last, z_end), action, atol=1e-9)


def test_objects_never_covisible_are_connected_and_loop_closure_improves_them(rng):
    corners = [SE2(0, 0, 0), SE2(9, 0, np.pi / 2), SE2(9, 9, np.pi), SE2(0, 9, -np.pi / 2)]
    poses = [corner @ SE2(2.5, -0.6) for corner in corners]
    run = SyntheticRun([make_circular_class(name) for name in "abcd"], poses, rng)
    for previous, corner in pairwise(corners):
        drive_to(run, replace(corner, yaw=previous.yaw), corner)
    drive_to(run, SE2(0, 0, -np.pi / 2))
    last, open_loop_error_m = run.stitcher.landmarks.find("d"), compute_map_error_m(run)
    open_loop_variance = np.trace(last.covariance)
    assert compute_mahalanobis_sq(np.array(last.pose.inverse() @ poses[3]), last.covariance) < 16
    assert open_loop_variance > 0.05**2
    assert is_localised(drive_to(run, SE2(), SE2(1.5))[-1], run)
    assert compute_map_error_m(run) < open_loop_error_m / 2 and np.trace(last.covariance) < open_loop_variance / 2


def test_single_wrong_sighting_neither_adds_nor_moves_a_landmark(run):
    run.stitcher.set_object_classes([*run.object_classes, make_circular_class("absent")])
    expected = get_landmark_poses(run)
    correct = run.generate_sightings(run.pose)[0]
    for wrong in (
        replace(correct, kind="absent"),
        replace(correct, kind="e"),
        replace(correct, viewpoint=replace(correct.viewpoint, azimuth=0.0)),
    ):
        assert is_localised(run.process_frame([wrong]), run)
    drive_to(run, SE2(0.0, 0.3))
    actual = get_landmark_poses(run)
    assert actual.keys() == expected.keys()
    assert all(actual[key].distance_to(pose) < 0.005 for key, pose in expected.items())


def test_stationary_robot_neither_grows_the_graph_nor_shrinks_the_covariance(run):
    first, keyframe_count = run.process_frame(), count_keyframes(run)
    last = [run.process_frame() for _ in range(300)][-1]
    assert last.position_sigma_m == pytest.approx(first.position_sigma_m) and count_keyframes(run) == keyframe_count


def test_revisits_add_no_keyframes_and_a_later_move_is_not_taken_for_a_loop(run):
    keyframe_counts = []
    for _ in range(25):
        drive_to(run, ROW_END, SE2())
        keyframe_counts.append(count_keyframes(run))
    assert keyframe_counts[11] - keyframe_counts[9] <= 3
    expected_keys = get_landmark_poses(run).keys()
    run.object_poses[2, 0] += 0.3
    drive_to(run, ROW_END)
    assert get_landmark_poses(run).keys() == expected_keys and compute_map_error_m(run) < 0.006


def test_kidnapped_robot_relocalises_from_two_objects_in_one_frame(run):
    run.pose = SE2(0.0, 3.0)
    assert is_localised(run.process_frame(), run)
    drive_to(run, ROW_END)
    assert compute_map_error_m(run) < 0.005


def test_kidnapped_robot_that_sees_one_object_is_lost_and_changes_no_landmark(run):
    expected_keys, run.pose = get_landmark_poses(run).keys(), SE2(0.9, 3.6)
    drive_to(run, SE2(1.1, 3.6))
    estimate = [run.process_frame() for _ in range(5)][-1]
    assert estimate.state is EstimateState.LOST and "d is not at its mapped position" in estimate.reason
    assert get_landmark_poses(run).keys() == expected_keys
    assert is_localised(drive_to(run, SE2(0.0, 3.6))[-1], run) and compute_map_error_m(run) < 0.005


@pytest.mark.parametrize("fault", ["jump", "reset", "nan", "clock"])
def test_odometry_or_clock_fault_keeps_the_map_and_one_object_recovers_the_pose(run, fault):
    drive_to(run, SE2(0.9, 0.0, -2.0))
    odometry = run.odometer.T_odom_base
    faulty_poses = {"jump": odometry @ SE2(0.5), "reset": SE2(), "nan": SE2(np.nan), "clock": odometry}
    run.odometer.T_odom_base = faulty_poses[fault]
    run.time_s *= fault != "clock"
    assert run.process_frame().state is EstimateState.LOST
    if fault == "nan":
        run.odometer.T_odom_base = odometry
    assert is_localised(drive_to(run, SE2(0.9, 0.0))[-1], run)
    drive_to(run, SE2(), ROW_END)
    assert compute_map_error_m(run) < 0.005


@pytest.mark.parametrize("missing_odometry", [None, SE2(np.nan), SE2(yaw=np.inf)])
def test_robot_without_odometry_is_lost_although_landmarks_are_visible(run, missing_odometry):
    revision, update = run.stitcher.map.revision, run.stitcher.update
    run.stitcher.update = lambda time_s, _, *arguments: update(time_s, missing_odometry, *arguments)
    estimates = drive_to(run, SE2(0.0, 1.0))
    assert {(estimate.state, estimate.reason) for estimate in estimates} == {(EstimateState.LOST, "no odometry")}
    assert run.stitcher.map.revision == revision
    run.stitcher.update = update
    estimate = run.process_frame()
    assert is_localised(estimate, run) and (estimate.T_map_odom @ run.odometer.T_odom_base).distance_to(run.pose) < 0.08


def test_constant_odometry_does_not_deform_the_map(run):
    for y in np.arange(0, 3.0, 0.03):
        run.pose = SE2(0.0, y)
        estimate = run.process_frame()
        assert estimate.state is EstimateState.LOST or estimate.pose.distance_to(run.pose) < 0.25
    assert is_localised(drive_to(run, ROW_END)[-1], run) and compute_map_error_m(run) < 0.005


@pytest.mark.parametrize("shift", [(0.3, 0.0), (-0.6, 0.1), (0.5, 0.6), (0.0, 0.15), (-0.3, 0.0)])
def test_moved_object_is_remapped_with_its_id(run, shift):
    expected_keys = get_landmark_poses(run).keys()
    run.object_poses[2, :2] += shift
    drive_to(run, ROW_END)
    assert get_landmark_poses(run).keys() == expected_keys and compute_map_error_m(run) < 0.006


def test_absent_object_is_removed_unless_its_position_is_occluded(run):
    run.object_poses[2, 0] = REMOVED_X_M
    occluder = Sighting(None, verdict=SightingStatus.UNKNOWN, extent=AngularExtent(-1.0, 1.0, 1.0))
    drive_to(run, SE2(0.0, 1.0))
    generate_sightings = run.generate_sightings
    run.generate_sightings = lambda pose: [*generate_sightings(pose), occluder]
    drive_to(run, ROW_END)
    assert len(run.stitcher.landmarks) == 5
    run.generate_sightings = generate_sightings
    drive_to(run, SE2())
    assert len(run.stitcher.landmarks) == 4 and compute_map_error_m(run) < 0.005


def test_duplicate_instances_are_distinct_and_a_goal_that_shows_only_one_is_ambiguous(rng):
    run = map_row(rng, names="abcbe")
    assert compute_map_error_m(run) < 0.006
    assert "ambiguous" in resolve_goal_at(run, SE2(1.0, 3.6)).reason
    assert resolve_goal_at(run, SE2(0.0, 4.2)).pose.distance_to(SE2(0.0, 4.2)) < 0.1


def test_confirmed_duplicate_does_not_inherit_the_id_of_a_removed_instance(rng):
    run = map_row(rng, names="abcbe")
    previous_keys, run.object_poses[1, 0] = get_landmark_poses(run).keys(), REMOVED_X_M
    drive_to(run, ROW_END, SE2())
    assert previous_keys - get_landmark_poses(run).keys() == {(1, "b")} and compute_map_error_m(run) < 0.006


def test_static_objects_have_one_landmark_per_class_even_if_first_seen_together(rng):
    run = create_row(rng, names="aab")
    run.stitcher, run.pose = Stitcher(run.object_classes, StitcherConfig(objects_may_move=False)), SE2(0.0, 0.6)
    assert [sighting.kind for sighting in run.generate_sightings(run.pose)] == ["a", "a"]
    drive_to(run, SE2(0.3, 0.6), SE2(0.0, 0.6))
    assert [(landmark.object_class.name, landmark.provisional) for landmark in run.stitcher.landmarks] == [("a", False)]


def test_without_masks_an_unobserved_object_stays_in_the_map(run):
    run.stitcher.update, run.object_poses[2, 0] = partial(run.stitcher.update, sees_all=False), REMOVED_X_M
    drive_to(run, ROW_END, SE2())
    assert len(run.stitcher.landmarks) == 5


def test_landmark_that_only_drift_places_in_view_is_not_removed(rng):
    run = SyntheticRun([make_circular_class(name) for name in "ab"], [SE2(2.5, 0.0), SE2(2.5, 4.5)], rng)
    drive_to(run, SE2(0.5), SE2(-12.0))
    run.pose = SE2(-12.0, 4.0)  # Wheel slip far from any object, after which the map predicts a next to b.
    drive_to(run, SE2(1.2, 4.0), SE2(0.0, 4.0))
    assert len(run.stitcher.landmarks) == 2


def test_symmetric_objects_are_landmarks_but_do_not_determine_a_pose_alone(rng):
    run = map_row(rng, symmetries=(1, 0, 2, 0, 4))
    assert compute_map_error_m(run) < 0.01 and is_localised(drive_to(run, ROW_END)[-1], run)
    for single_object_view in (SE2(1.0, 1.2), SE2(1.0, 2.4)):
        assert "ambiguous" in resolve_goal_at(run, single_object_view).reason
    run.pose = SE2(0.0, 1.8)
    assert is_localised(run.process_frame(), run)


def test_goal_is_refused_searchable_or_resolved(run):
    assert "nothing recognised" in run.stitcher.resolve(Goal([])).reason
    (sighting,) = run.generate_sightings(SE2(1.0, 4.8))
    assert run.stitcher.resolve(Goal([sighting])).pose.distance_to(SE2(1.0, 4.8)) < 0.1
    run.stitcher.remove_landmark("e")
    assert run.stitcher.resolve(Goal([sighting])).searchable
    with pytest.raises(InputError, match="no object 'e'"):
        run.stitcher.remove_landmark("e")


def test_map_error_cancels_near_the_goal(run):
    target, landmarks = SE2(1.0, 2.4), run.stitcher.landmarks
    goal, run.stitcher.frozen = Goal(run.generate_sightings(target)), True
    landmarks.set_pose(landmarks.find("c"), landmarks.find("c").pose @ SE2(0.02, 0.02))
    drive_to(run, target)
    for _ in range(20):
        estimate, resolved = run.process_frame(), run.stitcher.resolve(goal)
    assert resolved.in_view and resolved.pose.distance_to(estimate.pose) < 0.01


def test_estimate_is_the_base_pose_when_the_camera_is_offset(rng):
    run = create_row(rng)
    T_base_camera, generate_sightings = SE2(0.2, -0.1, 0.3), run.generate_sightings
    run.camera = replace(run.camera, mount=Mount(0.3, T_base_camera))
    run.generate_sightings = lambda pose: generate_sightings(pose @ T_base_camera)
    assert is_localised(drive_to(run, ROW_END, SE2(0.0, 4.8, -0.8))[-1], run) and compute_map_error_m(run) < 0.005


@pytest.mark.parametrize("origin", [SE2(), SE2(5e5, 4e6)])
def test_unrecognised_segment_is_an_obstacle(rng, origin):
    run = SyntheticRun([], np.zeros((0, 3)), rng)
    run.stitcher.set_initial_pose(origin, np.eye(3))
    run.process_frame([Sighting(None, verdict=SightingStatus.UNKNOWN, extent=AngularExtent(-0.1, 0.1, 1.5))])
    grid = run.stitcher.occupancy.render_grid(run.stitcher.landmarks)
    points = origin.apply(np.array([[1, 0], [1.55, 0], [2.2, 0], [2.2, 1], [-1, 0]]))
    columns, rows = np.round(grid.to_cells(points)).astype(int).T
    assert grid.cells[rows, columns].tolist() == [FREE, OCCUPIED, UNKNOWN, FREE, UNKNOWN]


def test_grid_stops_growing_at_its_limit_with_one_warning(rng):
    run = SyntheticRun([], np.zeros((0, 3)), rng)
    frames = [Frame(1e4 * index, SE2(500.0 * index, 500.0 * index), [], run.camera) for index in range(3)]
    warnings = [run.stitcher.process_frame(frame).warnings for frame in frames]
    assert [len(lines) for lines in warnings] == [0, 1, 0] and "limit of 16000000 cells" in warnings[1][0]
    assert run.stitcher.occupancy.hit_counts.cells.size < 100_000


@pytest.mark.parametrize("pose", [SE2(1e300), SE2(yaw=np.nan)])
def test_initial_pose_out_of_range_is_refused(pose):
    with pytest.raises(InputError, match="initial pose"):
        Stitcher().set_initial_pose(pose, np.eye(3))


def test_frozen_map_keeps_its_landmarks(run):
    expected, run.stitcher.frozen = get_landmark_poses(run), True
    run.object_poses[2, 0] += 0.5
    assert is_localised(drive_to(run, ROW_END, SE2(-0.5, 0.0))[-1], run) and get_landmark_poses(run) == expected
