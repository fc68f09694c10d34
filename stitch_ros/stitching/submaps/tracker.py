"""Follows the camera through the submaps, notices when the image contradicts its pose, and finds the pose again."""

import numpy as np

from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.keypoints import MIN_TEXTURED_KEYPOINT_COUNT, Keypoints, count_occupied_cells
from stitch_ros.stitching.frontend.pose_filter import PoseFilter
from stitch_ros.stitching.mapping.scene_map import SceneMap
from stitch_ros.stitching.submaps.calibration import Calibration
from stitch_ros.stitching.submaps.candidates import gather_candidates, get_nearby_view_sets
from stitch_ros.stitching.submaps.config import SubmapConfig
from stitch_ros.stitching.submaps.hypothesis import Hypothesis, Location
from stitch_ros.stitching.submaps.matching import match_points
from stitch_ros.stitching.submaps.projection import Lens
from stitch_ros.stitching.submaps.relocalisation import MIN_VIEW_SPACING, ImageHistory, PlaceIndex, SequenceRelocaliser
from stitch_ros.stitching.submaps.store import Submap
from stitch_ros.stitching.submaps.window import SlidingWindow

MAX_DARK_BRIGHTNESS = 0.08
MAX_SEARCH_SIGMAS = np.array([0.2, 0.2, 0.1])  # Matching by projection is unreliable beyond; voting takes over.
MIN_MATCHED_FRACTION = 0.5  # Of the expected cells. Each one fewer counts against a pose that is not confirmed.
MIN_STORED_FRACTION = 0.25  # Of the cells in which stored points are expected. Fewer matches start a search.
MISMATCH_SEARCH_COUNT = 4  # Images.
MAX_UNCHECKED_STEP_M = 0.03  # Beyond three sigmas of the predicted position.
MEASUREMENT_COVARIANCE_SCALE = 4.0  # The errors of neighbouring points are correlated.


def describe_missing_texture(keypoints: Keypoints) -> str:
    """Return why `keypoints` are too few to localise by, or an empty string if there are enough."""
    if len(keypoints) >= MIN_TEXTURED_KEYPOINT_COUNT:
        return ""
    if keypoints.brightness < MAX_DARK_BRIGHTNESS:
        return "the image is dark: the lens is covered or the light is off"
    return f"the image has too little texture: it has {len(keypoints)} keypoints"


