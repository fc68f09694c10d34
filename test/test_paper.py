"""The literal implementation of the first paper."""

import numpy as np
import pytest
import torch
from system_fixture import launch_system

from stitch_ros.benchmarks.papers.baseline import train_baseline
from stitch_ros.benchmarks.papers.closed_forms import solve_P, solve_R
from stitch_ros.benchmarks.papers.single_views import evaluate_manifold
from stitch_ros.geometry.representation import build_frame_change, compute_action, rho, to_latent
from stitch_ros.geometry.se2 import SE2, SE2Array
from stitch_ros.paper.chaining import chain_stitching_matrices
from stitch_ros.paper.fitting import fit_P, fit_R, solve_action
from stitch_ros.paper.model import PaperModel
from stitch_ros.perception.library_paths import get_model_path, get_paper_library
from stitch_ros.planning.status import TaskPhase
from stitch_ros.ros import topics
from stitch_ros.simulation.scene import Shape

YAWS = [0.0, 0.5, 2.5, 3.1, -2.0]


def sample_camera_poses(rng):
    return SE2Array(*rng.uniform(-2, 2, (3, 100)))


@pytest.mark.parametrize("yaw", YAWS)
def test_closed_form_and_optimiser_give_the_same_r(rng, yaw):
    T_k_l, T_l_camera = SE2(1.2, -0.4, yaw), sample_camera_poses(rng)
    pairs = to_latent(T_k_l @ T_l_camera), to_latent(T_l_camera)
    np.testing.assert_allclose(solve_R(*pairs)[0], build_frame_change(T_k_l), atol=1e-12)
    np.testing.assert_allclose(fit_R(*pairs, step_count=1200)[0], build_frame_change(T_k_l), atol=1e-3)


@pytest.mark.parametrize("yaw", YAWS)
def test_closed_form_and_optimiser_give_the_same_conjugated_actions(rng, yaw):
    T_odom_k, start, end = SE2(1.2, -0.4, yaw), sample_camera_poses(rng), sample_camera_poses(rng)
    actions = compute_action(T_odom_k @ start, T_odom_k @ end)
    transitions = to_latent(start), actions, to_latent(end)
    closed_form, fitted = (np.linalg.inv(P) @ rho(actions) @ P for P in (solve_P(*transitions), fit_P(*transitions)[0]))
    np.testing.assert_allclose(closed_form, rho(compute_action(start, end)), atol=1e-12)
    np.testing.assert_allclose(fitted, closed_form, atol=0.03)


def test_chain_follows_the_path_of_minimum_summed_error():
    R_01, R_12, R_wrong = build_frame_change(SE2(1.0, 0, 1)), build_frame_change(SE2(0, 2.0, -0.5)), np.eye(5)
    chained = chain_stitching_matrices(
        {(0, 1): (R_01, 0.1), (2, 1): (np.linalg.inv(R_12), 0.1), (0, 2): (R_wrong, 0.3), (3, 4): (R_01, 0.0)}, 0
    )
    assert chained.keys() == {0, 1, 2}
    np.testing.assert_allclose(chained[2], R_01 @ R_12, atol=1e-12)


def test_action_between_two_latents_is_recovered_through_any_matrices(rng):
    right, left, z, action = *rng.normal(size=(2, 5, 5)), rng.normal(size=5), np.array([0.7, -2.0, 2.9])
    np.testing.assert_allclose(solve_action(right, z, left, left @ rho(action) @ right @ z), action)


def test_whole_frame_autoencoder_trains_from_random_weights_and_is_cached(tmp_path):
    path = train_baseline(shape := Shape(object="duck"), tmp_path, step_count=250)
    assert evaluate_manifold(model := PaperModel.load(path), shape, 50, seed=0).position_cm < 90  # Chance is 190.
    cached_model = PaperModel.load(train_baseline(shape, tmp_path, step_count=100))
    assert torch.equal(cached_model.network.to_latent.weight, model.network.to_latent.weight)


def test_shipped_baseline_meets_its_accuracy_target():
    model = PaperModel.load(get_model_path(get_paper_library(), "chair"))
    assert evaluate_manifold(model, Shape(object="chair"), 100, 0).position_cm < 6


def test_paper_method_runs_in_the_nodes_and_reaches_an_image_goal(tmp_path):
    with launch_system(tmp_path, method="paper") as system:
        system.subscribe(topics.VALUES_R, topics.IMAGINED)
        assert system.wait_for_result().phase is TaskPhase.EXPLORED and system.get_latest(topics.OBJECTS).width == 3
        assert len(system.get_latest(topics.VALUES_R).data) == 3 * 25 and any(system.get_latest(topics.IMAGINED).data)
        system.send_goal(goal := SE2(0.3, 0.2, 0.1), topics.PICTURE_POSE)
        assert system.wait_for_result().phase is TaskPhase.REACHED and system.ground_truth_pose.distance_to(goal) < 0.15
