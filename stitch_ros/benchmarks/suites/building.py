"""The `building` suite: mapping and localisation by keypoints, with no masks and no models. The worst world counts."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from stitch_ros.bags.snapshot_locator import SnapshotLocator
from stitch_ros.benchmarks.building_runs import Drive, DriveResult, list_worlds, record_drive, replay_drive
from stitch_ros.benchmarks.config import BenchmarkConfig, Metrics
from stitch_ros.benchmarks.coverage import compute_coverage_gap_pct, is_within_95_ellipsoid
from stitch_ros.benchmarks.targets import select_worst_metrics
from stitch_ros.demo.alignment import compute_aligned_rmse, compute_scale_aligned_rmse
from stitch_ros.demo.building_drives import STANDARD_CALIBRATION_ERRORS, create_building_config
from stitch_ros.geometry.se2 import SE2, SE2Array, wrap_angle
from stitch_ros.parallel import run_in_parallel
from stitch_ros.sensors.snapshot import Snapshot
from stitch_ros.simulation.scene import load_scene
from stitch_ros.simulation.simulator import Simulator
from stitch_ros.stitching.map_store import MapStore
from stitch_ros.stitching.mapping.map_file import load_map
from stitch_ros.stitching.submaps.calibration import Calibration, Parameter

MAX_IMAGE_OFFSET_M, MAX_IMAGE_OFFSET_RAD = 0.35, 0.35
LOCATED_M, LOCATED_RAD, WRONG_M = 0.1, np.radians(2.0), 0.3
REVISIT_COUNT = 10


def measure_metrics(config: BenchmarkConfig) -> Metrics:
    """Return the worst value of each metric over the worlds of `config`."""
    worlds = list_worlds(config)
    with TemporaryDirectory() as temp_directory:
        map_paths = [Path(temp_directory, f"{index}.safetensors") for index in range(len(worlds))]
        jobs = [(world, path, config) for world, path in zip(worlds, map_paths, strict=True)]
        by_world, revisits = zip(*run_in_parallel(_measure_world, jobs, "worlds"), strict=True)
        if len(worlds) > 1:
            pairs = [(revisit, map_paths[index - 1]) for index, revisit in enumerate(revisits)]
            for metrics, count in zip(by_world, run_in_parallel(_count_poses, pairs, "other buildings"), strict=True):
                metrics["other_building_frames"] = count
    return select_worst_metrics("building", by_world)


def _measure_world(world: str, map_path: Path, config: BenchmarkConfig) -> tuple[Metrics, Drive]:
    mapping, T_world_map = _build_map(record_drive(world, config.seed), map_path)
    revisit = replay_drive(record_drive(world, config.seed, visit_index=1), map_path)
    metrics = {
        "trajectory_rmse_cm": 100 * compute_aligned_rmse(mapping.trajectory.position, mapping.ground_truth.position),
        "online_rmse_cm": 100 * compute_aligned_rmse(mapping.online_poses.position, mapping.ground_truth.position),
        "revisit_rmse_cm": revisit.compute_rmse_cm(T_world_map),
        "revisit_tracked_pct": 100 * len(revisit.estimates) / len(revisit.drive.times_s),
        "map_mb": map_path.stat().st_size / 1e6,
        **_measure_images(world, map_path, mapping.ground_truth, T_world_map, config),
    }
    is_covered = _check_coverage(revisit, T_world_map)
    if not config.quick:
        other_path = map_path.with_stem(f"{map_path.stem}-miscalibrated")
        mapping, T_world_map = _build_map(record_drive(world, config.seed, is_miscalibrated=True), other_path)
        is_covered += _check_coverage(replay_drive(record_drive(world, config.seed, 1, True), other_path), T_world_map)
        metrics |= _measure_calibration(mapping)
    if not config.quick and config.is_requested("map_growth_pct"):
        metrics["map_growth_pct"] = _measure_growth_pct(world, map_path, revisit, config.seed)
    return {**metrics, "coverage_gap_pct": compute_coverage_gap_pct(is_covered)}, revisit.drive


def _build_map(drive: Drive, map_path: Path) -> tuple[DriveResult, SE2]:
    """Return the result of `drive`, whose map is saved to `map_path`, and T_world_map."""
    result = replay_drive(drive)
    return result, result.save_map(map_path)


def _count_poses(drive: Drive, map_path: Path) -> int:
    return len(replay_drive(drive, map_path).estimates)


def _check_coverage(result: DriveResult, T_world_map: SE2) -> list[bool]:
    covariances = (estimate.covariance for estimate in result.estimates)
    return list(map(is_within_95_ellipsoid, result.compute_errors(T_world_map), covariances))


def _measure_growth_pct(world: str, map_path: Path, first_revisit: DriveResult, seed: int) -> float:
    """Each revisit has its own route, light and furniture, and starts with the map that the previous one saved."""
    grown_path, result = Path(shutil.copy(map_path, map_path.with_stem(f"{map_path.stem}-grown"))), first_revisit
    for visit_index in range(1, REVISIT_COUNT + 1):
        if visit_index > 1:
            result = replay_drive(record_drive(world, seed, visit_index), grown_path)
        grown_path.unlink()
        MapStore(grown_path).save(result.stitcher.map)
    return 100 * (grown_path.stat().st_size / map_path.stat().st_size - 1)


def _measure_images(world: str, map_path: Path, route: SE2Array, T_world_map: SE2, config: BenchmarkConfig) -> Metrics:
    locator, rng, errors = SnapshotLocator(load_map(map_path)), config.create_rng(), list[SE2]()
    with Simulator(load_scene(world), create_building_config(config.seed, visit_index=1)) as simulator:
        while len(errors) < config.select_size(200, 25):
            x, y = SE2(yaw=rng.uniform(-np.pi, np.pi)).apply(np.array([MAX_IMAGE_OFFSET_M * rng.random() ** 0.5, 0]))
            pose = route.at(int(rng.integers(len(route.x)))) @ SE2(x, y, MAX_IMAGE_OFFSET_RAD * rng.uniform(-1, 1))
            if simulator.floor_plan.get_clearance_m(pose.position[None])[0] > simulator.config.radius_m:
                estimated = locator.locate(Snapshot(simulator.picture(pose).image)).pose
                errors.append(pose.inverse() @ T_world_map @ estimated if estimated else SE2(np.nan))
    error = SE2Array.stack(errors)
    is_located = (error.length < LOCATED_M) & (np.abs(wrap_angle(error.yaw)) < LOCATED_RAD)
    return {"image_located_pct": 100 * is_located.mean(), "image_wrong_pct": 100 * (error.length > WRONG_M).mean()}


def _measure_calibration(result: DriveResult) -> Metrics:
    """The trajectory is compared at the times that the estimated clock offset gives, as in trajectory.tum."""
    values = (result.stitcher.map.calibration or Calibration(result.drive.camera)).values
    positions, true_errors = result.trajectory.position, STANDARD_CALIBRATION_ERRORS
    expected = result.drive.interpolate_ground_truth(result.times_s - values[Parameter.TIME_OFFSET]).position
    focal_ratio = np.exp(values[Parameter.LOG_FOCAL_SCALE]) / (1 + true_errors.focal_length_pct / 100)
    return {
        "miscalibrated_rmse_cm": 100 * compute_scale_aligned_rmse(positions, expected),
        "focal_error_pct": 100 * abs(focal_ratio - 1),
        "pitch_error_deg": abs(np.degrees(values[Parameter.PITCH]) - true_errors.pitch_deg),
    }
