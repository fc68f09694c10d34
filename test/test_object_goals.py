"""Goals that only trained objects support: moved and fixed objects, edited images, and facing an object."""

import re

import cv2
import numpy as np
import pytest
from stitching_fixture import ROW_END, drive_to, map_row

from stitch_ros.benchmarks.closed_loop import ClosedLoop
from stitch_ros.benchmarks.datasets.synthetic import interpolate_poses
from stitch_ros.errors import InputError
from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.estimate import GoalFailure
from stitch_ros.interfaces.goal_request import GoalRequest, StoredPose
from stitch_ros.perception.goal_image import encode_goal_image
from stitch_ros.pipeline import SlamPipeline
from stitch_ros.planning.config import PlannerConfig
from stitch_ros.planning.planner import Planner
from stitch_ros.planning.status import TaskCause, TaskPhase
from stitch_ros.sensors.snapshot import Snapshot
from stitch_ros.simulation.config import SimulatorConfig
from stitch_ros.simulation.scene import load_scene
from stitch_ros.simulation.simulator import Simulator
from stitch_ros.stitching.goal import Goal
from stitch_ros.stitching.goals.commands import check_snapshot_view, save_place, set_object_fixed
from stitch_ros.stitching.map_store import MapStore
from stitch_ros.stitching.mapping.map_file import load_map
from stitch_ros.stitching.submaps.calibration import Calibration

VIEW_OF_C, VIEW_OF_THREE = SE2(1.0, 2.4), SE2(-0.2, 2.4)
IMAGE_POSE, ONE_OBJECT_POSE = SE2(0.3, -0.2, 0.15), SE2(0.5, 0.2, 0.55)


def resolve(run, **fields):
    return run.stitcher.resolve(Goal.from_request(GoalRequest(**fields)))


def arrive(run, pose, **fields):
    """Move to `pose`, and return the goal's resolution after a second there."""
    goal = Goal.from_request(GoalRequest(**fields))
    drive_to(run, pose)
    for _ in range(15):
        run.process_frame()
        resolved = run.stitcher.resolve(goal)
    return resolved


def is_goal_at(run, goal, T_world_goal):
    """Compare the poses relative to the robot, since the map has drifted from the world."""
    T_base_goal = run.stitcher.get_estimate(run.time_s).pose.inverse() @ goal.pose
    return (run.pose @ T_base_goal).is_near(T_world_goal, 0.02, 0.01)


def rotate_object_c(run):
    """Rotate the third object by 15 degrees, drive past it, and return the stitcher's log."""
    run.object_poses[2, 2] += np.radians(15)
    events, process_frame = [], run.stitcher.process_frame

    def record_events(frame):
        result = process_frame(frame)
        events.extend(result.events)
        return result

    run.stitcher.process_frame = record_events
    drive_to(run, ROW_END, SE2())
    return events


def test_earlier_image_of_a_rotated_object_gives_its_true_pose_or_is_refused(rng):
    run = map_row(rng)
    only_c, three = run.generate_sightings(VIEW_OF_C), run.generate_sightings(VIEW_OF_THREE)
    assert (len(only_c), len(three)) == (1, 3)
    assert any(event.startswith("c moved 0.0") and "rotated 15 deg" in event for event in rotate_object_c(run))

    refused = resolve(run, sightings=only_c)
    assert refused.pose is None and "c has moved" in refused.reason
    outvoted = arrive(run, VIEW_OF_THREE, sightings=three, has_intrinsics=False)
    assert outvoted.in_view and is_goal_at(run, outvoted, VIEW_OF_THREE) and "c is not where" in outvoted.caveat
    stored = arrive(run, VIEW_OF_C, sightings=only_c, stored_pose=StoredPose(run.stitcher.map.id, VIEW_OF_C))
    assert stored.pose == VIEW_OF_C and not stored.in_view and "c is not where" in stored.reason


def test_status_names_a_single_movable_object_until_it_is_fixed(rng, tmp_path):
    run = map_row(rng)
    sightings = run.generate_sightings(VIEW_OF_C)
    assert arrive(run, VIEW_OF_C, sightings=sightings).caveat == "verified only by c, which is movable"
    set_object_fixed(run.stitcher.get_goal_context(), "c", True)
    resolved = arrive(run, VIEW_OF_C, sightings=sightings)
    assert resolved.in_view and not resolved.caveat
    MapStore(tmp_path / "map.safetensors").save(run.stitcher.map)
    assert [landmark.is_fixed for landmark in load_map(tmp_path / "map.safetensors").landmarks].count(True) == 1


def test_fixed_object_is_not_removed(rng):
    run = map_row(rng)
    set_object_fixed(run.stitcher.get_goal_context(), "c", True)
    run.object_poses[2, 0] = 1000.0
    drive_to(run, ROW_END, SE2())
    assert len(run.stitcher.landmarks) == 5


def test_place_with_objects_is_stored_and_verified(rng, tmp_path):
    run = map_row(rng)
    drive_to(run, VIEW_OF_THREE)
    save_place(run.stitcher.get_goal_context(), "row")
    MapStore(tmp_path / "map.safetensors").save(run.stitcher.map)
    run.stitcher.set_map(load_map(tmp_path / "map.safetensors"))
    resolved = arrive(run, VIEW_OF_THREE @ SE2(0.1), name="row")
    assert resolved.in_view and is_goal_at(run, resolved, VIEW_OF_THREE)