class SubmapTracker:
    """Matches images with the submaps of `scene_map` and the keyframes in `window`."""

    def __init__(self, config: SubmapConfig, scene_map: SceneMap, window: SlidingWindow) -> None:
        self._config, self._map, self._window = config, scene_map, window
        self._index: tuple[tuple[int, bool], PlaceIndex] | None = None  # With what it was built for.
        self.reset_track()

    def reset_track(self) -> None:
        """Discard the evidence about the current pose."""
        self.hypothesis: Hypothesis | None = None  # The latest image's matches at the tracked pose.
        self.reference: Submap | None = None  # The submap with the most matches, if there were enough for a pose.
        self.reason = ""  # Why the latest image gave no pose.
        self.contradiction_count = 0  # Images since the map last predicted many matches that did not occur.
        self._remaining_search_count = 0  # Images for which `has_mismatch` stays true.
        self._evidence, self._evidence_distance = 0.0, -np.inf  # With the travel distance at the last addition.
        self._relocaliser, self._history = SequenceRelocaliser(self._config.relocalisation), ImageHistory()

    @property
    def is_contradicted(self) -> bool:
        """Whether so many images have contradicted the pose that it must not be used."""
        return self.contradiction_count >= self._config.relocalisation.max_contradiction_count

    @property
    def has_mismatch(self) -> bool:
        """Whether the latest images lack matches that the map predicts, even if this visit's points track them."""
        return self.contradiction_count > 0 or self._remaining_search_count > 0

    @property
    def is_pose_supported(self) -> bool:
        """Whether the latest image supports the pose well enough that no other is searched for."""
        config, hypothesis = self._config.relocalisation, self.hypothesis
        return bool(hypothesis and self.reference and hypothesis.support >= config.min_loop_support)

    @property
    def is_pose_confirmed(self) -> bool:
        """Whether the images of this track are evidence enough of the place for the map to be changed."""
        return self._evidence >= self._config.relocalisation.min_confirming_evidence

    @property
    def is_pose_refuted(self) -> bool:
        """Whether the images of this track are evidence against a pose that has not been confirmed."""
        return self._evidence < -self._config.relocalisation.min_refuting_evidence

    def track(self, keypoints: Keypoints, calibration: Calibration, pose_filter: PoseFilter) -> None:
        """Match `keypoints` around the pose of `pose_filter`, and correct it if the matches are enough."""
        config, store = self._config.matching, self._map.submaps
        self.hypothesis = hypothesis = self._match_image(keypoints, calibration, pose_filter)
        matches = hypothesis.matches
        relocalisation = self._config.relocalisation
        is_expected = hypothesis.expected_cell_count >= relocalisation.min_expected_cell_count
        # Some keypoints match by chance, in proportion to the area that is searched.
        min_cell_count = config.min_match_count + config.chance_fraction * hypothesis.expected_cell_count
        missing_texture = describe_missing_texture(keypoints)
        cell_count = count_occupied_cells(keypoints.coordinates, calibration.lens.cell_size)
        is_textured = cell_count >= 2 * relocalisation.min_expected_cell_count
        is_new_view = pose_filter.travel_distance - self._evidence_distance > MIN_VIEW_SPACING
        if is_new_view and is_textured and not self.is_pose_confirmed:
            self._evidence -= max(MIN_MATCHED_FRACTION * hypothesis.expected_cell_count - hypothesis.cell_count, 0)
        if is_new_view and not self.is_pose_confirmed:
            self._evidence += max(hypothesis.compute_evidence(relocalisation), 0)
            # A correct pose must recover from a stretch that the map predicts badly.
            self._evidence = max(self._evidence, -relocalisation.min_confirming_evidence)
            self._evidence_distance = pose_filter.travel_distance
        self._check_stored_points(hypothesis, calibration.lens, is_textured)
        if hypothesis.cell_count >= min_cell_count:
            self.reference = store.submaps[np.bincount(matches.submap_indices).argmax()]
            self.reason, self.contradiction_count = "", 0
            # The search is over, and the robot may be carried before the next one.
            if self.is_pose_supported and not self.has_mismatch:
                self._history = ImageHistory()
            pose_filter.update_pose(matches.T_map_camera, MEASUREMENT_COVARIANCE_SCALE * matches.covariance)
            return
        self.reference, self.reason = None, missing_texture or "no mapped keypoint is in view"
        if is_textured and (is_expected or self.contradiction_count):
            self.contradiction_count += 1
            self.reason = "the image does not match the map at the estimated pose"

    def relocalise(
        self, keypoints: Keypoints, calibration: Calibration, T_odom_camera: SE2, has_pose: bool
    ) -> Location:
        """Search the whole map for `keypoints`, taken at `T_odom_camera`, together with the preceding images."""
        if missing_texture := describe_missing_texture(keypoints):
            return Location(None, missing_texture)
        store, is_stored_only = self._map.submaps, bool(self.reference and self._remaining_search_count)
        if self._index is None or self._index[0] != (self._map.revision, is_stored_only):
            # This visit's submaps would always support the pose at which they were mapped.
            excluded = {keyframe.submap for keyframe in self._window.keyframes if is_stored_only}
            submaps = [submap for submap in store.submaps if submap not in excluded]
            self._index = (self._map.revision, is_stored_only), PlaceIndex(store, submaps, self._config)
        predicted_poses = self._relocaliser.predict_poses(T_odom_camera)
        hypotheses = self._index[1].find_hypotheses(keypoints, calibration, predicted_poses)
        location = self._relocaliser.add_image(hypotheses, T_odom_camera, has_pose)
        if best := location.hypothesis:
            T_map_odom = best.pose @ T_odom_camera.inverse()
            if self._history.contradicts_pose(T_map_odom, self._index[1], calibration):
                location = Location(None, "one mapped place matches, but the way there did not", is_ambiguous=True)
        self._history.add_image(keypoints, T_odom_camera)
        return location

    def _match_image(self, keypoints: Keypoints, calibration: Calibration, pose_filter: PoseFilter) -> Hypothesis:
        """A match that contradicts odometry may be on a repeated pattern, or on furniture that has moved.

        It must therefore have clearly more stored points than the best match within the uncertainty of `pose_filter`.
        This visit's points do not count, because they drift with the pose.
        """
        config, store, pose, lens = self._config.matching, self._map.submaps, pose_filter.pose, calibration.lens
        view_sets = [*self._window.get_view_sets(), *get_nearby_view_sets(store, pose, config)]
        candidates = gather_candidates(store, view_sets, pose, lens, config)
        recent_ids = self.hypothesis.matches.point_ids if self.hypothesis and self.reference else ()
        state, variances = np.array([*pose, *calibration.tilt]), np.diag(pose_filter.covariance)

        def match_within(search_variances: np.ndarray) -> Hypothesis:
            planar_covariance = np.diag(np.minimum(search_variances, MAX_SEARCH_SIGMAS**2))
            covariance = calibration.extend_covariance(planar_covariance, config)
            matches = match_points(candidates, keypoints, state, covariance, lens, config, recent_ids)
            return Hypothesis.from_matches(matches, keypoints, lens)

        hypothesis = match_within(variances + np.square([*[config.search_sigma_m] * 2, config.search_sigma_rad]))
        offset = pose.inverse() @ hypothesis.pose
        if offset.length < MAX_UNCHECKED_STEP_M + 3 * np.sqrt(variances[:2].mean()):
            return hypothesis
        nearby = match_within(variances / 2)
        min_cell_count = self._config.relocalisation.min_support_ratio * nearby.stored_cell_count
        return hypothesis if hypothesis.stored_cell_count >= min_cell_count else nearby

    def _check_stored_points(self, hypothesis: Hypothesis, lens: Lens, is_textured: bool) -> None:
        """A robot at a wrong pose keeps tracking the points that it has mapped from there, but not the stored ones."""
        matches = hypothesis.matches
        is_stored = self._map.submaps.points["is_fixed"][matches.expected_ids]
        expected_count = count_occupied_cells(matches.expected_coordinates[is_stored], lens.cell_size)
        if is_textured and expected_count >= self._config.relocalisation.min_expected_cell_count:
            is_matched = hypothesis.stored_cell_count >= MIN_STORED_FRACTION * expected_count
            self._remaining_search_count = 0 if is_matched else MISMATCH_SEARCH_COUNT
        else:
            self._remaining_search_count = max(self._remaining_search_count - 1, 0)
