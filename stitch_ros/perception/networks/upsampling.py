"""A pixel shuffle for channels-last tensors, on which `torch.pixel_shuffle` is several times slower."""

from torch import Tensor


def shuffle_pixels(features: Tensor, factor: int) -> Tensor:
    """Rearrange `features` (batch, factor^2 C, H, W) into (batch, C, factor H, factor W)."""
    batch_size, _, height, width = features.shape
    rows = features.permute(0, 2, 3, 1).reshape(batch_size, height, width, factor, -1).transpose(2, 3)
    return rows.reshape(batch_size, factor * height, factor * width, -1).permute(0, 3, 1, 2)
