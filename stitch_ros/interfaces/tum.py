"""Trajectories in the text format of the TUM RGB-D benchmark."""

from collections.abc import Iterable

from stitch_ros.geometry.se2 import SE2, yaw_to_quaternion_xyzw


def format_tum(trajectory: Iterable[tuple[float, SE2]]) -> str:
    """Return one line of `time x y z qx qy qz qw` for each time in seconds and pose of `trajectory`."""
    return "".join(
        "{:.6f} {:.6f} {:.6f} 0 {:.0f} {:.0f} {:.8f} {:.8f}\n".format(
            time_s, pose.x, pose.y, *yaw_to_quaternion_xyzw(pose.yaw)
        )
        for time_s, pose in trajectory
    )
