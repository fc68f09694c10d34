"""Gauss-Newton bundle adjustment of keyframes, points and calibration, with the points eliminated by Schur complement.

The sliding window and the global solve both use it. It is vectorised here because building one GTSAM factor per
observation from Python takes longer than this whole solve.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from stitch_ros.stitching.submaps.calibration import Parameter
from stitch_ros.stitching.submaps.normal_equations import NormalEquations
from stitch_ros.stitching.submaps.odometry_factors import OdometryChain
from stitch_ros.stitching.submaps.projection import POSE_SIZE, Lens, project_points

MAX_DENSE_KEYFRAME_COUNT = 40
MIN_INVERSE_RANGE, MAX_INVERSE_RANGE = -0.3, 6.0
ROBUST_CHI2 = 0.6  # The scale of the Cauchy loss on an observation.
OBSERVATION_WEIGHT = 0.55  # The errors of one point's observations are correlated, as its appearance changes slowly.
ODOMETRY_ROBUST_CHI2 = 16.0  # Wheels slip.
POINT_DAMPING = 1e-3 * np.eye(3)
MIN_BASELINE_M = 0.04  # Less is within the error of the poses while the robot rotates in place.
POSE_DAMPING = 1e-2
TYPICAL_INVERSE_RANGE, INVERSE_RANGE_SIGMA = 0.4, 0.35  # Within a gate: from 0.6 m to infinity.
FIXED_POSE_INFORMATION = 1e10


@dataclass(eq=False)
class Problem:
    """The variables, which `iterate` updates in place, and the measurements. Observations are sorted by keyframe."""

    poses: np.ndarray  # (K, 5)
    points: np.ndarray  # (P, 3)
    calibration: np.ndarray  # (len(Parameter),)
    origins: np.ndarray  # (P, 3)
    prior_means: np.ndarray  # (P, 3): what observations outside the problem say of each point.
    prior_informations: np.ndarray  # (P, 3, 3)
    keyframe_indices: np.ndarray  # (N,)
    point_indices: np.ndarray  # (N,)
    coordinates: np.ndarray  # (N, 2)
    sigmas: np.ndarray  # (N,)
    odometry: OdometryChain
    lens: Lens
    tilt_sigma: float  # How far a keyframe rolls and pitches from the calibrated mount.
    first_pose_information: float = FIXED_POSE_INFORMATION  # Resists a step of its x, y and yaw.
    calibration_prior: tuple[np.ndarray, np.ndarray] | None = None  # Mean and information; None fixes the calibration.

    @cached_property
    def first_keyframes(self) -> np.ndarray:
        """The index of the first keyframe that observes each point."""
        indices = np.full(len(self.points), len(self.poses))
        np.minimum.at(indices, self.point_indices, self.keyframe_indices)
        return indices


class Linearisation(NamedTuple):
    """By-products of one iteration, taken before its step."""

    point_covariances: np.ndarray  # (P, 3, 3), given the poses.
    observation_informations: np.ndarray  # (N, 3, 3): what each observation says of its point.
    observation_gradients: np.ndarray  # (N, 3): the information times the offset at which it would put the point.
    chi2: np.ndarray  # (N,)
    calibration_covariance: np.ndarray


def iterate(problem: Problem, robust_chi2: float = ROBUST_CHI2) -> Linearisation:
    """Take one Gauss-Newton step on `problem`. `robust_chi2` is the scale of the Cauchy loss."""
    keyframe_count, point_count = len(problem.poses), len(problem.points)
    point_indices = problem.point_indices
    lens = problem.lens._replace(focal_scale=np.exp(problem.calibration[Parameter.LOG_FOCAL_SCALE]))
    # A point without a baseline is linearised at a guessed range, and reports none. Fitting its range to the poses'
    # noise would put it at infinity, with confidence.
    origins = problem.origins.take(point_indices, axis=0)
    dx, dy = (problem.poses[:, :2].take(problem.keyframe_indices, axis=0) - origins[:, :2]).T
    is_unranged = problem.prior_informations[:, 2, 2] == 0
    is_unranged[point_indices[dx * dx + dy * dy > MIN_BASELINE_M**2]] = False
    problem.points[is_unranged, 2] = guess_inverse_ranges(problem.points[is_unranged, 1], lens)
    projection = project_points(
        problem.points.take(point_indices, axis=0), origins, problem.poses, problem.keyframe_indices, lens
    )
    residuals = problem.coordinates - projection.coordinates
    chi2 = np.einsum("ni,ni->n", residuals, residuals) / problem.sigmas**2
    weights = projection.is_in_front / problem.sigmas * np.sqrt(OBSERVATION_WEIGHT / (1 + chi2 / robust_chi2))
    # Columns: the pose (5), the focal scale, the point (3) and the residual.
    columns = weights * np.vstack([projection.by_pose.T, projection.by_point.T, residuals.T[None]])
    rows, by_point = columns.T.copy(), np.einsum("ian,jan->ijn", columns, columns[6:9]).transpose(2, 0, 1)
    starts = np.searchsorted(problem.keyframe_indices, np.arange(keyframe_count + 1))
    flat_rows = rows.reshape(-1, 10)
    by_keyframe = np.array([block.T @ block for block in np.split(flat_rows, 2 * starts[1:-1])])

    incidence = sparse.csc_array(
        (np.ones(len(rows)), point_indices, np.arange(len(rows) + 1)), shape=(point_count, len(rows))
    )
    sums = (incidence @ by_point[:, 6:].reshape(-1, 12)).reshape(-1, 4, 3)
    informations = sums[:, :3] + problem.prior_informations + POINT_DAMPING
    point_gradients = sums[:, 3] + np.matvec(problem.prior_informations, problem.prior_means - problem.points)
    # Only points with little parallax are damped. A prior on all of them would bias the map's scale.
    informations[:, 2, 2] += np.maximum(INVERSE_RANGE_SIGMA**-2 - 1 / invert_symmetric(informations)[:, 2, 2], 0)
    covariances = invert_symmetric(informations)

    coupling_blocks = np.ascontiguousarray(by_point[:, :6])
    weighted_blocks = coupling_blocks @ covariances.take(point_indices, axis=0)
    gradients = by_keyframe[:, :6, 9]
    reductions = np.einsum("nij,nj->ni", weighted_blocks, point_gradients.take(point_indices, axis=0))
    gradients = gradients - np.diff(np.vstack([np.zeros(6), reductions.cumsum(axis=0)])[starts], axis=0)
    eliminated = _eliminate_points(problem, weighted_blocks, coupling_blocks, starts)

    pose_steps, calibration_step, calibration_covariance = _solve_reduced_system(
        problem, by_keyframe[:, :6, :6], eliminated, gradients
    )
    camera_steps = np.column_stack([pose_steps, np.full(keyframe_count, calibration_step[Parameter.LOG_FOCAL_SCALE])])
    explained = incidence @ np.einsum("ni,nij->nj", camera_steps.repeat(np.diff(starts), axis=0), coupling_blocks)
    _update_points(problem, np.matvec(covariances, point_gradients - explained), pose_steps)
    problem.poses += pose_steps
    problem.calibration += calibration_step
    problem.points[is_unranged, 2] = guess_inverse_ranges(problem.points[is_unranged, 1], lens)
    covariances[is_unranged, 2] = covariances[is_unranged, :, 2] = 0
    covariances[is_unranged, 2, 2] = INVERSE_RANGE_SIGMA**2
    by_point[is_unranged[point_indices], 8] = by_point[is_unranged[point_indices], :, 2] = 0
    return Linearisation(covariances, by_point[:, 6:9], by_point[:, 9], chi2, calibration_covariance)


def guess_inverse_ranges(slopes: np.ndarray, lens: Lens) -> np.ndarray:
    """Return the inverse ranges to assume for rays with `slopes`: that of the floor, unless it is far away."""
    return np.clip(-slopes / lens.height_m, TYPICAL_INVERSE_RANGE, MAX_INVERSE_RANGE)


def is_range_guessed_on_floor(means: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    """Return which points, of `means` (N, 3) and `covariances`, have the floor's range from `guess_inverse_ranges`."""
    return (covariances[:, 2, 2] > 0.99 * INVERSE_RANGE_SIGMA**2) & (means[:, 2] > 1.01 * TYPICAL_INVERSE_RANGE)


