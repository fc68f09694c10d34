"""Training from rendered views, on a short schedule."""

from itertools import islice

import numpy as np
import pytest
import trimesh

from stitch_ros.benchmarks.model_frame import fit_model_frame
from stitch_ros.benchmarks.perturbed_views import ViewSampler
from stitch_ros.errors import InputError
from stitch_ros.geometry.camera import Camera
from stitch_ros.geometry.viewpoint import Viewpoint
from stitch_ros.perception.encoder import Encoder
from stitch_ros.perception.library import load_model
from stitch_ros.perception.segmenter import ImageSegmenter, SegmenterConfig
from stitch_ros.simulation.scene import Placement, Shape
from stitch_ros.simulation.viewing import compute_viewing_range, is_fully_visible
from stitch_ros.simulation.world import World
from stitch_ros.training.config import TrainingConfig
from stitch_ros.training.from_mesh import MeshTrainingJob, find_sources, run_training_jobs, train_from_mesh
from stitch_ros.training.rendered_sequences import generate_zigzag_trajectory, render_random_views, render_trajectory
from stitch_ros.training.report import format_summary
from stitch_ros.training.sequence import TrainingSequence, TrainingView
from stitch_ros.training.trainer import train_model

CAMERA = Camera.from_fov()
SHORT_CONFIG = TrainingConfig(view_count=2000, crop_count=8000, step_count=500, segmenter_step_count=10)


def sample_views(shape, rng, view_count):
    with World([Placement(**shape.model_dump())], CAMERA) as world:
        return [ViewSampler(world, rng).sample_clean() for _ in range(view_count)]


def compute_segmentation_iou(model, image, expected_mask):
    segments = ImageSegmenter(image, CAMERA.K[0, 0], SegmenterConfig()).find_segments(model.segmenter)
    masks = [segment.to_image_mask(CAMERA) > 0 for segment in segments]
    return max(((mask & expected_mask).sum() / (mask | expected_mask).sum() for mask in masks), default=0)


def test_both_networks_train_in_new_processes_and_symmetries_are_detected(tmp_path, rng):
    """Each worker creates an OpenGL context before torch's optimiser loads its libraries, as `stitch teach` does."""
    mesh = trimesh.creation.box((0.5, 0.25, 0.35))
    mesh.unmerge_vertices()
    mesh.visual.vertex_colors = np.uint8(60 + 160 * np.abs(mesh.face_normals)).repeat(3, axis=0)  # One per axis.
    mesh.export(tmp_path / "box.ply")
    trimesh.creation.cone(0.22, 0.4, sections=96).export(tmp_path / "cone.stl")
    (tmp_path / "broken.obj").write_text("nothing")
    shapes = [Shape(object=source) for source in find_sources(str(tmp_path))]
    configs = [SHORT_CONFIG.model_copy(update={"segmenter_step_count": 130}), SHORT_CONFIG, SHORT_CONFIG]
    jobs = [
        MeshTrainingJob(shape, tmp_path, config=config, report_directory=tmp_path)
        for shape, config in zip(shapes, configs)
    ]
    box, broken, cone = run_training_jobs(jobs)
    assert "broken.obj" in broken.error and "exact poses" in format_summary(box.metadata)
    assert not box.metadata.azimuth_gaps and 0.25 < box.metadata.kind.radius_m < 0.36
    assert (tmp_path / "box.png").stat().st_size > 20_000 and train_from_mesh(box.job).skipped
    model, views = load_model(box.job.model_path), sample_views(box.job.shape, rng, 30)
    assert np.median([compute_segmentation_iou(model, image, mask > 0) for image, mask, _ in views]) > 0.7
    assert "2-fold" in format_summary(box.metadata) and "continuous" in format_summary(cone.metadata)
    for result, expected_symmetries in ((box, {0, 2}), (cone, {0})):
        model, shape = load_model(result.job.model_path), result.job.shape
        encoder, T_model_mesh, residuals = Encoder([model]), fit_model_frame(model, shape).inverse(), []
        for image, mask, T_mesh_camera in sample_views(shape, rng, 80):
            (sighting,) = encoder.encode(image, mask, CAMERA)
            if sighting.is_trusted:
                assert sighting.symmetry in expected_symmetries
                expected = Viewpoint.from_pose(T_model_mesh @ T_mesh_camera)
                residuals.append(sighting.viewpoint.compute_residual(expected, sighting.symmetry))
        log_range_errors, _, azimuth_errors = np.abs(residuals).T
        assert len(residuals) > 70 and np.median(log_range_errors) < 0.01 and azimuth_errors.max() < 0.2


def test_a_training_view_has_the_mask_and_the_object_colours_of_a_complete_rendering(rng):
    with World([Placement(object="toy_truck")], CAMERA) as world:
        image, mask, _ = next(iter(render_trajectory(world, 20, rng).views))
        expected_image, expected_mask = world.render(next(generate_zigzag_trajectory(world, rng)))
    assert mask.any() and (mask == expected_mask).all() and (image == expected_image)[mask > 0].all()


def test_a_rendered_trajectory_keeps_the_object_in_view_and_its_odometry_drifts(rng):
    with World([Placement(object="toy_truck")], CAMERA) as world:
        sequence = render_trajectory(world, 4, rng)
        views = list(sequence.views)
        *_, last = poses = list(islice(generate_zigzag_trajectory(world, rng), 60))
    assert sequence.odometry_noise and len(views) == sequence.view_count == 60
    assert all(is_fully_visible(view.mask) for view in views)
    assert 0 < (views[0].T_odom_camera.inverse() @ views[-1].T_odom_camera).distance_to(poses[0].inverse() @ last) < 0.1


@pytest.mark.parametrize("view_count, expected_message", [(199, "at least 200"), (30_001, "limit is 30,000")])
def test_a_view_count_out_of_range_is_refused_before_rendering(rng, monkeypatch, view_count, expected_message):
    with World([Placement(object="duck")], CAMERA) as world, pytest.raises(InputError, match=expected_message):
        monkeypatch.setattr(world, "render_cutout", lambda _: pytest.fail("a view was rendered"))
        train_model("duck", render_random_views(world, view_count, rng), SHORT_CONFIG)


def test_truncated_views_do_not_count():
    mask = np.zeros((CAMERA.height, CAMERA.width), np.uint8)
    mask[100:150, :50] = 1
    view = TrainingView(np.dstack([mask] * 3), mask, Viewpoint(0.0, 0.0, 0.0).to_pose())
    with pytest.raises(InputError, match="only 0 views show the whole object"):
        train_model("duck", TrainingSequence(CAMERA, [view] * 200, 200), SHORT_CONFIG)


@pytest.mark.parametrize("size_m", [0.1, 0.5, 2.0])
def test_the_viewing_range_scales_with_the_object_and_contains_all_of_it(tmp_path, size_m):
    trimesh.creation.box((1, 0.4, 0.45)).export(tmp_path / "block.stl")
    with World([Placement(object=str(tmp_path / "block.stl"), size=size_m)], CAMERA) as world:
        poses = [Viewpoint(np.log(range_m), 0.0, 0.3).to_pose() for range_m in compute_viewing_range(size_m, CAMERA)]
        near_mask, far_mask = (world.render(pose)[1] for pose in poses)
    assert not near_mask[[0, -1]].any() and far_mask.sum() > 30
