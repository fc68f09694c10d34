"""The encoder's outputs that the stitcher consumes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stitch_ros.geometry.representation import to_latent
from stitch_ros.geometry.se2 import SE2
from stitch_ros.geometry.viewpoint import Viewpoint

MAX_FLOOR_RANGE_M = 100.0  # Replaces the infinite range of a segment that lies above the horizon.


class SightingStatus(IntEnum):
    """The result of validating a sighting. The numbers and names are part of the `latents` topic's format."""

    TRUSTED = 0
    UNKNOWN = 1
    TOO_NEAR = 2
    TOO_FAR = 3
    CUT_BY_FRAME = 4
    HIDDEN = 5
    LOOK_ALIKE = 6
    UNTAUGHT_SIDE = 7
    UNCERTAIN = 8

    @property
    def text(self) -> str:
        """The name as shown to users, such as "too near"."""
        return self.name.lower().replace("_", " ")


@dataclass(frozen=True)
class ObjectClass:
    """The properties of a trained object that the map uses. The field names are keys in files and on `kinds`."""

    name: str
    footprint: tuple[tuple[float, float], ...]  # A convex polygon on the floor, in metres in the object's frame.
    range_m: tuple[float, float]  # The minimum and maximum camera distance in the training data.
    symmetry: int = 1  # The order of rotational symmetry about the vertical axis; 0 for continuous symmetry.
    fingerprint: str = ""  # Identifies the training run, since each run defines a different object frame.

    @cached_property
    def radius_m(self) -> float:
        """The maximum distance of the footprint from the object's origin."""
        return float(np.linalg.norm(self.footprint, axis=1).max())


class AngularExtent(NamedTuple):
    """The floor sector that a segment occupies, recognised or not. The field names are fields of `latents`."""

    right: float = 0.0  # The bearing of the right edge, in radians, positive to the left.
    left: float = 0.0  # The bearing of the left edge.
    floor_range_m: float = np.inf  # Where the lowest ray intersects the floor; 0 if the image border truncates it.

    def compute_ground_contact(self, range_offset_m: float = 0.0) -> SE2:
        """Return the point `range_offset_m` behind the centre of the floor contact, in the camera's frame."""
        range_m = min(self.floor_range_m, MAX_FLOOR_RANGE_M) + range_offset_m
        return SE2(yaw=(self.left + self.right) / 2) @ SE2(range_m)


@dataclass(frozen=True, eq=False)
class Sighting:
    """The observation of one segment in one image. If no model fits, `kind` is None and `viewpoint` is undefined."""

    kind: str | None  # The name of the object class.
    viewpoint: Viewpoint = field(default_factory=lambda: Viewpoint(0.0, 0.0, 0.0))
    covariance: np.ndarray = field(default_factory=lambda: np.eye(3))  # (3, 3) over log range, bearing and azimuth.
    verdict: SightingStatus = SightingStatus.TRUSTED
    symmetry: int = 1  # As in ObjectClass, but for this view: a mug whose handle is occluded has 0.
    reconstruction_error: float = 0.0  # Normalised so that the acceptance threshold is 1.
    extent: AngularExtent = field(default_factory=AngularExtent)

    @property
    def is_trusted(self) -> bool:
        """Whether the sighting passed validation and may update the map."""
        return self.verdict is SightingStatus.TRUSTED

    @property
    def z(self) -> np.ndarray:
        """The latent, (5,), of T_object_camera."""
        return to_latent(self.viewpoint.to_pose())

    @property
    def dimension_count(self) -> int:
        """The number of viewpoint coordinates measured: 2 if symmetry makes the azimuth unobservable, otherwise 3."""
        return 3 if self.symmetry else 2


def get_positions_by_class(sightings: Sequence[Sighting], T_base_camera: SE2) -> dict[str, np.ndarray]:
    """Return the position (2,) in the base frame of each class that has exactly one of `sightings`, a trusted one."""
    class_names = [sighting.kind for sighting in sightings]
    return {
        str(sighting.kind): (T_base_camera @ sighting.viewpoint.to_pose().inverse()).position
        for sighting in sightings
        if sighting.is_trusted and class_names.count(sighting.kind) == 1
    }
