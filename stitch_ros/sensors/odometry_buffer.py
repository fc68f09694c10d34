"""Odometry interpolated to the stamps of images, with compensation for an offset between their clocks."""

from array import array
from bisect import bisect_left
from collections import deque
from collections.abc import Mapping

import numpy as np

from stitch_ros.geometry.se2 import SE2, SE2Array
from stitch_ros.sensors.messages import NS_PER_S
from stitch_ros.sensors.time_offset import (
    CANDIDATE_OFFSETS_NS,
    SEARCH_LIMIT_NS,
    MotionMeasurement,
    PointBearings,
    TimeOffsetConfig,
    TimeOffsetEstimator,
)

POSE_BUFFER_SIZE = 2000
MAX_INTERPOLATION_GAP_NS = 500_000_000
STAMP_TOLERANCE_NS = 1_000_000
MAX_REORDERING_NS = 250_000_000  # A stamp further in the past is an outlier or a clock step.
MAX_GAP_REPORT_AGE_NS = 3600 * NS_PER_S  # Older stamps are attributed to another clock rather than to a gap.
MEASUREMENT_BUFFER_SIZE = 60
MIN_MEASUREMENT_INTERVAL_NS, MAX_MEASUREMENT_INTERVAL_NS = 180_000_000, NS_PER_S
MEASUREMENT_DELAY_NS = 300_000_000  # Odometry must pass a measurement's end by this much before it is evaluated.


def format_duration(duration_ns: float) -> str:
    """Return the magnitude of `duration_ns` in seconds, or in days if it exceeds one."""
    duration_s = abs(duration_ns) / NS_PER_S
    return f"{duration_s / 86400:.1f} days" if duration_s > 86400 else f"{duration_s:.1f} s"


