"""Property tests of poses, viewpoints, the latent representation, grids and the kinematic model."""

from dataclasses import FrozenInstanceError

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.spatial.distance import mahalanobis
from scipy.spatial.transform import Rotation

from stitch_ros.geometry.camera import R_LEVEL_OPTICAL, Mount
from stitch_ros.geometry.grid import UNKNOWN, Grid
from stitch_ros.geometry.representation import (
    build_frame_change,
    compute_action,
    compute_manifold_score,
    from_latent,
    rho,
    to_latent,
)
from stitch_ros.geometry.se2 import SE2, SE2Array, fit_rigid_transform, wrap_angle, yaw_to_quaternion_xyzw
from stitch_ros.geometry.statistics import compute_mahalanobis_sq
from stitch_ros.geometry.viewpoint import Viewpoint, ViewpointArray
from stitch_ros.interfaces.robot_model import RobotModel, Velocity
from stitch_ros.interfaces.tum import format_tum

angles = st.floats(-np.pi, np.pi) | st.sampled_from([0.0, 1e-9, np.pi, -np.pi])
lengths = st.floats(-20, 20)
poses = st.builds(SE2, lengths, lengths, angles)
pose_lists = st.lists(poses, min_size=1, max_size=4)
viewpoints = st.builds(Viewpoint, st.floats(-1, 2), st.floats(-1, 1), angles)
velocities = st.builds(Velocity, lengths, lengths, lengths)
vectors = arrays(float, 3, elements=lengths)
covariances = arrays(float, (3, 3), elements=st.floats(-2, 2)).map(lambda root: root @ root.T + 0.1 * np.eye(3))


def assert_same_pose(actual, expected, atol=1e-9):
    np.testing.assert_allclose(to_latent(actual), to_latent(expected), atol=atol)


@given(poses, poses, poses)
def test_poses_satisfy_group_axioms(a, b, c):
    assert_same_pose((a @ b) @ c, a @ (b @ c))
    assert_same_pose(a @ SE2(), a)
    assert_same_pose(SE2() @ a, a)
    assert_same_pose(a @ a.inverse(), SE2())
    assert_same_pose((a @ b).inverse(), b.inverse() @ a.inverse())


@given(poses, poses, vectors)
def test_apply_is_a_group_action(a, b, vector):
    point = vector[:2]
    np.testing.assert_allclose((a @ b).apply(point), a.apply(b.apply(point)), atol=1e-9)
    np.testing.assert_allclose(a.apply(point), (a @ SE2(*point)).position, atol=1e-9)


def test_pose_is_an_immutable_value_without_tuple_arithmetic():
    pose = SE2(3.0, 4.0, -0.5)
    assert pose == SE2(*pose) and len({pose, SE2(*np.array(pose))}) == 1
    assert (pose.length, pose.travel_distance) == (5.0, 5.5)
    with pytest.raises(FrozenInstanceError):
        pose.x = 0.0
    with pytest.raises(TypeError):
        pose + pose


@given(poses, pose_lists)
def test_pose_array_matches_elementwise_operations(other, pose_list):
    batch = SE2Array.stack(pose_list)
    assert np.array(batch).shape == (3, len(pose_list))
    for index, pose in enumerate(pose_list):
        assert batch.at(index) == pose == batch.select(np.array([index])).at(0)
        assert_same_pose((other @ batch).at(index), other @ pose)
        assert_same_pose((batch @ other).at(index), pose @ other)
        assert_same_pose((batch @ batch).at(index), pose @ pose)
        assert_same_pose(batch.inverse().at(index), pose.inverse())
        assert batch.position[index].tolist() == pose.position.tolist()
        assert batch.distance_to(other)[index] == pytest.approx(pose.distance_to(other))
        assert batch.travel_distance[index] == pytest.approx(pose.travel_distance)


def test_empty_pose_array_has_no_positions():
    assert (SE2(1.0) @ SE2Array.stack([])).position.shape == (0, 2)


@given(st.floats(-100, 100), st.sampled_from([2 * np.pi, np.pi, np.pi / 2]))
def test_wrap_angle_subtracts_whole_periods(angle, period):
    wrapped = wrap_angle(angle, period)
    period_count = (angle - wrapped) / period
    assert abs(wrapped) <= period / 2 and period_count == pytest.approx(round(period_count), abs=1e-9)


