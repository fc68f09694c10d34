"""Decides which images extend the map, groups them into submaps, and ties those into the factor graph."""

from collections import Counter

import numpy as np

from stitch_ros.geometry.camera import Camera
from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.keypoints import Keypoints, count_occupied_cells
from stitch_ros.stitching.backend.keyframe_selection import KeyframeSelector
from stitch_ros.stitching.mapping.scene_map import SceneMap
from stitch_ros.stitching.submaps.calibration import Calibration
from stitch_ros.stitching.submaps.config import SubmapConfig
from stitch_ros.stitching.submaps.global_adjustment import GlobalAdjustment
from stitch_ros.stitching.submaps.keyframes import Keyframe
from stitch_ros.stitching.submaps.loop_closure import LoopDetector
from stitch_ros.stitching.submaps.matching import PointMatches
from stitch_ros.stitching.submaps.odometry_factors import OdometrySampler
from stitch_ros.stitching.submaps.store import MAX_POINT_COUNT, MAX_SUBMAP_COUNT, Submap
from stitch_ros.stitching.submaps.window import SlidingWindow

FIRST_SOLVE_KEYFRAME_COUNT = 6
IDLE_IMAGE_COUNT = 6  # After this many images without a keyframe, the keyframes since the last solve are adjusted.
KEYFRAMES_PER_WAITING_IMAGE = 30  # A solve is applied after a delay in proportion to its size, which is repeatable.
ITERATION_COUNT, FINAL_ITERATION_COUNT = 3, 5
LOOP_SOLVE_DELAY = 6  # Keyframes that observe a closed loop before it is adjusted.
MIN_LOOP_CORRECTION = 0.03  # Metres plus radians. Tracking absorbs less.
HEADING_SECTOR_RAD = np.pi / 6
SPREAD_GRID = np.array([4, 4])


