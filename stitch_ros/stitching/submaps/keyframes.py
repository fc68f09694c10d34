"""Keyframes with their observations, and the bundle-adjustment problem that a run of them forms."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stitch_ros.geometry.se2 import SE2
from stitch_ros.stitching.submaps.bundle_adjustment import Problem
from stitch_ros.stitching.submaps.calibration import Calibration
from stitch_ros.stitching.submaps.odometry_factors import OdometryChain
from stitch_ros.stitching.submaps.store import Submap, SubmapStore

OBSERVATION = np.dtype([("point", "i4"), ("coordinates", "f4", 2), ("sigma", "f4")])


@dataclass(eq=False)
class Keyframe:
    """An image whose observations take part in the bundle adjustment."""

    submap: Submap
    index: int  # Its row in `submap.keyframe_poses`.
    time_s: float
    tilt: np.ndarray  # Roll and pitch.
    odometry: np.ndarray  # One ODOMETRY row.
    observations: np.ndarray  # OBSERVATION rows.
    views: np.ndarray  # VIEW rows, until the keyframe leaves the sliding window and its submap takes them.

    @property
    def T_map_camera(self) -> SE2:
        """The current estimate of its planar pose."""
        return self.submap.pose @ self.submap.keyframe_poses[self.index]

    def set_pose(self, pose: np.ndarray) -> None:
        """Move the keyframe within its submap to `pose` (5,), which is in the map's frame."""
        self.submap.keyframe_poses[self.index] = self.submap.pose.inverse() @ SE2(*pose[:3].tolist())
        self.tilt = pose[3:].copy()


def build_problem(
    keyframes: Sequence[Keyframe],
    store: SubmapStore,
    calibration: Calibration,
    tilt_sigma: float,
    first_observed: int = 0,
) -> tuple[Problem, np.ndarray, np.ndarray]:
    """Return the problem of `keyframes`, with the ids and the POINT rows of its points.

    The observations of keyframes before the index `first_observed`, and of points seen only once, are left out.
    """
    observations = np.concatenate([keyframe.observations for keyframe in keyframes[first_observed:]])
    counts = [len(keyframe.observations) for keyframe in keyframes[first_observed:]]
    keyframe_indices = np.arange(first_observed, len(keyframes)).repeat(counts)
    is_used = store.points["observation_count"][observations["point"]] > 1
    observations, keyframe_indices = observations[is_used], keyframe_indices[is_used]
    point_ids, point_indices = np.unique(observations["point"], return_inverse=True)
    points, odometry = store.read_points(point_ids), np.array([keyframe.odometry for keyframe in keyframes])
    T_base_camera = calibration.nominal_camera.mount.T_base_camera
    problem = Problem(
        np.array([(*keyframe.T_map_camera, *keyframe.tilt) for keyframe in keyframes]),
        points["mean"].copy(),
        calibration.values.copy(),
        points["origin"],
        points["prior_mean"],
        points["prior_information"],
        keyframe_indices,
        point_indices,
        observations["coordinates"].astype(float),
        observations["sigma"].astype(float),
        OdometryChain(odometry, T_base_camera),
        calibration.lens,
        tilt_sigma,
    )
    return problem, point_ids, points
