"""Blur of a segment, which biases an autoencoder's azimuth without raising its reconstruction error much."""

from dataclasses import replace

import cv2
import numpy as np
from pydantic import Field

from stitch_ros.config import Settings
from stitch_ros.interfaces.sighting import Sighting, SightingStatus
from stitch_ros.perception.segment import Segment

CONTRAST_SPAN_PX = 12


class BlurConfig(Settings):
    """The effect of blur on an autoencoder's sighting."""

    sharp_width_px: float = Field(3.5, ge=1, description="Edges up to this width count as sharp")
    azimuth_sigma_rad: float = Field(0.25, ge=0, description="Added azimuth sigma per excess width over segment size")
    max_position_sigma_m: float = Field(0.025, gt=0, description="If blur adds more, the status is uncertain")


def measure_edge_width_px(rgb: np.ndarray) -> float:
    """Return the width of the strongest edges of the image `rgb`, along its blurrier axis. It is 1 for a step."""
    widths_px = [1.0]
    for pixels in (rgb, cv2.transpose(rgb)):
        if len(pixels) > CONTRAST_SPAN_PX:
            step, contrast = (cv2.norm(pixels[span:], pixels[:-span], cv2.NORM_INF) for span in (1, CONTRAST_SPAN_PX))
            widths_px.append(contrast / max(step, 1))
    return max(widths_px)


def account_for_blur(sighting: Sighting, segment: Segment, config: BlurConfig) -> Sighting:
    """Return `sighting` with the variance that the blur of `segment` adds, and not trusted if that is too large."""
    if not sighting.is_trusted or (excess_px := measure_edge_width_px(segment.rgb) - config.sharp_width_px) <= 0:
        return sighting
    sigma_rad = config.azimuth_sigma_rad * excess_px / max(segment.mask.shape)
    is_uncertain = sigma_rad * sighting.viewpoint.range_m > config.max_position_sigma_m
    covariance = sighting.covariance + np.diag([sigma_rad / 2, 0, sigma_rad]) ** 2
    return replace(
        sighting, covariance=covariance, verdict=SightingStatus.UNCERTAIN if is_uncertain else sighting.verdict
    )
