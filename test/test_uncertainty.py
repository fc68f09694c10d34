from functools import reduce
from operator import matmul

import numpy as np
import pytest

from stitch_ros.benchmarks.datasets.synthetic import SyntheticRun, make_circular_class
from stitch_ros.benchmarks.map_trials import check_pose_coverage
from stitch_ros.geometry.camera import Camera
from stitch_ros.geometry.se2 import SE2, SE2Array
from stitch_ros.geometry.statistics import compute_mahalanobis_sq
from stitch_ros.geometry.viewpoint import Viewpoint
from stitch_ros.interfaces.estimate import EstimateState
from stitch_ros.interfaces.robot_model import OdometryNoise
from stitch_ros.interfaces.sighting import Sighting
from stitch_ros.pipeline import SlamPipeline
from stitch_ros.simulation.config import OdometryDrift
from stitch_ros.simulation.odometer import Odometer
from stitch_ros.stitching.backend.map_uncertainty import compute_deformation_covariances
from stitch_ros.stitching.frontend.odometry import RelativePose
from stitch_ros.stitching.frontend.odometry_calibration import OdometryCalibrationConfig, OdometryCalibrator
from stitch_ros.stitching.frontend.sighting_motion import measure_motion
from stitch_ros.stitching.mapping.landmarks import Landmark
from stitch_ros.stitching.stitcher import Stitcher

MEASUREMENT_COVARIANCE = 0.003**2 * np.eye(3)


def create_calibrator(**noise):
    return OdometryCalibrator(OdometryNoise(**noise), OdometryCalibrationConfig())


def add_random_pairs(calibrator, rng, pair_count, scale=1.0, turn_scale=1.0, bias_rad_m=0.0, noise=0.01):
    for _ in range(pair_count):
        step = SE2(rng.uniform(0.0, 0.2), 0.0, rng.uniform(-0.15, 0.15))
        reported = np.array([step.x / scale, 0.0, step.yaw / turn_scale + bias_rad_m * step.x])
        odometry_steps = [SE2(*rng.normal(reported, noise * np.sqrt(step.travel_distance))) for _ in range(5)]
        measured = reduce(matmul, [step] * 5) @ SE2(*rng.normal(0, 0.003, 3))
        calibrator.add_motion_pair(odometry_steps, RelativePose(measured, MEASUREMENT_COVARIANCE))


def create_ring(rng, object_count, radius_m):
    """Return a run with objects on a circle, and waypoints for a lap inside it that faces outward."""
    centre, angles = SE2(2.0 - radius_m), np.linspace(0, 2 * np.pi, object_count + 1)[1:]
    poses = [centre @ SE2(yaw=angle) @ SE2(radius_m, 0.0, rng.uniform(-3, 3)) for angle in angles]
    run = SyntheticRun([make_circular_class(f"object{index}") for index in range(object_count)], poses, rng)
    return run, [centre @ SE2(yaw=angle) @ centre.inverse() for angle in angles]


@pytest.mark.parametrize(
    "scale, turn_scale, bias_rad_m, noise",
    [(1.0, 1.0, 0.0, 0.01), (1.03, 1.03, 0.0, 0.01), (0.97, 1.0, 0.04, 0.01), (0.9, 1.15, -0.1, 0.05)],
)
def test_calibrator_estimates_scales_bias_and_noise(rng, scale, turn_scale, bias_rad_m, noise):
    add_random_pairs(calibrator := create_calibrator(), rng, 200, scale, turn_scale, bias_rad_m, noise)
    assert calibrator.calibration[:3] == pytest.approx((scale, turn_scale, bias_rad_m), abs=0.7 * noise)
    assert calibrator.calibration[3:] == pytest.approx((noise, noise), rel=0.3)


def test_noise_estimate_follows_a_change_but_stays_above_the_configured_noise(rng):
    calibrator = create_calibrator(position_noise_m=0.02, heading_noise_rad=0.0)
    add_random_pairs(calibrator, rng, 100, noise=0.005)
    assert calibrator.calibration.position_noise_m == pytest.approx(0.02, rel=0.01)
    assert calibrator.calibration.heading_noise_rad < 0.01
    add_random_pairs(calibrator, rng, 100, noise=0.08)
    assert min(calibrator.calibration[3:]) > 0.05


@pytest.mark.parametrize("measured", [SE2(3.0, 1.0, 2.0), SE2(0.5, 0.3), SE2(np.nan)], ids=["kidnap", "moved", "nan"])
def test_wrong_measurement_does_not_change_the_calibration(rng, measured):
    add_random_pairs(calibrator := create_calibrator(), rng, 30)
    expected = calibrator.calibration
    calibrator.add_motion_pair([SE2(0.5)], RelativePose(measured, MEASUREMENT_COVARIANCE))
    calibrator.add_motion_pair([], RelativePose())
    assert calibrator.calibration == pytest.approx(expected, abs=1e-3)


def test_predicted_motion_is_the_composition_of_corrected_steps(rng):
    add_random_pairs(calibrator := create_calibrator(), rng, 30, 0.9, 1.1, 0.05)
    steps = [SE2(*row) for row in rng.normal(0, 0.5, (20, 3))]
    expected = reduce(matmul, [calibrator.correct_step(step).step for step in steps])
    np.testing.assert_allclose(calibrator.predict_motion(steps), expected, atol=1e-9)


