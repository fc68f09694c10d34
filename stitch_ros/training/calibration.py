"""Calibration of a trained model on held-out views: its symmetry, valid viewpoints, thresholds and covariances."""

from dataclasses import replace

import numpy as np
from pydantic import Field
from scipy.stats import chi2

from stitch_ros.config import Settings
from stitch_ros.geometry.se2 import wrap_angle
from stitch_ros.geometry.statistics import compute_mahalanobis_sq
from stitch_ros.geometry.viewpoint import ViewpointArray
from stitch_ros.interfaces.sighting import AngularExtent
from stitch_ros.perception.metadata import Calibration, ModelMetadata
from stitch_ros.perception.model import ObjectModel
from stitch_ros.perception.prediction import Prediction
from stitch_ros.perception.validation import PredictionValidator, ValidationConfig
from stitch_ros.training.augmentation import PITCH_SIGMA_RAD, augment_uint8_colours
from stitch_ros.training.dataset import CropDataset
from stitch_ros.training.sequence import TrainingSequence

SYMMETRY_ORDERS = (1, 2, 3, 4, 5, 6, 8)
COVERAGE_PROBABILITY = 0.95
MAX_SCALED_ERROR = 5  # Limits the influence of outliers on a covariance's shape.
_LAPLACE_COVARIANCE = (2 * np.eye(3)).tolist()  # In units of the mean absolute error.
INITIAL_CALIBRATION = Calibration(
    colour_threshold=1,
    outside_fraction_threshold=1,
    max_ambiguity=1,
    full_view_covariance=_LAPLACE_COVARIANCE,
    partial_view_covariance=_LAPLACE_COVARIANCE,
)


class CalibrationConfig(Settings):
    """The quantiles and margins from which a model's thresholds are derived."""

    outlier_azimuth_rad: float = Field(0.2, gt=0, description="A larger azimuth error is an outlier")
    symmetry_inlier_fraction: float = Field(0.68, gt=0, lt=1, description="Views that must agree with a symmetry")
    min_azimuth_gap_deg: float = Field(15, gt=0, description="A wider arc without training views is not trusted")
    range_quantile: float = Field(0.002, ge=0, lt=0.5, description="Training ranges that are ignored at each end")
    range_margin_factor: float = Field(
        1.03, ge=1, description="Shrinks the trusted range, since views beyond the trained one are predicted inside it"
    )
    clean_quantile: float = Field(0.997, gt=0, le=1, description="Clean views that pass each error threshold")
    clean_margin_factor: float = Field(1.05, ge=1, description="Multiplies that quantile of the clean views")
    inlier_quantile: float = Field(
        0.95, gt=0, le=1, description="Inliers, clean or augmented, that pass each threshold"
    )
    min_colour_threshold: float = Field(0.1, gt=0, description="Lower bound of the colour error threshold")
    min_outside_fraction_threshold: float = Field(0.03, gt=0, description="Lower bound of the mask error threshold")
    fixed_lighting_margin_factor: float = Field(
        1.35, ge=1, description="Multiplies the colour threshold, since real lighting varies more than augmentation"
    )
    max_fixed_lighting_threshold: float = Field(
        0.3, gt=0, description="Limits that product unless clean views need more, or wrong azimuths would be accepted"
    )
    outlier_min_visible_fraction: float = Field(0.6, ge=0, le=1, description="Outliers that set the ambiguity limit")
    outlier_ambiguity_quantile: float = Field(0.05, ge=0, le=1, description="Of those outliers; half is the limit")
    min_ambiguity_limit: float = Field(1e-3, gt=0, description="Lower bound of the ambiguity limit")
    max_ambiguity_limit: float = Field(0.03, gt=0, description="Upper bound of the ambiguity limit")
    min_covariance_sample_count: int = Field(20, ge=4, description="With fewer views, the initial covariance is kept")
    label_azimuth_sigma_rad: float = Field(0.004, gt=0, description="The drift that remains in estimated labels")


def estimate_symmetry(azimuth_errors: np.ndarray, config: CalibrationConfig) -> int:
    """Return the lowest order of rotational symmetry that explains `azimuth_errors`, or 0 if none does."""
    for order in SYMMETRY_ORDERS:
        is_inlier = np.abs(wrap_angle(azimuth_errors, 2 * np.pi / order)) < config.outlier_azimuth_rad / max(order, 2)
        if is_inlier.mean() > config.symmetry_inlier_fraction:
            return order
    return 0


def compute_trusted_range(ranges_m: np.ndarray, config: CalibrationConfig) -> tuple[float, float]:
    """Return the minimum and maximum range in metres at which a model trained at `ranges_m` is trusted."""
    min_range_m, max_range_m = np.quantile(ranges_m, [config.range_quantile, 1 - config.range_quantile]).round(3)
    return float(min_range_m * config.range_margin_factor), float(max_range_m / config.range_margin_factor)


