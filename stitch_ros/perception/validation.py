"""Conversion of a model's prediction to a sighting, with a calibrated covariance and a status."""

from dataclasses import dataclass

import numpy as np
from pydantic import Field

from stitch_ros.config import Settings
from stitch_ros.interfaces.sighting import AngularExtent, Sighting, SightingStatus
from stitch_ros.perception.metadata import Calibration, ModelMetadata
from stitch_ros.perception.prediction import Prediction

_STATUSES_EXPLAINED_BY_TRUNCATION = (SightingStatus.HIDDEN, SightingStatus.UNKNOWN, SightingStatus.UNCERTAIN)


class ValidationConfig(Settings):
    """The acceptance thresholds that are common to all models."""

    min_visible_fraction: float = Field(0.5, ge=0, le=1, description="A less visible object has the status hidden")
    full_view_fraction: float = Field(0.97, ge=0, le=1, description="The visible fraction that counts as unoccluded")
    max_log_range_sigma: float = Field(0.025, gt=0, description="A less certain range has the status uncertain")
    max_azimuth_sigma_rad: float = Field(0.035, gt=0, description="A less certain azimuth is not used")
    max_recognised_error: float = Field(2.0, ge=1, description="The normalised error above which no class is reported")
    occlusion_variance_factor: float = Field(1.4, ge=1, description="Real occluders vary more than augmented ones")
    azimuth_gap_margin_rad: float = Field(0.05, ge=0, description="Widens each untrained arc on both sides")


def compute_normalised_error(calibration: Calibration, prediction: Prediction) -> float:
    """Return the reconstruction error of `prediction`, scaled so that 1 is the threshold of `calibration`."""
    error = prediction.reconstruction_error
    return max(
        error.colour_error / calibration.colour_threshold,
        error.outside_fraction / calibration.outside_fraction_threshold,
    )


def make_unrecognised_sighting(extent: AngularExtent, is_truncated: bool, error: float = 0.0) -> Sighting:
    """Return the sighting of a segment that matches no model, and is only an obstacle at `extent`."""
    status = SightingStatus.CUT_BY_FRAME if is_truncated else SightingStatus.UNKNOWN
    return Sighting(None, verdict=status, reconstruction_error=error, extent=extent)


@dataclass(frozen=True)
class PredictionValidator:
    """Validates the predictions of the model with `metadata`."""

    metadata: ModelMetadata
    config: ValidationConfig

    def validate_prediction(
        self, prediction: Prediction, extent: AngularExtent, is_truncated: bool, focal_px: float
    ) -> Sighting:
        """Return the sighting for `prediction` of a segment at `extent`, in an image of focal length `focal_px`.

        `is_truncated` states that the segment is cut by the image border.
        """
        calibration, object_class = self.metadata.calibration, self.metadata.kind
        error = compute_normalised_error(calibration, prediction)
        if error > self.config.max_recognised_error:
            return make_unrecognised_sighting(extent, is_truncated, error)
        viewpoint, error_scales, ambiguity = prediction.viewpoint_prediction
        visible_fraction = prediction.reconstruction_error.visible_fraction
        is_full_view = visible_fraction >= self.config.full_view_fraction and not is_truncated
        covariance = self._compute_covariance(error_scales, is_full_view, is_truncated, focal_px)
        has_azimuth = bool(
            ambiguity <= calibration.max_ambiguity and covariance[2, 2] < self.config.max_azimuth_sigma_rad**2
        )
        # A full view can be inherently ambiguous and still give a position. An ambiguous partial view may be wrong.
        status = self._select_status(prediction, error, covariance, is_azimuth_acceptable=has_azimuth or is_full_view)
        if is_truncated and status in _STATUSES_EXPLAINED_BY_TRUNCATION:
            status = SightingStatus.CUT_BY_FRAME
        class_name = None if status is SightingStatus.UNKNOWN else object_class.name
        return Sighting(class_name, viewpoint, covariance, status, object_class.symmetry * has_azimuth, error, extent)

    def _compute_covariance(
        self, error_scales: np.ndarray, is_full_view: bool, is_truncated: bool, focal_px: float
    ) -> np.ndarray:
        calibration = self.metadata.calibration
        scaled_covariance = calibration.full_view_covariance if is_full_view else calibration.partial_view_covariance
        covariance = np.outer(error_scales, error_scales) * scaled_covariance
        if not (is_full_view or is_truncated):
            covariance *= self.config.occlusion_variance_factor
        covariance *= max(self.metadata.focal_px / focal_px, 1.0) ** 2  # A lower resolution than in calibration.
        covariance[2, 2] += calibration.label_azimuth_sigma_rad**2
        return covariance

    def _select_status(
        self, prediction: Prediction, error: float, covariance: np.ndarray, is_azimuth_acceptable: bool
    ) -> SightingStatus:
        viewpoint, object_class = prediction.viewpoint_prediction.viewpoint, self.metadata.kind
        min_range_m, max_range_m = object_class.range_m
        if viewpoint.range_m < min_range_m:
            return SightingStatus.TOO_NEAR
        if viewpoint.range_m > max_range_m:
            return SightingStatus.TOO_FAR
        margin_rad = self.config.azimuth_gap_margin_rad
        for start_rad, width_rad in self.metadata.azimuth_gaps:
            if (viewpoint.azimuth - start_rad + margin_rad) % (2 * np.pi) < width_rad + 2 * margin_rad:
                return SightingStatus.UNTAUGHT_SIDE
        if error > 1:
            return SightingStatus.UNKNOWN
        if prediction.reconstruction_error.visible_fraction < self.config.min_visible_fraction:
            return SightingStatus.HIDDEN
        is_range_uncertain = covariance[0, 0] > self.config.max_log_range_sigma**2
        if is_range_uncertain or (object_class.symmetry and not is_azimuth_acceptable):
            return SightingStatus.UNCERTAIN
        return SightingStatus.TRUSTED
