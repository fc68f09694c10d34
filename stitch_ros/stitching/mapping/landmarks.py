"""The objects in the map. A landmark is one instance of an object class."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from stitch_ros.errors import InputError
from stitch_ros.geometry.se2 import SE2, SE2Array
from stitch_ros.geometry.viewpoint import Viewpoint
from stitch_ros.interfaces.estimate import MappedObject
from stitch_ros.interfaces.sighting import ObjectClass, Sighting

AZIMUTH_SECTOR_COUNT = 24  # Part of the map format.
_MAX_LISTED_LABELS = 30


class ViewBin(NamedTuple):
    """A quantised view of a landmark. Views in one bin have correlated errors, so further ones add no information."""

    azimuth_sector: int
    range_bin: int
    sigma_bin: int
    is_covisible: int  # 1 if another landmark is matched in the same frame.


@dataclass(eq=False)
class Landmark:
    """A mapped object."""

    id: int  # Preserved when the object is moved.
    key: int  # Its variable in the graph. A moved object gets a new one, so that its earlier factors remain valid.
    object_class: ObjectClass
    pose: SE2  # T_map_object.
    covariance: np.ndarray = field(default_factory=lambda: np.zeros((3, 3)))  # The marginal, along the object's axes.
    information: np.ndarray = field(default_factory=lambda: np.eye(3))  # From its own sightings only.
    view_bin_counts: Counter[ViewBin] = field(default_factory=Counter)  # Keyframes in each bin.
    provisional: bool = False  # Either a duplicate instance or a moved object, until the older position is observed.
    is_fixed: bool = False  # The user has declared that it does not move, so it is never removed automatically.

    def predict_viewpoint(self, T_map_camera: SE2) -> Viewpoint:
        """Return the viewpoint that a camera at `T_map_camera` would measure."""
        return Viewpoint.from_pose(self.pose.inverse() @ T_map_camera)

    def compute_footprint(self) -> np.ndarray:
        """Return the vertices (N, 2) of the object's footprint in the map frame."""
        return self.pose.apply(np.array(self.object_class.footprint))


class Match(NamedTuple):
    """A sighting and the landmark that it is associated with."""

    landmark: Landmark
    sighting: Sighting

    def linearise(self, T_map_camera: SE2) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return measurement minus prediction at `T_map_camera`, and the prediction's camera and landmark Jacobians.

        The camera is perturbed along the map's axes, and the landmark along its own. Unmeasured rows are omitted.
        """
        predicted, size = self.landmark.predict_viewpoint(T_map_camera), self.sighting.dimension_count
        residual = self.sighting.viewpoint.compute_residual(predicted, self.sighting.symmetry)
        camera_jacobian = predicted.compute_camera_jacobian() @ T_map_camera.rotation_matrix_3x3().T
        return residual[:size], camera_jacobian[:size], predicted.compute_object_jacobian()[:size]

    @property
    def covariance(self) -> np.ndarray:
        """The sighting's covariance over the coordinates that it measures."""
        size = self.sighting.dimension_count
        return self.sighting.covariance[:size, :size]


def compute_azimuth_sector(azimuth: float) -> int:
    """Return the index of the sector that contains `azimuth`, in radians."""
    return int(azimuth * AZIMUTH_SECTOR_COUNT / (2 * np.pi) % AZIMUTH_SECTOR_COUNT)


