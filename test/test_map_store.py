"""Saving never loses a map: file ownership, backups, and the operations behind the `map/` services."""

import os

import numpy as np
import pytest
from stitching_fixture import ROW_END, create_row, drive_to

from stitch_ros.errors import InputError
from stitch_ros.geometry.se2 import SE2
from stitch_ros.stitching.map_manager import MapManager
from stitch_ros.stitching.map_store import MAX_BACKUP_COUNT, MapStore
from stitch_ros.stitching.mapping.map_file import load_map
from stitch_ros.stitching.mapping.scene_map import SceneMap


@pytest.fixture(scope="module")
def map_bytes(tmp_path_factory):
    drive_to(run := create_row(np.random.default_rng(1)), ROW_END)
    MapStore(path := tmp_path_factory.mktemp("maps") / "row").save(run.stitcher.map)
    return path.read_bytes()


@pytest.fixture
def path(tmp_path, map_bytes):
    (path := tmp_path / "kitchen.safetensors").write_bytes(map_bytes)
    return path


def shift_first_landmark(scene_map, shift):
    scene_map.landmarks.set_pose(scene_map.landmarks[0], scene_map.landmarks[0].pose @ shift)


def read_backups(path):
    return [backup.read_bytes() for backup in sorted(path.parent.glob(f"{path.name}.backup-*"))]


def open_manager(path, rng):
    run = create_row(rng)
    manager = MapManager(run.stitcher, MapStore())
    return run, manager, manager.open_map(path)


def test_damaged_file_is_refused_by_name_and_never_overwritten(path):
    (store := MapStore(path)).load()
    path.write_bytes(damaged := path.read_bytes()[:-100])
    with pytest.raises(InputError, match=r"kitchen\.safetensors is damaged"):
        store.load()
    with pytest.raises(InputError, match="not saving over"):
        store.save(SceneMap.create_empty())
    assert path.read_bytes() == damaged


def test_file_that_was_not_loaded_is_not_overwritten(path, map_bytes):
    with pytest.raises(InputError, match="not saving over"):
        MapStore(path).save(SceneMap.create_empty())
    assert path.read_bytes() == map_bytes


def test_file_is_identified_by_its_contents_not_its_modification_time(path):
    scene_map = (store := MapStore(path)).load()
    os.utime(path, (0, 0))
    store.save(scene_map)
    modification_ns = path.stat().st_mtime_ns
    assert modification_ns > 0
    path.write_bytes(path.read_bytes()[::-1])
    os.utime(path, ns=(modification_ns, modification_ns))
    with pytest.raises(InputError, match="not saving over"):
        store.save(scene_map)


def test_symbolic_link_survives_saving_and_clearing(path, rng):
    (link := path.with_name("link")).symlink_to(path)
    run, manager, _ = open_manager(link, rng)
    manager.remove_landmark("e")
    manager.flush()
    assert len(load_map(path).landmarks) == 4
    manager.clear_map()
    drive_to(run, SE2(0.3))
    manager.flush()
    assert link.is_symlink() and len(load_map(path).landmarks) == len(run.stitcher.landmarks) < 4
    assert len(load_map(path.with_name("kitchen.cleared-1.safetensors")).landmarks) == 4


def test_read_only_file_is_neither_replaced_nor_renamed(path, map_bytes, rng):
    path.chmod(0o444)
    _, manager, _ = open_manager(path, rng)
    with pytest.raises(InputError, match="read-only"):
        manager.clear_map()
    manager.remove_landmark("e")
    manager.save_if_due(0.0)
    with pytest.raises(InputError, match="read-only"):
        manager.flush()
    assert list(path.parent.iterdir()) == [path] and path.read_bytes() == map_bytes
    path.chmod(0o644)
    manager.flush()
    assert len(load_map(path).landmarks) == 4


@pytest.mark.parametrize("change", ["remove", "translate", "rotate", "replace"])
def test_save_that_removes_or_moves_a_landmark_keeps_the_previous_file(path, map_bytes, change):
    scene_map = (store := MapStore(path)).load()
    if change == "remove":
        scene_map.landmarks.remove(scene_map.landmarks[0])
    elif change == "replace":
        scene_map = SceneMap.create_empty()
    else:
        shift_first_landmark(scene_map, SE2(0.05) if change == "translate" else SE2(yaw=0.1))
    store.save(scene_map)
    store.save(scene_map)
    assert read_backups(path) == [map_bytes] and list(path.parent.glob("*.safetensors")) == [path]


def test_small_shifts_cause_a_backup_once_they_accumulate(path):
    scene_map, backup_counts = (store := MapStore(path)).load(), []
    for _ in range(4):
        shift_first_landmark(scene_map, SE2(0.008))
        store.save(scene_map)
        backup_counts.append(len(read_backups(path)))
    assert backup_counts == [0, 0, 1, 1]


def test_backups_are_bounded_and_include_the_first_and_the_latest(path, map_bytes):
    scene_map = (store := MapStore(path)).load()
    for _ in range(MAX_BACKUP_COUNT + 3):
        previous_bytes = path.read_bytes()
        shift_first_landmark(scene_map, SE2(0.1))
        store.save(scene_map)
    backups = read_backups(path)
    assert len(backups) == MAX_BACKUP_COUNT and map_bytes in backups and previous_bytes in backups


def test_missing_file_is_reported_as_a_new_map_unless_frozen(tmp_path, rng):
    run, manager, message = open_manager(path := tmp_path / "typo.safetensors", rng)
    assert f"{path} does not exist: starting a new map" in message
    run.stitcher.frozen = True
    with pytest.raises(InputError, match="does not exist"):
        manager.open_map(path)


def test_loaded_map_is_saved_only_after_the_place_is_confirmed(path, map_bytes, rng):
    run, manager, message = open_manager(path, rng)
    assert "loaded 5 objects" in message
    inode, run.pose = path.stat().st_ino, SE2(0.9)
    drive_to(run, SE2(0.9, -0.3))
    for time_s in (0.0, 100.0):
        manager.save_if_due(time_s)
    manager.set_frozen(True)
    manager.set_frozen(False)
    manager.flush()
    with pytest.raises(InputError, match="until the robot has confirmed"):
        manager.save_map(path)
    assert path.stat().st_ino == inode and path.read_bytes() == map_bytes
    drive_to(run, SE2(0.0, 0.6))
    manager.flush()
    assert path.read_bytes() != map_bytes


def test_freezing_saves_earlier_changes_and_then_refuses_every_write(tmp_path, rng):
    run, manager, _ = open_manager(path := tmp_path / "map", rng)
    drive_to(run, SE2(0.0, 1.0))
    manager.set_frozen(True)
    manager.flush()
    frozen_bytes = path.read_bytes()
    drive_to(run, ROW_END)
    manager.flush()
    for operation in (lambda: manager.save_map(path), lambda: manager.remove_landmark("a"), manager.clear_map):
        with pytest.raises(InputError, match="frozen"):
            operation()
    assert path.read_bytes() == frozen_bytes and len(load_map(path).landmarks) == len(run.stitcher.landmarks)
