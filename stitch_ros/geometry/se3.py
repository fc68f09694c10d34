"""Rigid transforms in 3D, as (4, 4) matrices, and pinhole projection. T_a_b takes coordinates in b to a."""

import cv2
import numpy as np

from stitch_ros.geometry.camera import Mount
from stitch_ros.geometry.se2 import SE2

MIN_DEPTH = 1e-12


def build_transform(rotation: np.ndarray, translation: np.ndarray) -> np.ndarray:
    """Return the transforms (..., 4, 4) with `rotation` (..., 3, 3) and `translation` (..., 3)."""
    transform = np.zeros((*np.shape(rotation)[:-2], 4, 4))
    transform[..., :3, :3], transform[..., :3, 3], transform[..., 3, 3] = rotation, translation, 1
    return transform


def invert_transform(T_a_b: np.ndarray) -> np.ndarray:
    """Return T_b_a (..., 4, 4) of `T_a_b`."""
    rotation = T_a_b[..., :3, :3].mT
    return build_transform(rotation, -np.matvec(rotation, T_a_b[..., :3, 3]))


def transform_points(T_a_b: np.ndarray, p_b: np.ndarray) -> np.ndarray:
    """Return the points `p_b` (..., 3) in frame a. `T_a_b` is one transform, or one per point."""
    rotated = p_b @ T_a_b[:3, :3].T if T_a_b.ndim == 2 else np.matvec(T_a_b[..., :3, :3], p_b)
    return rotated + T_a_b[..., :3, 3]


def lift_planar_pose(pose: SE2, height: float = 0.0) -> np.ndarray:
    """Return the transform (4, 4) of the planar `pose` at z = `height`."""
    return build_transform(pose.rotation_matrix_3x3(), np.array([pose.x, pose.y, height]))


def compute_optical_pose(T_world_base: SE2, mount: Mount) -> np.ndarray:
    """Return T_world_optical (4, 4) of the camera with `mount` on a base at `T_world_base`."""
    return lift_planar_pose(T_world_base) @ mount.to_transform()


def to_rotation_matrix(rotation_vector: np.ndarray) -> np.ndarray:
    """Return the matrix (3, 3) of `rotation_vector` (3,), which is the axis times the angle in radians."""
    return cv2.Rodrigues(np.asarray(rotation_vector, float))[0]


def compute_rotation_angle(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the angle in radians between the rotations of `first` and `second`, each (..., 3, 3) or (..., 4, 4)."""
    difference = first[..., :3, :3] - second[..., :3, :3]
    chord = np.linalg.norm(difference, axis=(-2, -1))
    return 2 * np.arcsin(np.minimum(chord / np.sqrt(8), 1))


def normalise_vectors(vectors: np.ndarray) -> np.ndarray:
    """Return `vectors` (..., D) with unit length. Zero vectors stay zero."""
    return vectors / (np.sqrt(np.vecdot(vectors, vectors))[..., None] + 1e-30)


def project_to_pixels(p_optical: np.ndarray, K: np.ndarray) -> np.ndarray:
    """Return the pixels (..., 2) of `p_optical` (..., 3) under `K`. Points behind the camera get huge coordinates."""
    depths = p_optical[..., 2:]
    coordinates = p_optical[..., :2] / np.maximum(depths, MIN_DEPTH)
    coordinates = np.where(depths > MIN_DEPTH, coordinates, 1e3)
    return coordinates * K[..., [0, 1], [0, 1]] + K[..., :2, 2]


def compute_projection_jacobians(p_optical: np.ndarray, K: np.ndarray) -> np.ndarray:
    """Return d(pixel) / d(point), (..., 2, 3), at `p_optical` (..., 3) for the camera matrix `K` (3, 3)."""
    inverse_depths = 1 / np.maximum(p_optical[..., 2:], MIN_DEPTH)
    jacobians = np.zeros((*p_optical.shape[:-1], 2, 3))
    jacobians[..., [0, 1], [0, 1]] = scales = K[[0, 1], [0, 1]] * inverse_depths
    jacobians[..., 2] = -scales * p_optical[..., :2] * inverse_depths
    return jacobians


def unproject_to_rays(pixels: np.ndarray, K: np.ndarray) -> np.ndarray:
    """Return the points (..., 3) at depth 1 that project to `pixels` (..., 2) under `K`."""
    coordinates = (pixels - K[..., :2, 2]) / K[..., [0, 1], [0, 1]]
    return np.concatenate([coordinates, np.ones_like(coordinates[..., :1])], axis=-1)
