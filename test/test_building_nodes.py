"""The four nodes in the apartment, in this process, with the demo's parameters: no masks and no models."""

import itertools

import numpy as np
import pytest
import yaml
from geometry_msgs.msg import PoseStamped
from system_fixture import start_nodes_in_process

from stitch_ros.demo.routes import RouteDriver
from stitch_ros.planning.status import TaskPhase
from stitch_ros.ros import planner_topics, topics
from stitch_ros.ros.conversions.calibration import correction_from_msg
from stitch_ros.ros.conversions.geometry import pose_to_msg
from stitch_ros.ros.conversions.keypoints import keypoints_from_msg, points_from_msg
from stitch_ros.ros.conversions.status import goal_status_from_msg
from stitch_ros.ros.launching.processes import build_demo_node_specs
from stitch_ros.ros.nodes.encoder import EncoderNode
from stitch_ros.ros.nodes.planner import PlannerNode
from stitch_ros.ros.nodes.simulator import SimulatorNode
from stitch_ros.ros.nodes.stitcher import StitcherNode
from stitch_ros.sensors.images import image_from_msg
from stitch_ros.sensors.messages import pose_from_msg, stamp_to_ns
from stitch_ros.stitching.mapping.map_file import load_map
from stitch_ros.visualisation.overlay import TRACKED_RGB

PITCH_ERROR_DEG = 2.0
MAPPING_FRAME_COUNT = 130  # The robot is then looking along the hallway.
GOAL_FRAME_INDEX = 40  # A pose on the route, whose view has texture above the floor.
OVERRIDES = {
    "scene": "apartment",
    "goals": 0,
    "realtime": False,
    "image_width": 320,
    "image_height": 240,
    "camera_effects.supersampling": 1.0,
    "camera_effects.exposure_time_s": 0.0,
    "calibration_errors.pitch_deg": PITCH_ERROR_DEG,
}


@pytest.fixture(scope="module")
def map_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("apartment")


@pytest.fixture(scope="module")
def recorder(map_directory):
    """The system after the first part of the mapping drive."""
    node_specs, params_file = build_demo_node_specs(None, map_directory, **OVERRIDES), map_directory / "nodes.yaml"
    params_file.write_text(yaml.safe_dump({f"/*/{name}": {"ros__parameters": values} for name, values in node_specs}))
    node_types = [SimulatorNode, EncoderNode, StitcherNode, PlannerNode]
    compute_command, frame_indices = RouteDriver.compute_command, itertools.count()

    def compute_truncated_command(driver, T_world_base):
        return compute_command(driver, T_world_base) if next(frame_indices) < MAPPING_FRAME_COUNT else None

    with pytest.MonkeyPatch.context() as patch, start_nodes_in_process(node_types, params_file) as (recorder, _):
        patch.setattr(RouteDriver, "compute_command", compute_truncated_command)
        recorder.subscribe(topics.POSE, topics.STATE, topics.GROUND_TRUTH, topics.KEYPOINTS, topics.CALIBRATION)
        recorder.wait_for_next(topics.POSE, MAPPING_FRAME_COUNT + 10)
        yield recorder


def get_poses_by_stamp(recorder, topic):
    return {stamp_to_ns(item.header.stamp): pose_from_msg(item.pose.pose) for item in recorder.received[topic.name]}


def test_mapping_drive_is_localised_by_keypoints(recorder):
    estimates, truth = (get_poses_by_stamp(recorder, topic) for topic in (topics.POSE, topics.GROUND_TRUTH))
    T_start_world = truth[min(truth)].inverse()
    errors_m = [pose.distance_to(T_start_world @ truth[stamp]) for stamp, pose in estimates.items() if stamp in truth]
    assert max(pose.length for pose in estimates.values()) > 2 and max(errors_m) < 0.1
    assert recorder.get_latest(topics.STATE).message in ("mapping", "tracking")
    has_keypoints = [keypoints_from_msg(message) is not None for message in recorder.received[topics.KEYPOINTS.name]]
    assert 0.1 < np.mean(has_keypoints) < 0.5


def test_map_points_and_tracked_keypoints_are_shown(recorder):
    recorder.subscribe(topics.MAP_POINTS, topics.OVERLAY)
    heights_m = points_from_msg(recorder.get_latest(topics.MAP_POINTS))[:, 2]
    assert len(heights_m) > 200 and np.mean((heights_m > -0.2) & (heights_m < 3)) > 0.95

    def count_tracked_pixels():
        return (image_from_msg(recorder.get_latest(topics.OVERLAY)) == TRACKED_RGB).all(axis=2).sum()

    recorder.wait_until(lambda: count_tracked_pixels() > 100, "tracked keypoints in the overlay")


def test_saved_map_has_points_and_the_pitch_error_is_reported(recorder, map_directory):
    assert len(load_map(map_directory / "map.safetensors").submaps.compute_triangulated_positions()) > 200
    recorder.wait_until(lambda: "pitch" in recorder.diagnostic_values["stitcher"]["corrections"], "the correction")
    correction = correction_from_msg(recorder.get_latest(topics.CALIBRATION))
    assert correction.pitch_error_deg == pytest.approx(PITCH_ERROR_DEG, abs=0.3)


def test_image_goal_is_reached_without_objects(recorder):
    def get_status():
        goal_ns, status = goal_status_from_msg(recorder.get_latest(planner_topics.GOAL_STATUS))
        return status if goal_ns and not status.phase.is_active else None

    truth = get_poses_by_stamp(recorder, topics.GROUND_TRUTH)
    T_world_goal = truth[sorted(truth)[GOAL_FRAME_INDEX]]
    recorder.subscribe(planner_topics.GOAL_STATUS)
    recorder.publish(topics.PICTURE_POSE, PoseStamped(pose=pose_to_msg(truth[min(truth)].inverse() @ T_world_goal)))
    recorder.wait_until(get_status, "the task to end")
    assert get_status().phase is TaskPhase.REACHED, get_status()
    assert pose_from_msg(recorder.wait_for_next(topics.GROUND_TRUTH).pose.pose).distance_to(T_world_goal) < 0.03
