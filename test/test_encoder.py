"""Classification, accuracy and rejection by the shipped models."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from stitch_ros.benchmarks.coverage import is_within_95_ellipsoid
from stitch_ros.benchmarks.model_frame import fit_model_frame
from stitch_ros.benchmarks.perturbed_views import RenderedView, ViewSampler, render_occluder_masks
from stitch_ros.geometry.camera import Camera, Mount
from stitch_ros.geometry.se2 import SE2
from stitch_ros.geometry.viewpoint import Viewpoint
from stitch_ros.interfaces.sighting import SightingStatus
from stitch_ros.perception.detector import DetectorConfig, is_plausible
from stitch_ros.perception.encoder import Encoder
from stitch_ros.perception.search_schedule import SearchSchedule, SearchScheduleConfig
from stitch_ros.perception.segmenter import ImageSegmenter
from stitch_ros.simulation.config import SimulatorConfig
from stitch_ros.simulation.scene import Placement, Shape, list_builtin_objects, load_scene
from stitch_ros.simulation.simulator import Simulator
from stitch_ros.simulation.world import World
from stitch_ros.visualisation.overlay import REJECTED_RGB, TRUSTED_RGB, draw_overlay, draw_predicted_views

CLASS_NAME, CAMERA = "toy_train", Camera.from_fov()


@pytest.fixture(scope="module")
def encoder(models):
    return Encoder(models.values())


@pytest.fixture(scope="module")
def T_model_mesh(models):
    return fit_model_frame(models[CLASS_NAME], Shape(object=CLASS_NAME)).inverse()


@pytest.fixture(scope="module")
def world():
    with World([Placement(object=CLASS_NAME)], CAMERA) as world:
        yield world


@pytest.fixture
def sampler(world, rng):
    return ViewSampler(world, rng)


@pytest.fixture
def assert_accurate(encoder, T_model_mesh):
    """Return a check that enough views are trusted, and that those are accurate and inside their 95% ellipsoids."""

    def assert_accurate(views, max_median_error_m, min_trusted_fraction=0.85, camera=CAMERA, min_coverage=0.75):
        errors_m, is_covered = [], []
        for image, mask, T_mesh_camera in views:
            expected_pose = T_model_mesh @ T_mesh_camera
            for sighting in encoder.encode(image, mask, camera):
                if sighting.is_trusted:
                    assert sighting.kind == CLASS_NAME
                    errors_m.append(sighting.viewpoint.to_pose().distance_to(expected_pose))
                    residual = sighting.viewpoint.compute_residual(Viewpoint.from_pose(expected_pose))
                    is_covered.append(is_within_95_ellipsoid(residual, sighting.covariance))
        assert len(errors_m) >= min_trusted_fraction * len(views)
        assert np.median(errors_m) < max_median_error_m and max(errors_m) < 0.3
        assert np.mean(is_covered) >= min_coverage

    return assert_accurate


def sample_clean_views(world, rng, view_count):
    return [ViewSampler(world, rng).sample_clean() for _ in range(view_count)]


def get_statuses(encoder, views):
    return [sighting.verdict for image, mask, _ in views for sighting in encoder.encode(image, mask, CAMERA)]


@pytest.mark.parametrize("name", list_builtin_objects())
def test_each_object_is_classified_and_is_rejected_without_its_model(encoder, models, name, rng):
    with World([Placement(object=name)], CAMERA) as world:
        views = sample_clean_views(world, rng, 30)
    sightings = [encoder.encode(image, 77 * mask, CAMERA)[0] for image, mask, _ in views]
    assert sum(sighting.is_trusted and sighting.kind == name for sighting in sightings) >= 28
    other_models = [model for model in models.values() if model.kind.name != name]
    assert SightingStatus.TRUSTED not in get_statuses(Encoder(other_models), views)


@pytest.mark.parametrize(
    "sample_view, max_median_error_m",
    [(ViewSampler.sample_clean, 0.01), (ViewSampler.sample_mask_error, 0.02), (ViewSampler.sample_relit, 0.015)],
)
def test_accuracy_with_mask_errors_and_lighting_changes(sampler, assert_accurate, sample_view, max_median_error_m):
    assert_accurate([sample_view(sampler) for _ in range(60)], max_median_error_m)


def test_accuracy_with_partial_occlusion(sampler, assert_accurate, rng):
    occluders = render_occluder_masks(Shape(object="duck"), CAMERA, rng)
    assert_accurate([sampler.sample_occluded(0.25, occluders) for _ in range(60)], 0.03, min_trusted_fraction=0.7)


def test_accuracy_with_boundary_noise_holes_and_blur(sampler, assert_accurate, rng):
    views = []
    for image, mask, pose in (sampler.sample_clean() for _ in range(60)):
        noisy_mask = (cv2.blur(mask.astype(float), (3, 3)) > rng.uniform(0.2, 0.8, mask.shape)).astype(np.uint8)
        x, y, width, height = cv2.boundingRect(mask)
        cv2.circle(noisy_mask, (x + width // 2, y + height // 2), height // 8, 0, -1)
        views.append(RenderedView(cv2.GaussianBlur(image, (5, 5), 0.8), noisy_mask, pose))
    assert_accurate(views, 0.02, min_trusted_fraction=0.75)


def test_accuracy_with_a_small_pitch_error_in_the_mount(world, assert_accurate, rng):
    camera = replace(CAMERA, mount=Mount.from_pitch(0.3, np.radians(0.6), SE2()))
    assert_accurate(sample_clean_views(world, rng, 60), 0.015, camera=camera)


@pytest.mark.parametrize("size_and_fov", [(640, 480, 60), (800, 450, 45), (250, 250, 70)])
def test_accuracy_with_other_intrinsics(assert_accurate, rng, size_and_fov):
    with World([Placement(object=CLASS_NAME)], Camera.from_fov(*size_and_fov)) as world:
        assert_accurate(sample_clean_views(world, rng, 40), 0.015, camera=world.camera)


@pytest.mark.parametrize(
    "distortion, fisheye",
    [([-0.15, 0.03, 0.001, 0.002, 0], False), ([0.3, 0.02, 0, 0, 0, 0.5, 0.03, 0], False), ([0.05, -0.02, 0, 0], True)],
    ids=["plumb_bob", "rational", "equidistant"],
)
def test_accuracy_with_distortion_and_pitch(assert_accurate, rng, distortion, fisheye):
    camera = replace(CAMERA, mount=Mount.from_pitch(0.3, 0.09, SE2()), distortion=np.array(distortion), fisheye=fisheye)
    pixels = np.array([[10, 20], [300, 200]])
    np.testing.assert_allclose(camera.project_directions(*camera.unproject_pixels(pixels).T), pixels, atol=0.05)
    with World([Placement(object=CLASS_NAME)], camera) as world:
        assert_accurate(sample_clean_views(world, rng, 40), 0.015, camera=camera, min_coverage=0.5)


def test_without_a_mask_only_trained_objects_are_detected_in_a_textured_room(models):
    library = [model for name, model in models.items() if name != "toy_truck"]
    with Simulator(load_scene("three"), SimulatorConfig(realistic=True)) as simulator:
        (image, labels), camera = simulator.render_with_labels(SE2()), simulator.camera
    trusted = [
        detection for detection in Encoder(library).encode_segments(image, None, camera) if detection[1].is_trusted
    ]
    assert sorted(sighting.kind for _, sighting in trusted) == ["chair", "watering_can"]
    for segment, sighting in trusted:
        mask, expected = (
            segment.to_image_mask(camera) > 0,
            labels == 1 + simulator.world.class_names.index(sighting.kind),
        )
        assert (mask & expected).sum() / (mask | expected).sum() > 0.85
    video_encoder = Encoder(library)
    frames = [video_encoder.encode(image, None, camera, video=True) for _ in range(8)]
    assert [sum(sighting.is_trusted for sighting in sightings) for sightings in frames] == [2] * 8


def test_objects_in_a_video_are_tracked_and_found_again_after_a_jump(models, monkeypatch):
    placements = [Placement(object="chair", x=2, y=0.45), Placement(object="duck", x=2, y=-0.45)]
    encoder, camera, searches = Encoder([models["chair"], models["duck"]]), Camera.from_fov(), []
    find_segments = ImageSegmenter.find_segments
    monkeypatch.setattr(ImageSegmenter, "find_segments", lambda *a: searches.append(a) or find_segments(*a))
    poses = [SE2(0.03 * index, 0, 0.03 * index) for index in range(7)] + [SE2(0, 0, -0.2)]
    with World(placements, camera) as world:
        for pose in poses:
            sightings = encoder.encode(world.render(pose)[0], None, camera, video=True)
            ranges_m = {sighting.kind: sighting.viewpoint.range_m for sighting in sightings if sighting.is_trusted}
            assert len(sightings) == 2
            assert ranges_m == pytest.approx(
                {item.object: item.pose.distance_to(pose) for item in placements}, abs=0.12
            )
    assert len(searches) < 2 * len(poses)


def test_the_search_schedule_is_bounded_and_reaches_every_class():
    class_names = [f"class_{index}" for index in range(100)]
    schedule, searched_names = SearchSchedule(class_names, SearchScheduleConfig()), set()
    for frame_index in range(43):
        selected_names = schedule.select_classes()
        assert "class_3" in selected_names and len(selected_names) == (3 if frame_index else 16)
        searched_names.update(selected_names)
        schedule.record_detections(["class_3"])
    assert searched_names == set(class_names)


def test_floor_marks_that_are_classified_as_an_object_are_rarely_plausible(models, rng):
    results = []
    for model in list(models.values()) * 5:
        mean_rgba = model.decoder.pixels[0].reshape(-1, 4).sum(axis=0)
        image = np.full((CAMERA.height, CAMERA.width, 3), 255 * mean_rgba[:3] / mean_rgba[3], np.uint8)
        vertices = rng.integers([30, 180], [290, 215]) + rng.integers(-15, 15, (3, 2))
        mask = cv2.polylines(np.zeros(image.shape[:2], np.uint8), [vertices.astype(np.int32)], False, 1, 2)
        for segment, sighting in Encoder([model]).encode_segments(image, mask, CAMERA):
            if sighting.kind:
                results.append(is_plausible(model.kind, segment, sighting, CAMERA, DetectorConfig()))
    assert len(results) > 10 and np.mean(results) < 0.1


def test_a_heavily_occluded_object_is_rejected(encoder, sampler, rng):
    occluders = render_occluder_masks(Shape(object="boot"), CAMERA, rng)
    statuses = get_statuses(encoder, [sampler.sample_occluded(0.7, occluders) for _ in range(40)])
    assert SightingStatus.HIDDEN in statuses and statuses.count(SightingStatus.TRUSTED) <= 1


@pytest.mark.parametrize(
    "range_m, bearing, expected_status",
    [(0.66, 0, SightingStatus.TOO_NEAR), (3.8, 0, SightingStatus.TOO_FAR), (1.5, 0.7, SightingStatus.CUT_BY_FRAME)],
)
def test_an_untrained_viewpoint_is_rejected_with_its_status(encoder, world, range_m, bearing, expected_status):
    poses = [Viewpoint(np.log(range_m), bearing, azimuth).to_pose() for azimuth in np.linspace(0, 6, 12)]
    statuses = get_statuses(encoder, [(*world.render(pose), pose) for pose in poses])
    assert SightingStatus.TRUSTED not in statuses and statuses.count(expected_status) >= 8


def test_the_same_shape_in_other_colours_is_rejected(encoder, world, rng):
    views = [view._replace(image=view.image[..., ::-1].copy()) for view in sample_clean_views(world, rng, 30)]
    statuses = get_statuses(encoder, views)
    assert len(statuses) == 30 and SightingStatus.TRUSTED not in statuses


def test_two_equally_good_models_give_the_status_look_alike(models, world, rng):
    model = models[CLASS_NAME]
    duplicate = replace(model, metadata=model.metadata.model_copy(update={"kind": replace(model.kind, name="copy")}))
    statuses = get_statuses(Encoder([model, duplicate]), sample_clean_views(world, rng, 10))
    assert SightingStatus.LOOK_ALIKE in statuses and SightingStatus.TRUSTED not in statuses


@pytest.mark.parametrize("range_m, expected_colour", [(1.5, TRUSTED_RGB), (4.0, REJECTED_RGB)])
def test_the_overlay_colours_contours_by_status(encoder, world, range_m, expected_colour):
    image, mask = world.render(Viewpoint(np.log(range_m), 0.1, 1.0).to_pose())
    overlay = draw_overlay(image, encoder.encode_segments(image, mask, CAMERA), encoder.models)
    assert (overlay[mask > 0] == expected_colour).all(axis=1).sum() > 30


def test_predicted_views_include_each_instance_of_a_class(models):
    grid = draw_predicted_views([("duck", Viewpoint(0.3, 0.0, azimuth)) for azimuth in (0.0, 2.0)], models)
    first_cell, second_cell, third_cell = (grid[13:80, left : left + 80] for left in (0, 80, 160))
    assert first_cell.min() < 128 and second_cell.min() < 128 and (first_cell != second_cell).any()
    assert (third_cell == 255).all()


def test_a_blurred_view_is_trusted_only_if_the_object_is_large_in_the_image(models):
    encoder, camera = Encoder([models["toy_truck"]]), Camera.from_fov()
    with World([Placement(object="toy_truck")], camera) as world:
        views = [world.render(Viewpoint(np.log(range_m), 0.0, 0.8).to_pose()) for range_m in (1.0, 2.5)]
    sharp_near, sharp_far = (encoder.encode(image, mask, camera)[0] for image, mask in views)
    near, far = (encoder.encode(cv2.blur(image, (9, 1)), mask, camera)[0] for image, mask in views)
    assert sharp_far.is_trusted and not far.is_trusted
    assert near.is_trusted and near.covariance[2, 2] > sharp_near.covariance[2, 2] + 0.005**2


def test_without_a_mask_distant_compressed_views_are_accurate_or_not_trusted(models):
    model, camera, shape = models["watering_can"], Camera.from_fov(), Shape(object="watering_can")
    encoder, T_mesh_model, errors_m = Encoder([model]), fit_model_frame(model, shape), []
    with World([Placement(object="watering_can")], camera) as world:
        for index, azimuth in enumerate(np.linspace(-np.pi, np.pi, 60, endpoint=False)):
            pose = Viewpoint(np.log(1.8 + 0.3 * (index % 5)), 0.1, azimuth).to_pose()
            jpeg = cv2.imencode(".jpg", world.render_image(pose)[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 50])[1]
            sightings = encoder.encode(cv2.imdecode(jpeg, cv2.IMREAD_COLOR_RGB), None, camera)
            trusted = (sighting for sighting in sightings if sighting.is_trusted and sighting.symmetry)
            errors_m += [(T_mesh_model @ sighting.viewpoint.to_pose()).distance_to(pose) for sighting in trusted]
    assert len(errors_m) > 8 and max(errors_m) < 0.15
