"""A camera's pose in an object's frame, in the coordinates in which a sighting's errors are nearly independent."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from stitch_ros.geometry.se2 import SE2, SE2Array, wrap_angle


@dataclass(frozen=True, slots=True, eq=False)
class _PolarPose[T: (float, np.ndarray)]:
    """The formulas that one viewpoint and a batch of viewpoints share."""

    log_range: T  # The logarithm of the horizontal distance in metres.
    bearing: T  # The direction of the object's origin in the camera's frame, positive to the left.
    azimuth: T  # The direction of the camera in the object's frame.

    def __iter__(self) -> Iterator[T]:
        return iter((self.log_range, self.bearing, self.azimuth))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(tuple(self), dtype)

    @property
    def range_m(self) -> T:
        """The horizontal distance between the camera and the object's origin."""
        return np.exp(self.log_range)

    def compute_residual(self, other: Viewpoint | ViewpointArray, symmetry: int = 1) -> np.ndarray:
        """Return self - `other`, (..., 3), with the azimuth modulo the order of `symmetry`; order 0 ignores it."""
        azimuth: Any = self.azimuth - other.azimuth
        azimuth = wrap_angle(azimuth, 2 * np.pi / symmetry) if symmetry else 0 * azimuth
        bearing: Any = self.bearing - other.bearing
        return np.array([self.log_range - other.log_range, wrap_angle(bearing), azimuth]).T

    def _to_cartesian(self) -> tuple[T, T, T]:
        range_m = self.range_m
        return (
            range_m * np.cos(self.azimuth),
            range_m * np.sin(self.azimuth),
            wrap_angle(self.azimuth + np.pi - self.bearing),
        )


def _to_polar(T_object_camera: SE2 | SE2Array) -> tuple[Any, Any, Any]:
    azimuth: Any = np.arctan2(T_object_camera.y, T_object_camera.x)
    return np.log(T_object_camera.length + 1e-12), wrap_angle(azimuth + np.pi - T_object_camera.yaw), azimuth


@dataclass(frozen=True, slots=True, eq=False)
class Viewpoint(_PolarPose[float]):
    """One viewpoint. `np.array` of it is (3,)."""

    @staticmethod
    def from_pose(T_object_camera: SE2) -> Viewpoint:
        """Return the viewpoint of the pose `T_object_camera`."""
        return Viewpoint(*_to_polar(T_object_camera))

    def to_pose(self) -> SE2:
        """Return T_object_camera."""
        return SE2(*self._to_cartesian())

    def compute_camera_jacobian(self) -> np.ndarray:
        """Return d(viewpoint) / d(motion of the camera in its own axes), (3, 3)."""
        cos, sin = np.cos(self.bearing) / self.range_m, np.sin(self.bearing) / self.range_m
        return np.array([[-cos, -sin, 0.0], [sin, -cos, -1.0], [sin, -cos, 0.0]])

    def compute_object_jacobian(self) -> np.ndarray:
        """Return d(viewpoint) / d(motion of the object in its own axes), (3, 3)."""
        cos, sin = np.cos(self.azimuth) / self.range_m, np.sin(self.azimuth) / self.range_m
        return np.array([[-cos, -sin, 0.0], [sin, -cos, 0.0], [sin, -cos, -1.0]])


@dataclass(frozen=True, slots=True, eq=False)
class ViewpointArray(_PolarPose[np.ndarray]):
    """A batch of viewpoints. `np.array` of it is (3, ...)."""

    @staticmethod
    def from_pose(T_object_camera: SE2Array) -> ViewpointArray:
        """Return the viewpoints of the poses `T_object_camera`."""
        return ViewpointArray(*_to_polar(T_object_camera))

    def to_pose(self) -> SE2Array:
        """Return T_object_camera."""
        return SE2Array(*self._to_cartesian())
