"""Trials on one mapped scene: tracking, rollouts, kidnaps and moved objects."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from stitch_ros.benchmarks.baselines.chaining import build_chained_map
from stitch_ros.benchmarks.closed_loop import ClosedLoop
from stitch_ros.benchmarks.coverage import is_within_95_ellipsoid
from stitch_ros.benchmarks.trajectories import follow_poses
from stitch_ros.demo.alignment import compute_aligned_rmse
from stitch_ros.geometry.representation import compute_action, from_latent
from stitch_ros.geometry.se2 import SE2, SE2Array, fit_rigid_transform, wrap_angle
from stitch_ros.interfaces.estimate import Estimate
from stitch_ros.stitching.frontend.relocalisation import find_pose_hypotheses
from stitch_ros.stitching.map_store import MapStore
from stitch_ros.stitching.stitcher import Stitcher
from stitch_ros.stitching.stitches import Stitches

STOP_COUNT, STOP_FRAME_COUNT = 6, 30
ROLLOUT_STEP_COUNT, MIN_ROLLOUT_DISTANCE_M, MAX_ROLLOUT_RANGE_M = 400, 3.0, 3.0
MIN_KIDNAP_DISTANCE_M, KIDNAP_FRAME_COUNT, RELOCALISATION_TOLERANCE_M = 1.0, 150, 0.05
MOVED_OBJECT_TOLERANCE_M, STATIC_OBJECT_TOLERANCE_M = 0.03, 0.01

type PosesByName = Mapping[str, SE2]


def check_pose_coverage(estimates: Sequence[Estimate], ground_truth: SE2Array) -> list[bool]:
    """Return whether each of `estimates` has `ground_truth` in its 95% ellipsoid, after one rigid alignment of all."""
    estimated = SE2Array.stack([estimate.pose for estimate in estimates])
    aligned = fit_rigid_transform(ground_truth.position, estimated.position) @ ground_truth
    errors = np.column_stack([estimated.position - aligned.position, wrap_angle(estimated.yaw - aligned.yaw)])
    return [is_within_95_ellipsoid(error, estimate.covariance) for error, estimate in zip(errors, estimates)]


class MapTrials:
    """Maps the scene of `loop` by following the closed `route` once; each method then runs a trial on that map.

    `T_mesh_models` has the frame of each object's model, in the order of the scene's objects.
    """

    def __init__(
        self, loop: ClosedLoop, route: Sequence[SE2], T_mesh_models: Sequence[SE2], rng: np.random.Generator
    ) -> None:
        assert isinstance(loop.stitcher, Stitcher)
        self._loop, self._stitcher, self._world = loop, loop.stitcher, loop.simulator.world
        self._route, self._T_mesh_models, self._rng = route, T_mesh_models, rng
        self._mapping_frames = [loop.sightings for _ in follow_poses(loop, route)]

    def compute_map_error_m(self) -> float:
        """Return the RMSE of the landmark positions."""
        return self._compute_error_m(self._get_landmark_poses())

    def compute_chain_error_m(self) -> float:
        """Return the RMSE of the map that chaining pairs gives from the same sightings."""
        return self._compute_error_m(build_chained_map(self._mapping_frames, list(self._get_ground_truth())))

    def run_tracking_trial(self) -> tuple[float, list[bool]]:
        """Follow the route again, with stops. Return the pose RMSE in metres, and each pose's coverage."""
        frame_counts = np.ones(len(self._route), int)
        frame_counts[self._rng.choice(len(frame_counts), STOP_COUNT)] = STOP_FRAME_COUNT
        offset = SE2(*self._rng.uniform(-0.04, 0.04, 3))  # So that no image is one that the map was built from.
        poses = [pose @ offset for pose, count in zip(self._route, frame_counts) for _ in range(count)]
        estimates, ground_truth = list(follow_poses(self._loop, poses)), SE2Array.stack(poses)
        estimated = SE2Array.stack([estimate.pose for estimate in estimates])
        rmse_m = compute_aligned_rmse(estimated.position, ground_truth.position)
        return rmse_m, check_pose_coverage(estimates, ground_truth)

    def run_rollout_trial(self) -> float:
        """From one image and exact actions, predict z of each object in range at the end. Return the largest error."""
        simulator, ground_truth = self._loop.simulator, self._get_ground_truth()
        while True:
            start_index = int(self._rng.integers(len(self._route)))
            poses = self._get_route_poses(start_index, np.arange(ROLLOUT_STEP_COUNT + 1))
            if poses[0].distance_to(poses[-1]) < MIN_ROLLOUT_DISTANCE_M:
                # A lap may be about as long as the rollout: then halve the speed.
                poses = self._get_route_poses(start_index, np.arange(ROLLOUT_STEP_COUNT + 1) // 2)
            sightings = self._loop.encoder.encode(*simulator.picture(poses[0]), simulator.camera)
            trusted = [sighting for sighting in sightings if sighting.is_trusted]
            if trusted and poses[0].distance_to(poses[-1]) >= MIN_ROLLOUT_DISTANCE_M:
                break
        if len(hypotheses := find_pose_hypotheses(trusted, self._stitcher.landmarks)) != 1:
            return np.inf
        odometry = SE2(*self._rng.uniform(-3, 3, 3)) @ SE2Array.stack(poses)
        stitches = Stitches(hypotheses[0].pose @ odometry.at(0).inverse(), hypotheses[0].pose)
        source = hypotheses[0].matches[0].landmark
        actions = compute_action(odometry.select(slice(None, -1)), odometry.select(slice(1, None)))
        z = stitches.rollout(source, stitches.predict(source), actions)[-1]
        return max(
            from_latent(stitches.R(landmark, source) @ z).distance_to(T_object_end)
            for landmark in self._stitcher.landmarks
            if (T_object_end := ground_truth[landmark.object_class.name].inverse() @ poses[-1]).length
            < MAX_ROLLOUT_RANGE_M
            and landmark.object_class.symmetry == 1
        )

    def run_kidnap_trial(self) -> float:
        """Move the base without odometry. Count the frames with two trusted objects until it is localised."""
        base, T_world_map, frame_count = self._loop.simulator.cart, self._fit_T_world_map(), 0
        while True:
            poses = self._get_route_poses(int(self._rng.integers(len(self._route))), np.arange(KIDNAP_FRAME_COUNT))
            if poses[0].distance_to(base.T_world_base) >= MIN_KIDNAP_DISTANCE_M:
                break
        base.T_world_base = poses[0]
        for pose, estimate in zip(poses, follow_poses(self._loop, poses)):
            frame_count += sum(sighting.is_trusted for sighting in self._loop.sightings) >= 2
            error_m = (T_world_map @ estimate.pose).distance_to(pose)
            if estimate.has_pose and error_m < RELOCALISATION_TOLERANCE_M:
                return frame_count
        return np.inf

    def run_repair_trials(self, trial_count: int) -> list[bool]:
        """`trial_count` times from the same map: move an object, follow the route, and check the map."""
        results = []
        with TemporaryDirectory() as temp_directory:
            store = MapStore(Path(temp_directory) / "map.safetensors")
            store.save(self._stitcher.map)
            for _ in range(trial_count):
                self._stitcher.set_map(store.load())
                self._loop.simulator.cart.T_world_base = self._route[0]
                index, original_pose = self._move_random_object()
                for _ in follow_poses(self._loop, self._route):
                    pass
                results.append(self._is_map_repaired(self._world.class_names[index]))
                self._world.set_object_pose(index, original_pose)
        return results

    def _get_route_poses(self, start_index: int, offsets: np.ndarray) -> list[SE2]:
        return [self._route[(start_index + offset) % len(self._route)] for offset in offsets.tolist()]

    def _get_ground_truth(self) -> PosesByName:
        objects = zip(self._world.class_names, self._world.poses, self._T_mesh_models)
        return {name: T_world_mesh @ T_mesh_model for name, T_world_mesh, T_mesh_model in objects}

    def _get_landmark_poses(self) -> PosesByName:
        landmarks = self._stitcher.landmarks
        return {landmarks.get_label(landmark): landmark.pose for landmark in landmarks}

    def _compute_error_m(self, poses: PosesByName) -> float:
        """Return the aligned RMSE of `poses`, which is infinite if an object is missing or duplicated."""
        ground_truth = self._get_ground_truth()
        if poses.keys() != ground_truth.keys():
            return np.inf
        return compute_aligned_rmse(_stack_positions(poses, list(poses)), _stack_positions(ground_truth, list(poses)))

    def _fit_T_world_map(self, excluded_name: str = "") -> SE2:
        ground_truth, estimated = self._get_ground_truth(), self._get_landmark_poses()
        names = [name for name in ground_truth if name in estimated and name != excluded_name]
        return fit_rigid_transform(_stack_positions(estimated, names), _stack_positions(ground_truth, names))

    def _move_random_object(self) -> tuple[int, SE2]:
        """Move an object to a free position in range of the route. Return its index and its previous pose."""
        world, rng, route = self._world, self._rng, SE2Array.stack(self._route)
        while True:
            previous_pose = world.poses[index := int(rng.integers(len(world.poses)))]
            direction = SE2(yaw=rng.uniform(-np.pi, np.pi))
            pose = previous_pose @ direction @ SE2(rng.uniform(0.3, 1.0), 0.0, rng.uniform(-3, 3))
            clearances_m = SE2Array.stack(world.poses).distance_to(pose) - world.radii_m - world.radii_m[index]
            if np.delete(clearances_m, index).min() > 0.05 and 0.8 < route.distance_to(pose).min() < 2.0:
                world.set_object_pose(index, pose)
                return index, previous_pose

    def _is_map_repaired(self, moved_name: str) -> bool:
        ground_truth, estimated = self._get_ground_truth(), self._get_landmark_poses()
        T_world_map = self._fit_T_world_map(excluded_name=moved_name)
        return estimated.keys() == ground_truth.keys() and all(
            (T_world_map @ estimated[name]).distance_to(pose)
            < (MOVED_OBJECT_TOLERANCE_M if name == moved_name else STATIC_OBJECT_TOLERANCE_M)
            for name, pose in ground_truth.items()
        )


def _stack_positions(poses: PosesByName, names: Sequence[str]) -> np.ndarray:
    return SE2Array.stack([poses[name] for name in names]).position
