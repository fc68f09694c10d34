"""The file format of keypoint models: one tensor for each column of the model's tables."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from stitch_ros.errors import InputError
from stitch_ros.io.tensor_file import TensorFormat, Tensors
from stitch_ros.perception.keypoint_objects.model import KEYPOINT, PATCH, VIEW, KeypointMetadata, KeypointModel

KEYPOINT_MODEL_FORMAT = TensorFormat("keypoint model", version=1, max_bytes=64_000_000)


def encode_keypoint_model(model: KeypointModel) -> bytes:
    """Return the contents of the file of `model`. Raise InputError if they exceed the format's size limit."""
    tensors = {
        f"{name}.{column}": rows[column] for name, rows in model.tables.items() for column in rows.dtype.fields or ()
    }
    data, max_bytes = KEYPOINT_MODEL_FORMAT.encode(model.metadata, tensors), KEYPOINT_MODEL_FORMAT.max_bytes
    if len(data) > max_bytes:
        raise InputError(f"the model needs {len(data) // 10**6} MB, and the limit is {max_bytes // 10**6} MB")
    return data


def load_keypoint_model(path: Path) -> KeypointModel:
    """Return the model in the file at `path`, named after the file's stem. Raise InputError if it is invalid."""
    with KEYPOINT_MODEL_FORMAT.open_file(path, KeypointMetadata) as (metadata, tensors):
        keypoints, patches, views = (
            _read_table(tensors, *table) for table in (("keypoints", KEYPOINT), ("patches", PATCH), ("views", VIEW))
        )
        if not len(patches) or patches["view_index"].min() < 0 or patches["view_index"].max() >= len(views):
            raise ValueError("it has no patches, or a patch's view_index is out of range")
        if np.shape(metadata.T_source_object) != (4, 4) or metadata.source_unit <= 0:
            raise ValueError("its T_source_object or source_unit is invalid")
        model = KeypointModel(metadata, keypoints, patches, views)
        return model.update_metadata(kind=replace(metadata.kind, name=path.stem))


def _read_table(tensors: Tensors, name: str, row_type: np.dtype) -> np.ndarray:
    columns = {column: tensors[f"{name}.{column}"] for column in row_type.fields or ()}
    row_count = min(map(len, columns.values()))
    for column, values in columns.items():
        if values.shape != (row_count, *row_type[column].shape) or not np.isfinite(values).all():
            raise ValueError(f"the tensor {name}.{column} has the wrong shape, or values that are not finite")
    rows = np.empty(row_count, row_type)
    for column, values in columns.items():
        rows[column] = values
    return rows
