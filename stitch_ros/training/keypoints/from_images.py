"""`stitch teach --images`: a keypoint model from photographs with known poses, in any unit of length."""

from collections.abc import Sequence
from typing import Literal

import cv2
import numpy as np
from scipy.spatial import KDTree
from tqdm import tqdm

from stitch_ros.errors import InputError
from stitch_ros.geometry.se3 import build_transform, normalise_vectors, transform_points, unproject_to_rays
from stitch_ros.perception.keypoint_objects.model import KeypointModel
from stitch_ros.sensors.transforms_file import Photograph, TransformsFile
from stitch_ros.training.keypoints.assembly import assemble_model, centre_model
from stitch_ros.training.keypoints.config import KeypointTrainingConfig
from stitch_ros.training.keypoints.patch_stereo import DepthPrior, PatchStereo
from stitch_ros.training.keypoints.pose_checks import check_poses
from stitch_ros.training.keypoints.triangulation import triangulate_tracks
from stitch_ros.training.keypoints.view_matching import match_views
from stitch_ros.training.keypoints.views import PosedView

type UpAxis = Literal["y", "z"]

MIN_PHOTOGRAPH_COUNT = 3
SAMPLE_PHOTOGRAPH_COUNT, MIN_LARGE_FEATURE_COUNT = 4, 300
MIN_MASK_AGREEMENT = 0.8  # The fraction of the masks that must contain a point of the object.
DENSE_POINT_COUNT, SPARSE_POINT_COUNT = 60, 8  # In one view: for local depth bounds, and for any.
BOUNDING_POINT_COUNT = 5
LOCAL_DEPTH_MARGIN_PX = 8.0
LOCAL_SAMPLE_COUNT, GLOBAL_SAMPLE_COUNT = 10, 40
R_UPRIGHT_SOURCE = {"z": np.eye(3), "y": np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]])}


def build_model_from_images(
    name: str, contents: TransformsFile, up: UpAxis, config: KeypointTrainingConfig, progress: bool = False
) -> KeypointModel:
    """Return the model `name` of `contents`, whose upward axis is `up`, with progress bars if `progress`.

    Raise InputError if the photographs or their poses are unusable.
    """
    photographs, source_poses = _select_photographs(contents.photographs, config.max_photograph_count)
    # The model is stored in single precision, and the poses may be far from their origin.
    T_source_world = build_transform(R_UPRIGHT_SOURCE[up].T, source_poses[:, :3, 3].mean(axis=0))
    poses = np.linalg.solve(T_source_world, source_poses)
    level = _select_feature_level(photographs, config)
    views = [
        _load_view(photograph, pose, config, level)
        for photograph, pose in zip(tqdm(photographs, "features", leave=False, disable=not progress), poses)
    ]
    if not any(view.mask is None or view.mask.any() for view in views):
        raise InputError("every mask is empty: a mask must be nonzero on the object")

    matches = match_views(views)
    tracks = triangulate_tracks(matches, poses, check_poses(matches, source_poses))
    tracks = tracks.select_points(_is_inside_masks(views, tracks.positions))
    stereo, observing_views, view_patches = (
        PatchStereo(views, config.photograph_stereo),
        matches.view_indices[tracks.feature_indices],
        [],
    )
    for index, view in enumerate(tqdm(views, "patches", leave=False, disable=not progress)):
        observed_points = tracks.positions[tracks.point_indices[observing_views == index]]
        if prior := _estimate_depth_prior(view, views, observed_points, tracks.positions):
            view_patches.append(stereo.triangulate_patches(index, prior))
    patches: np.ndarray = np.concatenate(view_patches) if view_patches else np.zeros(0)
    if len(patches):
        patches = patches[_is_inside_masks(views, patches["position"])]
    if len(patches) < config.min_patch_count:
        raise InputError(
            f"only {len(patches)} patches were triangulated, and a model needs {config.min_patch_count}: the object "
            "has too little texture, or the camera has too little motion, or moves over 30 degrees between photographs"
        )

    model = assemble_model(name, views, matches, tracks, patches)
    model = model.update_metadata(is_metric=contents.is_metric, T_source_object=T_source_world.tolist())
    return centre_model(model, model.bounds[0, 2])


def _select_photographs(photographs: Sequence[Photograph], max_count: int) -> tuple[list[Photograph], np.ndarray]:
    """Return up to `max_count` evenly spaced `photographs`, and their poses."""
    poses = np.array([photograph.get_pose() for photograph in photographs])
    source = photographs[0].transforms_path
    if len(poses) < MIN_PHOTOGRAPH_COUNT:
        raise InputError(f"{source} has {len(poses)} frames, and training needs at least {MIN_PHOTOGRAPH_COUNT}")
    if np.ptp(poses[:, :3, 3], axis=0).max() <= 1e-9 * np.abs(poses[:, :3, 3]).max():
        raise InputError(f"{source} has too little motion: all cameras are at one position, so no depth is measurable")
    indices = np.linspace(0, len(poses) - 1, min(max_count, len(poses))).round().astype(int)
    return [photographs[index] for index in indices], poses[indices]


