"""The part of the pose error that comes from deformation of the map.

The pose filter treats landmarks as fixed, but the errors of their sightings accumulate along a row or around a loop.
The graph's joint marginal predicts that deformation. Its rigid part only redefines the map's frame, and is removed.
"""

from collections.abc import Sequence

import numpy as np

from stitch_ros.geometry.se2 import SE2
from stitch_ros.stitching.backend.factor_graph import FactorGraph
from stitch_ros.stitching.config import MapUncertaintyConfig
from stitch_ros.stitching.mapping.landmarks import Landmark, Landmarks


class MapUncertainty:
    """Tracks the covariance of the latest matched one of `landmarks`, relative to its neighbours in `graph`."""

    def __init__(self, config: MapUncertaintyConfig, landmarks: Landmarks, graph: FactorGraph) -> None:
        self._config, self._landmarks, self._graph = config, landmarks, graph
        self._covariances: dict[int, np.ndarray] = {}  # By landmark key.
        self._source_pose, self._source_covariance = SE2(), np.zeros((3, 3))
        self._pose: SE2 | None = None
        self._keyframe_count = 0  # When `_covariances` was computed.
        self._frames_until_refresh = 0

    def set_source(self, landmark: Landmark, T_map_camera: SE2) -> None:
        """Declare that `landmark` determines this frame's pose `T_map_camera`."""
        if self._pose and (self._pose.inverse() @ T_map_camera).travel_distance < 1e-9:
            return  # The pose is unchanged, and so is its error.
        self._pose = T_map_camera
        config, keyframe_count = self._config, self._graph.count_rows("keyframes")
        self._frames_until_refresh -= 1
        is_stale = keyframe_count != self._keyframe_count or landmark.key not in self._covariances
        if is_stale and self._frames_until_refresh <= 0:
            neighbours = self._landmarks.find_within_radius(landmark.pose, config.radius_m)[: config.max_landmark_count]
            joint_covariance = self._graph.compute_joint_covariance([neighbour.key for neighbour in neighbours])
            covariances = compute_deformation_covariances(neighbours, joint_covariance)
            self._covariances = {neighbour.key: covariance for neighbour, covariance in zip(neighbours, covariances)}
            # A marginal traverses the whole graph, so a larger graph waits longer, for a constant mean cost per frame.
            self._keyframe_count = keyframe_count
            self._frames_until_refresh = keyframe_count // config.keyframes_per_frame
        self._source_pose = landmark.pose
        self._source_covariance = self._covariances.get(landmark.key, self._source_covariance)

    def compute_pose_covariance(self, T_map_base: SE2) -> np.ndarray:
        """Return the covariance (3, 3), along the map's axes, that the source landmark's error gives `T_map_base`."""
        jacobian = T_map_base.rotation_matrix_3x3() @ (T_map_base.inverse() @ self._source_pose).adjoint()
        return jacobian @ self._source_covariance @ jacobian.T


def compute_deformation_covariances(landmarks: Sequence[Landmark], joint_covariance: np.ndarray) -> np.ndarray:
    """Return the covariances (N, 3, 3) of `landmarks` that remain after the best rigid alignment of all of them.

    `joint_covariance` (3N, 3N) and the result are in each landmark's own axes.
    """
    # An error in yaw displaces the footprint in proportion to its radius. A position-only landmark has no yaw.
    weights = np.ravel([(1, 1, item.object_class.radius_m * bool(item.object_class.symmetry)) for item in landmarks])
    rigid_motions = np.vstack([(landmark.pose.inverse() @ landmarks[0].pose).adjoint() for landmark in landmarks])
    projection = np.eye(len(weights)) - rigid_motions @ np.linalg.pinv(weights[:, None] * rigid_motions) * weights
    blocks = (projection * (weights > 0)[:, None]).reshape(len(landmarks), 3, -1)
    return blocks @ joint_covariance @ blocks.mT
