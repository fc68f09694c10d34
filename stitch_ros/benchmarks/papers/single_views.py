"""One object's learned manifold, by either method (Stitching Manifolds, D.3 and D.4)."""

from typing import NamedTuple

import numpy as np

from stitch_ros.benchmarks.model_frame import fit_latent_frame, predict_viewpoint
from stitch_ros.benchmarks.perturbed_views import RenderedView, ViewSampler
from stitch_ros.geometry.camera import Camera
from stitch_ros.geometry.representation import compute_manifold_score, to_latent
from stitch_ros.geometry.se2 import SE2, SE2Array
from stitch_ros.paper.autoencoder import extract_observation
from stitch_ros.paper.model import PaperModel, encode_observations
from stitch_ros.perception.model import ObjectModel
from stitch_ros.simulation.scene import Placement, Shape
from stitch_ros.simulation.world import World


class Manifold(NamedTuple):
    """The latents of test views, with their ground truth."""

    z: np.ndarray  # (N, 5).
    ground_truth: SE2Array  # T_mesh_camera.
    T_mesh_z: SE2  # The free offsets of z's position, fitted on other views.

    @property
    def position_cm(self) -> float:
        """The median position error."""
        errors_m = np.linalg.norm(self.T_mesh_z.apply(self.z[:, :2]) - self.ground_truth.position, axis=1)
        return 100 * float(np.median(errors_m))

    @property
    def score(self) -> float:
        """The manifold score of appendix D.3."""
        return compute_manifold_score(self.z, self.T_mesh_z.inverse() @ self.ground_truth)


def evaluate_manifold(model: ObjectModel | PaperModel, shape: Shape, view_count: int, seed: int) -> Manifold:
    """Return `model`'s latents for `view_count` views of `shape`. As many other views are used to fit the offsets."""
    with World([Placement(**shape.model_dump())], Camera.from_fov()) as world:
        sampler = ViewSampler(world, np.random.default_rng([seed, 9]))
        views = [sampler.sample_clean() for _ in range(2 * view_count)]
    z = np.array([_encode_view(model, view) for view in views])
    ground_truth = SE2Array.stack([view.T_mesh_camera for view in views])
    T_mesh_z = fit_latent_frame(z[:view_count, :2], ground_truth.position[:view_count])
    return Manifold(z[view_count:], ground_truth.select(slice(view_count, None)), T_mesh_z)


def _encode_view(model: ObjectModel | PaperModel, view: RenderedView) -> np.ndarray:
    if isinstance(model, PaperModel):
        return encode_observations(model.network, extract_observation(view.image, view.mask)[None])[0][0]
    return to_latent(predict_viewpoint(model, view.image, view.mask, Camera.from_fov()).to_pose())
