"""A goal that the stitcher resolves to a pose, as the encoder or a client passes it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.keypoints import Keypoints
from stitch_ros.interfaces.sighting import Sighting

MIRRORED_REFUSAL = "the goal image is mirrored: send it unedited"


class StoredPose(NamedTuple):
    """Where the robot was localised when it took a snapshot."""

    map_id: str
    pose: SE2  # T_map_base.


@dataclass(frozen=True, eq=False)
class GoalRequest:
    """An encoded goal image, or the `name` of a place or a mapped object."""

    sightings: Sequence[Sighting] = ()
    keypoints: Keypoints | None = None
    has_intrinsics: bool = True  # False if the live camera's were assumed, which the stitcher must then verify.
    refusal: str = ""  # Why the image could not be encoded.
    stored_pose: StoredPose | None = None
    name: str = ""
    name_type: Literal["place", "object"] = "place"  # An object's `name` may also be its id.
    model_warning: str = ""  # Why no object model could be applied to the image, as to a greyscale image.
