"""The camera model, its CameraInfo and its mount."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from stitch_ros.bags.writer import camera_to_msg, mount_to_tf_msg
from stitch_ros.errors import InputError
from stitch_ros.geometry.camera import Camera, Mount
from stitch_ros.geometry.se2 import SE2
from stitch_ros.sensors.camera_info import camera_from_msg, is_rectified_topic
from stitch_ros.sensors.mount import MountConfig, resolve_mount
from stitch_ros.sensors.transform_buffer import TransformBuffer

K = np.array([[50.0, 0, 30.0], [0, 53.0, 25.0], [0, 0, 1]])
MOUNT = Mount.from_pitch(0.3, 0.2, SE2(0.1, 0.05, 0.3))


def build_transforms(edges):
    transforms = TransformBuffer("/tf_static")
    for (parent, child), mount in edges.items():
        transforms.add_transforms(mount_to_tf_msg(0, mount, parent, child))
    return transforms


def build_translation(z_m, T_parent_child=None):
    return Mount(z_m, T_parent_child or SE2(), np.eye(3))


@given(st.floats(-1, 1), st.floats(-3.1, 3.1), st.floats(-3.1, 3.1))
def test_a_mount_is_recovered_from_its_transform(pitch, roll, yaw):
    mount = Mount.from_transform(Mount.from_pitch(0.4, pitch, SE2(0.1, -0.2, yaw), roll).to_transform())
    recovered = [mount.height_m, mount.pitch, mount.roll, *mount.T_base_camera]
    np.testing.assert_allclose(recovered, [0.4, pitch, roll, 0.1, -0.2, yaw], atol=1e-9)


@given(st.floats(-3.1, 3.1), st.sampled_from([4, 5, 8, 12, 14]), st.integers(0, 1000))
def test_making_an_image_upright_preserves_the_direction_of_every_pixel(roll, coefficient_count, seed):
    distortion = np.random.default_rng(seed).uniform(-0.01, 0.01, coefficient_count)
    camera = Camera(64, 48, K, Mount.from_pitch(0.3, 0.2, SE2(), roll), distortion, fisheye=coefficient_count == 4)
    rotated_directions, _, upright = camera.make_upright(camera.pixel_directions, None)
    np.testing.assert_allclose(upright.pixel_directions, rotated_directions, atol=1e-3)
    assert abs(upright.mount.roll) <= np.pi / 4 + 1e-9 and upright.half_fov == camera.half_fov


@pytest.mark.parametrize(
    "focal_px, distortion, fisheye",
    [
        (50, [-2.1, 0, 0, 0, 0, -2.2, 0, 0], False),
        (40, [-0.4, 0, 0, 0, 0], False),
        (22, [0.003, 0, 0, 0], True),
    ],
    ids=["pole", "not monotonic", "beyond 90 degrees"],
)
def test_pixels_that_fail_the_distortion_round_trip_are_masked(focal_px, distortion, fisheye):
    camera_matrix = np.array([[focal_px, 0, 31.5], [0, focal_px, 23.5], [0, 0, 1]])
    camera = Camera(64, 48, camera_matrix, Mount(), np.array(distortion), fisheye)
    pixels = np.dstack(np.meshgrid(np.arange(64), np.arange(48)))
    directions = camera.unproject_pixels(pixels)
    is_valid = np.isfinite(directions).all(axis=2)
    assert is_valid[12:36, 20:44].all() and not is_valid.all()
    np.testing.assert_allclose(camera.project_directions(*directions[is_valid].T), pixels[is_valid], atol=0.5)
    assert np.isfinite(camera.pixel_directions).all() and 0 < camera.half_fov < np.pi / 2


@pytest.mark.parametrize(
    "model, coefficients, expected",
    [
        ("plumb_bob", [-0.1, 0.02, 0, 0, 0.01, 0, 0, 0], [-0.1, 0.02, 0, 0, 0.01]),
        ("plumb_bob", [-0.1, 0, 0, 0, 0, 0.2], [-0.1, 0, 0, 0, 0, 0.2, 0, 0]),
        ("rational_polynomial", [-0.1, 0.02], [-0.1, 0.02, 0, 0, 0]),
        ("equidistant", [0.1, 0, 0, 0, 0], [0.1, 0, 0, 0]),
        ("none", [], [0, 0, 0, 0, 0]),
    ],
)
def test_distortion_coefficients_may_be_padded_or_shortened(model, coefficients, expected):
    message = replace(camera_to_msg(0, Camera(64, 48, K)), distortion_model=model, d=np.array(coefficients))
    camera = camera_from_msg(message, Mount())
    assert camera.distortion.tolist() == expected and camera.fisheye == (model == "equidistant")


@pytest.mark.parametrize(
    "fields, cause",
    [
        ({"k": np.zeros(9)}, "calibrate"),
        ({"d": np.array([np.nan])}, "not finite"),
        ({"distortion_model": "double_sphere", "d": np.ones(2)}, "'double_sphere' with 2 coefficients"),
        ({"width": 5000, "height": 5000}, "exceeds the limit"),
    ],
)
def test_invalid_camera_info_is_refused_with_the_cause(fields, cause):
    with pytest.raises(InputError, match=cause):
        camera_from_msg(replace(camera_to_msg(0, Camera(64, 48, K)), **fields), Mount())


def test_a_rectified_image_uses_p_and_r():
    raw = replace(Camera.from_fov(), distortion=np.array([-0.3, 0.1, 0, 0, 0]))
    message = camera_to_msg(0, raw)
    message.p = np.array([150, 0, 170, 0, 0, 150, 110, 0, 0, 0, 1, 0])
    message.r = Rotation.from_euler("y", 0.1).as_matrix().ravel()
    assert is_rectified_topic("/cam/image_rect_color/compressed") and not is_rectified_topic("/correct/image_raw")
    np.testing.assert_array_equal(camera_from_msg(message, Mount()).distortion, raw.distortion)
    rectified = camera_from_msg(message, Mount(), rectified=True)
    assert rectified.unproject_pixels(np.array([170, 110])) == pytest.approx([0, 0]) and not rectified.distortion.any()
    assert rectified.mount.T_base_camera.yaw == pytest.approx(0.1)


def test_camera_info_for_another_resolution_is_refused_unless_it_declares_binning():
    message = camera_to_msg(0, Camera.from_fov(640, 480))
    with pytest.raises(InputError, match="320x240 and the camera info is for 640x480"):
        camera_from_msg(message, Mount()).check_image_size(np.zeros((240, 320)))
    message.binning_x = message.binning_y = 2
    np.testing.assert_allclose(camera_from_msg(message, Mount()).K, Camera.from_fov().K)


@pytest.mark.parametrize("prefix", ["", "/", "robot1/", "robot1_"])
def test_the_mount_is_composed_along_the_tree_with_its_height_from_the_footprint(prefix):
    transforms = build_transforms(
        {
            ("map", "other/base_footprint"): build_translation(0.02, SE2(2.0)),
            ("map", f"{prefix}base_footprint"): build_translation(0.0),
            (f"{prefix}base_footprint", f"{prefix}base_link"): build_translation(0.04),
            (f"{prefix}base_link", "mast"): build_translation(0.2, MOUNT.T_base_camera),
            ("/mast", "optical"): Mount.from_pitch(0.06, 0.2, SE2()),
        }
    )
    assert resolve_mount(MountConfig(), transforms, f"{prefix}base_link", "optical").is_close(MOUNT, 1e-9, 1e-9)


@pytest.mark.parametrize(
    "frame, cause",
    [
        ("body", "not the optical frame"),
        ("lens", "does not connect 'base' to 'lens'"),
        ("low", "0.00 m above the floor"),
    ],
)
def test_an_unusable_camera_frame_is_refused_unless_parameters_give_the_mount(frame, cause):
    transforms = build_transforms(
        {("base", "body"): build_translation(0.3), ("base", "low"): Mount(0.0), ("base", "optical"): MOUNT}
    )
    with pytest.raises(InputError, match=cause):
        resolve_mount(MountConfig(), transforms, "base", frame)
    assert resolve_mount(MountConfig(camera_height_m=0.5), transforms, "base", frame).is_close(Mount(0.5))
    assert resolve_mount(MountConfig(camera_frame_id="optical"), transforms, "base", frame).is_close(MOUNT)


def test_a_parameter_overrides_only_its_own_component_and_an_invalid_transform_is_ignored():
    transforms = build_transforms({("base", "optical"): MOUNT})
    transforms.add_transforms(mount_to_tf_msg(0, Mount(np.nan), "base", "optical"))
    mount = resolve_mount(MountConfig(camera_height_m=0.5, camera_yaw_deg=0), transforms, "base", "optical")
    assert mount.is_close(Mount.from_pitch(0.5, 0.2, SE2(0.1, 0.05)))
