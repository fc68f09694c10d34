"""A simulated planar laser scanner."""

import numpy as np

from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.laser_scan import LaserScan
from stitch_ros.simulation.world import World

RAY_COUNT = 360
MIN_RANGE_M, MAX_RANGE_M = 0.12, 8.0
RANGE_SIGMA_M = 0.01


def measure_scan(world: World, T_world_base: SE2, height_m: float, rng: np.random.Generator) -> LaserScan:
    """Return a full sweep of `world` from `height_m` above the origin of `T_world_base`, with noise from `rng`."""
    bearings = np.linspace(-np.pi, np.pi, RAY_COUNT, endpoint=False)
    ranges_m = world.cast_rays(T_world_base.position, height_m, T_world_base.yaw + bearings, MAX_RANGE_M)
    ranges_m += rng.normal(0, RANGE_SIGMA_M, RAY_COUNT)
    ranges_m[ranges_m > MAX_RANGE_M] = np.inf
    ranges_m[ranges_m < MIN_RANGE_M] = -np.inf
    return LaserScan(SE2(), bearings, ranges_m, MIN_RANGE_M, MAX_RANGE_M)
