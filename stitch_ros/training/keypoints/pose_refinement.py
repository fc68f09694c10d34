"""Refinement of a drive's poses: vibration, which a planar trajectory does not describe, and scale."""

import gtsam
import numpy as np
from gtsam.symbol_shorthand import L, X
from scipy.spatial import KDTree

from stitch_ros.training.keypoints.triangulation import Tracks
from stitch_ros.training.keypoints.view_matching import ViewMatches

MAX_POINT_COUNT = 1200
PIXEL_SIGMA, HUBER_WIDTH = 0.4, 1.5
# Of a pose from the trajectory, in the optical axes: pitch, yaw and roll in radians, then right, down and forward.
POSE_SIGMAS = np.array([0.002, 0.03, 0.002, 0.02, 0.001, 0.01])
ITERATION_COUNT = 8
CAMERA_HEIGHT_SIGMA_M, SCALE_SIGMA_AT_1_M = 0.0015, 0.01  # The second is that of the wheels, as a random walk.
MAX_SCALE_SIGMA_COUNT = 3.0
MIN_FLOOR_POINT_COUNT, MIN_FLOOR_SLOPE, FLOOR_BAND = 30, 0.12, 0.05  # The band is a fraction of the camera's height.


def adjust_poses(poses: np.ndarray, matches: ViewMatches, tracks: Tracks) -> np.ndarray:
    """Return `poses` (V, 4, 4), which are T_world_optical in metres, adjusted to the longest `tracks` of `matches`."""
    lengths = np.bincount(tracks.point_indices, minlength=len(tracks.positions))
    is_selected = np.isin(np.arange(len(lengths)), np.argsort(-lengths)[:MAX_POINT_COUNT])
    tracks = tracks.select_points(is_selected & (lengths > 2))
    graph, values = gtsam.NonlinearFactorGraph(), gtsam.Values()
    for index, pose in enumerate(poses):
        values.insert(X(index), gtsam.Pose3(pose))
        graph.addPriorPose3(X(index), gtsam.Pose3(pose), gtsam.noiseModel.Diagonal.Sigmas(POSE_SIGMAS))
    for index, position in enumerate(tracks.positions):
        values.insert(L(index), position)
    noise = gtsam.noiseModel.Robust.Create(
        gtsam.noiseModel.mEstimator.Huber.Create(HUBER_WIDTH),
        gtsam.noiseModel.Isotropic.Sigma(2, PIXEL_SIGMA / np.median(matches.focal_px)),
    )
    rays, view_indices = matches.rays[tracks.feature_indices], matches.view_indices[tracks.feature_indices]
    calibration = gtsam.Cal3_S2()  # The identity, since the measurements are normalised coordinates.
    for coordinates, view, point in zip(
        rays[:, :2] / rays[:, 2:], view_indices.tolist(), tracks.point_indices.tolist()
    ):
        graph.add(gtsam.GenericProjectionFactorCal3_S2(coordinates, noise, X(view), L(point), calibration))
    parameters = gtsam.LevenbergMarquardtParams()
    parameters.setMaxIterations(ITERATION_COUNT)
    result = gtsam.LevenbergMarquardtOptimizer(graph, values, parameters).optimize()
    return np.array([result.atPose3(X(index)).matrix() for index in range(len(poses))])


def correct_scale(poses: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return `poses` (V, 4, 4) scaled so that the floor among their triangulated `points` (N, 3) is nearer to z = 0.

    The camera's height measures the scale about as well as the wheels do on a short drive. If the two disagree, the
    height is assumed to be wrong, and `poses` are returned unchanged.
    """
    positions = poses[:, :3, 3]
    height_m, ranges_m = positions[:, 2].mean(), KDTree(positions[:, :2]).query(points[:, :2])[0]
    is_floor = (np.abs(points[:, 2]) < FLOOR_BAND * height_m) & (ranges_m < height_m / MIN_FLOOR_SLOPE)
    if is_floor.sum() < MIN_FLOOR_POINT_COUNT:
        return poses
    scale_error = np.median(points[is_floor, 2]) / height_m
    wheel_variance = SCALE_SIGMA_AT_1_M**2 / np.linalg.norm(np.ptp(positions, axis=0))
    variance = wheel_variance + (CAMERA_HEIGHT_SIGMA_M / height_m) ** 2
    if scale_error**2 > MAX_SCALE_SIGMA_COUNT**2 * variance:
        return poses
    scaled = poses.copy()
    scaled[:, :2, 3] += scale_error * wheel_variance / variance * (positions[:, :2] - positions[0, :2])
    return scaled
