"""Locates a goal image's keypoints in the submaps, and verifies intrinsics that were only assumed."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.goal_request import MIRRORED_REFUSAL
from stitch_ros.interfaces.keypoints import Keypoints, count_occupied_cells
from stitch_ros.stitching.goals.context import GoalContext
from stitch_ros.stitching.goals.intrinsics import (
    INTRINSICS_SIGMAS,
    describe_intrinsics_error,
    mirror_keypoints,
)
from stitch_ros.stitching.goals.view_adjustment import Adjustment, Points, View, adjust_views
from stitch_ros.stitching.mapping.scene_map import SceneMap
from stitch_ros.stitching.submaps.calibration import Calibration
from stitch_ros.stitching.submaps.candidates import gather_candidates, get_nearby_view_sets
from stitch_ros.stitching.submaps.config import SubmapConfig
from stitch_ros.stitching.submaps.hypothesis import select_hypothesis
from stitch_ros.stitching.submaps.matching import match_points
from stitch_ros.stitching.submaps.relocalisation import PlaceIndex
from stitch_ros.stitching.submaps.store import FIXED_POINT_COVARIANCE, is_triangulated
from stitch_ros.stitching.submaps.tracker import describe_missing_texture

NEAR_FOCAL_SCALES = (0.8, 0.9, 1.11, 1.25)  # With these an image may also match, at a wrong pose.
FAR_FOCAL_SCALES = (0.6, 0.7, 1.43, 1.67, 2.0)
MIN_MATCH_COUNT_RATIO = 1.2  # Of other intrinsics over the assumed ones, to refute those.
MIN_REFUTING_FRACTION = 0.3  # Of the keypoints, for the same purpose if the assumed intrinsics give no pose.
MAX_CERTAIN_FOCAL_SIGMA = 0.005  # With a smaller one, no other scale needs to be searched.
FOCAL_REFINEMENT_COUNT = 2
MIN_REFINEMENT_SUPPORT = 20
MAX_REFINEMENT_M = 0.15
SEARCH_SIGMAS = np.array([0.04, 0.04, 0.015])
POSE_PRIOR_SIGMAS = np.array([1.0, 1.0, 0.2, 0.005, 0.005])
RELATIVE_RANGE_SIGMA = 0.02  # Added to that of a map point, which excludes the error of its keyframes.


class MapMatch(NamedTuple):
    """The map points that the `keypoints` of an image match from `T_map_camera`."""

    keypoints: Keypoints
    T_map_camera: SE2
    keypoint_indices: np.ndarray
    points: np.ndarray  # POINT rows in the map's frame, one per index.

    @property
    def support(self) -> int:
        """The number of image cells with a match."""
        return count_occupied_cells(self.keypoints.coordinates[self.keypoint_indices])

    def compute_inverse_ranges(self) -> np.ndarray:
        """Return the mean and the standard deviation (N, 2) of each keypoint's inverse range, or NaN."""
        is_used = is_triangulated(self.points)
        points, result = self.points[is_used], np.full((len(self.keypoints), 2), np.nan)
        azimuths, _, inverse_ranges = points["mean"].T
        offsets = points["origin"][:, :2] - self.T_map_camera.position
        rays = np.column_stack([np.cos(azimuths), np.sin(azimuths)]) + inverse_ranges[:, None] * offsets
        lengths = np.linalg.norm(rays, axis=1)
        means, sigmas = inverse_ranges / lengths, np.sqrt(points["covariance"][:, 2, 2]) / lengths**2
        result[self.keypoint_indices[is_used]] = np.column_stack([means, 2 * sigmas + RELATIVE_RANGE_SIGMA * means])
        return result


def match_with_map(context: GoalContext, calibration: Calibration, keypoints: Keypoints, T_map_camera: SE2) -> MapMatch:
    """Match `keypoints` with the submaps of `context`, for a camera with `calibration` near `T_map_camera`.

    The pose is refined only if the matches are many, because a few may be on furniture that has moved.
    """
    store, config, lens = context.scene_map.submaps, context.config.submaps.matching, calibration.lens
    candidates = gather_candidates(store, get_nearby_view_sets(store, T_map_camera, config), T_map_camera, lens, config)
    covariance = calibration.extend_covariance(np.diag(SEARCH_SIGMAS**2), config)
    matches = match_points(
        candidates, keypoints, np.array([*T_map_camera, *calibration.tilt]), covariance, lens, config
    )
    match = MapMatch(keypoints, matches.T_map_camera, matches.keypoint_indices, store.read_points(matches.point_ids))
    if match.support >= MIN_REFINEMENT_SUPPORT and match.T_map_camera.distance_to(T_map_camera) < MAX_REFINEMENT_M:
        return match
    return match._replace(T_map_camera=T_map_camera)


class KeypointLocation(NamedTuple):
    """The `match` at the image's pose, or the `reason` why there is none."""

    match: MapMatch | None
    reason: str = ""
    is_edited: bool = False  # The intrinsics are refuted, so the image's objects would give a wrong pose too.
    candidates: Sequence[SE2] = ()  # Each T_map_base that fits the image, the best first.


