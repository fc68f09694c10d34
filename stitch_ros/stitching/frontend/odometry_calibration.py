"""Online estimation of the systematic errors and the noise of odometry.

An odometry step (x, y, yaw) with travel distance d, in metres plus radians, is corrected to

    ((1 + s) x, (1 + s) y, (1 + k) yaw + b x + c d)

where s and k are the scale corrections of translation and rotation. The heading bias b reverses with the direction of
travel, like that of unequal wheels; c does not, like that of a gyroscope. The remaining error is a random walk.

The estimator is a bank of Kalman filters over (s, k, b, c), with one hypothesis for each combination of position noise,
heading noise and prior. The likelihood of the measurements weights the hypotheses (multiple-model adaptive estimation).
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from pydantic import Field

from stitch_ros.config import Settings
from stitch_ros.geometry.se2 import SE2, SE2Array
from stitch_ros.geometry.statistics import compute_log_density
from stitch_ros.interfaces.robot_model import OdometryNoise
from stitch_ros.stitching.frontend.odometry import RelativePose

_PARAMETER_COUNT = 4
_NOISE_LEVEL_COUNT = 8
_MIN_NOISE = 1e-4  # Keeps the logarithm of a configured noise of 0 finite.


class OdometryCalibrationConfig(Settings):
    """The priors of `OdometryCalibrator`, and the lengths of the motions that sightings measure for it."""

    scale_sigma: float = Field(0.05, ge=0, le=0.3, description="Prior sigma of miscalibrated odometry's distance scale")
    turn_scale_sigma: float = Field(0.1, ge=0, le=0.3, description="Prior sigma of its rotation scale")
    heading_bias_sigma_rad_m: float = Field(0.05, ge=0, le=0.3, description="Prior sigma of its heading bias")
    miscalibration_probability: float = Field(
        0.1, gt=0, lt=1, description="Prior probability of a miscalibrated scale, and of a heading bias, at low noise"
    )
    miscalibration_noise_rad: float = Field(
        0.1, gt=0, le=10, description="Otherwise, the prior sigmas are scaled by the heading noise over this value"
    )
    max_noise: float = Field(
        0.2, gt=0, le=10, description="Largest estimate of position_noise_m and of heading_noise_rad"
    )
    noise_prior_exponent: float = Field(
        3.0,
        ge=0,
        le=100,
        description="A noise level's prior is the configured noise over it, to this power",
    )
    outlier_probability: float = Field(0.02, gt=0, lt=1, description="Probability that a measured motion is wrong")
    noise_decay_distance: float = Field(
        100.0, gt=0, description="Metres plus radians over which the evidence about the noise decays"
    )
    calibration_drift_distance: float = Field(
        50_000.0, gt=0, description="Metres plus radians in which scales and bias drift by their prior sigmas"
    )
    min_motion_distance: float = Field(0.3, gt=0, description="Shortest measured motion, in metres plus radians")
    max_motion_distance: float = Field(5.0, gt=0, description="Longest measured motion, in metres plus radians")


class OdometryCalibration(NamedTuple):
    """An estimate of odometry's errors. The noises have the meaning that they have in `OdometryNoise`."""

    scale: float  # True over reported translation.
    turn_scale: float  # True over reported rotation.
    heading_bias_rad_m: float  # Reported minus true rotation, per metre driven straight ahead.
    position_noise_m: float
    heading_noise_rad: float


class _IntegratedMotion(NamedTuple):
    """A sequence of corrected steps. Its errors are (x, y, yaw) in the frame of its end."""

    motion: SE2
    travel_distance: float
    parameter_jacobian: np.ndarray  # (3, 4), with respect to (s, k, b, c).
    unit_covariances: np.ndarray  # (2, 3, 3), for a position noise of 1 and for a heading noise of 1.


