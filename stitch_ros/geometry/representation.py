"""The latent z = (x, y, 1, cos t, sin t) and the matrices that act on it (Stitching Manifolds, F.2)."""

import numpy as np

from stitch_ros.geometry.se2 import SE2, SE2Array, rotation_matrix, wrap_angle


def to_latent(pose: SE2 | SE2Array) -> np.ndarray:
    """Return z, (..., 5), of `pose`, which is T_object_camera."""
    return np.array([pose.x, pose.y, np.ones_like(pose.x), np.cos(pose.yaw), np.sin(pose.yaw)]).T


def from_latents(z: np.ndarray) -> SE2Array:
    """Return the poses of the latents `z`, (N, 5)."""
    x, y, _, cos, sin = z.T
    return SE2Array(x, y, np.arctan2(sin, cos))


def from_latent(z: np.ndarray) -> SE2:
    """Return the pose of one latent `z`, (5,)."""
    return from_latents(z[None]).at(0)


def rho(action: np.ndarray) -> np.ndarray:
    """Return the paper's fixed matrix (..., 5, 5) of `action` (..., 3): dx, dy and dyaw in a fixed frame."""
    matrix = np.zeros((*action.shape[:-1], 1, 1)) + np.eye(5)
    matrix[..., :2, 2] = action[..., :2]
    matrix[..., 3:, 3:] = np.moveaxis(rotation_matrix(action[..., 2]), (0, 1), (-2, -1))
    return matrix


def build_frame_change(T_a_b: SE2) -> np.ndarray:
    """Return the (5, 5) matrix that takes z in frame b to z in frame a, given `T_a_b`. R and P have this form.

    It is not in the image of rho: it also rotates the position, whereas the matrices of rho commute.
    """
    matrix = rho(np.array(T_a_b))
    matrix[:2, :2] = matrix[3:, 3:]
    return matrix


def compute_action[Pose: (SE2, SE2Array)](start: Pose, end: Pose) -> np.ndarray:
    """Return the action g, (..., 3), with z(`end`) = rho(g) z(`start`). Both poses are in the same frame."""
    return np.array([end.x - start.x, end.y - start.y, wrap_angle(end.yaw - start.yaw)]).T


def compute_manifold_score(z: np.ndarray, poses: SE2Array) -> float:
    """Return var(rho(`poses`)^-1 `z`) / var(`z`), which is 0 if `z` (N, 5) is exactly equivariant (appendix D.3)."""
    z_at_origin = (rho(-np.array(poses).T) @ z[..., None])[..., 0]
    return float(z_at_origin.var(axis=0).sum() / z.var(axis=0).sum())
