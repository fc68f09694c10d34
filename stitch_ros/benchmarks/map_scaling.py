"""The growth of the frame time with the size of a map of submaps."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from tqdm import tqdm

from stitch_ros.benchmarks.building_runs import record_drive, replay_drive
from stitch_ros.geometry.se2 import SE2
from stitch_ros.stitching.backend.keyframe_selection import KeyframeSelector
from stitch_ros.stitching.config import DEFAULT_CONFIG
from stitch_ros.stitching.map_store import MapStore
from stitch_ros.stitching.mapping.map_file import load_map
from stitch_ros.stitching.mapping.scene_map import SceneMap

COPY_COUNT, ROW_LENGTH, COPY_GAP_M = 9, 4, 10.0
REPETITION_COUNT = 3
SIGHTING_COVARIANCE = 1e-5 * np.eye(3)


def measure_frame_time_ratio(world: str, seed: int) -> float:
    """Return the 99th percentile of a revisit's frame time in a map ten times as large as `world`'s, over that in it.

    Each frame's time is the least of several runs, which removes interruptions by other processes.
    """
    revisit = record_drive(world, seed, visit_index=1)
    with TemporaryDirectory() as directory:
        paths = Path(directory, "small"), Path(directory, "large")
        replay_drive(record_drive(world, seed)).save_map(paths[0])
        MapStore(paths[1]).save(create_enlarged_map(paths[0], np.random.default_rng(seed)))
        runs = [[replay_drive(revisit, path).frame_durations_s for path in paths] for _ in range(REPETITION_COUNT)]
    durations_ms = 1000 * np.min(runs, axis=0)
    (small_ms, large_ms), max_ms = np.quantile(durations_ms, 0.99, axis=1), durations_ms.max(axis=1).round()
    tqdm.write(f"{world}: 99th percentile {small_ms:.1f} and {large_ms:.1f} ms, longest frames {max_ms} ms")
    return float(large_ms / small_ms)


def create_enlarged_map(map_path: Path, rng: np.random.Generator) -> SceneMap:
    """Return the map in `map_path` with COPY_COUNT copies of its submaps and its track beside it.

    Each copy has its descriptors' columns in another order, so that it looks like another building.
    """
    scene_map = load_map(map_path)
    store, keyframes = scene_map.submaps, KeyframeSelector(DEFAULT_CONFIG.keyframes, scene_map)
    spacing_m = np.ptp(store.poses.position, axis=0) + COPY_GAP_M
    links_per_submap = round(scene_map.graph.count_rows("keyframes") / len(store))
    for copy_index in range(1, COPY_COUNT + 1):
        first_index, order = len(store), rng.permutation(store.submaps[0].views["descriptor"].shape[1])
        store.add_store(load_map(map_path).submaps, SE2(*(spacing_m * divmod(copy_index, ROW_LENGTH)).tolist()))
        for submap in store.submaps[first_index:]:
            submap.views["descriptor"] = submap.views["descriptor"][:, order]
            scene_map.occupancy.integrate_track(pose := submap.pose, pose, DEFAULT_CONFIG.radius_m)
            for distance in range(1, links_per_submap + 1):
                sightings = [(submap, pose), (store.submaps[max(submap.index - distance, 0)], pose)]
                keyframes.add_submap_keyframe(pose, sightings, SIGHTING_COVARIANCE)
    return scene_map
