"""The scene experiments of Stitching Manifolds (E.2 and F.3), by either method, on a row of objects."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from stitch_ros.benchmarks.closed_loop import ClosedLoop, Model
from stitch_ros.benchmarks.papers.single_views import Manifold, evaluate_manifold
from stitch_ros.benchmarks.trajectories import follow_poses
from stitch_ros.geometry.camera import Camera
from stitch_ros.geometry.representation import compute_action, from_latent
from stitch_ros.geometry.se2 import SE2, SE2Array, rotation_matrix
from stitch_ros.geometry.viewpoint import Viewpoint
from stitch_ros.paper.model import PaperModel
from stitch_ros.paper.stitcher import PaperStitcher
from stitch_ros.perception.crop import CROP_PX, compute_window_intrinsics
from stitch_ros.simulation.config import SimulatorConfig
from stitch_ros.simulation.odometer import NO_DRIFT
from stitch_ros.simulation.scene import Scene, load_scene
from stitch_ros.simulation.simulator import Simulator
from stitch_ros.stitching.mapping.landmarks import Landmark

PATH_MARGIN_M = 1.5  # From the row to the rectangular path around it.
MAPPING_STEP_M, MAPPING_RATE_HZ = 0.2, 5.0
ROLLOUT_STEP_COUNT, DECODED_IMAGE_COUNT, NAVIGATION_STEP_COUNT = 400, 8, 6


class SceneResults(NamedTuple):
    """Positions are in the mesh frame of object 0, and NaN where the method has no estimate."""

    manifold: Manifold
    path: SE2Array  # The ground truth of `maintained` and `rollout`.
    maintained: np.ndarray  # (N, 2), estimated from the object in view.
    source_indices: np.ndarray  # (N,), that object's index, or -1.
    images: list[np.ndarray]  # From every tenth pose of the path.
    rollout: np.ndarray  # (N, 2), estimated from the first image and the actions.
    decoded_images: list[np.ndarray]
    routes: np.ndarray  # (trials, NAVIGATION_STEP_COUNT + 2, 2): the start, each step, and the target.
    landmark_count: int


def load_row_scene(object_count: int) -> Scene:
    """Return the first `object_count` objects of the scene `row`."""
    return Scene(objects=load_scene("row").objects[:object_count])


def run_scene_experiments(models: Sequence[Model], lap_count: int, trial_count: int, seed: int) -> SceneResults:
    """Map the row of `models` in `lap_count` laps, and run the experiments, with `trial_count` navigation trials.

    The actions are exact, as in the paper. The same `seed` gives both methods the same frames.
    """
    scene, rng = load_row_scene(len(models)), np.random.default_rng([seed, 10])
    manifold = evaluate_manifold(models[0], scene.objects[0].shape, 400, seed)
    with Simulator(scene, SimulatorConfig(seed=seed, rate_hz=MAPPING_RATE_HZ, **NO_DRIFT.model_dump())) as simulator:
        row, T_mesh_world = _MappedRow(simulator, models, lap_count, rng), simulator.world.poses[0].inverse()
        reference, path = row.landmarks.get(models[0].kind.name), row.create_path(ROLLOUT_STEP_COUNT)
        maintained, source_indices = row.maintain_latent(reference, path)
        rollout, decoded_images = row.predict_rollout(reference, path)
        endpoints = row.create_path(ROLLOUT_STEP_COUNT, is_perturbed=True)
        index_pairs = rng.integers(ROLLOUT_STEP_COUNT, size=(trial_count, 2)).tolist()
        routes = np.array([row.navigate_to_pose(endpoints.at(start), endpoints.at(end)) for start, end in index_pairs])
        return SceneResults(
            manifold,
            T_mesh_world @ path,
            manifold.T_mesh_z.apply(maintained[:, :2]),
            source_indices,
            [simulator.picture(path.at(index)).image for index in range(0, ROLLOUT_STEP_COUNT, 10)],
            manifold.T_mesh_z.apply(rollout[:, :2]),
            decoded_images,
            T_mesh_world.apply(routes),
            len(row.landmarks),
        )


class _MappedRow:
    def __init__(self, simulator: Simulator, models: Sequence[Model], lap_count: int, rng: np.random.Generator) -> None:
        self._simulator, self._loop, self._rng = simulator, ClosedLoop(simulator, models), rng
        self._models = {model.kind.name: model for model in models}
        self._row_start, self._row_end = simulator.world.poses[0].position, simulator.world.poses[-1].position
        stitcher, perimeter_m = self._loop.stitcher, 2 * (self._row_end[0] - self._row_start[0]) + 8 * PATH_MARGIN_M
        if isinstance(stitcher, PaperStitcher):
            stitcher.fits_online = False
        for _ in range(lap_count):
            lap = self.create_path(int(perimeter_m / MAPPING_STEP_M), is_perturbed=True)
            list(follow_poses(self._loop, map(lap.at, range(len(lap.x)))))
        if isinstance(stitcher, PaperStitcher):
            stitcher.fit_matrices()
        self._stitches = stitcher.stitches
        self._T_odom_world = simulator.cart.odometer.T_odom_base @ simulator.cart.T_world_base.inverse()
        self.landmarks = {landmark.object_class.name: landmark for landmark in stitcher.landmarks}

    def create_path(self, pose_count: int, is_perturbed: bool = False) -> SE2Array:
        """Return a rectangular lap that faces the row, with smooth random offsets if `is_perturbed`."""
        (x0, y0), (x1, y1) = self._row_start - PATH_MARGIN_M, self._row_end + PATH_MARGIN_M
        corners = np.array([[x0 + PATH_MARGIN_M, y0], [x1, y0], [x1, y1], [x0, y1], [x0, y0], [x0 + PATH_MARGIN_M, y0]])
        corner_distances = np.append(0, np.cumsum(np.abs(np.diff(corners, axis=0)).sum(axis=1)))
        distances = np.linspace(0, corner_distances[-1], pose_count)
        x, y = (np.interp(distances, corner_distances, column) for column in corners.T)
        nearest_x = np.clip(x, self._row_start[0], self._row_end[0])
        poses = SE2Array(x, y, np.arctan2(self._row_start[1] - y, nearest_x - x))
        if not is_perturbed:
            return poses
        knots = np.linspace(0, corner_distances[-1], int(corner_distances[-1] / 1.2))
        offsets = np.pad(
            self._rng.uniform([-0.9, -0.3, -0.35], [0.3, 0.3, 0.35], (len(knots) - 2, 3)), [(1, 1), (0, 0)]
        )
        return poses @ SE2Array(*(np.interp(distances, knots, column) for column in offsets.T))

    def maintain_latent(self, reference: Landmark | None, path: SE2Array) -> tuple[np.ndarray, np.ndarray]:
        """Figure 7: return z of `reference` along `path`, from whichever object is in view, and that object's index."""
        z, source_indices = np.full((len(path.x), 5), np.nan), np.full(len(path.x), -1)
        for index in range(len(z)):
            if reference and (observation := self._observe_landmark(path.at(index))):
                source, z_source = observation
                z[index] = self._stitches.R(reference, source) @ z_source
                source_indices[index] = list(self._models).index(source.object_class.name)
        return z, source_indices

    def predict_rollout(self, reference: Landmark | None, path: SE2Array) -> tuple[np.ndarray, list[np.ndarray]]:
        """Figure 8: return z of `reference` along `path`, from the first image and the actions, and decoded images."""
        camera, z = self._simulator.camera, np.full((len(path.x), 5), np.nan)
        images = [np.zeros((camera.height, camera.width, 3), np.uint8) for _ in range(DECODED_IMAGE_COUNT)]
        if reference and (observation := self._observe_landmark(path.at(0))):
            odometry = self._T_odom_world @ path
            actions = compute_action(odometry.select(np.append(0, np.arange(len(z) - 1))), odometry)
            z = self._stitches.rollout(*observation, actions) @ self._stitches.R(reference, observation[0]).T
            for image, latent in zip(images, z[:: ROLLOUT_STEP_COUNT // DECODED_IMAGE_COUNT]):
                for name, landmark in self.landmarks.items():
                    viewpoint = Viewpoint.from_pose(from_latent(self._stitches.R(landmark, reference) @ latent))
                    np.maximum(image, _decode_image(self._models[name], viewpoint, camera), out=image)
        return z, images

    def navigate_to_pose(self, start: SE2, target: SE2) -> list[np.ndarray]:
        """F.3.3: repeatedly solve for the action and apply it. Return the positions from `start`, then `target`'s."""
        positions, pose, goal = [start.position], start, self._observe_landmark(target)
        for _ in range(NAVIGATION_STEP_COUNT):
            if goal and (observation := self._observe_landmark(pose, preferred=goal[0])):
                action = self._stitches.action(*observation, *goal)
                x, y = pose.position + rotation_matrix(-self._T_odom_world.yaw) @ action[:2]
                pose = SE2(x, y, pose.yaw + action[2])
            positions.append(pose.position)
        return [*positions, target.position]

    def _observe_landmark(self, pose: SE2, preferred: Landmark | None = None) -> tuple[Landmark, np.ndarray] | None:
        """Return `preferred` if it is visible from `pose`, or else the landmark that reconstructs best, with its z."""
        candidates = [
            (self.landmarks[str(sighting.kind)], sighting)
            for sighting in self._loop.encoder.encode(*self._simulator.picture(pose), self._simulator.camera)
            if sighting.is_trusted and sighting.symmetry == 1 and sighting.kind in self.landmarks
        ]
        best = min(candidates, key=lambda pair: (pair[0] is not preferred, pair[1].reconstruction_error), default=None)
        return (best[0], best[1].z) if best else None


def _decode_image(model: Model, viewpoint: Viewpoint, camera: Camera) -> np.ndarray:
    """Return the full image of `camera` that `model` decodes for `viewpoint`, on black."""
    if isinstance(model, PaperModel):
        return cv2.resize(model.render_image(viewpoint), (camera.width, camera.height))
    crop, window = model.decoder.decode(viewpoint)
    K, (bearings, slopes) = (
        compute_window_intrinsics(window, CROP_PX, CROP_PX, window.bearing),
        cv2.split(camera.pixel_directions),
    )
    crop_pixels = np.dstack([(window.bearing - bearings) * K[0, 0], -slopes * K[1, 1]]) + K[:2, 2]
    return (255 * cv2.remap(crop[..., :3], crop_pixels.astype(np.float32), None, cv2.INTER_LINEAR)).astype(np.uint8)
