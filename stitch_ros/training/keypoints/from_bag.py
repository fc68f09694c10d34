"""`stitch teach --bag --box`: a keypoint model from one drive past an object."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from stitch_ros.bags.reader import Bag
from stitch_ros.errors import InputError
from stitch_ros.geometry.camera import Camera
from stitch_ros.geometry.se2 import SE2
from stitch_ros.geometry.se3 import compute_optical_pose, normalise_vectors, project_to_pixels
from stitch_ros.perception.keypoint_objects.model import KeypointModel
from stitch_ros.training.bag_trajectory import BagTrajectory
from stitch_ros.training.box_tracker import BoundingBox
from stitch_ros.training.keypoints.assembly import TooLittleTextureError, assemble_model, centre_model
from stitch_ros.training.keypoints.config import KeypointTrainingConfig
from stitch_ros.training.keypoints.evaluation import HeldOutFrame, evaluate_model
from stitch_ros.training.keypoints.isolation import SURROUNDINGS_MARGIN, BoxFrustum, select_object_points
from stitch_ros.training.keypoints.patch_stereo import (
    DepthPrior,
    PatchStereo,
    fit_patch_slants,
    remove_isolated_patches,
)
from stitch_ros.training.keypoints.pose_refinement import adjust_poses, correct_scale
from stitch_ros.training.keypoints.triangulation import triangulate_tracks
from stitch_ros.training.keypoints.view_matching import match_views
from stitch_ros.training.keypoints.views import PosedView

MIN_BASELINE_M = 0.2
MIN_PARALLAX_RAD = np.radians(6)
COARSE_TOLERANCE_PX, FINE_TOLERANCE_PX = 4.0, 1.5  # Before and after the poses are adjusted.
DEPTH_SAMPLE_COUNT = 28
MAX_BASE_GAP = 0.15  # Of the object's size. With its lowest points this near the floor, it stands on the floor.
NOMINAL_RANGE_M = 1.5  # Stands in for the object's range until that is known.
HELD_OUT_FRAME_COUNT = 6


class BagModel(NamedTuple):
    """A model, and what the report shows of its training."""

    model: KeypointModel
    held_out_frames: list[HeldOutFrame]


def check_baseline(poses: Iterable[SE2]) -> None:
    """Raise InputError if `poses` stay too near the first for triangulation."""
    positions = np.array([pose.position for pose in poses])
    if (baseline_m := np.linalg.norm(positions - positions[0], axis=1).max()) < MIN_BASELINE_M:
        raise InputError(
            f"there is too little motion: the robot moves {baseline_m:.2f} m from its first position, and "
            f"triangulation needs at least {MIN_BASELINE_M:g} m. Drive past the object, and keep it in the image"
        )


def build_model_from_bag(
    name: str, bag: Bag, trajectory: BagTrajectory, box: BoundingBox, config: KeypointTrainingConfig, progress: bool
) -> BagModel:
    """Return the model `name` of the object in `box` of the first frame of `trajectory`, which is that of `bag`.

    Raise TooLittleTextureError if keypoints do not describe the object, and InputError for an unsuitable box or drive.
    """
    views, held_out_frames = _read_views(bag, trajectory, config, progress)
    matches, poses = match_views(views), np.array([view.T_world_optical for view in views])
    if not len(matches.pairs):
        raise TooLittleTextureError("no keypoint was matched between two frames")
    poses = adjust_poses(poses, matches, triangulate_tracks(matches, poses, COARSE_TOLERANCE_PX))
    poses = correct_scale(poses, triangulate_tracks(matches, poses, FINE_TOLERANCE_PX).positions)
    views = [replace(view, T_world_optical=pose) for view, pose in zip(views, poses)]
    tracks = triangulate_tracks(matches, poses, FINE_TOLERANCE_PX)

    pinhole_box = _undistort_box(box, trajectory.camera, views[0].image.K)
    try:
        frustum = BoxFrustum.from_points(views[0], pinhole_box, tracks.positions)
    except TooLittleTextureError:
        _check_sideways_motion(views, pinhole_box)
        raise
    visible = [i for i, view in enumerate(views) if view.is_on_object(view.project_points(frustum.centre[None])[0])[0]]
    _check_parallax([views[index] for index in visible], frustum.centre)
    stereo = PatchStereo(views, config.drive_stereo)
    patches = np.concatenate(
        [
            stereo.triangulate_patches(index, _create_depth_prior(views[index], frustum))
            for index in tqdm(visible, "patches", leave=False, disable=not progress)
        ]
    )

    patches = remove_isolated_patches(patches)
    points = np.vstack([patches["position"], tracks.positions])
    last_views = matches.view_indices[tracks.feature_indices[np.diff(tracks.point_indices, append=-1) != 0]]
    view_indices = np.append(patches["view_index"], last_views)
    offsets = points - poses[view_indices, :3, 3]
    ranges_m = np.linalg.norm(offsets, axis=1)
    is_object = select_object_points(frustum, points, ranges_m)
    tracks, patches = tracks.select_points(is_object[len(patches) :]), patches[is_object[: len(patches)]]
    if len(patches) < config.min_patch_count or len(tracks.positions) < config.min_keypoint_count:
        raise TooLittleTextureError(
            f"{len(tracks.positions)} keypoints and {len(patches)} patches were triangulated, and a model needs "
            f"{config.min_keypoint_count} and {config.min_patch_count}"
        )
    model = assemble_model(name, views, matches, tracks, fit_patch_slants(patches, poses[:, :3, 3]))
    lowest_m = model.bounds[0, 2]
    model = centre_model(model, 0.0 if lowest_m < MAX_BASE_GAP * model.size else lowest_m)
    return BagModel(evaluate_model(model, held_out_frames, trajectory.camera, config.detector), held_out_frames)


def _read_views(
    bag: Bag, trajectory: BagTrajectory, config: KeypointTrainingConfig, progress: bool
) -> tuple[list[PosedView], list[HeldOutFrame]]:
    """Return the views for the model, starting with the first frame, and some frames between them."""
    stamps_ns, poses = list(trajectory.poses), list(trajectory.poses.values())
    progress_m = _measure_progress(poses)
    targets_m = np.linspace(0, progress_m[-1], 2 * config.max_drive_view_count - 1)
    indices = np.minimum(np.searchsorted(progress_m, targets_m), len(poses) - 1)
    view_stamps = {stamps_ns[index] for index in indices[::2]}
    spare_stamps = sorted({stamps_ns[index] for index in indices[1::2]} - view_stamps)
    held_out_stamps = set(spare_stamps[:: len(spare_stamps) // HELD_OUT_FRAME_COUNT + 1])
    views, held_out_frames, camera = [], [], trajectory.camera
    for frame in tqdm(bag.read_all_frames(), "features", bag.image_count, leave=False, disable=not progress):
        if frame.time_ns in view_stamps or frame.time_ns in held_out_stamps:
            pose = compute_optical_pose(trajectory.poses[frame.time_ns], camera.mount)
            if frame.time_ns in view_stamps:
                views.append(PosedView.from_image(frame.image, None, camera, pose, config.detector.locator.features))
            else:
                held_out_frames.append(HeldOutFrame(frame.image, pose))
    return views, held_out_frames


def _measure_progress(poses: Sequence[SE2]) -> np.ndarray:
    """Return the cumulative change of view at each of `poses`, in metres, with rotation counting little."""
    steps = [before.inverse() @ after for before, after in pairwise(poses)]
    return np.cumsum([0, *(step.length + 0.2 * abs(step.yaw) for step in steps)])


def _undistort_box(box: BoundingBox, camera: Camera, K: np.ndarray) -> np.ndarray:
    """Return the corners (2, 2), under the pinhole matrix `K`, of the bounding box of `box` in `camera`'s image."""
    left, top, right, bottom = box
    x, y = np.meshgrid(np.linspace(left, right, 5) - 0.5, np.linspace(top, bottom, 5) - 0.5)
    bearings, slopes = camera.unproject_pixels(np.column_stack([x.ravel(), y.ravel()])).T
    rays = np.column_stack([np.cos(bearings), np.sin(bearings), slopes])[np.isfinite(slopes)]
    if len(rays) < 2:
        raise InputError("the box is outside the part of the image in which the camera's distortion is invertible")
    return np.quantile(project_to_pixels(rays @ camera.mount.R_camera_optical, K), [0, 1], axis=0)


