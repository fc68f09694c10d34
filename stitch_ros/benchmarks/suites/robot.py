"""The `robot` suite: no masks, a textured room, a low-quality camera, and training from a bag and one bounding box."""

import time
from collections import defaultdict
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import cv2
import numpy as np

from stitch_ros.benchmarks.closed_loop import ClosedLoop
from stitch_ros.benchmarks.config import BenchmarkConfig, Metrics, Samples, pool_samples
from stitch_ros.benchmarks.layouts import add_clutter, create_placement, create_random_scene
from stitch_ros.benchmarks.model_cache import prepare_models
from stitch_ros.benchmarks.model_frame import estimate_camera_pose, fit_latent_frame
from stitch_ros.benchmarks.perturbed_views import RenderedView
from stitch_ros.benchmarks.recordings import record_bag
from stitch_ros.demo.alignment import compute_aligned_rmse
from stitch_ros.geometry.se2 import SE2Array
from stitch_ros.parallel import run_in_parallel
from stitch_ros.perception.encoder import Encoder
from stitch_ros.perception.keypoints.extractor import KeypointConfig
from stitch_ros.perception.library import load_model
from stitch_ros.perception.library_paths import get_model_path
from stitch_ros.simulation.config import SimulatorConfig
from stitch_ros.simulation.scene import Scene, Shape
from stitch_ros.simulation.simulator import Simulator
from stitch_ros.simulation.viewing import compute_viewing_range, is_fully_visible, sample_viewpoint
from stitch_ros.training.from_bag import BagTrainingJob, train_from_bag
from stitch_ros.training.rendered_sequences import RATE_HZ, generate_zigzag_trajectory


class CameraSpec(NamedTuple):
    """A camera's height above the floor, and its image size."""

    height_m: float
    image_width: int
    image_height: int


CAMERAS = [CameraSpec(0.3, 320, 240), CameraSpec(0.1, 250, 250), CameraSpec(0.3, 250, 250), CameraSpec(0.1, 320, 240)]
SCAN_ROOM_INDICES, ROUTE_CLUTTER_COUNT = (0, 3), 2  # These rooms have a laser scan, and clutter among the objects.
BOX_METRICS = ("box_taught_cm", "box_teach_s")
TRAINING_DRIVE_S = 200
CLASS_NAME = "object"  # Of the model that is trained from a bag.
ALIGNMENT_VIEW_COUNT, TEST_VIEW_COUNT = 100, 200


def measure_metrics(config: BenchmarkConfig) -> Metrics:
    """Return the metrics that `config` requests. Every second object is trained, and the others are clutter."""
    shapes = config.list_shapes()
    trained, clutter = shapes[::2], shapes[1::2]
    metrics: Metrics = {}
    if config.only_metric not in BOX_METRICS:
        jobs = [
            (config, trained, clutter, prepare_models(trained, camera_height_m=camera.height_m), index)
            for index, camera in enumerate(CAMERAS[: config.select_size(None, 2)])
        ]
        rooms = list(run_in_parallel(run_room, jobs, "rooms"))
        iou_names = {name for samples in rooms for name in samples if name.startswith("iou/")}
        metrics = {
            "mask_iou": float(np.mean([np.median(pool_samples(rooms, name)) for name in sorted(iou_names)])),
            "pose_rmse_cm": 100 * float(np.sqrt(np.mean(np.square(pool_samples(rooms, "pose"))))),
            "reached_pct": 100 * float(np.mean(pool_samples(rooms, "reached"))),
            "collisions": sum(pool_samples(rooms, "collisions")),
            "frame_ms": 1000 * float(np.median(pool_samples(rooms, "frame"))),
        }
    if config.is_requested(*BOX_METRICS) and (config.only_metric or not config.quick):
        indices = config.create_rng(9).permutation(len(trained))[:2].tolist()
        box_jobs = [(config, trained[index], clutter, index) for index in indices]
        errors_cm, times_s = zip(*run_in_parallel(evaluate_box_training, box_jobs, "bags"))
        metrics |= {"box_taught_cm": float(np.mean(errors_cm)), "box_teach_s": max(times_s)}
    return metrics


def run_room(
    config: BenchmarkConfig, trained: Sequence[Shape], clutter: Sequence[Shape], model_paths: Sequence[Path], index: int
) -> Samples:
    """Explore the room of camera `index` and drive to goals. `model_paths` are the models of the shapes `trained`."""
    rng, trained = config.create_rng(index), trained[: config.select_size(None, 3)]
    has_scan = index in SCAN_ROOM_INDICES
    route_clutter = clutter[: ROUTE_CLUTTER_COUNT * has_scan]
    scene = add_clutter(create_random_scene(trained, rng, route_clutter), clutter[len(route_clutter) :], rng)
    models = [load_model(path) for path in model_paths]
    simulator_config = _create_simulator_config(CAMERAS[index], rng).model_copy(update={"scan": has_scan})
    with Simulator(scene, simulator_config) as simulator:
        samples = _measure_mask_ious(simulator, Encoder(models), len(trained), config.select_size(25, 5), rng)
        if config.only_metric == "mask_iou":
            return samples
        loop = ClosedLoop(simulator, models, KeypointConfig())
        loop.explore_scene()
        loop.pose_pairs.clear()
        goal_runs = loop.run_random_goals(config.select_size(25, 2), rng, f"room {index}", range(len(trained)))
        estimated, ground_truth = (SE2Array.stack(poses).position for poses in zip(*loop.pose_pairs))
        return samples | {
            "reached": [run.reached for run in goal_runs],
            "pose": [compute_aligned_rmse(estimated, ground_truth)],
            "collisions": [simulator.cart.collision_count],
            "frame": loop.frame_times_s,
        }


