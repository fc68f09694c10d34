"""Matches an image's keypoints with the map points predicted near them, and refines the camera's pose."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from stitch_ros.geometry.se2 import SE2, wrap_angle
from stitch_ros.interfaces.keypoints import Keypoints, normalise_descriptors
from stitch_ros.stitching.submaps.bundle_adjustment import is_range_guessed_on_floor
from stitch_ros.stitching.submaps.candidates import Candidates
from stitch_ros.stitching.submaps.config import MatchingConfig
from stitch_ros.stitching.submaps.prediction import Prediction, multiply_to_spreads, predict_points, whiten_values
from stitch_ros.stitching.submaps.projection import POSE_SIZE, Lens

ANNEALING_SCALES = (1.0, 0.3, 0.1, 0.03, 0.01, 0.0, 0.0)  # Of the prior's share in the width of the robust loss.
MIN_INVERSE_RANGE = -0.03  # A match that puts its point beyond infinity is wrong.
EXPECTED_VIEW_CHANGE, EXPECTED_COUNT = 0.3, 4  # A point seen this often, from nearly here, should match.
ROBUST_CHI2 = 4.0
MAX_RANGED_INVERSE_RANGE_SIGMA = 0.05
MAX_SPREAD = 0.03  # In normalised coordinates.
FLOOR_RELATIVE_SIGMA = 0.02
FLOOR_SLOPE_FRACTION = 0.8  # A point counts as on the floor within this factor of the floor's range.
MAX_FLOOR_SLOPE = -0.05
MIN_ALTERNATIVE_OFFSET = 0.02  # In normalised coordinates.
SHARED_INVERSE_RANGE_SIGMA = 0.03
SAME_CORNER_SIGMA_COUNT = 5.0
COUNT_PREFERENCE, FIXED_PREFERENCE = 0.015, 0.06  # Added to a similarity.
_UNIT_SPREAD = np.array([[1.0], [0.0], [1.0]])


@dataclass(frozen=True, eq=False)
class PointMatches:
    """A camera pose and the matches that support it."""

    pose: np.ndarray  # (5,), as in projection.py.
    covariance: np.ndarray  # (3, 3), over x, y and yaw.
    point_ids: np.ndarray  # The next seven have one row per match.
    submap_indices: np.ndarray
    keypoint_indices: np.ndarray
    similarities: np.ndarray
    is_fixed: np.ndarray
    has_range: np.ndarray  # The point's range is known, fits the floor, or hardly affects where it appears.
    may_be_floor: np.ndarray
    expected_ids: np.ndarray  # The points that should have matched, and their predicted coordinates (E, 2).
    expected_coordinates: np.ndarray

    def __len__(self) -> int:
        return len(self.point_ids)

    @property
    def anchor_count(self) -> int:
        """The number of matches that measure the position in the stored map."""
        return int((self.is_fixed & self.has_range).sum())

    def discard(self, pose: np.ndarray) -> "PointMatches":
        """Return a copy at `pose` without any match, for an image whose few matches may be chance."""
        names = (
            "point_ids",
            "submap_indices",
            "keypoint_indices",
            "similarities",
            "is_fixed",
            "has_range",
            "may_be_floor",
        )
        return replace(self, pose=pose, **{name: getattr(self, name)[:0] for name in names})

    @property
    def T_map_camera(self) -> SE2:
        """The planar part of `pose`."""
        return SE2(float(self.pose[0]), float(self.pose[1]), float(wrap_angle(self.pose[2])))


class _Pairs(NamedTuple):
    """Possible matches between rows of Candidates and of Keypoints."""

    view_rows: np.ndarray
    keypoint_rows: np.ndarray
    similarities: np.ndarray

    def take(self, indices: np.ndarray) -> "_Pairs":
        return _Pairs(*(values[indices] for values in self))


def match_points(
    candidates: Candidates,
    keypoints: Keypoints,
    pose: np.ndarray,
    covariance: np.ndarray,
    lens: Lens,
    config: MatchingConfig,
    recent_ids: np.ndarray | Sequence[int] = (),
    finds_alternative: bool = False,
) -> PointMatches:
    """Match `keypoints` with `candidates`, given a prior `pose` (5,) and its `covariance` (5, 5).

    The first pass searches as far as the prior allows. The second matches again around the pose that the first found.
    The points `recent_ids` matched in the previous image, and so are expected in this one.
    With `finds_alternative`, the first pass ignores the matches that `pose` itself explains.
    """
    prior, first_prediction = (pose, np.linalg.inv(covariance)), predict_points(candidates.points, pose, lens)
    pairs = _find_similar_pairs(candidates, keypoints, first_prediction, covariance, config)
    prediction = first_prediction.take(pairs.view_rows)
    for is_first_pass in (True, False):
        points = candidates.points.take(pairs.view_rows)
        if not is_first_pass:
            prediction = predict_points(points, pose, lens)
        residuals = keypoints.coordinates[pairs.keypoint_rows].T - prediction.coordinates
        keypoint_noise = np.square(keypoints.sigmas[pairs.keypoint_rows]) * _UNIT_SPREAD
        spreads = keypoint_noise + prediction.compute_spreads(covariance)
        gated_rows = rows = _gate_pairs(points, prediction, residuals, spreads, lens, config)
        if finds_alternative and is_first_pass:
            rows = rows[np.hypot(*residuals[:, rows]) > MIN_ALTERNATIVE_OFFSET]
        rows = rows[_select_pairs(candidates, keypoints, pairs.take(rows), config)]

        # Points of unknown range start from one guess, so their errors do not average out.
        matched, point_spreads = points.take(rows), prediction.point_spreads[:, rows]
        inflation = 1 + matched["covariance"][:, 2, 2] / SHARED_INVERSE_RANGE_SIGMA**2
        # Each that may be on the floor is fitted a second time, as if it were. Only those give the baseline's length.
        floor_rows = rows[matched["is_fixed"] & is_range_guessed_on_floor(matched["mean"], matched["covariance"])]
        floor_errors = FLOOR_RELATIVE_SIGMA * points["mean"][floor_rows, 2] * prediction.by_range[None, :, floor_rows]
        floor_noise = multiply_to_spreads(floor_errors, floor_errors) + 2 * keypoint_noise[:, floor_rows]
        noise = np.hstack([keypoint_noise[:, rows] + inflation * point_spreads, floor_noise])
        system = np.vstack([prediction.by_pose, residuals[None]]).take(np.concatenate([rows, floor_rows]), axis=2)
        scales = ANNEALING_SCALES if is_first_pass else ANNEALING_SCALES[-2:]
        pose, covariance, chi2 = _fit_pose(whiten_values(system, noise), pose, covariance, prior, scales)
        if is_first_pass:
            pairs = pairs.take(gated_rows)

    is_inlier, floor_rows = chi2[: len(rows)] < config.gate_chi2, floor_rows[chi2[len(rows) :] < config.gate_chi2]
    rows, matched, is_on_floor = rows[is_inlier], matched[is_inlier], np.zeros(len(points), bool)
    pairs, is_on_floor[floor_rows] = pairs.take(rows), True
    has_range = matched["covariance"][:, 2, 2] < MAX_RANGED_INVERSE_RANGE_SIGMA**2
    _, slopes, inverse_ranges = matched["mean"].T
    max_floor_slopes = np.where(has_range, -FLOOR_SLOPE_FRACTION * lens.height_m * inverse_ranges, MAX_FLOOR_SLOPE)
    coordinates = first_prediction.coordinates + np.tensordot(pose - prior[0], first_prediction.by_pose, 1)
    expected_rows = _select_expected_rows(candidates, coordinates.T, recent_ids, lens)
    return PointMatches(
        pose,
        covariance[:3, :3],
        candidates.point_ids[pairs.view_rows],
        matched["submap"],
        pairs.keypoint_rows,
        pairs.similarities,
        matched["is_fixed"],
        has_range | is_on_floor[rows] | (point_spreads[::2, is_inlier].sum(axis=0) < MAX_SPREAD**2),
        slopes < max_floor_slopes,
        candidates.point_ids[expected_rows],
        coordinates.T[expected_rows],
    )


def _find_similar_pairs(
    candidates: Candidates,
    keypoints: Keypoints,
    prediction: Prediction,
    covariance: np.ndarray,
    config: MatchingConfig,
) -> _Pairs:
    """Return the pairs with similar descriptors that are within a box around the gate of a pose with `covariance`."""
    similarities = normalise_descriptors(candidates.descriptors) @ normalise_descriptors(keypoints.descriptors).T
    flat = np.flatnonzero(similarities > config.min_similarity)
    pairs = _Pairs(*np.divmod(flat, max(len(keypoints), 1)), similarities.ravel()[flat])
    variances = prediction.compute_spreads(covariance)[::2] + keypoints.sigmas.max(initial=0) ** 2
    offsets = keypoints.coordinates.T.take(pairs.keypoint_rows, 1) - prediction.coordinates.take(pairs.view_rows, 1)
    is_near_x, is_near_y = np.square(offsets) < config.gate_chi2 * variances.take(pairs.view_rows, 1)
    return pairs.take(np.flatnonzero(is_near_x & is_near_y))


def _gate_pairs(
    points: np.ndarray,
    prediction: Prediction,
    residuals: np.ndarray,
    spreads: np.ndarray,
    lens: Lens,
    config: MatchingConfig,
) -> np.ndarray:
    """Return the indices of the `residuals` (2, N) that fit `spreads` (3, N), and put `points` at a possible range."""
    innovations, gains = whiten_values(np.array([residuals, prediction.range_cross_covariances]), spreads)
    _, slopes, inverse_ranges = points["mean"].T
    min_inverse_ranges = np.maximum(-FLOOR_SLOPE_FRACTION / lens.height_m * slopes, 0) + MIN_INVERSE_RANGE
    is_possible = inverse_ranges + (gains * innovations).sum(axis=0) > min_inverse_ranges
    return np.flatnonzero(is_possible & (np.square(innovations).sum(axis=0) < config.gate_chi2))


def _fit_pose(
    system: np.ndarray,
    pose: np.ndarray,
    covariance: np.ndarray,
    prior: tuple[np.ndarray, np.ndarray],
    scales: Sequence[float],
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the pose, its covariance and each match's chi2, after one robust iteration for each of `scales`.

    `system` (6, 2, N) holds the whitened Jacobians and residuals at `pose`, whose `covariance` widens the loss.
    `prior` is a mean and an information matrix.
    """
    (prior_pose, prior_information), system = prior, system.reshape(POSE_SIZE + 1, -1)
    jacobians, residuals = system[:POSE_SIZE], system[POSE_SIZE]
    prior_chi2 = (covariance @ jacobians * jacobians).reshape(2 * POSE_SIZE, -1).sum(axis=0)
    prior_gradient, squares = prior_information @ (prior_pose - pose), np.square(residuals).reshape(2, -1)
    for scale in scales:
        weights = ROBUST_CHI2 / (ROBUST_CHI2 + scale * prior_chi2 + squares[0] + squares[1])
        moments = (jacobians * np.concatenate([weights, weights])) @ system.T
        information = prior_information + moments[:, :POSE_SIZE]
        step = np.linalg.solve(information, moments[:, POSE_SIZE] + prior_gradient)
        squares = np.square(residuals - step @ jacobians).reshape(2, -1)
    return pose + step, np.linalg.inv(information), squares[0] + squares[1]


