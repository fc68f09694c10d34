"""From an image and an optional instance mask to one sighting per segment.

Mask labels do not identify objects: a segment gets the class of the model that reconstructs it best. Keypoint
models are located in the whole image, and need no mask.
"""

import logging
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np
from pydantic import Field

from stitch_ros.config import Settings
from stitch_ros.errors import InputError
from stitch_ros.geometry.camera import Camera
from stitch_ros.interfaces.sighting import AngularExtent, Sighting, SightingStatus
from stitch_ros.perception.blur import BlurConfig, account_for_blur
from stitch_ros.perception.compatibility import CAMERA_HEIGHT_TOLERANCE_M, describe_skipped_models, find_incompatibility
from stitch_ros.perception.crop import CropWindow, extract_crop
from stitch_ros.perception.detector import Detector, DetectorConfig
from stitch_ros.perception.histogram import compute_histogram
from stitch_ros.perception.keypoint_objects.detector import KeypointDetector, KeypointDetectorConfig, merge_detections
from stitch_ros.perception.keypoint_objects.model import KeypointModel
from stitch_ros.perception.library import LibraryModel
from stitch_ros.perception.model import ObjectModel
from stitch_ros.perception.prediction import Prediction
from stitch_ros.perception.protocols import Detection
from stitch_ros.perception.reconstruction_error import ReconstructionConfig
from stitch_ros.perception.segment import MAX_CLASSIFIED_SEGMENT_COUNT, Segment, convert_to_rgb, split_segments
from stitch_ros.perception.validation import (
    PredictionValidator,
    ValidationConfig,
    compute_normalised_error,
    make_unrecognised_sighting,
)

_LOGGER = logging.getLogger(__name__)


class EncoderConfig(Settings):
    """The thresholds of classification, and those of the encoder's components."""

    shortlist_size: int = Field(4, ge=1, description="Models evaluated per segment, in order of colour likelihood")
    shortlist_margin_nats: float = Field(
        0.5, ge=0, description="After a match, models within this times its squared normalised error are still tried"
    )
    look_alike_ratio: float = Field(1.12, ge=1, description="A second model within this error ratio is a look-alike")
    height_tolerance_m: float = Field(
        CAMERA_HEIGHT_TOLERANCE_M, gt=0, description="Maximum difference from a model's trained camera height"
    )
    reconstruction: ReconstructionConfig = ReconstructionConfig()
    validation: ValidationConfig = ValidationConfig()
    blur: BlurConfig = BlurConfig()
    detector: DetectorConfig = DetectorConfig()
    keypoint_objects: KeypointDetectorConfig = KeypointDetectorConfig()


