"""Measures the base's motion from two sightings of the same object, to calibrate odometry.

The measurement uses neither the map nor the pose filter's gate, so it also works while a wrong calibration makes the
filter reject its sightings.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stitch_ros.geometry.se2 import SE2
from stitch_ros.geometry.viewpoint import Viewpoint
from stitch_ros.interfaces.sighting import Sighting
from stitch_ros.stitching.frontend.odometry import RelativePose
from stitch_ros.stitching.frontend.odometry_calibration import OdometryCalibrationConfig, OdometryCalibrator

MAX_STEP_COUNT = 2000  # Bounds the memory while a stationary base reports jitter.
_UNOBSERVED_SIGMA = 10.0  # In metres and radians, for the rotation about a single position-only object.


class _ReferenceFrame(NamedTuple):
    step_index: int
    travel_distance: float
    sightings: Sequence[Sighting]


class SightingMotionTracker:
    """Splits the trajectory into disjoint motions between sightings of one class, and gives each to `calibrator`."""

    def __init__(self, calibrator: OdometryCalibrator, config: OdometryCalibrationConfig) -> None:
        self._calibrator, self._config = calibrator, config
        self.reset_motion()

    def reset_motion(self) -> None:
        """Discard the current motion, for example because odometry or the camera's mount is discontinuous."""
        self._steps: list[SE2] = []
        self._travel_distance = 0.0
        self._references: dict[str | None, _ReferenceFrame] = {}  # The first frame of this motion with each class.

    def add_step(self, step: SE2) -> None:
        """Append the base's uncorrected odometry `step` to the current motion."""
        if self._references and step.travel_distance:
            self._steps.append(step)
            self._travel_distance += step.travel_distance
        if self._travel_distance > self._config.max_motion_distance or len(self._steps) > MAX_STEP_COUNT:
            self.reset_motion()

    def add_sightings(self, sightings: Sequence[Sighting], T_base_camera: SE2) -> None:
        """Add the trusted `sightings` that a camera mounted at `T_base_camera` made after the latest step."""
        references = [self._references[sighting.kind] for sighting in sightings if sighting.kind in self._references]
        start = min(references, key=lambda reference: reference.step_index, default=None)
        if start and self._travel_distance - start.travel_distance >= self._config.min_motion_distance:
            steps = self._steps[start.step_index :]
            measured = measure_motion(start.sightings, sightings, self._calibrator.predict_motion(steps), T_base_camera)
            self._calibrator.add_motion_pair(steps, measured)
            self.reset_motion()
        for sighting in sightings:
            self._references.setdefault(
                sighting.kind, _ReferenceFrame(len(self._steps), self._travel_distance, sightings)
            )


def measure_motion(
    start_sightings: Sequence[Sighting], end_sightings: Sequence[Sighting], predicted_motion: SE2, T_base_camera: SE2
) -> RelativePose:
    """Return the base's motion between two frames, from the objects in both `start_sightings` and `end_sightings`.

    `predicted_motion` is the linearisation point, and decides between objects of one class. `T_base_camera` is the
    camera's mount.
    """
    T_start_end = T_base_camera.inverse() @ predicted_motion @ T_base_camera
    predictions = [(start, Viewpoint.from_pose(start.viewpoint.to_pose() @ T_start_end)) for start in start_sightings]
    information, gradient = np.eye(3) / _UNOBSERVED_SIGMA**2, np.zeros(3)
    for end in end_sightings:
        if not (candidates := [pair for pair in predictions if pair[0].kind == end.kind]):
            continue
        distances = [np.linalg.norm(end.viewpoint.compute_residual(viewpoint, 0)) for _, viewpoint in candidates]
        start, predicted = candidates[int(np.argmin(distances))]
        size, end_jacobian = min(start.dimension_count, end.dimension_count), predicted.compute_camera_jacobian()
        start_jacobian = (
            end_jacobian @ T_start_end.inverse().adjoint() @ np.linalg.inv(start.viewpoint.compute_camera_jacobian())
        )
        covariance = (end.covariance + start_jacobian @ start.covariance @ start_jacobian.T)[:size, :size]
        H = (end_jacobian @ T_base_camera.inverse().adjoint())[:size]
        weighted_H = np.linalg.solve(covariance, H).T
        information += weighted_H @ H
        gradient += weighted_H @ end.viewpoint.compute_residual(predicted, end.symmetry)[:size]
    covariance = np.linalg.inv(information)
    return RelativePose(predicted_motion @ SE2(*covariance @ gradient), covariance)