def _check_sideways_motion(views: Sequence[PosedView], box: np.ndarray) -> None:
    """Raise InputError if `views` stay on the line of sight through `box`, along which no depth is measurable."""
    first = views[0]
    ray = normalise_vectors(first.T_world_optical[:3, :3] @ np.linalg.solve(first.image.K, [*box.mean(axis=0), 1]))
    ray = normalise_vectors(ray * [1, 1, 0])
    travel_m = max((view.position - first.position) @ ray for view in views)
    _check_parallax(views, first.position + (max(travel_m, 0) + NOMINAL_RANGE_M / 2) * ray)


def _check_parallax(views: Iterable[PosedView], centre: np.ndarray) -> None:
    rays = normalise_vectors(np.reshape([view.position - centre for view in views], (-1, 3)))
    if (parallax := np.arccos(np.clip((rays @ rays.T).min(initial=1), -1, 1))) < MIN_PARALLAX_RAD:
        raise InputError(
            f"there is too little motion across the line of sight: the direction to the object changes by "
            f"{np.degrees(parallax):.1f} degrees while it is in the image, and triangulation needs at least "
            f"{np.degrees(MIN_PARALLAX_RAD):.0f}. Drive past the object instead of towards it"
        )


def _create_depth_prior(view: PosedView, frustum: BoxFrustum) -> DepthPrior:
    """Search the surroundings too, so that a wall or a shelf is recognised as such."""
    depths = view.project_points(frustum.compute_corners(SURROUNDINGS_MARGIN))[1]
    centre_depth = view.project_points(frustum.centre[None])[1][0]
    bounds = np.array([max(depths.min(), centre_depth / 2.5), depths.max() + frustum.size_m / 2])
    region = frustum.draw_region(view, SURROUNDINGS_MARGIN / 4)
    return DepthPrior(region, frustum.centre, lambda pixels: np.tile(bounds, (len(pixels), 1)), DEPTH_SAMPLE_COUNT)
