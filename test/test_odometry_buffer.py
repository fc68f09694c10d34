"""Odometry interpolation, and estimation of the offset between its clock and the camera's."""

import numpy as np
import pytest

from stitch_ros.bags.writer import odometry_to_msg
from stitch_ros.errors import InputError
from stitch_ros.geometry.se2 import SE2
from stitch_ros.sensors.messages import NS_PER_S, pose_from_msg
from stitch_ros.sensors.odometry_buffer import OdometryBuffer
from stitch_ros.sensors.time_offset import MotionMeasurement, PointBearings, TimeOffsetState

TICK_NS = 100_000_000


def compute_yaw(time_s):
    """Return a rotation that does not repeat within the tests' durations."""
    return 0.3 * np.sin(3 * time_s) + 0.3 * np.sin(0.11 * time_s**2)


def feed_rotation(buffer, rng, offset_s, start_s=10, duration_s=8):
    """Feed odometry at 45 Hz and one object at 15 Hz, in order of arrival. Return a covered image stamp."""
    for tick, time_s in enumerate(start_s + np.arange(45 * duration_s) / 45):
        buffer.add_pose(round((time_s + offset_s) * NS_PER_S), SE2(yaw=3 + compute_yaw(time_s)))
        if tick % 3 == 0:
            T_base_object = SE2(yaw=rng.normal(-compute_yaw(time_s), 5e-4)) @ SE2(2.0)
            buffer.observe_points(round(time_s * NS_PER_S), {"chair": T_base_object.position})
    return (start_s + duration_s // 2) * NS_PER_S


def test_a_pose_with_nan_or_a_zero_quaternion_is_refused():
    nan_pose, zero_quaternion_pose = (odometry_to_msg(0, pose).pose.pose for pose in (SE2(np.nan), SE2()))
    zero_quaternion_pose.orientation.w = 0.0
    for pose in (nan_pose, zero_quaternion_pose):
        with pytest.raises(InputError, match="NaN, infinity or a zero quaternion"):
            pose_from_msg(pose)


def test_odometry_is_interpolated_but_not_across_a_gap_or_another_clock():
    buffer = OdometryBuffer()
    for time_ns, pose in ((NS_PER_S, SE2()), (11 * TICK_NS, SE2(1.0, 0, 0.2)), (5 * NS_PER_S, SE2())):
        buffer.add_pose(time_ns, pose)
    assert tuple(buffer.at(1_025_000_000)) == pytest.approx((0.25, 0, 0.05))
    assert [buffer.at(time_s * NS_PER_S) for time_s in (0, 3, 6)] == [None] * 3
    assert "gap" in buffer.describe_lookup_failure(3 * NS_PER_S)
    assert "96.0 days before" in buffer.describe_lookup_failure(96 * 86400 * NS_PER_S)


@pytest.mark.parametrize("wrong_tick", [0, 105, 10**9])
def test_one_wrong_stamp_costs_only_that_pose(wrong_tick):
    buffer = OdometryBuffer()
    for tick in range(100, 120):
        buffer.add_pose((wrong_tick if tick == 112 else tick) * TICK_NS, SE2(tick))
    assert [buffer.at(tick * TICK_NS).x for tick in range(100, 120)] == pytest.approx(list(range(100, 120)))


def test_a_backward_clock_step_discards_the_earlier_poses():
    buffer = OdometryBuffer()
    for x, tick in enumerate([*range(100, 120), *range(110, 113)]):
        buffer.add_pose(tick * TICK_NS, SE2(x))
    assert buffer.at(105 * TICK_NS) is None and buffer.at(110 * TICK_NS).x == 20


@pytest.mark.parametrize("offset_s", [0.0, 0.1, -0.1, 0.3, -0.3])
def test_the_clock_offset_is_estimated_from_an_object(rng, offset_s):
    time_ns = feed_rotation(buffer := OdometryBuffer(), rng, offset_s)
    assert buffer.time_offset_ns / NS_PER_S == pytest.approx(offset_s, abs=0.011)
    assert buffer.time_offset_estimator.state is TimeOffsetState.CONSISTENT and buffer.at(time_ns) is not None


def test_the_clock_offset_is_estimated_from_rotation_alone():
    buffer = OdometryBuffer()
    for time_s in np.arange(10, 16, 0.02):
        buffer.add_pose(round((time_s - 0.15) * NS_PER_S), SE2(time_s, 0, compute_yaw(time_s)))
    for start_s in np.arange(10, 15, 0.2):
        rotation = PointBearings.from_rotation(compute_yaw(start_s + 0.2) - compute_yaw(start_s))
        buffer.observe_motion(
            MotionMeasurement(round(start_s * NS_PER_S), round((start_s + 0.2) * NS_PER_S), [rotation])
        )
    assert buffer.time_offset_ns == -150_000_000


@pytest.mark.parametrize(
    "offset_s, cause",
    [
        (0.5, "about 0.50 s ahead"),
        (-1.0, "about 1.00 s behind"),
        (2.03, "at least 2.00 s ahead"),
        (-3.0, "contradicts"),
    ],
)
def test_a_larger_offset_is_refused_until_the_clock_is_synchronised(rng, offset_s, cause):
    time_ns = feed_rotation(buffer := OdometryBuffer(), rng, offset_s, duration_s=12)
    message = buffer.describe_lookup_failure(time_ns)
    assert buffer.at(time_ns) is None and cause in message and "synchronise the clocks" in message
    time_ns = feed_rotation(buffer, rng, 0.0, start_s=22, duration_s=4)
    assert buffer.at(time_ns) is not None and abs(buffer.time_offset_ns) <= 10**7


@pytest.mark.parametrize("seed", range(8))
def test_noise_scale_errors_a_reset_and_a_moved_object_are_not_a_clock_offset(seed):
    rng, buffer = np.random.default_rng(seed), OdometryBuffer()
    T_world_base, T_odom_base, position_world = SE2(), SE2(), np.array([3.0, 0.0])
    for tick in range(400):
        if tick % 15 == 0:
            step = SE2(rng.choice([0, 0.04, -0.02]), 0, rng.choice([0, 0.1, -0.1, 0.03]))
        T_world_base @= step
        T_odom_base = SE2() if tick == 150 else T_odom_base @ SE2(1.03 * step.x, 0, step.yaw * rng.normal(1.05, 0.03))
        position_world[1] += 0.7 * (tick == 250)
        position_base = (SE2(yaw=rng.normal(0, 0.005)) @ T_world_base.inverse()).apply(position_world)
        buffer.add_pose(tick * TICK_NS, T_odom_base)
        buffer.observe_points(tick * TICK_NS, {"chair": position_base})
        assert not buffer.time_offset_error and not buffer.time_offset_ns