class Encoder:
    """Classifies segments and estimates their viewpoints with `models`, of which there may be none.

    Autoencoders that were trained at another camera height, or in colour for a greyscale camera or the reverse, are
    skipped, and so are keypoint models of unknown size. They are listed in `incompatible_models`, and `log_warning`
    is called whenever that list changes.
    """

    def __init__(
        self,
        models: Iterable[LibraryModel],
        config: EncoderConfig | None = None,
        log_warning: Callable[[str], object] = _LOGGER.warning,
    ) -> None:
        self.models = {model.kind.name: model for model in models}
        self.incompatible_models: list[str] = []
        self._config, self._log_warning = config or EncoderConfig(), log_warning
        self._camera_properties: tuple[float, bool] | None = None
        self._activate_models(self.models)

    def encode(self, image: np.ndarray, mask: np.ndarray | None, camera: Camera, video: bool = False) -> list[Sighting]:
        """Return one sighting per segment of `image`.

        Args:
            image: uint8, RGB (height, width, 3) or greyscale (height, width).
            mask: Integer labels (height, width), one per object instance and 0 for the background. If it is None,
                the models' segmentation networks are used.
            camera: The intrinsics and the mount of the camera that took `image`.
            video: Whether `image` follows that of the previous call. Without a mask, objects are then tracked
                from the previous image, and only a few classes are searched for.
        """
        return [sighting for _, sighting in self.encode_segments(image, mask, camera, video)]

    def encode_segments(
        self, image: np.ndarray, mask: np.ndarray | None, camera: Camera, video: bool = False
    ) -> list[Detection]:
        """Like `encode`, with the segment of each sighting, in the image that `camera.make_upright` returns."""
        if image.dtype != np.uint8 or image.ndim < 2 or image.shape[2:] not in ((), (3,)):
            raise InputError(f"the image must be uint8, RGB or greyscale, and is {image.dtype} {image.shape}")
        image, mask, camera = camera.make_upright(image, mask)
        self._select_compatible_models(camera.mount.height_m, is_greyscale=image.ndim == 2)
        if mask is None:
            detections = self._detector.detect_objects(convert_to_rgb(image), camera, video)
        else:
            detections = self._encode_mask(image, mask, camera)
        keypoint_detections = self._keypoint_detector.detect_objects(image, camera, video)
        return merge_detections(detections, keypoint_detections, self._config.detector.max_overlap)

    def _encode_mask(self, image: np.ndarray, mask: np.ndarray, camera: Camera) -> list[Detection]:
        segments = sorted(split_segments(convert_to_rgb(image), mask), key=lambda segment: -segment.mask.size)
        return [
            (segment, self._encode_segment(segment, camera)) for segment in segments[:MAX_CLASSIFIED_SEGMENT_COUNT]
        ] + [
            (segment, make_unrecognised_sighting(segment.compute_extent(camera), is_truncated=False))
            for segment in segments[MAX_CLASSIFIED_SEGMENT_COUNT:]
        ]

    def _select_compatible_models(self, height_m: float, is_greyscale: bool) -> None:
        if self._camera_properties == (height_m, is_greyscale):
            return
        self._camera_properties = (height_m, is_greyscale)
        reasons = {
            name: reason
            for name, model in self.models.items()
            if (reason := find_incompatibility(model.metadata, height_m, is_greyscale, self._config.height_tolerance_m))
        }
        if list(reasons) != self.incompatible_models:  # Otherwise the detector keeps its tracked classes.
            self.incompatible_models = list(reasons)
            self._activate_models({name: model for name, model in self.models.items() if name not in reasons})
            if reasons:
                self._log_warning(describe_skipped_models(reasons.items()))

    def _activate_models(self, models: dict[str, LibraryModel]) -> None:
        autoencoders = {name: model for name, model in models.items() if isinstance(model, ObjectModel)}
        keypoint_models = {name: model for name, model in models.items() if isinstance(model, KeypointModel)}
        self._keypoint_detector = KeypointDetector(keypoint_models, self._config.keypoint_objects)
        self._active_models = list(autoencoders.values())
        self._colour_log_probabilities = np.array([model.colour_log_probabilities for model in self._active_models])
        self._detector = Detector(autoencoders, self._encode_segment, self._config.detector)

    def _encode_segment(self, segment: Segment, camera: Camera) -> Sighting:
        valid_segment = segment.remove_invalid_pixels(camera)
        if valid_segment is None:
            return make_unrecognised_sighting(AngularExtent(), is_truncated=True)
        extent = segment.compute_extent(camera)
        is_truncated = valid_segment is not segment or segment.touches_image_border(camera)
        if not self._active_models:
            return make_unrecognised_sighting(extent, is_truncated)
        window = CropWindow.from_segment(valid_segment, camera)
        crop = extract_crop(valid_segment, camera, window)
        (model, prediction), *alternatives = self._evaluate_shortlist(crop, window)
        validator = PredictionValidator(model.metadata, self._config.validation)
        sighting = validator.validate_prediction(prediction, extent, is_truncated, camera.K[0, 0])
        max_look_alike_error = self._config.look_alike_ratio * prediction.reconstruction_error.total
        if sighting.is_trusted and any(
            other_prediction.reconstruction_error.total < max_look_alike_error
            and compute_normalised_error(other_model.metadata.calibration, other_prediction) < 1
            for other_model, other_prediction in alternatives
        ):
            return replace(sighting, verdict=SightingStatus.LOOK_ALIKE)
        return account_for_blur(sighting, segment, self._config.blur)

    def _evaluate_shortlist(self, crop: np.ndarray, window: CropWindow[float]) -> list[tuple[ObjectModel, Prediction]]:
        """Return the predictions of the models with the highest colour likelihood, the best reconstruction first."""
        log_likelihoods = (self._colour_log_probabilities @ compute_histogram(crop)).max(axis=1)
        results, min_error = [], np.inf
        for index in np.argsort(-log_likelihoods)[: self._config.shortlist_size]:
            margin_nats = self._config.shortlist_margin_nats * min_error**2 if min_error < 1 else np.inf
            if log_likelihoods[index] < log_likelihoods.max() - margin_nats:
                break
            model = self._active_models[index]
            prediction = model.predict(crop, window, self._config.reconstruction)
            min_error = min(min_error, compute_normalised_error(model.metadata.calibration, prediction))
            results.append((model, prediction))
        return sorted(results, key=lambda result: result[1].reconstruction_error.total)
