"""Reading and writing model files."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from stitch_ros.errors import InputError
from stitch_ros.io.files import write_atomically
from stitch_ros.io.tensor_file import TensorFormat, Tensors
from stitch_ros.perception.crop import CROP_PX
from stitch_ros.perception.decoder import Decoder
from stitch_ros.perception.inference.segmentation import SegmentationNetwork
from stitch_ros.perception.inference.viewpoint import ViewpointNetwork
from stitch_ros.perception.keypoint_objects.model import KeypointModel
from stitch_ros.perception.keypoint_objects.model_file import (
    KEYPOINT_MODEL_FORMAT,
    encode_keypoint_model,
    load_keypoint_model,
)
from stitch_ros.perception.library_paths import find_models, get_model_path
from stitch_ros.perception.metadata import ModelMetadata
from stitch_ros.perception.model import ObjectModel
from stitch_ros.perception.segmenter import NETWORK_STRIDE

type LibraryModel = ObjectModel | KeypointModel

MODEL_FORMAT = TensorFormat("model", version=1, max_bytes=2_000_000)


def save_model(model: LibraryModel, library: Path) -> Path:
    """Write `model` atomically into the directory `library`, replacing any of its name, and return the file's path."""
    path = get_model_path(library, model.kind.name)
    write_atomically(
        path, encode_keypoint_model(model) if isinstance(model, KeypointModel) else _encode_autoencoder(model)
    )
    return path


def _encode_autoencoder(model: ObjectModel) -> bytes:
    tensors = {
        **{f"encoder.{name}": value for name, value in model.network.weights.items()},
        **{f"segmenter.{name}": value for name, value in model.segmenter.weights.items()},
        "decoder.pixels": model.decoder.pixels.astype(np.float16),
        "decoder.windows": model.decoder.windows,
        "signature": model.colour_log_probabilities.astype(np.float16),
    }
    return MODEL_FORMAT.encode(model.metadata, tensors)


def load_model(path: Path) -> ObjectModel:
    """Return the autoencoder model at `path`. Its class name is the file's stem, so renaming the file renames it."""
    with MODEL_FORMAT.open_file(path, ModelMetadata) as (metadata, tensors):
        model = ObjectModel(
            metadata.model_copy(update={"kind": replace(metadata.kind, name=path.stem)}),
            ViewpointNetwork(_select_tensors(tensors, "encoder.")),
            Decoder(tensors["decoder.pixels"].astype(np.float32), tensors["decoder.windows"], metadata.kind.range_m),
            tensors["signature"].astype(np.float32),
            SegmentationNetwork(_select_tensors(tensors, "segmenter.")),
        )
        # Each network is evaluated once, so that a missing or misshapen tensor is reported as damage of the file.
        model.network.compute_outputs(np.zeros((CROP_PX, CROP_PX, 4), np.uint8), np.zeros(3, np.float32))
        model.segmenter.predict_cell_logits(tile := np.zeros((NETWORK_STRIDE, NETWORK_STRIDE, 3), np.float32))
        model.segmenter.predict_pixel_probabilities(tile[None])
        return model


def _select_tensors(tensors: Tensors, prefix: str) -> Tensors:
    return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}


def load_library(library: Path | str | None = None) -> list[LibraryModel]:
    """Return the models in the directory `library`, which may be empty; by default the shipped ones and the user's."""
    paths = find_models(Path(library) if library else None)
    return [
        load_keypoint_model(path) if KEYPOINT_MODEL_FORMAT.is_format_of(path) else load_model(path) for path in paths
    ]


def load_named_keypoint_model(name: str, library: Path | None = None) -> KeypointModel:
    """Return the keypoint model `name` of `library`, as for `load_library`. Raise InputError if there is none."""
    (path,) = (path for path in find_models(library, required=[name]) if path.stem == name)
    if MODEL_FORMAT.is_format_of(path):
        raise InputError(f"{path} is an autoencoder model, and this needs a keypoint model")
    return load_keypoint_model(path)
