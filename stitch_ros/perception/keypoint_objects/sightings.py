"""Conversion of an aligned keypoint model to a planar sighting and a segment."""

from collections.abc import Sequence

import cv2
import numpy as np
from pydantic import Field

from stitch_ros.config import Settings
from stitch_ros.geometry.camera import Camera
from stitch_ros.geometry.se2 import SE2
from stitch_ros.geometry.se3 import transform_points
from stitch_ros.geometry.viewpoint import Viewpoint
from stitch_ros.interfaces.sighting import AngularExtent, Sighting, SightingStatus
from stitch_ros.perception.keypoint_objects.model import KeypointModel
from stitch_ros.perception.keypoint_objects.pose_solver import PoseEstimate
from stitch_ros.perception.segment import MARGIN_PX, Segment, convert_to_rgb

HEIGHT_SIGMA_COUNT = 3.0


class SightingConfig(Settings):
    """The covariance and the validation of a keypoint object's sighting."""

    variance_factor: float = Field(16.0, ge=1, description="Inflates the fit's covariance, since patches share errors")
    log_range_sigma: float = Field(0.006, gt=0, description="Added for the error of the model's scale")
    bearing_sigma_rad: float = Field(0.0015, gt=0, description="Added for the error of the camera's calibration")
    azimuth_sigma_rad: float = Field(0.005, gt=0, description="Added for the error of the model's shape")
    mismatch_sigma_rad: float = Field(
        0.05, ge=0, description="Added to the azimuth, times the squared normalised error"
    )
    origin_sigma_m: float = Field(0.003, gt=0, description="Added to the position for the same reason")
    max_log_range_sigma: float = Field(0.04, gt=0, description="A sighting with a less certain range is `uncertain`")
    max_azimuth_sigma_rad: float = Field(0.08, gt=0, description="So is one with a less certain azimuth")
    max_position_sigma_m: float = Field(0.1, gt=0, description="And one whose azimuth sigma times its range is larger")
    floor_tolerance_m: float = Field(0.012, gt=0, description="A base that is further below the floor is a scaled copy")
    floor_tolerance_rad: float = Field(0.003, ge=0, description="Times the range, and added to floor_tolerance_m")


def create_sighting(
    model: KeypointModel,
    estimate: PoseEstimate,
    other_poses: Sequence[np.ndarray],
    camera: Camera,
    error: float,
    config: SightingConfig,
) -> Sighting:
    """Return the sighting of `model` at `estimate` in the optical frame of `camera`, with the normalised `error`.

    The covariance includes the distances to `other_poses`, which are the T_optical_object that fit about equally well.
    One image does not distinguish a small copy from a distant original, except that the original would then be below
    the floor. Such a sighting has no class.
    """
    T_camera_object, z = _convert_to_planar_pose(estimate.T_optical_object, camera)
    viewpoint = Viewpoint.from_pose(T_camera_object.inverse())
    to_camera_axes = np.kron(np.eye(2), camera.mount.R_camera_optical)
    covariance = to_camera_axes @ estimate.covariance @ to_camera_axes.T

    footprint = T_camera_object.apply(np.array(model.kind.footprint))
    bearings = np.arctan2(footprint[:, 1], footprint[:, 0])
    extent = AngularExtent(bearings.min(), bearings.max(), np.linalg.norm(footprint, axis=1).min())
    tolerance_m = config.floor_tolerance_m + config.floor_tolerance_rad * viewpoint.range_m
    if z + camera.mount.height_m < -tolerance_m - HEIGHT_SIGMA_COUNT * np.sqrt(covariance[5, 5]):
        return Sighting(None, verdict=SightingStatus.UNKNOWN, reconstruction_error=error, extent=extent)

    jacobian = viewpoint.compute_object_jacobian() @ T_camera_object.rotation_matrix_3x3().T
    covariance = config.variance_factor * jacobian @ covariance[np.ix_([3, 4, 2], [3, 4, 2])] @ jacobian.T
    covariance += np.diag([config.log_range_sigma, config.bearing_sigma_rad, config.azimuth_sigma_rad]) ** 2
    covariance[2, 2] += (config.mismatch_sigma_rad * error**2) ** 2
    covariance[:2, :2] += np.eye(2) * (config.origin_sigma_m / viewpoint.range_m) ** 2
    for pose in other_poses:
        residual = viewpoint.compute_residual(Viewpoint.from_pose(_convert_to_planar_pose(pose, camera)[0].inverse()))
        covariance += np.outer(residual, residual) / (1 + len(other_poses)) ** 2
    max_azimuth_sigma_rad = min(config.max_azimuth_sigma_rad, config.max_position_sigma_m / viewpoint.range_m)
    is_certain = covariance[0, 0] < config.max_log_range_sigma**2 and covariance[2, 2] < max_azimuth_sigma_rad**2
    status = SightingStatus.TRUSTED if is_certain else SightingStatus.UNCERTAIN
    return Sighting(model.kind.name, viewpoint, covariance, status, reconstruction_error=error, extent=extent)


def _convert_to_planar_pose(T_optical_object: np.ndarray, camera: Camera) -> tuple[SE2, float]:
    """Return T_camera_object, and the height of the object's origin above `camera`."""
    rotation, translation = np.hsplit(camera.mount.R_camera_optical @ T_optical_object[:3], [3])
    x, y, z = translation.ravel().tolist()
    return SE2(x, y, float(np.arctan2(rotation[1, 0] - rotation[0, 1], rotation[0, 0] + rotation[1, 1]))), z


def create_segment(points: np.ndarray, T_optical_object: np.ndarray, image: np.ndarray, camera: Camera) -> Segment:
    """Return the convex hull in `image` of `points` (N, 3), which `camera` sees at `T_optical_object`."""
    x, y, z = camera.mount.R_camera_optical @ transform_points(T_optical_object, points).T
    pixels = camera.project_directions(np.arctan2(y, x), z / np.hypot(x, y))
    hull = cv2.convexHull(np.clip(pixels, 0, [camera.width - 1, camera.height - 1]).round().astype(np.int32))
    left, top, width, height = cv2.boundingRect(hull)
    rows = slice(max(top - MARGIN_PX, 0), min(top + height + MARGIN_PX, camera.height))
    columns = slice(max(left - MARGIN_PX, 0), min(left + width + MARGIN_PX, camera.width))
    rgb = convert_to_rgb(image[rows, columns]).copy()
    mask = cv2.fillConvexPoly(np.zeros(rgb.shape[:2], np.uint8), hull - [columns.start, rows.start], 1)
    return Segment(rgb, mask, (rows, columns))
