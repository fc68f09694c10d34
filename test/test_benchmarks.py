from dataclasses import replace

import numpy as np
import pytest
from evo.core.metrics import APE, PoseRelation, StatisticsType
from evo.tools.file_interface import read_tum_trajectory_file

from stitch_ros.benchmarks.baselines.apriltag import create_detectors, locate_cubes, write_tag_cube
from stitch_ros.benchmarks.baselines.tagged_building import compute_tag_sightings, create_tag_posters
from stitch_ros.benchmarks.config import OBJECT_SIZE_M, BenchmarkConfig
from stitch_ros.benchmarks.model_cache import get_cache_directory
from stitch_ros.benchmarks.model_frame import estimate_camera_pose, fit_latent_frame
from stitch_ros.benchmarks.papers import baseline
from stitch_ros.benchmarks.papers.reproduction import reproduce_papers
from stitch_ros.benchmarks.runner import SUITES, format_table, run_suite
from stitch_ros.benchmarks.targets import TARGETS
from stitch_ros.demo.alignment import compute_aligned_rmse
from stitch_ros.demo.building_drives import create_building_config
from stitch_ros.demo.goal_sampling import compute_shortest_path_m
from stitch_ros.errors import InputError
from stitch_ros.geometry.camera import Camera
from stitch_ros.geometry.se2 import SE2, SE2Array
from stitch_ros.geometry.viewpoint import Viewpoint
from stitch_ros.interfaces.sighting import Sighting, SightingStatus
from stitch_ros.interfaces.tum import format_tum
from stitch_ros.simulation.scene import Placement, Shape, load_scene
from stitch_ros.simulation.simulator import Simulator
from stitch_ros.simulation.world import World


def test_aligned_rmse_equals_that_of_evo(tmp_path, rng):
    ground_truth = SE2Array(*np.cumsum(rng.normal(0, 0.1, (3, 400)), axis=1))
    estimated = SE2(3.0, -2.0, 2.5) @ ground_truth @ SE2Array(*rng.normal(0, 0.02, (3, 400)))
    for name, poses in (("truth", ground_truth), ("estimate", estimated)):
        (tmp_path / name).write_text(format_tum((index / 15, poses.at(index)) for index in range(400)))
    reference, estimate = (read_tum_trajectory_file(tmp_path / name) for name in ("truth", "estimate"))
    estimate.align(reference, correct_scale=False)
    error = APE(PoseRelation.translation_part)
    error.process_data((reference, estimate))
    expected = error.get_statistic(StatisticsType.rmse)
    assert compute_aligned_rmse(estimated.position, ground_truth.position) == pytest.approx(expected, rel=1e-4)
    np.testing.assert_allclose(np.cos(reference.get_orientations_euler()[:, 2] - ground_truth.yaw), 1, atol=1e-6)


def test_shortest_path_around_a_point_is_two_tangents_and_an_arc():
    start, goal, obstacle = np.array([-2.0, 0]), np.array([2.0, 0]), np.zeros((1, 2))
    assert compute_shortest_path_m(start, goal, [obstacle], 1.0) == pytest.approx(2 * np.sqrt(3) + np.pi / 3, rel=0.005)
    assert compute_shortest_path_m(start, goal, [obstacle + np.array([0, 3])], 1.0) == pytest.approx(4)


def test_tag_cube_is_as_large_as_the_objects_and_every_detector_locates_it(tmp_path):
    camera = Camera.from_fov(640, 480)
    with World([Placement(**write_tag_cube(1, tmp_path).model_dump())], camera) as world:
        assert world.sizes_m[0] == pytest.approx(OBJECT_SIZE_M, rel=0.01)
        for azimuth in (0.3, 2.4, -1.2):
            pose = Viewpoint(0.2, 0.2, azimuth).to_pose()
            for detector in create_detectors().values():
                assert locate_cubes(detector, world.render(pose)[0], camera)[1].distance_to(pose) < 0.03


