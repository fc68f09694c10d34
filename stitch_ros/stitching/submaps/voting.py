"""Camera poses from one image and no prior: matched points vote for poses, and votes that agree bind.

The camera's height and tilt are known, so the slope of the ray to a map point gives the range to it. One match then
leaves a single unknown, the direction from which the point is seen, and it votes along that arc. The slope of a distant
point gives only a rough range, so those vote again in large bins, within which their bearings find the pose.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stitch_ros.geometry.se2 import SE2, wrap_angle
from stitch_ros.interfaces.keypoints import Keypoints, normalise_descriptors
from stitch_ros.stitching.submaps.config import VotingConfig
from stitch_ros.stitching.submaps.projection import Lens, compute_directions, compute_positions
from stitch_ros.stitching.submaps.store import Submap, SubmapStore, concatenate_views

YAW_BIN_COUNT = 180
ARC_HALF_BIN_COUNT = 14
MIN_SLOPE = 0.03  # Nearer to the horizon, a slope gives no range.
MAX_RANGE_RATIO = 2.5
SIMILARITY_BATCH_SIZE = 16_384
MIN_DISTANT_RANGE_M, DISTANT_BIN_SIZE_M = 3.0, 1.4
SEARCH_OFFSETS_M = np.linspace(-1.2, 1.2, 13)  # Around the centre of such a bin.
MAX_SEARCH_YAW_RAD, SEARCH_YAW_STEP_RAD = 0.25, 0.012
SLOPE_TOLERANCE, RELATIVE_SLOPE_TOLERANCE = 0.005, 0.05
MIN_VOTE_COUNT, MIN_VOTE_FRACTION = 3, 0.25


@dataclass(frozen=True, eq=False)
class VotingIndex:
    """The views of points, in the map's frame. A point without a range is where the bundle adjustment guesses it."""

    descriptors: np.ndarray  # (V, DESCRIPTOR_SIZE), unit float32.
    positions: np.ndarray  # (V, 3)
    azimuths: np.ndarray  # (V,): of the ray from the camera that took the view.
    ranges_m: np.ndarray  # (V,): horizontal, along that ray.

    @staticmethod
    def from_submaps(store: SubmapStore, submaps: Sequence[Submap]) -> "VotingIndex":
        """Index the views of `submaps`, which belong to `store`."""
        views = concatenate_views((submap.pose, submap.views) for submap in submaps)
        points = store.read_points(views["point"])
        positions = compute_positions(points["mean"], points["origin"])
        ranges_m = np.hypot(*(positions[:, :2] - views["position"]).T)
        return VotingIndex(normalise_descriptors(views["descriptor"]), positions, views["azimuth"], ranges_m)


class _Voters(NamedTuple):
    """Pairs of a keypoint and a similar view, one row each."""

    keypoint_rows: np.ndarray
    bearings: np.ndarray  # Of the keypoint.
    slopes: np.ndarray
    positions: np.ndarray  # Of the point in the map, as a complex number.
    heights_m: np.ndarray  # Of the point above the camera.
    azimuths: np.ndarray  # Of the view.
    ranges_m: np.ndarray  # From the keypoint's slope, or else that of the view.

    def select(self, mask: np.ndarray) -> "_Voters":
        return _Voters(*(values[mask] for values in self))


def vote_for_poses(
    index: VotingIndex, keypoints: Keypoints, tilt: np.ndarray, lens: Lens, config: VotingConfig
) -> list[SE2]:
    """Return the distinct values of T_map_camera with the most votes from `keypoints`."""
    if not (len(keypoints) and len(index.positions)):
        return []
    voters = _find_voters(index, keypoints, tilt, lens, config)
    poses = _find_peaks(
        voters.select(np.abs(voters.slopes) > MIN_SLOPE), config.bin_size_m, config.max_hypothesis_count
    )
    distant = voters.select(voters.ranges_m > MIN_DISTANT_RANGE_M)
    peaks = _find_peaks(distant, DISTANT_BIN_SIZE_M, 2 * config.max_distant_hypothesis_count)
    results = sorted((_search_bin(distant, peak) for peak in peaks), key=lambda result: -result[0])
    counts_and_poses = [result for result in results if result[0] >= max(2 * MIN_VOTE_COUNT, results[0][0] / 2)]
    for _, pose in counts_and_poses[: config.max_distant_hypothesis_count]:
        if not any(pose.is_near(other, config.bin_size_m, 0.05) for other in poses):
            poses.append(pose)
    return poses


