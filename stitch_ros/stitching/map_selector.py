"""Selects the map of the current room from a directory of saved maps."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np

from stitch_ros.errors import InputError
from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.estimate import EstimateState, ResolvedGoal
from stitch_ros.interfaces.keypoints import Keypoints
from stitch_ros.interfaces.sighting import ObjectClass
from stitch_ros.stitching.goal import Goal
from stitch_ros.stitching.localiser import Frame, FrameResult
from stitch_ros.stitching.map_store import MapStore
from stitch_ros.stitching.mapping.landmarks import Landmarks
from stitch_ros.stitching.mapping.map_file import load_landmarks_and_submaps
from stitch_ros.stitching.mapping.occupancy_map import OccupancyMap
from stitch_ros.stitching.mapping.scene_map import SceneMap
from stitch_ros.stitching.room_recognition import AMBIGUOUS, UNKNOWN, RoomRecognition, predict_sightings, recognise_room
from stitch_ros.stitching.stitcher import RELOCALISED_COVARIANCE, Stitcher
from stitch_ros.stitching.stitches import Stitches
from stitch_ros.stitching.submaps.calibration import Calibration
from stitch_ros.stitching.submaps.room_index import RoomIndex
from stitch_ros.stitching.submaps.tracker import describe_missing_texture

MAX_ROOM_COUNT = 200


class MapSelector:
    """A `Localiser` that gives `stitcher` the matching map in `directory`, and gives `store` that map's file.

    Until the room is confirmed, a second stitcher builds a local map, whose landmarks are matched against every room.
    Two objects select a room. But two rooms may have the same desk and chair, so its map is read-only until a third
    object matches. Keypoints select a room as they relocalise within one map.
    """

    has_metric_sightings = True

    def __init__(self, directory: Path, stitcher: Stitcher, store: MapStore) -> None:
        if not directory.is_dir():
            raise InputError(f"the rooms directory {directory} does not exist")
        self._directory, self._stitcher, self._store = directory, stitcher, store
        self._config = stitcher.config.room_selection
        self._events: list[str] = []
        self._warnings: list[str] = []
        self._restart_selection()

    @property
    def landmarks(self) -> Landmarks:
        """The current map's landmarks."""
        return self._stitcher.landmarks

    @property
    def occupancy(self) -> OccupancyMap:
        """The obstacles for the planner."""
        return self._stitcher.occupancy

    @property
    def stitches(self) -> Stitches:
        """R, P and the camera pose at the latest frame."""
        return self._stitcher.stitches

    def set_object_classes(self, object_classes: Iterable[ObjectClass]) -> None:
        """Declare the `object_classes` that the encoder recognises."""
        self._stitcher.set_object_classes(object_classes)

    def set_initial_pose(self, T_map_base: SE2, covariance: np.ndarray) -> None:
        """Continue from `T_map_base` in the current map, with `covariance` (3, 3)."""
        self._stitcher.set_initial_pose(T_map_base, covariance)

    def resolve(self, goal: Goal) -> ResolvedGoal:
        """Return the base pose in the current map from which `goal`'s image was taken, or why it is unknown."""
        return self._stitcher.resolve(goal)

    def process_frame(self, frame: Frame) -> FrameResult:
        """Run the stitcher on `frame`, and update the selection of the room."""
        stitcher, result = self._stitcher, self._stitcher.process_frame(frame)
        self._events, self._warnings = list(result.events), list(result.warnings)
        if result.estimate.has_pose:
            self._localised_time_s = frame.time_s
        if self._local_stitcher:
            self._update_local_map(self._local_stitcher, frame)
        elif self._is_room_uncertain(frame):
            self._save_map()
            self._restart_selection()  # The robot may have been carried to another room.
        estimate, matches = result.estimate, result.matches
        if estimate.map_id != stitcher.map.id:
            matches = ()
            if frame.T_odom_base is not None:  # Otherwise the frame is lost, in any map.
                estimate = stitcher.get_estimate(frame.time_s)
        if self.room == AMBIGUOUS and estimate.has_pose:
            estimate = estimate.with_state(EstimateState.AMBIGUOUS, "the room has not been identified yet")
        events, warnings = tuple(self._events), tuple(self._warnings)
        return replace(result, estimate=estimate, matches=matches, events=events, warnings=warnings, room=self.room)

    def _is_room_uncertain(self, frame: Frame) -> bool:
        """A short odometry gap does not count, because relocalisation is possible only when odometry resumes."""
        has_failed_to_relocalise = frame.T_odom_base is not None and not self._stitcher.state.has_pose
        has_failed_to_relocalise &= not self._stitcher.map.submaps.has_geometry  # Keypoints take a few frames.
        return has_failed_to_relocalise or frame.time_s - self._localised_time_s > self._config.lost_timeout_s

    def _restart_selection(self) -> None:
        paths = sorted(path for path in self._directory.glob("[!.]*.safetensors") if ".cleared-" not in path.name)
        if len(paths) > MAX_ROOM_COUNT:
            raise InputError(f"{self._directory} has {len(paths)} maps, and the limit is {MAX_ROOM_COUNT}")
        scene_maps = {path.stem: load_landmarks_and_submaps(path) for path in paths}
        self._rooms = {name: scene_map.landmarks for name, scene_map in scene_maps.items()}
        self._room_index = RoomIndex(scene_maps, self._stitcher.config.submaps)
        self._unmatched_distance_m = 0.0  # Driven, with texture in view, since keypoints last fitted any room.
        self._T_odom_base: SE2 | None = None  # At the latest keypoints.
        self._local_stitcher: Stitcher | None = Stitcher(config=self._stitcher.config)
        self._vote_time_s = self._localised_time_s = -np.inf
        self._leave_room()

    def _leave_room(self) -> None:
        self.room = AMBIGUOUS  # A file's stem, AMBIGUOUS or UNKNOWN.
        self._store.path = None
        self._stitcher.set_map(SceneMap.create_empty())

    def _save_map(self) -> None:
        scene_map = self._stitcher.map
        if self._store.path and not (scene_map.is_empty or self._stitcher.frozen):
            try:
                self._store.save(scene_map)
            except InputError as error:  # An unwritable file must not keep the robot lost.
                self._warnings.append(str(error))

    def _update_local_map(self, local_stitcher: Stitcher, frame: Frame) -> None:
        local_stitcher.set_object_classes(self.landmarks.object_classes.values())
        is_lost = not local_stitcher.process_frame(frame).estimate.has_pose
        if is_lost and not local_stitcher.map.is_empty:
            local_stitcher.set_map(SceneMap.create_empty())  # Its landmarks may belong to another room.
            if not (self._stitcher.is_candidate_map and self._stitcher.state.has_pose):
                self._leave_room()
            return
        calibration, T_odom_base = local_stitcher.submaps.calibration, frame.T_odom_base
        if frame.keypoints and calibration and T_odom_base and not describe_missing_texture(frame.keypoints):
            self._select_room_by_keypoints(frame.keypoints, calibration, T_odom_base)
        if self._local_stitcher and abs(frame.time_s - self._vote_time_s) >= self._config.vote_period_s:
            self._vote_time_s = frame.time_s
            self._select_room(local_stitcher)

    def _select_room_by_keypoints(self, keypoints: Keypoints, calibration: Calibration, T_odom_base: SE2) -> None:
        room, pose, has_candidate = self._room_index.add_image(keypoints, calibration, T_odom_base)
        step_m, self._T_odom_base = T_odom_base.distance_to(self._T_odom_base or T_odom_base), T_odom_base
        self._unmatched_distance_m = 0.0 if has_candidate else self._unmatched_distance_m + step_m
        if pose:
            # The stitcher keeps the map read-only until further views confirm this pose.
            self._stitcher.set_map(self._store.load(self._directory / f"{room}.safetensors"))
            self._stitcher.set_initial_pose(pose @ calibration.T_base_camera.inverse(), RELOCALISED_COVARIANCE)
            self.room, self._local_stitcher = room, None
            self._events.append(f"in room {room}")
        elif self._unmatched_distance_m > self._config.unknown_distance_m and not self._stitcher.is_candidate_map:
            self._start_new_room()
            self.room = UNKNOWN

    def _select_room(self, local_stitcher: Stitcher) -> None:
        stitcher = self._stitcher
        for landmarks in self._rooms.values():
            landmarks.set_object_classes(self.landmarks.object_classes.values())
        sightings = predict_sightings(local_stitcher.landmarks, local_stitcher.stitches.T_map_camera, stitcher.config)
        recognition = (
            recognise_room(sightings, self._rooms, stitcher.config) if self._rooms else RoomRecognition(UNKNOWN)
        )
        room, hypothesis = recognition
        if stitcher.is_candidate_map and (not hypothesis or room != self.room):
            self._leave_room()
        if hypothesis:
            if not stitcher.is_candidate_map:
                scene_map = self._store.load(self._directory / f"{room}.safetensors")
                covariance = hypothesis.covariance + np.diag(self._config.query_sigmas) ** 2
                stitcher.set_candidate_map(scene_map, hypothesis.pose, covariance)
                self._events.append(f"in room {room}")
            if len(hypothesis.matches) >= min(self._config.min_landmark_count, len(self._rooms[room])):
                stitcher.accept_candidate_map()
                self._local_stitcher = None
        elif room == UNKNOWN:
            self._start_new_room()
        self.room = room

    def _start_new_room(self) -> None:
        self._local_stitcher = None
        if len(self._rooms) >= MAX_ROOM_COUNT:  # One more file would make the directory unusable.
            self._warnings.append(f"in an unknown room, whose map is not saved: the limit is {MAX_ROOM_COUNT} rooms")
            return
        paths = (self._directory / f"room-{number}.safetensors" for number in count(1))
        self._store.path = next(path for path in paths if not path.exists())
        self._events.append(f"in an unknown room: mapping it as {self._store.path.name}")
