"""The paper's stitching, run online. The paper has no occupancy grid, so the planner gets that of our method."""

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from uuid import uuid4

import numpy as np
from pydantic import Field

from stitch_ros.config import Settings
from stitch_ros.geometry.representation import compute_action, rho, to_latent
from stitch_ros.geometry.se2 import SE2, wrap_angle
from stitch_ros.interfaces.estimate import Estimate, EstimateState, ResolvedGoal
from stitch_ros.interfaces.sighting import ObjectClass, Sighting
from stitch_ros.paper.chaining import chain_stitching_matrices
from stitch_ros.paper.fitting import solve_action
from stitch_ros.paper.sample_buffer import SampleBuffer, SampleBufferConfig
from stitch_ros.paper.stitches import PaperStitches
from stitch_ros.stitching.config import StitcherConfig
from stitch_ros.stitching.frontend.odometry import OdometryError, OdometryReader
from stitch_ros.stitching.goal import Goal
from stitch_ros.stitching.goals.object_servo import refuse_unrecognised_goal
from stitch_ros.stitching.localiser import UNKNOWN_POSE_COVARIANCE, Frame, FrameResult, validate_initial_pose
from stitch_ros.stitching.mapping.landmarks import Landmark, Landmarks
from stitch_ros.stitching.mapping.occupancy_map import OccupancyMap


class PaperStitcherConfig(Settings):
    """Thresholds of `PaperStitcher`."""

    correction_gain: float = Field(0.15, gt=0, le=1, description="Weight of each frame's measured pose")
    pose_sigmas: tuple[float, float, float] = Field(
        (0.04, 0.04, 0.03), description="The method's typical error in x, y and yaw; it estimates no covariance"
    )
    position_buffer_size: int = Field(300, ge=1, description="Ground contacts whose median is an object's position")
    samples: SampleBufferConfig = SampleBufferConfig()


