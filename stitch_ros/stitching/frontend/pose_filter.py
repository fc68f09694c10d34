"""An extended Kalman filter for the camera pose, which treats the map as fixed.

A sighting's error is strongly correlated between consecutive frames. The state therefore holds a bias for each
recently observed landmark, which decays with the distance driven. Without it, the covariance would collapse.
"""

import numpy as np
from pydantic import Field, NonNegativeFloat

from stitch_ros.config import Settings
from stitch_ros.geometry.se2 import SE2, wrap_angle
from stitch_ros.geometry.statistics import compute_mahalanobis_sq
from stitch_ros.stitching.frontend.gating import MahalanobisGate
from stitch_ros.stitching.frontend.odometry import RelativePose
from stitch_ros.stitching.mapping.landmarks import Match

_EXACT_POSE_COVARIANCE = 1e-8 * np.eye(3)


class PoseFilterConfig(Settings):
    """The error model of `PoseFilter`."""

    bias_slot_count: int = Field(8, ge=1, le=64, description="Number of landmarks whose sighting bias is estimated")
    bias_fraction: float = Field(0.45, gt=0, lt=1, description="Fraction of a sighting's variance that is bias")
    bias_decay_m: float = Field(0.5, gt=0, description="Distance over which a sighting's bias decays by a factor of e")
    landmark_covariance_scale: float = Field(
        3.0, ge=0, description="Factor on a landmark's covariance from its own sightings, which omits keyframe errors"
    )
    map_sigmas: tuple[NonNegativeFloat, NonNegativeFloat, NonNegativeFloat] = Field(
        (0.0006, 0.0006, 0.0),
        description="Map error in x, y and yaw that the graph does not predict, as a model's errors are systematic",
    )
    min_travel_distance: float = Field(
        1e-4, ge=0, description="Metres plus radians below which a sighting repeats the previous one and is not fused"
    )
    outlier_chi2: float = Field(11.0, gt=0, description="Innovations above this chi-squared value are down-weighted")


