"""Synthetic scenes and assertions that the stitching tests share."""

import numpy as np

from stitch_ros.benchmarks.datasets.synthetic import SyntheticRun, make_circular_class
from stitch_ros.geometry.se2 import SE2, fit_rigid_transform
from stitch_ros.interfaces.estimate import EstimateState

ROW_POSES = [SE2(2.0, 1.2 * index, index) for index in range(5)]
ROW_END = SE2(0.0, 4.8)
REMOVED_X_M = 1000.0  # An object at this x coordinate is never in view.


def drive_to(run, *waypoints):
    return list(run.follow_waypoints(waypoints))


def create_row(rng, names="abcde", symmetries=(1,) * 5):
    object_classes = [make_circular_class(name, symmetry) for name, symmetry in zip(names, symmetries)]
    return SyntheticRun(object_classes, ROW_POSES[: len(names)], rng)


def map_row(rng, **options):
    run = create_row(rng, **options)
    drive_to(run, ROW_END, SE2(0.5, 4.8), SE2())
    return run


def get_landmark_poses(run):
    return {(landmark.id, landmark.object_class.name): landmark.pose for landmark in run.stitcher.landmarks}


def compute_map_error_m(run):
    """Return the aligned RMSE of the landmarks' positions, and assert that each object is mapped exactly once."""
    estimated = run.stitcher.landmarks.poses.position
    indices = np.linalg.norm(estimated[:, None] - run.object_poses[:, :2], axis=2).argmin(axis=1)
    assert sorted(indices) == list(np.flatnonzero(run.object_poses[:, 0] < REMOVED_X_M))
    ground_truth = run.object_poses[indices, :2]
    errors = fit_rigid_transform(estimated, ground_truth).apply(estimated) - ground_truth
    return np.sqrt(np.mean(np.sum(errors**2, axis=1)))


def is_localised(estimate, run):
    return estimate.state is not EstimateState.LOST and estimate.pose.distance_to(run.pose) < 0.08
