"""Conversions of sightings and landmarks to and from PointCloud2, and of the class list that their `kind` indexes."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from pydantic import TypeAdapter, ValidationError
from sensor_msgs.msg import PointCloud2
from std_msgs.msg import Header, String

from stitch_ros.errors import InputError
from stitch_ros.geometry.representation import from_latent
from stitch_ros.geometry.se2 import SE2
from stitch_ros.geometry.viewpoint import Viewpoint
from stitch_ros.interfaces.estimate import MappedObject
from stitch_ros.interfaces.sighting import AngularExtent, ObjectClass, Sighting, SightingStatus
from stitch_ros.ros.conversions.cloud_layout import PointCloudLayout
from stitch_ros.stitching.mapping.landmarks import Landmark

MAX_SYMMETRY_ORDER = 360
_UPPER_TRIANGLE = np.triu_indices(3)
_Z_FIELDS = [f"z{index}" for index in range(5)]
_COVARIANCE_FIELDS = [f"cov{row}{column}" for row, column in zip(*_UPPER_TRIANGLE)]
_EXTENT_FIELDS = ["right", "left", "floor_range_m"]
_SIZE_FIELDS = ["radius_m", "near_m", "far_m"]
_FORMATS = dict.fromkeys(("id", "kind", "verdict", "symmetry", "provisional"), "<i4")
_OBJECT_CLASS_LIST = TypeAdapter(list[ObjectClass])


LATENTS_LAYOUT = PointCloudLayout(
    "x", "y", "z", "kind", *_Z_FIELDS, "error", "verdict", *_COVARIANCE_FIELDS, "symmetry", *_EXTENT_FIELDS, **_FORMATS
)
OBJECTS_LAYOUT = PointCloudLayout(
    "x",
    "y",
    "z",
    "yaw",
    "id",
    "kind",
    *_Z_FIELDS,
    *_COVARIANCE_FIELDS,
    "symmetry",
    "provisional",
    *_SIZE_FIELDS,
    **_FORMATS,
)


def object_classes_to_msg(object_classes: Sequence[ObjectClass]) -> String:
    """Return `object_classes` as the JSON list of the `kinds` topic."""
    return String(data=_OBJECT_CLASS_LIST.dump_json(list(object_classes)).decode())


def object_classes_from_msg(message: String) -> list[ObjectClass]:
    """Return the object classes in the JSON list of `message`. Raise InputError if any of them is invalid."""
    try:
        object_classes = _OBJECT_CLASS_LIST.validate_json(message.data)
    except ValidationError as error:
        first_error = error.errors()[0]
        raise InputError(
            f"invalid list of object classes at {list(first_error['loc'])}: {first_error['msg']}"
        ) from None
    for object_class in object_classes:
        min_range_m, max_range_m = object_class.range_m
        has_footprint = len(object_class.footprint) >= 3 and 0 < object_class.radius_m < np.inf
        has_range = 0 <= min_range_m <= max_range_m < np.inf
        if not (has_footprint and has_range and 0 <= object_class.symmetry <= MAX_SYMMETRY_ORDER):
            raise InputError(f"object class {object_class.name!r} has an invalid footprint, range_m or symmetry")
    if len({object_class.name for object_class in object_classes}) < len(object_classes):
        raise InputError("the list of object classes contains a name twice")
    return object_classes


def sightings_to_msg(
    header: Header, sightings: Sequence[Sighting], class_indices: Mapping[str, int], T_base_camera: SE2
) -> PointCloud2:
    """Return `sightings` as a cloud with `header`. `class_indices` maps a class name to its index in `kinds`.

    `T_base_camera` transforms each point to the base frame. A point is the origin of the object, or the ground contact
    of an unclassified segment.
    """
    rows = []
    for sighting in sightings:
        if sighting.kind:
            point = T_base_camera @ sighting.viewpoint.to_pose().inverse()
        else:
            point = T_base_camera @ sighting.extent.compute_ground_contact()
        class_index = class_indices.get(sighting.kind or "", -1)
        quality = sighting.reconstruction_error, sighting.verdict, *sighting.covariance[_UPPER_TRIANGLE]
        rows.append((point.x, point.y, 0.0, class_index, *sighting.z, *quality, sighting.symmetry, *sighting.extent))
    return LATENTS_LAYOUT.to_msg(header, rows)


def sightings_from_msg(message: PointCloud2, class_names: Sequence[str]) -> list[Sighting]:
    """Return the sightings of `message`, whose `kind` indexes `class_names`. Raise InputError if any is invalid."""
    return [_sighting_from_point(point, class_names) for point in LATENTS_LAYOUT.from_msg(message)]


def _sighting_from_point(point: np.void, class_names: Sequence[str]) -> Sighting:
    z, covariance = np.array(point[_Z_FIELDS].item()), np.zeros((3, 3))
    covariance[_UPPER_TRIANGLE] = covariance.T[_UPPER_TRIANGLE] = point[_COVARIANCE_FIELDS].item()
    extent = AngularExtent(*point[_EXTENT_FIELDS].item())
    class_index, verdict, symmetry, reconstruction_error = point[["kind", "verdict", "symmetry", "error"]].item()
    if not np.isfinite([*z, *covariance.flat]).all() or np.linalg.eigvalsh(covariance)[0] <= 0:
        raise InputError("a point has a non-finite z or a covariance that is not positive definite")
    if not (-2 * np.pi <= extent.right <= extent.left <= 2 * np.pi and extent.floor_range_m >= 0):
        raise InputError(f"a point has the invalid extent {tuple(extent)}")
    if verdict not in SightingStatus or not 0 <= symmetry <= MAX_SYMMETRY_ORDER:
        raise InputError(f"a point has an invalid verdict ({verdict}) or symmetry ({symmetry})")
    class_name = class_names[class_index] if 0 <= class_index < len(class_names) else None
    # The class list is out of date while an encoder restarts with other models; the segment is still an obstacle.
    is_class_missing = class_name is None and verdict == SightingStatus.TRUSTED
    status = SightingStatus.UNKNOWN if is_class_missing else SightingStatus(verdict)
    viewpoint = Viewpoint.from_pose(from_latent(z))
    return Sighting(class_name, viewpoint, covariance, status, symmetry, reconstruction_error, extent)


def landmarks_to_msg(
    header: Header, landmarks: Iterable[Landmark], predicted_z: Iterable[np.ndarray], class_indices: Mapping[str, int]
) -> PointCloud2:
    """Return `landmarks` as a cloud in the map frame of `header`, each with its `predicted_z` (5,).

    `class_indices` maps a class name to its index in `kinds`.
    """
    rows = []
    for landmark, z in zip(landmarks, predicted_z):
        object_class, pose, rotation = landmark.object_class, landmark.pose, landmark.pose.rotation_matrix_3x3()
        identity = landmark.id, class_indices.get(object_class.name, -1)
        covariance = (rotation @ landmark.covariance @ rotation.T)[_UPPER_TRIANGLE]
        properties = object_class.symmetry, landmark.provisional, object_class.radius_m, *object_class.range_m
        rows.append((pose.x, pose.y, 0.0, pose.yaw, *identity, *z, *covariance, *properties))
    return OBJECTS_LAYOUT.to_msg(header, rows)


def mapped_objects_from_msg(message: PointCloud2) -> list[MappedObject]:
    """Return the pose, radius and viewing range of each landmark in the `objects` cloud `message`."""
    rows = _read_landmark_fields(message, ["x", "y", "yaw", *_SIZE_FIELDS])
    if not all(radius_m >= 0 and 0 <= near_m <= far_m for *_, radius_m, near_m, far_m in rows):
        raise InputError("a point has a negative radius_m or an invalid viewing range")
    return [MappedObject(SE2(x, y, yaw), radius_m, (near_m, far_m)) for x, y, yaw, radius_m, near_m, far_m in rows]


def landmark_poses_from_msg(
    message: PointCloud2, object_classes: Sequence[ObjectClass]
) -> dict[int, tuple[ObjectClass, SE2]]:
    """Return by id the class and T_map_object of each landmark in `message` whose `kind` indexes `object_classes`."""
    return {
        landmark_id: (object_classes[class_index], SE2(*pose))
        for landmark_id, class_index, *pose in _read_landmark_fields(message, ["id", "kind", "x", "y", "yaw"])
        if 0 <= class_index < len(object_classes)
    }


def predicted_viewpoints_from_msg(message: PointCloud2, class_names: Sequence[str]) -> list[tuple[str, Viewpoint]]:
    """Return the class and predicted viewpoint of each landmark in `message` whose `kind` indexes `class_names`."""
    return [
        (class_names[class_index], Viewpoint.from_pose(from_latent(np.array(z))))
        for class_index, *z in _read_landmark_fields(message, ["kind", *_Z_FIELDS])
        if 0 <= class_index < len(class_names)
    ]


def _read_landmark_fields(message: PointCloud2, field_names: list[str]) -> list[tuple]:
    rows = OBJECTS_LAYOUT.from_msg(message)[field_names].tolist()
    if not np.isfinite(rows).all():
        raise InputError(f"a point has NaN or infinity in one of {' '.join(field_names)}")
    return rows