class PoseFilter:
    """Estimates `pose`, which is T_map_camera. An initial `covariance` (3, 3) of None means that it is exact."""

    def __init__(
        self, config: PoseFilterConfig, gate: MahalanobisGate, pose: SE2, covariance: np.ndarray | None = None
    ) -> None:
        self._config, self.gate = config, gate
        self.pose = pose
        self.travel_distance = 0.0  # Metres plus radians since construction.
        self._bias = np.zeros(3 * config.bias_slot_count)  # Whitened, so that its prior covariance is the identity.
        self._P = np.eye(3 + len(self._bias))
        self._P[:3, :3] = _EXACT_POSE_COVARIANCE if covariance is None else covariance
        self._bias_index_by_key: dict[int, int] = {}
        self._update_distance_by_key: dict[int, float] = {}
        self._pose_update_distance = -np.inf

    @property
    def covariance(self) -> np.ndarray:
        """The covariance (3, 3) of `pose` over x, y and yaw, along the map's axes."""
        return self._P[:3, :3].copy()

    def compute_base_pose(self, T_base_camera: SE2) -> tuple[SE2, np.ndarray]:
        """Return T_map_base and its covariance (3, 3), with `map_sigmas`, for a camera at `T_base_camera`."""
        T_map_base = self.pose @ T_base_camera.inverse()
        jacobian = _compute_lever_arm_jacobian(self.pose, T_map_base)
        return T_map_base, jacobian @ (self._P[:3, :3] + np.diag(self._config.map_sigmas) ** 2) @ jacobian.T

    def predict(self, motion: RelativePose) -> None:
        """Propagate the state through the camera's `motion`."""
        previous_pose, self.pose = self.pose, self.pose @ motion.step
        self.travel_distance += motion.step.travel_distance
        decay = np.exp(-motion.step.length / self._config.bias_decay_m)
        F, Q = decay * np.eye(len(self._P)), (1 - decay**2) * np.eye(len(self._P))
        F[:3, :3] = _compute_lever_arm_jacobian(previous_pose, self.pose)
        rotation = self.pose.rotation_matrix_3x3()
        Q[:3, :3] = rotation @ motion.covariance @ rotation.T
        self._P = F @ self._P @ F.T + Q
        self._bias *= decay

    def compute_mahalanobis_sq(self, match: Match) -> float:
        """Return the gate's statistic for `match`'s innovation, with pose, measurement and landmark covariance."""
        residual, camera_jacobian, landmark_jacobian = match.linearise(self.pose)
        covariance = camera_jacobian @ self._P[:3, :3] @ camera_jacobian.T + match.covariance
        return self.gate.compute_chi2(residual, covariance + self._project_landmark_error(match, landmark_jacobian))

    def update(self, match: Match) -> None:
        """Fuse `match`, unless the camera has not moved since its landmark was last fused."""
        config, key = self._config, match.landmark.key
        if self.travel_distance - self._update_distance_by_key.get(key, -np.inf) < config.min_travel_distance:
            return
        bias_index = self._allocate_bias(key)
        self._update_distance_by_key[key] = self.travel_distance
        residual, camera_jacobian, landmark_jacobian = match.linearise(self.pose)
        H = np.zeros((len(residual), len(self._P)))
        H[:, :3] = camera_jacobian
        landmark_covariance = self._project_landmark_error(match, landmark_jacobian)
        bias_covariance = config.bias_fraction * match.covariance + landmark_covariance
        H[:, bias_index : bias_index + len(residual)] = np.linalg.cholesky(bias_covariance)
        innovation = residual - H[:, 3:] @ self._bias
        PH = self._P @ H.T
        S = H @ PH + (1 - config.bias_fraction) * match.covariance
        S *= max(1.0, compute_mahalanobis_sq(innovation, S) / config.outlier_chi2)
        self._apply_innovation(innovation, PH, S)

    def update_pose(self, T_map_camera: SE2, covariance: np.ndarray) -> None:
        """Fuse the measured `T_map_camera`. Without motion its error repeats, and the pose gains no confidence."""
        is_repeated = self.travel_distance - self._pose_update_distance < self._config.min_travel_distance
        self._pose_update_distance, previous_P = self.travel_distance, self._P.copy()
        x, y, yaw = np.array(T_map_camera) - np.array(self.pose)
        self._apply_innovation(np.array([x, y, wrap_angle(yaw)]), self._P[:, :3].copy(), self._P[:3, :3] + covariance)
        if is_repeated:
            self._P = previous_P

    def _apply_innovation(self, innovation: np.ndarray, PH: np.ndarray, S: np.ndarray) -> None:
        gain = np.linalg.solve(S, PH.T).T
        correction = gain @ innovation
        x, y, yaw = (np.array(self.pose) + correction[:3]).tolist()
        self.pose = SE2(x, y, wrap_angle(yaw))
        self._bias += correction[3:]
        self._P -= gain @ PH.T
        self._P = (self._P + self._P.T) / 2

    def _allocate_bias(self, key: int) -> int:
        """Return the state index of landmark `key`'s bias, evicting the least recently updated one if none is free."""
        if key not in self._bias_index_by_key:
            index = 3 + 3 * len(self._bias_index_by_key)
            if len(self._bias_index_by_key) == self._config.bias_slot_count:
                evicted_key = min(self._update_distance_by_key, key=self._update_distance_by_key.__getitem__)
                index = self._bias_index_by_key.pop(evicted_key)
                del self._update_distance_by_key[evicted_key]
            block = slice(index, index + 3)
            self._P[block] = self._P[:, block] = self._bias[index - 3 : index] = 0
            self._P[block, block] = np.eye(3)
            self._bias_index_by_key[key] = index
        return self._bias_index_by_key[key]

    def _project_landmark_error(self, match: Match, landmark_jacobian: np.ndarray) -> np.ndarray:
        """Return the covariance that the landmark's uncertainty adds to the measurement."""
        covariance = landmark_jacobian @ np.linalg.solve(match.landmark.information, landmark_jacobian.T)
        return self._config.landmark_covariance_scale * covariance


def _compute_lever_arm_jacobian(source: SE2, target: SE2) -> np.ndarray:
    """Return d(target) / d(source), (3, 3), for two rigidly connected poses in one frame."""
    return np.array([[1, 0, source.y - target.y], [0, 1, target.x - source.x], [0, 0, 1]])
