"""Segments: the pixels of one object instance in one upright image."""

from __future__ import annotations

from dataclasses import dataclass, replace

import cv2
import numpy as np
import scipy  # Its subpackages take 30 MB, and load on first use.

from stitch_ros.errors import InputError
from stitch_ros.geometry.camera import Camera
from stitch_ros.interfaces.sighting import AngularExtent
from stitch_ros.perception.pixel_geometry import ImageRegion, get_pixel_geometry

MARGIN_PX = 3
MIN_SEGMENT_PIXEL_COUNT = 12
MAX_CLASSIFIED_SEGMENT_COUNT = 64  # The largest of an image; the others are only obstacles.
MAX_LABEL = 2**16 - 1
MAX_TOTAL_BOX_PIXEL_COUNT = 2**26  # Over all segments of one mask. Time and memory are proportional to it.


@dataclass(frozen=True, eq=False)
class Segment:
    """The colours and the binary mask inside an instance's bounding box, which is padded by MARGIN_PX."""

    rgb: np.ndarray
    mask: np.ndarray  # uint8, 0 or 1.
    box: ImageRegion

    @property
    def brightness(self) -> float:
        """The mean intensity inside the mask, from 0 to 255."""
        return sum(cv2.mean(self.rgb, self.mask)) / 3

    @property
    def pixel_count(self) -> int:
        """The number of pixels inside the mask."""
        return cv2.countNonZero(self.mask)

    def compute_bounding_rect(self) -> tuple[int, int, int, int]:
        """Return x, y, width and height of the mask's tight bounding rectangle, in image pixels."""
        x, y, width, height = cv2.boundingRect(self.mask)
        return x + self.box[1].start, y + self.box[0].start, width, height

    def touches_image_border(self, camera: Camera) -> bool:
        """Return whether the mask reaches the first or last row or column of the image of `camera`."""
        x, y, width, height = self.compute_bounding_rect()
        return x == 0 or y == 0 or x + width == camera.width or y + height == camera.height

    def is_truncated(self, camera: Camera) -> bool:
        """Return whether part of the object may be outside the image, or outside the valid pixels of `camera`."""
        return self.touches_image_border(camera) or self.remove_invalid_pixels(camera) is not self

    def remove_invalid_pixels(self, camera: Camera) -> Segment | None:
        """Return the part where the distortion of `camera` is invertible: self if all, None if too few pixels."""
        is_valid = get_pixel_geometry(camera, self.box).is_valid
        if is_valid.all() or not self.mask[~is_valid].any():
            return self
        valid_part = replace(self, mask=self.mask & is_valid)
        return valid_part if valid_part.pixel_count >= MIN_SEGMENT_PIXEL_COUNT else None

    def to_image_mask(self, camera: Camera) -> np.ndarray:
        """Return the mask at the image size of `camera`, (height, width) uint8."""
        mask = np.zeros((camera.height, camera.width), np.uint8)
        mask[self.box] = self.mask
        return mask

    def to_rgba(self) -> np.ndarray:
        """Return the box as uint8 RGBA, with all four channels zero outside the mask."""
        return cv2.copyTo(cv2.cvtColor(self.rgb, cv2.COLOR_RGB2RGBA), self.mask)

    def compute_overlap(self, other: Segment) -> float:
        """Return the intersection with `other`, as a fraction of the smaller of the two masks."""
        shared = [slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(self.box, other.box)]
        if any(span.start >= span.stop for span in shared):
            return 0.0
        first_mask, second_mask = (
            segment.mask[tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(shared, segment.box))]
            for segment in (self, other)
        )
        return float(cv2.countNonZero(first_mask & second_mask) / min(self.pixel_count, other.pixel_count))

    def compute_extent(self, camera: Camera) -> AngularExtent:
        """Return the bearings that the valid pixels span, and the range at which their lowest ray meets the floor."""
        geometry = get_pixel_geometry(camera, self.box)
        mask = self.mask & geometry.is_valid
        bearings, slopes = cv2.split(geometry.directions)
        right, left, _, _ = cv2.minMaxLoc(bearings, mask)
        if self.box[0].stop == camera.height and self.mask[-1].any():
            return AngularExtent(right, left, 0.0)
        min_slope = cv2.minMaxLoc(slopes, mask)[0]
        return AngularExtent(right, left, camera.mount.height_m / -min_slope if min_slope < 0 else np.inf)


def convert_to_rgb(image: np.ndarray) -> np.ndarray:
    """Return the RGB or greyscale `image` with three channels."""
    return image if image.ndim == 3 else cv2.cvtColor(image, cv2.COLOR_GRAY2RGB)


def split_segments(image: np.ndarray, labels: np.ndarray) -> list[Segment]:
    """Return a segment of the RGB `image` for each non-zero label that has MIN_SEGMENT_PIXEL_COUNT pixels.

    `labels` is (height, width), of any integer type. Raise InputError if its size differs from that of `image`,
    or if the segments' bounding boxes exceed MAX_TOTAL_BOX_PIXEL_COUNT.
    """
    if image.shape[:2] != labels.shape:
        sizes = ("x".join(map(str, shape[::-1])) for shape in (image.shape[:2], labels.shape))
        raise InputError("the image is {} and the mask {}: their sizes must be equal".format(*sizes))
    labels = _convert_to_16_bit_range(labels)
    boxes = _find_label_boxes(labels)
    box_pixel_count = sum(labels[box].size for box in boxes.values())
    if box_pixel_count > MAX_TOTAL_BOX_PIXEL_COUNT:
        raise InputError(
            f"the bounding boxes of the mask's {len(boxes):,} labels total {box_pixel_count:,} pixels, and the limit "
            f"is {MAX_TOTAL_BOX_PIXEL_COUNT:,}: a mask must have one label per object instance"
        )
    segments = (Segment(image[box].copy(), (labels[box] == label).view(np.uint8), box) for label, box in boxes.items())
    return [segment for segment in segments if segment.pixel_count >= MIN_SEGMENT_PIXEL_COUNT]


def _convert_to_16_bit_range(labels: np.ndarray) -> np.ndarray:
    """Renumber wider `labels` consecutively, because `find_objects` allocates one entry per possible value."""
    if labels.dtype in (np.uint8, np.uint16):
        return labels
    values = np.unique(labels[labels != 0])
    if len(values) > MAX_LABEL:
        raise InputError(f"the mask has {len(values):,} labels, and the limit is {MAX_LABEL:,}")
    return np.where(labels != 0, np.searchsorted(values, labels) + 1, 0).astype(np.uint16)


def _find_label_boxes(labels: np.ndarray) -> dict[int, ImageRegion]:
    x, y, width, height = cv2.boundingRect((labels != 0).view(np.uint8))
    if not width:
        return {}
    boxes = {}
    for label, spans in enumerate(scipy.ndimage.find_objects(labels[y : y + height, x : x + width]), start=1):
        if spans is not None:
            rows, columns = (
                slice(max(offset + span.start - MARGIN_PX, 0), min(offset + span.stop + MARGIN_PX, size))
                for offset, span, size in zip((y, x), spans, labels.shape)
            )
            boxes[label] = (rows, columns)
    return boxes
