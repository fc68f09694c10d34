"""Named places: poses that the user has saved, with the views that verify an arrival."""

import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from stitch_ros.errors import InputError
from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.keypoints import Keypoints
from stitch_ros.interfaces.sighting import Sighting
from stitch_ros.stitching.submaps.store import Submap, SubmapStore

MAX_PLACE_COUNT = 1000
MAX_NAME_LENGTH = 200
MAX_LISTED_NAMES = 30
NO_SUBMAP = -1


class AnchoredPose(NamedTuple):
    """A pose relative to a submap, so that it follows the map's adjustments."""

    submap_index: int  # NO_SUBMAP if `relative_pose` is in the map's frame.
    relative_pose: SE2

    @classmethod
    def from_map_pose(cls, submaps: Sequence[Submap], pose: SE2) -> Self:
        """Anchor `pose`, which is in the map's frame, to the nearest of `submaps`."""
        if not submaps:
            return cls(NO_SUBMAP, pose)
        submap = min(submaps, key=lambda item: item.pose.distance_to(pose))
        return cls(submap.index, submap.pose.inverse() @ pose)

    def get_map_pose(self, store: SubmapStore) -> SE2:
        """Return the pose in the frame of the map whose submaps are in `store`."""
        if self.submap_index == NO_SUBMAP:
            return self.relative_pose
        return store.submaps[self.submap_index].pose @ self.relative_pose


@dataclass(frozen=True, eq=False)
class Place:
    """A base pose, and what the camera saw there."""

    pose: AnchoredPose
    sightings: Sequence[Sighting]
    keypoints: Keypoints | None
    T_place_view: SE2  # The base's pose when `keypoints` were extracted.


def normalise_place_name(name: str) -> str:
    """Return `name` in Unicode normal form C. Raise InputError if it is blank, too long or has control characters."""
    if len(name) > MAX_NAME_LENGTH or not name.strip():
        raise InputError(f"a place's name must have 1 to {MAX_NAME_LENGTH} characters, got {name!r:.60}")
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in name):
        raise InputError(f"a place's name must be Unicode text without control characters, got {name!r}")
    return unicodedata.normalize("NFC", name)


class Places(Mapping[str, Place]):
    """The places of one map by name, in the order in which they were saved."""

    def __init__(self) -> None:
        self._by_name: dict[str, Place] = {}

    def __getitem__(self, name: str) -> Place:
        return self._by_name[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_name)

    def __len__(self) -> int:
        return len(self._by_name)

    def add(self, name: str, place: Place) -> bool:
        """Store `place` as `name`, and return whether it replaces another. Raise InputError if that is not possible."""
        name = normalise_place_name(name)
        is_replaced = name in self
        if not is_replaced and len(self) >= MAX_PLACE_COUNT:
            raise InputError(f"the map has {len(self)} places, which is the limit: remove one first")
        self._by_name[name] = place
        return is_replaced

    def find(self, name: str) -> Place:
        """Return the place `name`. Raise InputError if there is none."""
        if (place := self.get(normalise_place_name(name))) is None:
            names = ", ".join(map(repr, list(self)[:MAX_LISTED_NAMES]))
            raise InputError(f"no place {name!r} in the map, which has: {names or 'none'}")
        return place

    def remove(self, name: str) -> None:
        """Remove the place `name`. Raise InputError if there is none."""
        self.find(name)
        del self._by_name[normalise_place_name(name)]
