"""The standard drives through a building, reduced to keypoints or sightings, and their replay."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stitch_ros.benchmarks.config import BenchmarkConfig
from stitch_ros.demo.building_drives import create_building_config, create_route_driver, drive_route
from stitch_ros.geometry.camera import Camera
from stitch_ros.geometry.se2 import SE2, SE2Array, fit_rigid_transform, wrap_angle
from stitch_ros.interfaces.estimate import Estimate
from stitch_ros.interfaces.keypoints import Keypoints
from stitch_ros.interfaces.sighting import ObjectClass, Sighting
from stitch_ros.perception.keypoints.extractor import extract_keypoints
from stitch_ros.perception.keypoints.schedule import KeypointSchedule
from stitch_ros.pipeline import SlamPipeline
from stitch_ros.sensors.messages import NS_PER_S
from stitch_ros.simulation.posters import Poster
from stitch_ros.simulation.scene import APARTMENT, load_scene
from stitch_ros.simulation.simulator import Simulator
from stitch_ros.stitching.config import StitcherConfig
from stitch_ros.stitching.map_store import MapStore
from stitch_ros.stitching.mapping.map_file import load_map
from stitch_ros.stitching.stitcher import Stitcher
from stitch_ros.stitching.trajectory import TrajectoryRecorder

type Observation = tuple[list[Sighting], Keypoints | None]


class DriveEncoder(NamedTuple):
    """`encode` reduces an RGB image of a camera. It gets every image, or if `is_scheduled` only those that are due."""

    encode: Callable[[np.ndarray, Camera], Observation]
    is_scheduled: bool


KEYPOINT_ENCODER = DriveEncoder(lambda image, camera: ([], extract_keypoints(image, camera)), is_scheduled=True)


class Drive(NamedTuple):
    """What a robot measured on one drive, and its ground truth. The last four have one row per frame."""

    camera: Camera
    image_delay_s: float
    encoding_cpu_s: float
    times_s: np.ndarray
    odometry: list[SE2]
    observations: list[Observation]
    ground_truth: np.ndarray  # (N, 3), at `times_s`, with a continuous yaw.

    def interpolate_ground_truth(self, times_s: np.ndarray) -> SE2Array:
        """Return the true poses at `times_s`, on the odometry's clock."""
        return SE2Array(*(np.interp(times_s, self.times_s, column) for column in self.ground_truth.T))


class DriveResult(NamedTuple):
    """The `stitcher` after `drive`, with its `estimates` that have a pose, and a new map's optimised `trajectory`."""

    drive: Drive
    stitcher: Stitcher
    estimates: list[Estimate]
    trajectory: SE2Array
    cpu_s: float  # Of the encoder and the pipeline, with its background threads.
    frame_durations_s: list[float]  # Of the pipeline alone, in wall time.

    @property
    def times_s(self) -> np.ndarray:
        """The image stamps of `estimates`."""
        return np.array([estimate.time_s for estimate in self.estimates])

    @property
    def ground_truth(self) -> SE2Array:
        """The true poses at which the images of `estimates` were taken."""
        return self.drive.interpolate_ground_truth(self.times_s - self.drive.image_delay_s)

    @property
    def online_poses(self) -> SE2Array:
        """The poses of `estimates`."""
        return SE2Array.stack(estimate.pose for estimate in self.estimates)

    def compute_errors(self, T_world_map: SE2) -> np.ndarray:
        """Return the errors (N, 3) of the online poses along the axes of the map, which is at `T_world_map`."""
        errors = (np.array(self.online_poses) - np.array(T_world_map.inverse() @ self.ground_truth)).T
        return np.column_stack([errors[:, :2], wrap_angle(errors[:, 2])])

    def compute_rmse_cm(self, T_world_map: SE2) -> float:
        """Return the RMSE of the online positions in a map at `T_world_map`, or infinity if there is none."""
        errors_m = self.compute_errors(T_world_map)[:, :2]
        return 100 * np.sqrt(np.square(errors_m).sum(axis=1).mean()) if len(errors_m) else np.inf

    def save_map(self, map_path: Path) -> SE2:
        """Save the map to the new file `map_path`, and return the T_world_map that aligns `trajectory`."""
        MapStore(map_path).save(self.stitcher.map)
        return fit_rigid_transform(self.trajectory.position, self.ground_truth.position)