class Landmarks:
    """A sequence of landmarks, indexed by key, class and position."""

    def __init__(self, landmarks: Iterable[Landmark] = (), covisibility_edges: Iterable[tuple[int, int]] = ()) -> None:
        self._landmarks = list(landmarks)
        self.covisibility_edges = set(covisibility_edges)  # Pairs of keys observed together or consecutively.
        self.object_classes: dict[str, ObjectClass] = {}  # The encoder's current classes, by name.
        self.vacated_ids: dict[str, int] = {}  # By class name: the id of a removed landmark, for its reappearance.
        self.moved_ids: set[int] = set()  # The objects that have left a mapped pose.
        self.next_id = max((landmark.id + 1 for landmark in self._landmarks), default=0)
        self._rebuild_indices()

    def __len__(self) -> int:
        return len(self._landmarks)

    def __iter__(self) -> Iterator[Landmark]:
        return iter(self._landmarks)

    def __getitem__(self, index: int) -> Landmark:
        return self._landmarks[index]

    @property
    def poses(self) -> SE2Array:
        """A copy of every T_map_object."""
        return SE2Array(*self._poses.T.copy())

    def set_object_classes(self, object_classes: Iterable[ObjectClass]) -> None:
        """Declare the `object_classes` that the encoder recognises."""
        self.object_classes = {object_class.name: object_class for object_class in object_classes}

    def add(self, landmark: Landmark) -> None:
        """Append `landmark`."""
        self._landmarks.append(landmark)
        self._rebuild_indices()

    def remove(self, landmark: Landmark) -> None:
        """Remove `landmark` and its covisibility edges."""
        self._landmarks.remove(landmark)
        self.covisibility_edges = {edge for edge in self.covisibility_edges if landmark.key not in edge}
        self._rebuild_indices()

    def set_pose(self, landmark: Landmark, pose: SE2) -> None:
        """Set `landmark`'s T_map_object to `pose`."""
        landmark.pose = pose
        self._poses[self._index_by_key[landmark.key]] = tuple(pose)

    def set_fixed(self, landmark: Landmark, is_fixed: bool) -> None:
        """Declare whether `landmark` `is_fixed`. Goal images are then assumed to show it at its present pose."""
        landmark.is_fixed = is_fixed
        if is_fixed:
            self.moved_ids.discard(landmark.id)

    def has_moved(self, landmark: Landmark) -> bool:
        """Return whether `landmark` has had another pose in this map."""
        return landmark.id in self.moved_ids

    def allocate_id(self, class_name: str) -> int:
        """Return the id for a new landmark of `class_name`, which is that of a removed one if possible."""
        if class_name in self.vacated_ids:
            return self.vacated_ids.pop(class_name)
        self.next_id += 1
        return self.next_id - 1

    def is_recognisable(self, landmark: Landmark) -> bool:
        """Return whether the encoder has `landmark`'s model. A retrained model does not count: its frame differs."""
        object_class = self.object_classes.get(landmark.object_class.name)
        return object_class is not None and object_class.fingerprint == landmark.object_class.fingerprint

    def select_usable_sightings(self, sightings: Iterable[Sighting]) -> list[Sighting]:
        """Return those `sightings` that are trusted and of a declared class."""
        return [sighting for sighting in sightings if sighting.is_trusted and sighting.kind in self.object_classes]

    def get_retrained_class_names(self) -> list[str]:
        """Return the mapped classes whose model has been retrained or removed since they were mapped."""
        return sorted({landmark.object_class.name for landmark in self if not self.is_recognisable(landmark)})

    def get_mapped_objects(self) -> list[MappedObject]:
        """Return the landmarks in the form that the planner takes."""
        return [
            MappedObject(landmark.pose, landmark.object_class.radius_m, landmark.object_class.range_m)
            for landmark in self
        ]

    def get_by_key(self, key: int) -> Landmark | None:
        """Return the landmark whose graph variable is `key`, or None if it has been removed."""
        return self._landmarks[self._index_by_key[key]] if key in self._index_by_key else None

    def get_by_class(self, class_name: str | None) -> list[Landmark]:
        """Return the recognisable landmarks of `class_name`."""
        return list(filter(self.is_recognisable, self._by_class_name.get(class_name or "", ())))

    def get_same_class_landmarks(self, landmark: Landmark) -> list[Landmark]:
        """Return the other landmarks with `landmark`'s class name, recognisable or not."""
        return [other for other in self._by_class_name[landmark.object_class.name] if other is not landmark]

    def get_label(self, landmark: Landmark) -> str:
        """Return `landmark`'s class name, followed by `#id` if the class has several landmarks."""
        name = landmark.object_class.name
        return name if len(self._by_class_name.get(name, ())) <= 1 else f"{name}#{landmark.id}"

    def find_within_radius(self, pose: SE2, radius_m: float) -> list[Landmark]:
        """Return the landmarks within `radius_m` of `pose`, nearest first."""
        distances_m = np.hypot(self._poses[:, 0] - pose.x, self._poses[:, 1] - pose.y)
        indices = np.flatnonzero(distances_m <= radius_m)
        return [self._landmarks[index] for index in indices[np.argsort(distances_m[indices])]]

    def find(self, label: str) -> Landmark:
        """Return the landmark whose label or id is `label`. Raises InputError if there is none."""
        for landmark in self:
            if label in (self.get_label(landmark), str(landmark.id)):
                return landmark
        labels = ", ".join(map(self.get_label, self._landmarks[:_MAX_LISTED_LABELS]))
        raise InputError(f"no object {label!r} in the map, which contains: {labels or 'nothing'}")

    def _rebuild_indices(self) -> None:
        self._poses = np.array([tuple(landmark.pose) for landmark in self], dtype=float).reshape(-1, 3)
        self._index_by_key = {landmark.key: index for index, landmark in enumerate(self)}
        self._by_class_name: dict[str, list[Landmark]] = {}
        for landmark in self:
            self._by_class_name.setdefault(landmark.object_class.name, []).append(landmark)
