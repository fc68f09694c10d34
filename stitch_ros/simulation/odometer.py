"""Simulated wheel odometry with drift."""

import numpy as np

from stitch_ros.geometry.se2 import SE2
from stitch_ros.simulation.config import OdometryDrift

NO_DRIFT = OdometryDrift(position_noise_m=0, heading_noise_rad=0, heading_bias_rad_m=0)


class Odometer:
    """Dead reckoning from a random initial pose, with the errors of `drift` drawn from `rng`.

    `scale` is the nominal wheel radius over the true one. It multiplies both translation and rotation.
    """

    def __init__(self, drift: OdometryDrift, rng: np.random.Generator, scale: float = 1.0) -> None:
        self._drift, self._rng, self._scale = drift, rng, scale
        self.T_odom_base = SE2(*rng.uniform(-1, 1, 3) * [5, 5, np.pi])

    def advance(self, step: SE2) -> SE2:
        """Integrate a measurement of the true motion `step`, given in the base frame, and return `T_odom_base`."""
        error = self._rng.normal(0, self._drift.compute_sigmas(step))
        error[2] += self._drift.heading_bias_rad_m * step.length
        self.T_odom_base = self.T_odom_base @ SE2(*(error + self._scale * np.array(step)))
        return self.T_odom_base
