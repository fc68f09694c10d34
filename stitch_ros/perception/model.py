"""The trained model of one object class: a homomorphism autoencoder, a colour model and a segmentation network."""

from dataclasses import dataclass

import numpy as np

from stitch_ros.geometry.viewpoint import Viewpoint
from stitch_ros.interfaces.sighting import ObjectClass
from stitch_ros.perception.crop import CropWindow, composite_on_white
from stitch_ros.perception.decoder import Decoder
from stitch_ros.perception.inference.segmentation import SegmentationNetwork
from stitch_ros.perception.inference.viewpoint import ViewpointNetwork
from stitch_ros.perception.metadata import ModelMetadata
from stitch_ros.perception.prediction import Prediction
from stitch_ros.perception.reconstruction_error import ReconstructionConfig, compute_reconstruction_error

_DEFAULT_RECONSTRUCTION_CONFIG = ReconstructionConfig()


@dataclass(frozen=True, eq=False)
class ObjectModel:
    """The contents of one model file."""

    metadata: ModelMetadata
    network: ViewpointNetwork
    decoder: Decoder
    colour_log_probabilities: np.ndarray
    segmenter: SegmentationNetwork

    @property
    def kind(self) -> ObjectClass:
        """The object class, as the stitcher needs it."""
        return self.metadata.kind

    def predict(
        self, crop: np.ndarray, window: CropWindow[float], config: ReconstructionConfig = _DEFAULT_RECONSTRUCTION_CONFIG
    ) -> Prediction:
        """Encode the uint8 `crop` of `window`, decode the viewpoint, and compare the two crops under `config`."""
        viewpoint_prediction = self.network.predict_viewpoint(crop, window, self.kind.symmetry)
        decoded_crop, decoded_window = self.decoder.decode(viewpoint_prediction.viewpoint)
        error = compute_reconstruction_error(crop, window, decoded_crop, decoded_window, config)
        return Prediction(viewpoint_prediction, error)

    def render_image(self, viewpoint: Viewpoint) -> np.ndarray:
        """Return the decoder's output for `viewpoint`, as uint8 RGB on white."""
        return composite_on_white(self.decoder.decode(viewpoint)[0])
