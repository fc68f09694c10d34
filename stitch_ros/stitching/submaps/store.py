"""The submaps of a map and their points. Everything is stored in its submap's frame, so a submap moves rigidly."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from stitch_ros.geometry.se2 import SE2, SE2Array
from stitch_ros.interfaces.keypoints import DESCRIPTOR_SIZE
from stitch_ros.stitching.submaps.floor_constraint import measure_camera_height
from stitch_ros.stitching.submaps.projection import compute_positions

MAX_POINT_COUNT, MAX_SUBMAP_COUNT = 1_000_000, 5_000
MIN_TRIANGULATED_COUNT = 100
MIN_SCALE_SIGMA, MAX_SCALE_SIGMA = 0.001, 0.02  # The latter is a plausible error in the wheels' radius.
# See projection.py for how a point is parametrised.
POINT = np.dtype(
    [
        ("submap", "i4"),
        ("observation_count", "i4"),  # 0 marks an unused row.
        ("is_fixed", "?"),  # Its observations are no longer kept, so no adjustment moves it within its submap.
        ("origin", "f8", 3),
        ("mean", "f8", 3),
        ("covariance", "f8", (3, 3)),
        ("prior_mean", "f8", 3),  # The prior summarises the observations that have left the sliding window.
        ("prior_information", "f8", (3, 3)),
    ],
    align=True,
)
NO_POINTS = np.zeros(0, POINT)
# One appearance of a point: its descriptor, the direction of the ray to it, and the camera's position.
VIEW = np.dtype(
    [
        ("point", "i4"),
        ("azimuth", "f4"),
        ("position", "f4", 2),
        ("descriptor", "u1", DESCRIPTOR_SIZE),
        ("is_temporary", "?"),  # It improves tracking on this visit, where the stored map suffices to localise.
    ],
    align=True,
)
# Added to a point's covariance when it is fixed: its keyframes' poses were uncertain too.
FIXED_POINT_COVARIANCE = np.diag([1e-3, 1e-3, 2e-3]) ** 2
MIN_GUESSED_SIGMA, UNKNOWN_INVERSE_RANGE_SIGMA = 0.25, 3.0


@dataclass(eq=False)
class Submap:
    """A rigid landmark. Its frame is that of the levelled camera at its first keyframe."""

    index: int  # Also identifies its variable in the factor graph.
    pose: SE2  # T_map_submap.
    views: np.ndarray = field(default_factory=lambda: np.zeros(0, VIEW))  # Taken from its keyframes, of any point.
    keyframe_poses: list[SE2] = field(default_factory=list)  # T_submap_camera.

    def find_nearest_keyframe(self, T_submap_camera: SE2) -> int:
        """Return the index of the keyframe that is nearest to `T_submap_camera`, in metres plus radians."""
        offsets = SE2Array.stack(self.keyframe_poses).inverse() @ T_submap_camera
        return int(offsets.travel_distance.argmin())


class SubmapStore:
    """Submaps, and one table of points that their views index."""

    def __init__(self) -> None:
        self.submaps: list[Submap] = []
        self.points = np.zeros(0, POINT)
        self.has_geometry = False  # Whether enough points are triangulated to localise by.
        self.scale_sigma = MAX_SCALE_SIGMA  # The relative uncertainty of every distance.
        self._poses = np.zeros((0, 3))
        self._extent: tuple[np.ndarray, float] | None = None  # The centre and the squared radius of `_poses`.
        self._unused_ids: list[int] = []

    def __len__(self) -> int:
        return len(self.submaps)

    @property
    def point_count(self) -> int:
        """The number of points in use."""
        return len(self.points) - len(self._unused_ids)

    @property
    def poses(self) -> SE2Array:
        """T_map_submap of every submap."""
        return SE2Array.stack(self._poses)

    def add_submap(self, pose: SE2) -> Submap:
        """Add and return an empty submap at `pose`."""
        self.submaps.append(Submap(len(self.submaps), pose))
        self._poses, self._extent = np.vstack([self._poses, np.array(pose)]), None
        return self.submaps[-1]

    def add_store(self, other: "SubmapStore", T_map_other: SE2) -> None:
        """Add copies of the submaps and points of `other`, whose map's frame is at `T_map_other`."""
        points = other.points.copy()
        points["submap"] += len(self)
        for submap in other.submaps:
            copy = self.add_submap(T_map_other @ submap.pose)
            copy.views, copy.keyframe_poses = submap.views.copy(), list(submap.keyframe_poses)
            copy.views["point"] += len(self.points)
        self.points = np.concatenate([self.points, points])

    def remove_last_submap(self) -> None:
        """Remove the latest submap, which must have no points."""
        self.submaps.pop()
        self._poses = self._poses[:-1]

    def move_submap(self, submap: Submap, pose: SE2) -> None:
        """Place `submap`, with its points and keyframes, at `pose`."""
        submap.pose = pose
        self._poses[submap.index], self._extent = tuple(pose), None

    def find_nearby(self, pose: SE2, radius_m: float) -> list[Submap]:
        """Return the submaps whose origin is within `radius_m` of `pose`, nearest first."""
        distances_m = np.hypot(self._poses[:, 0] - pose.x, self._poses[:, 1] - pose.y)
        indices = np.flatnonzero(distances_m <= radius_m)
        return [self.submaps[index] for index in indices[np.argsort(distances_m[indices])]]

    def allocate_points(self, submap: Submap, count: int) -> np.ndarray:
        """Return the ids of `count` zeroed rows that belong to `submap`."""
        if (missing_count := count - len(self._unused_ids)) > 0:
            old_size = len(self.points)
            self.points = np.concatenate([self.points, np.zeros(max(missing_count, old_size // 4), POINT)])
            self._unused_ids[:0] = range(len(self.points) - 1, old_size - 1, -1)
        ids = np.array([self._unused_ids.pop() for _ in range(count)], int)
        self.points["submap"][ids] = submap.index
        return ids

    def release_points(self, ids: np.ndarray) -> None:
        """Free the rows `ids`, which no view may index any longer."""
        self.points[ids] = np.zeros((), POINT)
        self._unused_ids += ids.tolist()

    def compute_triangulated_positions(self) -> np.ndarray:
        """Return the map positions (N, 3) of the points whose range is known."""
        points = self.read_points(np.flatnonzero(is_triangulated(self.points) & (self.points["observation_count"] > 2)))
        return compute_positions(points["mean"], points["origin"])

    def update_has_geometry(self) -> None:
        """Set `has_geometry` if it has become true."""
        self.has_geometry = self.has_geometry or bool(is_triangulated(self.points).sum() >= MIN_TRIANGULATED_COUNT)

    def update_scale_sigma(self, nominal_height_m: float) -> None:
        """Set `scale_sigma` by how far the camera's height, in the wheels' scale, is from `nominal_height_m`."""
        height_m = measure_camera_height(self.points["mean"], self.points["covariance"], nominal_height_m)
        mismatch = np.inf if height_m is None else abs(height_m / nominal_height_m - 1)
        self.scale_sigma = float(np.clip(mismatch, MIN_SCALE_SIGMA, MAX_SCALE_SIGMA))

    def compute_deformation_covariance(self, pose: SE2, sigma_fraction: float) -> np.ndarray:
        """Return the covariance (3, 3) of `pose` from `scale_sigma`, and from drift of `sigma_fraction` of the radius.

        The radius is the root mean square distance of the submaps from their centre.
        """
        if self._extent is None:
            self._extent = self._poses[:, :2].mean(axis=0), float(self._poses[:, :2].var(axis=0).sum())
        (centre, radius_m2), covariance = self._extent, np.zeros((3, 3))
        offset = self.scale_sigma * (pose.position - centre)
        covariance[:2, :2] = offset[:, None] * offset + sigma_fraction**2 * radius_m2 * np.eye(2)
        return covariance

    def select_lasting_views(self, min_observation_count: int) -> tuple[list[np.ndarray], np.ndarray]:
        """Return each submap's views that outlast this visit, and whether each row of `points` has one.

        Temporary views do not, nor do those of points with under `min_observation_count` observations. A point without
        a range needs only two, because a wrong match cannot have misplaced it.
        """
        counts, has_view = self.points["observation_count"], np.zeros(len(self.points), bool)
        is_reliable = (counts >= min_observation_count) | (_is_range_guessed(self.points["covariance"]) & (counts >= 2))
        view_arrays = [
            submap.views.compress(is_reliable[submap.views["point"]] & ~submap.views["is_temporary"])
            for submap in self.submaps
        ]
        for views in view_arrays:
            has_view[views["point"]] = True
        return view_arrays, has_view

    def fix_points(self, min_observation_count: int) -> None:
        """Remove all but the views and points of `select_lasting_views(min_observation_count)`, and fix those."""
        view_arrays, has_view = self.select_lasting_views(min_observation_count)
        for submap, views in zip(self.submaps, view_arrays, strict=True):
            submap.views = views
        self.release_points(np.flatnonzero((self.points["observation_count"] > 0) & ~has_view))
        ids = np.flatnonzero(has_view & ~self.points["is_fixed"])
        self.points["is_fixed"][ids], self.points["prior_mean"][ids] = True, self.points["mean"][ids]
        covariances = self.points["covariance"][ids] + FIXED_POINT_COVARIANCE
        # Points of unknown range start from one guess, which would bias a solve if each counted as a measurement.
        covariances[_is_range_guessed(covariances), 2, 2] = UNKNOWN_INVERSE_RANGE_SIGMA**2
        self.points["prior_information"][ids] = np.linalg.inv(covariances)

    def read_points(self, ids: np.ndarray) -> np.ndarray:
        """Return a copy of the rows `ids`, in the map's frame."""
        rows = self.points.take(ids)
        return transform_points(rows, SE2Array.stack(self._poses[rows["submap"]]))

    def read_rays(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the planar unit rays, origins and inverse ranges of the points `ids`, in single precision.

        Rays and origins are complex numbers in the map's frame. This is several times as fast as `read_points`.
        """
        x, y, yaws = self._poses.take(self.points["submap"][ids], axis=0).astype(np.float32).T
        azimuths, _, inverse_ranges = self.points["mean"][ids].astype(np.float32).T
        origins, azimuths = self.points["origin"][ids, :2].astype(np.float32).view(np.complex64)[:, 0], azimuths + yaws
        origins = x + 1j * y + origins * (np.cos(yaws) + 1j * np.sin(yaws))
        return np.cos(azimuths) + 1j * np.sin(azimuths), origins, inverse_ranges

    def write_points(self, ids: np.ndarray, rows: np.ndarray) -> None:
        """Store `rows`, which are in the map's frame, as the points `ids`."""
        self.points[ids] = transform_points(rows.copy(), SE2Array.stack(self._poses[rows["submap"]]).inverse())


def is_triangulated(rows: np.ndarray) -> np.ndarray:
    """Return whether each of the POINT `rows` has a range that is known to about a tenth."""
    return (rows["covariance"][:, 2, 2] < np.square(0.1 * rows["mean"][:, 2])) & (rows["mean"][:, 2] > 0)


def _is_range_guessed(covariances: np.ndarray) -> np.ndarray:
    return covariances[:, 2, 2] > MIN_GUESSED_SIGMA**2


def concatenate_views(view_sets: Iterable[tuple[SE2, np.ndarray]]) -> np.ndarray:
    """Return VIEW rows in the map's frame, from pairs of T_map_submap and rows in that submap's frame."""
    poses, arrays = zip((SE2(), np.zeros(0, VIEW)), *view_sets, strict=True)
    # NumPy copies structured rows field by field, which is many times slower than copying their bytes.
    views = np.concatenate([array.view(np.uint8) for array in arrays]).view(VIEW)
    counts, (x, y, yaws) = [len(array) for array in arrays], np.array([tuple(pose) for pose in poses], np.float32).T
    positions = views["position"].view(np.complex64)[:, 0]
    positions[:] = positions * np.exp(1j * yaws).repeat(counts) + (x + 1j * y).repeat(counts)
    views["azimuth"] += yaws.repeat(counts)
    return views


def transform_points(rows: np.ndarray, transforms: SE2Array) -> np.ndarray:
    """Apply one of `transforms` to each of the POINT `rows` in place, and return them."""
    x, y, _ = rows["origin"].T
    rows["origin"][:, :2] = (transforms @ SE2Array(x, y, np.zeros(len(rows)))).position
    rows["mean"][:, 0] += transforms.yaw
    rows["prior_mean"][:, 0] += transforms.yaw
    return rows
