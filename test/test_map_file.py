"""The map file: round trips, compatibility, limits and damage."""

import json
import subprocess
import sys
import tracemalloc
from dataclasses import replace
from math import prod
from pathlib import Path

import numpy as np
import pytest
import safetensors
from hypothesis import given, settings
from hypothesis import strategies as st
from stitching_fixture import drive_to

from stitch_ros.benchmarks.datasets.synthetic import SyntheticRun, make_circular_class
from stitch_ros.errors import InputError
from stitch_ros.geometry.grid import Grid
from stitch_ros.geometry.se2 import SE2
from stitch_ros.stitching.map_store import MapStore
from stitch_ros.stitching.mapping.map_file import MAP_FORMAT, load_map, serialise_map

VERSION_1_PATH = Path(__file__).parent / "data" / "map_version_1.safetensors"
# Each child is forked after the imports, and is killed while it saves in a loop.
KILL_DURING_SAVES_SCRIPT = """
import os, signal, sys, time
from stitch_ros.stitching.map_store import MapStore
for index in range(30):
    read_fd, write_fd = os.pipe()
    if not (pid := os.fork()):
        store = MapStore(sys.argv[1])
        scene_map = store.load()
        os.write(write_fd, b".")
        for _ in range(10000):
            store.save(scene_map)
        os._exit(0)
    os.close(write_fd)
    assert os.read(read_fd, 1)
    time.sleep(0.0007 * index)
    os.kill(pid, signal.SIGKILL)
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == -signal.SIGKILL
"""


def write_sparse_map(path, **shape_overrides):
    """Write a map file whose tensors have the given shapes, with a hole in place of their data."""
    shapes = {name: tensor.shape for name, tensor in serialise_map(load_map(VERSION_1_PATH))[1].items()}
    header, size = {"__metadata__": {"format": "stitch_ros map", "version": "1", "header": "{}", "sha256": ""}}, 0
    for name, shape in (shapes | shape_overrides).items():
        header[name] = {"dtype": "I8", "shape": shape, "data_offsets": [size, size + prod(shape)]}
        size += prod(shape)
    text = json.dumps(header).encode()
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(8 + len(text) + size)


@settings(max_examples=15)
@given(st.lists(st.tuples(st.text(min_size=1), st.integers(0, 4)), max_size=4, unique_by=lambda pair: pair[0]))
def test_map_round_trips(tmp_path_factory, names_and_symmetries):
    object_classes = [make_circular_class(*arguments) for arguments in names_and_symmetries]
    poses = np.reshape([(2.0, index, index) for index in range(len(object_classes))], (-1, 3))
    drive_to(run := SyntheticRun(object_classes, poses, np.random.default_rng(0)), SE2(0.0, 3.0))
    MapStore(path := str(tmp_path_factory.mktemp("map") / "map")).save(run.stitcher.map)
    expected_header, expected_tensors = serialise_map(run.stitcher.map)
    header, tensors = serialise_map(MapStore(path).load())
    assert header == expected_header and len(header.landmarks) == len(object_classes)
    for name, expected in expected_tensors.items():
        np.testing.assert_array_equal(tensors[name], expected, strict=True)


def test_version_1_file_loads_completely():
    scene_map = load_map(VERSION_1_PATH)
    assert [landmark.object_class.name for landmark in scene_map.landmarks] == ["chair", "bowl", "box"]
    for landmark in scene_map.landmarks:
        assert landmark.view_bin_counts
        assert scene_map.graph.get_object_pose(landmark.key).distance_to(landmark.pose) < 0.002
    assert (scene_map.occupancy.hit_counts.cells < 0).sum() > 1000 and scene_map.landmarks.covisibility_edges
    header, tensors = serialise_map(scene_map)
    with safetensors.safe_open(VERSION_1_PATH, "numpy") as file:
        version_2_keys = {"moved_ids": True, "named_places": True, "landmarks": {"__all__": {"is_fixed"}}}
        assert header.model_dump(mode="json", by_alias=True, exclude=version_2_keys) == json.loads(
            file.metadata()["header"]
        )
        for name in file.keys():  # noqa: SIM118
            np.testing.assert_array_equal(tensors[name], file.get_tensor(name), strict=True)


@pytest.mark.parametrize(
    "shapes, message",
    [
        ({"floor": (30_000, 30_000)}, "larger than 500 MB"),
        ({"floor": (20_000, 20_000)}, "400000000 cells, and the limit is 16000000"),
        ({"floor": (4001, 4000)}, "the limit is 16000000"),
        ({"keyframes": (200_001, 15)}, "200001 keyframes, and the limit is 200000"),
        ({"sightings": (20_000_000, 15)}, "the limit is 1000000"),
        ({"poses": (10_001, 3)}, "10001 landmarks, and the limit is 10000"),
        ({"floor": (0, 2**40)}, "damaged"),
        ({"links": (1, 400_000_000)}, "damaged"),
        ({"padding": (400_000_000,)}, "damaged"),
    ],
)
def test_file_over_a_limit_is_refused_without_reading_its_tensors(tmp_path, shapes, message):
    write_sparse_map(path := tmp_path / "large.safetensors", **shapes)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=rf"large\.safetensors.*{message}"):
            load_map(path)
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "name, index, value",
    [
        ("floor_corner", 0, 2**62),
        ("poses", (0, 0), 1e300),
        ("keyframes", (1, 7), np.nan),
        ("sightings", (0, 0), 1e15),
        ("sightings", (0, 1), -1),
        ("sightings", (0, 2), 7),
        ("sightings", (0, 3), 1e4),
        ("sightings", (0, 6), -1),
        ("informations", 0, 0),
        ("places", (0, 0), 99),
    ],
)
def test_invalid_tensor_with_a_valid_checksum_is_refused(tmp_path, name, index, value):
    header, tensors = serialise_map(load_map(VERSION_1_PATH))
    tensors[name][index] = value
    (path := tmp_path / "map").write_bytes(MAP_FORMAT.encode(header, tensors))
    with pytest.raises(InputError, match="is damaged"):
        load_map(path)


@pytest.mark.parametrize("fields", [{"symmetry": 10**12}, {"footprint": ()}, {"footprint": ((1e30, 0.0),)}])
def test_invalid_object_class_with_a_valid_checksum_is_refused(tmp_path, fields):
    header, tensors = serialise_map(load_map(VERSION_1_PATH))
    header.kinds[0] = replace(header.kinds[0], **fields)
    (path := tmp_path / "map").write_bytes(MAP_FORMAT.encode(header, tensors))
    with pytest.raises(InputError, match="is damaged"):
        load_map(path)


def test_map_over_a_limit_does_not_replace_its_file(tmp_path):
    (path := tmp_path / "map").write_bytes(VERSION_1_PATH.read_bytes())
    scene_map = (store := MapStore(path)).load()
    scene_map.occupancy.hit_counts = Grid(np.zeros((4001, 4000), np.int8), np.zeros(2, int))
    with pytest.raises(InputError, match="the limit is 16000000"):
        store.save(scene_map)
    assert path.read_bytes() == VERSION_1_PATH.read_bytes()


def test_kills_during_saves_leave_a_complete_file_and_no_partial_files(tmp_path):
    (path := tmp_path / "map").write_bytes(VERSION_1_PATH.read_bytes())
    subprocess.run([sys.executable, "-c", KILL_DURING_SAVES_SCRIPT, path], check=True, timeout=120)
    scene_map = (store := MapStore(path)).load()
    store.save(scene_map)
    assert len(scene_map.landmarks) == 3 and list(tmp_path.iterdir()) == [path]
