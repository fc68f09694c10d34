"""`stitch locate`: finds the poses of a bag's frames, or of image files, in a saved map. The map file is only read."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from stitch_ros.bags.offline_mapping import ESTIMATE_FILE_NAME
from stitch_ros.bags.reader import Bag
from stitch_ros.bags.replay import replay_bag
from stitch_ros.bags.snapshot_locator import SnapshotLocator
from stitch_ros.errors import InputError
from stitch_ros.interfaces.tum import format_tum
from stitch_ros.io.files import check_writable, write_atomically
from stitch_ros.perception.library import LibraryModel
from stitch_ros.sensors.snapshot import load_snapshot
from stitch_ros.stitching.config import StitcherConfig
from stitch_ros.stitching.mapping.map_file import load_map
from stitch_ros.stitching.stitcher import Stitcher

POSES_FILE_NAME = "poses.json"


def locate_bag(
    bag: Bag,
    models: Sequence[LibraryModel],
    map_path: Path,
    output_directory: Path,
    worker_count: int = 1,
    config: StitcherConfig | None = None,
) -> str:
    """Write the online poses of `bag` in the map `map_path` to `output_directory`, and return a summary.

    `models`, `worker_count` and `config` are as for `map_bag`. Where the drive leaves the mapped views, the map grows
    in memory, which is more accurate than odometry alone.
    """
    check_writable(estimate_path := output_directory / ESTIMATE_FILE_NAME)
    if estimate_path.exists() and output_directory.resolve() == map_path.parent.resolve():
        raise InputError(f"{estimate_path} is that of the mapping drive: choose another --out")
    stitcher = Stitcher(config=config)
    stitcher.set_map(scene_map := load_map(map_path))
    if scene_map.is_empty:
        raise InputError(f"the map {map_path} has no landmarks")
    replay = replay_bag(bag, models, stitcher, worker_count)
    estimates = [estimate for estimate in replay.estimates if estimate.has_pose]
    write_atomically(estimate_path, format_tum((item.time_s, item.pose) for item in estimates).encode())
    summary = [f"located {len(estimates)} of {len(replay.estimates)} frames; the poses are in {estimate_path}"]
    if reasons := Counter(estimate.reason for estimate in replay.estimates if not estimate.has_pose):
        summary.append(f"the most frequent cause of a missing pose: {reasons.most_common(1)[0][0]}")
    return "\n".join([*summary, *replay.notes])


def locate_images(
    image_paths: Sequence[Path], map_path: Path, output_directory: Path, config: StitcherConfig | None = None
) -> str:
    """Write the base pose of each of `image_paths` in the map `map_path` to `output_directory`. Return a summary."""
    check_writable(poses_path := output_directory / POSES_FILE_NAME)
    if repeated := [name for name, count in Counter(path.name for path in image_paths).items() if count > 1]:
        raise InputError(f"several images are named {repeated[0]}, and {POSES_FILE_NAME} lists them by file name")
    locator = SnapshotLocator(load_map(map_path), config)
    locations = {path.name: locator.locate(load_snapshot(path)) for path in image_paths}
    poses = {name: location.pose and list(location.pose) for name, location in locations.items()}
    write_atomically(poses_path, (json.dumps(poses, indent=2, ensure_ascii=False) + "\n").encode())
    failures = [f"{name}: {location.reason}" for name, location in locations.items() if location.pose is None]
    located_count = len(locations) - len(failures)
    return "\n".join([*failures, f"located {located_count} of {len(locations)} images; the poses are in {poses_path}"])