def _find_voters(
    index: VotingIndex, keypoints: Keypoints, tilt: np.ndarray, lens: Lens, config: VotingConfig
) -> _Voters:
    """Pair each of `keypoints` with its most similar views in `index` that are at a plausible range."""
    bearings, slopes = compute_directions(keypoints.coordinates, np.array([0, 0, 0, *tilt]), lens)
    queries, found = normalise_descriptors(keypoints.descriptors), []
    for start in range(0, len(index.descriptors), SIMILARITY_BATCH_SIZE):
        similarities = index.descriptors[start : start + SIMILARITY_BATCH_SIZE] @ queries.T
        flat = np.flatnonzero(similarities > config.min_similarity)
        found.append((start + flat // len(queries), flat % len(queries), similarities.ravel()[flat]))
    view_rows, rows, similarities = map(np.concatenate, zip(*found, strict=True))
    heights_m, view_ranges_m, slopes = (
        index.positions[view_rows, 2] - lens.height_m,
        index.ranges_m[view_rows],
        slopes[rows],
    )
    is_level = (np.abs(slopes) <= MIN_SLOPE) & (np.abs(heights_m / view_ranges_m - slopes) < MIN_SLOPE / 2)
    ranges_m = np.where(is_level, view_ranges_m, heights_m / (slopes + 1e-12))
    order = np.flatnonzero((ranges_m > view_ranges_m / MAX_RANGE_RATIO) & (ranges_m < view_ranges_m * MAX_RANGE_RATIO))
    order = order[np.argsort(rows[order] - similarities[order].astype(float) / 2)]
    order = order[np.arange(len(order)) - np.searchsorted(rows[order], rows[order]) < config.max_views_per_keypoint]
    rows, view_rows = rows[order], view_rows[order]
    positions = index.positions[view_rows, 0] + 1j * index.positions[view_rows, 1]
    return _Voters(
        rows, bearings[rows], slopes[order], positions, heights_m[order], index.azimuths[view_rows], ranges_m[order]
    )


def _find_peaks(voters: _Voters, bin_size_m: float, max_count: int) -> list[SE2]:
    """Return the centres of up to `max_count` distinct bins of side `bin_size_m` with most `voters`, the best first."""
    yaw_step = 2 * np.pi / YAW_BIN_COUNT
    yaw_bins = np.round((voters.azimuths - voters.bearings) / yaw_step).astype(int)[:, None]
    yaw_bins = (yaw_bins + np.arange(-ARC_HALF_BIN_COUNT, ARC_HALF_BIN_COUNT + 1)) % YAW_BIN_COUNT
    rotations = np.exp(1j * yaw_step * np.arange(YAW_BIN_COUNT))[yaw_bins]
    positions = voters.positions[:, None] - (voters.ranges_m * np.exp(1j * voters.bearings))[:, None] * rotations

    votes, counts = [], []
    for shift in (0.0, 0.5):  # Two staggered grids, so that a cluster of votes is whole in at least one.
        column, row = (
            np.floor(v / bin_size_m + shift).astype(np.int64) + 2**15 for v in (positions.real, positions.imag)
        )
        bins, bin_counts = _count_votes((column << 16 | row) << 8 | yaw_bins, voters.keypoint_rows[:, None])
        top = np.argsort(-bin_counts)[: 20 * max_count]
        centres_m = (np.column_stack([bins[top] >> 24, bins[top] >> 8 & 0xFFFF]) - 2**15 + 0.5 - shift) * bin_size_m
        votes.append(np.column_stack([centres_m, wrap_angle(yaw_step * (bins[top] & 0xFF))]))
        counts.append(bin_counts[top])
    all_votes, all_counts, poses = np.concatenate(votes), np.concatenate(counts), list[SE2]()
    min_count = max(MIN_VOTE_COUNT, MIN_VOTE_FRACTION * all_counts.max(initial=0))
    for vote_index in np.argsort(-all_counts):
        if len(poses) == max_count or all_counts[vote_index] < min_count:
            break
        pose = SE2(*all_votes[vote_index].tolist())
        if not any(pose.is_near(other, 0.9 * bin_size_m, 0.15) for other in poses):
            poses.append(pose)
    return poses


def _search_bin(voters: _Voters, centre: SE2) -> tuple[int, SE2]:
    """Return the most keypoints of `voters` whose bearing and slope fit one pose near `centre`, and that pose."""
    rays = (voters.positions - complex(centre.x, centre.y)) * np.exp(-1j * (centre.yaw + voters.bearings))
    is_near = (np.abs(np.angle(rays)) < MAX_SEARCH_YAW_RAD) & (np.abs(np.abs(rays) / voters.ranges_m - 1) < 0.5)
    voters = voters.select(is_near)
    grid = (complex(centre.x, centre.y) + SEARCH_OFFSETS_M + 1j * SEARCH_OFFSETS_M[:, None]).ravel()
    rays = (voters.positions - grid[:, None]) * np.exp(-1j * (centre.yaw + voters.bearings))
    tolerances = SLOPE_TOLERANCE + RELATIVE_SLOPE_TOLERANCE * np.abs(voters.slopes)
    cells, rows = np.nonzero(np.abs(voters.heights_m / np.abs(rays) - voters.slopes) < tolerances)
    yaw_bins = np.floor(np.angle(rays[cells, rows]) / SEARCH_YAW_STEP_RAD).astype(int) + 2**9
    # Each vote counts for both ends of its step, so that a cluster of votes is whole in at least one.
    bins, counts = _count_votes((cells << 10 | yaw_bins) + np.array([[0], [1]]), voters.keypoint_rows[rows])
    if not len(bins):
        return 0, centre
    cell, yaw_bin = divmod(int(bins[counts.argmax()]), 2**10)
    return int(counts.max()), SE2(grid[cell].real, grid[cell].imag, centre.yaw + (yaw_bin - 2**9) * SEARCH_YAW_STEP_RAD)


def _count_votes(bins: np.ndarray, keypoint_rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct `bins`, and how many distinct `keypoint_rows`, which broadcast with them, vote for each."""
    ballots = np.sort(bins << 16 | keypoint_rows, axis=None)
    return np.unique_counts(ballots[np.diff(ballots, prepend=-1) != 0] >> 16)
