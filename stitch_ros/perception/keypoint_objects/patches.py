"""Projection of a model's patches into an image, and their matching by normalised cross-correlation."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stitch_ros.geometry.se3 import MIN_DEPTH
from stitch_ros.interfaces.keypoints import get_cell_ids
from stitch_ros.perception.keypoint_objects.image import PinholeImage, compute_sample_spacing
from stitch_ros.perception.keypoint_objects.model import PATCH_SIZE, KeypointModel
from stitch_ros.perception.keypoint_objects.pose_solver import Correspondences

MIN_SPACING_PX = 0.6  # A patch whose samples are closer has detail that the image does not resolve.
MAX_SPACING_RATIO = 2.2  # Between the coarsest and the finest patch of one selection.
NOISE_VARIANCE = 0.25 * PATCH_SIZE**2  # Keeps the correlation with a uniform region near zero.
OFFSET_PENALTY = 0.002  # Per squared sample, so that a patch on an edge does not slide along it.
MIN_SIGMA, SIGMA_PER_DECORRELATION = 0.05, 2.0  # Of a matched position, in samples.
EDGE_EIGENVALUE_RATIO = 0.08  # Below it, a patch constrains only the direction across its edge.
_UNIT_PATCHES = np.eye(PATCH_SIZE**2, dtype=np.float32).reshape(-1, PATCH_SIZE, PATCH_SIZE)
_GRADIENT_MATRIX = np.stack(np.gradient(_UNIT_PATCHES, axis=(2, 1)), axis=1).reshape(PATCH_SIZE**2, -1)


class ProjectedPatches(NamedTuple):
    """Patches of a model as they are predicted in an image."""

    rows: np.ndarray  # PATCH rows.
    pixels: np.ndarray  # (N, 2)
    axes: np.ndarray  # (N, 2, 2), as in `PinholeImage.sample_patches`.
    range_errors: np.ndarray  # (N, 2): the displacement in pixels for an error of `range_sigma`.
    view_angles: np.ndarray  # (N,): between the ray of the image and that of the patch's training view, in radians.


class PatchSelector:
    """The patches of `model` that are in `image` at `T_optical_object`, seen within `max_angle_rad` of their view.

    Attributes:
        pixels, spacings_px: The centres (2, N) of those patches, and the distances (N,) between their samples.
    """

    def __init__(
        self, model: KeypointModel, image: PinholeImage, T_optical_object: np.ndarray, max_angle_rad: float
    ) -> None:
        # Every alignment stage projects all patches, so the last axis is the patch index, along which NumPy vectorises.
        transform, K = T_optical_object.astype(np.float32), image.K.astype(np.float32)
        positions, rays, axes = np.split(transform[:3, :3] @ model.patch_vectors, [1, 2])
        positions = positions[0] + transform[:3, 3:]
        cosines = (positions * rays[0]).sum(axis=0) / np.sqrt(np.square(positions).sum(axis=0) + 1e-30)
        indices = np.flatnonzero((cosines > np.cos(max_angle_rad)) & (positions[2] > MIN_DEPTH))
        positions, vectors = positions.take(indices, axis=1), np.vstack([axes, rays]).take(indices, axis=2)
        coordinates, focal_px = positions[:2] / positions[2], K.diagonal()[:2, None]
        pixels = focal_px * coordinates + K[:2, 2:]
        displacements = (vectors[:, :2] - coordinates * vectors[:, 2:]) * (focal_px / positions[2])
        spacings_px = compute_sample_spacing(displacements[:2].T)
        is_usable = (spacings_px > MIN_SPACING_PX) & image.contains_pixels(pixels.T, PATCH_SIZE / 2 * spacings_px)
        self._rows, self._patches = np.flatnonzero(is_usable), model.patches
        self._indices, self._cosines, self._displacements = indices, cosines, displacements
        self.pixels, self.spacings_px = pixels.take(self._rows, axis=1), spacings_px[self._rows]

    def select_patches(self, spacing_px: float, max_count: int, cell_size: float) -> ProjectedPatches:
        """Return up to `max_count` patches whose samples are `spacing_px` apart, or slightly more.

        At most one is selected in each image cell of `cell_size` samples.
        """
        ratios = self.spacings_px / spacing_px
        rows = np.flatnonzero((ratios >= 1) & (ratios < MAX_SPACING_RATIO))
        pixels, rows = self.pixels.take(rows, axis=1).T, self._rows[rows]
        indices = self._indices[rows]
        range_errors = self._displacements[2].take(rows, axis=1) * self._patches["range_sigma"][indices]
        costs = np.sqrt(1.001 - self._cosines[indices]) + 0.1 * np.hypot(*range_errors) / spacing_px
        order, cell_px = np.argsort(costs), cell_size * np.sqrt(MAX_SPACING_RATIO) * spacing_px
        while len(kept := order[select_one_per_cell(pixels[order], cell_px)]) > max_count:
            cell_px *= max(np.sqrt(len(kept) / max_count), 1.1)
        return ProjectedPatches(
            rows=self._patches[indices[kept]],
            pixels=pixels[kept].astype(float),
            axes=self._displacements[:2, :, rows[kept]].T.astype(float),
            range_errors=range_errors.T[kept].astype(float),
            view_angles=np.arccos(np.minimum(self._cosines[indices[kept]], 1)),
        )


def select_one_per_cell(pixels: np.ndarray, cell_px: float) -> np.ndarray:
    """Return the ascending indices of the first of `pixels` (N, 2) in each square cell of side `cell_px`."""
    cell_ids, indices = get_cell_ids(pixels, cell_px), np.arange(len(pixels))
    cell_ids -= cell_ids.min(initial=0)
    first_indices = np.full(cell_ids.max(initial=0) + 1, len(pixels))
    np.minimum.at(first_indices, cell_ids, indices)
    return np.flatnonzero(first_indices[cell_ids] == indices)


def normalise_patches(patches: np.ndarray) -> np.ndarray:
    """Return `patches` (..., PATCH_SIZE, PATCH_SIZE) as flat float32 vectors whose dot products are correlations."""
    vectors = patches.reshape(*patches.shape[:-2], PATCH_SIZE**2).astype(np.float32, copy=False)
    vectors = vectors - (vectors @ np.full(PATCH_SIZE**2, PATCH_SIZE**-2, np.float32))[..., None]
    return vectors / np.sqrt(np.vecdot(vectors, vectors) + NOISE_VARIANCE)[..., None]


def compute_cornerness(patches: np.ndarray) -> np.ndarray:
    """Return the eigenvalue ratio of the structure tensor of each of `patches`: 0 for an edge, and at most 1."""
    gradients = _compute_gradients(normalise_patches(patches))
    eigenvalues = np.linalg.eigvalsh(gradients @ gradients.mT)
    return eigenvalues[:, 0] / (eigenvalues[:, 1] + 1e-9)


def _compute_gradients(vectors: np.ndarray) -> np.ndarray:
    """Return the derivatives (N, 2, PATCH_SIZE^2) by x and y of the flat patches `vectors`."""
    return (vectors @ _GRADIENT_MATRIX).reshape(-1, 2, PATCH_SIZE**2)


def correlate_patches(patches: ProjectedPatches, image: PinholeImage, radius: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the correlations (N, S, S) of `patches` with `image` at offsets of up to `radius` samples.

    S is 2 `radius` + 1. Also return the image's windows at those offsets, (N, S, S, PATCH_SIZE, PATCH_SIZE).
    """
    regions = image.sample_patches(patches.pixels, patches.axes, PATCH_SIZE + 2 * radius)
    regions -= regions.mean(axis=(1, 2), keepdims=True)
    windows = sliding_window_view(regions, (PATCH_SIZE, PATCH_SIZE), axis=(1, 2))
    count, size = windows.shape[:2]
    templates = normalise_patches(patches.rows["intensities"])
    products = (windows.reshape(count, size * size, PATCH_SIZE**2) @ templates[..., None]).reshape(count, size, size)
    box = np.tri(size, regions.shape[1], PATCH_SIZE - 1, np.float32) - np.tri(size, regions.shape[1], -1, np.float32)
    variances = box @ np.square(regions) @ box.T - np.square(box @ regions @ box.T) / PATCH_SIZE**2
    return products / np.sqrt(np.maximum(variances, 0) + NOISE_VARIANCE), windows


