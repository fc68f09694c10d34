"""Replays one robot's log of the UTIAS MRCLAM dataset through the frame pipeline, with position-only landmarks."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stitch_ros.benchmarks.datasets.synthetic import make_circular_class
from stitch_ros.demo.alignment import compute_aligned_rmse
from stitch_ros.errors import InputError
from stitch_ros.geometry.camera import Camera
from stitch_ros.geometry.se2 import SE2Array
from stitch_ros.geometry.viewpoint import Viewpoint
from stitch_ros.interfaces.sighting import Sighting
from stitch_ros.pipeline import SlamPipeline
from stitch_ros.sensors.messages import NS_PER_S
from stitch_ros.sensors.odometry_buffer import OdometryBuffer
from stitch_ros.stitching.config import StitcherConfig
from stitch_ros.stitching.stitcher import Stitcher

# The dataset states no accuracy for its barcode detector, so 2% in range and 0.01 rad in bearing are assumed.
SIGHTING_COVARIANCE = np.diag([0.02, 0.01, 1.0]) ** 2
ODOMETRY_PERIOD_S, FRAME_PERIOD_S = 0.05, 0.25


class MrclamLog(NamedTuple):
    """The tables of one robot."""

    commands: np.ndarray  # (N, 3): time, forward velocity, angular velocity. The dataset has no wheel odometry.
    sightings: dict[float, list[Sighting]]  # By time.
    ground_truth: np.ndarray  # (M, 4): time, x, y, yaw.
    landmark_positions: dict[str, np.ndarray]  # The ground truth, by class name.


def load_log(directory: Path) -> MrclamLog:
    """Return the log of the first robot in `directory`. Raise InputError if a table is missing or malformed."""
    landmark_rows = _load_table(directory, "Landmark_Groundtruth.dat", 3)
    landmark_positions = {str(int(row[0])): row[1:] for row in landmark_rows}
    names = {barcode: str(int(subject)) for subject, barcode in _load_table(directory, "Barcodes.dat", 2)}
    sightings = defaultdict(list)
    for time_s, barcode, depth_m, bearing in _load_table(directory, "Robot*_Measurement.dat", 4):
        if names.get(barcode) in landmark_positions:
            # The logged range comes from the barcode's size in the image, so it is depth along the optical axis.
            viewpoint = Viewpoint(np.log(depth_m / np.cos(bearing)), bearing, 0.0)
            sightings[time_s].append(Sighting(names[barcode], viewpoint, SIGHTING_COVARIANCE, symmetry=0))
    commands = _load_table(directory, "Robot*_Odometry.dat", 3)
    return MrclamLog(commands, dict(sightings), _load_table(directory, "Robot*_Groundtruth.dat", 4), landmark_positions)


def replay_log(log: MrclamLog) -> dict[str, float]:
    """Map `log` with the default settings for static landmarks, and return the metrics."""
    start_s, end_s = log.commands[[0, -1], 0]
    odometry_times_s = np.arange(start_s, end_s, ODOMETRY_PERIOD_S)
    odometry_poses, odometry = (
        _integrate_commands(log.commands, odometry_times_s),
        OdometryBuffer(len(odometry_times_s)),
    )
    for index, time_s in enumerate(odometry_times_s):
        odometry.add_pose(round(time_s * NS_PER_S), odometry_poses.at(index))

    object_classes = [make_circular_class(name, symmetry=0) for name in log.landmark_positions]
    stitcher, camera = Stitcher(object_classes, StitcherConfig(objects_may_move=False)), Camera.from_fov()
    pipeline = SlamPipeline(stitcher, odometry, estimates_time_offset=False)
    # As in `stitch map`, a first pass estimates the time offset. Here that is the latency of the commands.
    for time_s in sorted(log.sightings):
        pipeline.update_time_offset(round(time_s * NS_PER_S), log.sightings[time_s], camera)
    regular_times_s = np.arange(start_s, end_s, FRAME_PERIOD_S)
    times_s = np.union1d(regular_times_s, [time_s for time_s in log.sightings if start_s <= time_s <= end_s])
    estimated = SE2Array.stack(
        pipeline.process_frame(round(time_s * NS_PER_S), log.sightings.get(time_s, []), camera).estimate.pose
        for time_s in times_s
    )

    truth_times_s, *truth_xy, _ = log.ground_truth.T
    is_scored = np.isin(times_s, regular_times_s) & (truth_times_s[0] <= times_s) & (times_s <= truth_times_s[-1])
    ground_truth = np.column_stack([np.interp(times_s[is_scored], truth_times_s, column) for column in truth_xy])
    observed_names = {sighting.kind for time_s in times_s for sighting in log.sightings.get(time_s, [])}
    map_error_m = np.inf
    if observed_names and len(stitcher.landmarks) == len(observed_names):
        positions = np.array([log.landmark_positions[landmark.object_class.name] for landmark in stitcher.landmarks])
        map_error_m = compute_aligned_rmse(stitcher.landmarks.poses.position, positions)
    pose_error_m = compute_aligned_rmse(estimated.position[is_scored], ground_truth)
    return {"mrclam_pose_cm": 100 * pose_error_m, "mrclam_map_cm": 100 * map_error_m}


def _load_table(directory: Path, pattern: str, column_count: int) -> np.ndarray:
    if not (paths := sorted(directory.glob(pattern))):
        raise InputError(f"{directory} has no file {pattern}")
    try:
        return np.loadtxt(paths[0], usecols=range(column_count), ndmin=2)
    except ValueError as error:
        raise InputError(f"{paths[0]} is not a table of {column_count} numbers per row: {error}") from error


def _integrate_commands(commands: np.ndarray, times_s: np.ndarray) -> SE2Array:
    """Return the poses at `times_s` of a base that follows `commands` exactly."""
    command_times_s, speeds, turn_rates = commands.T
    durations_s = np.diff(command_times_s, append=command_times_s[-1])
    yaws = np.cumsum(turn_rates * durations_s)
    x, y = np.cumsum(speeds * durations_s * [np.cos(yaws), np.sin(yaws)], axis=1)
    return SE2Array(*(np.interp(times_s, command_times_s + durations_s, column) for column in (x, y, yaws)))
