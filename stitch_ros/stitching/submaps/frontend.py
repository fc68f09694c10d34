"""The stitcher's interface to the submaps: tracking, building and calibration behind one object."""

import numpy as np

from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.keypoints import Keypoints
from stitch_ros.stitching.backend.keyframe_selection import KeyframeSelector
from stitch_ros.stitching.frontend.localisation_state import LocalisationState
from stitch_ros.stitching.frontend.odometry import RelativePose
from stitch_ros.stitching.frontend.odometry_calibration import OdometryCalibrator
from stitch_ros.stitching.frontend.pose_filter import PoseFilter
from stitch_ros.stitching.localiser import Frame
from stitch_ros.stitching.mapping.scene_map import SceneMap
from stitch_ros.stitching.submaps.builder import SubmapBuilder
from stitch_ros.stitching.submaps.calibration import Calibration
from stitch_ros.stitching.submaps.config import SubmapConfig
from stitch_ros.stitching.submaps.hypothesis import Location
from stitch_ros.stitching.submaps.store import NO_POINTS
from stitch_ros.stitching.submaps.tracker import SubmapTracker

MIN_CALIBRATION_MOTION, MAX_CALIBRATION_STEP_COUNT = 0.5, 200  # Metres plus radians; frames.
MIN_ROTATION_KEYFRAME_COUNT = 8


