"""Removal of odometry drift from a training trajectory, by batch least squares.

There are three types of residual. Odometry links consecutive views. Measured viewpoints close the loops between laps.
The rays along each mask's two edges must be tangent to one rigid footprint, which links opposite azimuths.

The unknowns are the viewpoints, the odometry's heading bias, the measurements' bias and the footprint. The last three
enter linearly, so each Gauss-Newton iteration solves for their values rather than for increments.
"""

from dataclasses import dataclass

import numpy as np
from pydantic import Field
from scipy import sparse
from scipy.sparse.linalg import splu

from stitch_ros.config import Settings
from stitch_ros.geometry.se2 import SE2Array, wrap_angle
from stitch_ros.geometry.viewpoint import ViewpointArray
from stitch_ros.perception.decoder import compute_fourier_basis

BIAS_HARMONIC_COUNT, FOOTPRINT_HARMONIC_COUNT = 6, 14
FINITE_DIFFERENCE_STEP = 1e-6
VIEWPOINT_DAMPING = 1e-2


class SmootherConfig(Settings):
    """The priors and the measurement noise of the smoother."""

    coefficient_sigma: float = Field(0.3, gt=0, description="A weak prior on the bias and footprint coefficients")
    heading_bias_sigma_rad_m: float = Field(0.01, gt=0, description="The prior on odometry's heading error per metre")
    edge_sigma_rad: float = Field(0.008, gt=0, description="The standard deviation of a mask edge's bearing")
    iteration_count: int = Field(6, ge=1, description="Gauss-Newton iterations")


