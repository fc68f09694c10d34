"""A map is modified only after independent evidence has confirmed the place."""

from dataclasses import replace
from functools import partial
from itertools import product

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
from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.estimate import EstimateState
from stitch_ros.interfaces.sighting import AngularExtent, Sighting, SightingStatus
from stitch_ros.stitching.frontend.localisation_state import LocalisationEvent, LocalisationState, get_next_state
from stitch_ros.stitching.map_store import MapStore
from stitch_ros.stitching.mapping.map_file import load_map, serialise_map

POSE_COVARIANCE = 0.05**2 * np.eye(3)
SINGLE_OBJECT_VIEW = SE2(0.9, 0.0)  # Only the first object of the row is in view.


@pytest.fixture(scope="module")
def map_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("maps") / "row.safetensors"
    MapStore(path).save(map_row(np.random.default_rng(1)).stitcher.map)
    return path


@pytest.fixture
def single_object_map_path(tmp_path, rng):
    drive_to(run := create_row(rng, names="a"), SE2(0.5))
    MapStore(path := tmp_path / "single.safetensors").save(run.stitcher.map)
    return path


def restart_in_map(path, names, poses, rng):
    """Start at SINGLE_OBJECT_VIEW among objects `names` at `poses`, with an encoder that has all the tests' classes."""
    run = SyntheticRun([make_circular_class(name) for name in names], poses, rng)
    run.stitcher.set_object_classes(make_circular_class(name) for name in "abcdexyz")
    run.stitcher.set_map(load_map(path))
    run.pose, run.odometer.T_odom_base = SINGLE_OBJECT_VIEW, SE2(7.0, 7.0, 1.0)
    return run


def assert_map_equals_file(scene_map, path):
    (header, tensors), (expected_header, expected_tensors) = serialise_map(scene_map), serialise_map(load_map(path))
    assert header == expected_header and scene_map.revision == scene_map.occupancy.revision == 0
    for name, expected in expected_tensors.items():
        np.testing.assert_array_equal(tensors[name], expected)


def test_only_confirmation_verifies_an_unverified_state():
    for state, event in product(LocalisationState, LocalisationEvent):
        if not state.is_verified:
            assert get_next_state(state, event).is_verified == (event is LocalisationEvent.PLACE_CONFIRMED)


@pytest.mark.parametrize("has_initial_pose", [False, True])
@pytest.mark.parametrize("sees_all", [False, True])
@pytest.mark.parametrize("other_names", ["xyz", "aaa", "dbe"], ids=["new classes", "duplicates", "mapped classes"])
def test_other_room_with_one_shared_object_is_lost_and_leaves_the_map_unchanged(
    map_path, rng, other_names, sees_all, has_initial_pose
):
    poses = [ROW_POSES[0], SE2(2.6, 1.7, 2.0), SE2(1.6, 2.9, -1.0), SE2(2.4, 4.2, 0.3)]
    run = restart_in_map(map_path, "a" + other_names, poses, rng)
    run.stitcher.update = partial(run.stitcher.update, sees_all=sees_all)
    if has_initial_pose:
        run.stitcher.set_initial_pose(run.pose, POSE_COVARIANCE)
    drive_to(run, SE2(), SE2(0.0, 1.2))
    estimates = drive_to(run, ROW_END, SE2(), SINGLE_OBJECT_VIEW)
    assert {estimate.state for estimate in estimates} == {EstimateState.LOST}
    assert "may not be the mapped place" in estimates[-1].reason
    assert_map_equals_file(run.stitcher.map, map_path)


def test_room_with_only_the_shared_object_is_lost_once_the_others_are_missing(map_path, rng):
    run = restart_in_map(map_path, "a", ROW_POSES[:1], rng)
    assert "missing from its mapped position" in drive_to(run, SE2(), ROW_END, SE2())[-1].reason
    assert_map_equals_file(run.stitcher.map, map_path)


def test_obstacles_reach_the_planner_at_once_and_the_map_after_confirmation(map_path, rng):
    run = restart_in_map(map_path, "abcde", ROW_POSES, rng)
    obstacle = Sighting(None, verdict=SightingStatus.UNKNOWN, extent=AngularExtent(-0.5, -0.4, 1.5))
    assert is_localised(run.process_frame([*run.generate_sightings(run.pose), obstacle]), run)
    assert (run.stitcher.occupancy.hit_counts.cells > 0).any()
    assert_map_equals_file(run.stitcher.map, map_path)
    run.pose = SE2(0.0, 0.6, 0.2)  # Two objects are in view, and the obstacle is not.
    run.odometer.T_odom_base @= SINGLE_OBJECT_VIEW.inverse() @ run.pose
    run.time_s += 1.0
    assert is_localised(run.process_frame(), run) and run.stitcher.is_place_confirmed
    assert (run.stitcher.map.occupancy.hit_counts.cells > 0).any()


