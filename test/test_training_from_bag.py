"""`stitch teach --bag`, on simulated recordings."""

from dataclasses import replace
from itertools import islice

import cv2
import numpy as np
import pytest
from PIL import Image

from stitch_ros.bags.options import BagOptions
from stitch_ros.bags.reader import open_bag
from stitch_ros.benchmarks.model_frame import fit_latent_frame
from stitch_ros.benchmarks.recordings import record_bag
from stitch_ros.errors import InputError
from stitch_ros.geometry.camera import Camera, Mount
from stitch_ros.geometry.se2 import SE2
from stitch_ros.geometry.viewpoint import ViewpointArray
from stitch_ros.interfaces.robot_model import OdometryNoise
from stitch_ros.perception.encoder import Encoder
from stitch_ros.perception.library import load_library
from stitch_ros.simulation.config import SimulatorConfig
from stitch_ros.simulation.scene import Placement, Scene, load_scene
from stitch_ros.simulation.simulator import Simulator
from stitch_ros.simulation.world import World
from stitch_ros.training import autoencoder_from_bag
from stitch_ros.training.bag_job import BagTrainingJob
from stitch_ros.training.bag_tracking import ObjectTracker, sample_frames
from stitch_ros.training.box_tracker import BoxTrackerConfig
from stitch_ros.training.config import TrainingConfig
from stitch_ros.training.from_bag import train_from_bag
from stitch_ros.training.network_segmenter import NetworkSegmenter
from stitch_ros.training.rendered_sequences import generate_zigzag_trajectory
from stitch_ros.training.sam_segmenter import SamSegmenter

SHORT_TRAJECTORY = [SE2(0.03 * index, 0.0, 0.02 * index) for index in range(6)]  # The second object leaves the image.
NO_MASKS = BagOptions(mask_topic="none")


def make_approximate_box(mask):
    x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
    return x - 5, y + 2, x + width + 3, y + height + 4


@pytest.fixture(scope="module")
def short_bag(tmp_path_factory):
    """Return a bag of a textured room with three objects, and the second object's mask in each frame."""
    path = tmp_path_factory.mktemp("bags") / "drive"
    with Simulator(load_scene("three"), SimulatorConfig(realistic=True)) as simulator:
        masks = [simulator.render_with_labels(pose)[1] == 2 for pose in SHORT_TRAJECTORY]
        record_bag(simulator, SHORT_TRAJECTORY, path)
    return path, masks


def test_the_object_in_the_box_is_trained_on_a_partial_orbit_although_another_is_larger(tmp_path, rng):
    scene = Scene(objects=[Placement(object="toy_truck", x=2, y=0), Placement(object="chair", x=2, y=3)])
    with Simulator(scene, SimulatorConfig(drive="differential", rate_hz=5)) as simulator:
        world = simulator.world
        trajectory = generate_zigzag_trajectory(world, rng, arc_rad=np.radians(240))
        poses = [world.poses[0] @ pose for pose in islice(trajectory, 0, 2100, 3)]
        world.set_object_pose(1, poses[0] @ SE2(1.2, 0.5))
        labels = simulator.render_with_labels(poses[0])[1]
        assert (labels == 2).sum() > 3 * (labels == 1).sum()

        def iterate_poses():
            yield from poses[:3]
            world.set_object_pose(1, SE2(2, 5))  # Outside the orbit, and still visible from parts of it.
            yield from poses[3:]

        record_bag(simulator, iterate_poses(), tmp_path / "truck")
        azimuths = np.linspace(-np.pi, np.pi, 120)
        ranges_m = np.where(np.abs(azimuths) < 1, 1.8 + 0.6 * azimuths, 1.5)
        test_poses = ViewpointArray(np.log(ranges_m), np.full(120, 0.1), azimuths).to_pose()
        test_views = [simulator.render_with_labels(world.poses[0] @ SE2(*pose)) for pose in np.transpose(test_poses)]

    config = TrainingConfig(crop_count=4200, step_count=400, segmenter_step_count=10, pose_labels={"round_count": 2})
    job = BagTrainingJob(bag=tmp_path / "truck", box=",".join(map(str, make_approximate_box(labels == 1))))
    summary = train_from_bag(job, tmp_path, tmp_path, config=config)
    (model,) = load_library(tmp_path)
    ((_, width_rad),), metrics = model.metadata.azimuth_gaps, model.metadata.metrics
    assert np.degrees(width_rad) == pytest.approx(120, abs=15) and "No training views" in summary
    assert (model.kind.name, model.kind.symmetry) == ("truck", 1) and "self-consistency" in summary
    assert metrics["position_cm"] < 6 and metrics["manifold_score"] < 2e-3
    assert Image.open(tmp_path / "truck.masks.png").size == (1120, 672)
    encoder = Encoder([model])
    sightings = [encoder.encode(image, labels == 1, simulator.camera)[0] for image, labels in test_views]
    is_trusted = np.array([sighting.is_trusted for sighting in sightings])
    estimated = np.array([sighting.viewpoint.to_pose().position for sighting in sightings])[is_trusted]
    expected = test_poses.position[is_trusted]
    assert np.median(np.linalg.norm(fit_latent_frame(estimated, expected).apply(estimated) - expected, axis=1)) < 0.04
    assert is_trusted[np.abs(azimuths) < np.radians(110)].mean() > 0.8
    assert not is_trusted[np.abs(azimuths) >= np.radians(126)].any()
    with pytest.raises(InputError, match="exists already"):
        train_from_bag(job, tmp_path, tmp_path)


