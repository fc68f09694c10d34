"""Keypoint models from one drive past an object, and their sightings in a robot's encoder."""

import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from textured_world import (
    BOX_SIZE_M,
    CAMERA,
    TEXTURE_SIZE_PX,
    create_box,
    create_room,
    create_texture,
    record_drive,
    render_robot_view,
)

from stitch_ros.errors import InputError
from stitch_ros.geometry.camera import Camera, Mount
from stitch_ros.geometry.se2 import SE2, wrap_angle
from stitch_ros.geometry.se3 import lift_planar_pose, transform_points
from stitch_ros.geometry.statistics import compute_mahalanobis_sq
from stitch_ros.geometry.viewpoint import Viewpoint
from stitch_ros.interfaces.sighting import SightingStatus
from stitch_ros.perception.encoder import Encoder
from stitch_ros.perception.keypoint_objects import search
from stitch_ros.perception.keypoint_objects.detector import KeypointDetector, KeypointDetectorConfig
from stitch_ros.perception.keypoint_objects.image import PinholeImage
from stitch_ros.perception.keypoint_objects.sightings import create_sighting
from stitch_ros.perception.library import load_library
from stitch_ros.stitching.stitcher import Stitcher
from stitch_ros.training.bag_job import BagTrainingJob
from stitch_ros.training.from_bag import train_from_bag
from stitch_ros.training.keypoints.config import KeypointTrainingConfig
from stitch_ros.visualisation.overlay import draw_overlay

CONFIG = KeypointTrainingConfig(max_drive_view_count=7)
OTHER_ROOM = create_room(seed=200, wall_x_m=-1.5)
WIDE_CAMERA = replace(
    Camera.from_fov(400, 300, 65.0),
    mount=Mount.from_pitch(0.55, 0.25, SE2()),
    distortion=np.array([-0.15, 0.02, 0, 0, 0]),
)


def create_arc(start_azimuth, side=1):
    """Return the poses of a forward-only drive on a spiral, with the origin at a constant bearing."""
    log_ranges = np.linspace(0.6, -0.2, 25)
    azimuths = start_azimuth + side * np.tan(0.33) * (log_ranges[0] - log_ranges)
    return [Viewpoint(log_range, side * 0.33, azimuth).to_pose() for log_range, azimuth in zip(log_ranges, azimuths)]


def train_on_drive(rectangles, poses, directory, **options):
    box = record_drive(rectangles, poses, directory / "bag")
    job = BagTrainingJob(**{"bag": directory / "bag", "name": "box", "box": box, "keypoints": CONFIG, **options})
    return train_from_bag(job, directory / "library", directory / "reports")


