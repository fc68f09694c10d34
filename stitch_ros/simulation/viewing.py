"""The viewpoints from which an object is used as a landmark."""

import numpy as np

from stitch_ros.geometry.camera import Camera
from stitch_ros.geometry.viewpoint import Viewpoint


def compute_viewing_range(size_m: float, camera: Camera) -> tuple[float, float]:
    """Return the minimum and maximum range in metres for an object whose longest side is `size_m`.

    This is 0.8 to 3 m for a size of 0.5 m. The minimum is increased until `camera` sees the object's base.
    """
    min_floor_range_m = camera.mount.height_m / -camera.pixel_directions[-1, camera.width // 2, 1]
    min_range_m = max(1.6 * size_m, min_floor_range_m + 0.55 * size_m)
    return min_range_m, max(6 * size_m, 2.2 * min_range_m)


def sample_viewpoint(
    rng: np.random.Generator, range_m: tuple[float, float], radius_m: float, camera: Camera
) -> Viewpoint:
    """Return a viewpoint within `range_m`, drawn from `rng`, from which `camera` sees an object of `radius_m`.

    The object is nearly always entirely inside the image.
    """
    distance_m = rng.uniform(*range_m)
    max_bearing = max(camera.half_fov - 0.9 * np.arcsin(min(radius_m / distance_m, 1)), 0)
    return Viewpoint(np.log(distance_m), rng.uniform(-max_bearing, max_bearing), rng.uniform(-np.pi, np.pi))


def is_fully_visible(mask: np.ndarray) -> bool:
    """Return whether `mask` (height, width) is non-empty and does not touch the image border."""
    return bool(mask.any() and not (mask[[0, -1]].any() or mask[:, [0, -1]].any()))
