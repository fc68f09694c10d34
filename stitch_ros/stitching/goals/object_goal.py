"""The goal of facing a mapped object from a free pose."""

import numpy as np
from scipy import ndimage

from stitch_ros.errors import InputError
from stitch_ros.geometry.grid import CELL_SIZE_M, OCCUPIED, UNKNOWN
from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.estimate import GoalFailure, ResolvedGoal
from stitch_ros.stitching.goals.context import GoalContext
from stitch_ros.stitching.mapping.landmarks import AZIMUTH_SECTOR_COUNT, Landmark

RANGE_FRACTIONS = (0.15, 0.3, 0.5, 0.75)  # Of the range from which the object can be recognised.
CLEARANCE_MARGIN_M = 0.15  # Beyond the robot's radius.
RAY_SAMPLE_COUNT = 60
# The costs of a candidate pose, as distances from the robot.
FULL_RANGE_COST_M, UNSEEN_AZIMUTH_COST_M, UNKNOWN_CELL_COST_M = 7.0, 3.0, 10.0


class ObjectGoal:
    """A pose from which the camera faces the landmark whose label or id is `label`."""

    def __init__(self, label: str) -> None:
        self._label = label
        self._landmark: Landmark | None = None
        self._T_object_camera: SE2 | None = None
        self._frames_since_match = np.inf

    def resolve(self, context: GoalContext) -> ResolvedGoal:
        """Return the base pose at the current frame of `context`, without its action. It follows a moved object."""
        landmarks = context.scene_map.landmarks
        if self._landmark is None or not landmarks.get_by_key(self._landmark.key):
            try:
                self._landmark, self._T_object_camera = landmarks.find(self._label), None
            except InputError as error:
                is_ambiguous = len(landmarks.get_by_class(self._label)) > 1
                return ResolvedGoal(
                    reason=str(error), failure=GoalFailure.AMBIGUOUS if is_ambiguous else GoalFailure.UNKNOWN_NAME
                )
        landmark, estimate = self._landmark, context.history.estimate
        if self._T_object_camera is None or not (estimate and estimate.has_pose):
            self._T_object_camera = find_facing_pose(context, landmark)
        if self._T_object_camera is None:
            return ResolvedGoal(reason=f"there is no free pose with a view of {self._label}")
        is_matched = any(match.landmark is landmark for match in context.matches)
        self._frames_since_match = 0 if is_matched else self._frames_since_match + 1
        in_view = self._frames_since_match < context.config.goal.in_view_expiry_frames
        T_map_base = landmark.pose @ self._T_object_camera @ context.T_base_camera.inverse()
        return ResolvedGoal(T_map_base, in_view=in_view, reason="" if in_view else f"{self._label} is not in view")


def find_facing_pose(context: GoalContext, landmark: Landmark) -> SE2 | None:
    """Return T_object_camera of a free pose with an unobstructed view of `landmark`, or None if there is none.

    It prefers poses on known floor, near the robot and the object, at azimuths from which the object has been seen.
    """
    grid = context.occupancy.render_local_grid(context.scene_map.landmarks, landmark.pose)
    is_unoccupied = np.pad(grid.cells != OCCUPIED, 1)
    clearances_m = CELL_SIZE_M * ndimage.distance_transform_edt(is_unoccupied)[1:-1, 1:-1]

    def get_indices(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        columns, rows = np.clip(np.round(grid.to_cells(points)).astype(int), 0, grid.size - 1).T
        return rows, columns

    (near_m, far_m), seen_sectors = (
        landmark.object_class.range_m,
        {item.azimuth_sector for item in landmark.view_bin_counts},
    )
    best_cost_m, best_pose = np.inf, None
    for fraction in RANGE_FRACTIONS:
        range_m = near_m + fraction * (min(far_m, context.config.occupancy.max_range_m) - near_m)
        ray = np.linspace([landmark.object_class.radius_m + 2 * CELL_SIZE_M, 0.0], [range_m, 0.0], RAY_SAMPLE_COUNT)
        for sector in range(AZIMUTH_SECTOR_COUNT):
            rotation = SE2(yaw=2 * np.pi * (sector + 0.5) / AZIMUTH_SECTOR_COUNT)
            T_object_camera = rotation @ SE2(range_m, 0.0, np.pi)
            T_map_base = landmark.pose @ T_object_camera @ context.T_base_camera.inverse()
            cell = get_indices(T_map_base.position)
            cost_m = T_map_base.distance_to(context.T_map_base) + fraction * FULL_RANGE_COST_M
            cost_m += UNSEEN_AZIMUTH_COST_M * (sector not in seen_sectors) + UNKNOWN_CELL_COST_M * (
                grid.cells[cell] == UNKNOWN
            )
            if (
                cost_m < best_cost_m
                and clearances_m[cell] > context.config.radius_m + CLEARANCE_MARGIN_M
                and (grid.cells[get_indices((landmark.pose @ rotation).apply(ray))] != OCCUPIED).all()
            ):
                best_cost_m, best_pose = cost_m, T_object_camera
    return best_pose
