"""The interface between the frame pipeline and a localisation method."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from stitch_ros.errors import InputError
from stitch_ros.geometry.camera import Camera
from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.estimate import Estimate, ResolvedGoal
from stitch_ros.interfaces.keypoints import Keypoints
from stitch_ros.interfaces.laser_scan import LaserScan
from stitch_ros.interfaces.sighting import ObjectClass, Sighting
from stitch_ros.stitching.frontend.odometry import OdometryError
from stitch_ros.stitching.goal import Goal
from stitch_ros.stitching.mapping.landmarks import Landmarks, Match
from stitch_ros.stitching.mapping.occupancy_map import MAX_COORDINATE_M, OccupancyMap
from stitch_ros.stitching.stitches import Stitches
from stitch_ros.stitching.submaps.calibration import Calibration

UNKNOWN_POSE_COVARIANCE = np.diag([1e4, 1e4, np.pi**2])


@dataclass(frozen=True, eq=False)
class Frame:
    """The inputs for one camera image."""

    time_s: float
    T_odom_base: SE2 | None  # Odometry at `time_s`, or None if there is none.
    sightings: Sequence[Sighting]
    camera: Camera
    sees_all: bool = True  # Every object has a segment. Without masks, an untrained one may occlude a landmark.
    odometry_error: str = ""  # Why `T_odom_base` is None.
    # Odometry at the previous frame's time, if a new clock offset has changed it. That change is not motion.
    T_odom_previous: SE2 | None = None
    keypoints: Keypoints | None = None  # None if they were not extracted from this image.
    time_offset_s: float = 0.0  # `T_odom_base` was looked up this much before `time_s`.
    scan: LaserScan | None = None  # Relative to the base at `T_odom_base`.
    calibration: Calibration | None = None  # If given, it replaces the localiser's own estimate.

    def require_odometry(self) -> SE2:
        """Return `T_odom_base`. Raises OdometryError if it is missing or not finite."""
        if self.T_odom_base is None or not np.isfinite(tuple(self.T_odom_base)).all():
            raise OdometryError(self.odometry_error or "no odometry")
        return self.T_odom_base


@dataclass(frozen=True, eq=False)
class FrameResult:
    """The outputs for one camera image."""

    estimate: Estimate
    matches: Sequence[Match] = ()
    events: tuple[str, ...] = ()  # Log lines about changes of the map or the pose.
    warnings: tuple[str, ...] = ()  # Log lines about problems.
    room: str = ""  # The result of `MapSelector`; empty with other localisers.
    odometry_error: str = ""  # Why the pipeline found no odometry for the frame.
    calibration: Calibration | None = None  # Of the frame's camera; None with a method that estimates none.
    tracked_keypoints: np.ndarray | None = None  # Indices of the frame's keypoints that support the pose.


class Localiser(Protocol):
    """A method that estimates a pose and a map: `Stitcher`, `MapSelector` or `PaperStitcher`."""

    @property
    def has_metric_sightings(self) -> bool:
        """Whether the method's sightings give object positions, from which a clock offset can be estimated."""

    @property
    def landmarks(self) -> Landmarks:
        """The current map's landmarks."""

    @property
    def occupancy(self) -> OccupancyMap:
        """The obstacles for the planner."""

    @property
    def stitches(self) -> Stitches:
        """R, P and the camera pose at the latest frame."""

    def set_object_classes(self, object_classes: Iterable[ObjectClass]) -> None:
        """Declare the `object_classes` that the encoder recognises."""

    def set_initial_pose(self, T_map_base: SE2, covariance: np.ndarray) -> None:
        """Continue from `T_map_base`, with `covariance` (3, 3) over x, y and yaw."""

    def process_frame(self, frame: Frame) -> FrameResult:
        """Update the pose and the map with `frame`."""

    def resolve(self, goal: Goal) -> ResolvedGoal:
        """Return the base pose from which `goal`'s image was taken, or the reason why it is unknown."""


def validate_initial_pose(T_map_base: SE2) -> None:
    """Raise InputError unless `T_map_base` is finite and within the coordinates that a map can store."""
    if not (np.abs(tuple(T_map_base)) < MAX_COORDINATE_M).all():
        raise InputError(f"the initial pose must be finite and within {MAX_COORDINATE_M:g} m of the map's origin")
