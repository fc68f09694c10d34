"""The outputs of one object model for one crop."""

from typing import NamedTuple

import numpy as np

from stitch_ros.geometry.viewpoint import Viewpoint
from stitch_ros.perception.reconstruction_error import ReconstructionError


class ViewpointPrediction(NamedTuple):
    """The output of the viewpoint network."""

    viewpoint: Viewpoint
    error_scales: np.ndarray  # (3,): the expected absolute errors of `viewpoint`, before calibration.
    ambiguity: float  # The probability of azimuths that are more than two sectors from that of `viewpoint`.


class Prediction(NamedTuple):
    """A predicted viewpoint, and the difference between the crop and the decoder's output for that viewpoint."""

    viewpoint_prediction: ViewpointPrediction
    reconstruction_error: ReconstructionError
