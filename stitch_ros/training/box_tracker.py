"""Tracking of the training object's bounding box, from odometry and the object's ground contact."""

import numpy as np
from pydantic import Field

from stitch_ros.config import Settings
from stitch_ros.errors import InputError
from stitch_ros.geometry.camera import Camera
from stitch_ros.geometry.se2 import SE2, wrap_angle
from stitch_ros.perception.pixel_geometry import get_pixel_geometry
from stitch_ros.perception.segment import Segment

type BoundingBox = tuple[float, float, float, float]  # Left, top, right and bottom, in pixels.

CONTACT_OFFSET_IN_RADII = 0.7  # From the nearest ground contact to the object's centre.


class BoxTrackerConfig(Settings):
    """The gates and the filter gains of the tracker."""

    min_iou: float = Field(0.35, ge=0, le=1, description="Minimum IoU of a segment's box and the predicted box")
    min_range_in_radii: float = Field(1.2, gt=1, description="No box is predicted at a shorter range")
    min_radius_ratio: float = Field(
        0.8, gt=0, le=1, description="Limits shrinking per frame, so that one partial mask does not lose the object"
    )
    position_gain: float = Field(0.3, gt=0, le=1, description="The weight of each measured position")
    height_gain: float = Field(0.05, gt=0, le=1, description="The weight of each measured height")


def compute_bounding_box(segment: Segment) -> BoundingBox:
    """Return the tight bounding box of the mask of `segment`."""
    x, y, width, height = segment.compute_bounding_rect()
    return x, y, x + width, y + height


def compute_iou(a: BoundingBox, b: BoundingBox) -> float:
    """Return the intersection over union of the boxes `a` and `b`."""
    intersection = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
    return float(intersection / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - intersection))


class BoxTracker:
    """Models the object as an upright cylinder, initialised from `segment` of `camera` at `T_odom_camera`."""

    def __init__(self, camera: Camera, segment: Segment, T_odom_camera: SE2, config: BoxTrackerConfig) -> None:
        self._camera, self._config = camera, config
        if not (cylinder := self._measure_cylinder(segment, T_odom_camera)):
            raise InputError("the first frame must show the whole object, standing on the floor")
        self._p_odom, self._radius_m, self._height_m = cylinder

    def compute_range_m(self, T_odom_camera: SE2) -> float:
        """Return the distance from `T_odom_camera` to the cylinder's axis."""
        return float(np.linalg.norm(self._p_odom - T_odom_camera.position))

    def predict_box(self, T_odom_camera: SE2) -> BoundingBox | None:
        """Return the object's box at `T_odom_camera`; None if it is too near, or its centre is out of view."""
        x, y = T_odom_camera.inverse().apply(self._p_odom)
        range_m, bearing, camera = np.hypot(x, y), np.arctan2(y, x), self._camera
        if range_m < self._config.min_range_in_radii * self._radius_m or abs(bearing) > camera.half_fov:
            return None
        angular_radius = np.arcsin(self._radius_m / range_m)
        bottom_slope = -camera.mount.height_m / (range_m - CONTACT_OFFSET_IN_RADII * self._radius_m)
        top_slope = (self._height_m - camera.mount.height_m) / range_m
        left, top, right, bottom = camera.project_directions(
            bearing + angular_radius * np.array([1, 0, -1, 0]),
            np.array([bottom_slope / 2, top_slope, bottom_slope / 2, bottom_slope]),
        )
        return left[0], top[1], right[0], bottom[1]

    def update(self, segment: Segment, T_odom_camera: SE2, predicted_box: BoundingBox) -> bool:
        """If `segment` is a complete view that matches `predicted_box`, update the cylinder and return True."""
        config = self._config
        if compute_iou(compute_bounding_box(segment), predicted_box) < config.min_iou:
            return False
        if not (cylinder := self._measure_cylinder(segment, T_odom_camera)):
            return False
        p_odom, radius_m, height_m = cylinder
        self._radius_m = max(radius_m, config.min_radius_ratio * self._radius_m)
        self._p_odom = self._p_odom + config.position_gain * (p_odom - self._p_odom)
        self._height_m += config.height_gain * (height_m - self._height_m)
        return True

    def _measure_cylinder(self, segment: Segment, T_odom_camera: SE2) -> tuple[np.ndarray, float, float] | None:
        """Return the position, radius and height; None if `segment` is truncated or does not reach the floor."""
        extent = segment.compute_extent(self._camera)
        if segment.is_truncated(self._camera) or not np.isfinite(extent.floor_range_m):
            return None
        radius_over_range = np.sin(wrap_angle(extent.left - extent.right) / 2)
        range_m = extent.floor_range_m / (1 - CONTACT_OFFSET_IN_RADII * radius_over_range)
        top_slope = get_pixel_geometry(self._camera, segment.box).directions[segment.mask > 0, 1].max()
        p_odom = (T_odom_camera @ extent.compute_ground_contact(range_m - extent.floor_range_m)).position
        return p_odom, range_m * radius_over_range, self._camera.mount.height_m + range_m * top_slope