def test_rejected_and_misnamed_sightings_give_no_pose():
    sighting = Sighting("chair", Viewpoint(0.5, 0.1, 1.0))
    assert estimate_camera_pose([sighting], "chair") == sighting.viewpoint.to_pose()
    assert estimate_camera_pose([sighting], "duck") is None
    assert estimate_camera_pose([replace(sighting, verdict=SightingStatus.UNCERTAIN)], "chair") is None


def test_latent_frame_fit_ignores_outliers(rng):
    expected, estimated = SE2(0.3, -0.2, 2.0), rng.uniform(-3, 3, (100, 2))
    ground_truth = expected.apply(estimated)
    ground_truth[:10] += 2.0
    np.testing.assert_allclose(fit_latent_frame(estimated, ground_truth), expected, atol=1e-9)


def test_table_marks_missed_and_undefined_metrics():
    assert SUITES.keys() == TARGETS.keys()
    table = format_table("navigation", {"reached_pct": 99, "final_cm": 0.31, "spl": np.nan, "collisions": np.nan})
    assert [line.split()[-1] for line in table.splitlines()] == ["met", "MISSED", "MISSED", "MISSED"]


@pytest.mark.parametrize(
    "suite, metric, message",
    [("maps", None, "unknown suite"), ("map", "spl", "no metric 'spl'"), ("map", "mrclam_pose_cm", "external data")],
)
def test_invalid_request_is_refused(suite, metric, message):
    with pytest.raises(InputError, match=message):
        run_suite(suite, BenchmarkConfig(only_metric=metric))


def test_cache_directory_depends_on_the_training_code():
    assert get_cache_directory() != get_cache_directory(baseline)


def test_failed_reproduction_keeps_earlier_results(tmp_path):
    (tmp_path / "results.json").write_text('{"scenes": 1}')
    (tmp_path / "voting.png").mkdir()
    with pytest.raises(InputError, match=r"voting\.png"):
        reproduce_papers(tmp_path, quick=True, seed=0)
    assert (tmp_path / "results.json").read_text() == '{"scenes": 1}'


def test_baseline_training_keeps_an_unreadable_model(tmp_path):
    (tmp_path / "duck.safetensors").write_bytes(b"a later format")
    with pytest.raises(InputError):
        baseline.train_baseline(Shape(object="duck"), tmp_path, 1)
    assert (tmp_path / "duck.safetensors").read_bytes() == b"a later format"


def test_printed_tags_cover_the_apartment_and_are_measured_where_they_are():
    scene, config = load_scene("apartment"), create_building_config(seed=0)
    posters = create_tag_posters(scene, config, create_building_config(seed=0, visit_index=1))
    assert len(posters) > 20
    detect_tags, errors_m = create_detectors()["AprilTag"], []
    with Simulator(scene, config, posters) as simulator:
        for tag_id, poster in list(enumerate(posters))[::10]:
            T_tag_camera = SE2(0.5, 0.15, np.pi + 0.2)
            T_world_base = poster.T_world_poster @ T_tag_camera @ simulator.camera.mount.T_base_camera.inverse()
            detections = detect_tags(simulator.picture(T_world_base).image[..., 1].copy())
            for sighting in compute_tag_sightings(detections, simulator.camera):
                if sighting.kind == str(tag_id):
                    errors_m.append(sighting.viewpoint.to_pose().distance_to(T_tag_camera))
    assert len(errors_m) >= 4 and np.median(errors_m) < 0.003


def test_colmap_models_are_scaled_and_joined_by_odometry():
    merge_with_odometry = pytest.importorskip("stitch_ros.benchmarks.baselines.colmap_mapping").merge_with_odometry
    odometry = SE2Array.stack(SE2(0.2 * index) for index in range(8))
    model = {index: SE2(1.0, 2.0, 0.7) @ SE2(5.0 * index, 0.5 * index) for index in (0, 1, 2, 3, 6)}
    model[4] = SE2(90.0)  # A wrong registration.
    trajectory, fraction = merge_with_odometry([model], odometry)
    assert fraction == 3 / 7 and trajectory.at(7).is_near(SE2(1.397, 0.06), 0.002, 1e-9)
