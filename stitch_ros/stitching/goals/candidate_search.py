"""Decides between the poses that fit a goal image about equally well, by the live view from each of them."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from stitch_ros.geometry.grid import OCCUPIED, UNKNOWN, Grid
from stitch_ros.geometry.se2 import SE2
from stitch_ros.stitching.goals.config import CandidateConfig

MAX_ARRIVAL_M, MAX_ARRIVAL_RAD = 0.04, 0.04
MAX_LATERAL_M = 0.3
SCORED_VIEW_COUNT = 3  # Fewer than arrive before the planner ends a docking that is not verified.
SAME_POSE_M, SAME_POSE_RAD = 0.08, 0.1
# Beyond the robot's radius: a candidate with less clearance is obstructed, and its substitute has the second.
OBSTRUCTION_MARGIN_M, SUBSTITUTE_MARGIN_M = 0.12, 0.32


class CandidateSearch:
    """Visits the base `poses` in order. A *score* is the matched fraction of the goal image above the horizon.

    A floor's pattern repeats, so it does not count. A good score rules out the nearby candidates, whose views are
    shifted. It does not rule out a distant one, which may be a copy, so that is visited too.
    """

    def __init__(self, config: CandidateConfig, poses: Sequence[SE2]) -> None:
        self._config, self._poses = config, list(poses)
        self._visits: list[tuple[SE2, float]] = []  # Each visited pose and its score.
        self._view_scores: list[float] = []
        self._select_pose()

    @property
    def has_match(self) -> bool:
        """Whether the view from a visited pose matches the image."""
        return any(score >= self._config.min_score for _, score in self._visits)

    def add_view(self, T_goal_base: SE2, score: float) -> bool:
        """Record the `score` of a live image taken at `T_goal_base` from `pose`. Return whether that ends the visit."""
        x, y, yaw = T_goal_base
        if self.pose is None or self.is_decided or abs(x) > MAX_ARRIVAL_M or abs(yaw) > MAX_ARRIVAL_RAD:
            return False
        if abs(y) < MAX_LATERAL_M:  # A view from beside the pose suggests another candidate.
            self._view_scores.append(score * (abs(y) < MAX_ARRIVAL_M))
        if len(self._view_scores) < SCORED_VIEW_COUNT:
            return False
        self._visits.append((self.pose, max(self._view_scores)))
        self._select_pose()
        return True

    def add_poses(self, poses: Sequence[SE2]) -> None:
        """Visit `poses` before the remaining candidates."""
        self._poses[:0] = poses
        self._select_pose()

    def replace_pose(self, substitute: SE2 | None) -> None:
        """Visit `substitute`, unless that is None, instead of the current `pose`."""
        self._poses = [pose for pose in self._poses if pose is not self.pose]
        self.add_poses([substitute] if substitute else [])

    def _select_pose(self) -> None:
        """Set `pose`, which is None if no single candidate matches, and `is_decided`, which is whether it is final."""
        config, visits, self._view_scores = self._config, self._visits, []
        matches = sorted((visit for visit in visits if visit[1] >= config.min_score), key=lambda visit: -visit[1])
        remaining = [
            pose
            for pose in self._poses
            if not any(pose.is_near(visited, SAME_POSE_M, SAME_POSE_RAD) for visited, _ in visits)
            and all(pose.distance_to(match) > config.min_copy_distance_m for match, _ in matches)
        ]
        # A match is not unique while a candidate that may be its copy has not been visited.
        is_unique = bool(matches) and not remaining
        is_unique &= len(matches) < 2 or matches[0][1] >= config.min_score_ratio * matches[1][1]
        self.is_decided = not remaining or len(visits) >= config.max_visit_count
        self.pose: SE2 | None = matches[0][0] if is_unique else None if self.is_decided else remaining[0]


def find_unobstructed_pose(grid: Grid, pose: SE2, radius_m: float) -> SE2 | None:
    """Return `pose` if a base of `radius_m` fits there in `grid`, else the nearest free pose with its yaw, or None."""
    obstacles = KDTree(grid.to_points(np.argwhere(grid.cells == OCCUPIED)[:, ::-1]))
    if obstacles.query(pose.position)[0] > radius_m + OBSTRUCTION_MARGIN_M:
        return pose
    points = grid.to_points(np.argwhere((grid.cells != OCCUPIED) & (grid.cells != UNKNOWN))[:, ::-1])
    points = points[obstacles.query(points)[0] > radius_m + SUBSTITUTE_MARGIN_M]
    if not len(points):
        return None
    x, y = points[np.linalg.norm(points - pose.position, axis=1).argmin()].tolist()
    return SE2(x, y, pose.yaw)
