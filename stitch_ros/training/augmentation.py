"""Augmentations that simulate the errors of real masks, cameras and lighting.

Segments are augmented before cropping, because a change of the mask also moves the crop's window.
"""

import cv2
import numpy as np
import torch
from torch import Tensor

from stitch_ros.perception.crop import CROP_PX
from stitch_ros.perception.segment import MIN_SEGMENT_PIXEL_COUNT, Segment

OCCLUSION_PROBABILITY = 0.7  # Otherwise the mask's boundary is perturbed.
ADDITIONAL_BOUNDARY_ERROR_PROBABILITY, HOLE_PROBABILITY, BLUR_PROBABILITY = 0.1, 0.1, 0.15
MODAL_OCCLUDED_FRACTION, MAX_OCCLUDED_FRACTION = 0.15, 0.75
MAX_SHADING_SIGMA = 0.3  # Of the logarithm of the gain.
PITCH_SIGMA_RAD = 0.006
_BOUNDARY_KERNELS = (np.ones((3, 3), np.uint8), cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3)))


def augment_segment(segment: Segment, rng: np.random.Generator) -> Segment:
    """Return `segment` with an occlusion or a boundary error, and possibly a hole or blur."""
    rgb, mask = segment.rgb, segment.mask
    occlusion_sample, boundary_sample, hole_sample, blur_sample = rng.random(4)
    is_occluded = occlusion_sample <= OCCLUSION_PROBABILITY
    if not is_occluded or boundary_sample < ADDITIONAL_BOUNDARY_ERROR_PROBABILITY:
        mask = _perturb_boundary(mask, rng)
    if is_occluded:
        mask = _occlude_mask(mask, rng.triangular(0, MODAL_OCCLUDED_FRACTION, MAX_OCCLUDED_FRACTION), rng)
    if hole_sample < HOLE_PROBABILITY:
        centre = rng.uniform(0.2, 0.8, 2) * mask.shape[::-1]
        mask = cv2.circle(mask.copy(), centre.astype(int), int(min(mask.shape) * rng.uniform(0.04, 0.15)), 0, -1)
    if blur_sample < BLUR_PROBABILITY:
        rgb = cv2.GaussianBlur(rgb, (5, 5), rng.uniform(0.5, 1.3), sigmaY=rng.uniform(0.3, 1.0))
    return Segment(rgb, mask, segment.box) if cv2.countNonZero(mask) >= MIN_SEGMENT_PIXEL_COUNT else segment


def augment_shading(segment: Segment, rng: np.random.Generator) -> Segment:
    """Return `segment` under a random gain field: a constant, a smooth horizontal step, a gradient and smooth noise."""
    height, width = segment.mask.shape
    x, y = (np.linspace(-1, 1, size, dtype=np.float32) for size in (width, height))
    log_gain, step_amplitude, gradient = rng.normal(0, [0.22, 0.22, 0.1]).tolist()
    step = step_amplitude * np.tanh((x - float(rng.uniform(-0.8, 0.8))) * float(rng.uniform(1, 10)))
    noise = rng.standard_normal(rng.integers(2, 8, 2).tolist(), np.float32) * float(rng.uniform(0, MAX_SHADING_SIGMA))
    gains = np.exp(log_gain + step + gradient * y[:, None] + cv2.resize(noise, (width, height)))
    return Segment(cv2.convertScaleAbs(segment.rgb * gains[..., None]), segment.mask, segment.box)


def augment_colours(crops: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """Return the uint8 `crops` as `dtype` in [0, 1], each with a random gain and colour cast."""
    count, device = len(crops), crops.device
    gain = 1 + 0.25 * torch.randn(count, 1, device=device) * (torch.rand(count, 1, device=device) < 0.6)
    channel_gains = gain.clamp(0.55, 1.45) * (1 + 0.07 * torch.randn(count, 4, device=device))
    channel_gains[:, 3] = 1
    row_gains = (channel_gains / 255).to(dtype).repeat(1, CROP_PX)[:, None]  # Broadcasting whole rows vectorises.
    return crops.to(dtype).view(count, CROP_PX, -1).mul_(row_gains).view(crops.shape).clamp_(max=1)


def augment_uint8_colours(crops: np.ndarray) -> np.ndarray:
    """Like `augment_colours`, from and to uint8 `crops`."""
    return (255 * augment_colours(torch.from_numpy(crops))).round().byte().numpy()


def _perturb_boundary(mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    kernel, sample = _BOUNDARY_KERNELS[rng.integers(2)], rng.random()
    if sample < 0.38:
        return cv2.dilate(mask, kernel)
    if sample < 0.8:
        return cv2.erode(mask, kernel)
    noise = cv2.resize(rng.random((12, 12), np.float32), mask.shape[::-1])
    return np.where(noise > 0.6, cv2.dilate(mask, kernel), np.where(noise < 0.4, cv2.erode(mask, kernel), mask))


def _sample_occluder_field(height: int, width: int, rng: np.random.Generator) -> np.ndarray:
    """Return a smooth (7, 7) field over a box, whose upper level sets have the shape of an occluder."""
    x, y = np.linspace(-width / 2, width / 2, 7), np.linspace(-height / 2, height / 2, 7)[:, None]
    shape_sample = rng.random()
    if shape_sample < 0.25:  # A vertical edge: the image border or a door frame.
        return rng.choice([-1, 1]) * (x + y * rng.normal(0, 0.1) * (shape_sample < 0.08))
    # Occluders stand on the floor, so they rarely enter from above.
    angle = rng.uniform(-0.3, np.pi + 0.3) if rng.random() < 0.6 else rng.choice([0, np.pi]) + rng.normal(0, 0.2)
    axial, lateral = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    if shape_sample < 0.4:  # The corner of a box.
        return np.minimum(rng.choice([-1, 1]) * x, y + rng.normal(0, height / 3))
    wedge = rng.random() ** 2 * 2 * np.abs(lateral + rng.normal(0, width / 5))
    return axial - wedge + rng.normal(0, rng.random() ** 2 * 0.4 * min(height, width), (7, 7))


def _occlude_mask(mask: np.ndarray, occluded_fraction: float, rng: np.random.Generator) -> np.ndarray:
    height, width = mask.shape
    coarse_field = _sample_occluder_field(height, width, rng).astype(np.float32)
    field = cv2.resize(coarse_field, (width, height), interpolation=cv2.INTER_CUBIC)
    samples = field[mask.view(bool)][::3]
    if not len(samples):
        return mask
    rank = int((1 - occluded_fraction) * (len(samples) - 1))
    return mask & (field <= np.partition(samples, rank)[rank])
