"""The named places in a map file. Field and tensor names are part of the format."""

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat

from stitch_ros.errors import InputError
from stitch_ros.geometry.se2 import SE2
from stitch_ros.geometry.viewpoint import Viewpoint
from stitch_ros.interfaces.keypoints import DESCRIPTOR_SIZE, Keypoints
from stitch_ros.interfaces.sighting import Sighting
from stitch_ros.io.tensor_file import Tensors
from stitch_ros.stitching.mapping.occupancy_map import MAX_COORDINATE_M
from stitch_ros.stitching.mapping.places import MAX_PLACE_COUNT, NO_SUBMAP, AnchoredPose, Place, Places

MAX_KEYPOINT_COUNT, MAX_SIGHTING_COUNT = 4000, 250  # Of one place.
_MAX_VALUE = 30.0  # Of a viewpoint or keypoint coordinate.

# By tensor name: what a row is, the largest number of rows, and the shape of a row.
PLACE_TABLES: dict[str, tuple[str, int, tuple[int, ...]]] = {
    "place_keypoints": ("keypoints of places", MAX_PLACE_COUNT * MAX_KEYPOINT_COUNT, (3,)),  # Coordinates (2), sigma.
    "place_descriptors": ("keypoints of places", MAX_PLACE_COUNT * MAX_KEYPOINT_COUNT, (DESCRIPTOR_SIZE,)),
}

type _Triple = tuple[FiniteFloat, FiniteFloat, FiniteFloat]


class SightingEntry(BaseModel):
    """A trusted `Sighting`."""

    class_name: str
    viewpoint: _Triple
    covariance: tuple[_Triple, _Triple, _Triple]
    symmetry: int = Field(ge=0, le=360)


class PlaceEntry(BaseModel):
    """A `Place`. Its keypoints are the next `keypoint_count` rows of PLACE_TABLES."""

    name: str
    submap: int = Field(ge=NO_SUBMAP)
    pose: _Triple
    view_pose: _Triple
    keypoint_count: int = Field(ge=0, le=MAX_KEYPOINT_COUNT)
    sightings: list[SightingEntry] = Field(max_length=MAX_SIGHTING_COUNT, fail_fast=True)


def serialise_places(places: Places) -> tuple[list[PlaceEntry], Tensors]:
    """Return the header entries and the tensors of `places`."""
    entries = [
        PlaceEntry(
            name=name,
            submap=place.pose.submap_index,
            pose=np.array(place.pose.relative_pose).tolist(),
            view_pose=np.array(place.T_place_view).tolist(),
            keypoint_count=len(place.keypoints or ()),
            sightings=[
                SightingEntry(
                    class_name=str(sighting.kind),
                    viewpoint=np.array(sighting.viewpoint).tolist(),
                    covariance=sighting.covariance.tolist(),
                    symmetry=sighting.symmetry,
                )
                for sighting in place.sightings
            ],
        )
        for name, place in places.items()
    ]
    views = [place.keypoints for place in places.values() if place.keypoints]
    rows = [np.column_stack([keypoints.coordinates, keypoints.sigmas]) for keypoints in views]
    return entries, {
        "place_keypoints": np.vstack([np.zeros((0, 3)), *rows]).astype(np.float32),
        "place_descriptors": np.vstack(
            [np.zeros((0, DESCRIPTOR_SIZE), np.uint8), *(item.descriptors for item in views)]
        ),
    }


def deserialise_places(entries: list[PlaceEntry], tensors: Tensors, submap_count: int) -> Places:
    """Return the places of `entries` and `tensors`, in a map of `submap_count` submaps, or raise ValueError."""
    rows, descriptors = tensors["place_keypoints"].astype(float), tensors["place_descriptors"].astype(np.uint8)
    if not len(rows) == len(descriptors) == sum(entry.keypoint_count for entry in entries):
        raise ValueError("places and their keypoints do not match")
    if not ((np.abs(rows) < _MAX_VALUE).all() and (rows[:, 2] > 1e-6).all()):
        raise ValueError("a keypoint of a place is out of range")
    places, start = Places(), 0
    for entry in entries:
        if entry.submap >= submap_count or np.abs([entry.pose, entry.view_pose]).max() > 2 * MAX_COORDINATE_M:
            raise ValueError(f"the place {entry.name!r:.60} has an invalid pose")
        part, start = slice(start, start + entry.keypoint_count), start + entry.keypoint_count
        keypoints = Keypoints(rows[part, :2], rows[part, 2], descriptors[part]) if entry.keypoint_count else None
        pose, sightings = (
            AnchoredPose(entry.submap, SE2(*entry.pose)),
            list(map(_deserialise_sighting, entry.sightings)),
        )
        try:
            places.add(entry.name, Place(pose, sightings, keypoints, SE2(*entry.view_pose)))
        except InputError as error:
            raise ValueError(str(error)) from error
    return places


def _deserialise_sighting(entry: SightingEntry) -> Sighting:
    sighting = Sighting(
        entry.class_name, Viewpoint(*entry.viewpoint), np.array(entry.covariance), symmetry=entry.symmetry
    )
    size = sighting.dimension_count
    if np.abs(entry.viewpoint).max() > _MAX_VALUE or np.linalg.eigvalsh(sighting.covariance[:size, :size]).min() <= 0:
        raise ValueError("a sighting of a place is invalid")
    return sighting