def test_snapshot_of_a_view_without_objects_is_refused_at_once(rng):
    run = map_row(rng)
    drive_to(run, SE2(yaw=3.0))
    with pytest.raises(InputError, match="cannot serve as a goal: it shows no mapped object"):
        check_snapshot_view(run.stitcher.get_goal_context())


def test_object_goal_is_a_free_pose_that_faces_the_object(rng):
    run = map_row(rng)
    pose = resolve(run, name="d", name_type="object").pose
    x, y = pose.inverse().apply(run.object_poses[3, :2])
    assert 0.8 < x < 2.0 and abs(y) < 0.05
    assert np.linalg.norm(run.object_poses[:, :2] - pose.position, axis=1).min() > 0.5
    assert arrive(run, pose, name="d", name_type="object").in_view
    assert (
        resolve(run, name="d").failure is resolve(run, name="z", name_type="object").failure is GoalFailure.UNKNOWN_NAME
    )


@pytest.fixture(scope="module")
def loop(models):
    """A robot that has mapped the scene `three`."""
    with Simulator(load_scene("three"), SimulatorConfig()) as simulator:
        loop = ClosedLoop(simulator, list(models.values()))
        docking = {"servo_timeout_s": 1.5, "occlusion_timeout_s": 0.0}  # Shortens the drives that fail.
        loop.planner = Planner(PlannerConfig(bounds=simulator.scene.drivable_bounds, navigation={"docking": docking}))
        for pose in interpolate_poses(SE2(), SE2(0.2, -0.7, 0.3)):
            simulator.carry(pose)
            loop.process_frame()
        yield loop


def drive_to_image(loop, pose, edit, camera=None):
    """Send an `edit` of the image at `pose` from near there, and return the final status."""
    for step in interpolate_poses(loop.simulator.cart.T_world_base, pose @ SE2(-0.05)):
        loop.simulator.carry(step)
        loop.process_frame()
    loop.set_snapshot_goal(Snapshot(edit(loop.simulator.picture(pose).image), None, camera))
    return loop.run_task(30)[0]


def zoom_image(image, scale):
    transform = cv2.getRotationMatrix2D((159.5, 119.5), 0, scale)
    return cv2.warpAffine(image, transform, (320, 240), borderMode=cv2.BORDER_REPLICATE)


@pytest.mark.parametrize("factor", [0.5, 1.0, 2.0])
def test_resized_image_is_reached(loop, factor):
    status = drive_to_image(
        loop, IMAGE_POSE, lambda image: cv2.resize(image, None, None, factor, factor, cv2.INTER_AREA)
    )
    assert status.phase is TaskPhase.REACHED and loop.simulator.cart.T_world_base.is_near(IMAGE_POSE, 0.02, 0.01)


@pytest.mark.parametrize(
    "edit, expected_reason",
    [
        (lambda image: zoom_image(image, 1 / 0.9), "cropped"),
        (lambda image: zoom_image(image, 1 / 0.8), "cropped"),
        (lambda image: zoom_image(image, 0.82), "another lens"),
        (lambda image: cv2.flip(image, 1), "mirrored|nothing recognised"),
        (lambda image: image[:, 40:], "280x240.*cropped"),
        (lambda image: image[::8, ::8], "at least 0.25"),
    ],
    ids=["90%", "80%", "wide lens", "mirrored", "aspect", "thumbnail"],
)
def test_edited_image_is_refused_with_the_cause(loop, edit, expected_reason):
    image = edit(loop.simulator.picture(IMAGE_POSE).image)
    request = encode_goal_image(image, None, None, loop.simulator.camera, loop.encoder)
    goal = loop.stitcher.resolve(Goal.from_request(request))
    assert goal.pose is None and re.search(expected_reason, goal.reason)


def test_slightly_cropped_image_of_several_objects_is_not_reached(loop):
    status = drive_to_image(loop, IMAGE_POSE, lambda image: zoom_image(image, 1.03))
    assert status.cause is TaskCause.NOT_VERIFIED and "cropped" in status.reason


def test_image_of_one_object_is_reached_only_with_its_intrinsics(loop):
    status = drive_to_image(loop, ONE_OBJECT_POSE, lambda image: zoom_image(image, 1 / 0.9))
    assert status.cause is TaskCause.NOT_VERIFIED and "cannot show whether the goal image is cropped" in status.reason
    status = drive_to_image(loop, ONE_OBJECT_POSE, lambda image: image, loop.simulator.camera)
    assert status.phase is TaskPhase.REACHED and loop.simulator.cart.T_world_base.is_near(ONE_OBJECT_POSE, 0.03, 0.02)


def test_closed_loop_applies_the_self_calibration_to_objects(models):
    config = SimulatorConfig(calibration_errors={"focal_length_pct": 10.0})
    with Simulator(load_scene("three"), config) as simulator:
        loop = ClosedLoop(simulator, list(models.values()))
        calibration = Calibration(simulator.camera).with_camera_errors(np.array([np.log(1.1), 0.0, 0.0]))
        loop.pipeline = SlamPipeline(loop.stitcher, calibration=calibration)
        loop.process_frame()
        loop.process_frame()
        true_ranges_m = {name: pose.length for name, pose in zip(simulator.world.class_names, simulator.world.poses)}
    ratios = [item.viewpoint.range_m / true_ranges_m[item.kind] for item in loop.sightings if item.is_trusted]
    assert ratios and ratios == pytest.approx([1.0] * len(ratios), abs=0.03)
