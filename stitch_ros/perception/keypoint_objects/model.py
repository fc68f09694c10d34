"""The keypoint model of one object class.

The object's frame has its origin at the centre of the base, x towards the front and z up. Lengths are in metres if
the metadata says so, and otherwise in the unit of the training poses.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from pydantic import BaseModel, ConfigDict

from stitch_ros.geometry.se2 import wrap_angle
from stitch_ros.geometry.se3 import invert_transform, normalise_vectors, transform_points
from stitch_ros.geometry.viewpoint import Viewpoint
from stitch_ros.interfaces.keypoints import normalise_descriptors
from stitch_ros.interfaces.sighting import ObjectClass
from stitch_ros.perception.keypoint_objects.features import SIFT_SIZE

PATCH_SIZE, THUMBNAIL_SIZE = 9, 48
BOUNDS_QUANTILE = 0.01

KEYPOINT = np.dtype(
    [
        ("position", np.float32, 3),
        ("rotation", np.float32, (3, 3)),  # R_object_feature in one training view; see `compute_feature_frames`.
        ("size", np.float32),
        ("is_triangulated", bool),  # Otherwise the position is that of a nearby patch, and only fit for voting.
        ("descriptor", np.uint8, SIFT_SIZE),
    ]
)
PATCH = np.dtype(
    [
        ("position", np.float32, 3),
        ("axes", np.float32, (3, 2)),  # The displacements on the surface of one column and of one row.
        ("range_sigma", np.float32),  # Along the ray of its view.
        ("view_index", np.int32),
        ("colour", np.uint8, 3),  # RGB, at its centre.
        ("intensities", np.uint8, (PATCH_SIZE, PATCH_SIZE)),
    ]
)
VIEW = np.dtype([("T_object_optical", float, (4, 4)), ("thumbnail", np.uint8, (THUMBNAIL_SIZE, THUMBNAIL_SIZE, 3))])


class KeypointMetadata(BaseModel):
    """The header of a keypoint model's file."""

    model_config = ConfigDict(allow_inf_nan=False)

    kind: ObjectClass
    is_metric: bool  # Whether lengths are in metres. A robot cannot use the model otherwise.
    source_unit: float = 1.0  # The length of one unit of the training poses.
    # From the object's frame to that of the training poses, after their scaling by `source_unit`.
    T_source_object: list[list[float]] = np.eye(4).tolist()
    pass_count: int = 1
    metrics: dict[str, float] = {}  # Errors on views that took no part in the model.


@dataclass(frozen=True, eq=False)
class KeypointModel:
    """KEYPOINT, PATCH and VIEW rows in the object's frame."""

    metadata: KeypointMetadata
    keypoints: np.ndarray
    patches: np.ndarray
    views: np.ndarray

    @property
    def kind(self) -> ObjectClass:
        """The object class, as the stitcher needs it."""
        return self.metadata.kind

    @cached_property
    def points(self) -> np.ndarray:
        """The positions (N, 3) of the patches and the keypoints."""
        return np.vstack([self.patches["position"], self.keypoints["position"]]).astype(float)

    @cached_property
    def bounds(self) -> np.ndarray:
        """The lower and upper corner, (2, 3), of the box that contains all but a few outlying `points`."""
        return np.quantile(self.points, [BOUNDS_QUANTILE, 1 - BOUNDS_QUANTILE], axis=0)

    @cached_property
    def centre(self) -> np.ndarray:
        """The centre of `bounds`."""
        return self.bounds.mean(axis=0)

    @cached_property
    def size(self) -> float:
        """The longest side of `bounds`."""
        return float(np.ptp(self.bounds, axis=0).max())

    @cached_property
    def unit_descriptors(self) -> np.ndarray:
        """The keypoints' descriptors as float32 unit vectors."""
        return normalise_descriptors(self.keypoints["descriptor"])

    @cached_property
    def patch_vectors(self) -> np.ndarray:
        """Each patch's position, the unit ray of its view and its two axes: (4, 3, P), for fast projection."""
        positions, axes = self.patches["position"], self.patches["axes"]
        rays = normalise_vectors(positions - self.views["T_object_optical"][self.patches["view_index"], :3, 3])
        return np.ascontiguousarray([positions.T, rays.T, *axes.T], np.float32)

    @cached_property
    def view_azimuths(self) -> np.ndarray:
        """The direction of each training camera from the origin, in radians."""
        x, y = self.views["T_object_optical"][:, :2, 3].T
        return np.arctan2(y, x)

    def render_image(self, viewpoint: Viewpoint) -> np.ndarray:
        """Return the uint8 RGB thumbnail of the training view whose azimuth is nearest to that of `viewpoint`."""
        return self.views["thumbnail"][np.abs(wrap_angle(self.view_azimuths - viewpoint.azimuth)).argmin()]

    def update_metadata(self, **fields: object) -> KeypointModel:
        """Return a copy whose metadata has the values `fields`."""
        return replace(self, metadata=self.metadata.model_copy(update=fields))

    def change_frame(self, T_new_object: np.ndarray, scale: float = 1.0) -> KeypointModel:
        """Return the model with all lengths times `scale`, and then transformed by `T_new_object`.

        The footprint and the range of `kind` are not updated.
        """
        rotation, keypoints, patches, views = T_new_object[:3, :3], *map(np.copy, self.tables.values())
        for rows in (keypoints, patches):
            rows["position"] = transform_points(T_new_object, scale * rows["position"].astype(float))
        keypoints["rotation"], keypoints["size"] = rotation @ keypoints["rotation"], scale * keypoints["size"]
        patches["axes"], patches["range_sigma"] = scale * rotation @ patches["axes"], scale * patches["range_sigma"]
        T_source_object = np.array(self.metadata.T_source_object)
        T_source_object[:3, 3] *= scale
        views["T_object_optical"][:, :3, 3] *= scale
        views["T_object_optical"] = T_new_object @ views["T_object_optical"]
        return KeypointModel(self.metadata, keypoints, patches, views).update_metadata(
            T_source_object=(T_source_object @ invert_transform(T_new_object)).tolist(),
            source_unit=scale * self.metadata.source_unit,
        )

    def convert_to_source_pose(self, T_optical_object: np.ndarray) -> np.ndarray:
        """Return T_source_optical, in the frame and the unit of the training poses, for `T_optical_object`."""
        T_source_optical = np.array(self.metadata.T_source_object) @ invert_transform(T_optical_object)
        T_source_optical[:3, 3] /= self.metadata.source_unit
        return T_source_optical

    @property
    def tables(self) -> dict[str, np.ndarray]:
        """The three arrays of rows, by attribute name."""
        return {"keypoints": self.keypoints, "patches": self.patches, "views": self.views}