def invert_symmetric(matrices: np.ndarray) -> np.ndarray:
    """Return the inverses of symmetric `matrices` (N, 3, 3), ten times as fast as LAPACK does one by one."""
    a, b, c, _, d, e, _, _, f = matrices.reshape(-1, 9).T
    A, B, C, D, E, F = d * f - e * e, c * e - b * f, b * e - c * d, a * f - c * c, b * c - a * e, a * d - b * b
    return (np.array([A, B, C, B, D, E, C, E, F]) / (a * A + b * B + c * C)).T.reshape(-1, 3, 3)


def _eliminate_points(problem: Problem, left: np.ndarray, right: np.ndarray, starts: np.ndarray) -> sparse.bsr_array:
    """Return the sum over points of the products of the blocks `left` and `right` (N, 6, 3), by pairs of keyframes.

    `starts` (K + 1,) is the index of each keyframe's first observation.
    """
    keyframe_count, point_count = len(problem.poses), len(problem.points)
    if keyframe_count > MAX_DENSE_KEYFRAME_COUNT:
        shape = (6 * keyframe_count, 3 * point_count)
        first, second = (sparse.bsr_array((blocks, problem.point_indices, starts), shape) for blocks in (left, right))
        return first @ second.T
    dense = np.zeros((2, point_count, 3, keyframe_count, 6))
    for matrix, blocks in zip(dense, (left, right), strict=True):
        matrix[problem.point_indices, :, problem.keyframe_indices] = blocks.mT
    product = dense[0].reshape(-1, 6 * keyframe_count).T @ dense[1].reshape(-1, 6 * keyframe_count)
    blocks, indices = (
        product.reshape(keyframe_count, 6, keyframe_count, 6).swapaxes(1, 2),
        np.arange(keyframe_count + 1),
    )
    return sparse.bsr_array((blocks.reshape(-1, 6, 6), np.tile(indices[:-1], keyframe_count), keyframe_count * indices))


