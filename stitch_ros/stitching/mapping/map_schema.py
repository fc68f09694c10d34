"""The header and tensors of a map file, and their limits. Field and tensor names are part of the format."""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from stitch_ros.errors import InputError
from stitch_ros.geometry.grid import CELL_SIZE_M
from stitch_ros.interfaces.sighting import ObjectClass
from stitch_ros.io.tensor_file import Tensors
from stitch_ros.stitching.backend.factor_graph import ROW_WIDTHS
from stitch_ros.stitching.mapping.occupancy_map import MAX_CELL_COUNT, MAX_COORDINATE_M
from stitch_ros.stitching.mapping.place_schema import PLACE_TABLES, PlaceEntry
from stitch_ros.stitching.mapping.places import MAX_PLACE_COUNT
from stitch_ros.stitching.submaps.serialisation import SUBMAP_TABLES
from stitch_ros.stitching.submaps.store import MAX_SUBMAP_COUNT

MAX_LANDMARK_COUNT = 10_000
MAX_KEYFRAME_COUNT = 200_000
MAX_SIGHTING_COUNT = 1_000_000
_MAX_FOOTPRINT_RADIUS_M = 100.0
_MAX_SYMMETRY = 360
_MAX_LOG_RANGE = 30.0

# By tensor name: what a row is, the largest number of rows, and the shape of a row.
_TABLES: dict[str, tuple[str, int, tuple[int, ...]]] = {
    "keyframes": ("keyframes", MAX_KEYFRAME_COUNT, (ROW_WIDTHS["keyframes"],)),
    "objects": ("current and former landmarks", MAX_KEYFRAME_COUNT, (ROW_WIDTHS["objects"],)),
    "sightings": ("sightings", MAX_SIGHTING_COUNT, (ROW_WIDTHS["sightings"],)),
    "poses": ("landmarks", MAX_LANDMARK_COUNT, (3,)),
    "covariances": ("landmarks", MAX_LANDMARK_COUNT, (3, 3)),
    "informations": ("landmarks", MAX_LANDMARK_COUNT, (3, 3)),
    "places": ("view bins", MAX_SIGHTING_COUNT, (6,)),  # Landmark key, ViewBin (4), keyframe count.
    "links": ("covisibility edges", MAX_SIGHTING_COUNT, (2,)),
    "submaps": ("submaps", MAX_SUBMAP_COUNT, (ROW_WIDTHS["submaps"],)),
    "submap_sightings": ("sightings of submaps", MAX_SIGHTING_COUNT, (ROW_WIDTHS["submap_sightings"],)),
    **SUBMAP_TABLES,
    **PLACE_TABLES,
}
_VERSION_2_TABLES = ("submaps", "submap_sightings", *SUBMAP_TABLES, *PLACE_TABLES)


class MapLimitError(InputError):
    """A map exceeds a limit of the format."""


class LandmarkEntry(BaseModel):
    """The fields of a `Landmark` that are not in a tensor."""

    id: int = Field(ge=0, lt=2**31)
    key: int = Field(ge=0)
    kind: int = Field(ge=0)  # An index into `MapHeader.kinds`.
    provisional: bool
    is_fixed: bool = False


class MapHeader(BaseModel):
    """The JSON header of a map file."""

    id: str
    kinds: list[ObjectClass] = Field(max_length=MAX_LANDMARK_COUNT, fail_fast=True)
    landmarks: list[LandmarkEntry] = Field(max_length=MAX_LANDMARK_COUNT, fail_fast=True)
    next_id: int = Field(ge=0, lt=2**31)
    vacated_ids: dict[str, int]
    moved_ids: list[int] = []
    named_places: list[PlaceEntry] = Field([], max_length=MAX_PLACE_COUNT, fail_fast=True)


