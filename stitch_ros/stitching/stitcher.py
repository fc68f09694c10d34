"""The localiser: estimates a pose and a map from sightings, keypoints and odometry."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from stitch_ros.geometry.camera import Camera
from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.estimate import Estimate, EstimateState, ResolvedGoal
from stitch_ros.interfaces.keypoints import Keypoints
from stitch_ros.interfaces.sighting import ObjectClass, Sighting, SightingStatus
from stitch_ros.stitching.config import StitcherConfig
from stitch_ros.stitching.frontend.data_association import AssociationResult, DataAssociator
from stitch_ros.stitching.frontend.gating import MahalanobisGate
from stitch_ros.stitching.frontend.localisation_state import LocalisationEvent, LocalisationState, get_next_state
from stitch_ros.stitching.frontend.odometry import OdometryError, OdometryReader, RelativePose
from stitch_ros.stitching.frontend.odometry_calibration import OdometryCalibrator
from stitch_ros.stitching.frontend.place_verification import PlaceVerifier
from stitch_ros.stitching.frontend.pose_filter import PoseFilter
from stitch_ros.stitching.frontend.relocalisation import find_pose_hypotheses, is_same_pose, refine_pose
from stitch_ros.stitching.frontend.sighting_motion import SightingMotionTracker
from stitch_ros.stitching.goal import Goal
from stitch_ros.stitching.goals.context import GoalContext, ViewHistory
from stitch_ros.stitching.localiser import UNKNOWN_POSE_COVARIANCE, Frame, FrameResult, validate_initial_pose
from stitch_ros.stitching.mapping.landmarks import Landmark, Landmarks, Match
from stitch_ros.stitching.mapping.map_updater import MapUpdater
from stitch_ros.stitching.mapping.obstacle_mapper import ObstacleMapper
from stitch_ros.stitching.mapping.occupancy_map import OccupancyMap
from stitch_ros.stitching.mapping.scene_map import SceneMap
from stitch_ros.stitching.pose_report import PoseReporter
from stitch_ros.stitching.stitches import Stitches
from stitch_ros.stitching.submaps.frontend import SubmapFrontend
from stitch_ros.stitching.submaps.store import NO_POINTS

RELOCALISED_COVARIANCE = np.diag([0.03, 0.03, 0.01]) ** 2
CONFIRMATION_EVENT = "confirmed that this is the mapped place"


class Stitcher:
    """A `Localiser` for objects of the classes `kinds`. A new map's frame is the base pose at which it was started."""

    has_metric_sightings = True

    # The state of one pose track, which `_restart_tracking` replaces.
    matches: list[Match]  # Of the latest frame.
    _filter: PoseFilter
    _associator: DataAssociator
    _verifier: PlaceVerifier
    _initial_landmark: Landmark | None  # The one object that gave the first pose.

    def __init__(self, kinds: Iterable[ObjectClass] = (), config: StitcherConfig | None = None) -> None:
        self.config = config or StitcherConfig()
        self.frozen = False  # Set by the user: no landmark is added, moved or removed.
        self._gate = MahalanobisGate(self.config.gate)
        self._odometry = OdometryReader(self.config)
        self.odometry_calibrator = OdometryCalibrator(self.config, self.config.odometry_calibration)
        self._sighting_motion = SightingMotionTracker(self.odometry_calibrator, self.config.odometry_calibration)
        self._was_odometry_missing = False
        self.T_base_camera = SE2()  # Until the first frame supplies the mount.
        self._state, self._lost_reason = LocalisationState.UNLOCALISED, ""
        self._is_ambiguous = False  # The robot is lost between several poses that fit.
        self._events: list[str] = []
        self._obstacles, self._history = ObstacleMapper(self.config), ViewHistory()
        self.map = SceneMap.create_empty()
        self.set_object_classes(kinds)
        self.set_map(self.map)

    @property
    def state(self) -> LocalisationState:
        """How far the pose can be trusted."""
        return self._state

    @property
    def landmarks(self) -> Landmarks:
        """The current map's landmarks."""
        return self.map.landmarks

    @property
    def occupancy(self) -> OccupancyMap:
        """The obstacles for the planner, including those observed before the place is confirmed."""
        return self._updater.occupancy

    @property
    def stitches(self) -> Stitches:
        """R, P and the camera pose at the latest frame."""
        T_odom_camera = self._odometry.T_odom_base @ self.T_base_camera
        return Stitches(self._filter.pose @ T_odom_camera.inverse(), self._filter.pose)

    @property
    def is_candidate_map(self) -> bool:
        """Whether the map came from `set_candidate_map` and has not been accepted."""
        return self._is_candidate_map

    @property
    def is_place_confirmed(self) -> bool:
        """Whether independent evidence shows that the robot is in the mapped place."""
        return self._state.is_verified and not self._is_candidate_map

    @property
    def is_map_writable(self) -> bool:
        """Whether observations may add, move and remove landmarks."""
        return self.is_place_confirmed and not self.frozen

    def set_object_classes(self, object_classes: Iterable[ObjectClass]) -> None:
        """Declare the `object_classes` that the encoder recognises."""
        self.landmarks.set_object_classes(object_classes)

    def set_map(self, scene_map: SceneMap) -> None:
        """Use `scene_map`. An empty one starts at the current pose; in any other, the robot must relocalise."""
        scene_map.landmarks.set_object_classes(self.landmarks.object_classes.values())
        self.map, self._is_candidate_map = scene_map, False
        self._updater = MapUpdater(self.config, scene_map)
        self.submaps = SubmapFrontend(self.config.submaps, scene_map, self._updater.keyframes, self.odometry_calibrator)
        self._reporter = PoseReporter(self.config, scene_map, self.submaps)
        self._is_new_map = scene_map.is_empty
        self._restart_tracking(self.T_base_camera)
        if scene_map.is_empty:
            self._handle_event(LocalisationEvent.PLACE_CONFIRMED)
        else:
            self._handle_event(LocalisationEvent.MAP_LOADED, "no mapped object or place has been recognised yet")

    def set_candidate_map(self, scene_map: SceneMap, T_map_camera: SE2, covariance: np.ndarray) -> None:
        """Track in `scene_map` from `T_map_camera` with `covariance` (3, 3), read-only until `accept_candidate_map`."""
        self.set_map(scene_map)
        self._is_candidate_map = True
        self._restart_tracking(T_map_camera, covariance)
        self._handle_event(LocalisationEvent.PLACE_CONFIRMED)

    def accept_candidate_map(self) -> None:
        """Allow the map of `set_candidate_map` to be modified."""
        self._is_candidate_map = False

    def set_initial_pose(self, T_map_base: SE2, covariance: np.ndarray) -> None:
        """Continue from `T_map_base`, with `covariance` (3, 3), unless sightings contradict it.

        An empty map is restarted in the frame in which that pose is exact.
        """
        validate_initial_pose(T_map_base)
        if self.map.is_empty:
            self.set_map(SceneMap.create_empty())
            self._restart_tracking(T_map_base @ self.T_base_camera)
        else:
            self._restart_tracking(T_map_base @ self.T_base_camera, covariance, is_user_pose=True)
            self._handle_event(LocalisationEvent.POSE_INITIALISED)

    def remove_landmark(self, label: str) -> None:
        """Remove the landmark whose label or id is `label`. Raises InputError if there is none."""
        self.landmarks.remove(self.landmarks.find(label))
        self.map.revision += 1

    def resolve(self, goal: Goal) -> ResolvedGoal:
        """Return the base pose from which `goal`'s image was taken, or the reason why it is unknown."""
        resolved = goal.resolve(self.get_goal_context())
        if resolved.in_view and resolved.needs_staging:  # Furniture may hide the map, and still match the goal image.
            self.submaps.tracker.contradiction_count = 0
        return resolved

    def get_goal_context(self) -> GoalContext:
        """Return the state at the latest frame, for the functions of `goals.commands`."""
        return GoalContext(
            self.config,
            self.map,
            self.occupancy,
            self.stitches,
            self.matches,
            self._history,
            self.T_base_camera,
            self.submaps.calibration,
            self.is_place_confirmed,
            self.frozen,
        )

    def update(
        self,
        time_s: float,
        T_odom_base: SE2 | None,
        sightings: Sequence[Sighting],
        camera: Camera,
        sees_all: bool = True,
        keypoints: Keypoints | None = None,
    ) -> Estimate:
        """Process the `sightings` and `keypoints` that `camera` made at `time_s`, and return the estimate.

        `T_odom_base` is the odometry at that time, or None. `sees_all` must be False if the image had no mask.
        """
        return self.process_frame(Frame(time_s, T_odom_base, sightings, camera, sees_all, keypoints=keypoints)).estimate

    def process_frame(self, frame: Frame) -> FrameResult:
        """Predict, associate, relocalise, verify and map with `frame`."""
        self._events, warnings = [], []
        self._update_calibration(frame)
        if self._predict_pose(frame):
            if frame.keypoints is not None:
                self._localise_in_submaps(frame.keypoints)
            usable = self.landmarks.select_usable_sightings(frame.sightings)
            self._sighting_motion.add_sightings(usable, self.T_base_camera)
            self.matches = self._associator.match_sightings(usable) if self._state.has_pose else []
            self._relocalise(usable)
        if self._state.has_pose:
            frame = replace(frame, sightings=[self._flag_outlier(sighting) for sighting in frame.sightings])
            new_objects = self._verify_pose(frame).new_objects
            if not self._state.is_lost:
                self._update_landmarks(frame, new_objects)
                self._update_submaps(frame)
                warnings = self._updater.integrate_view(frame, self._filter, self.matches, self.is_place_confirmed)
        self._reporter.set_matches(self.matches, self._filter.pose)
        self._obstacles.update_sensor(frame)
        estimate = self.get_estimate(frame.time_s)
        indices, points = (None, NO_POINTS) if frame.keypoints is None else self.submaps.get_tracked_matches()
        self._obstacles.add_frame(frame, estimate, self.occupancy, self.submaps.calibration, points)
        self._history.add_frame(estimate, frame.T_odom_base, frame.keypoints)
        return FrameResult(
            estimate,
            self.matches,
            tuple(self._events),
            tuple(warnings),
            calibration=self.submaps.calibration,
            tracked_keypoints=indices,
        )

    def finish_mapping(self) -> None:
        """Adjust the keyframes that no global solve has covered yet. Call this before saving a completed map."""
        self._filter.pose = (self.submaps.builder.finish() or SE2()) @ self._filter.pose

    def get_estimate(self, time_s: float) -> Estimate:
        """Return the current estimate, stamped `time_s`."""
        pose, covariance = self._filter.compute_base_pose(self.T_base_camera)
        covariance += self._reporter.compute_map_covariance(pose)
        frame_covariance = np.zeros((3, 3))
        if self._state.is_lost:
            state = EstimateState.AMBIGUOUS if self._is_ambiguous else EstimateState.LOST
            reason, covariance, source = self._lost_reason, UNKNOWN_POSE_COVARIANCE, None
        else:
            is_map_growing = time_s - self._keyframe_time_s < self.config.association.track_expiry_s
            (state, reason), source = self._reporter.select_state(covariance, is_map_growing), self._reporter.source
            landmark = None if self._state.is_verified or self.submaps.is_tracking else self._initial_landmark
            frame_covariance = self._reporter.compute_frame_covariance(pose, landmark)
        return Estimate(
            time_s,
            pose,
            covariance + frame_covariance,
            state,
            reason,
            source.id if source else -1,
            self.map.id,
            pose @ self._odometry.T_odom_base.inverse(),
            self._obstacles.sensor,
            float(np.sqrt(np.trace(frame_covariance[:2, :2]))),
        )

    def _handle_event(self, event: LocalisationEvent, lost_reason: str = "") -> None:
        self._state, self._lost_reason = get_next_state(self._state, event), lost_reason
        self._is_ambiguous &= self._state.is_lost and event is not LocalisationEvent.ODOMETRY_FAILED

    def _restart_tracking(
        self, T_map_camera: SE2, covariance: np.ndarray | None = None, is_user_pose: bool = False
    ) -> None:
        """Start a new pose track, and discard all evidence that depended on the previous one."""
        config = self.config
        self.matches, self._initial_landmark = [], None
        self._filter = PoseFilter(config.pose_filter, self._gate, T_map_camera, covariance)
        self._associator = DataAssociator(config.association, self.landmarks, self._filter, config.objects_may_move)
        is_trusted = is_user_pose and not self.map.submaps.has_geometry  # Submaps can verify the user's pose.
        self._verifier = PlaceVerifier(config.relocalisation, self.landmarks, is_trusted)
        self._updater.reset_track()
        self.submaps.reset_track()
        self._keyframe_time_s = -np.inf

    def _update_calibration(self, frame: Frame) -> None:
        """Follow the calibration of the camera of `frame`. A new map loses what was measured with a wrong one."""
        previous = self.submaps.calibration
        if frame.calibration and previous and self._is_new_map and self.is_map_writable:
            pose = self._filter.pose
            self.set_map(replace(SceneMap.create_empty(), id=self.map.id))
            self._restart_tracking(pose)
            self._events.append("restarted the map, because the camera's calibration has changed")
        calibration = self.submaps.update_calibration(frame)
        if previous and calibration is not previous and calibration.has_other_camera_errors(previous):
            self._sighting_motion.reset_motion()
            if self._is_new_map and self.is_map_writable and calibration.nominal_camera is previous.nominal_camera:
                for landmark in list(self.landmarks):
                    self.landmarks.remove(landmark)
        if calibration.T_base_camera != self.T_base_camera:
            if not self.submaps.is_tracking:  # Otherwise the camera's pose is measured, and the base's follows.
                self._apply_motion(RelativePose(self.T_base_camera.inverse() @ calibration.T_base_camera))
            self.T_base_camera = calibration.T_base_camera
            self._sighting_motion.reset_motion()

    def _predict_pose(self, frame: Frame) -> bool:
        """Apply the odometry's motion. Return whether `frame` has odometry, without which map to odom is undefined."""
        T_odom_base = None
        try:
            T_odom_base = frame.require_odometry()
            step = self._odometry.read_step(frame.time_s, T_odom_base, frame.T_odom_previous)
        except OdometryError as error:
            self._sighting_motion.reset_motion()
            pose, covariance = self._filter.pose, self._filter.covariance
            if self.map.is_empty and self.submaps.builder.growing_submap:  # Its few points could not be found again.
                self.set_map(replace(SceneMap.create_empty(), id=self.map.id, occupancy=self.map.occupancy))
                self.submaps.update_calibration(frame)
            self._restart_tracking(pose, covariance)
            self._handle_event(LocalisationEvent.ODOMETRY_FAILED, str(error))
        else:
            self._sighting_motion.add_step(step)
            motion = self.odometry_calibrator.correct_step(step)
            self.submaps.add_motion(frame, step, motion)
            self._apply_motion(motion.change_frame(self.T_base_camera))
            if self.map.is_empty:
                self._handle_event(LocalisationEvent.PLACE_CONFIRMED)
            elif self._was_odometry_missing and not self._state.has_pose:
                self._lost_reason = "no mapped object has been recognised since odometry became available"
        self._was_odometry_missing = T_odom_base is None
        return T_odom_base is not None

    def _apply_motion(self, motion: RelativePose) -> None:
        self._filter.predict(motion)
        self._updater.keyframes.add_motion(motion)

    def _localise_in_submaps(self, keypoints: Keypoints) -> None:
        """Track `keypoints`. If that does not confirm the pose, search the whole map for them."""
        submaps, state = self.submaps, self._state
        if state.has_pose or state is LocalisationState.INTERRUPTED:
            submaps.track(keypoints, self._filter)
        if submaps.needs_search(state):
            location = submaps.relocalise(keypoints, state)
            self._is_ambiguous = location.is_ambiguous
            if location.hypothesis:
                pose = location.hypothesis.pose
                self._restart_tracking(pose, RELOCALISED_COVARIANCE)
                submaps.track(keypoints, self._filter)
                self._handle_event(LocalisationEvent.POSE_INITIALISED)
                self._events.append(f"localised by keypoints at ({pose.x:.2f}, {pose.y:.2f})")
            elif not state.has_pose:
                self._lost_reason = location.reason
        if not self._state.is_verified and submaps.is_place_confirmed(self._state):
            self._handle_event(LocalisationEvent.PLACE_CONFIRMED)
            self._events.append(CONFIRMATION_EVENT)

    def _update_submaps(self, frame: Frame) -> None:
        if frame.keypoints is None:
            return
        if not self.is_map_writable:
            self.submaps.builder.end_run()
        elif self.submaps.extend_map(frame.time_s, frame.keypoints, self._filter):
            self._keyframe_time_s = frame.time_s
        self._events += self.submaps.builder.pop_events()

    def _relocalise(self, sightings: Sequence[Sighting]) -> None:
        """One unambiguous object initialises a missing pose. Replacing an existing pose takes at least two."""
        has_pose, config = self._state.has_pose, self.config.relocalisation
        min_match_count = max(2, len(self.matches) + 1) if has_pose else 1
        if len(sightings) - len(self.matches) < min_match_count or (has_pose and self.submaps.is_tracking):
            return
        hypotheses = find_pose_hypotheses(sightings, self.landmarks, self.config)
        if len(hypotheses) != 1 or len(hypotheses[0].matches) < min_match_count:
            return
        pose, matches = hypotheses[0].pose, list(hypotheses[0].matches)
        if self.is_map_writable and all(self._compute_loop_chi2(match) < config.loop_max_chi2 for match in matches):
            self._close_loop(pose, matches, matches[0])
            return
        # A pose that was verified before an odometry fault is independent evidence of the place.
        is_resumed = self._state is LocalisationState.INTERRUPTED and is_same_pose(pose, self._filter.pose, config)
        self._restart_tracking(pose, np.eye(3))
        self._handle_event(LocalisationEvent.PLACE_CONFIRMED if is_resumed else LocalisationEvent.POSE_INITIALISED)
        self.matches, self._initial_landmark = matches, matches[0].landmark
        for match in matches:
            self._filter.update(match)
        labels = ", ".join(self.landmarks.get_label(match.landmark) for match in matches)
        self._events.append(f"relocalised from {labels}")

    def _is_matched(self, sighting: Sighting) -> bool:
        return any(sighting is match.sighting for match in self.matches)

    def _flag_outlier(self, sighting: Sighting) -> Sighting:
        if sighting.is_trusted and not self._is_matched(sighting) and self._associator.is_outlier(sighting):
            return replace(sighting, verdict=SightingStatus.UNCERTAIN)
        return sighting

    def _verify_pose(self, frame: Frame) -> AssociationResult:
        """Update the state from the matched and unmatched sightings of `frame`."""
        usable = self.landmarks.select_usable_sightings(frame.sightings)
        unmatched = [sighting for sighting in usable if not self._is_matched(sighting)]
        if not self._state.is_verified:
            self._verifier.add_matches(self.matches)
            if self._verifier.is_confirmed(unmatched):
                self._handle_event(LocalisationEvent.PLACE_CONFIRMED)
                self._events.append(CONFIRMATION_EVENT)
        result = self._associator.update_candidates(
            frame.time_s,
            unmatched,
            self.matches,
            is_pose_verified=(bool(self.matches) or self.submaps.is_tracking) and self._state.is_verified,
            is_loop_plausible=lambda match: self._gate.accepts(self._compute_loop_chi2(match)),
        )
        if (match := result.loop_closure) and self.is_map_writable:
            self._close_loop(refine_pose([match], self._filter.pose).pose, [*self.matches, match], match)
            return AssociationResult()
        conflict = f"{result.conflicting_class} is not at its mapped position" if result.conflicting_class else ""
        if not self._state.is_verified:
            self._verifier.add_unmapped_objects(result.persistent, self._filter.pose)
            if frame.sees_all:
                self._verifier.add_missing_landmarks(self._updater.get_missing_landmarks())
            conflict = self._verifier.describe_rejection() or conflict
        if not self.matches:
            conflict = self.submaps.describe_conflict(self._state) or conflict
        if conflict:
            self._handle_event(LocalisationEvent.CONFLICT_DETECTED, conflict)
        elif self.matches or self.submaps.is_tracking:
            self._handle_event(LocalisationEvent.CONFLICT_RESOLVED)
        return result

    def _compute_loop_chi2(self, match: Match) -> float:
        return self._updater.keyframes.compute_loop_chi2(match, self._filter)

    def _close_loop(self, T_map_camera: SE2, matches: list[Match], closing_match: Match) -> None:
        self.matches = matches
        self._filter.pose = self._updater.close_loop(T_map_camera, matches)
        self._handle_event(LocalisationEvent.CONFLICT_RESOLVED)
        self._events.append(f"closed a loop at {self.landmarks.get_label(closing_match.landmark)}")

    def _update_landmarks(self, frame: Frame, new_objects: Sequence[Sighting]) -> None:
        if not self.is_map_writable:
            self._updater.keyframes.reset_motion()
            return
        confirmed_matches = self._associator.select_confirmed_matches(frame.time_s, self.matches)
        pose, events = self._updater.extend_map(self._filter.pose, confirmed_matches, new_objects)
        if pose is not None:
            self._filter.pose, self._keyframe_time_s = pose, frame.time_s
        self._events += events + self._updater.apply_changes(self._filter, self.matches, frame.sees_all)
