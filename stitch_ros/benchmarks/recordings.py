"""Simulated drives, recorded as bags."""

from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from stitch_ros.bags.writer import BagWriter
from stitch_ros.geometry.se2 import SE2
from stitch_ros.sensors.messages import NS_PER_S
from stitch_ros.simulation.simulator import Simulator


def record_bag(simulator: Simulator, poses: Iterable[SE2], path: Path) -> None:
    """Move the base of `simulator` through `poses`, and write one frame for each to a new bag at `path`."""
    with closing(BagWriter(path, simulator.camera)) as writer:
        for pose in poses:
            simulator.carry(pose)
            time_ns = round(simulator.time_s * NS_PER_S)
            writer.write_frame(time_ns, *simulator.picture(), simulator.cart.odometer.T_odom_base)
