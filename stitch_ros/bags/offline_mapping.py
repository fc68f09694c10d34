"""`stitch map`: builds a map from a bag."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from stitch_ros.bags.calibration_file import format_calibration
from stitch_ros.bags.reader import Bag
from stitch_ros.bags.replay import Replay, replay_bag
from stitch_ros.errors import InputError
from stitch_ros.geometry.se2 import SE2Array
from stitch_ros.interfaces.estimate import Estimate
from stitch_ros.interfaces.tum import format_tum
from stitch_ros.io.files import check_writable, write_atomically, write_image
from stitch_ros.perception.library import LibraryModel
from stitch_ros.sensors.messages import NS_PER_S
from stitch_ros.stitching.config import StitcherConfig
from stitch_ros.stitching.map_store import MapStore
from stitch_ros.stitching.stitcher import Stitcher
from stitch_ros.stitching.submaps.calibration import Parameter
from stitch_ros.visualisation.map_image import MapView, draw_map

MAP_FILE_NAME, IMAGE_FILE_NAME, CALIBRATION_FILE_NAME = "map.safetensors", "map.png", "calibration.yaml"
ESTIMATE_FILE_NAME, TRAJECTORY_FILE_NAME = "estimate.tum", "trajectory.tum"
IMAGE_MARGIN_M = 1.0
IMAGE_POINT_QUANTILES = (0.02, 0.98)  # A few distant points must not shrink the image of the rest.
MAX_IMAGE_SIZE_PX = 1200, 900


def map_bag(
    bag: Bag,
    models: Sequence[LibraryModel],
    output_directory: Path,
    worker_count: int = 1,
    config: StitcherConfig | None = None,
) -> str:
    """Map the keypoints and the objects of `models` in `bag` with the stitcher settings `config`. Return a summary.

    Images are encoded by `worker_count` processes. The files are written to `output_directory` only once the contents
    of all exist, and an existing map is never replaced.
    """
    if (map_path := output_directory / MAP_FILE_NAME).exists():
        raise InputError(f"{map_path} exists already: choose another --out, or delete it")
    for name in (MAP_FILE_NAME, ESTIMATE_FILE_NAME, TRAJECTORY_FILE_NAME, CALIBRATION_FILE_NAME, IMAGE_FILE_NAME):
        check_writable(output_directory / name)

    stitcher, replay = _build_map(bag, models, worker_count, config)
    estimates, calibration = [estimate for estimate in replay.estimates if estimate.has_pose], stitcher.map.calibration
    if stitcher.map.is_empty or not estimates:
        raise InputError("\n".join([_describe_empty_map(replay.estimates), *replay.notes]))

    time_offset_s = -bag.odometry.time_offset_ns / NS_PER_S
    if calibration and calibration.significant_values[Parameter.TIME_OFFSET]:
        time_offset_s = float(calibration.values[Parameter.TIME_OFFSET])
    trajectory = replay.trajectory.compute_trajectory()
    texts = {
        ESTIMATE_FILE_NAME: format_tum((estimate.time_s, estimate.pose) for estimate in estimates),
        TRAJECTORY_FILE_NAME: format_tum((time_s - time_offset_s, pose) for time_s, pose in trajectory),
        CALIBRATION_FILE_NAME: format_calibration(bag.sensor_camera, calibration, time_offset_s),
    }
    points = stitcher.map.submaps.compute_triangulated_positions()
    map_image = _draw_map_image(replay, estimates, points)
    for name, text in texts.items():
        write_atomically(output_directory / name, text.encode())
    write_image(output_directory / IMAGE_FILE_NAME, map_image)
    MapStore(map_path).save(stitcher.map)  # Last, so that a failure does not block the next run.

    labels = list(map(stitcher.landmarks.get_label, stitcher.landmarks))
    if len(points):
        labels.append(f"{len(points)} points in {len(stitcher.map.submaps)} submaps")
    pose_counts = f"{len(estimates)} of {len(replay.estimates)} frames"
    summary = f"mapped {', '.join(labels)}, with a pose in {pose_counts}; the files are in {output_directory}"
    return "\n".join([summary, *(calibration.describe_corrections() if calibration else ()), *replay.notes])


def _build_map(
    bag: Bag, models: Sequence[LibraryModel], worker_count: int, config: StitcherConfig | None
) -> tuple[Stitcher, Replay]:
    """Replay `bag`, and once more if the camera's errors have distorted the sightings of objects."""
    replay = replay_bag(bag, models, stitcher := Stitcher(config=config), worker_count)
    stitcher.finish_mapping()
    calibration = stitcher.map.calibration
    if calibration and calibration.camera_errors.any() and replay.has_sightings:
        known = calibration.with_camera_errors(calibration.camera_errors)
        replay = replay_bag(bag, models, stitcher := Stitcher(config=config), worker_count, known)
        stitcher.finish_mapping()
    return stitcher, replay


def _describe_empty_map(estimates: Sequence[Estimate]) -> str:
    reasons = Counter(estimate.reason for estimate in estimates if estimate.reason)
    cause = f" ({reasons.most_common(1)[0][0]})" if reasons else ""
    return (
        f"no object was recognised and too few keypoints were triangulated{cause}. Record a drive that moves forward "
        "by at least 2 m in a lit, furnished place, and that rotates once in each room"
    )


def _draw_map_image(replay: Replay, estimates: Sequence[Estimate], points: np.ndarray) -> np.ndarray:
    landmarks = replay.pipeline.localiser.landmarks
    positions = [landmarks.poses.position, SE2Array.stack(estimate.pose for estimate in estimates).position]
    if len(points):
        positions.append(np.quantile(points[:, :2], IMAGE_POINT_QUANTILES, axis=0))
    min_x, min_y = np.vstack(positions).min(axis=0) - IMAGE_MARGIN_M
    max_x, max_y = np.vstack(positions).max(axis=0) + IMAGE_MARGIN_M
    objects = {landmark.id: (landmark.object_class, landmark.pose) for landmark in landmarks}
    grid = replay.pipeline.get_occupancy_grid()
    view = MapView((min_x, min_y, max_x, max_y), grid, objects, estimates, map_points=points)
    return draw_map(view, *MAX_IMAGE_SIZE_PX)
