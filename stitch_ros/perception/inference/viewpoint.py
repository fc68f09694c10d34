"""The encoder h: a network that regresses the viewpoint and its uncertainty from a crop and its window."""

import numpy as np

from stitch_ros.geometry.se2 import wrap_angle
from stitch_ros.geometry.viewpoint import Viewpoint, ViewpointArray
from stitch_ros.io.tensor_file import Tensors
from stitch_ros.perception.crop import CropWindow
from stitch_ros.perception.prediction import ViewpointPrediction

SECTOR_COUNT = 24
SECTOR_WIDTH_RAD = 2 * np.pi / SECTOR_COUNT
SECTOR_CENTRES_RAD = np.arange(SECTOR_COUNT) * SECTOR_WIDTH_RAD
OFFSET_SCALE, LOG_ERROR_SCALE_OFFSET = 0.08, -3.5  # From the outputs of the last layer.


def compute_window_features[T: (float, np.ndarray)](window: CropWindow[T]) -> np.ndarray:
    """Return what cropping to `window` normalises away, (..., 3): log size, log aspect ratio and elevation."""
    size = window.slope_sigma
    return np.array([np.log(size), np.log(window.bearing_sigma / size), window.slope / size], np.float32).T


def compute_target_offsets(viewpoints: ViewpointArray, windows: CropWindow[np.ndarray]) -> np.ndarray:
    """Return the regression targets (N, 2): log range and bearing of `viewpoints`, relative to `windows`."""
    size = windows.slope_sigma
    return np.array([viewpoints.log_range + np.log(size), (viewpoints.bearing - windows.bearing) / size]).T


class ViewpointNetwork:
    """Evaluates `weights`, the state of a `ViewpointModule`."""

    def __init__(self, weights: Tensors) -> None:
        self.weights = weights
        self._values = {name: value.astype(np.float32) for name, value in weights.items()}

    def compute_outputs(self, crop: np.ndarray, features: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the fields of `NetworkOutput`, without a batch axis, for a uint8 `crop` and window `features`."""
        features = (features - self._values["feature_mean"]) / self._values["feature_scale"]
        patches = crop.reshape(4, 2, 4, 4, 2, 16).transpose(0, 3, 1, 4, 2, 5).reshape(-1, 64) / np.float32(255)
        x = _apply_silu(self._apply_layer("patches", patches - 0.25))
        x = _apply_silu(self._apply_layer("blocks", x.reshape(16, -1)))
        x = _apply_silu(self._apply_layer("whole", x.ravel()) + self._apply_layer("shape", features))
        for layer in ("hidden.0", "hidden.1"):
            x += _apply_silu(self._apply_layer(layer, x))
        y = self._apply_layer("head", np.concatenate([x, features])).astype(float)
        offsets = OFFSET_SCALE * y[SECTOR_COUNT:-3].reshape(SECTOR_COUNT, 3) + self._values["offset_mean"]
        return y[:SECTOR_COUNT], offsets, y[-3:] + LOG_ERROR_SCALE_OFFSET

    def predict_viewpoint(self, crop: np.ndarray, window: CropWindow[float], symmetry: int = 1) -> ViewpointPrediction:
        """Return the weighted mean of the most probable sector and its two neighbours, for one uint8 `crop`.

        Sectors that are equivalent under a rotational symmetry of order `symmetry` do not count as ambiguity.
        """
        logits, offsets, log_error_scales = self.compute_outputs(crop, compute_window_features(window))
        best_sector = logits.argmax()
        likelihoods = np.exp(logits - logits[best_sector])
        sector_angles = wrap_angle(SECTOR_CENTRES_RAD - SECTOR_CENTRES_RAD[best_sector])
        weights = likelihoods * (np.abs(sector_angles) < 1.5 * SECTOR_WIDTH_RAD)
        offsets[:, 2] += sector_angles
        log_range, bearing, azimuth = weights @ offsets / weights.sum()
        period = 2 * np.pi / max(symmetry, 1)
        is_other_mode = np.abs(wrap_angle(sector_angles - azimuth, period)) > 2 * SECTOR_WIDTH_RAD
        size = window.slope_sigma
        viewpoint = Viewpoint(
            log_range - np.log(size),
            window.bearing + bearing * size,
            wrap_angle(SECTOR_CENTRES_RAD[best_sector] + azimuth),
        )
        ambiguity = float(likelihoods @ is_other_mode / likelihoods.sum())
        return ViewpointPrediction(viewpoint, np.exp(log_error_scales) * [1, size, 1], ambiguity)

    def _apply_layer(self, layer: str, x: np.ndarray) -> np.ndarray:
        return x @ self._values[f"{layer}.weight"].T + self._values[f"{layer}.bias"]


def _apply_silu(x: np.ndarray) -> np.ndarray:
    half = x / 2
    return half + half * np.tanh(half)
