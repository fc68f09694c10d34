"""The encoder with unusual cameras, masks and images."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stitch_ros.errors import InputError
from stitch_ros.geometry.camera import Camera, Mount
from stitch_ros.geometry.se2 import SE2
from stitch_ros.geometry.viewpoint import Viewpoint
from stitch_ros.interfaces.sighting import SightingStatus
from stitch_ros.paper.encoder import PaperEncoder, load_paper_library
from stitch_ros.perception.encoder import Encoder, EncoderConfig
from stitch_ros.perception.pixel_geometry import get_pixel_geometry
from stitch_ros.simulation.scene import Placement
from stitch_ros.simulation.world import World

CAMERA = Camera.from_fov()


@pytest.fixture(scope="module")
def view():
    with World([Placement(object="chair")], CAMERA) as world:
        return world.render(Viewpoint(0.4, 0.2, 1.0).to_pose())


@pytest.mark.parametrize("has_mask", [True, False])
@pytest.mark.parametrize("turn_count", [1, 2, 3])
def test_a_rolled_camera_gives_the_upright_result(models, view, turn_count, has_mask):
    image, mask = (np.rot90(array, turn_count) for array in view)
    height, width = mask.shape
    K = np.array([[CAMERA.K[0, 0], 0, (width - 1) / 2], [0, CAMERA.K[1, 1], (height - 1) / 2], [0, 0, 1]])
    camera = Camera(width, height, K, Mount.from_pitch(0.3, 0.0, SE2(), roll=turn_count * np.pi / 2))
    encoder = Encoder([models["chair"]])
    (expected,) = encoder.encode(view[0], view[1] if has_mask else None, CAMERA)
    (sighting,) = encoder.encode(image, mask if has_mask else None, camera)
    assert sighting.is_trusted
    np.testing.assert_allclose(
        [*sighting.viewpoint, *sighting.extent], [*expected.viewpoint, *expected.extent], atol=1e-3
    )


@pytest.mark.filterwarnings("error")
def test_pixels_without_an_inverse_distortion_count_as_outside_the_image(models, view):
    camera = replace(CAMERA, distortion=np.array([-0.3, 0, 0, 0, 0]))  # Not invertible beyond a radius of 146 pixels.
    mask = np.zeros_like(view[1])
    mask[150:200, 15:70], mask[220:235, 300:315] = 1, 2
    partly_valid, invalid = Encoder(models.values()).encode(view[0], mask, camera)
    assert partly_valid.verdict is invalid.verdict is SightingStatus.CUT_BY_FRAME
    assert 0.4 < partly_valid.extent.right < partly_valid.extent.left < 0.85
    assert 0.3 < partly_valid.extent.floor_range_m < 1.5 and invalid.extent.floor_range_m == np.inf


@given(st.lists(st.tuples(*[st.integers(0, 69)] * 2, *[st.integers(1, 70)] * 2), min_size=1, max_size=4))
def test_pixel_geometry_does_not_depend_on_the_order_of_requests(rectangles):
    camera = replace(Camera.from_fov(97, 70), distortion=np.array([-0.3, 0.01, 0, 0, 0]))
    expected = get_pixel_geometry(replace(camera), (slice(0, 70), slice(0, 97)))
    directions = camera.unproject_pixels(np.dstack(np.meshgrid(range(97), range(70))))
    np.testing.assert_allclose(expected.directions[expected.is_valid], directions[expected.is_valid])
    for top, left, height, width in rectangles:
        region = slice(top, min(top + height, 70)), slice(left, min(left + width, 97))
        for array, expected_array in zip(get_pixel_geometry(camera, region), expected):
            np.testing.assert_allclose(array, expected_array[region], rtol=1e-6, atol=1e-12)


def test_a_recalibrated_camera_unprojects_only_the_segments(models, view, monkeypatch):
    pixel_counts, unproject_pixels = [], Camera.unproject_pixels

    def count_pixels(camera, pixels):
        pixel_counts.append(pixels.size // 2)
        return unproject_pixels(camera, pixels)

    monkeypatch.setattr(Camera, "unproject_pixels", count_pixels)
    encoder, camera = Encoder(models.values()), replace(CAMERA, mount=Mount.from_pitch(0.302, 0.001, SE2()))
    assert encoder.encode(*view, camera)[0].is_trusted
    assert 0 < sum(pixel_counts) < 0.2 * view[1].size
    pixel_counts.clear()
    encoder.encode(*view, camera)
    assert not pixel_counts


def test_a_recalibrated_camera_does_not_reset_the_search_schedule(models, view):
    config = EncoderConfig(detector={"schedule": {"first_frame_class_count": 1, "round_robin_class_count": 1}})
    encoder = Encoder([models["duck"], models["chair"], models["boot"]], config)
    cameras = [Camera.from_fov(height_m=0.3 + 0.001 * index) for index in range(4)]
    frames = [encoder.encode(view[0], None, camera, video=True) for camera in cameras]
    assert [[sighting.kind for sighting in sightings] for sightings in frames] == [[], *[["chair"]] * 3]


@pytest.mark.parametrize(
    "height_m, channels, expected_reason",
    [(0.2, slice(None), "0.2 m above the floor, and training used 0.3 m"), (0.3, 1, "the image is greyscale")],
)
def test_incompatible_models_are_skipped_with_one_warning(models, view, caplog, height_m, channels, expected_reason):
    (image, mask), encoder, camera = view, Encoder(models.values()), Camera.from_fov(height_m=height_m)
    (sighting,) = encoder.encode(image[..., channels], mask, camera)
    assert sighting.kind is None and not sighting.is_trusted and np.isfinite(sighting.extent.floor_range_m)
    assert encoder.encode(image[..., channels], None, camera) == []
    assert encoder.incompatible_models == list(models)
    assert len(caplog.messages) == 1 and expected_reason in caplog.text and "boot" in caplog.text
    assert encoder.encode(image, mask, CAMERA)[0].kind == "chair" and not encoder.incompatible_models


def test_compatible_models_are_used_beside_incompatible_ones(models, view):
    duck = replace(models["duck"], metadata=models["duck"].metadata.model_copy(update={"camera_height_m": 0.5}))
    warnings = []
    encoder = Encoder([duck, models["chair"]], log_warning=warnings.append)
    assert encoder.encode(*view, CAMERA)[0].is_trusted
    assert encoder.incompatible_models == ["duck"] and len(warnings) == 1


@pytest.mark.parametrize("camera", [Camera.from_fov(height_m=0.2), Camera.from_fov(vertical_fov_deg=50)])
def test_the_paper_encoder_refuses_another_camera(view, camera):
    with pytest.raises(InputError, match="needs the camera that chair was trained with"):
        PaperEncoder(load_paper_library(None)).encode(*view, camera)


def test_invalid_images_and_masks_are_refused(models, view):
    (image, mask), encoder = view, Encoder([models["chair"]])
    with pytest.raises(InputError, match="the mask 160x120"):
        encoder.encode(image, mask[::2, ::2], CAMERA)
    for invalid_image in (image / 255, np.dstack([image, mask])):
        with pytest.raises(InputError, match="must be uint8, RGB or greyscale"):
            encoder.encode(invalid_image, mask, CAMERA)
    with pytest.raises(InputError, match="focal length of 1 pixels"):
        encoder.encode(image, None, replace(CAMERA, K=np.eye(3)))


@pytest.mark.parametrize("label", [True, np.int32(-5), np.int64(2**40), np.uint16(2**16 - 1)])
def test_any_label_value_gives_the_same_sighting(models, view, label):
    (image, mask), encoder = view, Encoder([models["chair"]])
    (expected,), (sighting,) = (encoder.encode(image, labels, CAMERA) for labels in (mask, (mask > 0) * label))
    np.testing.assert_array_equal(sighting.z, expected.z)


def test_only_the_64_largest_segments_are_classified(models, view):
    image, mask = view[0], view[1].astype(np.uint16)
    mask[200:220, :300] = 2 + np.arange(300) // 3
    sightings = Encoder([models["chair"]]).encode(image, mask, CAMERA)
    assert len(sightings) == 101 and sightings[0].is_trusted
    assert [sighting.reconstruction_error > 0 for sighting in sightings] == [True] * 64 + [False] * 37
    assert all(np.isfinite(sighting.extent.floor_range_m) for sighting in sightings)


@pytest.mark.parametrize(
    "labels, expected_message",
    [
        (np.arange(240 * 320).reshape(240, 320), "limit is 65,535"),
        (np.random.default_rng(0).integers(4000, size=(240, 320), dtype=np.uint16), "limit is 67,108,864"),
    ],
    ids=["label_count", "box_area"],
)
def test_a_noise_mask_is_refused_before_segments_are_allocated(view, labels, expected_message):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=expected_message):
            Encoder([]).encode(view[0], labels, CAMERA)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()