def test_sam_segments_the_object_in_an_approximate_box_and_tracks_it_until_it_is_truncated(short_bag):
    path, expected_masks = short_bag
    with open_bag(path, NO_MASKS) as bag:
        frames, tracker = (
            list(sample_frames(bag, bag.odometry.at, 100)),
            ObjectTracker(bag, SamSegmenter(), BoxTrackerConfig()),
        )
        track = tracker.initialise_track(frames[0], make_approximate_box(expected_masks[0]))
        masks = [view.segment.to_image_mask(bag.camera) > 0 for view in tracker.track_object(track, frames)]
    assert len(masks) == sum(not expected[:, -1].any() for expected in expected_masks) == 3
    ious = [(mask & expected).sum() / (mask | expected).sum() for mask, expected in zip(masks, expected_masks)]
    assert ious[0] > 0.85 and min(ious) > 0.8


@pytest.mark.parametrize(
    "arguments, expected_message",
    [
        ({}, "shows several objects"),
        ({"options": NO_MASKS}, "with --box"),
        ({"box": "10,10,400,50"}, "inside the 320x240"),
        ({"box": "0,0,5,5", "model": "autoencoder"}, "no object in that box"),
    ],
)
def test_a_missing_or_invalid_box_is_refused_with_the_first_frame(short_bag, tmp_path, arguments, expected_message):
    with pytest.raises(InputError, match=rf"{expected_message}.*drive\.first\.png"):
        train_from_bag(BagTrainingJob(bag=short_bag[0], **arguments), tmp_path, tmp_path)
    assert Image.open(tmp_path / "drive.first.png").size == (360, 280)


def test_failed_retraining_preserves_all_earlier_results(short_bag, tmp_path):
    path, masks = short_bag
    earlier_paths = [tmp_path / f"drive.{suffix}" for suffix in ("safetensors", "png", "first.png", "masks.png")]
    for earlier_path in earlier_paths:
        earlier_path.write_bytes(b"earlier")
    with pytest.raises(InputError, match=r"only 3 views.*pending/drive\.masks\.png"):
        train_from_bag(
            BagTrainingJob(bag=path, box=make_approximate_box(masks[0]), model="autoencoder"),
            tmp_path,
            tmp_path,
            overwrite=True,
        )
    assert all(earlier_path.read_bytes() == b"earlier" for earlier_path in earlier_paths)
    assert Image.open(tmp_path / "pending/drive.masks.png").size == (1120, 672)


