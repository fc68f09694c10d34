"""Low lines of sight from the camera to map points, which show free floor as the rays of a laser scanner do."""

import numpy as np

from stitch_ros.geometry.se2 import SE2
from stitch_ros.stitching.mapping.occupancy_config import OccupancyConfig

# A point may be on an obstacle, and its range is uncertain, so a line ends before it.
END_MARGIN_M, END_MARGIN_FRACTION = 0.15, 0.1


def compute_sight_lines(
    positions: np.ndarray, T_map_camera: SE2, camera_height_m: float, config: OccupancyConfig
) -> np.ndarray:
    """Return the parts (M, 2, 2) of the rays to the map `positions` (N, 3) that are below `config.max_sight_height_m`.

    The rays start `camera_height_m` above `T_map_camera`.
    """
    offsets = positions[:, :2] - T_map_camera.position
    ranges_m = np.maximum(np.linalg.norm(offsets, axis=1), 1e-6)
    slopes = (positions[:, 2] - camera_height_m) / ranges_m
    crossings_m = (config.max_sight_height_m - camera_height_m) / np.where(slopes, slopes, 1e-9)
    starts_m = np.where(slopes < 0, np.maximum(crossings_m, 0), 0.0)
    ends_m = np.minimum((1 - END_MARGIN_FRACTION) * ranges_m - END_MARGIN_M, config.max_range_m)
    ends_m = np.where(slopes < 0, ends_m, np.minimum(ends_m, crossings_m))
    fractions = np.column_stack([starts_m, ends_m]) / ranges_m[:, None]
    return (T_map_camera.position + fractions[..., None] * offsets[:, None])[starts_m < ends_m]