def get_model_frame(model, poses):
    """Return T_box_model by the last and nearest view, whose true pose is the last of `poses`."""
    return poses[-1] @ Mount.from_transform(model.views["T_object_optical"][-1]).T_base_camera.inverse()


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Return the directory of a box that was trained 10 cm from a wall, its model, and T_box_model."""
    directory, poses = tmp_path_factory.mktemp("arc"), create_arc(0.3)
    summary = train_on_drive(create_box() + create_room(), poses, directory)
    assert "keypoint model" in summary and "held-out frames" in summary and "Record next" in summary
    (model,) = load_library(directory / "library")
    return directory, model, get_model_frame(model, poses)


def assert_sighting_is_accurate(sighting, T_box_model, T_box_camera):
    assert sighting.is_trusted and sighting.kind == "box"
    assert (T_box_model @ sighting.viewpoint.to_pose()).distance_to(T_box_camera) < 0.03
    residual = sighting.viewpoint.compute_residual(Viewpoint.from_pose(T_box_model.inverse() @ T_box_camera))
    assert compute_mahalanobis_sq(residual, sighting.covariance) < 20


def assert_points_are_on_box(model, T_box_model):
    points = np.column_stack([T_box_model.apply(model.points[:, :2]), model.points[:, 2] - BOX_SIZE_M[2] / 2])
    assert (np.abs(points) < BOX_SIZE_M / 2 + 0.05).all(axis=1).mean() > 0.97


def test_the_floor_and_the_wall_are_not_part_of_the_model(trained):
    directory, model, T_box_model = trained
    assert_points_are_on_box(model, T_box_model)
    assert T_box_model.length < 0.08 and 0.3 < T_box_model.yaw < 0.6 and model.metadata.metrics["position_cm"] < 1
    assert {path.name for path in (directory / "reports").iterdir()} == {"box.png", "box.first.png"}


def test_an_object_on_a_shelf_is_separated_from_it(tmp_path):
    shelf, poses = create_box(size_m=(0.5, 1.6, 0.15), seed=3), create_arc(0.3)
    train_on_drive(create_box(base_height_m=0.15) + shelf + create_room(), poses, tmp_path)
    (model,) = load_library(tmp_path / "library")
    assert_points_are_on_box(model, get_model_frame(model, poses))
    assert transform_points(np.array(model.metadata.T_source_object), np.zeros(3))[2] == pytest.approx(0.15, abs=0.05)


@pytest.mark.parametrize(
    "viewpoint, camera, stand_height_m, occluders",
    [
        (Viewpoint(0.4, 0.1, 0.1), CAMERA, 0.0, []),
        (Viewpoint(np.log(0.45), 0.0, 0.6), CAMERA, 0.0, []),
        (Viewpoint(0.0, -0.2, 0.8), WIDE_CAMERA, 0.1, []),
        (Viewpoint(0.0, CAMERA.half_fov, 0.4), CAMERA, 0.0, []),
        (Viewpoint(0.2, 0.0, 0.4), CAMERA, 0.0, create_box(SE2(0.55, 0.02), seed=4, size_m=(0.1, 0.4, 0.6))),
    ],
    ids=["far", "near", "other camera and stand", "cut by the frame", "half hidden"],
)
def test_the_object_is_located_in_another_room(trained, viewpoint, camera, stand_height_m, occluders):
    _, model, T_box_model = trained
    scene = create_box(base_height_m=stand_height_m) + occluders + OTHER_ROOM
    (sighting,) = Encoder([model]).encode(render_robot_view(scene, viewpoint.to_pose(), camera)[0], None, camera)
    assert_sighting_is_accurate(sighting, T_box_model, viewpoint.to_pose())


def test_scaled_mirrored_and_untrained_objects_are_rejected(trained):
    encoder, pose = Encoder([trained[1]]), Viewpoint(0.0, 0.0, 0.4).to_pose()
    (scaled,) = encoder.encode(render_robot_view(create_box(scale=0.8) + OTHER_ROOM, pose)[0], None, CAMERA)
    assert scaled.kind is None and scaled.verdict is SightingStatus.UNKNOWN
    mirrored_image = render_robot_view(create_box() + OTHER_ROOM, pose)[0][:, ::-1].copy()
    for image in (mirrored_image, render_robot_view(create_box(seed=7) + create_room(), pose)[0]):
        assert not any(sighting.kind for sighting in encoder.encode(image, None, CAMERA))


def test_an_object_of_another_colour_is_rejected_and_a_tinted_one_is_not(trained):
    patches = trained[1].patches.copy()
    patches["colour"] = patches["colour"] * [1, 0.9, 0.8]
    encoder = Encoder([replace(trained[1], patches=patches)])
    image = render_robot_view(create_box() + OTHER_ROOM, Viewpoint(0.0, 0.0, 0.4).to_pose())[0]
    for gains, expected_count in (([1, 1, 1], 1), ([1, 0.8, 0.6], 1), ([0.3, 1, 1], 0)):
        assert len(encoder.encode(np.uint8(image * gains), None, CAMERA)) == expected_count


def test_an_object_that_also_fits_the_flipped_image_is_uncertain(trained, monkeypatch):
    model, pose = trained[1], Viewpoint(0.0, 0.0, 0.4).to_pose()
    image = render_robot_view(create_box() + OTHER_ROOM, pose)[0]
    # The object becomes its own mirror image.
    monkeypatch.setattr(PinholeImage, "flip_horizontally", lambda self: self)
    monkeypatch.setattr(search, "flip_features", lambda features, _: features)
    (sighting,) = Encoder([model]).encode(image, None, CAMERA)
    assert sighting.kind == "box" and sighting.verdict is SightingStatus.UNCERTAIN


def test_a_symmetric_object_is_uncertain_even_if_no_feature_votes_in_the_flipped_image(tmp_path, monkeypatch):
    half = create_texture(0)[:, : TEXTURE_SIZE_PX // 2]
    scene = [face._replace(texture=np.hstack([half, half[:, ::-1]])) for face in create_box()] + OTHER_ROOM
    assert "resembles its mirror image" in train_on_drive(scene, create_arc(-0.1), tmp_path)
    monkeypatch.setattr(search, "flip_features", lambda features, _: features[:0])
    image = render_robot_view(scene, Viewpoint(0.2, 0.0, 0.15).to_pose())[0]
    (sighting,) = Encoder(load_library(tmp_path / "library")).encode(image[:, ::-1].copy(), None, CAMERA)
    assert sighting.kind == "box" and sighting.verdict is SightingStatus.UNCERTAIN


def test_a_nearby_alternative_pose_adds_variance_and_a_distant_one_is_not_trusted(trained):
    model, image = trained[1], render_robot_view(create_box() + OTHER_ROOM, Viewpoint(0.0, 0.0, 0.4).to_pose())[0]
    config = KeypointDetectorConfig()
    (estimate,) = KeypointDetector({"box": model}, config).estimate_poses(image, CAMERA)
    alone, near, far = (
        create_sighting(model, estimate, other_poses, CAMERA, 0.3, config.sighting)
        for other_poses in ([], *([estimate.T_optical_object @ lift_planar_pose(SE2(yaw=yaw))] for yaw in (0.1, 0.5)))
    )
    assert near.is_trusted and near.covariance[2, 2] == pytest.approx(alone.covariance[2, 2] + 0.05**2, rel=0.01)
    assert far.verdict is SightingStatus.UNCERTAIN


def test_a_mask_gives_one_sighting_per_segment_and_a_copy_of_the_model_is_a_look_alike(trained, models):
    _, model, T_box_model = trained
    pose = Viewpoint(0.3, 0.2, 0.4).to_pose()
    image, indices = render_robot_view(create_box() + create_box(SE2(-0.2, 0.6), seed=7) + OTHER_ROOM, pose)
    mask, encoder = np.uint8((indices // 5 + 1) * (indices < 10)), Encoder([model, models["duck"]])
    detections = encoder.encode_segments(image, mask, CAMERA)
    assert [sighting.kind for _, sighting in detections].count(None) == 1 and len(detections) == 2
    ((segment, sighting),) = (detection for detection in detections if detection[1].kind)
    assert segment.pixel_count == (mask == 1).sum() and draw_overlay(image, detections, encoder.models).any()
    assert_sighting_is_accurate(sighting, T_box_model, pose)
    copy = model.update_metadata(kind=replace(model.kind, name="copy"))
    assert [item.verdict for item in Encoder([model, copy]).encode(image, None, CAMERA)] == [SightingStatus.LOOK_ALIKE]


def test_duplicates_are_tracked_in_a_video_and_mapped(trained):
    _, model, T_box_model = trained
    box_poses = [SE2(0, -0.35, -0.2), SE2(0, 0.35, -0.6)]
    scene = [*create_box(box_poses[0]), *create_box(box_poses[1]), *OTHER_ROOM]
    encoder, stitcher, start = Encoder([model]), Stitcher(), SE2(1.7, -0.2, np.pi - 0.1)
    stitcher.set_object_classes([model.kind])
    for index in range(12):
        T_start_base = SE2(0.04 * index, -0.02 * index, 0.01 * index)
        sightings = encoder.encode(render_robot_view(scene, start @ T_start_base)[0], None, CAMERA, video=True)
        assert [sighting.is_trusted for sighting in sightings] == [True, True]
        stitcher.update(0.2 * index, T_start_base, sightings, CAMERA, sees_all=False)
    mapped_poses = sorted((start @ landmark.pose for landmark in stitcher.landmarks), key=lambda pose: pose.y)
    for estimated, pose in zip(mapped_poses, box_poses, strict=True):
        assert estimated.distance_to(pose @ T_box_model) < 0.02
        assert abs(wrap_angle(estimated.yaw - pose.yaw - T_box_model.yaw)) < 0.03


def test_a_further_pass_adds_a_side_and_keeps_the_frame(trained, tmp_path):
    directory, model, T_box_model = trained
    shutil.copytree(directory / "library", tmp_path / "library")
    pose = Viewpoint(0.0, 0.0, 1.35).to_pose()
    image, _ = render_robot_view(create_box() + OTHER_ROOM, pose)
    train_on_drive(create_box() + OTHER_ROOM, create_arc(1.0), tmp_path, extend=True)
    (extended,) = load_library(tmp_path / "library")
    assert extended.kind.fingerprint == model.kind.fingerprint and extended.metadata.pass_count == 2
    assert np.ptp(extended.view_azimuths) > np.ptp(model.view_azimuths) + 0.6
    assert_points_are_on_box(extended, T_box_model)
    assert_sighting_is_accurate(*Encoder([extended]).encode(image, None, CAMERA), T_box_model, pose)


@pytest.mark.parametrize(
    "seed, poses, options, expected_message",
    [
        (0, create_arc(0.3), {"box": (130, 190, 200, 215)}, "only floor"),
        (0, create_arc(0.3), {"box": (110, 40, 170, 100)}, "no object, only a flat surface"),
        (None, create_arc(0.3), {}, "too little texture.*--model autoencoder"),
        (0, [SE2(1.5, 0, np.pi + 0.02 * index) for index in range(8)], {}, "too little motion: the robot moves 0.00 m"),
        (0, [SE2(1.5 - 0.08 * index, 0, np.pi) for index in range(8)], {}, "too little motion across"),
        (7, create_arc(0.3), {"extend": True}, "cannot be joined"),
    ],
    ids=["floor", "wall", "no texture", "rotation", "straight towards it", "another object"],
)
def test_an_unsuitable_drive_is_refused_and_the_library_is_unchanged(
    trained, tmp_path, seed, poses, options, expected_message
):
    library = shutil.copytree(trained[0] / "library", tmp_path / "library")
    expected_files = {path: path.read_bytes() for path in library.iterdir()}
    options = options if "extend" in options else {"name": "other", **options}
    with pytest.raises(InputError, match=expected_message):
        train_on_drive(create_box(seed=seed) + create_room(), poses, tmp_path, **options)
    assert {path: path.read_bytes() for path in library.iterdir()} == expected_files


def test_training_and_encoding_do_not_import_torch(trained):
    script = """
import sys
import numpy
import stitch_ros.training.from_bag, stitch_ros.training.keypoints.jobs
from stitch_ros.geometry.camera import Camera
from stitch_ros.perception.encoder import Encoder
from stitch_ros.perception.library import load_library
assert Encoder(load_library(sys.argv[1])).encode(numpy.zeros((240, 320), "uint8"), None, Camera.from_fov()) == []
assert Encoder(load_library()).encode(numpy.zeros((240, 320, 3), "uint8"), None, Camera.from_fov()) == []
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, trained[0] / "library"], check=True)
