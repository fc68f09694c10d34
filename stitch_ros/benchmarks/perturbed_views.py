"""Test views of one object: clean, occluded, truncated, out of range, relit, or with a mask error."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from stitch_ros.geometry.camera import Camera
from stitch_ros.geometry.se2 import SE2
from stitch_ros.geometry.viewpoint import Viewpoint
from stitch_ros.simulation.scene import Placement, Shape
from stitch_ros.simulation.viewing import compute_viewing_range, is_fully_visible, sample_viewpoint
from stitch_ros.simulation.world import Lighting, World

SENSOR_NOISE_SIGMA = 5.0  # Grey levels.
_ONE_PIXEL_KERNEL = np.ones((3, 3), np.uint8)


class RenderedView(NamedTuple):
    """An RGB image, the object's mask, and the camera's ground-truth pose in the frame of the mesh."""

    image: np.ndarray
    mask: np.ndarray
    T_mesh_camera: SE2


class Occluder(NamedTuple):
    """The mask of an object, rendered from `range_m`."""

    range_m: float
    mask: np.ndarray


def render_occluder_masks(shape: Shape, camera: Camera, rng: np.random.Generator) -> list[Occluder]:
    """Return masks of `shape` as `camera` sees it from several ranges, each at a random azimuth."""
    with World([Placement(**shape.model_dump())], camera) as world:
        return [
            Occluder(range_m, world.render(Viewpoint(np.log(range_m), 0.0, rng.uniform(-np.pi, np.pi)).to_pose())[1])
            for range_m in np.linspace(0.45, 2.4, 14)
        ]


class ViewSampler:
    """Renders the only object of `world` from random viewpoints, under random lighting."""

    def __init__(self, world: World, rng: np.random.Generator) -> None:
        self._world, self._rng = world, rng
        self._range_m = compute_viewing_range(world.sizes_m[0], world.camera)

    def sample_clean(self) -> RenderedView:
        """Return a view with the object in range and entirely inside the image."""
        while not is_fully_visible((view := self._render(self._sample_viewpoint(self._range_m))).mask):
            pass
        return view

    def sample_out_of_range(self) -> RenderedView:
        """Return a view from nearer than the training range, or from up to twice as far."""
        near_m, far_m = self._range_m
        near_range_m = self._world.radii_m[0] + 0.12, near_m
        return self._render(self._sample_viewpoint(near_range_m if self._rng.random() < 0.5 else (far_m, 2 * far_m)))

    def sample_truncated(self) -> RenderedView:
        """Return a view with the object on the left or right border of the image."""
        viewpoint, world = self._sample_viewpoint(self._range_m), self._world
        offset = self._rng.uniform(-0.7, 0.7) * world.radii_m[0] / viewpoint.range_m
        return self._render(replace(viewpoint, bearing=self._rng.choice([-1, 1]) * (world.camera.half_fov + offset)))

    def sample_occluded(self, fraction: float, occluders: Sequence[Occluder]) -> RenderedView:
        """Return a view in which a nearer one of `occluders`, entering from one side, hides `fraction` of the mask."""
        view = self.sample_clean()
        x, y, width, height = cv2.boundingRect(view.mask)
        object_mask = view.mask[y : y + height, x : x + width]
        nearer_masks = [mask for range_m, mask in occluders if range_m < max(view.T_mesh_camera.length - 0.4, 0.5)]
        for index in self._rng.permutation(len(nearer_masks)).tolist():
            rows = np.pad(nearer_masks[index][y : y + height, :: self._rng.choice([-1, 1])], ((0, 0), (width, width)))
            fractions = cv2.matchTemplate(rows, object_mask, cv2.TM_CCORR)[0] / object_mask.sum()
            sufficient_offsets = np.flatnonzero(fractions >= fraction)
            if len(sufficient_offsets):
                offset = sufficient_offsets[self._rng.choice([0, -1])]
                object_mask &= 1 - rows[:, offset : offset + width]
                return view
        return self.sample_occluded(fraction * 0.99, occluders)  # No occluder covers that much of this view.

    def sample_mask_error(self) -> RenderedView:
        """Return a clean view whose mask is dilated or eroded by one pixel."""
        view = self.sample_clean()
        return view._replace(mask=(cv2.dilate if self._rng.random() < 0.5 else cv2.erode)(view.mask, _ONE_PIXEL_KERNEL))

    def sample_relit(self) -> RenderedView:
        """Return a clean view with a random gain, a colour cast and sensor noise."""
        view, rng = self.sample_clean(), self._rng
        image = view.image * rng.uniform(0.6, 1.4) * rng.uniform(0.9, 1.1, 3)
        image += SENSOR_NOISE_SIGMA * rng.standard_normal(image.shape, np.float32)
        return view._replace(image=np.clip(image.round(), 0, 255).astype(np.uint8))

    def _sample_viewpoint(self, range_m: tuple[float, float]) -> Viewpoint:
        return sample_viewpoint(self._rng, range_m, self._world.radii_m[0], self._world.camera)

    def _render(self, viewpoint: Viewpoint) -> RenderedView:
        self._world.set_lighting(Lighting.sample_random(self._rng))
        return RenderedView(*self._world.render(viewpoint.to_pose()), viewpoint.to_pose())