@given(angles)
def test_yaw_quaternion_matches_scipy(yaw):
    expected = Rotation.from_quat(yaw_to_quaternion_xyzw(yaw)).as_matrix()
    np.testing.assert_allclose(SE2(1.0, 2.0, yaw).rotation_matrix_3x3(), expected, atol=1e-12)


@given(poses, poses)
def test_adjoint_is_a_homomorphism_that_transforms_perturbations(pose, other):
    perturbation = np.array([1e-6, -2e-6, 1.5e-6])
    assert_same_pose(pose @ SE2(*perturbation), SE2(*pose.adjoint() @ perturbation) @ pose, atol=1e-10)
    np.testing.assert_allclose((pose @ other).adjoint(), pose.adjoint() @ other.adjoint(), atol=1e-9)


@given(poses)
def test_rigid_fit_recovers_pose(pose):
    points = np.array([[0.0, 0], [1, 0], [0.3, 2]])
    assert_same_pose(fit_rigid_transform(points, pose.apply(points)), pose)


@given(poses)
def test_latent_round_trip(pose):
    assert_same_pose(from_latent(to_latent(pose)), pose)


@given(poses, poses)
def test_rho_is_a_homomorphism_that_applies_actions_to_latents(a, b):
    np.testing.assert_allclose(rho(np.array(a)) @ rho(np.array(b)), rho(np.add(a, b)), atol=1e-9)
    np.testing.assert_allclose(rho(compute_action(a, b)) @ to_latent(a), to_latent(b), atol=1e-9)


@given(poses, poses, poses)
def test_frame_change_conjugates_action_into_object_frame(T_odom_object, start, end):
    P, T_object_odom = build_frame_change(T_odom_object), T_odom_object.inverse()
    z_end = np.linalg.inv(P) @ rho(compute_action(start, end)) @ P @ to_latent(T_object_odom @ start)
    np.testing.assert_allclose(z_end, to_latent(T_object_odom @ end), atol=1e-9)


def test_manifold_score_is_invariant_to_offsets_and_measures_noise(rng):
    ground_truth = SE2Array(*rng.uniform(-3, 3, (3, 500)))
    x, y, yaw = ground_truth
    assert compute_manifold_score(to_latent(SE2Array(x + 1, y - 2, yaw + 0.7)), ground_truth) < 1e-20
    noisy = SE2Array(x + rng.normal(0, 0.1, 500), y, yaw)
    assert compute_manifold_score(to_latent(noisy), ground_truth) == pytest.approx(0.01 / 7, rel=0.2)


@given(viewpoints)
def test_viewpoint_pose_round_trip(viewpoint):
    np.testing.assert_allclose(Viewpoint.from_pose(viewpoint.to_pose()).compute_residual(viewpoint), 0, atol=1e-9)


@given(st.lists(viewpoints, min_size=1, max_size=4))
def test_viewpoint_array_matches_elementwise_operations(viewpoint_list):
    batch, first = ViewpointArray(*np.array(viewpoint_list).T), viewpoint_list[0]
    np.testing.assert_allclose(ViewpointArray.from_pose(batch.to_pose()).compute_residual(batch), 0, atol=1e-9)
    for index, viewpoint in enumerate(viewpoint_list):
        assert_same_pose(batch.to_pose().at(index), viewpoint.to_pose())
        np.testing.assert_allclose(batch.compute_residual(first)[index], viewpoint.compute_residual(first))


@given(viewpoints, st.integers(1, 6), st.integers(-6, 6))
def test_viewpoint_residual_is_modulo_symmetry(viewpoint, symmetry, period_count):
    azimuth = viewpoint.azimuth + period_count * 2 * np.pi / symmetry + 0.1
    rotated = Viewpoint(viewpoint.log_range, viewpoint.bearing, azimuth)
    np.testing.assert_allclose(rotated.compute_residual(viewpoint, symmetry), [0, 0, 0.1], atol=1e-9)
    np.testing.assert_allclose(rotated.compute_residual(viewpoint, 0), 0, atol=1e-9)


@given(viewpoints)
def test_viewpoint_jacobians_match_finite_differences(viewpoint):
    pose, step = viewpoint.to_pose(), 1e-6
    for axis, perturbation in enumerate(SE2(*row) for row in step * np.eye(3)):
        camera_derivative = Viewpoint.from_pose(pose @ perturbation).compute_residual(viewpoint) / step
        object_derivative = Viewpoint.from_pose(perturbation.inverse() @ pose).compute_residual(viewpoint) / step
        np.testing.assert_allclose(camera_derivative, viewpoint.compute_camera_jacobian()[:, axis], atol=1e-4)
        np.testing.assert_allclose(object_derivative, viewpoint.compute_object_jacobian()[:, axis], atol=1e-4)