def locate_keypoints(
    context: GoalContext, calibration: Calibration, keypoints: Keypoints, has_intrinsics: bool
) -> tuple[MapMatch | None, str, bool]:
    """Return `match`, `reason` and `is_edited` of a complete `search_keypoints`, which has the same parameters."""
    return next(filter(None, search_keypoints(context, calibration, keypoints, has_intrinsics)))[:3]


def search_keypoints(
    context: GoalContext, calibration: Calibration, keypoints: Keypoints, has_intrinsics: bool
) -> Iterator[KeypointLocation | None]:
    """Search the submaps of `context` for the `keypoints` of a camera with `calibration`, and yield the result.

    Unless `has_intrinsics`, the image is refused if a mirrored or zoomed version of it fits the map better. None is
    yielded before the search for each such version, so that the caller can process a frame between them.
    """
    config = context.config.submaps.relocalisation
    index = _get_place_index(context.scene_map, context.scene_map.revision, context.config.submaps)

    def match_variant(variant: Keypoints) -> MapMatch | None:
        hypothesis = select_hypothesis(index.find_hypotheses(variant, calibration), config).hypothesis
        return match_with_map(context, calibration, variant, hypothesis.pose) if hypothesis else None

    if missing_texture := describe_missing_texture(keypoints):
        yield KeypointLocation(None, missing_texture)
        return
    hypotheses = index.find_hypotheses(keypoints, calibration)
    location = select_hypothesis(hypotheses, config)
    min_support = max([config.min_support, *(item.support / config.min_support_ratio for item in hypotheses)])
    poses = [item.pose for item in hypotheses if item.support >= min_support]
    best_match = match_with_map(context, calibration, keypoints, poses[0]) if poses else None
    candidates = [pose @ context.T_base_camera.inverse() for pose in poses]
    result = KeypointLocation(best_match if location.hypothesis else None, location.reason, candidates=candidates)
    if has_intrinsics:
        yield result
        return
    min_match_count, reason = MIN_REFUTING_FRACTION * len(keypoints), ""
    scales: tuple[float, ...] = NEAR_FOCAL_SCALES + FAR_FOCAL_SCALES
    if best_match:
        min_match_count = MIN_MATCH_COUNT_RATIO * len(best_match.points)
    if result.match:
        reason, focal_sigma = _check_intrinsics(context, calibration, result.match, 1.0)
        scales = () if focal_sigma < MAX_CERTAIN_FOCAL_SIGMA else NEAR_FOCAL_SCALES
    for scale in scales:
        yield None
        match = match_variant(_divide_coordinates(keypoints, scale))
        if match and len(match.points) > min_match_count:
            error, _ = _check_intrinsics(context, calibration, match, scale)
            min_match_count, reason = (len(match.points), error) if error else (min_match_count, reason)
    yield None
    if (match := match_variant(mirror_keypoints(keypoints))) and len(match.points) > min_match_count:
        reason = MIRRORED_REFUSAL
    yield KeypointLocation(None, reason, is_edited=True) if reason else result


@lru_cache(1)
def _get_place_index(scene_map: SceneMap, _revision: int, config: SubmapConfig) -> PlaceIndex:
    """`_revision` is part of the cache's key, because an index is valid for one revision of `scene_map`."""
    return PlaceIndex(scene_map.submaps, scene_map.submaps.submaps, config)


def _divide_coordinates(keypoints: Keypoints, focal_scale: float) -> Keypoints:
    return replace(keypoints, coordinates=keypoints.coordinates / focal_scale)


def _check_intrinsics(
    context: GoalContext, calibration: Calibration, match: MapMatch, focal_scale: float
) -> tuple[str, float]:
    """Return a description of the intrinsics' error, if there is one, and the sigma of the focal scale.

    The coordinates of `match` were divided by `focal_scale`. Its points were selected to fit that scale, so they are
    selected again after each estimate.
    """
    adjustment = _fit_intrinsics(match, calibration)
    for _ in range(FOCAL_REFINEMENT_COUNT):
        factor = float(np.exp(adjustment.intrinsics[0]))
        refined = match_with_map(context, calibration, _divide_coordinates(match.keypoints, factor), adjustment.pose)
        if len(refined.points) < len(match.points):
            break
        match, focal_scale, adjustment = refined, focal_scale * factor, _fit_intrinsics(refined, calibration)
    return describe_intrinsics_error(adjustment, focal_scale), float(np.sqrt(adjustment.intrinsics_covariance[0, 0]))


def _fit_intrinsics(match: MapMatch, calibration: Calibration) -> Adjustment:
    pose, rows = np.array([*match.T_map_camera, *calibration.tilt]), match.points
    view = View(match.keypoints, pose, pose, POSE_PRIOR_SIGMAS, np.arange(len(rows)), match.keypoint_indices)
    points = Points(rows["origin"], rows["mean"], rows["covariance"] + 4 * FIXED_POINT_COVARIANCE)
    return adjust_views(points, [view], [], calibration.lens, INTRINSICS_SIGMAS)
