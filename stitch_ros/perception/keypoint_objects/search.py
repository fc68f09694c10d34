"""The search for all instances of one upright keypoint model in one image."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import numpy as np

from stitch_ros.geometry.se2 import wrap_angle
from stitch_ros.geometry.se3 import (
    build_transform,
    compute_rotation_angle,
    invert_transform,
    to_rotation_matrix,
    transform_points,
)
from stitch_ros.perception.keypoint_objects.alignment import FINAL_STAGES, Alignment, PatchAligner
from stitch_ros.perception.keypoint_objects.features import flip_features
from stitch_ros.perception.keypoint_objects.locator import LocatorConfig
from stitch_ros.perception.keypoint_objects.model import KeypointModel
from stitch_ros.perception.keypoint_objects.voting import bind_votes, cast_votes

MAX_GROUP_COUNT = 16  # Of votes. It bounds the number of duplicates in one image.
SAME_OBJECT_DISTANCE = 0.35  # Of a model's size, across the line of sight.
MAX_BOX_OVERLAP = 0.5  # Of the smaller box. Two instances that overlap more explain the same pixels.
# A vote has the azimuth of its training view, so the heaviest groups are also aligned from these offsets.
AZIMUTH_OFFSETS_RAD, OFFSET_GROUP_COUNT = (0.0, -0.45, 0.45), 4
MAX_PLANE_THICKNESS = 0.5  # Relative to its width.
MIN_FLIP_RAD, MAX_FLIP_RAD = 0.12, 2.2
RESTART_YAWS_RAD, RESTART_VIEW_ANGLE_DEG = (-0.17, 0.17, -0.4, 0.4, -0.75, 0.75), 70.0
SAME_POSE_RAD = 0.06  # Two alignments of one object with a smaller rotation between them are the same solution.
NEAR_VIEW_ANGLE_RAD = 0.2
MIN_RELEVANT_SCORE_RATIO = 0.4  # A pose with less of the best score is not refined further.
MIRROR_YAWS_RAD = (-0.6, -0.3, 0.0, 0.3, 0.6)  # Relative to the mean direction of the nearby training views.
MIRROR_FAILURE_COUNT = 3  # Replaces `max_failure_count` in the flipped image, where only nearby features vote.
T_FLIPPED_OPTICAL = np.diag([-1.0, 1.0, 1.0, 1.0])  # To the optical coordinates of the flipped image.


@dataclass(frozen=True, eq=False)
class Instance:
    """One object in one image."""

    model: KeypointModel
    alignment: Alignment
    mirror_ratio: float = np.inf  # The result of `measure_mirror_ratio`; infinite until it is measured.
    bearing_rate: float = 0.0  # In radians per frame, while it is tracked.

    @property
    def pose(self) -> np.ndarray:
        """T_optical_object."""
        return self.alignment.estimate.T_optical_object

    @property
    def score(self) -> float:
        """As for `Alignment`."""
        return self.alignment.score

    @property
    def camera_position(self) -> np.ndarray:
        """The camera's position (3,) in the object's frame."""
        return invert_transform(self.pose)[:3, 3]

    def compute_score_ratio(self, best: "Instance") -> float:
        """Return the score relative to that of `best`, which is compensated if `best` is near a training view.

        A repeated pattern scores higher at a wrong pose near the training views than at the correct one far from them.
        """
        ratio = self.score / best.score
        if best.alignment.view_angle < NEAR_VIEW_ANGLE_RAD:
            return max(ratio, self.alignment.compensated_score / best.alignment.compensated_score)
        return ratio

    @cached_property
    def box(self) -> np.ndarray:
        """The top left and the bottom right pixel (2, 2) of the patches."""
        return np.quantile(self.alignment.patches.pixels, [0.02, 0.98], axis=0)

    def overlaps_box(self, box: np.ndarray) -> bool:
        """Return whether `box` (2, 2) covers mostly the same pixels as this instance's own."""
        shared = np.maximum(np.minimum(self.box[1], box[1]) - np.maximum(self.box[0], box[0]), 0)
        return bool(shared.prod() > MAX_BOX_OVERLAP * min(np.ptp(self.box, axis=0).prod(), np.ptp(box, axis=0).prod()))

    def overlaps_pose(self, model: KeypointModel, T_optical_object: np.ndarray) -> bool:
        """Return whether `model` at `T_optical_object` is in the same part of the image."""
        own, other = transform_points(self.pose, self.model.centre), transform_points(T_optical_object, model.centre)
        ratio = np.linalg.norm(own) / np.linalg.norm(other)
        return bool(np.linalg.norm(own - ratio * other) < SAME_OBJECT_DISTANCE * self.model.size)


def search_instances(
    aligner: PatchAligner, features: np.ndarray, config: LocatorConfig, known_instances: Sequence[Instance] = ()
) -> list[Instance]:
    """Return the candidate alignments of the poses that `features` vote for. Several may be of one object.

    Where one of `known_instances` has a decisive score, nothing is searched for.
    """
    model, K, prior = aligner.model, aligner.image.K, aligner.prior
    groups = bind_votes(model, cast_votes(model, features, K, config.voting, prior), K, config.voting, prior)
    instances, failure_count = list[Instance](), 0
    for index, (pose, weight) in enumerate(islice(groups, MAX_GROUP_COUNT)):
        if weight < config.min_group_weight or failure_count == config.max_failure_count:
            break
        for attempt, offset in enumerate(AZIMUTH_OFFSETS_RAD if index < OFFSET_GROUP_COUNT else (0.0,)):
            decisive_instances = (item for item in (*known_instances, *instances) if item.score > config.decisive_score)
            if any(item.overlaps_pose(model, pose) for item in decisive_instances):
                break
            alignment = aligner.align_pose(_rotate_pose(pose, offset, model.centre))
            if alignment and alignment.score > config.min_candidate_score:
                instances.append(Instance(model, alignment))
            else:
                failure_count += not attempt
    return instances + _find_alternatives(instances, aligner, config)


