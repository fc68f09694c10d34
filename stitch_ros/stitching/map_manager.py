"""The user's operations on a running stitcher's map, and the policy for saving it."""

from concurrent.futures import Future
from pathlib import Path
from typing import NamedTuple

from stitch_ros.errors import InputError
from stitch_ros.stitching.map_store import MapStore
from stitch_ros.stitching.mapping.scene_map import SceneMap
from stitch_ros.stitching.stitcher import Stitcher

OCCUPANCY_SAVE_PERIOD_S = 10.0  # The occupancy changes continually, and alone does not justify frequent saves.
ROOM_UNCONFIRMED_MESSAGE = "the room has not been confirmed yet"


class _Revision(NamedTuple):
    scene_map: SceneMap
    landmarks: int
    occupancy: int


class MapManager:
    """Keeps the map of `stitcher` in the file of `store`. Each operation returns a message, or raises InputError."""

    def __init__(self, stitcher: Stitcher, store: MapStore) -> None:
        self._stitcher, self._store = stitcher, store
        self._saved_revision: _Revision | None = self._get_revision()  # None after a failed save.
        self._pending_save: Future[None] | None = None
        self._save_time_s: float | None = None

    def open_map(self, path: Path) -> str:
        """Load `path` if it exists, or else save the new map there. A frozen stitcher needs an existing file."""
        if path.exists() or self._stitcher.frozen:
            return self.load_map(path)
        self._store.path = path
        return f"map_file {path} does not exist: starting a new map, which will be saved there"

    def load_map(self, path: Path) -> str:
        """Replace the map with the one in `path`. Unsaved changes are first saved, unless that would alter `path`."""
        if self._store.path and path.resolve() != self._store.path.resolve():
            self.flush()
        scene_map = self._store.load(path)
        # Without a landmark, the file's frame cannot be found again, so its grid would be misaligned.
        self._set_map(SceneMap.create_empty() if scene_map.is_empty else scene_map)
        return f"loaded {_describe_contents(scene_map)} from {path}"

    def save_map(self, path: Path) -> str:
        """Save the map to `path`, which is kept up to date from then on."""
        self._require_editable_map()
        is_up_to_date = path == self._store.path and path.exists() and not self._has_changes(include_occupancy=True)
        if is_up_to_date and not self._stitcher.is_place_confirmed:
            raise InputError(f"{path} is left unchanged until the robot has confirmed that it is in the mapped place")
        self._save(path, wait=True)
        return f"saved {_describe_contents(self._stitcher.map)} to {path}"

    def set_frozen(self, frozen: bool) -> str:
        """Freeze or unfreeze the map according to `frozen`. Changes made before freezing are saved."""
        if frozen and self._store.path and self._has_changes(include_occupancy=True):
            self._pending_save = self._save(self._store.path, wait=False)
        self._stitcher.frozen = frozen
        return "the map is frozen" if frozen else "the map is not frozen"

    def clear_map(self) -> str:
        """Start an empty map at the current pose, and archive the previous map's file."""
        self._require_editable_map()
        self.flush()
        archive_path = self._store.archive_file()
        self._set_map(SceneMap.create_empty())
        return "the map is empty" + (f"; the previous one is in {archive_path}" if archive_path else "")

    def remove_landmark(self, label: str) -> str:
        """Remove the landmark whose label or id is `label`."""
        self._require_editable_map()
        self._stitcher.remove_landmark(label)
        return f"removed {label}"

    def save_if_due(self, time_s: float) -> None:
        """Start a background save if one is due at the monotonic time `time_s`. Raises the previous one's error."""
        if self._pending_save and not self._pending_save.done():
            return
        previous_save, self._pending_save = self._pending_save, None
        if previous_save and (error := previous_save.exception()):
            self._saved_revision = None
            raise error
        if self._save_time_s is None:
            self._save_time_s = time_s
        if self._store.path and self._has_changes(time_s - self._save_time_s > OCCUPANCY_SAVE_PERIOD_S):
            self._pending_save, self._save_time_s = self._save(self._store.path, wait=False), time_s

    def flush(self) -> None:
        """Save any unsaved change now."""
        previous_save, self._pending_save = self._pending_save, None
        if previous_save and previous_save.exception():
            self._saved_revision = None
        if self._store.path and self._has_changes(include_occupancy=True):
            self._save(self._store.path, wait=True)

    def _get_revision(self) -> _Revision:
        scene_map = self._stitcher.map
        return _Revision(scene_map, scene_map.revision, scene_map.occupancy.revision)

    def _set_map(self, scene_map: SceneMap) -> None:
        self._stitcher.set_map(scene_map)
        self._saved_revision, self._pending_save = self._get_revision(), None

    def _has_changes(self, include_occupancy: bool) -> bool:
        """Return whether the map may be saved and differs from its file."""
        current, saved = self._get_revision(), self._saved_revision
        if self._stitcher.frozen or self._stitcher.is_candidate_map:
            return False
        if saved is None:
            return True
        if saved.scene_map is not current.scene_map:  # `MapSelector` has replaced the map.
            saved = _Revision(current.scene_map, 0, 0)
        is_occupancy_changed = current.occupancy != saved.occupancy and not current.scene_map.is_empty
        return current.landmarks != saved.landmarks or (include_occupancy and is_occupancy_changed)

    def _save(self, path: Path, wait: bool) -> Future[None]:
        future = self._store.save(self._stitcher.map, path, wait=wait)
        self._saved_revision = self._get_revision()
        return future

    def _require_editable_map(self) -> None:
        if self._stitcher.frozen:
            raise InputError("the map is frozen: call map/freeze with false first")
        if self._stitcher.is_candidate_map:
            raise InputError(ROOM_UNCONFIRMED_MESSAGE)


def _describe_contents(scene_map: SceneMap) -> str:
    submaps = f" and {len(scene_map.submaps)} submaps" if scene_map.submaps.has_geometry else ""
    return f"{len(scene_map.landmarks)} objects{submaps}"
