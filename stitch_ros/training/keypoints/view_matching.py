"""Feature matches between pairs of training views, and their agreement with the views' poses."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stitch_ros.geometry.se3 import normalise_vectors, unproject_to_rays
from stitch_ros.interfaces.descriptors import match_descriptors
from stitch_ros.training.keypoints.views import PosedView, compute_pose_distances

# Each view is paired with the views of these ranks in distance. Distant ranks give a dense video wide baselines.
NEIGHBOUR_RANKS = (1, 2, 3, 4, 6, 10)
MIN_SIMILARITY, MAX_DISTANCE_RATIO = 0.88, 0.85


class ViewMatches(NamedTuple):
    """The features of all views in one array, and the pairs of them that match."""

    features: np.ndarray  # FEATURE rows.
    view_indices: np.ndarray  # Of each feature.
    rays: np.ndarray  # (F, 3): unit vectors in each feature's optical frame.
    focal_px: np.ndarray  # (F,)
    pairs: np.ndarray  # (M, 2): indices of features.
    distance_ratios: np.ndarray  # (M,): to the second most similar feature.

    def compute_epipolar_errors_px(self, poses: np.ndarray) -> np.ndarray:
        """Return each pair's distance from the epipolar geometry of `poses` (V, 4, 4), which are T_world_optical.

        For rays that meet behind the cameras, it is the distance to the point at infinity.
        """
        pair_poses = poses[self.view_indices[self.pairs]]
        first, second = np.matvec(pair_poses[..., :3, :3], self.rays[self.pairs]).swapaxes(0, 1)
        baselines = normalise_vectors(pair_poses[:, 1, :3, 3] - pair_poses[:, 0, :3, 3])
        normals = normalise_vectors(np.cross(baselines, first + second))
        does_converge = np.vecdot(first - second, baselines) > 0
        errors = np.where(
            does_converge, np.abs(np.vecdot(first - second, normals)), np.linalg.norm(first - second, axis=1)
        )
        return errors * self.focal_px[self.pairs[:, 0]]


def match_views(views: Sequence[PosedView]) -> ViewMatches:
    """Match the features of each of `views` with those of its neighbours in pose, and of the next view."""
    ranking = np.argsort(compute_pose_distances(np.array([view.T_world_optical for view in views])), axis=1)
    neighbours = ranking[:, [rank for rank in NEIGHBOUR_RANKS if rank < len(views)]]
    view_pairs = {(min(a, b), max(a, b)) for a, row in enumerate(neighbours.tolist()) for b in row if a != b}
    view_pairs |= {(index, index + 1) for index in range(len(views) - 1)}
    counts = [len(view.features) for view in views]
    starts, pairs, ratios = np.cumsum([0, *counts]), [np.zeros((0, 2), int)], [np.zeros(0)]
    for first, second in sorted(view_pairs):
        if counts[first] and counts[second]:
            descriptors = views[first].features["descriptor"], views[second].features["descriptor"]
            rows, pair_ratios = match_descriptors(*descriptors, MIN_SIMILARITY, MAX_DISTANCE_RATIO)
            pairs.append(rows + starts[[first, second]])
            ratios.append(pair_ratios)
    return ViewMatches(
        np.concatenate([view.features for view in views]),
        np.repeat(np.arange(len(views)), counts),
        normalise_vectors(np.vstack([unproject_to_rays(view.features["pixel"], view.image.K) for view in views])),
        np.repeat([view.image.K[0, 0] for view in views], counts),
        np.vstack(pairs),
        np.concatenate(ratios),
    )