@pytest.fixture
def sequences(monkeypatch):
    """Return a list to which training appends its sequence and views, before it stops with an InputError."""

    def capture_sequence(name, sequence, *_):
        captured.append((sequence, list(sequence.views)))
        raise InputError("captured")

    captured = []
    monkeypatch.setattr(autoencoder_from_bag, "train_model", capture_sequence)
    return captured


@pytest.mark.parametrize("is_accurate", [True, False])
def test_only_an_accurate_network_extends_the_masks_to_all_frames(
    tmp_path, monkeypatch, models, sequences, is_accurate
):
    poses, teapot = [SE2(0.02 * index, 0.0, 0.0) for index in range(30)], models["teapot"]
    with Simulator(
        Scene(objects=[Placement(object="teapot", x=1.8, y=0.2)]), SimulatorConfig(masks=False)
    ) as simulator:
        masks = [simulator.render_with_labels(pose)[1] == 1 for pose in poses]
        record_bag(simulator, poses, tmp_path / "drive")
    teacher = NetworkSegmenter(teapot.segmenter, teapot.decoder.brightness, simulator.camera)
    for name, value in {"SamSegmenter": lambda _: teacher, "MAX_SAM_VIEW_COUNT": 6, "MIN_SAM_VIEW_COUNT": 5}.items():
        monkeypatch.setattr(autoencoder_from_bag, name, value)
    if is_accurate:
        monkeypatch.setattr(autoencoder_from_bag, "train_segmenter", lambda *_: teapot.segmenter)
    job = BagTrainingJob(bag=tmp_path / "drive", box=make_approximate_box(masks[0]), model="autoencoder")
    with pytest.raises(InputError, match="captured"):
        train_from_bag(job, tmp_path, tmp_path, config=TrainingConfig(segmenter_step_count=10))
    ((sequence, views),) = sequences
    assert sequence.segmenter and (len(views) > 25 if is_accurate else len(views) < 8)
    for view, mask in list(zip(views, masks))[: None if is_accurate else 1]:
        assert (view.mask & mask).sum() / (view.mask | mask).sum() > 0.7


def test_a_network_segments_the_image_of_a_rolled_camera(models):
    with World([Placement(object="chair", x=1.8, y=0.3)], camera := Camera.from_fov()) as world:
        image, mask = (np.ascontiguousarray(np.rot90(array, 2)) for array in world.render(SE2()))
    camera = replace(camera, mount=Mount.from_pitch(0.3, 0.0, SE2(), roll=np.pi))
    segmenter = NetworkSegmenter(models["chair"].segmenter, models["chair"].decoder.brightness, camera)
    estimated = segmenter.segment_box(image, make_approximate_box(mask)).to_image_mask(camera)
    assert (estimated & mask).sum() / (estimated | mask).sum() > 0.8


@pytest.mark.parametrize("has_texture", [False, True])
def test_labels_come_from_keypoints_or_else_from_odometry(tmp_path, sequences, has_texture):
    noise = OdometryNoise(position_noise_m=0.02, heading_noise_rad=0.03)
    scene = Scene(objects=[Placement(object="teapot", x=2.8, y=0.4)])
    config = SimulatorConfig(realistic=has_texture, heading_bias_rad_m=0.0, heading_noise_rad=0.03, rate_hz=5)
    with Simulator(scene, config) as simulator:
        record_bag(simulator, [SE2(0.025 * index, 0.0, 0.0) for index in range(60)], tmp_path / "drive")
    job = BagTrainingJob(bag=tmp_path / "drive", odometry_noise=noise, model="autoencoder")
    with pytest.raises(InputError, match="captured"):
        train_from_bag(job, tmp_path, tmp_path)
    ((sequence, views),) = sequences
    assert sequence.has_adjusted_poses == has_texture and sequence.odometry_noise == (None if has_texture else noise)
    with open_bag(job.bag) as bag:
        odometry_yaws = [bag.odometry.at(time_ns).yaw for time_ns in bag.stamps_ns]
    assert (np.std([view.T_odom_camera.yaw for view in views]) < 0.7 * np.std(odometry_yaws)) == has_texture
