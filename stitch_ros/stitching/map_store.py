"""Keeps a map's file up to date without losing data."""

import hashlib
import re
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np

from stitch_ros.errors import InputError
from stitch_ros.geometry.se2 import SE2
from stitch_ros.io.files import check_writable, write_atomically
from stitch_ros.io.tensor_file import Tensors
from stitch_ros.stitching.mapping.map_file import MAP_FORMAT, load_map, serialise_map
from stitch_ros.stitching.mapping.map_schema import MapHeader
from stitch_ros.stitching.mapping.scene_map import SceneMap

MAX_BACKUP_COUNT = 10
# Smaller changes are the optimisation's refinements, which occur at almost every save.
MIN_BACKUP_SHIFT_M, MIN_BACKUP_ROTATION_RAD = 0.02, np.radians(2.0)

type _LandmarkPoses = dict[tuple[str, int], SE2]  # By map id and landmark key.


@dataclass(frozen=True)
class _FileVersion:
    """Identifies a file by its contents, so that a changed modification time does not matter."""

    path: Path  # With symbolic links resolved.
    size: int
    digest: bytes

    def is_current(self, path: Path) -> bool:
        return (path, path.stat().st_size) == (self.path, self.size) and _read_version(path) == self


class MapStore:
    """Loads and saves the map file `path`, which may also be given to each call.

    It replaces only a file that it has itself read or written. Before a save removes or moves a landmark, the previous
    file is copied to `NAME.backup-N`.
    """

    def __init__(self, path: Path | str | None = None) -> None:
        self.path = None if path is None else Path(path)
        self._version: _FileVersion | None = None
        self._reference_poses: _LandmarkPoses = {}  # As of the latest load or backup, so that small shifts accumulate.
        self._first_backup_path: Path | None = None  # The first since loading; later ones do not displace it.
        self._backed_up_version: _FileVersion | None = None
        self._writer = ThreadPoolExecutor(1)

    def load(self, path: Path | str | None = None) -> SceneMap:
        """Return the map in `path`, which becomes the store's file. Raises InputError if it cannot be loaded."""
        path = self._select_path(path)
        self._wait_for_writer()
        scene_map = load_map(path)
        self.path, self._version, self._first_backup_path = path, _read_version(path.resolve()), None
        self._reference_poses = _get_landmark_poses(scene_map)
        return scene_map

    def save(self, scene_map: SceneMap, path: Path | str | None = None, *, wait: bool = True) -> Future[None]:
        """Write `scene_map` to `path`, which becomes the store's file. Raises InputError if it cannot be written.

        If `wait` is False, the file is written in the background, and the returned future holds a write error.
        """
        path, poses = self._select_path(path), _get_landmark_poses(scene_map)
        future = self._writer.submit(self._write_file, path, *serialise_map(scene_map), poses)
        if wait:
            future.result()
        return future

    def archive_file(self) -> Path | None:
        """Rename the file to `NAME.cleared-N`, before its suffix, and return that path, or None if there is no file."""
        self._wait_for_writer()
        if not (self.path and self.path.exists()):
            return None
        target = self.path.resolve()  # A symbolic link stays, and then leads to the next map.
        check_writable(target)
        paths = (target.with_name(f"{target.stem}.cleared-{number}{target.suffix}") for number in count(1))
        try:
            return target.rename(next(path for path in paths if not path.exists()))
        except OSError as error:
            raise InputError(f"cannot rename {target}: {error.strerror}") from error

    def _select_path(self, path: Path | str | None) -> Path:
        if (selected := path or self.path) is None:
            raise InputError("no map file is given: pass a path to MapStore, or to load or save")
        return Path(selected)

    def _wait_for_writer(self) -> None:
        self._writer.submit(lambda: None).result()

    def _write_file(self, path: Path, header: MapHeader, tensors: Tensors, poses: _LandmarkPoses) -> None:
        data = MAP_FORMAT.encode(header, tensors)
        check_writable(path)
        try:
            target = path.resolve()
            keeps_reference = target.exists()
            if keeps_reference and not (self._version and self._version.is_current(target)):
                raise InputError(
                    f"not saving over {path}, which this map did not come from: load it, move it or use another name"
                )
            if keeps_reference and _is_any_landmark_changed(self._reference_poses, poses):
                self._create_backup(target)
                keeps_reference = False
        except OSError as error:
            raise InputError(f"cannot save {path}: {error.strerror}") from error
        write_atomically(path, data)
        self.path, self._version = path, _FileVersion(target, len(data), hashlib.sha256(data).digest())
        self._reference_poses = poses | self._reference_poses if keeps_reference else poses

    def _create_backup(self, path: Path) -> None:
        """Copy `path` to the next backup number, and delete the oldest backups beyond MAX_BACKUP_COUNT."""
        if self._backed_up_version == self._version:
            return  # A failing save is retried, and its copies must not displace other backups.
        pattern = re.compile(re.escape(path.name) + r"\.backup-([0-9]+)")
        backups = sorted(
            (int(match[1]), other) for other in path.parent.iterdir() if (match := pattern.fullmatch(other.name))
        )
        backup_path = path.with_name(f"{path.name}.backup-{backups[-1][0] + 1 if backups else 1}")
        write_atomically(backup_path, path.read_bytes())
        self._backed_up_version, self._first_backup_path = self._version, self._first_backup_path or backup_path
        deletable_paths = [other for _, other in backups if other != self._first_backup_path]
        for other in deletable_paths[: max(0, len(backups) + 1 - MAX_BACKUP_COUNT)]:
            other.unlink()


def _read_version(path: Path) -> _FileVersion:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").digest()
        return _FileVersion(path, file.tell(), digest)


def _get_landmark_poses(scene_map: SceneMap) -> _LandmarkPoses:
    return {(scene_map.id, landmark.key): landmark.pose for landmark in scene_map.landmarks}


def _is_any_landmark_changed(previous_poses: _LandmarkPoses, poses: _LandmarkPoses) -> bool:
    if previous_poses.keys() - poses.keys():
        return True
    shifts = (previous.inverse() @ poses[key] for key, previous in previous_poses.items())
    return any(shift.length > MIN_BACKUP_SHIFT_M or abs(shift.yaw) > MIN_BACKUP_ROTATION_RAD for shift in shifts)