def calibrate_model(
    model: ObjectModel,
    held_out: CropDataset,
    viewpoints: ViewpointArray,
    sequence: TrainingSequence,
    config: CalibrationConfig,
    rng: np.random.Generator,
) -> ObjectModel:
    """Return `model` with a calibration on the `held_out` crops of `sequence`, whose views have `viewpoints`."""
    augmented_probability = min(1.0, 2 * held_out.is_clean.mean())  # At most two augmented crops per clean one.
    dataset = held_out.select(held_out.is_clean | (rng.random(len(held_out.is_clean)) < augmented_probability))
    predictions = _predict_with_augmentation(model, dataset, rng)
    predicted = ViewpointArray(*np.array([prediction.viewpoint_prediction.viewpoint for prediction in predictions]).T)
    errors = predicted.compute_residual(dataset.get_labels(viewpoints), model.kind.symmetry)
    calibration = _fit_thresholds(predictions, errors, dataset.is_clean, config)
    for _ in range(2):  # The covariances are fitted to the trusted views, which in turn depend on the covariances.
        calibration = _fit_covariances(_replace_calibration(model.metadata, calibration), predictions, errors, config)
    colour_threshold = calibration.colour_threshold
    if sequence.has_fixed_lighting:
        clean_errors = np.array([item.reconstruction_error.colour_error for item in predictions])[dataset.is_clean]
        limit = max(
            config.max_fixed_lighting_threshold,
            config.fixed_lighting_margin_factor * np.quantile(clean_errors, config.inlier_quantile),
        )
        colour_threshold = float(min(config.fixed_lighting_margin_factor * colour_threshold, limit))
    has_exact_poses = not (sequence.odometry_noise or sequence.has_adjusted_poses)
    margins = {
        "label_azimuth_sigma_rad": 0.0 if has_exact_poses else config.label_azimuth_sigma_rad,
        "colour_threshold": colour_threshold,
    }
    return replace(model, metadata=_replace_calibration(model.metadata, calibration.model_copy(update=margins)))


def _replace_calibration(metadata: ModelMetadata, calibration: Calibration) -> ModelMetadata:
    return metadata.model_copy(update={"calibration": calibration})


def _predict_with_augmentation(model: ObjectModel, dataset: CropDataset, rng: np.random.Generator) -> list[Prediction]:
    """Predict each crop of `dataset`, adding a colour change and a camera pitch to those that are not clean."""
    crops = np.where(dataset.is_clean[:, None, None, None], dataset.crops, augment_uint8_colours(dataset.crops))
    predictions = []
    for index, crop in enumerate(crops):
        window = dataset.get_window(index)
        pitch = 0 if dataset.is_clean[index] else rng.normal(0, PITCH_SIGMA_RAD / 2)
        predictions.append(model.predict(crop, window._replace(slope=window.slope + pitch)))
    return predictions


def _fit_thresholds(
    predictions: list[Prediction], errors: np.ndarray, is_clean: np.ndarray, config: CalibrationConfig
) -> Calibration:
    colour_errors, outside_fractions, visible_fractions = np.array(
        [item.reconstruction_error for item in predictions]
    ).T
    ambiguities = np.array([item.viewpoint_prediction.ambiguity for item in predictions])
    is_outlier = np.abs(errors[:, 2]) > config.outlier_azimuth_rad

    def fit_threshold(values: np.ndarray, lower_bound: float) -> float:
        clean_threshold = config.clean_margin_factor * np.quantile(values[is_clean], config.clean_quantile)
        return float(max(clean_threshold, np.quantile(values[~is_outlier], config.inlier_quantile), lower_bound))

    colour_threshold = fit_threshold(colour_errors, config.min_colour_threshold)
    outside_threshold = fit_threshold(outside_fractions, config.min_outside_fraction_threshold)
    is_accepted = (colour_errors < colour_threshold) & (outside_fractions < outside_threshold)
    is_accepted_outlier = is_outlier & is_accepted & (visible_fractions > config.outlier_min_visible_fraction)
    ambiguity = np.quantile(np.append(ambiguities[is_accepted_outlier], 1), config.outlier_ambiguity_quantile) / 2
    thresholds = {
        "colour_threshold": colour_threshold,
        "outside_fraction_threshold": outside_threshold,
        "max_ambiguity": float(np.clip(ambiguity, config.min_ambiguity_limit, config.max_ambiguity_limit)),
    }
    return INITIAL_CALIBRATION.model_copy(update=thresholds)


def _fit_covariances(
    metadata: ModelMetadata, predictions: list[Prediction], errors: np.ndarray, config: CalibrationConfig
) -> Calibration:
    validator = PredictionValidator(metadata, ValidationConfig())
    sightings = [validator.validate_prediction(item, AngularExtent(), False, metadata.focal_px) for item in predictions]
    size = 3 if metadata.kind.symmetry else 2
    is_usable = np.array([sighting.is_trusted and sighting.dimension_count == size for sighting in sightings])
    visible_fractions = np.array([item.reconstruction_error.visible_fraction for item in predictions])
    is_full_view = visible_fractions >= validator.config.full_view_fraction
    scaled_errors = errors / np.array([item.viewpoint_prediction.error_scales for item in predictions])
    covariances = {}
    for name, is_in_group in (("full_view_covariance", is_full_view), ("partial_view_covariance", ~is_full_view)):
        samples = scaled_errors[is_usable & is_in_group, :size]
        if len(samples) >= config.min_covariance_sample_count:
            covariance = np.eye(3)
            covariance[:size, :size] = _fit_covariance(samples)
            covariances[name] = covariance.tolist()
    return metadata.calibration.model_copy(update=covariances)


def _fit_covariance(errors: np.ndarray) -> np.ndarray:
    """Return the covariance of `errors` (N, D), scaled so that its 95% ellipsoid contains 95% of them."""
    clipped_errors = np.clip(errors, -MAX_SCALED_ERROR, MAX_SCALED_ERROR)
    covariance = clipped_errors.T @ clipped_errors / len(errors)
    distances_sq = [compute_mahalanobis_sq(error, covariance) for error in errors]
    return (
        covariance * np.quantile(distances_sq, COVERAGE_PROBABILITY) / chi2.ppf(COVERAGE_PROBABILITY, errors.shape[1])
    )
