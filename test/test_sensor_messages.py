"""Round trips of keypoints, goal requests, scans and the camera's correction through serialised ROS messages."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rclpy.serialization import deserialize_message, serialize_message
from scipy.spatial.transform import Rotation
from std_msgs.msg import Header

from stitch_ros.errors import InputError
from stitch_ros.geometry.camera import Camera
from stitch_ros.geometry.se2 import SE2
from stitch_ros.geometry.viewpoint import Viewpoint
from stitch_ros.interfaces.goal_request import GoalRequest, StoredPose
from stitch_ros.interfaces.keypoints import DESCRIPTOR_SIZE, Keypoints
from stitch_ros.interfaces.laser_scan import LaserScan
from stitch_ros.interfaces.sighting import Sighting
from stitch_ros.ros.conversions.calibration import CameraCorrection, correction_from_msg, correction_to_msg
from stitch_ros.ros.conversions.goals import goal_request_from_msg, goal_request_to_msg
from stitch_ros.ros.conversions.keypoints import keypoints_from_msg, keypoints_to_msg
from stitch_ros.ros.conversions.scans import scan_from_msg, scan_to_msg
from stitch_ros.stitching.submaps.calibration import Calibration, Parameter

BEARINGS = np.linspace(-np.pi, np.pi, 8, endpoint=False)
SCAN = LaserScan(SE2(), BEARINGS, np.arange(1.0, 9.0), 0.1, 10.0)


def transmit_message(message):
    return deserialize_message(serialize_message(message), type(message))


def make_keypoints(count):
    rng = np.random.default_rng(count)
    descriptors = rng.integers(0, 256, (count, DESCRIPTOR_SIZE), np.uint8)
    return Keypoints(rng.uniform(-2, 2, (count, 2)), rng.uniform(1e-3, 1e-2, count), descriptors, rng.uniform())


def assert_same_keypoints(actual, expected):
    assert (actual is None) == (expected is None)
    for name, value in vars(expected).items() if expected is not None else ():
        np.testing.assert_allclose(getattr(actual, name), value, rtol=1e-6)


KEYPOINTS = st.none() | st.integers(0, 20).map(make_keypoints)


@given(KEYPOINTS)
def test_keypoints_round_trip_distinguishes_none_from_zero_keypoints(keypoints):
    assert_same_keypoints(keypoints_from_msg(transmit_message(keypoints_to_msg(Header(), keypoints))), keypoints)


@given(KEYPOINTS, st.text(), st.booleans(), st.integers(0, 2))
def test_goal_request_round_trip(keypoints, text, flag, sighting_count):
    sightings = [Sighting("chair", Viewpoint(0.1, 0.2, 0.3))] * sighting_count
    stored_pose = StoredPose(text, SE2(1.0, -2.0, 0.5)) if flag else None
    request = GoalRequest(sightings, keypoints, flag, text, stored_pose, text, "object" if flag else "place")
    result = goal_request_from_msg(transmit_message(goal_request_to_msg(Header(), request, {"chair": 0})), ["chair"])
    assert_same_keypoints(result.keypoints, keypoints)
    assert [sighting.kind for sighting in result.sightings] == ["chair"] * sighting_count
    ignored = {"sightings": None, "keypoints": None}
    assert vars(result) | ignored == vars(request) | ignored


@given(st.floats(-3, 3), st.sampled_from([0.0, np.pi]))
def test_scan_points_are_those_of_the_scanner_frame(yaw, roll):
    T_base_laser = np.eye(4)
    T_base_laser[:3, :3], T_base_laser[:3, 3] = Rotation.from_euler("xz", [roll, yaw]).as_matrix(), (0.2, -0.1, 0.3)
    scan = scan_from_msg(transmit_message(scan_to_msg(Header(), SCAN)), T_base_laser)
    points_base = scan.T_base_laser.apply((scan.ranges_m * [np.cos(scan.bearings), np.sin(scan.bearings)]).T)
    points_laser = np.vstack([SCAN.ranges_m * [np.cos(BEARINGS), np.sin(BEARINGS)], np.zeros(8), np.ones(8)])
    np.testing.assert_allclose(points_base, (T_base_laser @ points_laser)[:2].T, atol=1e-4)


def test_scan_of_a_tilted_scanner_is_rejected():
    T_base_laser = np.eye(4)
    T_base_laser[:3, :3] = Rotation.from_euler("y", 20, degrees=True).as_matrix()
    with pytest.raises(InputError, match="tilted by 20 degrees"):
        scan_from_msg(scan_to_msg(Header(), SCAN), T_base_laser)


def test_encoder_receives_the_camera_that_the_stitcher_estimated():
    camera, values = Camera.from_fov(), np.zeros(len(Parameter))
    values[[Parameter.LOG_FOCAL_SCALE, Parameter.ROLL, Parameter.PITCH]] = 0.5, -0.03, 0.05
    calibration = Calibration(camera, values, 1e-8 * np.eye(len(Parameter)))
    message = transmit_message(correction_to_msg(CameraCorrection.from_calibration(calibration)))
    actual, expected = correction_from_msg(message).correct_camera(camera), calibration.correct_camera(camera)
    np.testing.assert_allclose(actual.K, expected.K, rtol=1e-3)
    assert actual.mount.is_close(expected.mount) and not actual.mount.is_close(camera.mount)