def list_worlds(config: BenchmarkConfig) -> list[str]:
    """Return the worlds in the data directory of `config`, or else the shipped apartment; only one if it is quick."""
    directory = config.find_data_directory("worlds")
    worlds = [str(path) for path in sorted(directory.glob("*/world.xml"))] if directory else []
    return (worlds or [APARTMENT])[: config.select_size(None, 1)]


def record_drive(world: str, seed: int, visit_index: int = 0, is_miscalibrated: bool = False) -> Drive:
    """Drive through `world`, with the arguments of `create_building_config`, and extract keypoints."""
    return record_drives(world, [KEYPOINT_ENCODER], seed, visit_index, is_miscalibrated)[0]


def record_drives(
    world: str,
    encoders: Sequence[DriveEncoder],
    seed: int,
    visit_index: int = 0,
    is_miscalibrated: bool = False,
    posters: Sequence[Poster] = (),
) -> list[Drive]:
    """Like `record_drive`, for each of `encoders`, in `world` with `posters`. Only used images are rendered."""
    config, schedule = create_building_config(seed, visit_index, is_miscalibrated), KeypointSchedule()
    times_s, odometry, poses = [], [], []
    observations, cpu_times_s = [list[Observation]() for _ in encoders], [0.0] * len(encoders)
    with Simulator(load_scene(world), config, posters) as simulator:
        for time_s in drive_route(simulator, create_route_driver(simulator, is_revisit=visit_index > 0)):
            times_s.append(time_s)
            odometry.append(simulator.cart.odometer.T_odom_base)
            poses.append(tuple(simulator.cart.T_world_base))
            is_due, image = schedule.select_image(time_s, odometry[-1]), None
            for index, encoder in enumerate(encoders):
                if encoder.is_scheduled and not is_due:
                    observations[index].append(([], None))
                    continue
                image = simulator.picture().image if image is None else image
                start_s = time.thread_time()
                observations[index].append(encoder.encode(image, simulator.camera))
                cpu_times_s[index] += time.thread_time() - start_s
    ground_truth = np.array(poses)
    ground_truth[:, 2] = np.unwrap(ground_truth[:, 2])
    delay_s = config.calibration_errors.image_delay_s
    return [
        Drive(simulator.camera, delay_s, cpu_s, np.array(times_s), odometry, items, ground_truth)
        for cpu_s, items in zip(cpu_times_s, observations, strict=True)
    ]


def replay_drive(
    drive: Drive,
    map_path: Path | None = None,
    object_classes: Sequence[ObjectClass] = (),
    config: StitcherConfig | None = None,
) -> DriveResult:
    """Run `drive` online, from a cold start in the map `map_path` or else with an empty map.

    `object_classes` are those of its sightings, and `config` holds the stitcher's settings.
    """
    stitcher, estimates, durations_s = Stitcher(object_classes, config), [], []
    if map_path:
        stitcher.set_map(load_map(map_path))
    pipeline, recorder, start_cpu_s = SlamPipeline(stitcher), TrajectoryRecorder(stitcher), time.process_time()
    for time_s, T_odom_base, (sightings, keypoints) in zip(
        drive.times_s.tolist(), drive.odometry, drive.observations, strict=True
    ):
        pipeline.odometry.add_pose(time_ns := round(time_s * NS_PER_S), T_odom_base)
        start_s = time.perf_counter()
        estimate = pipeline.process_frame(time_ns, sightings, drive.camera, False, keypoints).estimate
        durations_s.append(time.perf_counter() - start_s)
        if estimate.has_pose:
            estimates.append(estimate)
            if not map_path:
                recorder.add_frame(time_s)
    cpu_s = drive.encoding_cpu_s + time.process_time() - start_cpu_s
    stitcher.finish_mapping()
    trajectory = SE2Array.stack(pose for _, pose in recorder.compute_trajectory())
    return DriveResult(drive, stitcher, estimates, trajectory, cpu_s, durations_s)