class OdometryBuffer:
    """At least the latest `capacity` odometry poses. Lookups take stamps on the camera's clock."""

    def __init__(self, capacity: int = POSE_BUFFER_SIZE, config: TimeOffsetConfig | None = None) -> None:
        self.time_offset_estimator = TimeOffsetEstimator(config or TimeOffsetConfig())
        self._capacity = capacity
        self._times_ns = array("q")
        self._poses = array("d")  # Rows of x, y and yaw. A bag may have millions.
        self._unconfirmed_step: tuple[int, SE2] | None = None
        self._previous_points: tuple[int, Mapping[str, np.ndarray]] | None = None
        self._pending_measurements: deque[MotionMeasurement] = deque(maxlen=MEASUREMENT_BUFFER_SIZE)

    @property
    def time_offset_ns(self) -> int:
        """The compensated offset: the odometry's stamp minus the camera's stamp for the same instant."""
        return self.time_offset_estimator.offset_ns

    @property
    def time_offset_error(self) -> str:
        """Why the clock offset cannot be compensated, or an empty string if it can."""
        return self.time_offset_estimator.error_message

    def add_pose(self, time_ns: int, T_odom_base: SE2) -> None:
        """Add `T_odom_base`, stamped `time_ns`.

        One stamp far in the past or the future costs only that pose. Two consecutive stamps far in the past are a
        clock step, which discards the earlier poses.
        """
        times_ns, unconfirmed_step, self._unconfirmed_step = self._times_ns, self._unconfirmed_step, None
        if times_ns and time_ns < times_ns[-1] - MAX_REORDERING_NS:
            if len(times_ns) > 1 and time_ns > times_ns[-2]:  # The previous stamp was the outlier.
                del times_ns[-1], self._poses[-3:]
            elif unconfirmed_step and 0 < time_ns - unconfirmed_step[0] <= MAX_INTERPOLATION_GAP_NS:
                del times_ns[:], self._poses[:]
                self.clear_measurements()
                self.add_pose(*unconfirmed_step)
            else:
                self._unconfirmed_step = time_ns, T_odom_base
        if times_ns and time_ns <= times_ns[-1]:
            return
        if times_ns and time_ns - times_ns[-1] > MAX_REORDERING_NS and self.time_offset_error:
            self.clear_measurements()  # The clock may have been synchronised.
        times_ns.append(time_ns)
        self._poses.extend(T_odom_base)
        if len(times_ns) > 2 * self._capacity:
            del times_ns[: self._capacity], self._poses[: 3 * self._capacity]

    def has_reached(self, time_ns: int) -> bool:
        """Return whether odometry has arrived for the image stamp `time_ns` or a later one."""
        return bool(self._times_ns) and self._times_ns[-1] >= time_ns + self.time_offset_ns - STAMP_TOLERANCE_NS

    def has_pose(self, time_ns: int) -> bool:
        """Return whether odometry covers the image stamp `time_ns`, regardless of `time_offset_error`."""
        return self._interpolate_pose(time_ns + self.time_offset_ns) is not None

    def at(self, time_ns: int) -> SE2 | None:
        """Return T_odom_base at the image stamp `time_ns`, or None; `describe_lookup_failure` gives the cause."""
        return None if self.time_offset_error else self._interpolate_pose(time_ns + self.time_offset_ns)

    def get_uncompensated_pose(self, time_ns: int) -> SE2 | None:
        """Return T_odom_base at the odometry's own stamp `time_ns`, which no estimate of the clock offset changes."""
        return self._interpolate_pose(time_ns)

    def describe_lookup_failure(self, time_ns: int) -> str:
        """Return why `at(time_ns)` is None."""
        if not self._times_ns:
            return "no usable odometry has been received"
        if self.time_offset_error:
            return self.time_offset_error
        if self._times_ns[0] < time_ns + self.time_offset_ns < self._times_ns[-1] < time_ns + MAX_GAP_REPORT_AGE_NS:
            return f"odometry has a gap of more than {format_duration(MAX_INTERPOLATION_GAP_NS)}"
        lead_ns = self._times_ns[-1] - time_ns
        return (
            f"the latest odometry is stamped {format_duration(lead_ns)} {'after' if lead_ns > 0 else 'before'} "
            "the image: it has stopped, or their clocks differ"
        )

    def observe_points(self, time_ns: int, positions: Mapping[str, np.ndarray]) -> None:
        """Measure the clock offset from static points in the image stamped `time_ns`. Call this for every image.

        `positions` maps the identifier of each point to its position (2,) in the base frame.
        """
        if self._previous_points:
            start_ns, start_positions = self._previous_points
            if -MAX_REORDERING_NS <= time_ns - start_ns < MIN_MEASUREMENT_INTERVAL_NS:
                return
            if 0 < time_ns - start_ns <= MAX_MEASUREMENT_INTERVAL_NS:
                shared_names = (name for name in start_positions if name in positions)
                points = [PointBearings.from_positions(start_positions[name], positions[name]) for name in shared_names]
                self.observe_motion(MotionMeasurement(start_ns, time_ns, points))
            elif self.time_offset_error and time_ns < start_ns:
                self.clear_measurements()  # The camera's clock has stepped.
        self._previous_points = time_ns, positions

    def observe_motion(self, measurement: MotionMeasurement) -> None:
        """Measure the clock offset from `measurement`, which should span about 0.2 s, once odometry covers it."""
        pending = self._pending_measurements
        if pending and measurement.end_ns < pending[-1].end_ns:
            pending.clear()
        if measurement.points:
            pending.append(measurement)
        while pending and self._times_ns and self._times_ns[-1] >= pending[0].end_ns + MEASUREMENT_DELAY_NS:
            oldest = pending.popleft()
            if self.has_pose(oldest.start_ns) and self.has_pose(oldest.end_ns):
                self.time_offset_estimator.add_measurement(oldest.points, self._compute_candidate_motions(oldest))

    def clear_measurements(self) -> None:
        """Discard what has been measured of the clock offset, and any error. The compensated offset is kept."""
        self._pending_measurements.clear()
        self.time_offset_estimator.clear_measurements()

    def _get_pose(self, index: int) -> SE2:
        return SE2(*self._poses[3 * index : 3 * index + 3])

    def _interpolate_pose(self, odometry_time_ns: int) -> SE2 | None:
        times_ns = self._times_ns
        index = bisect_left(times_ns, odometry_time_ns - STAMP_TOLERANCE_NS)
        if index < len(times_ns) and times_ns[index] <= odometry_time_ns + STAMP_TOLERANCE_NS:
            return self._get_pose(index)
        if not 0 < index < len(times_ns) or times_ns[index] - times_ns[index - 1] > MAX_INTERPOLATION_GAP_NS:
            return None
        fraction = (odometry_time_ns - times_ns[index - 1]) / (times_ns[index] - times_ns[index - 1])
        T_odom_previous = self._get_pose(index - 1)
        T_previous_next = T_odom_previous.inverse() @ self._get_pose(index)
        return T_odom_previous @ SE2(*(fraction * value for value in T_previous_next))

    def _compute_candidate_motions(self, measurement: MotionMeasurement) -> SE2Array:
        """Return T_end_start of `measurement` per candidate offset, or at the nearest offset that is buffered."""
        first = max(bisect_left(self._times_ns, measurement.start_ns - SEARCH_LIMIT_NS) - 1, 0)
        stop = bisect_left(self._times_ns, measurement.end_ns + SEARCH_LIMIT_NS) + 1
        times_ns = np.array(self._times_ns[first:stop])
        x, y, yaw = np.reshape(self._poses[3 * first : 3 * stop], (-1, 3)).T
        offsets_ns = CANDIDATE_OFFSETS_NS.clip(times_ns[0] - measurement.start_ns, times_ns[-1] - measurement.end_ns)
        T_odom_start, T_odom_end = (
            SE2Array(*(np.interp(offsets_ns, times_ns - stamp_ns, row) for row in (x, y, np.unwrap(yaw))))
            for stamp_ns in (measurement.start_ns, measurement.end_ns)
        )
        return T_odom_end.inverse() @ T_odom_start
