"""Pose hypotheses from an image's features.

A feature has a position, a size and an orientation, so each match with a keypoint votes for a complete pose.
"""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
from pydantic import Field

from stitch_ros.config import Settings
from stitch_ros.geometry.se3 import build_transform, normalise_vectors, to_rotation_matrix, transform_points
from stitch_ros.interfaces.descriptors import compute_distance_ratios
from stitch_ros.interfaces.keypoints import normalise_descriptors
from stitch_ros.perception.keypoint_objects.features import compute_feature_frames
from stitch_ros.perception.keypoint_objects.model import KeypointModel
from stitch_ros.perception.keypoint_objects.pose_solver import Correspondences, UprightPrior, refine_pose

MIN_SIGMA_PX, SIGMA_PER_SIZE = 0.5, 0.08  # Of a feature's position.
MAX_VOTE_COUNT = 400
MIN_REFINED_VOTE_COUNT = 5
MIN_RANSAC_MATCH_COUNT = 8
RANSAC_THRESHOLD_PX, RANSAC_ITERATION_COUNT = 4.0, 1000
SIMILARITY_BATCH_SIZE = 256  # Features. It bounds the memory for a model of a whole room.


class VotingConfig(Settings):
    """How features are matched with a keypoint model, and how their votes are grouped."""

    min_similarity: float = Field(0.8, gt=0, lt=1, description="Lowest dot product of two matching descriptors")
    max_distance_ratio: float = Field(0.99, gt=0, le=1, description="Of the best keypoint to the best one elsewhere")
    max_tilt_deg: float = Field(35, gt=0, description="For an upright object, a vote with more tilt is discarded")
    max_angle_deg: float = Field(40, gt=0, description="Votes agree if their rotations are within this angle")
    max_offset: float = Field(0.25, gt=0, description="And their positions within this fraction of the model's size")
    max_log_range_ratio: float = Field(0.3, gt=0, description="And the logarithms of their ranges within this")


class Votes(NamedTuple):
    """One row for each match of a feature with a keypoint."""

    matches: Correspondences
    poses: np.ndarray  # (N, 4, 4): T_optical_object.
    weights: np.ndarray  # From 0 for an ambiguous match to 1 for a distinctive one.
    is_triangulated: np.ndarray


def cast_votes(
    model: KeypointModel, features: np.ndarray, K: np.ndarray, config: VotingConfig, prior: UprightPrior | None = None
) -> Votes:
    """Return the votes of `features`, which were seen with the camera matrix `K`, in order of descending weight."""
    indices, similarities, ratios = _match_descriptors(model, features)
    rows = np.flatnonzero((similarities > config.min_similarity) & (ratios < config.max_distance_ratio))
    rows = rows[np.argsort(ratios[rows])]
    rows = rows[np.sort(np.unique(features["pixel"][rows] @ [1, 1j], return_index=True)[1])]  # One per position.
    features, keypoints = features[rows], model.keypoints[indices[rows]]
    frames, angular_sizes = compute_feature_frames(features, K)
    rotations, is_kept = frames @ keypoints["rotation"].mT, np.ones(len(rows), bool)
    if prior:
        is_kept = rotations[:, :, 2] @ prior.up > np.cos(np.radians(config.max_tilt_deg))
        y = normalise_vectors(np.cross(prior.up, rotations[:, :, 0]))
        rotations = np.stack([np.cross(y, prior.up), y, np.broadcast_to(prior.up, y.shape)], axis=2)
    positions = keypoints["position"].astype(float)
    p_optical = frames[:, :, 2] * (keypoints["size"] / angular_sizes)[:, None]
    poses = build_transform(rotations, p_optical - np.matvec(rotations, positions))
    sigmas_px = MIN_SIGMA_PX + SIGMA_PER_SIZE * features["size"]
    matches = Correspondences(positions, features["pixel"], np.eye(2) / sigmas_px[:, None, None])
    weights = np.minimum(3 * (1 - ratios[rows]), 1)
    return Votes(matches.select(is_kept), poses[is_kept], weights[is_kept], keypoints["is_triangulated"][is_kept])


