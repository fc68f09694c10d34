"""Adjusts a few camera poses and the points that they see, optionally with errors of the intrinsics.

Poses and points are rows as in `submaps.projection`. Every point has a prior, so one view is a valid problem.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from stitch_ros.geometry.se2 import SE2, wrap_angle
from stitch_ros.interfaces.keypoints import Keypoints
from stitch_ros.stitching.submaps.projection import POSE_SIZE, Lens, project_points

INTRINSICS_SIZE = 3  # The logarithms of the focal scale and of the pixel aspect, and the horizontal principal point.
ROBUST_CHI2, INLIER_CHI2 = 4.0, 9.0
# The Cauchy loss starts wide enough to include the error of the initial poses.
LOSS_WIDTH_SCALES = (100.0, 20.0, 4.0, 1.0, 1.0)
INVERSE_RANGE_LIMITS = (-0.1, 8.0)


class Points(NamedTuple):
    """Gaussian estimates of points."""

    origins: np.ndarray  # (N, 3)
    means: np.ndarray  # (N, 3)
    covariances: np.ndarray  # (N, 3, 3)


@dataclass(eq=False)
class View:
    """One image. `pose` (5,) is its current estimate."""

    keypoints: Keypoints
    pose: np.ndarray
    prior_pose: np.ndarray
    prior_sigmas: np.ndarray  # (5,)
    point_indices: np.ndarray = field(default_factory=lambda: np.zeros(0, int))  # One row per match, as is the next.
    keypoint_indices: np.ndarray = field(default_factory=lambda: np.zeros(0, int))


class Link(NamedTuple):
    """The measured motion between two consecutive views, with the standard deviations (3,) of its error."""

    motion: SE2
    sigmas: np.ndarray


class Adjustment(NamedTuple):
    """The solution. `covariance` belongs to the last view."""

    poses: np.ndarray  # (K, 5)
    covariance: np.ndarray  # (5, 5)
    is_inlier: np.ndarray  # One flag per match, in the order of the views.
    points: Points  # Their covariances are conditional on the poses.
    intrinsics: np.ndarray  # (INTRINSICS_SIZE,)
    intrinsics_covariance: np.ndarray

    @property
    def pose(self) -> SE2:
        """The planar pose of the last view."""
        x, y, yaw = self.poses[-1, :3].tolist()
        return SE2(x, y, wrap_angle(yaw))

    @property
    def position_sigma_m(self) -> float:
        """The square root of the sum of the last view's x and y variances."""
        return float(np.sqrt(np.trace(self.covariance[:2, :2])))