class PaperStitcher:
    """A `Localiser` for objects of the classes `kinds`, whose state is the latent z of a reference object.

    The planner's pose is the action from a fixed latent of that object. `config` supplies the odometry and occupancy
    settings, and `paper_config` the rest. A landmark's id and key are its class's index in `kinds`.
    """

    has_metric_sightings = False  # Each autoencoder's latent has arbitrary offsets in position and yaw.

    # The state of one map, which `_start_map` replaces.
    occupancy: OccupancyMap
    _T_map_base: SE2
    _dead_reckoned_pose: SE2
    _samples: SampleBuffer

    def __init__(
        self,
        kinds: Iterable[ObjectClass] = (),
        config: StitcherConfig | None = None,
        paper_config: PaperStitcherConfig | None = None,
    ) -> None:
        self._stitcher_config, self._config = config or StitcherConfig(), paper_config or PaperStitcherConfig()
        self.fits_online = True  # If False, matrices are fitted only by `fit_matrices`.
        self.landmarks = Landmarks()
        self.set_object_classes(kinds)
        self._odometry = OdometryReader(self._stitcher_config)
        self._T_base_camera = SE2()  # Until the first frame supplies the mount.
        self._R_to_reference: dict[int, np.ndarray] = {}
        self._z_origin = to_latent(SE2())  # The reference object's latent at the map's origin.
        self._sightings_by_index: dict[int, Sighting] = {}
        self._goal_index: int | None = None
        self._start_map(SE2())

    @property
    def stitches(self) -> PaperStitches:
        """R, P and the camera pose at the latest frame."""
        T_map_camera, P = self._T_map_base @ self._T_base_camera, self._samples.P
        T_map_odom = self._T_map_base @ self._odometry.T_odom_base.inverse()
        z = np.linalg.solve(P, rho(np.array(T_map_camera)) @ P @ self._z_origin)
        rotation = np.eye(5)  # Actions are along the odometry frame's axes, and P was fitted along the map's.
        rotation[:2, :2] = T_map_odom.rotation_matrix_3x3()[:2, :2].T
        return PaperStitches(T_map_odom, T_map_camera, self._R_to_reference, rotation @ P, z)

    def set_object_classes(self, object_classes: Iterable[ObjectClass]) -> None:
        """Declare the `object_classes` that the encoder recognises."""
        self.landmarks.set_object_classes(object_classes)

    def set_initial_pose(self, T_map_base: SE2, covariance: np.ndarray) -> None:
        """Continue from `T_map_base`, restarting the map if nothing is stitched yet. `covariance` is not used."""
        validate_initial_pose(T_map_base)
        if len(self.landmarks):
            self._T_map_base = T_map_base
        else:
            self._start_map(T_map_base)

    def process_frame(self, frame: Frame) -> FrameResult:
        """Propagate the pose by odometry, fit a matrix if one is due, and correct the pose with `frame`."""
        self._T_base_camera = frame.camera.mount.T_base_camera
        try:
            base_step = self._odometry.read_step(frame.time_s, frame.require_odometry(), frame.T_odom_previous)
        except OdometryError as error:
            return FrameResult(self._create_estimate(frame.time_s, EstimateState.LOST, reason=str(error)))
        self._T_map_base, self._dead_reckoned_pose = self._T_map_base @ base_step, self._dead_reckoned_pose @ base_step
        self._sightings_by_index = self._select_best_sightings(frame.sightings)
        latents = {index: sighting.z for index, sighting in self._sightings_by_index.items()}
        self._samples.add_sample(self._dead_reckoned_pose @ self._T_base_camera, latents)
        events = self._update_landmarks() if self.fits_online and self._samples.fit_next_matrix() else []
        source_index = self._correct_pose()
        self._integrate_observations(frame)
        state = EstimateState.COASTING if self._R_to_reference else EstimateState.MAPPING
        estimate = self._create_estimate(
            frame.time_s, EstimateState.TRACKING if source_index >= 0 else state, source_index
        )
        return FrameResult(estimate, events=tuple(events))

    def fit_matrices(self) -> None:
        """Fit every matrix to all samples."""
        while self._samples.fit_next_matrix(use_all_samples=True):
            pass
        self._update_landmarks()

    def resolve(self, goal: Goal) -> ResolvedGoal:
        """Solve for the action from the current latent to that of `goal`'s best stitched object (section F.3.3)."""
        if goal.request.refusal or goal.request.name:
            return ResolvedGoal(reason=goal.request.refusal or "method:=paper drives only to images and poses")
        if not (sightings := self._select_best_sightings(goal.sightings)):
            return refuse_unrecognised_goal(goal.sightings)
        if (target := next(filter(None, map(self.landmarks.get_by_key, sightings)), None)) is None:
            names = ", ".join(str(sighting.kind) for sighting in sightings.values())
            return ResolvedGoal(searchable=True, reason=f"not stitched: {names}")
        self._goal_index, stitches = target.key, self.stitches
        action = stitches.action(target, stitches.predict(target), target, sightings[target.key].z)
        T_map_base = stitches.apply_action(action) @ self._T_base_camera.inverse()
        return ResolvedGoal(T_map_base, action, in_view=target.key in self._sightings_by_index)

    def _start_map(self, T_map_base: SE2) -> None:
        self._map_id = uuid4().hex
        self._T_map_base = T_map_base
        self._dead_reckoned_pose = T_map_base  # Dead reckoning defines the map's axes.
        self.occupancy = OccupancyMap(config=self._stitcher_config.occupancy)
        self._samples = SampleBuffer(self._config.samples)
        self._positions_by_index: dict[int, deque[np.ndarray]] = defaultdict(
            lambda: deque(maxlen=self._config.position_buffer_size)
        )

    def _create_estimate(
        self, time_s: float, state: EstimateState, source_index: int = -1, reason: str = ""
    ) -> Estimate:
        covariance = UNKNOWN_POSE_COVARIANCE if state is EstimateState.LOST else np.diag(self._config.pose_sigmas) ** 2
        T_map_odom = self._T_map_base @ self._odometry.T_odom_base.inverse()
        return Estimate(time_s, self._T_map_base, covariance, state, reason, source_index, self._map_id, T_map_odom)

    def _select_best_sightings(self, sightings: Sequence[Sighting]) -> dict[int, Sighting]:
        """Return the best usable sighting of each object by its index, in order of reconstruction error."""
        class_names, best = list(self.landmarks.object_classes), dict[int, Sighting]()
        usable = self.landmarks.select_usable_sightings(sightings)
        for sighting in sorted(usable, key=lambda sighting: sighting.reconstruction_error):
            best.setdefault(class_names.index(str(sighting.kind)), sighting)
        return best

    def _update_landmarks(self) -> list[str]:
        """Chain the fitted matrices, and return a log line for each newly stitched object."""
        if (reference_index := self._samples.reference_index) is None:
            return []
        self._R_to_reference, P = chain_stitching_matrices(self._samples.pairs, reference_index), self._samples.P
        poses, z = self._samples.get_samples(reference_index)
        self._z_origin = np.median(np.linalg.inv(P) @ rho(-poses) @ (z @ P.T)[..., None], axis=0)[:, 0]
        object_classes, events = list(self.landmarks.object_classes.values()), []
        for index in self._R_to_reference:
            pose = SE2(*np.median(self._positions_by_index[index] or [np.zeros(2)], axis=0).tolist())
            if landmark := self.landmarks.get_by_key(index):
                self.landmarks.set_pose(landmark, pose)
            else:
                self.landmarks.add(Landmark(index, index, object_classes[index], pose))
                events.append(f"stitched {object_classes[index].name}")
        return events

    def _correct_pose(self) -> int:
        """Move the pose towards one stitched object's measurement. Return its index, or -1 if none is in view."""
        if not (indices := [index for index in self._sightings_by_index if index in self._R_to_reference]):
            return -1
        index, P = next((index for index in indices if index == self._goal_index), indices[0]), self._samples.P
        left = np.linalg.inv(P @ self._R_to_reference[index])
        measured = SE2(*solve_action(P, self._z_origin, left, self._sightings_by_index[index].z).tolist())
        predicted = self._T_map_base @ self._T_base_camera
        x, y, yaw = (np.array(predicted) + self._config.correction_gain * compute_action(predicted, measured)).tolist()
        self._T_map_base = SE2(x, y, wrap_angle(yaw)) @ self._T_base_camera.inverse()
        return index

    def _integrate_observations(self, frame: Frame) -> None:
        T_map_camera, object_classes = (
            self._T_map_base @ self._T_base_camera,
            list(self.landmarks.object_classes.values()),
        )
        extents = [sighting.extent for sighting in frame.sightings]
        self.occupancy.integrate_observations(T_map_camera, frame.camera.half_fov, extents, [])
        for index, sighting in self._sightings_by_index.items():
            if 0 < sighting.extent.floor_range_m < object_classes[index].range_m[1]:
                T_camera_object = sighting.extent.compute_ground_contact(object_classes[index].radius_m / 2)
                self._positions_by_index[index].append((T_map_camera @ T_camera_object).position)