def _find_alternatives(instances: list[Instance], aligner: PatchAligner, config: LocatorConfig) -> list[Instance]:
    """Align the best instance of each object again from other yaws, with fine patches only.

    Coarse patches are mostly edges, and can pull every start to one wrong yaw at which parallel edges coincide.
    """
    aligner = replace(aligner, config=aligner.config.model_copy(update={"max_view_angle_deg": RESTART_VIEW_ANGLE_DEG}))
    restarted, alternatives = list[Instance](), []
    for instance in sorted(instances, key=lambda instance: -instance.score):
        if any(other.overlaps_pose(instance.model, instance.pose) for other in restarted):
            continue
        restarted.append(instance)
        yaws, pivot = list(RESTART_YAWS_RAD), _get_matched_points(instance).mean(axis=0)
        if MIN_FLIP_RAD < abs(flip_yaw := _compute_plane_flip(instance)) < MAX_FLIP_RAD:
            yaws.append(flip_yaw)
        solutions = [instance]
        if alignment := aligner.align_pose(instance.pose, ()):
            solutions.append(Instance(instance.model, alignment))
        for yaw in yaws:
            alignment = aligner.align_pose(_rotate_pose(instance.pose, yaw, pivot), (), FINAL_STAGES[:1])
            if not alignment or alignment.score < MIN_RELEVANT_SCORE_RATIO * instance.score:
                continue
            pose = alignment.estimate.T_optical_object
            is_new = all(compute_rotation_angle(pose, other.pose) > SAME_POSE_RAD for other in solutions)
            if is_new and (alignment := aligner.align_pose(pose, ())):
                solutions.append(Instance(instance.model, alignment))
        alternatives += [other for other in solutions[1:] if other.score > config.min_candidate_score]
    return alternatives


def _get_matched_points(instance: Instance) -> np.ndarray:
    """Return the positions (N, 3) of the third of the patches that contribute most to the score."""
    evidence = instance.alignment.evidence
    return instance.alignment.patches.rows["position"][evidence >= np.quantile(evidence, 2 / 3)].astype(float)


def _compute_plane_flip(instance: Instance) -> float:
    """Return the yaw to the second pose in which a distant plane looks the same, or 0 if the matches are no plane."""
    points = _get_matched_points(instance)[:, :2]
    centre = points.mean(axis=0)
    variances, axes = np.linalg.eigh((points - centre).T @ (points - centre))
    if variances[0] > MAX_PLANE_THICKNESS**2 * variances[1]:
        return 0.0
    ray = instance.camera_position[:2] - centre
    return 2 * wrap_angle(float(np.arctan2(ray[1], ray[0]) - np.arctan2(axes[1, 0], axes[0, 0])), np.pi)


def _rotate_pose(T_optical_object: np.ndarray, yaw: float, pivot: np.ndarray) -> np.ndarray:
    rotation = to_rotation_matrix(np.array([0, 0, yaw]))
    return T_optical_object @ build_transform(rotation, pivot - rotation @ pivot)


def _list_mirrored_poses(instance: Instance) -> list[np.ndarray]:
    """Return poses from which a model with a plane of symmetry converges to the object in the flipped image."""
    model = instance.model
    # The reflection of the object's y axis keeps the pose a rotation, and negates the camera's azimuth.
    T_object_reflected = build_transform(np.diag([1.0, -1.0, 1.0]), model.centre * [0, 2, 0])
    pose = T_FLIPPED_OPTICAL @ instance.pose @ T_object_reflected
    x, y = (instance.camera_position - model.centre)[:2]
    azimuth = float(np.arctan2(y, x))
    offsets = wrap_angle(model.view_azimuths - azimuth)
    trained_azimuth = azimuth + offsets[np.abs(offsets) <= np.abs(offsets).min() + np.pi / 3].mean()
    return [_rotate_pose(pose, yaw - azimuth - trained_azimuth, model.centre) for yaw in MIRROR_YAWS_RAD]


def measure_mirror_ratio(
    instance: Instance, aligner: PatchAligner, features: np.ndarray, config: LocatorConfig
) -> float:
    """Return the best compensated score of the object of `instance` in the flipped image of `aligner`, over its own.

    It exceeds 1 for a mirrored copy, and is near 1 if only the outline or a repeated texture matches.
    """
    image, prior = aligner.image, aligner.prior
    lower, upper = instance.box
    is_nearby = (np.abs(features["pixel"] - (lower + upper) / 2) < (upper - lower).max()).all(axis=1)
    prior = prior and prior._replace(up=T_FLIPPED_OPTICAL[:3, :3] @ prior.up)
    aligner = replace(aligner, image=image.flip_horizontally(), prior=prior)
    min_score = max(config.min_candidate_score, MIN_RELEVANT_SCORE_RATIO * instance.score)
    config = config.model_copy(update={"min_candidate_score": min_score, "max_failure_count": MIRROR_FAILURE_COUNT})
    candidates = search_instances(aligner, flip_features(features[is_nearby], image.size[0]), config)
    candidates += [
        Instance(instance.model, alignment)
        for pose in _list_mirrored_poses(instance)
        if (alignment := aligner.align_pose(pose))
    ]
    flipped_box = np.column_stack([image.size[0] - 1 - instance.box[::-1, 0], instance.box[:, 1]])
    scores = (
        other.alignment.compensated_score
        for other in candidates
        if other.score > min_score and other.overlaps_box(flipped_box)
    )
    return max(scores, default=0.0) / instance.alignment.compensated_score