def adjust_views(
    points: Points,
    views: list[View],
    links: list[Link],
    lens: Lens,
    intrinsics_sigmas: np.ndarray | None = None,
    updates_ranges: bool = True,
) -> Adjustment:
    """Return the most probable poses of `views`, which `links` connect in order, and of `points`, seen with `lens`.

    With `intrinsics_sigmas` (INTRINSICS_SIZE,), errors of the views' intrinsics are estimated too.
    Unless `updates_ranges`, the points keep their ranges, whose uncertainty then only weights their matches.
    """
    view_count, point_count = len(views), len(points.means)
    view_indices = np.arange(view_count).repeat([len(view.point_indices) for view in views])
    point_indices = np.concatenate([view.point_indices for view in views])
    observed = np.concatenate([view.keypoints.coordinates[view.keypoint_indices] for view in views])
    sigmas = np.concatenate([view.keypoints.sigmas[view.keypoint_indices] for view in views])
    point_information, means = np.linalg.inv(points.covariances), points.means.copy()
    intrinsics_sigmas = np.full(INTRINSICS_SIZE, 1e-7) if intrinsics_sigmas is None else intrinsics_sigmas
    prior_weights = np.concatenate([*(view.prior_sigmas for view in views), intrinsics_sigmas]) ** -2.0
    prior_state = np.concatenate([*(view.prior_pose for view in views), np.zeros(INTRINSICS_SIZE)])
    state = np.concatenate([*(view.pose for view in views), np.zeros(INTRINSICS_SIZE)])
    poses, intrinsics = state[:-INTRINSICS_SIZE].reshape(-1, POSE_SIZE), state[-INTRINSICS_SIZE:]
    rows = np.arange(len(point_indices))

    for width_scale in LOSS_WIDTH_SCALES:
        projection = project_points(means[point_indices], points.origins[point_indices], poses, view_indices, lens)
        scales = np.exp(intrinsics[0] + [0.0, intrinsics[1]])
        coordinates = scales * projection.coordinates
        residuals = (observed - coordinates - [intrinsics[2], 0.0]) / sigmas[:, None]
        by_state = np.zeros((len(rows), 2, len(state)))
        for column in range(POSE_SIZE):
            by_state[rows, :, POSE_SIZE * view_indices + column] = scales * projection.by_pose[..., column]
        by_state[..., -3], by_state[:, 1, -2], by_state[:, 0, -1] = coordinates, coordinates[:, 1], 1.0
        chi2 = np.square(residuals).sum(axis=1)
        roots = projection.is_in_front / np.sqrt(1 + chi2 / (ROBUST_CHI2 * width_scale))
        residuals, weights = residuals * roots[:, None], (roots / sigmas)[:, None, None]
        by_state, by_point = by_state * weights, scales[:, None] * projection.by_point * weights

        # Each point is eliminated by its Schur complement. No view sees a point twice.
        blocks: np.ndarray = np.zeros((point_count, view_count, 2, len(state) + 4))
        blocks[point_indices, view_indices] = np.concatenate([by_point, residuals[..., None], by_state], axis=2)
        blocks = blocks.reshape(point_count, 2 * view_count, -1)
        products = blocks[..., :3].mT @ blocks
        point_covariances = np.linalg.inv(point_information + products[..., :3])
        point_gradients, cross = (
            products[..., 3] + np.matvec(point_information, points.means - means),
            products[..., 4:],
        )
        flat, gains = by_state.reshape(-1, len(state)), (point_covariances @ cross).reshape(-1, len(state))
        information = np.diag(prior_weights) + flat.T @ flat - cross.reshape(-1, len(state)).T @ gains
        gradient = (
            prior_weights * (prior_state - state) + flat.T @ residuals.ravel() - gains.T @ point_gradients.ravel()
        )
        _add_links(information, gradient, poses, links)
        covariance = np.linalg.inv(information)
        state += (step := covariance @ gradient)
        means += np.matvec(point_covariances, point_gradients - cross @ step)
        means[:, 2] = means[:, 2].clip(*INVERSE_RANGE_LIMITS) if updates_ranges else points.means[:, 2]

    last = slice(-INTRINSICS_SIZE - POSE_SIZE, -INTRINSICS_SIZE)
    return Adjustment(
        poses,
        covariance[last, last],
        (chi2 < INLIER_CHI2) & projection.is_in_front,
        Points(points.origins, means, point_covariances),
        intrinsics,
        covariance[-INTRINSICS_SIZE:, -INTRINSICS_SIZE:],
    )


def _add_links(information: np.ndarray, gradient: np.ndarray, poses: np.ndarray, links: list[Link]) -> None:
    """Add the factors of `links` between consecutive `poses` to the normal equations, in place."""
    for index, (motion, sigmas) in enumerate(links):
        predicted = SE2(*poses[index, :3].tolist()) @ motion
        residual = np.array(predicted) - poses[index + 1, :3]
        residual[2] = wrap_angle(residual[2])
        dx, dy = predicted.position - poses[index, :2]
        jacobian = np.array([[-1, 0, dy, 1, 0, 0], [0, -1, -dx, 0, 1, 0], [0, 0, -1, 0, 0, 1]]) / sigmas[:, None]
        columns = POSE_SIZE * index + np.array([0, 1, 2, POSE_SIZE, POSE_SIZE + 1, POSE_SIZE + 2])
        information[np.ix_(columns, columns)] += jacobian.T @ jacobian
        gradient[columns] += jacobian.T @ (residual / sigmas)
