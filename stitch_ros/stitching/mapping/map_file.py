"""Converts a map to and from a safetensors file."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from stitch_ros.errors import InputError
from stitch_ros.geometry.grid import Grid
from stitch_ros.geometry.se2 import SE2
from stitch_ros.io.tensor_file import TensorFormat, Tensors
from stitch_ros.stitching.backend.factor_graph import ROW_WIDTHS, FactorGraph
from stitch_ros.stitching.mapping.landmarks import Landmark, Landmarks, ViewBin
from stitch_ros.stitching.mapping.map_schema import (
    LandmarkEntry,
    MapHeader,
    MapLimitError,
    check_shapes,
    check_values,
    migrate_version_1,
)
from stitch_ros.stitching.mapping.occupancy_map import OccupancyMap
from stitch_ros.stitching.mapping.place_schema import deserialise_places, serialise_places
from stitch_ros.stitching.mapping.scene_map import SceneMap
from stitch_ros.stitching.submaps.serialisation import deserialise_calibration, deserialise_submaps, serialise_submaps

MAP_FORMAT = TensorFormat(
    "map", version=2, max_bytes=500_000_000, migrations={1: migrate_version_1}, check_shapes=check_shapes
)


def serialise_map(scene_map: SceneMap) -> tuple[MapHeader, Tensors]:
    """Return a copy of `scene_map` as a header and tensors, which another thread may encode while the map changes.

    Raises InputError if the map exceeds a limit of the format, as its file could not be loaded.
    """
    landmarks, hit_counts = scene_map.landmarks, scene_map.occupancy.hit_counts
    view_bins = [
        (landmark.key, *view_bin, count)
        for landmark in landmarks
        for view_bin, count in landmark.view_bin_counts.items()
    ]
    place_entries, place_tensors = serialise_places(scene_map.places)
    tensors = {
        **place_tensors,
        **scene_map.graph.export_rows(),
        **serialise_submaps(scene_map.submaps, scene_map.graph.count_rows("submaps"), scene_map.calibration),
        "poses": np.array([tuple(landmark.pose) for landmark in landmarks], float).reshape(-1, 3),
        "covariances": np.array([landmark.covariance for landmark in landmarks]).reshape(-1, 3, 3),
        "informations": np.array([landmark.information for landmark in landmarks]).reshape(-1, 3, 3),
        "places": np.array(view_bins, np.int32).reshape(-1, 6),
        "links": np.array(sorted(landmarks.covisibility_edges), np.int32).reshape(-1, 2),
        "floor": hit_counts.cells.copy(),
        "floor_corner": hit_counts.origin_cell,
    }
    check_shapes({name: tensor.shape for name, tensor in tensors.items()})
    object_classes = list(dict.fromkeys(landmark.object_class for landmark in landmarks))
    class_indices = {object_class: index for index, object_class in enumerate(object_classes)}
    entries = [
        LandmarkEntry(
            id=landmark.id,
            key=landmark.key,
            kind=class_indices[landmark.object_class],
            provisional=landmark.provisional,
            is_fixed=landmark.is_fixed,
        )
        for landmark in landmarks
    ]
    header = MapHeader(
        id=scene_map.id,
        kinds=object_classes,
        landmarks=entries,
        next_id=landmarks.next_id,
        vacated_ids=landmarks.vacated_ids,
        moved_ids=sorted(landmarks.moved_ids),
        named_places=place_entries,
    )
    return header, tensors


def load_map(path: Path) -> SceneMap:
    """Return the map in the file `path`. Raises InputError if it is missing, damaged or over a limit."""
    with _open_map_file(path) as (header, tensors):
        landmarks = _deserialise_landmarks(header, tensors)
        occupancy = OccupancyMap(Grid(tensors["floor"].copy(), tensors["floor_corner"].astype(int)))
        graph, submaps = FactorGraph({name: tensors[name] for name in ROW_WIDTHS}), deserialise_submaps(tensors)
        places = deserialise_places(header.named_places, tensors, len(submaps))
        return SceneMap(landmarks, graph, occupancy, header.id, submaps, deserialise_calibration(tensors), places)


def load_landmarks_and_submaps(path: Path) -> SceneMap:
    """Return only what recognises the place in the file `path`, which avoids `load_map`'s optimisation of the graph."""
    with _open_map_file(path) as (header, tensors):
        landmarks, submaps = _deserialise_landmarks(header, tensors), deserialise_submaps(tensors)
        return SceneMap(landmarks, FactorGraph(), OccupancyMap(), header.id, submaps, deserialise_calibration(tensors))


@contextmanager
def _open_map_file(path: Path) -> Iterator[tuple[MapHeader, Tensors]]:
    try:
        with MAP_FORMAT.open_file(path, MapHeader) as (header, tensors):
            check_values(header, tensors)
            yield header, tensors
    except MapLimitError as error:
        raise InputError(f"{path}: {error}") from None


def _deserialise_landmarks(header: MapHeader, tensors: Tensors) -> Landmarks:
    rows = zip(
        header.landmarks, tensors["poses"].tolist(), tensors["covariances"], tensors["informations"], strict=True
    )
    by_key = {
        entry.key: Landmark(
            entry.id,
            entry.key,
            header.kinds[entry.kind],
            SE2(*pose),
            covariance,
            information,
            Counter(),
            entry.provisional,
            entry.is_fixed,
        )
        for entry, pose, covariance, information in rows
    }
    for key, *view_bin, count in tensors["places"].tolist():
        by_key[key].view_bin_counts[ViewBin(*view_bin)] = count
    landmarks = Landmarks(by_key.values(), map(tuple, tensors["links"].tolist()))
    landmarks.next_id, landmarks.vacated_ids = header.next_id, header.vacated_ids
    landmarks.moved_ids = set(header.moved_ids)
    return landmarks