@given(vectors, covariances, st.integers(1, 3))
def test_mahalanobis_distance_matches_scipy(residual, covariance, size):
    residual, covariance = residual[:size], covariance[:size, :size]
    expected = mahalanobis(residual, np.zeros(size), np.linalg.inv(covariance)) ** 2
    assert compute_mahalanobis_sq(residual, covariance) == pytest.approx(expected)


@given(vectors, covariances, poses)
def test_mahalanobis_distance_is_invariant_to_change_of_frame(residual, covariance, pose):
    adjoint = pose.adjoint()
    transformed = compute_mahalanobis_sq(adjoint @ residual, adjoint @ covariance @ adjoint.T)
    assert transformed == pytest.approx(compute_mahalanobis_sq(residual, covariance), rel=1e-6)


@given(poses, st.floats(-0.6, 0.6))
def test_mount_decomposes_into_planar_pose_and_tilt(pose, pitch):
    tilt, transform = Rotation.from_euler("y", pitch).as_matrix() @ R_LEVEL_OPTICAL, np.eye(4)
    transform[:3, :3], transform[:3, 3] = pose.rotation_matrix_3x3() @ tilt, (pose.x, pose.y, 0.25)
    mount = Mount.from_transform(transform)
    assert_same_pose(mount.T_base_camera, pose)
    np.testing.assert_allclose(mount.R_camera_optical, tilt, atol=1e-9)


@given(st.lists(velocities, min_size=1, max_size=20), st.sampled_from(["holonomic", "differential"]))
def test_clamped_velocities_satisfy_all_limits(targets, drive):
    robot, current = RobotModel(drive=drive), Velocity()
    for target in targets:
        previous, current = current, robot.clamp_velocity(current, target, 0.1)
        change = Velocity(*np.subtract(current, previous))
        assert current.speed <= robot.max_speed_m_s + 1e-9 and abs(current.yaw) <= robot.max_turn_rad_s + 1e-9
        assert change.speed <= 0.1 * robot.max_accel_m_s2 + 1e-9
        assert abs(change.yaw) <= 0.1 * robot.max_turn_accel_rad_s2 + 1e-9
        assert drive == "holonomic" or current.y == 0


@given(velocities)
def test_velocity_integration_is_additive_in_time(velocity):
    assert_same_pose(velocity.integrate(0.05) @ velocity.integrate(0.05), velocity.integrate(0.1))


def make_grid():
    return Grid(np.arange(12, dtype=np.int8).reshape(3, 4), np.array([-1, 2]))


@given(st.integers(-8, 8), st.integers(-8, 8))
def test_grid_crop_preserves_map_positions(x, y):
    grid = make_grid()
    cropped = grid.crop(np.array([x, y]), np.array([6, 5]), UNKNOWN)
    for (row, column), value in np.ndenumerate(cropped.cells):
        i, j = np.round(grid.to_cells(cropped.to_points(np.array([column, row])))).astype(int)
        assert value == (grid.cells[j, i] if 0 <= i < 4 and 0 <= j < 3 else UNKNOWN)


@given(st.integers(-8, 8), st.integers(-8, 8))
def test_grid_patch_replaces_only_its_own_cells(x, y):
    grid, patch = make_grid(), Grid(np.full((2, 3), 50, np.int8), np.array([x, y]))
    patched = make_grid().apply_patch(patch, UNKNOWN)
    assert (patched.crop(patch.origin_cell, patch.size, UNKNOWN).cells == 50).all() and (patched.cells == 50).sum() == 6
    original_region = patched.crop(grid.origin_cell, grid.size, UNKNOWN).cells
    assert ((original_region == grid.cells) | (original_region == 50)).all()


@given(st.floats(0, 2e9), poses)
def test_tum_line_round_trip(time_s, pose):
    parsed_time_s, x, y, z, *quaternion_xyzw = map(float, format_tum([(time_s, pose)]).split())
    assert parsed_time_s == pytest.approx(time_s, rel=0, abs=1e-6) and z == 0
    assert_same_pose(SE2(x, y, Rotation.from_quat(quaternion_xyzw).as_rotvec()[2]), pose, atol=1e-6)