class SubmapFrontend:
    """Uses keypoints to localise in, and to extend, the submaps of `scene_map`.

    `keyframes` adds submaps to the factor graph, and `odometry_calibrator` receives the motions that tracking measures.
    """

    def __init__(
        self,
        config: SubmapConfig,
        scene_map: SceneMap,
        keyframes: KeyframeSelector,
        odometry_calibrator: OdometryCalibrator,
    ) -> None:
        self._map, self._keyframes, self._odometry_calibrator = scene_map, keyframes, odometry_calibrator
        self.builder = SubmapBuilder(config, scene_map, keyframes)
        self.tracker = SubmapTracker(config, scene_map, self.builder.window)
        self.calibration: Calibration | None = None  # Of the latest frame's camera.
        self._odometry_steps: list[SE2] = []
        self._T_map_base: SE2 | None = None  # As tracked before `_odometry_steps`.

    @property
    def is_tracking(self) -> bool:
        """Whether the latest keypoints supported the pose."""
        return self.tracker.reference is not None

    def get_tracked_matches(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the latest keypoints that supported the pose, and their points in the map's frame."""
        if not (self.tracker.hypothesis and self.is_tracking):
            return np.zeros(0, int), NO_POINTS
        matches = self.tracker.hypothesis.matches
        return matches.keypoint_indices, self._map.submaps.read_points(matches.point_ids)

    def describe_coasting(self) -> str:
        """Return why the keypoints give no position, or an empty string if they do, or if there are none."""
        if not self._map.submaps.has_geometry and len(self.builder.window.keyframes) >= MIN_ROTATION_KEYFRAME_COUNT:
            return "rotation alone does not triangulate keypoints: drive forward"
        return self.tracker.reason

    def describe_conflict(self, state: LocalisationState) -> str:
        """Return why the keypoints contradict a pose in `state`, or an empty string if they do not."""
        if self.tracker.is_contradicted:
            return self.tracker.reason
        is_refuted = self.tracker.is_pose_refuted and not state.is_verified
        return "too few of the mapped keypoints are in view for this to be the mapped place" if is_refuted else ""

    def reset_track(self) -> None:
        """Discard everything that assumed the previous pose."""
        self.builder.end_run()
        self.builder.odometry.reset()
        self.tracker.reset_track()
        self._keyframes.set_reference_submap(None)
        self._T_map_base = None

    def update_calibration(self, frame: Frame) -> Calibration:
        """Return the calibration of the camera of `frame`."""
        if frame.calibration:
            self.builder.set_calibration(frame.calibration)
        self.calibration = self.builder.get_calibration(frame.camera.upright, frame.time_offset_s)
        return self.calibration

    def add_motion(self, frame: Frame, step: SE2, motion: RelativePose) -> None:
        """Add the base's odometry `step` up to `frame`, which is `motion` once it is calibrated."""
        self.builder.odometry.add_frame(frame.time_s, frame.require_odometry(), frame.time_offset_s, step, motion)
        if self._T_map_base and len(self._odometry_steps) < MAX_CALIBRATION_STEP_COUNT:
            self._odometry_steps.append(step)
        else:
            self._T_map_base = None

    def track(self, keypoints: Keypoints, pose_filter: PoseFilter) -> None:
        """Correct the pose of `pose_filter` with `keypoints`."""
        assert self.calibration
        self.tracker.track(keypoints, self.calibration, pose_filter)
        self._keyframes.set_reference_submap(self.tracker.reference, pose_filter.covariance)
        self._measure_motion(pose_filter, self.calibration.T_base_camera)

    def needs_search(self, state: LocalisationState) -> bool:
        """Return whether the latest keypoints leave a pose in `state` in doubt, so that the whole map is searched."""
        if not self._map.submaps.has_geometry:
            return False
        return self.tracker.has_mismatch if state.is_verified else not self.tracker.is_pose_supported

    def relocalise(self, keypoints: Keypoints, state: LocalisationState) -> Location:
        """Search the whole map for `keypoints`. The result would replace a pose in `state`."""
        assert self.calibration
        T_odom_camera = self.builder.odometry.T_odom_base @ self.calibration.T_base_camera
        has_pose = state.is_verified or state is LocalisationState.UNVERIFIED
        return self.tracker.relocalise(keypoints, self.calibration, T_odom_camera, has_pose)

    def is_place_confirmed(self, state: LocalisationState) -> bool:
        """Return whether the keypoints confirm a pose in `state`. One that was verified before needs less."""
        if state is LocalisationState.INTERRUPTED:
            return self.tracker.is_pose_supported
        return self.tracker.is_pose_confirmed

    def extend_map(self, time_s: float, keypoints: Keypoints, pose_filter: PoseFilter) -> bool:
        """Offer the tracked `keypoints` at `time_s` as a keyframe, and return whether they became one.

        The pose of `pose_filter` follows the adjustments of the map.
        """
        tracker, previous_pose, pose = self.tracker, pose_filter.pose, None
        if not (tracker.hypothesis and self.calibration):
            return False
        if not tracker.contradiction_count:
            matches = tracker.hypothesis.matches
            if not self.is_tracking:
                matches = matches.discard(np.array([*previous_pose, *self.calibration.tilt]))
            pose = self.builder.add_image(time_s, keypoints, matches, self.is_tracking)
        pose_filter.pose = (self.builder.advance_global_adjustment() or SE2()) @ (pose or previous_pose)
        if self._T_map_base:  # An adjustment is not motion.
            self._T_map_base = pose_filter.pose @ previous_pose.inverse() @ self._T_map_base
        return pose is not None

    def _measure_motion(self, pose_filter: PoseFilter, T_base_camera: SE2) -> None:
        """Give the odometry calibrator the motion since an earlier tracked image, once that is long enough."""
        steps = self._odometry_steps
        if not self.is_tracking or (
            self._T_map_base and sum(s.travel_distance for s in steps) < MIN_CALIBRATION_MOTION
        ):
            return
        T_map_base, covariance = pose_filter.compute_base_pose(T_base_camera)
        if self._T_map_base:
            rotation = T_map_base.rotation_matrix_3x3()
            motion = RelativePose(self._T_map_base.inverse() @ T_map_base, 2 * rotation.T @ covariance @ rotation)
            self._odometry_calibrator.add_motion_pair(steps, motion)
        self._T_map_base, self._odometry_steps = T_map_base, []