class OdometryCalibrator:
    """Corrects odometry with a calibration that it estimates from pairs of odometry motion and measured motion.

    It starts without a correction, and its noise estimate never falls below `min_noise`.
    """

    def __init__(self, min_noise: OdometryNoise, config: OdometryCalibrationConfig) -> None:
        self._config = config
        min_noises = np.maximum([min_noise.position_noise_m, min_noise.heading_noise_rad], _MIN_NOISE)
        noise_levels = np.geomspace(min_noises, np.maximum(min_noises, config.max_noise), _NOISE_LEVEL_COUNT)
        hypotheses = np.array(list(product(*noise_levels.T, (False, True), (False, True))))
        self._noises, is_miscalibrated = hypotheses[:, :2], hypotheses[:, 2:]  # The scales, and the heading bias.

        # The second term makes position and heading noise likely to exceed their configured values by similar factors.
        log_ratios, probability = np.log(self._noises / min_noises), config.miscalibration_probability
        self._log_priors = (
            -config.noise_prior_exponent * log_ratios.mean(axis=1)
            - np.ptp(log_ratios, axis=1) ** 2 / 2
            + np.log(np.where(is_miscalibrated, probability, 1 - probability)).sum(axis=1)
        )
        self._log_likelihoods = np.zeros(len(hypotheses))

        sigmas = np.array([config.scale_sigma, config.turn_scale_sigma, *[config.heading_bias_sigma_rad_m] * 2])
        sigma_scales = np.clip(self._noises[:, 1:] / config.miscalibration_noise_rad, is_miscalibrated, 1)
        self._prior_covariances = (sigma_scales.repeat(2, axis=1) * sigmas)[:, None] ** 2 * np.eye(_PARAMETER_COUNT)
        self._means = np.zeros((len(hypotheses), _PARAMETER_COUNT))
        self._covariances = self._prior_covariances.copy()
        self._combine_hypotheses()

    @property
    def calibration(self) -> OdometryCalibration:
        """The current estimate."""
        s, k, b, c = self._parameters.tolist()
        return OdometryCalibration(1 + s, 1 + k, -(b + c), *self._noise.tolist())

    def correct_step(self, step: SE2) -> RelativePose:
        """Return the base's odometry `step`, corrected with a covariance. Call this once per step, in order."""
        regressor = _compute_regressors(np.array([tuple(step)]))[0]
        # A calibration error repeats at every step, so its variance is quadratic in the motion since the latest
        # measurement. Each step adds the increase to its own noise.
        self._regressor_sum += regressor
        variances = np.vecdot(self._regressor_sum @ self._covariance, self._regressor_sum)
        increase = np.maximum(variances - self._systematic_variances, 0)
        self._systematic_variances += increase
        covariance = np.diag(step.travel_distance * self._noise[[0, 0, 1]] ** 2 + increase)
        return RelativePose(SE2(*(np.array(step) + regressor @ self._parameters).tolist()), covariance)

    def predict_motion(self, odometry_steps: Sequence[SE2]) -> SE2:
        """Return the composition of one or more uncorrected `odometry_steps`, under the current calibration."""
        return self._integrate_steps(odometry_steps).motion

    def add_motion_pair(self, odometry_steps: Sequence[SE2], measured: RelativePose) -> None:
        """Update the calibration with one motion of the base, which must not overlap that of another pair.

        `odometry_steps` are its uncorrected steps; a nearly straight motion may be a single step. `measured` is the
        same motion from another sensor, with a large variance in any direction that the sensor does not observe.
        A pair without motion, or with a value that is not finite, is ignored.
        """
        if not any(step.travel_distance for step in odometry_steps):
            return
        predicted, config = self._integrate_steps(odometry_steps), self._config
        residual, H = np.array(predicted.motion.inverse() @ measured.step), predicted.parameter_jacobian
        if not (np.isfinite(residual).all() and np.isfinite(measured.covariance).all()):
            return
        self._decay_evidence(predicted.travel_distance)
        innovations = residual - (self._means - self._parameters) @ H.T
        PH = self._covariances @ H.T
        S = H @ PH + np.tensordot(self._noises**2, predicted.unit_covariances, axes=1) + measured.covariance

        # After a kidnap, a moved landmark or a wrong association, this term dominates for every hypothesis alike.
        outlier_covariance = (2 * self._noises.max()) ** 2 * predicted.unit_covariances.sum(
            axis=0
        ) + measured.covariance
        log_outlier = np.log(config.outlier_probability) + compute_log_density(residual, outlier_covariance)
        log_inliers = np.log1p(-config.outlier_probability) + compute_log_density(innovations, S)
        log_likelihoods = np.logaddexp(log_inliers, log_outlier)
        self._log_likelihoods += log_likelihoods - log_likelihoods.max()

        inlier_probabilities = np.exp(log_inliers - log_likelihoods)
        gains = inlier_probabilities[:, None, None] * np.linalg.solve(S, PH.mT).mT
        self._means += np.vecdot(gains, innovations[:, None])
        self._covariances -= gains @ PH.mT
        self._covariances = (self._covariances + self._covariances.mT) / 2
        self._combine_hypotheses()

    def _decay_evidence(self, travel_distance: float) -> None:
        """Move towards the prior, because the load, the tyres and the floor change."""
        self._log_likelihoods *= np.exp(-travel_distance / self._config.noise_decay_distance)
        fraction = -np.expm1(-travel_distance / self._config.calibration_drift_distance)
        self._covariances += fraction * (self._prior_covariances - self._covariances)

    def _combine_hypotheses(self) -> None:
        """Compute the posterior mean and covariance of the parameters, and the geometric mean of the noise."""
        log_weights = self._log_priors + self._log_likelihoods
        weights = np.exp(log_weights - np.logaddexp.reduce(log_weights))
        self._parameters = weights @ self._means
        deviations = self._means - self._parameters
        self._covariance = np.tensordot(weights, self._covariances, axes=1) + (weights * deviations.T) @ deviations
        self._noise = np.exp(weights @ np.log(self._noises))
        self._regressor_sum, self._systematic_variances = np.zeros((3, _PARAMETER_COUNT)), np.zeros(3)

    def _integrate_steps(self, odometry_steps: Sequence[SE2]) -> _IntegratedMotion:
        steps = np.array([tuple(step) for step in odometry_steps])
        regressors = _compute_regressors(steps)
        yaw_steps = steps[:, 2] + regressors[:, 2] @ self._parameters
        yaws = np.cumsum(yaw_steps)
        # Vectors are complex numbers here, so that a rotation is a product. These are in the frame of the end.
        translations = np.cumsum((steps[:, 0] + 1j * steps[:, 1]) * np.exp(1j * (yaws - yaw_steps - yaws[-1])))
        positions = (1 + self._parameters[0]) * (translations - translations[-1])

        # A heading error at one step rotates the end about that step's position.
        yaw_jacobians = np.column_stack([positions.imag, -positions.real, np.ones(len(steps))])
        jacobian = yaw_jacobians.T @ regressors[:, 2]
        jacobian[:2, 0] = translations[-1].real, translations[-1].imag
        distances = regressors[:, 2, 3]
        unit_covariances = [np.diag([1.0, 1.0, 0.0]) * distances.sum(), (distances * yaw_jacobians.T) @ yaw_jacobians]
        motion = SE2(yaw=yaws[-1]) @ SE2(*(1 + self._parameters[0]) * jacobian[:2, 0])
        return _IntegratedMotion(motion, distances.sum(), jacobian, np.array(unit_covariances))


def _compute_regressors(steps: np.ndarray) -> np.ndarray:
    """Return the derivatives (N, 3, 4) of the corrected `steps` (N, 3) with respect to (s, k, b, c)."""
    x, y, yaw = steps.T
    regressors = np.zeros((len(steps), 3, _PARAMETER_COUNT))
    regressors[:, :2, 0] = steps[:, :2]
    regressors[:, 2, 1:] = np.array([yaw, x, SE2Array(x, y, yaw).travel_distance]).T
    return regressors