class SubmapBuilder:
    """Extends the submaps of `scene_map`. `keyframes` adds their sightings to its graph."""

    def __init__(self, config: SubmapConfig, scene_map: SceneMap, keyframes: KeyframeSelector) -> None:
        self._config, self._map, self._store, self._graph_keyframes = config, scene_map, scene_map.submaps, keyframes
        self.window = SlidingWindow(self._store, config)
        self.odometry = OdometrySampler()
        self._events: list[str] = []
        self._loops = LoopDetector(config, self._store)
        self._submap: Submap | None = None  # The one that is growing.
        self._links: set[tuple[int, int]] = set()
        poses = (submap.pose @ pose for submap in self._store.submaps for pose in submap.keyframe_poses)
        self._cell_counts = Counter(map(self._get_cell, poses))
        self._calibration = self._prior = scene_map.calibration
        self._time_offset_s: float | None = None
        self._solve: GlobalAdjustment | None = None
        self._waiting_image_count = self._idle_image_count = self._solved_count = 0
        self._due_count = FIRST_SOLVE_KEYFRAME_COUNT

    @property
    def growing_submap(self) -> Submap | None:
        """The submap that receives new keyframes, once it is part of the factor graph."""
        is_in_graph = self._submap and self._submap.index < self._map.graph.count_rows("submaps")
        return self._submap if is_in_graph else None

    def pop_events(self) -> list[str]:
        """Return the log lines since the previous call."""
        events, self._events = self._events, []
        return events

    def get_calibration(self, camera: Camera, time_offset_s: float) -> Calibration:
        """Return the calibration of `camera`. For another camera than before, it starts again from no correction.

        `time_offset_s` is the clock offset that the odometry's lookup compensates, which the calibration only refines.
        """
        if self._calibration is None or not self._calibration.is_for_camera(camera):
            self._fix_points()
            stored, self._time_offset_s = self._map.calibration, None
            self._calibration = self._prior = stored if stored and stored.is_for_camera(camera) else Calibration(camera)
        if self._prior and time_offset_s != self._time_offset_s:
            self._calibration = self._calibration.with_time_offset(time_offset_s)
            self._prior, self._time_offset_s = self._prior.with_time_offset(time_offset_s), time_offset_s
        return self._calibration

    def set_calibration(self, calibration: Calibration) -> None:
        """Continue from `calibration`, which was measured elsewhere."""
        self._fix_points()
        self._calibration = self._prior = calibration
        self._time_offset_s = None
        if self._map.calibration is None:
            self._map.calibration = calibration

    def end_run(self) -> None:
        """Finish the growing submap, because the next keyframe will not follow on from its last one."""
        if self._submap and self._calibration:
            if self.growing_submap:
                self.window.flush(self._calibration)
            else:  # Nothing has matched its only keyframe.
                self._cell_counts[self._get_cell(self.window.keyframes[-1].T_map_camera)] -= 1
                self.window.discard_keyframe()
                self._store.remove_last_submap()
        self._submap = None

    def add_image(self, time_s: float, keypoints: Keypoints, matches: PointMatches, is_tracked: bool) -> SE2 | None:
        """Offer the image at `time_s`, whose `matches` give its pose, and support it if `is_tracked`.

        Return T_map_camera if the image has become a keyframe, and otherwise None.
        """
        config, step = self._config.builder, self.odometry.step_since_keyframe
        self._idle_image_count += 1
        if step and step.length / config.keyframe_spacing_m + abs(step.yaw) / config.keyframe_spacing_rad < 1:
            return None
        if not is_tracked:
            self.end_run()
        is_mapped = matches.anchor_count >= config.well_mapped_match_count
        is_mapped |= self._cell_counts[self._get_cell(matches.T_map_camera)] >= config.max_keyframes_per_cell
        if is_mapped or not self._has_capacity() or not (self._submap or self._is_spread(keypoints)):
            self.end_run()
            return None
        keyframe = self._add_keyframe(time_s, keypoints, matches)
        self._idle_image_count = 0
        if is_tracked:
            self._link_submaps(keyframe, matches, step.length if step else 0.0)
            if matches.anchor_count < config.localisable_match_count:  # Otherwise there is no drift to correct.
                self._close_loop(keyframe, keypoints)
        return keyframe.T_map_camera

    def advance_global_adjustment(self) -> SE2 | None:
        """Start or apply a global solve if one is due. Return the correction, to be applied on the left of the pose."""
        count = len(self.window.keyframes)
        is_idle, is_full = self._idle_image_count >= IDLE_IMAGE_COUNT, count >= self._config.builder.max_adjusted_count
        is_anchored = bool(self.window.is_anchored and self._calibration and self._calibration.is_camera_measured)
        if is_anchored and not (is_idle or is_full):  # The result would be older than what the fixed points now say.
            self._solve = None
            return None
        if self._solve is None and (count >= self._due_count or is_full or (is_idle and self._has_many_unsolved())):
            self._start_solve(ITERATION_COUNT)
        self._waiting_image_count -= 1
        if self._solve is None or self._waiting_image_count > 0:
            return None
        correction = self._apply_solve()
        if is_full:
            self._fix_points()
        return None if is_anchored else correction

    def finish(self) -> SE2 | None:
        """Adjust all keyframes now, if any is new. Return the correction, as `advance_global_adjustment` does."""
        self.end_run()
        correction = self._apply_solve() if self._solve else None
        if len(self.window.keyframes) > max(self._solved_count, 1):
            self._start_solve(FINAL_ITERATION_COUNT)
            correction = self._apply_solve() @ (correction or SE2())
        return correction

    def _has_many_unsolved(self) -> bool:
        """A robot that stops often must not start a solve of the whole map for every few keyframes."""
        return len(self.window.keyframes) - self._solved_count >= max(
            FIRST_SOLVE_KEYFRAME_COUNT, self._solved_count / 16
        )

    def _get_cell(self, pose: SE2) -> tuple[float, float, float]:
        size_m = self._config.builder.cell_size_m
        return pose.x // size_m, pose.y // size_m, pose.yaw // HEADING_SECTOR_RAD

    def _has_capacity(self) -> bool:
        return len(self._store) < MAX_SUBMAP_COUNT and self._store.point_count < MAX_POINT_COUNT

    def _is_spread(self, keypoints: Keypoints) -> bool:
        """Keypoints in one part of the image may all be on one object, which may move."""
        assert self._calibration
        cell_count = count_occupied_cells(keypoints.coordinates, 2 * self._calibration.lens.half_size / SPREAD_GRID)
        return bool(cell_count >= self._config.builder.min_spread * SPREAD_GRID.prod())

    def _add_keyframe(self, time_s: float, keypoints: Keypoints, matches: PointMatches) -> Keyframe:
        assert self._calibration
        config, pose, submap = self._config.builder, matches.T_map_camera, self._submap
        if submap is None or (
            self.growing_submap
            and (
                submap.pose.distance_to(pose) > config.submap_length_m
                or len(submap.keyframe_poses) >= config.max_keyframes_per_submap
            )
        ):
            self._submap = submap = self._store.add_submap(pose)
        keyframe = self.window.add_keyframe(
            submap, time_s, self.odometry.take_row(), keypoints, matches, self._calibration
        )
        self._cell_counts[self._get_cell(pose)] += 1
        self._store.update_has_geometry()
        self._map.revision += 1
        if not self._has_capacity():
            self._events.append(f"the map is full, at {MAX_POINT_COUNT:,} points or {MAX_SUBMAP_COUNT:,} submaps")
        return keyframe

    def _link_submaps(self, keyframe: Keyframe, matches: PointMatches, step_m: float) -> None:
        """Add a keyframe to the graph if it sees its own submap for the first time, or together with another."""
        submap, (indices, counts) = keyframe.submap, np.unique_counts(matches.submap_indices)
        is_new = self.growing_submap is None
        min_count = self._config.builder.min_link_match_count
        others = indices[counts >= (min(min_count, int(counts.max())) if is_new else min_count)].tolist()
        self._loops.add_keyframe(step_m, [submap.index, *others])
        unlinked = [index for index in others if index != submap.index and (index, submap.index) not in self._links]
        if is_new or unlinked:
            self._links |= {(index, submap.index) for index in unlinked}
            pose = keyframe.T_map_camera
            sightings = [(submap, pose), *((self._store.submaps[index], pose) for index in unlinked)]
            self._graph_keyframes.add_submap_keyframe(pose, sightings, matches.covariance)

    def _close_loop(self, keyframe: Keyframe, keypoints: Keypoints) -> None:
        assert self._calibration
        pose = keyframe.T_map_camera
        if (matches := self._loops.find_loop(keypoints, pose, self._calibration)) is None:
            return
        earlier = self._store.submaps[np.bincount(matches.submap_indices).argmax()]
        self._loops.add_keyframe(0.0, [earlier.index])
        if (pose.inverse() @ matches.T_map_camera).travel_distance > MIN_LOOP_CORRECTION:
            sightings = [(keyframe.submap, pose), (earlier, matches.T_map_camera)]
            self._graph_keyframes.add_submap_keyframe(pose, sightings, matches.covariance, closes_loop=True)
            self._solve, self._due_count = None, len(self.window.keyframes) + LOOP_SOLVE_DELAY
            self._events.append(
                f"closed a loop of {pose.distance_to(matches.T_map_camera):.2f} m at submap {earlier.index}"
            )

    def _start_solve(self, iteration_count: int) -> None:
        assert self._calibration and self._prior
        if len(self.window.keyframes) < 2 or self._submap is not self.growing_submap:
            return
        tilt_sigma, count = self._config.matching.tilt_sigma_rad, len(self.window.keyframes)
        first, second, later = self._config.builder.global_loss_scales
        loss_scales = (first, second, *[later] * (iteration_count - 2))
        self._solve = GlobalAdjustment(
            self.window, self._store, self._calibration, self._prior, tilt_sigma, loss_scales
        )
        self._solved_count, self._waiting_image_count = count, 1 + count // KEYFRAMES_PER_WAITING_IMAGE
        self._due_count = max(count + 4, int(count * self._config.builder.global_solve_growth))

    def _apply_solve(self) -> SE2:
        assert self._solve
        latest = self.window.keyframes[-1]
        previous_pose = latest.T_map_camera
        self._map.calibration = self._calibration = self._solve.apply(self._map.graph)
        self._graph_keyframes.refresh_all()
        self._solve = None
        self._map.revision += 1
        return latest.T_map_camera @ previous_pose.inverse()

    def _fix_points(self) -> None:
        self.end_run()
        if self._calibration and self.window.keyframes:
            self.window.fix_points(self._calibration)
        self._prior, self._solve = self._calibration, None
        self._solved_count, self._due_count = 0, FIRST_SOLVE_KEYFRAME_COUNT
