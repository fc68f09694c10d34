"""Round trips through ROS messages. test_malformed_messages.py covers invalid ones."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from std_msgs.msg import Header

from stitch_ros.geometry.grid import Grid
from stitch_ros.geometry.se2 import SE2
from stitch_ros.geometry.viewpoint import Viewpoint
from stitch_ros.interfaces.estimate import Estimate, EstimateState, ResolvedGoal
from stitch_ros.interfaces.sighting import AngularExtent, Sighting, SightingStatus
from stitch_ros.ros.conversions.geometry import make_header, pose_with_covariance_to_msg
from stitch_ros.ros.conversions.navigation import grid_from_msg, grid_to_msg
from stitch_ros.ros.conversions.point_clouds import (
    object_classes_from_msg,
    object_classes_to_msg,
    sightings_from_msg,
    sightings_to_msg,
)
from stitch_ros.ros.conversions.status import (
    estimate_from_msgs,
    resolved_goal_from_msg,
    resolved_goal_to_msg,
    state_to_msg,
)

COVARIANCE = 1e-4 * np.array([[3, 1, 0.5], [1, 2, -0.2], [0.5, -0.2, 4]])
poses = st.builds(SE2, st.floats(-99, 99), st.floats(-99, 99), st.floats(-3, 3))
sightings = st.builds(
    Sighting,
    st.sampled_from(["cup", "hat", None]),
    st.builds(Viewpoint, st.floats(-1, 2), st.floats(-1, 1), st.floats(-3, 3)),
    st.just(COVARIANCE),
    st.sampled_from(SightingStatus),
    st.integers(0, 8),
    st.floats(0, 5),
    st.builds(AngularExtent, st.floats(-1, 0), st.floats(0, 1), st.floats(0, 9) | st.just(np.inf)),
).filter(lambda sighting: sighting.kind or not sighting.is_trusted)


@given(st.lists(sightings, max_size=5))
def test_sightings_round_trip(originals):
    message = sightings_to_msg(Header(), originals, {"cup": 0, "hat": 1}, SE2(0.1))
    for expected, actual in zip(originals, sightings_from_msg(message, ["cup", "hat"]), strict=True):
        assert (actual.kind, actual.verdict, actual.symmetry) == (expected.kind, expected.verdict, expected.symmetry)
        np.testing.assert_allclose([*actual.z, *actual.extent], [*expected.z, *expected.extent], atol=1e-5)
        np.testing.assert_allclose(actual.covariance, COVARIANCE, rtol=1e-6)


def test_sighting_with_an_unlisted_class_is_not_trusted():
    (sighting,) = sightings_from_msg(sightings_to_msg(Header(), [Sighting("hat")], {"hat": 1}, SE2()), ["cup"])
    assert sighting.kind is None and sighting.verdict is SightingStatus.UNKNOWN


def test_object_classes_round_trip(models):
    object_classes = [model.kind for model in models.values()]
    assert object_classes_from_msg(object_classes_to_msg(object_classes)) == object_classes


@given(poses, poses, st.sampled_from(EstimateState), st.text())
def test_estimate_round_trips_only_with_equal_stamps(pose, T_map_odom, state, reason):
    time_ns = 1_800_000_000_123_456_789
    state_message = state_to_msg(
        Estimate(0, pose, COVARIANCE, state, reason, 3, "a", T_map_odom), time_ns, 1, False, ""
    )
    pose_message = pose_with_covariance_to_msg(make_header(time_ns, "map"), pose, COVARIANCE)
    estimate = estimate_from_msgs(pose_message, state_message)
    assert (estimate.state, estimate.reason, estimate.T_map_odom) == (state, reason, T_map_odom)
    np.testing.assert_allclose(estimate.pose, pose, atol=1e-9)
    np.testing.assert_array_equal(estimate.covariance, COVARIANCE)
    pose_message.header.stamp.nanosec += 1
    assert estimate_from_msgs(pose_message, state_message) is None


@given(poses | st.none(), st.booleans(), st.booleans())
def test_resolved_goal_round_trips(pose, in_view, searchable):
    message = resolved_goal_to_msg(7, ResolvedGoal(pose, np.array([0.1, 0.2, 0.3]), in_view, searchable, "reason"))
    request_ns, goal = resolved_goal_from_msg(message)
    assert (request_ns, goal.pose, goal.in_view, goal.searchable, goal.reason) == (
        7,
        pose,
        in_view,
        searchable,
        "reason",
    )
    assert goal.action == pytest.approx([0.1, 0.2, 0.3])


@given(st.integers(0, 5), st.integers(0, 5), st.integers(-9999, 9999))
def test_grid_round_trips(height, width, origin_index):
    cells = np.arange(height * width, dtype=np.int8).reshape(height, width)
    grid = grid_from_msg(grid_to_msg(Header(), Grid(cells, np.array([origin_index, -origin_index]))))
    np.testing.assert_array_equal(grid.cells, cells)
    assert grid.origin_cell.tolist() == [origin_index, -origin_index]
