"""The speed and accuracy of `stitch map`, against real time and against COLMAP."""

import time
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import cv2
import numpy as np
from tqdm import tqdm

from stitch_ros.bags.offline_mapping import TRAJECTORY_FILE_NAME
from stitch_ros.bags.writer import BagWriter
from stitch_ros.benchmarks.config import BenchmarkConfig, Metrics
from stitch_ros.benchmarks.timing import run_stitch_command
from stitch_ros.demo.alignment import compute_scale_aligned_rmse
from stitch_ros.demo.building_drives import create_building_config, create_route_driver, drive_route
from stitch_ros.extras import has_extra
from stitch_ros.geometry.camera import Camera
from stitch_ros.geometry.se2 import SE2, SE2Array
from stitch_ros.perception.keypoints.schedule import KeypointSchedule
from stitch_ros.sensors.messages import NS_PER_S
from stitch_ros.simulation.scene import load_scene
from stitch_ros.simulation.simulator import Simulator

COLMAP_METRICS = ("colmap_over_ours", "colmap_over_ours_time")
BAG_NAME, IMAGE_DIRECTORY_NAME = "bag", "images"


class KeypointFrame(NamedTuple):
    """A frame from which `stitch map` extracts keypoints."""

    time_s: float
    T_odom_base: SE2
    T_world_base: SE2


def measure_bag_mapping(world: str, config: BenchmarkConfig) -> Metrics:
    """Return `bag_speedup` for the mapping drive through `world`, and COLMAP_METRICS if `config` requests them."""
    with TemporaryDirectory() as temp_directory:
        directory = Path(temp_directory)
        camera, frames = _record_drive(world, config, directory)
        start_s = time.monotonic()
        run_stitch_command("map", directory / BAG_NAME, "--out", directory / "map")
        duration_s = time.monotonic() - start_s
        metrics = {"bag_speedup": (frames[-1].time_s - frames[0].time_s) / duration_s}
        if config.is_requested(*COLMAP_METRICS) and has_extra("colmap") and not config.quick:
            metrics |= _compare_with_colmap(world, directory, camera, frames, duration_s)
        return metrics


def _record_drive(world: str, config: BenchmarkConfig, directory: Path) -> tuple[Camera, list[KeypointFrame]]:
    """Write the bag, and the images of the returned frames, into `directory`."""
    simulator_config, schedule, frames = create_building_config(config.seed), KeypointSchedule(), list[KeypointFrame]()
    (image_directory := directory / IMAGE_DIRECTORY_NAME).mkdir()
    with (
        Simulator(load_scene(world), simulator_config) as simulator,
        BagWriter(directory / BAG_NAME, simulator.camera, simulator_config.camera_effects.jpeg_quality) as writer,
    ):
        for time_s in islice(drive_route(simulator, create_route_driver(simulator)), config.select_size(None, 300)):
            image, T_odom_base = simulator.picture().image, simulator.cart.odometer.T_odom_base
            writer.write_frame(round(time_s * NS_PER_S), image, None, T_odom_base)
            if schedule.select_image(time_s, T_odom_base):
                cv2.imwrite(str(image_directory / f"{len(frames):05}.png"), cv2.cvtColor(image, cv2.COLOR_RGB2GRAY))
                frames.append(KeypointFrame(time_s, T_odom_base, simulator.cart.T_world_base))
        return simulator.camera, frames


def _compare_with_colmap(
    world: str, directory: Path, camera: Camera, frames: Sequence[KeypointFrame], duration_s: float
) -> Metrics:
    from stitch_ros.benchmarks.baselines.colmap_mapping import map_with_colmap

    (output_directory := directory / "colmap").mkdir()
    odometry = [frame.T_odom_base for frame in frames]
    poses, fraction, colmap_s = map_with_colmap(directory / IMAGE_DIRECTORY_NAME, camera, odometry, output_directory)
    times_s, *columns = np.loadtxt(directory / "map" / TRAJECTORY_FILE_NAME, usecols=(0, 1, 2)).T
    positions = np.column_stack([np.interp([frame.time_s for frame in frames], times_s, column) for column in columns])
    expected = SE2Array.stack(frame.T_world_base for frame in frames).position
    rmse_cm, colmap_cm, odometry_cm = (
        100 * compute_scale_aligned_rmse(estimated, expected)
        for estimated in (positions, poses.position, SE2Array.stack(odometry).position)
    )
    tqdm.write(
        f"{world}: ours {rmse_cm:.1f} cm in {duration_s:.1f} s; COLMAP {colmap_cm:.1f} cm in {colmap_s:.0f} s, with "
        f"{fraction:.0%} of the steps between {len(frames)} images; odometry {odometry_cm:.1f} cm"
    )
    return {"colmap_over_ours": colmap_cm / rmse_cm, "colmap_over_ours_time": colmap_s / duration_s}
