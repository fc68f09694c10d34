"""Selection among rooms with the same object classes, and scenes with several instances of one class."""

from types import SimpleNamespace

import numpy as np
import pytest
import yaml
from stitching_fixture import drive_to
from system_fixture import launch_system

from stitch_ros.benchmarks.closed_loop import ClosedLoop
from stitch_ros.benchmarks.datasets.synthetic import SyntheticRun, interpolate_poses, make_circular_class
from stitch_ros.benchmarks.trajectories import follow_poses
from stitch_ros.errors import InputError
from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.estimate import EstimateState
from stitch_ros.planning.status import TaskPhase
from stitch_ros.ros import topics
from stitch_ros.ros.conversions.point_clouds import OBJECTS_LAYOUT
from stitch_ros.sensors.messages import pose_from_msg
from stitch_ros.simulation.config import SimulatorConfig
from stitch_ros.simulation.scene import Placement, Scene
from stitch_ros.simulation.simulator import Simulator
from stitch_ros.stitching.localiser import Frame
from stitch_ros.stitching.map_selector import MAX_ROOM_COUNT, MapSelector
from stitch_ros.stitching.map_store import MapStore
from stitch_ros.stitching.mapping.map_file import load_map
from stitch_ros.stitching.stitcher import Stitcher

OBJECT_CLASSES = [make_circular_class(name) for name in "abcd"]
KITCHEN_POSES = [SE2(2.0, 1.2 * index, index) for index in range(4)]
OFFICE_POSES = [*KITCHEN_POSES[:2], SE2(2.5, 2.6, -1.0), SE2(1.8, 3.5, 0.5)]
ROUTE_END = SE2(0.0, 3.6)


@pytest.fixture
def rooms_directory(tmp_path, rng):
    for name, poses in (("kitchen", KITCHEN_POSES), ("office", OFFICE_POSES)):
        drive_to(run := SyntheticRun(OBJECT_CLASSES, poses, rng), ROUTE_END, SE2())
        MapStore(tmp_path / f"{name}.safetensors").save(run.stitcher.map)
    return tmp_path


def start_in_room(rooms_directory, poses, rng):
    run, store = SyntheticRun(OBJECT_CLASSES, poses, rng), MapStore()
    selector = MapSelector(rooms_directory, stitcher := run.stitcher, store)
    run.stitcher = SimpleNamespace(update=lambda *inputs: selector.process_frame(Frame(*inputs)).estimate)
    return run, selector, store, stitcher


@pytest.mark.parametrize("file_mode", [0o644, 0o444])
def test_room_is_ambiguous_until_an_object_identifies_it_and_a_kidnapping_is_detected(rooms_directory, rng, file_mode):
    (rooms_directory / "office.safetensors").chmod(file_mode)
    run, selector, store, _ = start_in_room(rooms_directory, OFFICE_POSES, rng)
    assert {estimate.state for estimate in drive_to(run, SE2(0.0, 0.5))} == {EstimateState.AMBIGUOUS} and not store.path
    estimate = drive_to(run, ROUTE_END)[-1]
    assert selector.room == store.path.stem == "office" and estimate.pose.distance_to(ROUTE_END) < 0.1
    run.object_poses, run.odometer.T_odom_base = np.array(KITCHEN_POSES), SE2(9.0, 9.0)
    estimate = drive_to(run, SE2(), ROUTE_END)[-1]
    assert selector.room == store.path.stem == "kitchen" and estimate.pose.distance_to(ROUTE_END) < 0.1


def test_room_that_only_two_objects_match_is_read_only_and_is_then_rejected(rooms_directory, rng):
    (rooms_directory / "office.safetensors").rename(rooms_directory / "office.safetensors.backup-1")
    run, selector, store, stitcher = start_in_room(rooms_directory, OFFICE_POSES, rng)
    drive_to(run, SE2(0.0, 0.6), SE2(), SE2(0.0, 0.6))
    assert selector.room == "kitchen" and not stitcher.is_map_writable
    assert stitcher.map.revision == stitcher.map.occupancy.revision == 0
    drive_to(run, ROUTE_END, SE2())
    assert (selector.room, store.path.stem, len(stitcher.landmarks)) == ("unknown", "room-1", 4)


