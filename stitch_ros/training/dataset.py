"""The clean and augmented crops that the viewpoint network is trained on."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from stitch_ros.geometry.camera import Camera
from stitch_ros.geometry.viewpoint import ViewpointArray
from stitch_ros.perception.crop import CropWindow, extract_crop
from stitch_ros.perception.segment import Segment
from stitch_ros.training.augmentation import augment_segment, augment_shading

SHADING_ONLY_PROBABILITY = 0.5


@dataclass(frozen=True, eq=False)
class CropDataset:
    """N crops. Each view contributes one clean crop and any number of augmented ones."""

    crops: np.ndarray  # (N, CROP_PX, CROP_PX, 4) uint8.
    windows: CropWindow[np.ndarray]
    view_indices: np.ndarray
    is_clean: np.ndarray
    has_clean_mask: np.ndarray  # True for clean crops, and for those in which only the shading is augmented.

    def get_window(self, index: int) -> CropWindow[float]:
        """Return the window of the crop at `index`."""
        return CropWindow(*(float(column[index]) for column in self.windows))

    def select(self, is_selected: np.ndarray) -> CropDataset:
        """Return the crops for which `is_selected` (N,) is true."""
        windows = CropWindow(*(column[is_selected] for column in self.windows))
        labels = (column[is_selected] for column in (self.view_indices, self.is_clean, self.has_clean_mask))
        return CropDataset(self.crops[is_selected], windows, *labels)

    def get_labels(self, viewpoints: ViewpointArray) -> ViewpointArray:
        """Return the viewpoint of each crop, from `viewpoints`, which has one entry per view."""
        return ViewpointArray(*(column[self.view_indices] for column in viewpoints))


def build_crop_dataset(
    segments: Iterable[Segment],
    camera: Camera,
    crops_per_view: int,
    rng: np.random.Generator,
    has_fixed_lighting: bool = False,
) -> CropDataset:
    """Return `crops_per_view` crops of each of the `segments` of `camera`: a clean one, then augmented ones.

    With `has_fixed_lighting`, the shading is augmented too, also of whole masks, or the network would rely on it.
    """
    crops, windows, has_clean_mask = [], [], []
    for clean_segment in segments:
        for index in range(crops_per_view):
            segment = augment_shading(clean_segment, rng) if index and has_fixed_lighting else clean_segment
            has_clean_mask.append(not index or (has_fixed_lighting and rng.random() < SHADING_ONLY_PROBABILITY))
            if not has_clean_mask[-1]:
                segment = augment_segment(segment, rng)
            windows.append(CropWindow.from_segment(segment, camera))
            crops.append(extract_crop(segment, camera, windows[-1]))
    view_indices, variant_indices = np.divmod(np.arange(len(crops)), crops_per_view)
    window_columns = CropWindow(*np.reshape(windows, (-1, 4)).T)
    return CropDataset(np.array(crops), window_columns, view_indices, variant_indices == 0, np.array(has_clean_mask))
