"""A small U-Net that segments one object class."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from stitch_ros.io.tensor_file import Tensors


class SegmentationNetwork:
    """Evaluates `weights`, the state of a `SegmentationModule`. All activations have their channels last."""

    def __init__(self, weights: Tensors) -> None:
        self.weights = weights
        # Each kernel is (rows, columns, input channels, output channels).
        self._kernels = {
            name.removesuffix(".weight"): np.ascontiguousarray(value.transpose(2, 3, 1, 0), np.float32)
            for name, value in weights.items()
            if name.endswith(".weight")
        }

    def predict_cell_logits(self, image: np.ndarray) -> np.ndarray:
        """Return the logit of each 4x4 cell of the float32 `image` (height, width, 3), in [0, 1]."""
        return self._convolve("coarse", self._extract_features(image[None])[1])[0, ..., 0]

    def predict_pixel_probabilities(self, tiles: np.ndarray) -> np.ndarray:
        """Return the probability of each pixel of the float32 `tiles` (batch, height, width, 3), in [0, 1]."""
        stride_2, stride_4 = self._extract_features(tiles)
        stride_2 = _rectify(stride_2 + _shuffle_pixels(self._convolve("up.1", stride_4)))
        return 0.5 + 0.5 * np.tanh(_shuffle_pixels(self._convolve("fine", stride_2, padding=1))[..., 0] / 2)

    def _extract_features(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        stride_2 = _rectify(self._convolve("down.0", images * 4 - 1.6, stride=2, padding=1))
        stride_4 = _rectify(self._convolve("down.1", stride_2, stride=2))
        stride_8 = _rectify(self._convolve("down.2", stride_4, stride=2))
        for index, dilation in enumerate((1, 2)):
            stride_8 += _rectify(self._convolve(f"context.{index}", stride_8, padding=dilation, dilation=dilation))
        stride_4 = _rectify(stride_4 + _shuffle_pixels(self._convolve("up.0", stride_8)))
        return stride_2, _rectify(self._convolve("merge", stride_4, padding=1))

    def _convolve(self, layer: str, x: np.ndarray, stride: int = 1, padding: int = 0, dilation: int = 1) -> np.ndarray:
        """Apply `layer` as one matrix product. `padding` must be such that only `stride` changes the size of `x`."""
        kernel, (count, height, width, channel_count) = self._kernels[layer], x.shape
        # The size follows from the arguments and not from a file's kernel, so that the windows stay inside `x`.
        size = stride + 2 * padding // dilation
        if padding:
            padded = np.zeros((count, height + 2 * padding, width + 2 * padding, channel_count), np.float32)
            padded[:, padding:-padding, padding:-padding] = x
            x = padded
        shape, (by_image, by_row, by_column, by_channel) = (count, height // stride, width // stride), x.strides
        strides = by_image, stride * by_row, stride * by_column, dilation * by_row, dilation * by_column, by_channel
        windows = as_strided(x, (*shape, size, size, channel_count), strides).reshape(-1, size * size * channel_count)
        output = windows @ kernel.reshape(-1, kernel.shape[3])
        output += self.weights[f"{layer}.bias"]
        return output.reshape(*shape, -1)


def _rectify(x: np.ndarray) -> np.ndarray:
    return np.maximum(x, 0, out=x)


def _shuffle_pixels(x: np.ndarray) -> np.ndarray:
    """Rearrange `x` (batch, H, W, 4 C) into (batch, 2 H, 2 W, C)."""
    count, height, width, _ = x.shape
    return x.reshape(count, height, width, 2, -1).swapaxes(2, 3).reshape(count, 2 * height, 2 * width, -1)