def _select_expected_rows(
    candidates: Candidates, coordinates: np.ndarray, recent_ids: np.ndarray | Sequence[int], lens: Lens
) -> np.ndarray:
    """Return one row of `candidates`, at `coordinates` (N, 2), for each point that should have matched."""
    is_expected = candidates.points["observation_count"] >= EXPECTED_COUNT
    is_expected &= candidates.view_changes < EXPECTED_VIEW_CHANGE
    is_expected |= np.isin(candidates.point_ids, recent_ids)
    rows = np.flatnonzero(is_expected & (np.abs(coordinates) < lens.half_size).all(axis=1))
    return rows[np.unique(candidates.point_ids[rows], return_index=True)[1]]


def _select_pairs(candidates: Candidates, keypoints: Keypoints, pairs: _Pairs, config: MatchingConfig) -> np.ndarray:
    """Return the indices of the unambiguous pairs, so that no point and no keypoint is used twice."""
    view_rows, keypoint_rows, similarities = pairs
    point_ids = candidates.point_ids[view_rows]
    order = np.argsort(point_ids - similarities.astype(float) / 2)
    is_best = np.diff(point_ids[order], prepend=-1) != 0
    groups, best = np.cumsum(is_best) - 1, order[is_best]
    # One corner is often found at two pyramid levels, and is then no alternative to itself.
    positions = (keypoints.coordinates @ [1, 1j])[sorted_rows := keypoint_rows[order]]
    is_elsewhere = (
        np.abs(positions - positions[is_best][groups]) > SAME_CORNER_SIGMA_COUNT * keypoints.sigmas[sorted_rows]
    )
    is_as_close = config.max_distance_ratio**2 * (1 - similarities[order]) < 1 - similarities[best][groups]
    best = np.delete(best, groups[is_elsewhere & is_as_close])
    # Of several points for one keypoint, prefer the established one, so that duplicates of a point die out.
    points, rows = candidates.points, view_rows[best]
    is_anchor = points["is_fixed"][rows] & (points["covariance"][rows, 2, 2] < MAX_RANGED_INVERSE_RANGE_SIGMA**2)
    preferences = COUNT_PREFERENCE * np.log(points["observation_count"][rows]) + FIXED_PREFERENCE * is_anchor
    best = best[np.argsort(-similarities[best] - preferences)]
    return best[np.unique(keypoint_rows[best], return_index=True)[1]]
