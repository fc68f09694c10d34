"""The patches of a view: textured pixels at every scale, whose depths are found by correlation with other views."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np
from pydantic import Field
from scipy.spatial import KDTree

from stitch_ros.config import Settings
from stitch_ros.geometry.se3 import (
    invert_transform,
    normalise_vectors,
    project_to_pixels,
    transform_points,
    unproject_to_rays,
)
from stitch_ros.perception.keypoint_objects.image import PinholeImage
from stitch_ros.perception.keypoint_objects.model import PATCH, PATCH_SIZE
from stitch_ros.perception.keypoint_objects.patches import NOISE_VARIANCE, normalise_patches, select_one_per_cell
from stitch_ros.training.keypoints.views import PosedView

CELL_SIZE = 4  # In samples. At most one patch is taken per cell.
MIN_REGION_SIZE = 22  # In samples. Coarser levels would mostly show the background.
MAX_LEVEL_COUNT = 5
EDGE_WEIGHT = 0.1  # Of the larger eigenvalue of the structure tensor, so that corners precede edges.
MIN_CENTRE_ENERGY = 0.45  # Of the strongest gradient in a patch. Beside an edge, it would get the edge's depth.
NEIGHBOUR_ANGLES_RAD = np.radians([5.0, 5.0, 12.0, 20.0])  # The preferred angles between two views' rays.
MAX_NEIGHBOUR_ANGLE_RAD, MIN_NEIGHBOUR_ANGLE_RAD = np.radians(45), np.radians(1)
OCCLUDED_CORRELATION = 0.4  # A lower correlation counts as this, since the patch may be occluded in that view.
PLANE_POINT_COUNT, SURFACE_POINT_COUNT, MAX_SLOPE = 10, 80, 2.0  # The counts are of one view, and of all views.
SUPPORT_NEIGHBOUR_COUNT, MIN_SUPPORT_COUNT, SUPPORT_RADIUS = 8, 2, 3.0  # The radius is in samples.
CACHED_IMAGE_COUNT = 12


class PatchStereoConfig(Settings):
    """How the patches of a keypoint model are selected and triangulated."""

    level_patch_count: int = Field(160, ge=10, description="Patches per view and pyramid level")
    min_gradient: float = Field(0.9, gt=0, description="Weakest patch, in grey levels per sample")
    min_correlation: float = Field(0.8, gt=0, lt=1, description="A patch must reach it in two other views")
    min_peak_margin: float = Field(0.03, ge=0, description="Of the mean correlation, over that at any other depth")
    max_range_sigma: float = Field(3.0, gt=0, description="Largest standard deviation of a range, in samples")


class DepthPrior(NamedTuple):
    """What is known of the depths in one view before stereo matching."""

    region: np.ndarray | None  # A uint8 mask of the pixels to use, or None for all.
    focus: np.ndarray  # (3,): a typical point in the world frame, for the choice of other views.
    get_bounds: Callable[[np.ndarray], np.ndarray]  # From pixels (N, 2) to their nearest and farthest depths (N, 2).
    sample_count: int  # Depths that are tried between the bounds.


@dataclass(frozen=True, eq=False)
class _Candidates:
    """N patches of one view."""

    pixels: np.ndarray
    spacings_px: np.ndarray
    templates: np.ndarray  # Normalised intensities.
    rays: np.ndarray  # (N, 3, 3): at depth 1, the centre and the points one column and one row from it.

    def select(self, rows: np.ndarray) -> "_Candidates":
        return _Candidates(self.pixels[rows], self.spacings_px[rows], self.templates[rows], self.rays[rows])


class PatchStereo:
    """Triangulates patches of `views`."""

    def __init__(self, views: Sequence[PosedView], config: PatchStereoConfig) -> None:
        self._views, self._config = views, config
        # A copy of an image holds the pyramid, which is ten times as large, only while it is in this cache.
        self._get_image: Callable[[int], PinholeImage] = lru_cache(CACHED_IMAGE_COUNT)(
            lambda index: replace(views[index].image)
        )

    def triangulate_patches(self, view_index: int, prior: DepthPrior) -> np.ndarray:
        """Return the PATCH rows, in the world frame, of the view at `view_index` whose depths are unambiguous."""
        view, config = self._views[view_index], self._config
        neighbours, image = self._select_neighbours(view_index, prior.focus), self._get_image(view_index)
        candidates = self._detect_candidates(image, prior.region)
        if not (neighbours and len(candidates.pixels)):
            return np.zeros(0, PATCH)
        starts, stops = 1 / prior.get_bounds(candidates.pixels).T
        inverse_depths = np.linspace(starts, stops, prior.sample_count, axis=1)
        scores = self._correlate_depths(view_index, neighbours, candidates, inverse_depths).mean(axis=0)
        peaks = scores.argmax(axis=1)
        is_peak = (scores[:, 1:-1] >= scores[:, :-2]) & (scores[:, 1:-1] >= scores[:, 2:])
        is_peak &= np.abs(np.arange(1, prior.sample_count - 1) - peaks[:, None]) > 1
        is_unique = scores.max(axis=1) - (scores[:, 1:-1] * is_peak).max(axis=1) > config.min_peak_margin
        rows = np.flatnonzero(is_unique & (peaks > 0) & (peaks < prior.sample_count - 1))
        if len(rows) < 2:
            return np.zeros(0, PATCH)
        steps, centres = (inverse_depths[rows, 0] - inverse_depths[rows, 1]), inverse_depths[rows, peaks[rows]]
        candidates = candidates.select(rows)
        candidates = replace(candidates, rays=_fit_surface_rays(candidates, centres))

        for step_fraction in (0.6, 0.3):  # Two parabolas, through three depths each.
            depth_samples = centres[:, None] + step_fraction * steps[:, None] * [-1, 0, 1]
            correlations = self._correlate_depths(view_index, neighbours, candidates, np.abs(depth_samples))
            before, middle, after = correlations.mean(axis=0).T
            curvatures = np.maximum(2 * middle - before - after, 1e-9)
            centres = np.abs(centres + step_fraction * steps * np.clip((after - before) / (2 * curvatures), -1, 1))
        second_best = np.sort(correlations.max(axis=2), axis=0)[-min(2, len(neighbours))]
        # The correlation falls by about 0.15 for a shift of one sample, which is ten standard deviations.
        inverse_sigmas = step_fraction * steps * np.sqrt((0.003 + 0.03 * (1 - second_best)) / curvatures)
        corners = transform_points(view.T_world_optical, candidates.rays / centres[:, None, None])
        patches = np.zeros(len(centres), PATCH)
        patches["position"], patches["axes"] = corners[:, 0], (corners[:, 1:] - corners[:, :1]).mT
        patches["range_sigma"], patches["view_index"] = inverse_sigmas / centres**2, view_index
        templates = candidates.templates / np.abs(candidates.templates).max(axis=1, keepdims=True)
        patches["intensities"] = np.rint(127.5 + 127 * templates).reshape(-1, PATCH_SIZE, PATCH_SIZE)
        is_precise = patches["range_sigma"] < config.max_range_sigma * candidates.spacings_px / image.K[0, 0] / centres
        return patches[is_precise & (second_best > config.min_correlation)]

    def _select_neighbours(self, view_index: int, focus: np.ndarray) -> list[int]:
        """Return views that see `focus` from about NEIGHBOUR_ANGLES_RAD, on opposite sides and at similar ranges."""
        offsets = np.array([view.position for view in self._views]) - focus
        rays, log_ranges = normalise_vectors(offsets), np.log(np.linalg.norm(offsets, axis=1) + 1e-30)
        baselines = rays - rays[view_index]
        angles = np.linalg.norm(baselines, axis=1) + 1e-9
        is_usable = (angles > MIN_NEIGHBOUR_ANGLE_RAD) & (angles < MAX_NEIGHBOUR_ANGLE_RAD)
        for index in np.flatnonzero(is_usable).tolist():
            view = self._views[index]
            pixels = view.project_points(focus[None])[0]
            is_usable[index] = view.image.contains_pixels(pixels, -view.image.size[0] / 8)[0]
        neighbours, direction = [], np.zeros(3)
        for preferred_angle in NEIGHBOUR_ANGLES_RAD[: is_usable.sum()]:
            costs = np.abs(np.log(angles / preferred_angle)) + np.abs(log_ranges - log_ranges[view_index])
            costs += 0.5 * normalise_vectors(baselines) @ direction
            neighbours.append(index := int(np.where(is_usable, costs, np.inf).argmin()))
            is_usable[index], direction = False, direction + normalise_vectors(baselines[index])
        return neighbours

    def _detect_candidates(self, image: PinholeImage, region: np.ndarray | None) -> _Candidates:
        """Return the pixels of `region` with the strongest gradients in each level, spread over the region."""
        region = np.ones_like(image.grey) if region is None else region
        left, top, width, height = cv2.boundingRect(region)
        pixels, spacings_px, max_count = [np.zeros((0, 2))], [np.zeros(0)], self._config.level_patch_count
        for index, level in enumerate(image.pyramid[:MAX_LEVEL_COUNT]):
            spacing, margin = 2**index, PATCH_SIZE // 2 + 1
            x, y = max(left // spacing - margin, 0), max(top // spacing - margin, 0)
            crop = np.s_[y : (top + height) // spacing + margin, x : (left + width) // spacing + margin]
            if max(width, height) < MIN_REGION_SIZE * spacing or min(level[crop].shape) < PATCH_SIZE:
                break
            dx, dy = (cv2.Sobel(level[crop], cv2.CV_32F, *order, scale=1 / 8) for order in ((1, 0), (0, 1)))
            xx, xy, yy = (cv2.GaussianBlur(product, (5, 5), 0) for product in (dx * dx, dx * dy, dy * dy))
            mean, radius = (xx + yy) / 2, cv2.magnitude((xx - yy) / 2, xy)
            response = (mean - radius + EDGE_WEIGHT * (mean + radius)) * (region[::spacing, ::spacing][crop] > 0)
            is_peak = response >= cv2.dilate(response, np.ones((1, 3), np.uint8))
            is_peak &= response > EDGE_WEIGHT * self._config.min_gradient**2
            is_peak &= mean > MIN_CENTRE_ENERGY * cv2.dilate(mean, np.ones((PATCH_SIZE, PATCH_SIZE), np.uint8))
            rows, columns = np.divmod(np.flatnonzero(is_peak), is_peak.shape[1])
            points = (np.column_stack([columns + x, rows + y]) * spacing)[np.argsort(-response[rows, columns])]
            points = points[image.contains_pixels(points, margin * spacing)]
            cell_px = float(CELL_SIZE * spacing)
            while len(points := points[select_one_per_cell(points, cell_px)]) > 1.5 * max_count:
                cell_px *= 1.5
            pixels.append(points[:max_count])
            spacings_px.append(np.full(len(pixels[-1]), spacing))
        centres, spacings = np.vstack(pixels), np.concatenate(spacings_px)
        templates = normalise_patches(image.sample_patches(centres, spacings[:, None, None] * np.eye(2), PATCH_SIZE))
        corners = centres[:, None] + spacings[:, None, None] * np.eye(3, 2, -1)
        return _Candidates(centres, spacings, templates, unproject_to_rays(corners, image.K))

    def _correlate_depths(
        self, view_index: int, neighbours: list[int], candidates: _Candidates, inverse_depths: np.ndarray
    ) -> np.ndarray:
        """Return the correlations (neighbours, N, D) of `candidates` at `inverse_depths` (N, D)."""
        correlations, filters = [], np.dstack([candidates.templates, np.ones_like(candidates.templates)])
        for index in neighbours:
            image = self._get_image(index)
            T_other_view = (
                invert_transform(self._views[index].T_world_optical) @ self._views[view_index].T_world_optical
            )
            rays = candidates.rays @ T_other_view[:3, :3].T
            points = rays[:, None] + inverse_depths[..., None, None] * T_other_view[:3, 3]
            corners = project_to_pixels(points.reshape(-1, 3, 3), image.K)
            patches = image.sample_patches(corners[:, 0], (corners[:, 1:] - corners[:, :1]).mT, PATCH_SIZE)
            vectors = patches.reshape(*inverse_depths.shape, -1)
            products, sums = np.moveaxis(vectors @ filters, -1, 0)
            variances = np.maximum(np.vecdot(vectors, vectors) - np.square(sums) / PATCH_SIZE**2, 0) + NOISE_VARIANCE
            is_inside = image.contains_pixels(corners[:, 0], PATCH_SIZE // 2).reshape(inverse_depths.shape)
            correlations.append(products / np.sqrt(variances) * is_inside)
        return np.maximum(correlations, OCCLUDED_CORRELATION)


def remove_isolated_patches(patches: np.ndarray) -> np.ndarray:
    """Return those of `patches` whose positions are confirmed by nearby patches of other views."""
    if len(patches) <= SUPPORT_NEIGHBOUR_COUNT:
        return patches
    distances, neighbours = KDTree(patches["position"]).query(patches["position"], SUPPORT_NEIGHBOUR_COUNT)
    is_near = distances < SUPPORT_RADIUS * np.linalg.norm(patches["axes"], axis=1).min(axis=1, keepdims=True)
    is_support = is_near & (patches["view_index"][neighbours] != patches["view_index"][:, None])
    return patches[is_support.sum(axis=1) >= MIN_SUPPORT_COUNT]


def fit_patch_slants(patches: np.ndarray, camera_positions: np.ndarray) -> np.ndarray:
    """Return `patches`, each slanted like the plane through the nearest patches of all views.

    `camera_positions` (V, 3) are those of the views. One view alone has too few patches for an accurate slant.
    """
    positions, axes = patches["position"].astype(float), patches["axes"]
    rays = normalise_vectors(positions - camera_positions[patches["view_index"]])
    frontal_axes = axes - rays[:, :, None] * np.vecmat(rays, axes)[:, None]
    sample_sizes = np.linalg.norm(frontal_axes, axis=1).mean(axis=1)[:, None, None]
    neighbours = KDTree(positions).query(positions, min(SURFACE_POINT_COUNT, len(patches)))[1]
    offsets = (positions[neighbours] - positions[:, None]) / sample_sizes
    offsets -= offsets.mean(axis=1, keepdims=True)
    slopes = _fit_slopes(offsets @ frontal_axes / sample_sizes, np.matvec(offsets, rays))
    slanted = patches.copy()
    slanted["axes"] = frontal_axes + rays[:, :, None] * slopes[:, None] * sample_sizes
    return slanted


def _fit_slopes(offsets: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """Return the slopes (N, 2) of robust planes through 0 and `heights` (N, K) at `offsets` (N, K, 2), in samples."""
    slopes = np.zeros((len(offsets), 2))
    for width in (8.0, 3.0, 2.0):
        weighted = offsets.mT / (1 + np.square((heights - np.matvec(offsets, slopes)) / width))[:, None]
        slopes = np.linalg.solve(weighted @ offsets + 30 * np.eye(2), weighted @ heights[..., None])[..., 0]
    return slopes * np.minimum(1, MAX_SLOPE / (np.linalg.norm(slopes, axis=1, keepdims=True) + 1e-9))


def _fit_surface_rays(candidates: _Candidates, inverse_depths: np.ndarray) -> np.ndarray:
    """Return `candidates.rays`, with each patch slanted like the plane through its neighbours at `inverse_depths`."""
    coordinates = candidates.rays[:, 0, :2]
    neighbours = KDTree(coordinates).query(coordinates, min(PLANE_POINT_COUNT, len(coordinates)))[1]
    sample_sizes = candidates.rays[:, 1, 0] - candidates.rays[:, 0, 0]
    # On a plane, the relative inverse depth is linear in the image coordinates. Both are in samples here.
    offsets = (coordinates[neighbours] - coordinates[:, None]) / sample_sizes[:, None, None]
    heights = (inverse_depths[neighbours] / inverse_depths[:, None] - 1) / sample_sizes[:, None]
    slopes = _fit_slopes(offsets, heights)
    return candidates.rays / (1 + np.column_stack([0 * sample_sizes, slopes * sample_sizes[:, None]]))[..., None]
