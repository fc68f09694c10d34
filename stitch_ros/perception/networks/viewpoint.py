"""The trainable form of `inference.viewpoint.ViewpointNetwork`."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, silu

from stitch_ros.perception.inference.viewpoint import LOG_ERROR_SCALE_OFFSET, OFFSET_SCALE, SECTOR_COUNT

HIDDEN_SIZE = 192


class NetworkOutput(NamedTuple):
    """One regression per azimuth sector, so that azimuths with the same appearance are never averaged."""

    sector_logits: Tensor  # (batch, SECTOR_COUNT)
    offsets: Tensor  # (batch, SECTOR_COUNT, 3): `compute_target_offsets`, then azimuth from the sector's centre.
    log_error_scales: Tensor  # (batch, 3)


class ViewpointModule(nn.Module):
    """A patch embedding and a residual multilayer perceptron, for one object class."""

    feature_mean: Tensor
    feature_scale: Tensor
    offset_mean: Tensor

    def __init__(self) -> None:
        super().__init__()
        # Convolutions whose stride equals their kernel size, as matrix products: several times faster on a CPU.
        self.patches = nn.Linear(4 * 4 * 4, 48)
        self.blocks = nn.Linear(4 * 48, 64)
        self.whole = nn.Linear(16 * 64, HIDDEN_SIZE)
        self.shape = nn.Linear(3, HIDDEN_SIZE)
        self.hidden = nn.ModuleList(nn.Linear(HIDDEN_SIZE, HIDDEN_SIZE) for _ in range(2))
        self.head = nn.Linear(HIDDEN_SIZE + 3, 4 * SECTOR_COUNT + 3)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)
        self.register_buffer("feature_mean", torch.zeros(3))
        self.register_buffer("feature_scale", torch.ones(3))
        self.register_buffer("offset_mean", torch.zeros(3))

    def forward(self, crops: Tensor, window_features: Tensor) -> NetworkOutput:
        """Evaluate `crops` (batch, 32, 32, 4), in [0, 1], with their `window_features` (batch, 3)."""
        window_features = (window_features - self.feature_mean) / self.feature_scale
        patches = crops.view(-1, 4, 2, 4, 4, 2, 16).permute(0, 1, 4, 2, 5, 3, 6).reshape(-1, 64)
        weight = self.patches.weight  # Subtracting 0.25 from the input is folded into the bias, which saves a copy.
        x = silu(linear(patches, weight, self.patches.bias - 0.25 * weight.sum(dim=1)))
        x = silu(self.blocks(x.view(-1, 4 * 48)))
        x = silu(self.whole(x.view(-1, 16 * 64)) + self.shape(window_features))
        for layer in self.hidden:
            x = x + silu(layer(x))
        with torch.autocast(x.device.type, enabled=False):  # The regression needs more precision than bfloat16 has.
            y = self.head(torch.cat([x.float(), window_features], dim=1))
        offsets = OFFSET_SCALE * y[:, SECTOR_COUNT:-3].view(-1, SECTOR_COUNT, 3) + self.offset_mean
        return NetworkOutput(y[:, :SECTOR_COUNT], offsets, y[:, -3:] + LOG_ERROR_SCALE_OFFSET)