def _load_view(photograph: Photograph, pose: np.ndarray, config: KeypointTrainingConfig, level: int) -> PosedView:
    image, camera = photograph.load_image()
    return PosedView.from_image(image, photograph.load_mask(camera), camera, pose, config.photograph_features, level)


def _select_feature_level(photographs: Sequence[Photograph], config: KeypointTrainingConfig) -> int:
    """Return the `level` of `extract_features`: 1 if the object has enough large features in a sample, and else 0."""
    sample = photographs[:: len(photographs) // SAMPLE_PHOTOGRAPH_COUNT + 1]
    views = (_load_view(photograph, np.eye(4), config, level=1) for photograph in sample)
    return int(min(view.is_on_object(view.features["pixel"]).sum() for view in views) >= MIN_LARGE_FEATURE_COUNT)


def _is_inside_masks(views: Sequence[PosedView], points: np.ndarray) -> np.ndarray:
    """Return whether each of `points` (N, 3) is inside most masks of the `views` whose images contain it."""
    inside_counts, visible_counts = np.zeros((2, len(points)))
    for view in views:
        # A mask that only excludes parts of a scene does not show where a point is occluded.
        if view.mask is not None and view.mask.any():
            pixels, _ = view.project_points(points)
            inside_counts += view.is_on_object(pixels)
            visible_counts += view.image.contains_pixels(pixels)
    return inside_counts >= MIN_MASK_AGREEMENT * visible_counts


def _estimate_depth_prior(
    view: PosedView, views: Sequence[PosedView], observed_points: np.ndarray, all_points: np.ndarray
) -> DepthPrior | None:
    """Bound the depths in `view` by `observed_points` if they are dense, and else by the masks or `all_points`."""
    if len(observed_points) >= DENSE_POINT_COUNT:
        pixels, depths = view.project_points(observed_points)
        tree, margin = KDTree(pixels), 1 + LOCAL_DEPTH_MARGIN_PX / view.image.K[0, 0]

        def get_local_bounds(query_pixels: np.ndarray) -> np.ndarray:
            nearby_depths = depths[tree.query(query_pixels, BOUNDING_POINT_COUNT)[1]]
            return np.column_stack([nearby_depths.min(axis=1) / margin, nearby_depths.max(axis=1) * margin])

        return DepthPrior(view.mask, np.median(observed_points, axis=0), get_local_bounds, LOCAL_SAMPLE_COUNT)

    if view.mask is not None and (centre := _intersect_mask_rays(views)) is not None:
        depth = view.project_points(centre[None])[1][0]
        radius = np.hypot(*cv2.boundingRect(view.mask)[2:]) / 2 / view.image.K[0, 0]
        bounds = depth * np.array([max(1 - radius, 0.3), 1 + radius])
    else:
        pixels, depths = view.project_points(all_points)
        if (is_visible := view.is_on_object(pixels)).sum() < SPARSE_POINT_COUNT:
            return None
        bounds = np.quantile(depths[is_visible], [0.05, 0.9]) * [0.7, 1.2]
        centre = transform_points(view.T_world_optical, np.array([0, 0, np.median(depths[is_visible])]))
    if bounds[0] <= 0:
        return None
    return DepthPrior(view.mask, centre, lambda pixels: np.tile(bounds, (len(pixels), 1)), GLOBAL_SAMPLE_COUNT)


def _intersect_mask_rays(views: Sequence[PosedView]) -> np.ndarray | None:
    """Return the point (3,) nearest to the rays through the masks' centres, or None if they do not converge."""
    normal_matrix, target = np.zeros((3, 3)), np.zeros(3)
    for view in views:
        if view.mask is not None:
            x, y, width, height = cv2.boundingRect(view.mask)
            if 0 < width * height < view.mask.size:
                ray = unproject_to_rays(np.array([x + width / 2, y + height / 2]), view.image.K)
                ray = normalise_vectors(view.T_world_optical[:3, :3] @ ray)
                normal_matrix += (projector := np.eye(3) - np.outer(ray, ray))
                target += projector @ view.position
    eigenvalues = np.linalg.eigvalsh(normal_matrix)
    return np.linalg.solve(normal_matrix, target) if eigenvalues[0] > 1e-3 * eigenvalues[2] else None
