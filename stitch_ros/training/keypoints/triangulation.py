"""Feature tracks, their triangulation, and the keypoints that they become."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from stitch_ros.geometry.se3 import normalise_vectors, transform_points, unproject_to_rays
from stitch_ros.interfaces.descriptors import quantise_descriptors
from stitch_ros.perception.keypoint_objects.features import compute_feature_frames
from stitch_ros.perception.keypoint_objects.model import KEYPOINT
from stitch_ros.training.keypoints.view_matching import ViewMatches
from stitch_ros.training.keypoints.views import PosedView

MIN_PARALLAX_PX = 8.0  # The standard deviation of a track's ray directions, times the focal length.
MAX_LOG_SIZE_RATIO = 0.35  # Between the size in space of one feature and the mean of its track.
ITERATION_COUNT = 4
MAX_PATCH_DISTANCE_PX = 8.0


class Tracks(NamedTuple):
    """Triangulated points, and the features that observe them."""

    positions: np.ndarray  # (N, 3), in the world frame.
    point_indices: np.ndarray  # (O,): one entry per observation, in ascending order.
    feature_indices: np.ndarray  # (O,): into `ViewMatches.features`.

    def select_points(self, is_selected: np.ndarray) -> "Tracks":
        """Return the points for which `is_selected` (N,) is true."""
        rows = is_selected[self.point_indices]
        point_indices = (np.cumsum(is_selected) - 1)[self.point_indices[rows]]
        return Tracks(self.positions[is_selected], point_indices, self.feature_indices[rows])

    def sum_by_point(self, values: np.ndarray) -> np.ndarray:
        """Return the sum of `values` (O, ...) over the observations of each point."""
        return np.add.reduceat(values, np.searchsorted(self.point_indices, np.arange(len(self.positions))))


def triangulate_tracks(matches: ViewMatches, poses: np.ndarray, tolerance_px: float) -> Tracks:
    """Link `matches` into tracks, and return those that `poses` (V, 4, 4) triangulate within `tolerance_px`."""
    pairs = matches.pairs[matches.compute_epipolar_errors_px(poses) < tolerance_px]
    graph = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(len(matches.features) + 1,) * 2)
    labels, features = connected_components(graph, directed=False)[1], np.unique(pairs)
    features = features[np.argsort(labels[features], kind="stable")]
    track_labels, point_indices = np.unique(labels[features], return_inverse=True)
    tracks = Tracks(np.zeros((len(track_labels), 3)), point_indices, features)

    feature_poses, focal_px = poses[matches.view_indices[features]], matches.focal_px[features]
    origins, rays = feature_poses[:, :3, 3], np.matvec(feature_poses[:, :3, :3], matches.rays[features])
    projectors, weights = np.eye(3) - rays[:, :, None] * rays[:, None], np.ones(len(features))
    for _ in range(ITERATION_COUNT):
        weighted = projectors * (weights / tracks.sum_by_point(weights)[point_indices])[:, None, None]
        normal_matrices = tracks.sum_by_point(weighted) + 1e-12 * np.eye(3)
        positions = np.linalg.solve(normal_matrices, tracks.sum_by_point(weighted @ origins[..., None]))[..., 0]
        offsets = positions[point_indices] - origins
        ranges = np.linalg.norm(offsets, axis=1) + 1e-30
        errors_px = np.linalg.norm(normalise_vectors(offsets) - rays, axis=1) * focal_px
        weights = 1 / ((1 + np.square(2 * errors_px / tolerance_px)) * np.square(ranges))

    is_inlier = errors_px < tolerance_px
    log_sizes = np.log(matches.features["size"][features] * ranges / focal_px)
    counts = tracks.sum_by_point(1.0 * is_inlier)
    mean_log_sizes = tracks.sum_by_point(log_sizes * is_inlier) / np.maximum(counts, 1)
    is_inlier &= np.abs(log_sizes - mean_log_sizes[point_indices]) < MAX_LOG_SIZE_RATIO
    counts = np.maximum(tracks.sum_by_point(1.0 * is_inlier), 1)
    mean_rays = tracks.sum_by_point(rays * is_inlier[:, None]) / counts[:, None]
    parallax_px = np.sqrt(np.maximum(1 - np.vecdot(mean_rays, mean_rays), 0)) * np.median(matches.focal_px)
    is_valid = (counts >= 2) & (parallax_px > MIN_PARALLAX_PX)
    return Tracks(positions, point_indices[is_inlier], features[is_inlier]).select_points(is_valid)


def build_keypoints(tracks: Tracks, matches: ViewMatches, views: Sequence[PosedView]) -> np.ndarray:
    """Return one KEYPOINT row per point of `tracks`, with its mean descriptor and the frame of its middle view."""
    starts = np.searchsorted(tracks.point_indices, np.arange(len(tracks.positions) + 1))
    middles = tracks.feature_indices[(starts[:-1] + starts[1:]) // 2]
    keypoints = np.zeros(len(middles), KEYPOINT)
    for index, view in enumerate(views):
        rows = matches.view_indices[middles] == index
        keypoints[rows] = _create_keypoints(matches.features[middles[rows]], tracks.positions[rows], view)
    descriptors = matches.features["descriptor"][tracks.feature_indices].astype(np.float32)
    keypoints["descriptor"], keypoints["is_triangulated"] = quantise_descriptors(tracks.sum_by_point(descriptors)), True
    return keypoints


def lift_features(features: np.ndarray, view: PosedView, surface_points: np.ndarray) -> np.ndarray:
    """Return KEYPOINT rows for the `features` of `view` that are near one of `surface_points` (N, 3), at its depth."""
    if not len(surface_points):
        return np.zeros(0, KEYPOINT)
    pixels, depths = view.project_points(surface_points)
    distances_px, nearest = KDTree(pixels).query(features["pixel"])
    is_near = distances_px < np.maximum(features["size"], MAX_PATCH_DISTANCE_PX)
    p_optical = unproject_to_rays(features["pixel"][is_near], view.image.K) * depths[nearest[is_near], None]
    return _create_keypoints(features[is_near], transform_points(view.T_world_optical, p_optical), view)


def _create_keypoints(features: np.ndarray, positions: np.ndarray, view: PosedView) -> np.ndarray:
    frames, angular_sizes = compute_feature_frames(features, view.image.K)
    keypoints = np.zeros(len(features), KEYPOINT)
    keypoints["position"], keypoints["descriptor"] = positions, features["descriptor"]
    keypoints["rotation"] = view.T_world_optical[:3, :3] @ frames
    keypoints["size"] = angular_sizes * np.linalg.norm(positions - view.position, axis=1)
    return keypoints
