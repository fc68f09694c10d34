"""Viewpoint labels from odometry. They define the object's frame, so its true pose is not needed.

Labels that are consistent with the actions make the encoder a homomorphism: h(o') = rho(g) h(o).
"""

from collections.abc import Callable

import numpy as np
from pydantic import Field

from stitch_ros.config import Settings
from stitch_ros.errors import InputError
from stitch_ros.geometry.se2 import SE2, SE2Array
from stitch_ros.geometry.viewpoint import ViewpointArray
from stitch_ros.perception.inference.viewpoint import ViewpointNetwork
from stitch_ros.training.network_trainer import predict_viewpoints
from stitch_ros.training.preprocessing import PreprocessedSequence
from stitch_ros.training.trajectory_smoother import SmootherConfig, TrajectorySmoother

CENTRE_OFFSET_IN_SIGMAS = 1.5  # The object's centre is about this far behind its nearest ground contact.
# Standard deviations of the log range, bearing and azimuth that a mask alone gives, in two passes of the smoother.
COARSE_MASK_SIGMAS, FINE_MASK_SIGMAS = (1.0, 0.5, np.inf), (0.1, 0.01, np.inf)


class PoseLabelConfig(Settings):
    """The estimation of labels from exact or drifting odometry."""

    min_singular_value_ratio: float = Field(0.1, gt=0, le=1, description="Below it, triangulation is ill-conditioned")
    round_count: int = Field(3, ge=0, description="With drift: rounds of training a network and smoothing against it")
    round_step_fraction: float = Field(0.2, gt=0, le=1, description="Optimiser steps per round, relative to step_count")
    prediction_sigma_factor: float = Field(
        3.0, ge=1, description="Inflates a network's sigmas, since it repeats its labels' errors in consecutive views"
    )
    smoother: SmootherConfig = SmootherConfig()


def triangulate_viewpoints(T_odom_camera: SE2Array, bearings: np.ndarray, config: PoseLabelConfig) -> ViewpointArray:
    """Return the viewpoints of the exact poses `T_odom_camera`, about the intersection of the rays at `bearings`."""
    angles = T_odom_camera.yaw + bearings
    normals = np.column_stack([-np.sin(angles), np.cos(angles)])
    centre, _, _, singular_values = np.linalg.lstsq(normals, (normals * T_odom_camera.position).sum(axis=1), rcond=None)
    if singular_values[1] < config.min_singular_value_ratio * singular_values[0]:
        raise InputError("all views of the object are from one direction: record a trajectory around it")
    return ViewpointArray.from_pose(SE2(*centre).inverse() @ T_odom_camera)


def estimate_viewpoints(
    sequence: PreprocessedSequence,
    train_on_labels: Callable[[ViewpointArray], ViewpointNetwork],
    config: PoseLabelConfig,
) -> ViewpointArray:
    """Return the viewpoints of a `sequence` whose odometry drifts.

    The trajectory is smoothed against the masks, then repeatedly against a network from `train_on_labels`. That
    network also predicts the held-out views, so their labels are not independent of the model.
    """
    clean = sequence.dataset.select(sequence.dataset.is_clean)
    ranges_m = sequence.floor_ranges_m * (1 + CENTRE_OFFSET_IN_SIGMAS * clean.windows.bearing_sigma)
    if not np.isfinite(ranges_m).all():
        raise InputError(
            "the object's mask is above the horizon: check the camera mount, and that the object is on the floor"
        )
    poses = sequence.T_odom_camera
    motions = poses.select(slice(None, -1)).inverse() @ poses.select(slice(1, None))
    smoother = TrajectorySmoother(motions, sequence.motion_sigmas, sequence.edge_bearings, config.smoother)
    viewpoints = mask_viewpoints = smoother.dead_reckon(np.log(ranges_m), clean.windows.bearing)
    for has_reliable_azimuths, sigmas in ((False, COARSE_MASK_SIGMAS), (True, FINE_MASK_SIGMAS)):
        mask_sigmas = np.tile(sigmas, (len(ranges_m), 1))
        viewpoints = smoother.smooth_viewpoints(viewpoints, mask_viewpoints, mask_sigmas, has_reliable_azimuths)
    for _ in range(config.round_count):
        predicted, predicted_sigmas = predict_viewpoints(train_on_labels(viewpoints), clean)
        viewpoints = smoother.smooth_viewpoints(
            viewpoints, predicted, config.prediction_sigma_factor * predicted_sigmas
        )
    return viewpoints