def bind_votes(
    model: KeypointModel, votes: Votes, K: np.ndarray, config: VotingConfig, prior: UprightPrior | None = None
) -> Iterator[tuple[np.ndarray, float]]:
    """Yield T_optical_object and the total weight of each group of `votes` that agree, the heaviest first."""
    poses, weights = votes.poses[:MAX_VOTE_COUNT], votes.weights[:MAX_VOTE_COUNT].copy()
    # Entry (i, j) compares where the poses i and j put the keypoint of j.
    predicted = transform_points(poses[:, None], votes.matches.positions[None, :MAX_VOTE_COUNT])
    ranges = np.linalg.norm(predicted, axis=2) + 1e-30
    own_points, own_ranges = predicted.diagonal().T, ranges.diagonal()
    offsets = np.linalg.norm(predicted * (own_ranges / ranges)[..., None] - own_points, axis=2)
    rotations = poses[:, :3, :3].reshape(-1, 9)
    does_agree = rotations @ rotations.T > 1 + 2 * np.cos(np.radians(config.max_angle_deg))
    does_agree &= offsets < config.max_offset * np.minimum(model.size, own_ranges)
    does_agree &= np.abs(np.log(ranges / own_ranges)) < config.max_log_range_ratio
    while weights.any():
        totals = (does_agree @ weights + 0.01 * weights) * (weights > 0)
        best = totals.argmax()
        members = np.flatnonzero(does_agree[best] & (weights > 0))
        weights[members] = weights[best] = 0
        pose = poses[best]
        if len(members) >= MIN_REFINED_VOTE_COUNT:
            pose = refine_pose(pose, votes.matches.select(members), K, prior, (1e4, 1e3, 256, 64, 16, 4, 4))[0]
        yield pose, float(totals[best])


def solve_by_ransac(matches: Correspondences, K: np.ndarray) -> np.ndarray | None:
    """Return the T_optical_object with which most of `matches` agree, for the camera matrix `K`, or None."""
    if len(matches.pixels) < MIN_RANSAC_MATCH_COUNT:
        return None
    scale = matches.positions.std() + 1e-30  # OpenCV's tolerances are absolute.
    is_solved, rotation, translation, _ = cv2.solvePnPRansac(
        matches.positions / scale,
        np.ascontiguousarray(matches.pixels),
        K,
        None,
        iterationsCount=RANSAC_ITERATION_COUNT,
        reprojectionError=RANSAC_THRESHOLD_PX,
        confidence=0.9999,
        flags=cv2.SOLVEPNP_AP3P,
    )
    if not (is_solved and np.isfinite([rotation, translation]).all()):
        return None
    return refine_pose(build_transform(to_rotation_matrix(rotation), scale * translation.ravel()), matches, K)[0]


def _match_descriptors(model: KeypointModel, features: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each feature's most similar keypoint, their similarity, and the distance ratio to one elsewhere."""
    indices, (best, second) = np.zeros(len(features), int), np.zeros((2, len(features)))
    keypoints, queries = model.keypoints, normalise_descriptors(features["descriptor"])
    for start in range(0, len(features) if len(keypoints) else 0, SIMILARITY_BATCH_SIZE):
        batch = slice(start, start + SIMILARITY_BATCH_SIZE)
        similarities = queries[batch] @ model.unit_descriptors.T
        rows = np.arange(len(similarities))
        indices[batch] = columns = similarities.argmax(axis=1)
        best[batch] = similarities[rows, columns]
        positions, radii = keypoints["position"][columns], 2 * keypoints["size"][columns]
        for _ in range(4):  # One surface point may be several keypoints, which are no alternatives to each other.
            similarities[rows, columns] = 0
            columns = similarities.argmax(axis=1)
            is_elsewhere = np.linalg.norm(keypoints["position"][columns] - positions, axis=1) > radii
            second[batch] = np.maximum(second[batch], is_elsewhere * similarities[rows, columns])
    return indices, best, compute_distance_ratios(best, second)
