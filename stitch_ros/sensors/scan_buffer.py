"""Holds laser scans until a camera frame can place them."""

from collections import deque
from dataclasses import replace

from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.laser_scan import LaserScan
from stitch_ros.sensors.odometry_buffer import OdometryBuffer

SCAN_BUFFER_SIZE = 8
MAX_TIME_DIFFERENCE_NS = 1_000_000_000  # Between a scan and the frame that takes it.


class ScanBuffer:
    """The latest scans, whose stamps are on the clock of `odometry`."""

    def __init__(self, odometry: OdometryBuffer) -> None:
        self._odometry = odometry
        self._scans: deque[tuple[int, LaserScan]] = deque(maxlen=SCAN_BUFFER_SIZE)

    def add_scan(self, time_ns: int, scan: LaserScan) -> None:
        """Add the `scan` that was measured at `time_ns`."""
        self._scans.append((time_ns, scan))

    def pop_scan(self, time_ns: int, T_odom_base: SE2 | None) -> LaserScan | None:
        """Return the newest unused scan with odometry, relative to the base at `T_odom_base`, or None.

        `time_ns` is the stamp of the image at that pose. Older scans are discarded.
        """
        offset_ns, scans = self._odometry.time_offset_ns, self._scans
        for index in reversed(range(len(scans) if T_odom_base else 0)):
            image_clock_ns, scan = scans[index][0] - offset_ns, scans[index][1]
            is_recent = abs(image_clock_ns - time_ns) < MAX_TIME_DIFFERENCE_NS
            if T_odom_base and is_recent and (T_odom_scanned := self._odometry.at(image_clock_ns)):
                for _ in range(index + 1):
                    scans.popleft()
                return replace(scan, T_base_laser=T_odom_base.inverse() @ T_odom_scanned @ scan.T_base_laser)
        return None
