"""The bundle-adjusted trajectory and calibration of a training bag."""

from dataclasses import replace
from typing import NamedTuple

from stitch_ros.bags.reader import Bag
from stitch_ros.bags.replay import replay_bag
from stitch_ros.geometry.camera import Camera
from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.estimate import EstimateState
from stitch_ros.interfaces.robot_model import OdometryNoise
from stitch_ros.sensors.messages import NS_PER_S
from stitch_ros.stitching.config import StitcherConfig
from stitch_ros.stitching.stitcher import Stitcher

MIN_TRACKED_FRACTION = 0.95


class BagTrajectory(NamedTuple):
    """The poses of a bag's frames, in a frame with the floor at z = 0."""

    poses: dict[int, SE2]  # T_world_base by the image's stamp in nanoseconds, for each frame that odometry covers.
    camera: Camera  # Upright, with the estimated focal length and tilt.
    is_adjusted: bool  # Whether keypoints constrain nearly all poses. Otherwise they have the drift of odometry.


def estimate_trajectory(bag: Bag, recorded_odometry: dict[int, SE2], noise: OdometryNoise) -> BagTrajectory:
    """Map the keypoints of `bag`, and return the poses at the stamps of `recorded_odometry`, which has `noise`."""
    stitcher = Stitcher(config=StitcherConfig(**noise.model_dump(include=set(OdometryNoise.model_fields))))
    replay = replay_bag(bag, [], stitcher)
    stitcher.finish_mapping()
    adjusted_poses = dict(replay.trajectory.compute_trajectory())
    # The replay has estimated the clock offset, after which the first or last frames may have no odometry.
    odometry = {time_ns: bag.odometry.at(time_ns) or pose for time_ns, pose in recorded_odometry.items()}
    corrections = {
        time_ns: adjusted_poses[time_ns / NS_PER_S] @ pose.inverse()
        for time_ns, pose in odometry.items()
        if time_ns / NS_PER_S in adjusted_poses
    }
    poses, T_world_odom = {}, next(iter(corrections.values()), SE2())
    for time_ns, pose in odometry.items():
        T_world_odom = corrections.get(time_ns, T_world_odom)
        poses[time_ns] = T_world_odom @ pose
    camera = bag.camera
    if calibration := stitcher.map.calibration:  # A short drive determines it poorly.
        camera = replace(calibration, values=calibration.significant_values).correct_camera(camera)
    tracked_count = sum(item.state in (EstimateState.MAPPING, EstimateState.TRACKING) for item in replay.estimates)
    return BagTrajectory(poses, camera, is_adjusted=tracked_count >= MIN_TRACKED_FRACTION * len(poses))
