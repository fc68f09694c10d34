"""`stitch teach --images` and `stitch locate --object`, and the file of a keypoint model."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from textured_world import CAMERA, create_box, create_room, render_image
from typer.testing import CliRunner

from stitch_ros.cli import app
from stitch_ros.errors import InputError
from stitch_ros.geometry.camera import Mount
from stitch_ros.geometry.se2 import SE2
from stitch_ros.geometry.se3 import (
    build_transform,
    compute_optical_pose,
    compute_projection_jacobians,
    compute_rotation_angle,
    invert_transform,
    project_to_pixels,
    transform_points,
    unproject_to_rays,
)
from stitch_ros.geometry.viewpoint import Viewpoint
from stitch_ros.perception.encoder import Encoder
from stitch_ros.perception.keypoint_objects.features import FeatureConfig, extract_features, flip_features
from stitch_ros.perception.keypoint_objects.image import PinholeImage
from stitch_ros.perception.keypoint_objects.model_file import KEYPOINT_MODEL_FORMAT, encode_keypoint_model
from stitch_ros.perception.library import load_library, load_named_keypoint_model
from stitch_ros.sensors.transforms_file import T_OPENGL_OPTICAL
from stitch_ros.training.keypoints.assembly import ObjectFrame
from stitch_ros.training.keypoints.jobs import ImageTrainingJob, change_object_frame, train_from_images

UNITS_PER_M = 1000.0
# The file's frame is in millimetres, rotated, and far from the object.
T_FILE_WORLD = build_transform(Rotation.from_rotvec([0.3, -1.0, 0.5]).as_matrix(), np.array([4e6, -2e6, 1e3]))
DISTORTED_CAMERA = replace(CAMERA, K=CAMERA.K * [[1.2], [1.2], [1]], distortion=np.array([-0.2, 0.05, 0.002, 0, 0]))


def write_frame(directory, index, azimuth, camera, rectangles):
    """Render one photograph from a rolled and pitched camera, and return its entry of transforms.json."""
    mount = Mount.from_pitch(0.5, 0.35, SE2(), roll=np.sin(3.0 * index))
    pose = compute_optical_pose(Viewpoint(-0.1, 0.0, azimuth).to_pose(), mount)
    image, indices = render_image(rectangles, pose, camera)
    cv2.imwrite(str(directory / f"{index}.png"), image)
    cv2.imwrite(str(directory / f"{index}.mask.png"), 255 * np.uint8((indices >= 0) & (indices < 5)))
    pose[:3, 3] *= UNITS_PER_M
    frame = {"file_path": f"{index}.png", "mask_path": f"{index}.mask.png"}
    if camera is not CAMERA:
        frame |= describe_intrinsics(camera)
    return frame | {"transform_matrix": (T_FILE_WORLD @ pose @ T_OPENGL_OPTICAL).tolist()}


def describe_intrinsics(camera):
    (fl_x, _, cx), (_, fl_y, cy), _ = camera.K.tolist()
    distortion = dict(zip(("k1", "k2", "p1", "p2"), camera.distortion.tolist()))
    return {
        "w": camera.width,
        "h": camera.height,
        "fl_x": fl_x,
        "fl_y": fl_y,
        "cx": cx + 0.5,
        "cy": cy + 0.5,
        **distortion,
    }


def write_transforms(path, frames):
    path.write_text(json.dumps({**describe_intrinsics(CAMERA), "frames": frames}))
    return path


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    """Return a directory of photographs with the library of the box in them, the training frames and the others."""
    directory, scene = tmp_path_factory.mktemp("capture"), create_box() + create_room(wall_x_m=-1)
    cameras = [CAMERA, CAMERA, DISTORTED_CAMERA]
    frames = [write_frame(directory, index, 0.1 * index - 0.5, cameras[index % 3], scene) for index in range(11)]
    job = ImageTrainingJob(images=write_transforms(directory / "train.json", frames[::2]), name="box")
    summary = train_from_images(job, directory / "library", directory / "reports")
    assert "no known unit" in summary and "Record next" in summary
    return directory, frames[::2], frames[1::2]


def locate_frames(directory, frames, library, output_directory):
    path = write_transforms(directory / "test.json", [frame | {"transform_matrix": None} for frame in frames])
    arguments = ["locate", path, "--object", "box", "--library", library, "--out", output_directory]
    assert "located" in CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output
    return json.loads((output_directory / "poses.json").read_text())


def assert_poses_are_accurate(poses, frames):
    for frame in frames:
        estimated, expected = np.array(poses[frame["file_path"]]), np.array(frame["transform_matrix"])
        assert np.degrees(compute_rotation_angle(estimated, expected)) < 0.3
        assert np.linalg.norm(estimated[:, 3] - expected[:, 3]) < 0.005 * UNITS_PER_M


def test_photographs_are_located_in_the_frame_and_unit_of_the_training_file(capture, tmp_path):
    directory, _, frames = capture
    other_object = write_frame(directory, 99, 0.0, CAMERA, create_box(seed=5) + create_room(wall_x_m=-1))
    poses = locate_frames(directory, [*frames, other_object], directory / "library", tmp_path)
    assert poses["99.png"] is None and (directory / "reports/box.png").stat().st_size > 20_000
    assert_poses_are_accurate(poses, frames)


def test_a_scene_without_masks_is_located_in_resized_photographs(capture, tmp_path):
    directory, training_frames, frames = capture
    path = write_transforms(directory / "scene.json", [frame | {"mask_path": None} for frame in training_frames])
    train_from_images(ImageTrainingJob(images=path, name="box"), tmp_path, tmp_path)
    assert load_named_keypoint_model("box", tmp_path).size > UNITS_PER_M
    frame = write_frame(directory, 98, 0.05, CAMERA, create_room(wall_x_m=-1))
    image = cv2.imread(str(directory / "98.png"))
    cv2.imwrite(str(directory / "98.png"), cv2.resize(image, None, fx=5, fy=5, interpolation=cv2.INTER_CUBIC))
    assert_poses_are_accurate(locate_frames(directory, [frame, frames[2]], tmp_path, tmp_path), [frame, frames[2]])


def test_a_size_and_a_frame_change_the_object_and_not_the_located_poses(capture, tmp_path):
    directory, _, frames = capture
    warnings, image = [], np.zeros((CAMERA.height, CAMERA.width), np.uint8)
    assert not Encoder(load_library(directory / "library"), log_warning=warnings.append).encode(image, None, CAMERA)
    assert "--size" in warnings[0]

    train_from_images(ImageTrainingJob(images=directory / "train.json", name="box", size=0.5), tmp_path, tmp_path)
    before = load_named_keypoint_model("box", tmp_path)
    change_object_frame("box", ObjectFrame(origin="0.1,0", front=90), tmp_path, tmp_path)
    after = load_named_keypoint_model("box", tmp_path)
    assert before.metadata.is_metric and before.size == pytest.approx(0.5, abs=1e-3)
    x, y, z = before.points.T
    np.testing.assert_allclose(after.points, np.column_stack([y, 0.1 - x, z]), atol=1e-6)
    assert after.kind.fingerprint != before.kind.fingerprint
    assert_poses_are_accurate(locate_frames(directory, frames[:1], tmp_path, tmp_path), frames[:1])


def change_matrices(function):
    return lambda frames: [f | {"transform_matrix": function(np.array(f["transform_matrix"])).tolist()} for f in frames]


@pytest.mark.parametrize(
    "edit_frames, expected_message",
    [
        (change_matrices(lambda matrix: matrix @ T_OPENGL_OPTICAL), "axis convention.*camera-to-world in OpenCV"),
        (change_matrices(np.linalg.inv), "axis convention.*world-to-camera in OpenGL"),
        (change_matrices(lambda matrix: matrix * [1, 1, -1, 1]), "reflection"),
        (change_matrices(np.transpose), "transposed"),
        (change_matrices(lambda matrix: matrix * np.nan), "finite numbers"),
        (change_matrices(lambda matrix: build_transform(matrix[:3, :3], np.ones(3))), "too little motion"),
        (lambda frames: [a | {"transform_matrix": b["transform_matrix"]} for a, b in zip(frames, frames[::-1])], "fit"),
        (lambda frames: [*frames, frames[0] | {"file_path": "absent.png"}], "'absent.png', which does not exist"),
        (lambda frames: [frames[0] | {"mask_path": "absent.png"}, *frames], "'absent.png', which does not exist"),
        (lambda frames: [frames[0] | {"w": 100}, *frames], "is 320x240.*100x240"),
        (lambda frames: [frames[0] | {"camera_model": "EQUIRECTANGULAR"}], "camera_model"),
        (lambda frames: frames[:2], "at least 3"),
        (lambda frames: [], "frames"),
    ],
)
def test_invalid_photographs_are_refused_and_the_library_is_unchanged(capture, tmp_path, edit_frames, expected_message):
    directory, frames, _ = capture
    job = ImageTrainingJob(images=write_transforms(directory / "invalid.json", edit_frames(frames[:4])), name="box")
    (tmp_path / "box.safetensors").write_bytes(b"earlier")
    with pytest.raises(InputError, match=expected_message):
        train_from_images(job, tmp_path, tmp_path, overwrite=True)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"earlier"]


def test_a_model_file_is_reproduced_exactly_and_a_damaged_one_is_refused(capture, tmp_path):
    library, path = capture[0] / "library", tmp_path / "box.safetensors"
    model = load_named_keypoint_model("box", library)
    path.write_bytes(data := encode_keypoint_model(model))
    (reloaded,) = load_library(tmp_path)
    assert reloaded.metadata == model.metadata
    assert all((rows == reloaded.tables[name]).all() for name, rows in model.tables.items())
    later_format = replace(KEYPOINT_MODEL_FORMAT, version=2, migrations={1: None})
    for contents, expected_message in (
        (data[:-1] + bytes([data[-1] ^ 1]), "checksum"),
        (encode_keypoint_model(replace(model, views=model.views[:1])), "view_index"),
        (encode_keypoint_model(model.change_frame(np.eye(4), -1.0)), "source_unit"),
        (later_format.encode(model.metadata, {"points": np.zeros(1)}), "format version 2"),
        (bytes(KEYPOINT_MODEL_FORMAT.max_bytes + 1), "larger than"),
    ):
        path.write_bytes(contents)
        with pytest.raises(InputError, match=expected_message):
            load_named_keypoint_model("box", tmp_path)
    with pytest.raises(InputError, match="is an autoencoder model"):
        load_named_keypoint_model("duck")


def test_flipped_features_match_those_of_the_flipped_image(capture):
    image = PinholeImage.from_camera(cv2.imread(str(capture[0] / "0.png")), CAMERA)
    expected = extract_features(image.flip_horizontally(), FeatureConfig())
    flipped = flip_features(extract_features(image, FeatureConfig()), CAMERA.width)
    nearest = expected[(flipped["descriptor"].astype(float) @ expected["descriptor"].T).argmax(axis=1)]
    assert np.median(np.abs(nearest["pixel"] - flipped["pixel"])) < 0.1
    assert np.median(np.cos(nearest["angle"] - flipped["angle"])) > 0.99


@given(st.integers(0, 2**32))
def test_transforms_and_projections_obey_their_laws(seed):
    rng = np.random.default_rng(seed)
    rotations, points = Rotation.random(2, rng=rng), rng.uniform([-1, -1, 1], [1, 1, 3], (4, 3))
    a, b = build_transform(rotations.as_matrix(), rng.normal(size=(2, 3)))
    np.testing.assert_allclose(invert_transform(a @ b), invert_transform(b) @ invert_transform(a), atol=1e-12)
    np.testing.assert_allclose(transform_points(a @ b, points), transform_points(a, transform_points(b, points)))
    assert compute_rotation_angle(a, b) == pytest.approx((rotations[0].inv() * rotations[1]).magnitude())
    pixels, step = project_to_pixels(points, CAMERA.K), 1e-7 * rng.normal(size=3)
    np.testing.assert_allclose(unproject_to_rays(pixels, CAMERA.K) * points[:, 2:], points, atol=1e-12)
    expected = project_to_pixels(points + step, CAMERA.K) - pixels
    np.testing.assert_allclose(compute_projection_jacobians(points, CAMERA.K) @ step, expected, atol=1e-9)