@pytest.mark.parametrize("period_s, expected_room", [(0.1, "office"), (2.0, "ambiguous")])
def test_odometry_gap_is_lost_and_only_a_long_one_restarts_the_selection(rooms_directory, rng, period_s, expected_room):
    run, selector, _, _ = start_in_room(rooms_directory, OFFICE_POSES, rng)
    drive_to(run, ROUTE_END)
    for _ in range(9):
        run.time_s += period_s
        frame = Frame(run.time_s, None, run.generate_sightings(run.pose), run.camera)
        assert selector.process_frame(frame).estimate.state is EstimateState.LOST
    assert run.process_frame().state is not EstimateState.LOST and selector.room == expected_room


def test_too_many_rooms_are_refused_before_any_is_read(tmp_path):
    for index in range(MAX_ROOM_COUNT + 1):
        (tmp_path / f"{index}.safetensors").touch()
    with pytest.raises(InputError, match="201 maps, and the limit is 200"):
        MapSelector(tmp_path, Stitcher(), MapStore())


def create_scene(*yaws_deg):
    rows = zip(("duck", "teapot", "boot"), (1.6, 0.4, 0.4), (0.0, 1.6, -1.6), yaws_deg)
    objects = [Placement(object=name, x=x, y=y, yaw_deg=yaw_deg) for name, x, y, yaw_deg in rows]
    return Scene(objects=objects, bounds=(-0.8, -0.8, 0.8, 0.8))


@pytest.mark.parametrize("yaws_deg, expected_room", [((0, 90, 200), "study"), ((120, 10, 30), "unknown")])
def test_nodes_select_their_room_or_map_a_new_one(models, tmp_path, yaws_deg, expected_room):
    (rooms_directory := tmp_path / "rooms").mkdir()
    start, left, right = SE2(-0.3, 0.2, 0.4), SE2(yaw=1.5), SE2(yaw=-1.5)  # `start` is the saved maps' frame.
    for name, scene in (("hall", create_scene(0, 270, 60)), ("study", create_scene(0, 90, 200))):
        with Simulator(scene, SimulatorConfig()) as simulator:
            simulator.cart.T_world_base, loop = start, ClosedLoop(simulator, list(models.values()))
            list(follow_poses(loop, [start, *interpolate_poses(start, left), *interpolate_poses(left, right)]))
            MapStore(rooms_directory / f"{name}.safetensors").save(loop.stitcher.map)
    (scene_path := tmp_path / "scene.yaml").write_text(yaml.safe_dump(create_scene(*yaws_deg).model_dump(mode="json")))
    hall_bytes = (rooms_directory / "hall.safetensors").read_bytes()
    with launch_system(tmp_path, scene=str(scene_path), rooms=str(rooms_directory), explore=False) as system:
        assert system.wait_for_next(topics.STATE, 20).message == system.room == "ambiguous"
        assert system.client.call_service("explore").success
        system.wait_until(lambda: system.room != "ambiguous", "the selection of a room")
        assert system.wait_for_result().phase is TaskPhase.EXPLORED and system.room == expected_room
        T_world_map = start if expected_room == "study" else SE2()
        T_world_base = T_world_map @ pose_from_msg(system.get_latest(topics.POSE).pose.pose)
        assert T_world_base.distance_to(system.ground_truth_pose) < 0.1
    assert (rooms_directory / "hall.safetensors").read_bytes() == hall_bytes
    file_stem = "room-1" if expected_room == "unknown" else expected_room
    assert len(load_map(rooms_directory / f"{file_stem}.safetensors").landmarks) == 3


def test_nodes_distinguish_three_chairs_and_reach_the_correct_one(tmp_path):
    with launch_system(tmp_path, scene="twins", rate_hz=10.0) as system:
        assert system.wait_for_result().phase is TaskPhase.EXPLORED
        objects = OBJECTS_LAYOUT.from_msg(system.get_latest(topics.OBJECTS))
        assert np.sort(objects["y"]) == pytest.approx([-1.7, -0.8, 0, 0.8, 1.7], abs=0.15)
        assert not objects["provisional"].any()
        system.reach_image_goal(SE2(0.5, 1.3, 0.0))
        system.reach_image_goal(SE2(0.5, -1.3, 0.0))
        system.send_goal(SE2(0.9, 1.7, 0.15), topics.PICTURE_POSE)
        assert system.wait_for_result().phase is TaskPhase.REFUSED and "ambiguous" in system.status.reason