@dataclass(frozen=True, eq=False)
class TrajectorySmoother:
    """The measurements of N views that do not change between rounds of smoothing."""

    motions: SE2Array  # (N - 1,): the odometry between consecutive views.
    motion_sigmas: np.ndarray  # (N - 1, 3)
    edge_bearings: np.ndarray  # (N, 2): of the mask's right and left edges.
    config: SmootherConfig

    def dead_reckon(self, log_ranges: np.ndarray, bearings: np.ndarray) -> ViewpointArray:
        """Return an initial estimate with the measured `log_ranges` and `bearings`, and azimuths from odometry."""
        return ViewpointArray(log_ranges, bearings, np.append(0.0, np.cumsum(self.motions.yaw)) + bearings)

    def smooth_viewpoints(
        self, initial: ViewpointArray, measured: ViewpointArray, sigmas: np.ndarray, has_reliable_azimuths: bool = True
    ) -> ViewpointArray:
        """Return the viewpoints that minimise all residuals, starting from `initial`.

        `measured` may be biased by any smooth function of the viewpoint. `sigmas` (N, 3) is infinite for coordinates
        that are not measured. Without `has_reliable_azimuths`, no function of the azimuth is fitted, because that
        would close loops between the wrong views.
        """
        config, view_count, state = self.config, len(initial.azimuth), np.array(initial).T
        state_size = state.size
        heading_bias_jacobian = sparse.csr_array(np.outer(self.motions.length, [0, 0, 1]).reshape(-1, 1))
        edge_sigma_rad = config.edge_sigma_rad if has_reliable_azimuths else np.inf
        for _ in range(config.iteration_count):
            current = ViewpointArray(*state.T)
            motion_residuals, motion_jacobian = self._linearise_motions(state)
            supports_m, edge_jacobian, footprint_jacobian = self._linearise_edges(current)
            bias_jacobian = _compute_bias_basis(current) if has_reliable_azimuths else _compute_scale_basis(view_count)
            blocks = [
                [motion_jacobian, heading_bias_jacobian, None, None],
                [sparse.eye_array(state_size), None, bias_jacobian, None],
                [edge_jacobian, None, None, footprint_jacobian],
            ]
            edge_sigmas_m = edge_sigma_rad * current.range_m.repeat(2)
            weights = 1 / np.concatenate([self.motion_sigmas.ravel(), sigmas.ravel(), edge_sigmas_m])
            jacobian = sparse.diags_array(weights) @ sparse.block_array(blocks, format="csr")
            measurement_residuals = measured.compute_residual(current)
            residuals = weights * np.concatenate(
                [-motion_residuals.ravel(), measurement_residuals.ravel(), -supports_m]
            )
            prior_precisions = np.full(jacobian.shape[1], config.coefficient_sigma**-2)
            prior_precisions[:state_size] = VIEWPOINT_DAMPING
            prior_precisions[state_size] = config.heading_bias_sigma_rad_m**-2
            normal_matrix = (jacobian.T @ jacobian + sparse.diags_array(prior_precisions)).tocsc()
            solution = splu(normal_matrix, permc_spec="NATURAL", diag_pivot_thresh=0).solve(jacobian.T @ residuals)
            state = state + solution[:state_size].reshape(view_count, 3)
        return ViewpointArray(state[:, 0], state[:, 1], wrap_angle(state[:, 2]))

    def _linearise_motions(self, state: np.ndarray) -> tuple[np.ndarray, sparse.bsr_array]:
        """Return the odometry residuals (N - 1, 3) of the viewpoints `state` (N, 3), and their Jacobian."""

        def compute_residuals(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
            start_poses, end_poses = ViewpointArray(*starts.T).to_pose(), ViewpointArray(*ends.T).to_pose()
            return np.array(self.motions.inverse() @ start_poses.inverse() @ end_poses).T

        starts, ends, motion_count = state[:-1], state[1:], len(state) - 1
        residuals, perturbations = compute_residuals(starts, ends), FINITE_DIFFERENCE_STEP * np.eye(3)
        d_start = np.stack([compute_residuals(starts + delta, ends) - residuals for delta in perturbations], axis=2)
        d_end = np.stack([compute_residuals(starts, ends + delta) - residuals for delta in perturbations], axis=2)
        blocks = np.stack([d_start, d_end], axis=1).reshape(-1, 3, 3) / FINITE_DIFFERENCE_STEP
        block_columns = (np.arange(motion_count)[:, None] + [0, 1]).ravel()
        return residuals, sparse.bsr_array((blocks, block_columns, 2 * np.arange(motion_count + 1)))

    def _linearise_edges(self, viewpoints: ViewpointArray) -> tuple[np.ndarray, sparse.bsr_array, sparse.csr_array]:
        """Return each edge ray's distance from the origin, and its residual's Jacobians by viewpoints and footprint.

        For a rigid object, the distance depends only on the ray's direction: it is the footprint's support function.
        """
        signs, ranges_m, view_count = np.array([-1, 1]), viewpoints.range_m[:, None], len(viewpoints.azimuth)
        relative_bearings = self.edge_bearings - viewpoints.bearing[:, None]
        supports_m = signs * ranges_m * np.sin(relative_bearings)
        normal_angles = (viewpoints.azimuth[:, None] + relative_bearings - signs * np.pi / 2).ravel()
        fourier_basis = compute_fourier_basis(normal_angles, FOOTPRINT_HARMONIC_COUNT)
        # The last column models a mask that is dilated or eroded by a constant angle.
        basis = np.column_stack([fourier_basis, viewpoints.range_m.repeat(2)])
        coefficients = np.linalg.lstsq(basis, supports_m.ravel(), rcond=1e-4)[0][:-1]
        perturbed_basis = compute_fourier_basis(normal_angles + FINITE_DIFFERENCE_STEP, FOOTPRINT_HARMONIC_COUNT)
        derivatives = ((perturbed_basis - fourier_basis) @ coefficients / FINITE_DIFFERENCE_STEP).reshape(view_count, 2)
        d_bearing = derivatives - signs * ranges_m * np.cos(relative_bearings)
        blocks = np.stack([supports_m, d_bearing, -derivatives], axis=2)
        state_jacobian = sparse.bsr_array((blocks, np.arange(view_count), np.arange(view_count + 1)))
        return supports_m.ravel(), state_jacobian, sparse.csr_array(-basis)


def _compute_scale_basis(view_count: int) -> sparse.csr_array:
    """Return the basis (3 `view_count`, 1) of a constant bias in log range."""
    return sparse.csr_array(np.tile([[1.0], [0.0], [0.0]], (view_count, 1)))


def _compute_bias_basis(viewpoints: ViewpointArray) -> sparse.csr_array:
    """Return the basis (3 N, coefficients) of a measurement bias that is smooth in the azimuth and the range."""
    azimuth_terms = compute_fourier_basis(viewpoints.azimuth, BIAS_HARMONIC_COUNT)
    inverse_ranges = (np.median(viewpoints.range_m) / viewpoints.range_m)[:, None]
    general_terms = np.hstack([azimuth_terms, inverse_ranges * compute_fourier_basis(viewpoints.azimuth, 2)])
    # The bearing's bias is a lateral offset in metres. A constant angle would be a yaw of the camera mount.
    blocks = (general_terms, inverse_ranges * azimuth_terms, general_terms)
    by_coordinate = sparse.block_diag([sparse.coo_array(block) for block in blocks], format="csr")
    return by_coordinate[np.arange(3 * len(azimuth_terms)).reshape(3, -1).T.ravel()]