def match_patches(patches: ProjectedPatches, image: PinholeImage, radius: int) -> tuple[Correspondences, np.ndarray]:
    """Return the best subpixel match of each of `patches` in `image` within `radius` samples, and its correlation."""
    correlations, windows = correlate_patches(patches, image, radius)
    count, size = correlations.shape[:2]
    penalties = OFFSET_PENALTY * np.square(np.indices((size, size)) - radius).sum(axis=0)
    rows, columns = np.divmod((correlations - penalties).reshape(count, size * size).argmax(axis=1), size)
    offsets = np.column_stack([columns, rows]) - float(radius)

    # One Lucas-Kanade step, with the mean gradient of the two patches.
    observed = normalise_patches(windows[np.arange(count), rows, columns])
    templates = normalise_patches(patches.rows["intensities"])
    gradients = _compute_gradients((observed + templates) / 2)
    gradients -= gradients.mean(axis=2, keepdims=True)
    gradients -= np.matvec(gradients, templates)[..., None] * templates[:, None]
    eigenvalues, eigenvectors = np.linalg.eigh((gradients @ gradients.mT).astype(float))
    largest = eigenvalues[:, 1:] + 1e-9
    projections = np.vecmat(np.matvec(gradients, templates - observed), eigenvectors)
    steps = np.clip(projections / (eigenvalues + 0.02 * largest), -1, 1)
    offsets += np.matvec(eigenvectors, steps)
    peaks = np.minimum(correlations[np.arange(count), rows, columns] + np.vecdot(steps, projections) / 2, 1)

    sigmas = MIN_SIGMA + SIGMA_PER_DECORRELATION * (1 - peaks)
    strengths = np.maximum(eigenvalues / largest - EDGE_EIGENVALUE_RATIO, 1e-4)
    factors = patches.axes @ eigenvectors * (sigmas[:, None] / np.sqrt(strengths))[:, None]
    covariances = factors @ factors.mT + patches.range_errors[:, :, None] * patches.range_errors[:, None]
    pixels = patches.pixels + np.matvec(patches.axes, offsets)
    whiteners = np.linalg.inv(np.linalg.cholesky(covariances + 1e-4 * np.eye(2)))
    return Correspondences(patches.rows["position"].astype(float), pixels, whiteners), peaks
