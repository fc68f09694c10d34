"""The paper's full-image homomorphism autoencoder (Stitching Manifolds, D.1)."""

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from stitch_ros.perception.networks.upsampling import shuffle_pixels

OBSERVATION_PX = 64
HIDDEN_SIZE = 160


def extract_observation(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return o^k, (OBSERVATION_PX, OBSERVATION_PX, 3) uint8: the RGB `image`, set to black outside `mask`."""
    return cv2.resize(cv2.copyTo(image, mask), (OBSERVATION_PX, OBSERVATION_PX), interpolation=cv2.INTER_AREA)


class Autoencoder(nn.Module):
    """The encoder h and the decoder d. The attribute names are tensor names in model files, and must not change."""

    def __init__(self) -> None:
        super().__init__()
        channel_counts = ((3, 16), (16, 32), (32, 32), (32, 48))
        self.down = nn.ModuleList(nn.Conv2d(inputs, outputs, 4, 2, 1) for inputs, outputs in channel_counts)
        self.encoding = nn.ModuleList(nn.Linear(size, HIDDEN_SIZE) for size in (16 * 48, HIDDEN_SIZE, HIDDEN_SIZE))
        self.to_latent = nn.Linear(HIDDEN_SIZE, 4)
        self.from_latent = nn.Linear(4, HIDDEN_SIZE)
        self.decoding = nn.ModuleList(nn.Linear(HIDDEN_SIZE, size) for size in (HIDDEN_SIZE, HIDDEN_SIZE, 64 * 16))
        self.up = nn.Conv2d(16, 64, 3, padding=1)
        self.to_pixels = nn.Conv2d(16, 3 * 16, 3, padding=1)
        nn.init.zeros_(self.to_pixels.weight)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def encode(self, observations: Tensor) -> Tensor:
        """Return z (batch, 5), whose third unit is 1, of `observations` (batch, 64, 64, 3) in [0, 1]."""
        x = 4 * observations.permute(0, 3, 1, 2)
        for layer in self.down:
            x = silu(layer(x))
        x = silu(self.encoding[0](x.flatten(1)))
        for layer in self.encoding[1:]:
            x = x + silu(layer(x))
        with torch.autocast(x.device.type, enabled=False):
            z = self.to_latent(x.float())
        return torch.cat([z[:, :2], torch.ones_like(z[:, :1]), z[:, 2:]], dim=1)

    def decode(self, z: Tensor) -> Tensor:
        """Return the observations (batch, 64, 64, 3) that `z` (batch, 5) predicts."""
        with torch.autocast(z.device.type, enabled=False):
            x = silu(self.from_latent(z[:, [0, 1, 3, 4]]))
        for layer in self.decoding[:2]:
            x = x + silu(layer(x))
        x = silu(self.decoding[2](x)).view(-1, 8, 8, 16).permute(0, 3, 1, 2)
        return shuffle_pixels(self.to_pixels(shuffle_pixels(silu(self.up(x)), 2)), 4).permute(0, 2, 3, 1)
