"""The odometry buffer of the stitcher node, which also detects a clock offset from the order of message arrival."""

from collections import deque
from typing import override

from stitch_ros.geometry.se2 import SE2
from stitch_ros.sensors.odometry_buffer import OdometryBuffer, format_duration
from stitch_ros.sensors.time_offset import CLOCK_ADVICE, TimeOffsetConfig, TimeOffsetState

MAX_ODOMETRY_LEAD_NS = 800_000_000  # An image latency of 0.5 s, plus an offset that can be compensated.
LEAD_BUFFER_SIZE = 15


class LiveOdometryBuffer(OdometryBuffer):
    """Withholds odometry whose stamps are far ahead of the arriving images, until motion has verified the offset.

    The estimator that `config` configures needs several rotations, and frames that were mapped with a wrong offset in
    the meantime would corrupt the map. Odometry that is behind the images needs no check, because lookups fail.
    """

    def __init__(self, config: TimeOffsetConfig) -> None:
        super().__init__(config=config)
        self._latest_odometry_ns: int | None = None
        self._leads_ns: deque[int] = deque(maxlen=LEAD_BUFFER_SIZE)

    @property
    @override
    def time_offset_error(self) -> str:
        lead_ns = min(self._leads_ns, default=0)  # The minimum ignores frames that were merely delayed.
        if lead_ns > MAX_ODOMETRY_LEAD_NS and self.time_offset_estimator.state is TimeOffsetState.UNOBSERVED:
            return (
                f"odometry is stamped {format_duration(lead_ns)} after the images that arrive with it: {CLOCK_ADVICE}. "
                "If the images are only delayed, rotate the robot with an object in view to verify the stamps"
            )
        return super().time_offset_error

    @override
    def add_pose(self, time_ns: int, T_odom_base: SE2) -> None:
        self._latest_odometry_ns = time_ns
        super().add_pose(time_ns, T_odom_base)

    def record_image_arrival(self, time_ns: int) -> None:
        """Record that the frame with the stamp `time_ns` has just arrived."""
        if self._latest_odometry_ns is not None:
            self._leads_ns.append(self._latest_odometry_ns - time_ns)