def check_shapes(shapes: Mapping[str, tuple[int, ...]]) -> None:
    """Check the tensors' `shapes` by name, before any is read.

    Raises MapLimitError if a limit is exceeded, and ValueError or LookupError if they are not a map's.
    """
    if (cell_count := prod(shapes["floor"])) > MAX_CELL_COUNT:
        raise MapLimitError(f"the map's occupancy grid has {cell_count} cells, and the limit is {MAX_CELL_COUNT}")
    for name, (row_description, max_row_count, row_shape) in _TABLES.items():
        if name in _VERSION_2_TABLES and name not in shapes:
            continue
        _require(shapes[name][1:] == row_shape, f"tensor {name} has shape {shapes[name]}")
        if shapes[name][0] > max_row_count:
            raise MapLimitError(f"the map has {shapes[name][0]} {row_description}, and the limit is {max_row_count}")
    _require(len(shapes["floor"]) == 2 and cell_count > 0, f"tensor floor has shape {shapes['floor']}")
    _require(shapes["floor_corner"] == (2,), f"tensor floor_corner has shape {shapes['floor_corner']}")
    _require(shapes.keys() <= {*_TABLES, "floor", "floor_corner"}, "it has a tensor that is not part of the format")


def migrate_version_1(header: dict[str, Any], tensors: Tensors) -> tuple[dict[str, Any], Tensors]:
    """Return the `header` and `tensors` of a version 1 map in version 2, which adds submaps, calibration and places."""
    empty_tables = {name: np.zeros((0, *_TABLES[name][2])) for name in _VERSION_2_TABLES}
    return header, {**tensors, **empty_tables, "descriptors": empty_tables["descriptors"].astype(np.uint8)}


def check_values(header: MapHeader, tensors: Tensors) -> None:
    """Raise ValueError if `header` and `tensors` hold values that would fail later, in the solver or the grid."""
    for name in _TABLES:
        _require(np.isfinite(tensors[name]).all(), f"tensor {name} contains NaN or infinity")
    _require(tensors["floor"].dtype == np.int8, "tensor floor is not int8")
    for name in ("places", "links", "floor_corner"):
        _require(tensors[name].dtype.kind == "i", f"tensor {name} does not hold integers")
    keyframes, objects, sightings = (tensors[name] for name in ("keyframes", "objects", "sightings"))
    for coordinates_m in (
        tensors["floor_corner"] * CELL_SIZE_M,
        tensors["poses"],
        keyframes[:, :6],
        objects,
        tensors["submaps"],
        tensors["submap_poses"],
    ):
        _require((np.abs(coordinates_m) < 2 * MAX_COORDINATE_M).all(), "a coordinate is out of range")

    _require(np.isin(sightings[:, 0], np.arange(len(keyframes))).all(), "a sighting refers to no keyframe")
    _require(np.array_equal(np.unique(sightings[:, 1]), np.arange(len(objects))), "sightings and objects do not match")
    _require(np.isin(sightings[:, 2], (2, 3)).all(), "a sighting has neither 2 nor 3 dimensions")
    _require((np.abs(sightings[:, 3]) < _MAX_LOG_RANGE).all(), "a sighting's range is out of range")
    covariances = sightings[:, 6:].reshape(-1, 3, 3)
    for matrices in (covariances[:, :2, :2], covariances[sightings[:, 2] == 3], tensors["informations"]):
        _require((np.linalg.eigvalsh(matrices) > 0).all(), "a covariance is not positive definite")

    submap_sightings, submap_count = tensors["submap_sightings"], len(tensors["submaps"])
    _require(np.isin(submap_sightings[:, 0], np.arange(len(keyframes))).all(), "a sighting refers to no keyframe")
    _require(
        np.array_equal(np.unique(submap_sightings[:, 1]), np.arange(submap_count))
        and len(tensors["submap_poses"]) == submap_count,
        "sightings and submaps do not match",
    )
    _require(
        (np.linalg.eigvalsh(submap_sightings[:, 5:].reshape(-1, 3, 3)) > 0).all(),
        "a covariance is not positive definite",
    )
    _require(len(tensors["views"]) == len(tensors["descriptors"]), "views and descriptors do not match")

    keys = {entry.key for entry in header.landmarks}
    _require(
        len(keys) == len(header.landmarks) and all(key < len(objects) for key in keys), "a landmark key is invalid"
    )
    for object_class in header.kinds:
        is_valid = (
            len(object_class.footprint) > 0
            and object_class.radius_m < _MAX_FOOTPRINT_RADIUS_M
            and 0 <= object_class.symmetry <= _MAX_SYMMETRY
            and np.isfinite(object_class.range_m).all()
        )
        _require(is_valid, f"object class {object_class.name!r:.60} has an invalid footprint, range or symmetry")


def _require(condition: bool | np.bool_, message: str) -> None:
    if not condition:
        raise ValueError(message)
