"""Accuracy and time in a building, against the same building with printed tags."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from tqdm import tqdm

from stitch_ros.benchmarks.baselines.apriltag import TagDetector, create_detectors
from stitch_ros.benchmarks.baselines.tagged_building import (
    STITCHER_CONFIG,
    compute_tag_sightings,
    create_tag_classes,
    create_tag_posters,
)
from stitch_ros.benchmarks.building_runs import (
    Drive,
    DriveEncoder,
    Observation,
    record_drive,
    record_drives,
    replay_drive,
)
from stitch_ros.benchmarks.config import BenchmarkConfig, Metrics
from stitch_ros.demo.building_drives import create_building_config
from stitch_ros.geometry.camera import Camera
from stitch_ros.interfaces.sighting import ObjectClass
from stitch_ros.simulation.scene import load_scene
from stitch_ros.stitching.config import StitcherConfig

SCHEDULED_DETECTOR = "AprilTag, decimated"  # It also runs on only those images from which we extract keypoints.


def compare_with_tagged_building(world: str, config: BenchmarkConfig) -> Metrics:
    """Return the revisit's error and CPU time with tags in `world`, each by the best detector, over ours without."""
    seed, detectors = config.seed, create_detectors()
    posters = create_tag_posters(load_scene(world), create_building_config(seed), create_building_config(seed, 1))
    names = [SCHEDULED_DETECTOR] if config.quick else list(detectors)
    encoders = {name: DriveEncoder(partial(_detect_tags, detectors[name]), is_scheduled=False) for name in names}
    encoders[f"{SCHEDULED_DETECTOR}, scheduled"] = encoders[SCHEDULED_DETECTOR]._replace(is_scheduled=True)
    visits = [record_drives(world, list(encoders.values()), seed, index, posters=posters) for index in (0, 1)]
    results = [
        _measure_revisit(f"{world}: {name}", mapping, revisit, create_tag_classes(len(posters)), STITCHER_CONFIG)
        for name, mapping, revisit in zip(encoders, *visits, strict=True)
    ]
    rmse_cm, cpu_ms = _measure_revisit(f"{world}: ours", record_drive(world, seed), record_drive(world, seed, 1))
    return {
        "tagged_over_ours": min(value for value, _ in results) / rmse_cm,
        "tagged_over_ours_time": min(value for _, value in results[: len(names)]) / cpu_ms,
    }


def _detect_tags(detector: TagDetector, image: np.ndarray, camera: Camera) -> Observation:
    return compute_tag_sightings(detector(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)), camera), None


def _measure_revisit(
    title: str,
    mapping: Drive,
    revisit: Drive,
    object_classes: Sequence[ObjectClass] = (),
    config: StitcherConfig | None = None,
) -> tuple[float, float]:
    """Print and return the RMSE in cm and the CPU time per frame in ms of `revisit`, in the map of `mapping`."""
    with TemporaryDirectory() as directory:
        T_world_map = replay_drive(mapping, None, object_classes, config).save_map(path := Path(directory, "map"))
        result, frame_count = replay_drive(revisit, path, object_classes, config), len(revisit.times_s)
    rmse_cm, cpu_ms = result.compute_rmse_cm(T_world_map), 1000 * result.cpu_s / frame_count
    tqdm.write(f"{title}: {rmse_cm:.1f} cm, {cpu_ms:.1f} ms, a pose in {len(result.estimates) / frame_count:.0%}")
    return rmse_cm, cpu_ms