def evaluate_box_training(
    config: BenchmarkConfig, shape: Shape, clutter: Sequence[Shape], index: int
) -> tuple[float, float]:
    """Train `shape` from a bag and one box on one core, and test it without masks in another room with `clutter`.

    Return the median position error in centimetres and the training time in seconds.
    """
    rng = config.create_rng(9, index)
    scene = Scene(objects=(create_placement(shape, 3.0, 0.0, rng),), bounds=(-0.5, -3.5, 6.5, 3.5))
    with TemporaryDirectory() as temp_directory:
        directory = Path(temp_directory)
        with Simulator(add_clutter(scene, clutter, rng), _create_simulator_config(CAMERAS[0], rng)) as simulator:
            trajectory = islice(generate_zigzag_trajectory(simulator.world, rng), int(TRAINING_DRIVE_S * RATE_HZ))
            poses = [simulator.world.poses[0] @ pose for pose in trajectory]
            x, y, width, height = cv2.boundingRect((simulator.render_with_labels(poses[0])[1] == 1).view(np.uint8))
            record_bag(simulator, poses, directory / "bag")
        start_s, box = time.monotonic(), (x - 2, y - 2, x + width + 2, y + height + 2)
        job = BagTrainingJob(bag=directory / "bag", name=CLASS_NAME, box=box)
        train_from_bag(job, directory, config.plot_directory or directory)
        training_time_s = time.monotonic() - start_s
        encoder = Encoder([load_model(get_model_path(directory, CLASS_NAME))])
    with Simulator(add_clutter(scene, clutter, rng), _create_simulator_config(CAMERAS[0], rng)) as simulator:
        return _measure_position_error_cm(simulator, encoder, CLASS_NAME, rng), training_time_s


def _create_simulator_config(camera: CameraSpec, rng: np.random.Generator) -> SimulatorConfig:
    return SimulatorConfig(
        drive="differential",
        masks=False,
        realistic=True,
        camera_height_m=camera.height_m,
        image_width=camera.image_width,
        image_height=camera.image_height,
        seed=int(rng.integers(2**31)),
    )


def _sample_view(simulator: Simulator, object_index: int, rng: np.random.Generator) -> RenderedView:
    """Return a view from a free position, with the object `object_index` in range and entirely inside the image."""
    world, camera, bounds = simulator.world, simulator.camera, simulator.scene.drivable_bounds
    range_m = compute_viewing_range(world.sizes_m[object_index], camera)
    while True:
        T_mesh_camera = sample_viewpoint(rng, range_m, world.radii_m[object_index], camera).to_pose()
        pose = world.poses[object_index] @ T_mesh_camera @ camera.mount.T_base_camera.inverse()
        if ((pose.position > bounds[:2]) & (pose.position < bounds[2:])).all() and world.find_collision(pose) is None:
            image, labels = simulator.render_with_labels(pose)
            if is_fully_visible(mask := (labels == object_index + 1).view(np.uint8)):
                return RenderedView(image, mask, T_mesh_camera)


def _measure_mask_ious(
    simulator: Simulator, encoder: Encoder, object_count: int, view_count: int, rng: np.random.Generator
) -> Samples:
    """Return the intersections over unions of the first `object_count` objects. An undetected object scores 0."""
    samples: Samples = defaultdict(list)
    for index, class_name in list(enumerate(simulator.world.class_names))[:object_count] * view_count:
        view = _sample_view(simulator, index, rng)
        masks = [
            segment.to_image_mask(simulator.camera)
            for segment, sighting in encoder.encode_segments(view.image, None, simulator.camera)
            if sighting.kind == class_name
        ]
        ious = [(mask & view.mask).sum() / (mask | view.mask).sum() for mask in masks]
        samples[f"iou/{class_name}"].append(max(ious, default=0.0))
    return samples


def _measure_position_error_cm(
    simulator: Simulator, encoder: Encoder, class_name: str, rng: np.random.Generator
) -> float:
    """Return the median error over views of the first object. A view without a trusted sighting has infinite error."""
    views = [_sample_view(simulator, 0, rng) for _ in range(ALIGNMENT_VIEW_COUNT + TEST_VIEW_COUNT)]
    poses = [estimate_camera_pose(encoder.encode(view.image, None, simulator.camera), class_name) for view in views]
    pairs = [
        (pose.position, view.T_mesh_camera.position) for pose, view in zip(poses[:ALIGNMENT_VIEW_COUNT], views) if pose
    ]
    if len(pairs) < 2:
        return np.inf
    T_mesh_model = fit_latent_frame(*np.swapaxes(pairs, 0, 1))
    errors_m = [
        (T_mesh_model @ pose).distance_to(view.T_mesh_camera) if pose else np.inf for pose, view in zip(poses, views)
    ]
    return 100 * float(np.median(errors_m[ALIGNMENT_VIEW_COUNT:]))
