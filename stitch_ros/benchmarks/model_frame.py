"""Single-view estimates of a trained model, and the alignment of its arbitrary frame with the mesh's."""

from collections.abc import Sequence

import numpy as np

from stitch_ros.geometry.camera import Camera
from stitch_ros.geometry.se2 import SE2, SE2Array, fit_rigid_transform, wrap_angle
from stitch_ros.geometry.viewpoint import Viewpoint
from stitch_ros.interfaces.sighting import Sighting
from stitch_ros.perception.crop import CropWindow, extract_crop
from stitch_ros.perception.model import ObjectModel
from stitch_ros.perception.segment import split_segments
from stitch_ros.simulation.scene import Placement, Shape
from stitch_ros.simulation.viewing import compute_viewing_range, sample_viewpoint
from stitch_ros.simulation.world import World

ALIGNMENT_VIEW_COUNT = 300
INLIER_FRACTION = 0.8


def predict_viewpoint(model: ObjectModel, image: np.ndarray, mask: np.ndarray, camera: Camera) -> Viewpoint:
    """Return `model`'s unvalidated prediction for the segment in `mask`, so that a metric omits no view."""
    segments = split_segments(image, mask)
    if not segments:
        return Viewpoint(0.0, 0.0, 0.0)
    window = CropWindow.from_segment(segments[0], camera)
    crop = extract_crop(segments[0], camera, window)
    return model.network.predict_viewpoint(crop, window, model.kind.symmetry).viewpoint


def estimate_camera_pose(sightings: Sequence[Sighting], class_name: str) -> SE2 | None:
    """Return T_model_camera from the best trusted one of `sightings` of `class_name`, or None if there is none."""
    trusted = [sighting for sighting in sightings if sighting.is_trusted and sighting.kind == class_name]
    return min(trusted, key=lambda sighting: sighting.reconstruction_error).viewpoint.to_pose() if trusted else None


def fit_latent_frame(estimated: np.ndarray, ground_truth: np.ndarray) -> SE2:
    """Return the transform that takes the camera positions `estimated` (N, 2) to `ground_truth`, ignoring outliers."""
    errors_m = np.linalg.norm(fit_rigid_transform(estimated, ground_truth).apply(estimated) - ground_truth, axis=1)
    is_inlier = errors_m <= np.quantile(errors_m, INLIER_FRACTION)
    return fit_rigid_transform(estimated[is_inlier], ground_truth[is_inlier])


def fit_model_frame(model: ObjectModel, shape: Shape, camera: Camera | None = None) -> SE2:
    """Return T_mesh_model for the `model` of `shape`, from views by `camera` on which no metric is measured."""
    rng, camera = np.random.default_rng([0, 2]), camera or Camera.from_fov()
    with World([Placement(**shape.model_dump())], camera) as world:
        near_m, far_m = compute_viewing_range(world.sizes_m[0], camera)
        poses = [
            sample_viewpoint(rng, (near_m, (near_m + far_m) / 2), world.radii_m[0], camera).to_pose()
            for _ in range(ALIGNMENT_VIEW_COUNT)
        ]
        estimated = SE2Array.stack(predict_viewpoint(model, *world.render(pose), camera).to_pose() for pose in poses)
    ground_truth = SE2Array.stack(poses)
    return fit_latent_frame(_resolve_symmetry(estimated, ground_truth.yaw, model.kind.symmetry), ground_truth.position)


def _resolve_symmetry(estimated: SE2Array, true_yaws: np.ndarray, symmetry: int) -> np.ndarray:
    """Return the positions (N, 2) of the poses equivalent to `estimated` that have one offset to `true_yaws`."""
    offsets = true_yaws - estimated.yaw
    if symmetry:
        offsets = offsets - np.angle(np.exp(1j * symmetry * offsets).mean()) / symmetry
        offsets = offsets - wrap_angle(offsets, 2 * np.pi / symmetry)
    return (SE2Array(0 * offsets, 0 * offsets, offsets) @ estimated).position
