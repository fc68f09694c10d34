"""Equations 1 and 2 of Stitching Manifolds in closed form, for latents that are poses in an object's frame."""

import numpy as np

from stitch_ros.geometry.representation import build_frame_change
from stitch_ros.geometry.se2 import SE2, fit_rotation, rotation_matrix


def solve_R(z_k: np.ndarray, z_l: np.ndarray) -> tuple[np.ndarray, float]:
    """Return R^kl and its mean squared error, for simultaneous latents `z_k` and `z_l` (N, 5) of two objects."""
    centre_k, centre_l = z_k[:, :2].mean(axis=0), z_l[:, :2].mean(axis=0)
    yaw = fit_rotation((z_l[:, :2] - centre_l).T @ (z_k[:, :2] - centre_k) + z_l[:, 3:].T @ z_k[:, 3:])
    x, y = centre_k - rotation_matrix(yaw) @ centre_l
    R = build_frame_change(SE2(x, y, yaw))
    return R, float(((z_k - z_l @ R.T) ** 2).sum(axis=1).mean())


def solve_P(z: np.ndarray, actions: np.ndarray, z_next: np.ndarray) -> np.ndarray:
    """Return a P^k for transitions from `z` to `z_next` (N, 5) under `actions` (N, 3), which fix only its rotation."""
    return build_frame_change(SE2(yaw=fit_rotation((z_next - z)[:, :2].T @ actions[:, :2])))
