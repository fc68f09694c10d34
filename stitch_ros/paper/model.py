"""The paper's model of one object class, and its file format."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, Field

from stitch_ros.geometry.representation import to_latent
from stitch_ros.geometry.viewpoint import Viewpoint
from stitch_ros.interfaces.sighting import ObjectClass
from stitch_ros.io.files import write_atomically
from stitch_ros.io.tensor_file import TensorFormat
from stitch_ros.paper.autoencoder import Autoencoder
from stitch_ros.perception.library_paths import get_model_path
from stitch_ros.perception.networks.weights import export_weights, import_weights

PAPER_MODEL_FORMAT = TensorFormat("paper model", version=1, max_bytes=2_000_000)


class PaperModelMetadata(BaseModel):
    """The header of a model file. Each `alias` is a key of format version 1, and must not change."""

    model_config = ConfigDict(validate_by_name=True)

    kind: ObjectClass  # For the occupancy grid and the planner: the paper's z does not locate the object.
    camera_height_m: float
    half_fov: float
    error_threshold: float = Field(alias="gate")
    heading_scale: float  # The free factor c of the last two units of z.
    step_count: int = Field(alias="steps")
    train_s: float


@dataclass(frozen=True, eq=False)
class PaperModel:
    """The contents of one model file."""

    metadata: PaperModelMetadata
    network: Autoencoder

    @property
    def kind(self) -> ObjectClass:
        """The object class, as the stitcher needs it."""
        return self.metadata.kind

    @torch.inference_mode()
    def render_image(self, viewpoint: Viewpoint) -> np.ndarray:
        """Return the full image that the decoder predicts for `viewpoint`, as uint8 RGB."""
        z = to_latent(viewpoint.to_pose()) * [1, 1, 1, *[self.metadata.heading_scale] * 2]
        return (255 * self.network.decode(torch.tensor(z[None]).float())[0].clamp(0, 1)).byte().numpy()

    def save(self, library: Path) -> None:
        """Write this model atomically into the directory `library`, replacing any of its name."""
        data = PAPER_MODEL_FORMAT.encode(self.metadata, export_weights(self.network, "autoencoder"))
        write_atomically(get_model_path(library, self.kind.name), data)

    @staticmethod
    def load(path: Path) -> PaperModel:
        """Return the model in the file at `path`."""
        with PAPER_MODEL_FORMAT.open_file(path, PaperModelMetadata) as (metadata, tensors):
            return PaperModel(metadata, import_weights(Autoencoder(), "autoencoder", tensors))


@torch.inference_mode()
def encode_observations(network: Autoencoder, observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return z (N, 5) of the uint8 `observations`, and each reconstruction error (F.3) over the input's energy."""
    inputs = torch.from_numpy(observations) / 255
    z = network.encode(inputs)
    squared_errors = (inputs - network.decode(z)).square().sum(dim=(1, 2, 3))
    return z.double().numpy(), (squared_errors / (inputs.square().sum(dim=(1, 2, 3)) + 1e-6)).numpy()
