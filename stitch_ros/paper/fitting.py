"""Fits R and P by gradient descent through the matrix exponential (equations 6 and 7), and solves for actions."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from stitch_ros.geometry.representation import rho

DEFAULT_STEP_COUNT = 400
_INITIALISATION_COUNT = 6
_LEARNING_RATE = 0.1


def fit_R(
    z_k: np.ndarray, z_l: np.ndarray, step_count: int = DEFAULT_STEP_COUNT, target_error: float = 0.0
) -> tuple[np.ndarray, float]:
    """Return R^kl (5, 5) and its mean squared error, for simultaneous latents `z_k` and `z_l` (N, 5) (equation 6).

    The descent ends after `step_count` steps, or when the error reaches `target_error`.
    """
    target, source = torch.from_numpy(z_k), torch.from_numpy(z_l)
    return _minimise_residuals(lambda A: target - source @ torch.linalg.matrix_exp(A).mT, step_count, target_error)


def fit_P(
    z: np.ndarray,
    actions: np.ndarray,
    z_next: np.ndarray,
    step_count: int = DEFAULT_STEP_COUNT,
    target_error: float = 0.0,
) -> tuple[np.ndarray, float]:
    """Return P^k (5, 5) and its mean squared error, for `actions` (N, 3) from `z` to `z_next` (N, 5) (equation 7).

    `step_count` and `target_error` are as in `fit_R`.
    """
    source, action_matrices, target = torch.from_numpy(z), torch.from_numpy(rho(actions)), torch.from_numpy(z_next)

    def compute_residuals(A: Tensor) -> Tensor:
        P, P_inverse = torch.linalg.matrix_exp(torch.stack([A, -A]))
        return target - torch.einsum("nij,rnj->rni", action_matrices, source @ P.mT) @ P_inverse.mT

    return _minimise_residuals(compute_residuals, step_count, target_error)


def _minimise_residuals(
    compute_residuals: Callable[[Tensor], Tensor], step_count: int, target_error: float
) -> tuple[np.ndarray, float]:
    """Return the best exp(A) from several initial values of A, and its error.

    From A = 0, Adam stalls if the true rotation is near 180 degrees, so the initial rotations cover the circle.
    """
    count = _INITIALISATION_COUNT
    A = torch.zeros(count, 5, 5, dtype=torch.float64)
    A[:, 1, 0] = A[:, 4, 3] = 2 * np.pi * (torch.arange(count) - count // 2) / count
    A = (A - A.mT).requires_grad_()
    optimiser = torch.optim.Adam([A], _LEARNING_RATE, betas=(0.9, 0.95))
    best_A, min_error = A.detach()[0].clone(), np.inf
    for step in range(step_count):
        errors = compute_residuals(A).square().sum(dim=2).mean(dim=1).nan_to_num(np.inf)
        if (error := errors.min().item()) < min_error:
            best_A, min_error = A.detach()[errors.argmin()].clone(), error
        if min_error <= target_error:
            break
        optimiser.zero_grad()
        errors.sum().backward()
        optimiser.param_groups[0]["lr"] = _LEARNING_RATE * (1 - step / step_count) ** 2
        optimiser.step()
    return torch.linalg.matrix_exp(best_A).numpy(), min_error


def solve_action(right: np.ndarray, z_start: np.ndarray, left: np.ndarray, z_goal: np.ndarray) -> np.ndarray:
    """Return the action g (3,) that minimises |`z_goal` - `left` rho(g) `right` `z_start`| (section F.3.3).

    `left` and `right` are (5, 5). The problem is linear in dx, dy and the rotation's cosine and sine.
    """
    x, y, one, cos, sin = right @ z_start
    jacobian = np.array([[one, 0, 0, 0], [0, one, 0, 0], [0, 0, 0, 0], [0, 0, cos, -sin], [0, 0, sin, cos]])
    dx, dy, cos_yaw, sin_yaw = np.linalg.lstsq(left @ jacobian, z_goal - left @ [x, y, one, 0, 0], rcond=None)[0]
    return np.array([dx, dy, np.arctan2(sin_yaw, cos_yaw)])
