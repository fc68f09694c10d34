"""Conversions of keypoints and of map points to and from PointCloud2."""

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured, unstructured_to_structured
from sensor_msgs.msg import PointCloud2
from std_msgs.msg import Header

from stitch_ros.errors import InputError
from stitch_ros.interfaces.keypoints import DESCRIPTOR_SIZE, Keypoints
from stitch_ros.ros.conversions.cloud_layout import PointCloudLayout

MAX_KEYPOINT_COUNT = 10_000
MAX_KEYPOINT_COORDINATE = 100.0

POINTS_LAYOUT = PointCloudLayout("x", "y", "z")
KEYPOINTS_LAYOUT = PointCloudLayout(
    "x", "y", "sigma", "brightness", "on_objects", "descriptor", descriptor=f"({DESCRIPTOR_SIZE},)u1"
)


def points_to_msg(header: Header, points: np.ndarray) -> PointCloud2:
    """Return a cloud of `points` (N, 3), which are in the frame of `header`."""
    return POINTS_LAYOUT.to_msg(header, unstructured_to_structured(points, POINTS_LAYOUT.dtype))


def points_from_msg(message: PointCloud2) -> np.ndarray:
    """Return the points (N, 3) of a `message` from `points_to_msg`. Raise InputError unless they are finite."""
    points = structured_to_unstructured(POINTS_LAYOUT.from_msg(message), float)
    if not np.isfinite(points).all():
        raise InputError("a point has NaN or infinity in one of x y z")
    return points


def keypoints_to_rows(keypoints: Keypoints | None) -> np.ndarray:
    """Return `keypoints` as an array of KEYPOINTS_LAYOUT, which is empty for None.

    The first row is a NaN point, so that an image without keypoints still has a brightness.
    """
    if keypoints is None:
        return np.zeros(0, KEYPOINTS_LAYOUT.dtype)
    rows = np.zeros(len(keypoints) + 1, KEYPOINTS_LAYOUT.dtype)
    rows["x"], rows["y"] = np.vstack([[np.nan, np.nan], keypoints.coordinates]).T
    rows["sigma"][1:], rows["descriptor"][1:] = keypoints.sigmas, keypoints.descriptors
    rows["brightness"], rows["on_objects"] = keypoints.brightness, keypoints.is_on_objects
    return rows


def keypoints_from_rows(rows: np.ndarray) -> Keypoints | None:
    """Invert `keypoints_to_rows`. Raise InputError if any of `rows` is invalid."""
    if not len(rows):
        return None
    if len(rows) > MAX_KEYPOINT_COUNT:
        raise InputError(f"there are {len(rows):,} keypoints, and the limit is {MAX_KEYPOINT_COUNT:,}")
    brightness, is_on_objects, rows = float(rows["brightness"][0]), bool(rows["on_objects"][0]), rows[1:]
    coordinates, sigmas = np.column_stack([rows["x"], rows["y"]]).astype(float), rows["sigma"].astype(float)
    has_valid_points = (np.abs(coordinates) < MAX_KEYPOINT_COORDINATE).all() and ((sigmas > 0) & (sigmas < 1)).all()
    if not (has_valid_points and 0 <= brightness <= 1):
        raise InputError("a keypoint has an invalid x, y, sigma or brightness")
    return Keypoints(coordinates, sigmas, rows["descriptor"].copy(), brightness, is_on_objects)


def keypoints_to_msg(header: Header, keypoints: Keypoints | None) -> PointCloud2:
    """Return the `keypoints` message of the image with `header`. `keypoints` is None if none were extracted."""
    message = KEYPOINTS_LAYOUT.to_msg(header, keypoints_to_rows(keypoints))
    message.is_dense = False
    return message


def keypoints_from_msg(message: PointCloud2) -> Keypoints | None:
    """Invert `keypoints_to_msg`. Raise InputError if `message` is invalid."""
    return keypoints_from_rows(KEYPOINTS_LAYOUT.from_msg(message))
