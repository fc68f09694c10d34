"""The 6-DoF pose of a keypoint model in one photograph."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import islice

import numpy as np
import scipy  # Its subpackages take 30 MB, and load on first use.
from pydantic import Field

from stitch_ros.config import Settings
from stitch_ros.geometry.se3 import build_transform, compute_rotation_angle, invert_transform, to_rotation_matrix
from stitch_ros.interfaces.keypoints import count_occupied_cells
from stitch_ros.perception.keypoint_objects.alignment import FINAL_STAGES, SEARCH_STAGES, AlignmentConfig, PatchAligner
from stitch_ros.perception.keypoint_objects.features import FeatureConfig, extract_features
from stitch_ros.perception.keypoint_objects.image import PinholeImage
from stitch_ros.perception.keypoint_objects.model import KeypointModel
from stitch_ros.perception.keypoint_objects.patches import ProjectedPatches, correlate_patches
from stitch_ros.perception.keypoint_objects.pose_solver import LOSS_WIDTHS, Correspondences, refine_pose
from stitch_ros.perception.keypoint_objects.voting import Votes, VotingConfig, bind_votes, cast_votes, solve_by_ransac

MIN_RANSAC_WEIGHT, MIN_GROUP_WEIGHT = 0.3, 1.0
MAX_ALTERNATIVE_ANGLE_RAD = 0.5  # A photograph is ambiguous if a pose that differs more fits about equally well.
EDGE_VALIDATION_SPACING = 1 / 120  # A photograph that keypoints do not locate has little fine texture.
MIN_TEXTURED_KEYPOINT_COUNT = 1000  # With this many triangulated keypoints, large features are tried first.
MIN_KEYPOINTS_PER_VIEW = 10  # With fewer, patches are tried before the finest features.
INLIER_CELL_PX = 8  # Inliers in one cell count once.
# The search from each training view: the sample spacing as in SEARCH_STAGES, the radius in samples, and the patches.
VIEW_SEARCH_SPACING, VIEW_SEARCH_RADIUS, VIEW_SEARCH_PATCH_COUNT = 1 / 40, 10, 24
MAX_SEARCHED_VIEW_COUNT = 100


class LocatorConfig(Settings):
    """How a keypoint model is located in an image."""

    hypothesis_count: int = Field(4, ge=1, description="Training views from which a photograph is aligned")
    max_failure_count: int = Field(
        12, ge=1, description="On a robot, failed alignments that end the search for a model"
    )
    min_inlier_count: int = Field(20, ge=6, description="Keypoint matches that suffice for a pose in a photograph")
    min_score: float = Field(1.25, gt=0, description="On a robot, the correlation score that a pose needs")
    min_photograph_score: float = Field(
        0.95, gt=0, description="The same for a photograph that keypoints do not locate"
    )
    min_candidate_score: float = Field(0.9, gt=0, description="With this score, a pose can make another ambiguous")
    alternative_score_ratio: float = Field(0.85, gt=0, le=1, description="Relative score of an equally likely pose")
    decisive_score: float = Field(3.0, gt=0, description="With this score, no other votes for the object are tried")
    min_group_weight: float = Field(0.1, ge=0, description="On a robot, a group of votes with less weight is ignored")
    features: FeatureConfig = FeatureConfig()
    voting: VotingConfig = VotingConfig()
    alignment: AlignmentConfig = AlignmentConfig()


def locate_model(model: KeypointModel, image: PinholeImage, config: LocatorConfig) -> np.ndarray | None:
    """Return T_optical_object (4, 4) of `model` in `image`, or None if it is not found or is ambiguous."""
    aligner = PatchAligner(model, image, config.alignment, validation_spacing=EDGE_VALIDATION_SPACING)
    keypoint_count = model.keypoints["is_triangulated"].sum()
    is_textured = keypoint_count >= MIN_TEXTURED_KEYPOINT_COUNT
    is_textureless = not is_textured and keypoint_count < MIN_KEYPOINTS_PER_VIEW * len(model.views)
    # The finest features take most of the time, so the steps that are likely to succeed without them come first.
    levels = (1, 0) if is_textured or is_textureless else (0,)
    for level in levels:
        votes = cast_votes(model, extract_features(image, config.features, level), image.K, config.voting)
        matches = votes.matches.select(votes.is_triangulated & (votes.weights > MIN_RANSAC_WEIGHT))
        if (pose := solve_by_ransac(matches, image.K)) is not None:
            inliers = matches.select(matches.find_inliers(pose, image.K))
            if count_occupied_cells(inliers.pixels, INLIER_CELL_PX) >= config.min_inlier_count * (1 + level):
                return _refine_with_patches(aligner, pose, inliers)
        if level == int(is_textureless) and (pose := _locate_with_patches(aligner, votes, pose, config)) is not None:
            return pose
    return None


def _locate_with_patches(
    aligner: PatchAligner, votes: Votes, pose: np.ndarray | None, config: LocatorConfig
) -> np.ndarray | None:
    """Align from `pose`, from the groups of `votes` and from the training views, and return the unambiguous best."""
    model, image = aligner.model, aligner.image
    groups = islice(bind_votes(model, votes, image.K, config.voting), config.hypothesis_count // 2)
    hypotheses = [*([] if pose is None else [pose]), *(pose for pose, weight in groups if weight > MIN_GROUP_WEIGHT)]
    hypotheses += islice(_search_from_training_views(aligner), config.hypothesis_count)
    candidates = [item for pose in hypotheses if (item := aligner.align_pose(pose, SEARCH_STAGES, ()))]
    if not (best := max(candidates, key=lambda item: item.score, default=None)):
        return None
    pose = best.estimate.T_optical_object
    if any(
        other.score > config.alternative_score_ratio * best.score
        and compute_rotation_angle(other.estimate.T_optical_object, pose) > MAX_ALTERNATIVE_ANGLE_RAD
        for other in candidates
    ):
        return None
    best = aligner.align_pose(pose, ())
    return best.estimate.T_optical_object if best and best.score > config.min_photograph_score else None


def _refine_with_patches(aligner: PatchAligner, pose: np.ndarray, inliers: Correspondences) -> np.ndarray:
    for spacing, radius in FINAL_STAGES:
        matches, _ = aligner.find_matches(pose, spacing, radius, aligner.config.final_patch_count)
        pose = refine_pose(pose, inliers.concatenate(matches), aligner.image.K, None, LOSS_WIDTHS[2:])[0]
    return pose


@lru_cache(maxsize=1)
def _project_training_views(
    model: KeypointModel, config: AlignmentConfig, intrinsics: tuple[float, ...], image_shape: tuple[int, ...]
) -> list[tuple[np.ndarray, ProjectedPatches]]:
    """Return T_optical_object and the coarse patches of up to MAX_SEARCHED_VIEW_COUNT views, for one camera."""
    image, projections = PinholeImage(np.zeros(image_shape, np.uint8), np.reshape(intrinsics, (3, 3))), []
    for index in range(0, len(model.views), len(model.views) // MAX_SEARCHED_VIEW_COUNT + 1):
        pose = invert_transform(model.views["T_object_optical"][index])
        view_model = replace(
            model, keypoints=model.keypoints[:0], patches=model.patches[model.patches["view_index"] == index]
        )
        aligner = PatchAligner(view_model, image, config)
        if len((patches := aligner.project_patches(pose, VIEW_SEARCH_SPACING, VIEW_SEARCH_PATCH_COUNT)).pixels):
            axes = np.median(np.abs(patches.axes).max(axis=(1, 2))) * np.eye(2)
            projections.append((pose, patches._replace(axes=np.broadcast_to(axes, patches.axes.shape))))
    return projections


def _search_from_training_views(aligner: PatchAligner) -> Iterator[np.ndarray]:
    """Yield the training poses, each rotated so that its coarse patches correlate best, in order of that correlation.

    This finds an object that has edges but no distinctive features.
    """
    K, candidates = aligner.image.K, []
    for pose, patches in _project_training_views(
        aligner.model, aligner.config, tuple(K.flat), aligner.image.grey.shape
    ):
        correlations = correlate_patches(patches, aligner.image, VIEW_SEARCH_RADIUS)[0]
        local_maxima = scipy.ndimage.maximum_filter(correlations, (1, 3, 3))
        scores = (np.maximum(local_maxima, 0) ** 3).sum(axis=0) / (len(correlations) + 5)
        row, column = np.array(np.unravel_index(scores.argmax(), scores.shape)) - VIEW_SEARCH_RADIUS
        rotation = to_rotation_matrix(np.array([-row, column, 0]) * patches.axes[0, 0, 0] / K[0, 0])
        candidates.append((scores.max(), build_transform(rotation, np.zeros(3)) @ pose))
    yield from (pose for _, pose in sorted(candidates, key=lambda candidate: -candidate[0]))
