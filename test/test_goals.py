"""Goal images and named places in a world of points: locating, direct matching, verification and storage."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from goal_fixture import PERIOD_S, ROUTE_START, GoalFixture, map_room
from hypothesis import given
from hypothesis import strategies as st
from point_world import CAMERA, PointWorld

from stitch_ros.errors import InputError
from stitch_ros.geometry.grid import FREE, OCCUPIED, PROBABLY_FREE, TRAVERSED, UNKNOWN, Grid
from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.estimate import GoalFailure
from stitch_ros.interfaces.goal_request import GoalRequest, StoredPose
from stitch_ros.interfaces.keypoints import Keypoints, normalise_descriptors
from stitch_ros.perception.keypoints.extractor import extract_keypoints
from stitch_ros.planning.status import TaskCause, TaskPhase
from stitch_ros.stitching.goal import Goal
from stitch_ros.stitching.goals import image_goal
from stitch_ros.stitching.goals.candidate_search import SCORED_VIEW_COUNT, CandidateSearch, find_unobstructed_pose
from stitch_ros.stitching.goals.commands import check_snapshot_view, remove_place, save_place
from stitch_ros.stitching.goals.config import CandidateConfig, DirectMatchingConfig, GoalConfig
from stitch_ros.stitching.goals.context import LiveView
from stitch_ros.stitching.goals.direct_matching import DirectMatcher
from stitch_ros.stitching.goals.image_location import KeypointLocation, match_with_map
from stitch_ros.stitching.goals.intrinsics import mirror_keypoints
from stitch_ros.stitching.goals.keypoint_servo import can_verify_arrival
from stitch_ros.stitching.map_store import MapStore
from stitch_ros.stitching.mapping.map_file import load_map, serialise_map
from stitch_ros.stitching.mapping.place_schema import deserialise_places, serialise_places
from stitch_ros.stitching.mapping.places import MAX_PLACE_COUNT, AnchoredPose, Place, Places

GOAL = ROUTE_START @ SE2(2.2, 0.05, 0.1)
BLANK_VIEW = Keypoints(np.zeros((0, 2)), np.zeros(0), np.zeros((0, 72), np.uint8))
EMPTY_PLACE = Place(AnchoredPose(-1, SE2(1.0, 2.0, 0.5)), [], None, SE2())


@pytest.fixture(scope="module")
def mapped_room(tmp_path_factory):
    world, scene_map = map_room()
    MapStore(path := tmp_path_factory.mktemp("goals") / "map.safetensors").save(scene_map)
    return world, path


@pytest.fixture
def robot(mapped_room):
    return GoalFixture(*mapped_room)


def add_furniture(world, T_world_front, point_count=150, half_width_m=0.4):
    """Add textured points on the plane x = 0 of `T_world_front`, and return their rows."""
    rng, rows = np.random.default_rng(7), len(world.positions) + np.arange(point_count)
    points = rng.uniform([0, -half_width_m, 0.1], [0.05, half_width_m, 0.55], (point_count, 3))
    points[:, :2] = T_world_front.apply(points[:, :2])
    world.positions = np.vstack([world.positions, points])
    world.descriptors = np.vstack([world.descriptors, PointWorld(7, point_count).descriptors])
    return rows


def move_points(world, rows, T_world_pivot, motion):
    world.positions[rows, :2] = (T_world_pivot @ motion @ T_world_pivot.inverse()).apply(world.positions[rows, :2])


def test_plain_image_is_reached_with_minimum_speeds_and_without_reversing(robot):
    status = robot.drive_to_goal(keypoints=robot.observe(GOAL), has_intrinsics=False)
    assert (status.phase, status.reason) == (TaskPhase.REACHED, "") and robot.is_at(GOAL)
    assert -PERIOD_S * sum(min(command.x, 0) for command in robot.commands) < 0.15


def test_direct_matching_cancels_the_error_of_the_goal_pose(robot):
    keypoints, goal_pose = robot.observe(GOAL), ROUTE_START.inverse() @ GOAL @ SE2(0.04, -0.05, 0.02)
    robot.stitcher.map.places.add("desk", Place(AnchoredPose(-1, goal_pose), [], keypoints, SE2()))
    assert robot.drive_to_goal(name="desk").phase is TaskPhase.REACHED and robot.is_at(GOAL)


@pytest.mark.parametrize("focal_scale", [1 / 0.8, 1 / 0.9, 1.27, 0.82, 1.04])
def test_cropped_or_other_lens_image_is_refused_with_its_focal_length(robot, focal_scale):
    goal = robot.resolve(keypoints=robot.world.observe(GOAL, robot.rng, focal_scale), has_intrinsics=False)
    assert goal.pose is None and "cropped or from another lens" in goal.reason
    assert float(goal.reason.split("about ")[1].split()[0]) == pytest.approx(focal_scale, abs=0.02)


def test_mirrored_image_is_refused(robot):
    goal = robot.resolve(keypoints=mirror_keypoints(robot.observe(GOAL)), has_intrinsics=False)
    assert goal.pose is None and "mirrored" in goal.reason


def test_mirrored_keypoints_equal_those_of_the_mirrored_image(rng):
    image = cv2.resize(rng.integers(256, size=(24, 32), dtype=np.uint8), (640, 480), interpolation=cv2.INTER_CUBIC)
    predicted, actual = (
        mirror_keypoints(extract_keypoints(image, CAMERA)),
        extract_keypoints(image[:, ::-1].copy(), CAMERA),
    )
    offsets = np.linalg.norm(predicted.coordinates[:, None] - actual.coordinates, axis=2)
    rows, columns = np.nonzero((offsets < 1e-3) & (predicted.sigmas[:, None] == actual.sigmas))
    similarities = np.vecdot(*map(normalise_descriptors, (predicted.descriptors[rows], actual.descriptors[columns])))
    assert len(rows) > 100 and np.median(similarities) > 0.97


def test_image_of_another_building_is_refused_before_the_robot_moves(robot):
    status = robot.drive_to_goal(keypoints=PointWorld(3).observe(GOAL, robot.rng))
    assert (status.phase, status.cause) == (TaskPhase.REFUSED, TaskCause.GOAL_NOT_LOCATED)
    assert "cannot be located" in status.reason and not np.any(robot.commands)


def test_ambiguous_image_is_searched_again_after_a_visit_to_a_wrong_candidate(robot, monkeypatch):
    def search_once(*_):
        monkeypatch.undo()
        yield KeypointLocation(None, "two poses fit", candidates=[SE2(1.8, 0.35), SE2(1.8, 0.7)])

    goal = ROUTE_START @ SE2(1.8)
    monkeypatch.setattr(image_goal, "search_keypoints", search_once)
    assert robot.drive_to_goal(keypoints=robot.observe(goal)).phase is TaskPhase.REACHED and robot.is_at(goal)


def test_obstructed_candidate_is_replaced_by_the_nearest_free_pose():
    grid, free_pose = Grid(np.full((60, 60), FREE, np.int8), np.array([-30, -30])), SE2(-0.5, 0.0, 1.0)
    grid.cells[:, 30:] = OCCUPIED
    assert find_unobstructed_pose(grid, free_pose, 0.17) is free_pose
    assert find_unobstructed_pose(grid, SE2(0.2, 0.0, 1.0), 0.17).is_near(free_pose, 0.06, 1e-9)
    grid.cells[:, :30] = UNKNOWN
    assert find_unobstructed_pose(grid, SE2(0.2), 0.17) is None
    search = CandidateSearch(CandidateConfig(), [SE2(0.2), free_pose])
    search.replace_pose(None)
    assert search.pose is free_pose and not search.is_decided


def test_match_is_not_unique_if_the_visit_limit_leaves_a_distant_candidate():
    search = CandidateSearch(CandidateConfig(max_visit_count=1), [SE2(), SE2(5.0)])
    assert [search.add_view(SE2(), 0.9) for _ in range(SCORED_VIEW_COUNT)][-1]
    assert search.is_decided and search.pose is None


@pytest.mark.parametrize("conclusive_fraction, is_found", [(0.25, True), (0.0, False)])
def test_direct_matching_restarts_from_other_poses_if_little_matches(robot, conclusive_fraction, is_found):
    furniture = PointWorld(0)
    rows = add_furniture(furniture, SE2(0.4))
    furniture.positions, furniture.descriptors = furniture.positions[rows], furniture.descriptors[rows]
    keypoints, config = (
        furniture.observe(SE2(), robot.rng),
        DirectMatchingConfig(conclusive_fraction=conclusive_fraction),
    )
    inverse_ranges = np.column_stack([2.4 / np.hypot(1, keypoints.coordinates[:, 0]), np.full(len(keypoints), 0.05)])
    matcher = DirectMatcher(config, robot.context.config, keypoints, inverse_ranges, robot.context.calibration)
    match = matcher.add_view(LiveView(furniture.observe(SE2(), robot.rng), SE2(), 0.0), SE2(0.0, 0.145))
    assert bool(match and match.T_goal_camera.length < 0.005) == is_found


@pytest.mark.parametrize(
    "scores, expected_visits, expected_index",
    [
        ([0.7, 0.0, 0.1], [0, 2], 0),
        ([0.1, 0.7, 0.1], [0, 1, 2], 1),
        ([0.45, 0.0, 0.9], [0, 2], 2),
        ([0.7, 0.0, 0.6], [0, 2], None),
        ([0.1, 0.2, 0.3], [0, 1, 2], None),
    ],
    ids=["first", "second", "distant", "copies", "none"],
)
def test_candidate_is_selected_only_if_no_distant_one_matches_as_well(scores, expected_visits, expected_index):
    poses = [SE2(), SE2(0.3), SE2(5.0)]
    search, visits = CandidateSearch(CandidateConfig(), poses), []
    while not search.is_decided:
        visits.append(poses.index(search.pose))
        search.add_view(SE2(-0.3), 1.0)  # Views from the approach do not count.
        for _ in range(SCORED_VIEW_COUNT):
            search.add_view(SE2(), scores[visits[-1]])
    assert (visits, search.pose and poses.index(search.pose)) == (expected_visits, expected_index)


def test_search_for_edited_versions_of_a_plain_image_is_spread_over_frames(robot):
    goal = Goal.from_request(GoalRequest(keypoints=robot.observe(GOAL), has_intrinsics=False))
    first = robot.stitcher.resolve(goal)
    assert first.pose is None and first.failure is GoalFailure.AMBIGUOUS and "intrinsics" in first.reason


def test_keypoints_along_one_edge_cannot_verify_an_arrival(robot):
    keypoints = robot.observe(GOAL)
    on_edge = replace(keypoints, coordinates=keypoints.coordinates[:, :1] * [1.0, 0.3])
    assert can_verify_arrival(keypoints, GoalConfig()) and not can_verify_arrival(on_edge, GoalConfig())


def test_static_scene_outvotes_furniture_that_has_rotated(robot):
    rows = add_furniture(robot.world, front := GOAL @ SE2(1.2))
    keypoints = robot.observe(GOAL)
    move_points(robot.world, rows, front, SE2(yaw=np.radians(15)))
    assert robot.drive_to_goal(keypoints=keypoints).phase is TaskPhase.REACHED and robot.is_at(GOAL, 0.02, 0.01)


@pytest.mark.parametrize("motion", [SE2(), SE2(0.0, 0.07)], ids=["unmoved", "moved"])
def test_dock_that_shows_only_furniture_is_reached_unless_that_has_moved(robot, motion):
    dock, room = ROUTE_START @ SE2(2.2), robot.world
    rows = add_furniture(room, front := dock @ SE2(0.32))
    furniture = PointWorld(0)
    furniture.descriptors = room.descriptors[rows]

    def observe(pose):
        furniture.positions = room.positions[rows]
        return (furniture if pose.distance_to(dock) < 0.3 else room).observe(pose, robot.rng)

    robot.observe = observe
    robot.stitcher.map.places.add("dock", Place(AnchoredPose(-1, SE2(2.2)), [], observe(dock), SE2()))
    move_points(room, rows, front, motion)
    status = robot.drive_to_goal(name="dock")
    if motion.length:
        assert status.phase is TaskPhase.FAILED
    else:
        assert status.phase is TaskPhase.REACHED and robot.is_at(dock, 0.01, 0.02)


def test_changed_view_at_the_stored_pose_is_not_reached(robot):
    stored_pose = StoredPose(robot.stitcher.map.id, ROUTE_START.inverse() @ GOAL)
    status = robot.drive_to_goal(keypoints=PointWorld(3).observe(GOAL, robot.rng), stored_pose=stored_pose)
    assert (status.phase, status.cause) == (TaskPhase.FAILED, TaskCause.NOT_VERIFIED) and robot.is_at(GOAL, 0.05, 0.02)


@pytest.mark.parametrize("map_error_m, expected_phase", [(0.0, TaskPhase.REACHED), (0.035, TaskPhase.FAILED)])
def test_place_whose_view_has_mostly_changed_is_reached_only_if_the_map_agrees(robot, map_error_m, expected_phase):
    keypoints, pose = robot.observe(GOAL), ROUTE_START.inverse() @ GOAL @ SE2(map_error_m)
    is_changed = np.arange(len(keypoints))[:, None] % 8 > 0
    keypoints = replace(keypoints, descriptors=np.where(is_changed, np.uint8(0), keypoints.descriptors))
    robot.stitcher.map.places.add("desk", Place(AnchoredPose(-1, pose), [], keypoints, SE2()))
    assert robot.drive_to_goal(name="desk").phase is expected_phase and robot.is_at(GOAL, 0.02, 0.01)


@pytest.mark.parametrize("has_stored_pose, expected_phase", [(True, TaskPhase.REACHED), (False, TaskPhase.FAILED)])
def test_weak_match_does_not_verify_a_pose_that_a_search_gave(robot, monkeypatch, has_stored_pose, expected_phase):
    keypoints, pose = robot.observe(GOAL), ROUTE_START.inverse() @ GOAL
    location = KeypointLocation(match_with_map(robot.context, robot.context.calibration, keypoints, pose))
    monkeypatch.setattr(image_goal, "search_keypoints", lambda *_: iter([location]))
    is_changed = np.arange(len(keypoints))[:, None] % 5 > 0
    keypoints = replace(keypoints, descriptors=np.where(is_changed, np.uint8(0), keypoints.descriptors))
    stored_pose = StoredPose(robot.stitcher.map.id, pose) if has_stored_pose else None
    assert robot.drive_to_goal(keypoints=keypoints, stored_pose=stored_pose).phase is expected_phase


def test_stored_pose_from_before_a_loop_closure_is_corrected_by_the_image(robot):
    stored_pose = StoredPose(robot.stitcher.map.id, ROUTE_START.inverse() @ GOAL @ SE2(0.5, 0.4, 0.04))
    goal = robot.resolve(keypoints=robot.observe(GOAL), stored_pose=stored_pose)
    assert (ROUTE_START @ goal.pose).is_near(GOAL, 0.05, 0.02)


def test_stored_pose_of_another_map_is_ignored(robot):
    goal = robot.resolve(keypoints=robot.observe(GOAL), stored_pose=StoredPose("another", SE2(9.0)))
    assert (ROUTE_START @ goal.pose).is_near(GOAL, 0.05, 0.02)


def test_place_without_texture_is_saved_in_the_map_and_reached_by_odometry(robot, mapped_room, tmp_path):
    def observe(pose):
        return BLANK_VIEW if pose.x > ROUTE_START.x + 1.7 else robot.world.observe(pose, robot.rng)

    robot.observe = observe
    robot.drive(SE2(0.04), 30)
    robot.drive(SE2(), 7)
    with pytest.raises(InputError, match=r"cannot serve as a goal.*too little texture"):
        check_snapshot_view(robot.context)
    assert "use odometry" in save_place(robot.context, "ドック/../1")
    MapStore(tmp_path / "map.safetensors").save(robot.stitcher.map)

    restarted = GoalFixture(mapped_room[0], tmp_path / "map.safetensors")
    restarted.observe = observe
    status = restarted.drive_to_goal(name="ドック/../1")
    assert status.phase is TaskPhase.REACHED and "odometry" in status.reason and restarted.is_at(robot.pose, 0.03, 0.03)


def test_snapshot_pose_is_the_current_pose_and_needs_localisation(robot, mapped_room):
    assert (ROUTE_START @ check_snapshot_view(robot.context).pose).is_near(robot.pose, 0.03, 0.01)
    robot.stitcher.set_map(load_map(mapped_room[1]))
    robot.observe = lambda _: BLANK_VIEW
    robot.drive(SE2(), 7)
    for command in (check_snapshot_view, lambda context: save_place(context, "here")):
        with pytest.raises(InputError, match="not localised"):
            command(robot.context)


def test_places_are_replaced_listed_and_removed_unless_the_map_is_frozen(robot):
    assert save_place(robot.context, "cafe\u0301").startswith("saved")
    robot.drive(SE2(0.04), 10)
    assert save_place(robot.context, "caf\u00e9").startswith("replaced")
    assert (ROUTE_START @ robot.stitcher.map.get_place_poses()["caf\u00e9"]).is_near(robot.pose, 0.03, 0.01)
    robot.stitcher.frozen = True
    with pytest.raises(InputError, match="frozen"):
        remove_place(robot.context, "caf\u00e9")
    robot.stitcher.frozen = False
    remove_place(robot.context, "cafe\u0301")
    assert robot.resolve(name="caf\u00e9").failure is GoalFailure.UNKNOWN_NAME


@pytest.mark.parametrize("name", ["", " ", "a\nb", "a\0", "\ud800", "x" * 201])
def test_invalid_place_name_is_rejected(name):
    with pytest.raises(InputError, match="name must"):
        Places().add(name, EMPTY_PLACE)


def test_place_count_is_limited():
    places = Places()
    for index in range(MAX_PLACE_COUNT):
        places.add(str(index), EMPTY_PLACE)
    with pytest.raises(InputError, match="limit"):
        places.add("one more", EMPTY_PLACE)
    assert places.add("0", EMPTY_PLACE)


@given(st.text(st.characters(exclude_categories=["Cc", "Cs"]), min_size=1, max_size=50).filter(str.strip))
def test_any_place_name_round_trips(name):
    places = Places()
    places.add(name, EMPTY_PLACE)
    entries, tensors = serialise_places(places)
    entries = [type(entry).model_validate_json(entry.model_dump_json()) for entry in entries]
    assert deserialise_places(entries, tensors, 0).find(name).pose == EMPTY_PLACE.pose


@pytest.mark.parametrize("changes", [{"submap": 999}, {"keypoint_count": 3}, {"name": "\n"}, {"pose": (1e300, 0, 0)}])
def test_damaged_place_is_rejected(robot, changes):
    save_place(robot.context, "here")
    header, tensors = serialise_map(robot.stitcher.map)
    with pytest.raises(ValueError, match="place"):
        deserialise_places([header.named_places[0].model_copy(update=changes)], tensors, len(tensors["submaps"]))


def test_without_scan_or_masks_the_robot_does_not_leave_known_floor(robot):
    grid = robot.stitcher.occupancy.render_grid(robot.stitcher.landmarks)

    def get_cell(x, y):
        column, row = np.round(grid.to_cells(np.array([x, y]))).astype(int)
        return grid.cells[row, column]

    assert get_cell(1.5, 0.0) == TRAVERSED and get_cell(1.5, 0.5) == PROBABLY_FREE
    assert get_cell(1.0, -3.8) == UNKNOWN  # Behind a wall.
    robot.planner.navigate_to_pose(SE2(1.0, -3.8))
    status = robot.run_task()
    assert (status.phase, status.cause) == (TaskPhase.REFUSED, TaskCause.UNREACHABLE) and "known" in status.reason


def test_robot_drives_round_triangulated_points_on_its_track(robot):
    rows = add_furniture(robot.world, ROUTE_START @ SE2(2.3), point_count=30)
    robot.planner.navigate_to_pose(SE2(2.9))
    assert robot.run_task().phase is TaskPhase.REACHED
    distances_m = np.linalg.norm(np.array(robot.positions)[:, None] - robot.world.positions[rows, :2], axis=2)
    assert distances_m.min() > robot.planner.config.radius_m + 0.1


def test_goal_is_paused_while_the_robot_is_lost(robot):
    keypoints, observe, other_world = robot.observe(GOAL), robot.observe, PointWorld(3)
    start_s, phases = robot.time_s, set()

    def observe_with_interruption(pose):
        phases.add(robot.planner.status.phase)
        return other_world.observe(pose, robot.rng) if 0.5 < robot.time_s - start_s < 3.5 else observe(pose)

    robot.observe = observe_with_interruption
    assert robot.drive_to_goal(keypoints=keypoints).phase is TaskPhase.REACHED and robot.is_at(GOAL)
    assert TaskPhase.WAITING in phases