def test_restarted_robot_relocalises_from_one_object_and_extends_the_map(map_path, rng):
    run = restart_in_map(map_path, "abcdex", [*ROW_POSES, SE2(2.0, 6.0)], rng)
    assert run.process_frame([]).state is EstimateState.LOST
    run.pose = SE2(1.0, 3.6)
    assert is_localised(run.process_frame(), run)
    drive_to(run, SE2(0.0, 6.0))
    assert compute_map_error_m(run) < 0.005


def test_new_object_in_the_mapped_room_is_added_once_a_second_landmark_matches(map_path, rng):
    run = restart_in_map(map_path, "abcdex", [*ROW_POSES, SE2(2.8, -0.6)], rng)
    assert [run.process_frame() for _ in range(6)][-1].state is EstimateState.LOST
    assert is_localised(drive_to(run, SE2(), SE2(0.0, 1.0), SE2(0.3, 0.0))[-1], run)
    assert compute_map_error_m(run) < 0.005


def test_retrained_model_is_reported_and_its_object_is_remapped(map_path, rng):
    run = restart_in_map(map_path, "abcde", ROW_POSES, rng)
    expected_keys, run.pose = get_landmark_poses(run).keys(), SE2()
    run.object_classes[2] = replace(run.object_classes[2], fingerprint="retrained")
    run.stitcher.set_object_classes(run.object_classes)
    run.object_poses[2, 2] += 2.0
    assert run.stitcher.landmarks.get_retrained_class_names() == ["c"]
    assert all(is_localised(estimate, run) for estimate in run.follow_waypoints([ROW_END]))
    assert not run.stitcher.landmarks.get_retrained_class_names()
    assert get_landmark_poses(run).keys() == expected_keys and compute_map_error_m(run) < 0.005


def test_single_object_map_localises_but_stays_read_only(single_object_map_path, rng):
    run = restart_in_map(single_object_map_path, "ax", ROW_POSES[:2], rng)
    assert is_localised(drive_to(run, SE2(0.7, -0.3))[-1], run)
    assert drive_to(run, SE2(0.0, 0.6), SE2(0.0, 1.0))[-1].state is EstimateState.LOST
    assert_map_equals_file(run.stitcher.map, single_object_map_path)


def test_initial_pose_confirms_a_single_object_map(single_object_map_path, rng):
    run = restart_in_map(single_object_map_path, "ax", ROW_POSES[:2], rng)
    run.stitcher.set_initial_pose(run.pose, POSE_COVARIANCE)
    assert all(is_localised(estimate, run) for estimate in run.follow_waypoints([SE2(0.0, 0.6), SE2(0.0, 1.0)]))
    assert compute_map_error_m(run) < 0.005


def test_mapping_continues_after_an_odometry_gap_if_one_object_agrees_with_the_previous_pose(rng):
    run = create_row(rng, names="ab")
    run.object_poses[1, 0] = REMOVED_X_M
    drive_to(run, SINGLE_OBJECT_VIEW)
    assert run.stitcher.update(run.time_s, None, [], run.camera).state is EstimateState.LOST
    run.object_poses[1] = np.array(ROW_POSES[1])
    assert all(is_localised(estimate, run) for estimate in run.follow_waypoints([SE2(0.0, 0.6), SE2(0.0, 1.0)]))
    assert compute_map_error_m(run) < 0.005


def test_robot_carried_to_another_room_does_not_extend_its_map(rng):
    run = map_row(rng)
    revision = run.stitcher.map.revision
    run.object_classes = [make_circular_class(name) for name in "axyzw"]
    run.stitcher.set_object_classes(make_circular_class(name) for name in "abcdexyzw")
    run.pose, run.odometer.T_odom_base = SINGLE_OBJECT_VIEW, SE2(7.0, 7.0, 1.0)
    assert drive_to(run, SE2(), ROW_END)[-1].state is EstimateState.LOST and run.stitcher.map.revision == revision
