"""Error of a trajectory or a map after alignment with the ground truth."""

import numpy as np

from stitch_ros.geometry.se2 import fit_rigid_transform


def compute_aligned_rmse(estimated: np.ndarray, ground_truth: np.ndarray) -> float:
    """Return the RMS distance between the points `estimated` and `ground_truth` (N, 2), after rigid alignment."""
    errors = fit_rigid_transform(estimated, ground_truth).apply(estimated) - ground_truth
    return float(np.sqrt((errors**2).sum(axis=1).mean()))


def compute_scale_aligned_rmse(estimated: np.ndarray, ground_truth: np.ndarray) -> float:
    """Return `compute_aligned_rmse` of `estimated` and `ground_truth` with the scale aligned too."""
    aligned, centre = fit_rigid_transform(estimated, ground_truth).apply(estimated), ground_truth.mean(axis=0)
    scale = np.sum((aligned - centre) * (ground_truth - centre)) / np.square(aligned - centre).sum()
    return compute_aligned_rmse(scale * estimated, ground_truth)
