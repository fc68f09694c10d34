"""Robust least squares for the pose of an object, from correspondences of its points with pixels."""

from typing import NamedTuple, Self

import numpy as np

from stitch_ros.geometry.se3 import (
    build_transform,
    compute_projection_jacobians,
    project_to_pixels,
    to_rotation_matrix,
    transform_points,
)

INLIER_CHI2 = 9.0
# The squared width of the Cauchy loss in each iteration. It starts wide, because the initial pose may be far off.
LOSS_WIDTHS = (256.0, 64.0, 16.0, 4.0, 4.0, 4.0)
STEP_SIGMA = 0.5  # Damps each step, in radians and in units of the distance to the points.


class Correspondences(NamedTuple):
    """One row for each point that was matched with a pixel."""

    positions: np.ndarray  # (N, 3), in the object's frame.
    pixels: np.ndarray  # (N, 2)
    whiteners: np.ndarray  # (N, 2, 2): takes an error in pixels to one with unit covariance.

    def select(self, rows: np.ndarray) -> Self:
        """Return the correspondences at `rows`, which are indices or a boolean mask."""
        return type(self)(*(column[rows] for column in self))

    def concatenate(self, other: Self) -> Self:
        """Return these correspondences followed by `other`."""
        return type(self)(*map(np.concatenate, zip(self, other)))

    def find_inliers(self, T_optical_object: np.ndarray, K: np.ndarray) -> np.ndarray:
        """Return whether each correspondence agrees with `T_optical_object`, for the camera matrix `K`."""
        errors = self.pixels - project_to_pixels(transform_points(T_optical_object, self.positions), K)
        return np.square(np.matvec(self.whiteners, errors)).sum(axis=1) < INLIER_CHI2


class UprightPrior(NamedTuple):
    """The object's z axis is the unit vector `up` in the optical frame, with the standard deviation `sigma_rad`."""

    up: np.ndarray
    sigma_rad: float


class PoseEstimate(NamedTuple):
    """A pose and its uncertainty."""

    T_optical_object: np.ndarray
    covariance: np.ndarray  # (6, 6): a rotation about the object's origin, then a translation, in the optical axes.


def refine_pose(
    T_optical_object: np.ndarray,
    correspondences: Correspondences,
    K: np.ndarray,
    prior: UprightPrior | None = None,
    loss_widths: tuple[float, ...] = LOSS_WIDTHS,
) -> PoseEstimate:
    """Return the pose near `T_optical_object` that best fits `prior` and `correspondences`, which must not be empty.

    `K` is the camera matrix. There is one Gauss-Newton iteration for each of `loss_widths`.
    """
    positions, pixels, whiteners = correspondences
    rotation, translation = T_optical_object[:3, :3], T_optical_object[:3, 3]
    distance = np.linalg.norm(transform_points(T_optical_object, positions.mean(axis=0)))
    damping = np.diag(np.repeat([1, 1 / (distance**2 + 1e-30)], 3)) / STEP_SIGMA**2
    by_pose = np.zeros((len(positions), 3, 6))
    by_pose[:, :, 3:] = np.eye(3)
    for width in loss_widths:
        offsets = positions @ rotation.T
        p_optical = offsets + translation
        by_pose[:, [1, 2, 0], [2, 0, 1]], by_pose[:, [2, 0, 1], [1, 2, 0]] = offsets, -offsets
        residuals = np.matvec(whiteners, pixels - project_to_pixels(p_optical, K))
        weights = (p_optical[:, 2] > 0) * width / (width + np.vecdot(residuals, residuals))
        jacobians = (whiteners @ compute_projection_jacobians(p_optical, K) @ by_pose).reshape(-1, 6)
        weighted = jacobians.T * weights.repeat(2)
        information, gradient = weighted @ jacobians + damping, weighted @ residuals.ravel()
        if prior:
            z = rotation[:, 2]
            tilt = z[[1, 2, 0]] * prior.up[[2, 0, 1]] - z[[2, 0, 1]] * prior.up[[1, 2, 0]]  # np.cross is much slower.
            information[:3, :3] += (np.eye(3) - np.outer(z, z)) / prior.sigma_rad**2
            gradient[:3] += tilt / prior.sigma_rad**2
        covariance = np.linalg.inv(information)
        step = covariance @ gradient
        rotation, translation = to_rotation_matrix(step[:3]) @ rotation, translation + step[3:]
    return PoseEstimate(build_transform(rotation, translation), covariance)
