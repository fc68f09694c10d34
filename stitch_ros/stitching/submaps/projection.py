"""The projection of points into keyframes, and its Jacobians.

A *pose* here is a row (x, y, yaw, roll, pitch): the levelled camera in the map, and its tilt from the nominal mount.
A *point* is a row (azimuth, slope, inverse range) from a fixed origin, which is where it was first seen. Inverse range
keeps the problem nearly linear for distant points, and for points seen only while rotating in place.
"""

from typing import NamedTuple

import numpy as np

POSE_SIZE = 5
IMAGE_CELL_COUNT = 180
MIN_DEPTH = 0.05  # Of a ray with unit horizontal length; smaller depths are beside or behind the camera.
_TILT_GENERATORS = np.array([[0, 0, 0, 0, 0, -1, 0, 1, 0], [0, 0, 1, 0, 0, 0, -1, 0, 0]], float)


class Lens(NamedTuple):
    """What projection needs of the camera."""

    R_camera_optical: np.ndarray  # The nominal mount's tilt.
    height_m: float
    half_size: np.ndarray  # (2,): the largest normalised coordinates in the image.
    focal_scale: float = 1.0  # The true focal length over the reported one.

    @property
    def cell_size(self) -> float:
        """The side of the image cells in which evidence is counted. Their number does not depend on the lens."""
        return float(2 * np.sqrt(self.half_size.prod() / IMAGE_CELL_COUNT))


class Projection(NamedTuple):
    """One row per observation."""

    coordinates: np.ndarray  # (N, 2), as in Keypoints.
    is_in_front: np.ndarray  # (N,)
    by_pose: np.ndarray  # (N, 2, 6): by the pose, and then by the logarithm of the focal scale.
    by_point: np.ndarray  # (N, 2, 3)


def compute_tilts(poses: np.ndarray, lens: Lens) -> np.ndarray:
    """Return R_camera_optical (K, 3, 3) of `poses` (K, 5)."""
    # Rodrigues' formula. SciPy's Rotation takes longer to construct than a whole projection.
    tilts = poses[:, 3:]
    angles = np.hypot(*tilts.T)[:, None] + 1e-12
    skews, angles = (tilts / angles @ _TILT_GENERATORS).reshape(-1, 3, 3), angles[:, None]
    rotated = skews @ lens.R_camera_optical
    return lens.R_camera_optical + np.sin(angles) * rotated + (1 - np.cos(angles)) * (skews @ rotated)


def project_points(
    points: np.ndarray, origins: np.ndarray, poses: np.ndarray, pose_indices: np.ndarray | int, lens: Lens
) -> Projection:
    """Project each of `points` (N, 3), with its row of `origins` (N, 3), into `poses[pose_indices]`.

    The result has the precision of `points`.
    """
    yaws, tilts = poses[:, 2], compute_tilts(poses, lens).reshape(-1, 9)
    columns = np.vstack([poses[:, :3].T, np.cos(yaws), np.sin(yaws), tilts.T], dtype=points.dtype)
    columns = columns.take(np.atleast_1d(pose_indices), axis=1)
    (x, y, yaw, cos, sin), R = columns[:5], columns[5:].reshape(3, 3, -1)
    azimuth, slope, inverse_range = np.ascontiguousarray(points.T)
    dx, dy, dz = origins[:, 0] - x, origins[:, 1] - y, origins[:, 2] - float(lens.height_m)
    ahead, left = cos * dx + sin * dy, cos * dy - sin * dx
    ray_x, ray_y = np.cos(azimuth - yaw), np.sin(azimuth - yaw)
    X, Y, Z = ray_x + inverse_range * ahead, ray_y + inverse_range * left, slope + inverse_range * dz

    optical = R[0] * X + R[1] * Y + R[2] * Z
    inverse_depth = 1 / np.maximum(optical[2], MIN_DEPTH)
    plane = optical[:2] * inverse_depth
    by_X, by_Y, by_Z = (R[:, :2] - R[:, 2:] * plane) * (float(lens.focal_scale) * inverse_depth)
    coordinates = float(lens.focal_scale) * plane
    by_pose = [
        inverse_range * (sin * by_Y - cos * by_X),
        -inverse_range * (sin * by_X + cos * by_Y),
        Y * by_X - X * by_Y,
        Z * by_Y - Y * by_Z,
        X * by_Z - Z * by_X,
        coordinates,
    ]
    by_point = [ray_x * by_Y - ray_y * by_X, by_Z, ahead * by_X + left * by_Y + dz * by_Z]
    return Projection(coordinates.T, optical[2] > MIN_DEPTH, np.array(by_pose).T, np.array(by_point).T)


def compute_directions(coordinates: np.ndarray, pose: np.ndarray, lens: Lens) -> tuple[np.ndarray, np.ndarray]:
    """Return the azimuths in the map and the slopes of the rays through `coordinates` (N, 2) from `pose`."""
    rays = np.column_stack([coordinates / lens.focal_scale, np.ones(len(coordinates))])
    x, y, z = compute_tilts(pose[None], lens)[0] @ rays.T
    return pose[2] + np.arctan2(y, x), z / np.hypot(x, y)


def compute_positions(points: np.ndarray, origins: np.ndarray, max_range_m: float = 50.0) -> np.ndarray:
    """Return the map positions (N, 3) of `points` with `origins`; distant ones are placed at `max_range_m`."""
    azimuth, slope, inverse_range = points.T
    rays = np.column_stack([np.cos(azimuth), np.sin(azimuth), slope])
    return origins + rays / np.maximum(inverse_range, 1 / max_range_m)[:, None]
