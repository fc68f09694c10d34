"""The stitching matrices R and P, computed from the optimised map (Stitching Manifolds, sections 2.2 and F.3)."""

from dataclasses import dataclass

import numpy as np

from stitch_ros.geometry.representation import build_frame_change, compute_action, from_latent, rho, to_latent
from stitch_ros.geometry.se2 import SE2
from stitch_ros.stitching.mapping.landmarks import Landmark


@dataclass(frozen=True)
class Stitches:
    """The stitched scene at one frame. An action is (dx, dy, dyaw) of the camera along the odometry frame's axes."""

    T_map_odom: SE2
    T_map_camera: SE2

    def R(self, k: Landmark, l: Landmark) -> np.ndarray:
        """Return R^kl (5, 5), with z^k = R^kl z^l for landmarks `k` and `l` (equation 1)."""
        return build_frame_change(k.pose.inverse() @ l.pose)

    def P(self, k: Landmark) -> np.ndarray:
        """Return P^k (5, 5), with z' = P^-1 rho(g) P z for the latent of landmark `k` (equation 2)."""
        return build_frame_change(self.T_map_odom.inverse() @ k.pose)

    def predict(self, k: Landmark) -> np.ndarray:
        """Return the current latent z^k (5,) of landmark `k`, whether or not it is in view."""
        return to_latent(k.pose.inverse() @ self.T_map_camera)

    def rollout(self, k: Landmark, z: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Return the latents (N, 5) of landmark `k` after each of `actions` (N, 3), in open loop from `z` (5,)."""
        P = self.P(k)
        # rho is a homomorphism, so a product of its matrices is rho of the summed actions.
        return np.linalg.inv(P) @ rho(np.cumsum(actions, axis=0)) @ (P @ z)

    def action(self, k: Landmark, z_start: np.ndarray, l: Landmark, z_goal: np.ndarray) -> np.ndarray:
        """Return g* (3,) with z_goal = R^lk P^-1 rho(g*) P z_start, for `z_start` of `k` and `z_goal` of `l`."""
        P = self.P(k)
        return compute_action(from_latent(P @ z_start), from_latent(P @ self.R(k, l) @ z_goal))

    def apply_action(self, action: np.ndarray) -> SE2:
        """Return T_map_camera after `action` (3,)."""
        return self.T_map_odom @ from_latent(rho(action) @ to_latent(self.T_map_odom.inverse() @ self.T_map_camera))
