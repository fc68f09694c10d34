"""The trainable form of `inference.segmentation.SegmentationNetwork`."""

import torch
from torch import Tensor, nn
from torch.nn.functional import relu

from stitch_ros.perception.networks.upsampling import shuffle_pixels


class SegmentationModule(nn.Module):
    """Has two heads: a coarse one for searching a downscaled image, and a fine one for segmenting a tile."""

    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList([nn.Conv2d(3, 16, 4, 2, 1), nn.Conv2d(16, 24, 2, 2), nn.Conv2d(24, 40, 2, 2)])
        self.context = nn.ModuleList(nn.Conv2d(40, 40, 3, padding=dilation, dilation=dilation) for dilation in (1, 2))
        self.up = nn.ModuleList([nn.Conv2d(40, 4 * 24, 1), nn.Conv2d(24, 4 * 16, 1)])
        self.merge = nn.Conv2d(24, 24, 3, padding=1)
        self.coarse, self.fine = nn.Conv2d(24, 1, 1), nn.Conv2d(16, 4, 3, padding=1)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits per 4x4 cell and per pixel of `images` (batch, height, width, 3), in [0, 1]."""
        stride_2, stride_4 = self._extract_features(images)
        stride_2 = relu(stride_2 + shuffle_pixels(self.up[1](stride_4), 2))
        return self.coarse(stride_4)[:, 0], shuffle_pixels(self.fine(stride_2), 2)[:, 0]

    def _extract_features(self, images: Tensor) -> tuple[Tensor, Tensor]:
        stride_2 = relu(self.down[0]((images * 4 - 1.6).permute(0, 3, 1, 2)))
        stride_4 = relu(self.down[1](stride_2))
        stride_8 = relu(self.down[2](stride_4))
        for layer in self.context:
            stride_8 = stride_8 + relu(layer(stride_8))
        return stride_2, relu(self.merge(relu(stride_4 + shuffle_pixels(self.up[0](stride_8), 2))))