def _update_points(problem: Problem, steps: np.ndarray, pose_steps: np.ndarray) -> None:
    """Apply `steps` (P, 3), moving the origin of each point without a prior along with its first keyframe.

    To first order this changes nothing. It removes the product of a large step in inverse range and a keyframe's
    translation, which would otherwise stall convergence.
    """
    shifts = pose_steps[problem.first_keyframes, :2] * (problem.prior_informations[:, :1, 0] == 0)
    azimuth, slope, inverse_range = problem.points.T
    relative_shifts = inverse_range * (shifts[:, 0] + 1j * shifts[:, 1]) * np.exp(-1j * azimuth)
    along, across = relative_shifts.real, relative_shifts.imag
    problem.points += steps + np.column_stack([-across, slope * along, inverse_range * along])
    problem.points[:, 2] = problem.points[:, 2].clip(MIN_INVERSE_RANGE, MAX_INVERSE_RANGE)
    problem.origins[:, :2] += shifts


def _solve_reduced_system(
    problem: Problem, blocks: np.ndarray, eliminated: sparse.bsr_array, gradients: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Add odometry and priors to the visual `blocks` (K, 6, 6) less `eliminated`, with `gradients` (K, 6), and solve.

    Return the steps of the poses and of the calibration, and the calibration's covariance.
    """
    keyframe_count, calibration = len(problem.poses), problem.calibration
    equations = NormalEquations(POSE_SIZE * keyframe_count, len(calibration))
    pose_columns = POSE_SIZE * _order_keyframes(eliminated)[:, None] + np.arange(POSE_SIZE)
    calibration_columns = np.tile(POSE_SIZE * keyframe_count + np.arange(len(calibration)), (keyframe_count, 1))
    columns = np.column_stack([pose_columns, calibration_columns[:, Parameter.LOG_FOCAL_SCALE]])
    equations.add_blocks(columns, columns, blocks + POSE_DAMPING * np.eye(6))
    equations.add_blocks(columns.repeat(np.diff(eliminated.indptr), 0), columns[eliminated.indices], -eliminated.data)
    equations.add_gradients(columns, gradients)
    equations.add_blocks(columns[:1, :3], columns[:1, :3], problem.first_pose_information * np.eye(3))

    tilt = slice(Parameter.ROLL, Parameter.PITCH + 1)
    equations.add_factors(
        np.hstack([pose_columns[:, 3:], calibration_columns[:, tilt]]),
        np.hstack([np.eye(2), -np.eye(2)])[None] / problem.tilt_sigma,
        (calibration[tilt] - problem.poses[:, 3:]) / problem.tilt_sigma,
    )
    residuals, jacobians = problem.odometry.linearise(problem.poses, calibration)
    columns = np.hstack([pose_columns[:-1, :3], pose_columns[1:, :3]])
    if problem.calibration_prior:
        jacobians = np.concatenate([jacobians, problem.odometry.differentiate_calibration(calibration)], axis=2)
        columns = np.hstack([columns, calibration_columns[1:]])
        mean, information = problem.calibration_prior
        equations.add_blocks(calibration_columns[:1], calibration_columns[:1], information)
        equations.add_gradients(calibration_columns[0], information @ (mean - calibration))
    weights = np.maximum(1, np.square(residuals).sum(axis=1, keepdims=True) / ODOMETRY_ROBUST_CHI2) ** -0.25
    equations.add_factors(columns, weights[..., None] * jacobians, weights * residuals)
    step, covariance = equations.solve(is_shared_fixed=problem.calibration_prior is None)
    return step[pose_columns], step[calibration_columns[0]], covariance


def _order_keyframes(eliminated: sparse.bsr_array) -> np.ndarray:
    """Return each keyframe's position in an order in which those that share points, or odometry, are close."""
    count = len(eliminated.indptr) - 1
    if count <= MAX_DENSE_KEYFRAME_COUNT:
        return np.arange(count)
    graph = sparse.csr_array((np.ones(len(eliminated.indices)), eliminated.indices, eliminated.indptr), (count, count))
    return np.argsort(reverse_cuthill_mckee((graph + sparse.eye_array(count, k=1)).tocsr()))
