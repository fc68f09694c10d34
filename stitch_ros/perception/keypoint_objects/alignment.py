"""Coarse-to-fine alignment of a model's patches with an image, which refines a pose and measures its support."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pydantic import Field

from stitch_ros.config import Settings
from stitch_ros.perception.keypoint_objects.image import PinholeImage
from stitch_ros.perception.keypoint_objects.model import KeypointModel
from stitch_ros.perception.keypoint_objects.patches import (
    MIN_SPACING_PX,
    PatchSelector,
    ProjectedPatches,
    compute_cornerness,
    correlate_patches,
    match_patches,
)
from stitch_ros.perception.keypoint_objects.pose_solver import (
    LOSS_WIDTHS,
    Correspondences,
    PoseEstimate,
    UprightPrior,
    refine_pose,
)

type Stages = tuple[tuple[float, int], ...]

MIN_MATCH_COUNT = 6
SCORE_EXPONENT = 8
SCORE_DECAY_PER_RAD, MAX_COMPENSATED_ANGLE_RAD = 0.9, 0.6  # The score of a correct pose decays with the view angle.
# Each stage is a sample spacing, as a fraction of the object's size in the image, and a search radius in samples.
SEARCH_STAGES = ((1 / 50, 4), (1 / 60, 3), (1 / 120, 3))
FINAL_STAGES = ((1 / 240, 2), (1 / 480, 1))
VALIDATION_SPACING = 1 / 240  # Coarser patches are mostly outline, which also matches other objects and poses.
MATCHING_CELL_SIZE, VALIDATION_CELL_SIZE = 3.5, 2.2  # In samples.
RANGE_SIGMA_COUNTS = (-1.5, 0.0, 1.5)  # The errors of a patch's range at which it is validated.
FINEST_PATCH_QUANTILE = 0.25  # Each stage has at least this fraction of the visible patches at or below its spacing.


class AlignmentConfig(Settings):
    """How the patches of a keypoint model are aligned with an image."""

    max_view_angle_deg: float = Field(55, gt=0, le=80, description="Largest angle between a patch's view and the image")
    search_patch_count: int = Field(80, ge=20, description="Patches per coarse stage")
    final_patch_count: int = Field(300, ge=20, description="Patches per fine stage")
    min_correlation: float = Field(0.7, gt=0, lt=1, description="A patch with a lower correlation does not match")
    min_stage_fraction: float = Field(0.2, ge=0, le=1, description="Alignment stops if fewer patches are inliers")


@dataclass(frozen=True, eq=False)
class Alignment:
    """A refined pose, and the comparison of the image with the patches that the pose predicts."""

    estimate: PoseEstimate
    patches: ProjectedPatches
    correlations: np.ndarray  # Of each of `patches`, where it is predicted.

    @cached_property
    def evidence(self) -> np.ndarray:
        """Each patch's contribution to `score`. It is weighted by cornerness, since an edge also matches by chance."""
        weights = compute_cornerness(self.patches.rows["intensities"])
        return weights * np.maximum(self.correlations, 0) ** SCORE_EXPONENT / np.sqrt(weights.sum() + 1e-9)

    @cached_property
    def score(self) -> float:
        """The matching patches' weight over the square root of the total weight. A wrong pose rarely exceeds 1.1."""
        return float(self.evidence.sum())

    @cached_property
    def view_angle(self) -> float:
        """The median angle in radians between the image and the training views of `patches`."""
        return float(np.median(self.patches.view_angles)) if self.score else 0.0

    @property
    def compensated_score(self) -> float:
        """`score` without the loss that is expected at `view_angle`."""
        return self.score * float(np.exp(SCORE_DECAY_PER_RAD * min(self.view_angle, MAX_COMPENSATED_ANGLE_RAD)))


@dataclass(frozen=True, eq=False)
class PatchAligner:
    """Aligns `model` with `image`, under `prior` if there is one."""

    model: KeypointModel
    image: PinholeImage
    config: AlignmentConfig
    prior: UprightPrior | None = None
    validation_spacing: float = VALIDATION_SPACING

    def align_pose(
        self, T_optical_object: np.ndarray, stages: Stages = SEARCH_STAGES, final_stages: Stages = FINAL_STAGES
    ) -> Alignment | None:
        """Return the alignment that `stages` and then `final_stages` reach from `T_optical_object`, or None."""
        config = self.config
        for index, (spacing, radius) in enumerate(stages + final_stages):
            is_final = index >= len(stages)
            count = config.final_patch_count if is_final else config.search_patch_count
            matches, patch_count = self.find_matches(T_optical_object, spacing, radius, count)
            if len(matches.pixels) < MIN_MATCH_COUNT:
                return None
            widths = LOSS_WIDTHS[2:] if is_final else LOSS_WIDTHS
            estimate = refine_pose(T_optical_object, matches, self.image.K, self.prior, widths)
            T_optical_object = estimate.T_optical_object
            inlier_count = matches.find_inliers(T_optical_object, self.image.K).sum()
            if index and not is_final and inlier_count < config.min_stage_fraction * patch_count:
                return None
        return self.compare_patches(estimate)

    def find_matches(
        self, T_optical_object: np.ndarray, spacing: float, radius: int, max_count: int
    ) -> tuple[Correspondences, int]:
        """Return the matches of one stage at `T_optical_object`, and the number of patches that were tried."""
        patches = self.project_patches(T_optical_object, spacing, max_count)
        matches, correlations = match_patches(patches, self.image, radius)
        return matches.select(correlations > self.config.min_correlation), len(correlations)

    def compare_patches(self, estimate: PoseEstimate) -> Alignment:
        """Compare the image with the patches that `estimate` predicts, moving each only within its range's error.

        That error has no effect in a patch's own view, so ignoring it would favour poses near the training views.
        """
        count = self.config.final_patch_count
        patches = self.project_patches(estimate.T_optical_object, self.validation_spacing, count, VALIDATION_CELL_SIZE)
        shifted = (
            patches._replace(pixels=patches.pixels + count * patches.range_errors) for count in RANGE_SIGMA_COUNTS
        )
        correlations = [correlate_patches(item, self.image, 0)[0].ravel() for item in shifted]
        return Alignment(estimate, patches, np.max(correlations, axis=0))

    def project_patches(
        self, T_optical_object: np.ndarray, spacing: float, max_count: int, cell_size: float = MATCHING_CELL_SIZE
    ) -> ProjectedPatches:
        """Return up to `max_count` patches at `T_optical_object`, with `spacing` as in SEARCH_STAGES if possible."""
        selector = PatchSelector(self.model, self.image, T_optical_object, np.radians(self.config.max_view_angle_deg))
        spacing_px = MIN_SPACING_PX
        if patch_count := len(selector.spacings_px):
            finest_px = np.sort(selector.spacings_px)[int(FINEST_PATCH_QUANTILE * patch_count)] / 1.5
            spacing_px = float(max(spacing * np.ptp(selector.pixels, axis=1).max(), finest_px, MIN_SPACING_PX))
        return selector.select_patches(spacing_px, max_count, cell_size)
