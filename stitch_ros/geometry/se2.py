"""Planar rigid transforms. `T_a_b` takes coordinates in frame b to frame a."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Self, overload

import numpy as np
from numpy.typing import DTypeLike


def wrap_angle[T: (float, np.ndarray)](angle: T, period: float = 2 * math.pi) -> T:
    """Return the equivalent of `angle` in [-period / 2, period / 2)."""
    return (angle + period / 2) % period - period / 2


def rotation_matrix(angle: float | np.ndarray) -> np.ndarray:
    """Return the rotation matrix (2, 2, ...) of `angle` (...), in radians."""
    cos, sin = np.cos(angle), np.sin(angle)
    return np.array([[cos, -sin], [sin, cos]])


def yaw_to_quaternion_xyzw(yaw: float) -> tuple[float, float, float, float]:
    """Return the unit quaternion of a rotation by `yaw` radians about z."""
    return 0.0, 0.0, math.sin(yaw / 2), math.cos(yaw / 2)


@dataclass(frozen=True, slots=True, eq=False)
class _PlanarTransform[T: (float, np.ndarray)]:
    """The formulas that one pose and a batch of poses share."""

    _math: ClassVar[Any]  # The module that supplies cos, sin and hypot for T.
    x: T
    y: T
    yaw: T

    def __iter__(self) -> Iterator[T]:
        return iter((self.x, self.y, self.yaw))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array((self.x, self.y, self.yaw), dtype)

    def _compose(self, other: _PlanarTransform[Any]) -> tuple[Any, Any, Any]:
        cos, sin = self._math.cos(self.yaw), self._math.sin(self.yaw)
        x, y = self.x + cos * other.x - sin * other.y, self.y + sin * other.x + cos * other.y
        return x, y, wrap_angle(self.yaw + other.yaw)

    def inverse(self) -> Self:
        """Return T_b_a of T_a_b."""
        cos, sin = self._math.cos(self.yaw), self._math.sin(self.yaw)
        return type(self)(-cos * self.x - sin * self.y, sin * self.x - cos * self.y, wrap_angle(-self.yaw))

    def distance_to(self, other: SE2 | Self) -> T:
        """Return the distance in metres between this position and that of `other`."""
        return self._math.hypot(self.x - other.x, self.y - other.y)

    @property
    def position(self) -> np.ndarray:
        """The translation, (..., 2)."""
        return np.array([self.x, self.y]).T

    @property
    def length(self) -> T:
        """The norm of the translation, in metres."""
        return self._math.hypot(self.x, self.y)

    @property
    def travel_distance(self) -> T:
        """Metres plus radians: the size of a motion, by which keyframe spacing and odometry noise are measured."""
        return self.length + abs(self.yaw)


@dataclass(frozen=True, slots=True)
class SE2(_PlanarTransform[float]):
    """One pose: `x` and `y` in metres, `yaw` in radians."""

    _math: ClassVar[Any] = math
    x: float = 0.0
    y: float = 0.0
    yaw: float = 0.0

    @overload
    def __matmul__(self, other: SE2) -> SE2: ...

    @overload
    def __matmul__(self, other: SE2Array) -> SE2Array: ...

    def __matmul__(self, other: SE2 | SE2Array) -> SE2 | SE2Array:
        return type(other)(*self._compose(other))

    def is_near(self, other: SE2, max_distance_m: float, max_yaw_rad: float) -> bool:
        """Return whether `other` differs from this pose by less than `max_distance_m` and `max_yaw_rad`."""
        return bool(self.distance_to(other) < max_distance_m and abs(wrap_angle(self.yaw - other.yaw)) < max_yaw_rad)

    def apply(self, points: np.ndarray) -> np.ndarray:
        """Transform `points` (..., 2)."""
        return points @ rotation_matrix(self.yaw).T + self.position

    def adjoint(self) -> np.ndarray:
        """Return A (3, 3) with T @ SE2(*d) = SE2(*(A @ d)) @ T for a small motion d."""
        cos, sin = math.cos(self.yaw), math.sin(self.yaw)
        return np.array([[cos, -sin, self.y], [sin, cos, -self.x], [0.0, 0.0, 1.0]])

    def rotation_matrix_3x3(self) -> np.ndarray:
        """Return the (3, 3) rotation that takes a small motion from this pose's own axes to its parent's."""
        return SE2(yaw=self.yaw).adjoint()


@dataclass(frozen=True, slots=True, eq=False)
class SE2Array(_PlanarTransform[np.ndarray]):
    """A batch of poses. `x`, `y` and `yaw` have one shape, and `np.array` of it is (3, ...)."""

    _math: ClassVar[Any] = np

    @staticmethod
    def stack(poses: Iterable[SE2] | np.ndarray) -> SE2Array:
        """Return the batch of `poses`, which may also be rows (N, 3) of x, y and yaw."""
        rows = poses if isinstance(poses, np.ndarray) else [tuple(pose) for pose in poses]
        return SE2Array(*np.array(rows, dtype=float).reshape(-1, 3).T)

    def __matmul__(self, other: SE2 | SE2Array) -> SE2Array:
        return SE2Array(*self._compose(other))

    def at(self, index: int) -> SE2:
        """Return the pose at `index`."""
        return SE2(float(self.x[index]), float(self.y[index]), float(self.yaw[index]))

    def select(self, indices: slice | np.ndarray) -> SE2Array:
        """Return the poses at `indices`, which is a slice, an index array or a boolean mask."""
        return SE2Array(self.x[indices], self.y[indices], self.yaw[indices])


def fit_rotation(moments: np.ndarray) -> float:
    """Return the angle that rotates `source` (N, 2) nearest to `target`, from `moments` = source.T @ target."""
    return float(np.arctan2(moments[0, 1] - moments[1, 0], np.trace(moments)))


def fit_rigid_transform(source: np.ndarray, target: np.ndarray) -> SE2:
    """Return the pose that takes points `source` (N, 2) nearest to `target`, in least squares."""
    source_centre, target_centre = source.mean(axis=0), target.mean(axis=0)
    yaw = fit_rotation((source - source_centre).T @ (target - target_centre))
    x, y = target_centre - rotation_matrix(yaw) @ source_centre
    return SE2(x, y, yaw)