def test_covariance_allows_for_miscalibration_until_it_is_measured(rng):
    def compute_chi2_of_scale_error(calibrator):
        motion = reduce(RelativePose.compose, [calibrator.correct_step(SE2(0.05)) for _ in range(160)])
        return compute_mahalanobis_sq(np.array([0.03 * 8.0, 0.0, 0.0]), motion.covariance)

    assert compute_chi2_of_scale_error(create_calibrator()) < 4
    add_random_pairs(calibrator := create_calibrator(), rng, 100)
    assert compute_chi2_of_scale_error(calibrator) > 30


@pytest.mark.parametrize("symmetry", [0, 1, 2])
def test_measured_motion_is_that_of_the_base_despite_a_duplicate_object(symmetry):
    T_base_camera, expected, covariance = SE2(0.2, -0.1, 0.3), SE2(0.3, 0.05, -0.2), 1e-6 * np.eye(3)
    objects = [("a", SE2(2.0, 1.0, 1.0)), ("a", SE2(2.5, -0.5, 2.0)), ("b", SE2(1.5, 0.3, -1.0))]
    start_sightings, end_sightings = (
        [
            Sighting(name, Viewpoint.from_pose(pose.inverse() @ base @ T_base_camera), covariance, symmetry=symmetry)
            for name, pose in objects
        ]
        for base in (SE2(), expected)
    )
    measured = measure_motion(start_sightings, end_sightings[::-1], expected @ SE2(0.02, -0.01, 0.01), T_base_camera)
    np.testing.assert_allclose(measured.step, expected, atol=1e-3)


@pytest.mark.parametrize(
    "wheel_scale, drift",
    [
        (1.03, OdometryDrift()),
        (0.97, OdometryDrift()),
        (1.0, OdometryDrift(position_noise_m=0.03, heading_noise_rad=0.04, heading_bias_rad_m=0.05)),
    ],
)
def test_poor_odometry_causes_neither_loss_nor_duplicates(rng, wheel_scale, drift):
    run = SyntheticRun([make_circular_class(name) for name in "ab"], [SE2(2.5, 0.3), SE2(11.0, -0.3, 1.0)], rng)
    run.odometer = Odometer(drift, rng)
    advance = run.odometer.advance
    run.odometer.advance = lambda step: advance(SE2(*wheel_scale * np.array(step)))
    run.process_frame()  # The map starts at the true origin.
    estimates = list(run.follow_waypoints([SE2(9.5), SE2(9.5, 0.0, 3.1), SE2(0.0, 0.0, 3.1), SE2(), SE2(1.5)] * 2))
    if wheel_scale != 1.0:
        assert not any(estimate.state is EstimateState.LOST for estimate in estimates)
    assert len(run.stitcher.landmarks) == 2 and estimates[-1].pose.distance_to(run.pose) < 0.03
    assert run.stitcher.odometry_calibrator.calibration.scale == pytest.approx(1 / wheel_scale, abs=0.015)


def test_change_of_time_offset_is_not_motion():
    pipeline = SlamPipeline(Stitcher(), estimates_time_offset=False)
    for index in range(30):
        pipeline.odometry.add_pose(index * 10**8, SE2(yaw=0.1 * index))
    pipeline.process_frame(10**9, [], Camera.from_fov())
    pipeline.odometry.time_offset_estimator.offset_ns = -2 * 10**8
    assert pipeline.process_frame(11 * 10**8, [], Camera.from_fov()).estimate.pose.yaw == pytest.approx(0.1)


def test_deformation_covariance_ignores_rigid_motion_of_the_map(rng):
    poses = [SE2(*row) for row in rng.uniform(-3, 3, (4, 3))]
    landmarks = [Landmark(key, key, make_circular_class("a", key % 2), pose) for key, pose in enumerate(poses)]
    rigid_motions = np.vstack([pose.inverse().adjoint() for pose in poses])
    expected = compute_deformation_covariances(landmarks, np.eye(12))
    covariances = compute_deformation_covariances(landmarks, np.eye(12) + 100 * rigid_motions @ rigid_motions.T)
    np.testing.assert_allclose(covariances, expected, atol=1e-9)
    assert (expected[:, 0, 0] > 0.1).all() and not expected[::2, 2].any()
    np.testing.assert_allclose(compute_deformation_covariances(landmarks[1:2], np.eye(3)), 0, atol=1e-9)


def test_pose_covariance_covers_the_deformation_of_a_loop():
    coverage = []
    for seed in range(4):
        run, waypoints = create_ring(np.random.default_rng(seed), object_count=8, radius_m=4.0)
        list(run.follow_waypoints(waypoints + waypoints[:1]))
        pairs = [(estimate, run.pose) for estimate in run.follow_waypoints(waypoints[1:])]
        estimates, ground_truth = zip(*pairs)
        coverage += check_pose_coverage(estimates, SE2Array.stack(ground_truth))
    assert 0.9 < np.mean(coverage) < 0.995
