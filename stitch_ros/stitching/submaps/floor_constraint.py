"""The floor as a constraint on the map's scale: the camera's height above it is the same everywhere.

That height is measured in the wheels' scale, so an error in the reported height has no effect. Points are weighted in
groups, because those on one rug share its height.
"""

import numpy as np

HEIGHT_GATES = (0.2, 0.07, 0.03, 0.015)  # Successively narrower, as fractions of the camera's height.
MAX_RELATIVE_RANGE_SIGMA = 0.03
MAX_RANGE_IN_HEIGHTS = 11.0
MIN_POINT_COUNT = 50
GROUP_KEYFRAME_COUNT, MIN_GROUP_SIZE = 8, 10
# As fractions of the camera's height:
MAX_DEVIATION = 0.07
GROUP_SIGMA = 0.007
ROBUST_SCALE = 0.013


def measure_camera_height(means: np.ndarray, covariances: np.ndarray, nominal_height_m: float) -> float | None:
    """Return how far the floor is below the camera, or None if no floor was mapped near `nominal_height_m`.

    `means` (N, 3) and `covariances` (N, 3, 3) are those of points, as in projection.py.
    """
    heights_m, height_m = _compute_camera_heights(means, covariances, nominal_height_m), nominal_height_m
    for gate in HEIGHT_GATES:
        nearby_m = heights_m[np.abs(heights_m / height_m - 1) < gate]
        if len(nearby_m) < MIN_POINT_COUNT:
            return None
        height_m = float(np.median(nearby_m))
    return height_m


def compute_floor_informations(
    means: np.ndarray, covariances: np.ndarray, first_keyframes: np.ndarray, nominal_height_m: float
) -> np.ndarray:
    """Return the information (N, 3, 3), about a mean of zero, that holds each point on the floor if it is near it.

    `first_keyframes` (N,) is the index of the keyframe that first saw each point. See `measure_camera_height`.
    """
    if (height_m := measure_camera_height(means, covariances, nominal_height_m)) is None:
        return np.zeros((len(means), 3, 3))
    deviations = _compute_camera_heights(means, covariances, height_m) / height_m - 1
    groups = np.where(np.abs(deviations) < MAX_DEVIATION, first_keyframes // GROUP_KEYFRAME_COUNT, -1)
    weights = np.zeros(len(means))
    for group in np.unique(groups[groups >= 0]):
        if len(rows := np.flatnonzero(groups == group)) >= MIN_GROUP_SIZE:
            median = np.median(deviations[rows])
            shares = 1 / (1 + np.square((deviations[rows] - median) / ROBUST_SCALE))
            shares /= (shares.sum() + MIN_GROUP_SIZE) * (1 + np.square(median / ROBUST_SCALE)) ** 2
            weights[rows] = shares / np.square(GROUP_SIGMA * height_m * means[rows, 2])
    normal = np.array([0, 1, height_m])  # On the floor, slope + height * inverse range is zero.
    return weights[:, None, None] * np.outer(normal, normal)


def _compute_camera_heights(means: np.ndarray, covariances: np.ndarray, height_m: float) -> np.ndarray:
    """Return the camera's height above each point, or infinity if the point is distant or its range uncertain."""
    is_usable = covariances[:, 2, 2] < np.square(MAX_RELATIVE_RANGE_SIGMA * means[:, 2])
    is_usable &= means[:, 2] * MAX_RANGE_IN_HEIGHTS * height_m > 1
    return np.divide(-means[:, 1], means[:, 2], out=np.full(len(means), np.inf), where=is_usable)
