"""The submaps and the calibration as tensors of the map file. Their names and columns are part of the format."""

import numpy as np

from stitch_ros.geometry.camera import Camera, Mount
from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.keypoints import DESCRIPTOR_SIZE
from stitch_ros.io.tensor_file import Tensors
from stitch_ros.stitching.submaps.calibration import Calibration, Parameter
from stitch_ros.stitching.submaps.store import MAX_POINT_COUNT, MAX_SUBMAP_COUNT, POINT, VIEW, SubmapStore

MIN_SAVED_OBSERVATION_COUNT = 3
MAX_VIEW_COUNT = 4 * MAX_POINT_COUNT
_MAX_DISTORTION_COUNT, _MAX_PIXEL_COUNT, _MAX_CORRECTION = 14, 4096**2, 10.0
_CALIBRATION_SIZES = (4, 9, _MAX_DISTORTION_COUNT, 16, len(Parameter), len(Parameter) ** 2)
_CALIBRATION_WIDTH = sum(_CALIBRATION_SIZES)
_LOWER = np.tril_indices(3)

# By tensor name: what a row is, the largest number of rows, and the shape of a row.
SUBMAP_TABLES: dict[str, tuple[str, int, tuple[int, ...]]] = {
    "submap_poses": ("submaps", MAX_SUBMAP_COUNT, (3,)),
    "submap_keyframes": ("keyframes of submaps", 100 * MAX_SUBMAP_COUNT, (4,)),  # Submap, T_submap_camera.
    # Submap, observation count, origin (3), azimuth, slope, inverse range, Cholesky factor of their covariance (6).
    "points": ("points", MAX_POINT_COUNT + 10_000, (14,)),
    "views": ("views of points", MAX_VIEW_COUNT, (5,)),  # Submap, point, azimuth, camera position (2).
    "descriptors": ("views of points", MAX_VIEW_COUNT, (DESCRIPTOR_SIZE,)),
    # The nominal camera's width, height, whether it is a fisheye, and its number of distortion coefficients; its K,
    # those coefficients and T_base_optical; the calibration's values and their covariance.
    "calibration": ("calibrations", 1, (_CALIBRATION_WIDTH,)),
}


def serialise_submaps(store: SubmapStore, submap_count: int, calibration: Calibration | None) -> Tensors:
    """Return the tensors of the first `submap_count` submaps of `store`, and of `calibration`.

    Temporary views and points with few observations are left out. A float32 holds every index exactly, within the
    limits above.
    """
    submaps = store.submaps[:submap_count]
    view_arrays, is_saved = store.select_lasting_views(MIN_SAVED_OBSERVATION_COUNT)
    view_arrays, points, new_ids = view_arrays[:submap_count], store.points.compress(is_saved), np.cumsum(is_saved) - 1
    views = np.concatenate([np.zeros(0, np.uint8), *(array.view(np.uint8) for array in view_arrays)]).view(VIEW)
    view_submaps = np.arange(len(submaps)).repeat([len(array) for array in view_arrays])
    roots = np.linalg.cholesky(points["covariance"] + 1e-12 * np.eye(3))[:, *_LOWER]
    point_columns = [points["submap"], points["observation_count"], points["origin"], points["mean"], roots]
    view_columns = [view_submaps, new_ids[views["point"]], views["azimuth"], views["position"]]
    keyframes = [(submap.index, *pose) for submap in submaps for pose in submap.keyframe_poses]
    calibrations = []
    if calibration:
        camera = calibration.nominal_camera
        integers = camera.width, camera.height, camera.fisheye, len(camera.distortion)
        distortion = np.pad(camera.distortion, (0, _MAX_DISTORTION_COUNT - len(camera.distortion)))
        parts = integers, camera.K, distortion, camera.mount.to_transform(), calibration.values
        calibrations = [np.concatenate([*parts, calibration.covariance], axis=None)]
    return {
        "submap_poses": np.array([tuple(submap.pose) for submap in submaps]).reshape(-1, 3),
        "submap_keyframes": np.array(keyframes, np.float32).reshape(-1, 4),
        "points": np.column_stack(point_columns).astype(np.float32),
        "views": np.column_stack(view_columns).astype(np.float32),
        "descriptors": views["descriptor"],
        "calibration": np.reshape(calibrations, (-1, _CALIBRATION_WIDTH)),
    }


def deserialise_submaps(tensors: Tensors) -> SubmapStore:
    """Return the submaps in `tensors`, with every point fixed. Raises ValueError if an index is out of range."""
    store, point_rows, view_rows = SubmapStore(), tensors["points"], tensors["views"]
    submap_count, keyframe_rows = len(tensors["submap_poses"]), tensors["submap_keyframes"]
    for indices, count in (
        (point_rows[:, 0], submap_count),
        (view_rows[:, 0], submap_count),
        (view_rows[:, 1], len(point_rows)),
    ):
        if ((indices < 0) | (indices >= count)).any():
            raise ValueError("a point or a view refers to no submap or point")
    if not np.array_equal(np.unique(keyframe_rows[:, 0]), np.arange(submap_count)):
        raise ValueError("submaps and their keyframes do not match")
    points, roots = np.zeros(len(point_rows), POINT), np.zeros((len(point_rows), 3, 3))
    points["submap"], points["observation_count"] = point_rows[:, 0], point_rows[:, 1].clip(1, 1e6)
    points["origin"], points["mean"], roots[:, *_LOWER] = np.split(point_rows[:, 2:], [3, 6], axis=1)
    points["covariance"] = roots @ roots.mT
    store.points = points

    order, views = np.argsort(view_rows[:, 0], kind="stable"), np.zeros(len(view_rows), VIEW)
    views["point"], views["azimuth"], views["position"] = view_rows[order, 1], view_rows[order, 2], view_rows[order, 3:]
    views["descriptor"] = tensors["descriptors"][order]
    view_arrays = np.split(views, np.searchsorted(view_rows[order, 0], np.arange(1, submap_count)))
    for pose, submap_views in zip(tensors["submap_poses"].tolist(), view_arrays):
        store.add_submap(SE2(*pose)).views = submap_views
    for index, *pose in keyframe_rows.tolist():
        store.submaps[int(index)].keyframe_poses.append(SE2(*pose))
    store.fix_points(min_observation_count=1)
    store.update_has_geometry()
    if len(points):
        store.update_scale_sigma(points["origin"][0, 2])
    return store


def deserialise_calibration(tensors: Tensors) -> Calibration | None:
    """Return the calibration in `tensors`, if there is one. Raises ValueError if it is not usable."""
    if not len(tensors["calibration"]):
        return None
    parts = np.split(tensors["calibration"][0], np.cumsum(_CALIBRATION_SIZES[:-1]))
    integers, K, distortion, T_base_optical, values, covariance = parts
    width, height, fisheye, distortion_count = integers.astype(int).tolist()
    covariance = covariance.reshape(len(Parameter), -1)
    is_valid = min(width, height, K[0], K[4], T_base_optical[11]) > 0 and width * height <= _MAX_PIXEL_COUNT
    is_valid &= distortion_count in ((4,) if fisheye else (4, 5, 8, 12, 14))
    if not (is_valid and (np.linalg.eigvalsh(covariance) > 0).all() and (np.abs(values) < _MAX_CORRECTION).all()):
        raise ValueError("its calibration is invalid")
    mount = Mount.from_transform(T_base_optical.reshape(4, 4))
    camera = Camera(width, height, K.reshape(3, 3), mount, distortion[:distortion_count], bool(fisheye))
    return Calibration(camera, values, covariance)
