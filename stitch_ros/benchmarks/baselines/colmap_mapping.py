"""Mapping of a drive with COLMAP's sequential pipeline, with odometry where it fails."""

import time
from collections.abc import Sequence
from itertools import accumulate
from operator import matmul
from pathlib import Path

import numpy as np
import pycolmap

from stitch_ros.geometry.camera import Camera
from stitch_ros.geometry.se2 import SE2, SE2Array
from stitch_ros.geometry.se3 import normalise_vectors

MAX_STEP_ERROR_M, MAX_STEP_ERROR_RAD = 0.1, 0.1  # A step that differs more from odometry is a wrong registration.
MIN_SCALE_STEP_M = 0.1
# Weak features are kept, because walls and floors have little contrast.
SIFT_OPTIONS = {"first_octave": 0, "peak_threshold": 0.002, "max_num_features": 1500, "upright": True}
# These suit a calibrated camera that moves forward, and adjust globally as seldom as COLMAP's video preset does.
MAPPING_OPTIONS = {
    "ba_refine_focal_length": False,
    "ba_refine_extra_params": False,
    "ba_global_frames_ratio": 1.4,
    "ba_global_points_ratio": 1.4,
    "ba_global_max_refinements": 2,
    "ba_global_max_num_iterations": 25,
    "ba_local_max_refinements": 1,
    "ba_local_max_num_iterations": 12,
    "extract_colors": False,
    "random_seed": 0,
    "mapper": {
        "init_max_forward_motion": 1.0,
        "init_min_tri_angle": 4.0,
        "init_min_num_inliers": 50,
        "abs_pose_min_num_inliers": 20,
        "abs_pose_refine_focal_length": False,
        "abs_pose_refine_extra_params": False,
    },
}


def map_with_colmap(
    image_directory: Path, camera: Camera, odometry: Sequence[SE2], output_directory: Path
) -> tuple[SE2Array, float, float]:
    """Return the base poses of the images in `image_directory`, the fraction of steps by COLMAP, and its seconds.

    The images are by the pinhole `camera`, and are named by their indices in `odometry`, which holds T_odom_base.
    `output_directory` is an empty one for COLMAP's files. COLMAP uses every core.
    """
    pycolmap.logging.minloglevel = pycolmap.logging.ERROR
    database_path, ((fx, _, cx), (_, fy, cy), _) = output_directory / "database.db", camera.K
    start_s = time.monotonic()
    pycolmap.extract_features(
        database_path,
        image_directory,
        camera_mode=pycolmap.CameraMode.SINGLE,
        reader_options={"camera_model": "PINHOLE", "camera_params": f"{fx},{fy},{cx + 0.5},{cy + 0.5}"},
        extraction_options={"sift": SIFT_OPTIONS},
    )
    pycolmap.match_sequential(database_path)
    models = pycolmap.incremental_mapping(database_path, image_directory, output_directory, MAPPING_OPTIONS)
    duration_s = time.monotonic() - start_s
    T_base_camera = camera.mount.T_base_camera
    poses = [_get_planar_poses(model, camera) for model in sorted(models.values(), key=lambda m: m.num_reg_images())]
    trajectory, fraction = merge_with_odometry(poses, SE2Array.stack(odometry) @ T_base_camera)
    return trajectory @ T_base_camera.inverse(), fraction, duration_s


def merge_with_odometry(models: Sequence[dict[int, SE2]], odometry: SE2Array) -> tuple[SE2Array, float]:
    """Return a trajectory that takes each step from the last of `models` that has it, or else from `odometry`.

    A model has poses by index, in its own frame and scale. The second result is the fraction of steps from a model.
    """
    odometry_steps = [odometry.at(index).inverse() @ odometry.at(index + 1) for index in range(len(odometry.x) - 1)]
    steps = dict[int, SE2]()
    for poses in models:
        model_steps = {index: pose.inverse() @ poses[index + 1] for index, pose in poses.items() if index + 1 in poses}
        scales = [
            odometry_steps[index].length / max(step.length, 1e-9)
            for index, step in model_steps.items()
            if odometry_steps[index].length > MIN_SCALE_STEP_M
        ]
        scale = float(np.median(scales or [0.0]))
        for index, (x, y, yaw) in model_steps.items():
            if (step := SE2(scale * x, scale * y, yaw)).is_near(
                odometry_steps[index], MAX_STEP_ERROR_M, MAX_STEP_ERROR_RAD
            ):
                steps[index] = step
    merged = (steps.get(index, step) for index, step in enumerate(odometry_steps))
    return SE2Array.stack(accumulate(merged, matmul, initial=SE2())), len(steps) / len(odometry_steps)


def _get_planar_poses(model: "pycolmap.Reconstruction", camera: Camera) -> dict[int, SE2]:
    """Return the pose of the levelled `camera` by image index, in the plane in which it moves in `model`."""
    images = [model.image(image_id) for image_id in model.reg_image_ids()]
    transforms = np.array([image.cam_from_world().inverse().matrix() for image in images])
    rotations = transforms[..., :3] @ camera.mount.R_camera_optical.T
    up = normalise_vectors(rotations[..., 2].mean(axis=0))
    left = normalise_vectors(np.cross(up, rotations[0, :, 0]))
    axes = np.cross(left, up) + 1j * left
    return {
        int(Path(image.name).stem): SE2(position.real, position.imag, float(np.angle(heading)))
        for image, position, heading in zip(images, transforms[..., 3] @ axes, rotations[..., 0] @ axes, strict=True)
    }
