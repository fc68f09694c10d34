"""The camera model.

The *optical* frame is that of ROS: x right, y down, z forward. In the name of a planar pose, *camera* is the levelled
camera frame: its origin is at the lens, x is the horizontal part of the optical axis, y is left and z is up.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import cv2
import numpy as np
import scipy  # Its subpackages take 30 MB, and load on first use.

from stitch_ros.errors import InputError
from stitch_ros.geometry.se2 import SE2

R_LEVEL_OPTICAL = np.array([[0.0, 0.0, 1.0], [-1.0, 0.0, 0.0], [0.0, -1.0, 0.0]])
# Maps optical coordinates to those of the image that np.rot90 returns.
R_ROTATED_OPTICAL = np.array([[0.0, 1.0, 0.0], [-1.0, 0.0, 0.0], [0.0, 0.0, 1.0]])
# OpenCV's default of 5 iterations does not converge for a wide-angle lens.
UNDISTORT_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 50, 0.01)
MAX_ROUND_TRIP_ERROR_PX = 0.5
UNDISTORT_BATCH_SIZE = 2**16  # Bounds the memory of the Jacobian that OpenCV's projection returns.


@dataclass(frozen=True, eq=False)
class Mount:
    """The pose of the camera on the robot. `height_m` is that of the lens above the floor."""

    height_m: float = 0.3
    T_base_camera: SE2 = field(default_factory=SE2)
    R_camera_optical: np.ndarray = field(default_factory=R_LEVEL_OPTICAL.copy)

    @staticmethod
    def from_transform(T_base_optical: np.ndarray) -> Mount:
        """Decompose `T_base_optical` (4, 4), whose base frame is on the floor."""
        x, y, height_m = T_base_optical[:3, 3].tolist()
        T_base_camera = SE2(x, y, math.atan2(T_base_optical[1, 2], T_base_optical[0, 2]))
        return Mount(height_m, T_base_camera, T_base_camera.rotation_matrix_3x3().T @ T_base_optical[:3, :3])

    @staticmethod
    def from_pitch(height_m: float, pitch: float, T_base_camera: SE2, roll: float = 0.0) -> Mount:
        """Return the mount at `height_m` and `T_base_camera` with the angles `pitch` and `roll`, in radians."""
        R_pitch, R_roll = (cv2.Rodrigues(np.array(vector))[0] for vector in ([0.0, pitch, 0.0], [roll, 0.0, 0.0]))
        return Mount(height_m, T_base_camera, R_pitch @ R_roll @ R_LEVEL_OPTICAL)

    @property
    def pitch(self) -> float:
        """The angle of the optical axis below the horizontal, in radians."""
        return math.atan2(-self.R_camera_optical[2, 2], self.R_camera_optical[0, 2])

    @property
    def roll(self) -> float:
        """The rotation about the optical axis in radians, positive clockwise as seen from behind the camera."""
        return math.atan2(-self.R_camera_optical[2, 0], -self.R_camera_optical[2, 1])

    def to_transform(self) -> np.ndarray:
        """Return T_base_optical, (4, 4)."""
        T_base_optical = np.eye(4)
        T_base_optical[:3, :3] = self.T_base_camera.rotation_matrix_3x3() @ self.R_camera_optical
        T_base_optical[:3, 3] = *self.T_base_camera.position, self.height_m
        return T_base_optical

    def is_close(self, other: Mount, tolerance_m: float = 1e-3, tolerance_rad: float = 1e-3) -> bool:
        """Return whether `other` is within `tolerance_m` and `tolerance_rad`, a small angle, of this mount."""
        difference = self.to_transform() - other.to_transform()
        angle = np.linalg.norm(difference[:3, :3]) / math.sqrt(2)
        return bool(np.linalg.norm(difference[:3, 3]) <= tolerance_m and angle <= tolerance_rad)


@dataclass(frozen=True, eq=False)
class Camera:
    """Intrinsics in OpenCV's convention, with plumb-bob, rational or (if `fisheye`) equidistant distortion."""

    width: int
    height: int
    K: np.ndarray
    mount: Mount = field(default_factory=Mount)
    distortion: np.ndarray = field(default_factory=lambda: np.zeros(5))
    fisheye: bool = False

    @staticmethod
    def from_fov(width: int = 320, height: int = 240, vertical_fov_deg: float = 60.0, height_m: float = 0.3) -> Camera:
        """Return a level pinhole camera of `width` x `height` pixels and `vertical_fov_deg`, mounted at `height_m`."""
        focal_px = height / 2 / np.tan(np.radians(vertical_fov_deg) / 2)
        K = np.array([[focal_px, 0, (width - 1) / 2], [0, focal_px, (height - 1) / 2], [0, 0, 1]])
        return Camera(width, height, K, Mount(height_m))

    def check_image_size(self, image: np.ndarray) -> None:
        """Raise InputError unless `image` has this camera's width and height."""
        if image.shape[:2] != (self.height, self.width):
            raise InputError(
                f"the image is {image.shape[1]}x{image.shape[0]} and the camera info is for "
                f"{self.width}x{self.height}: calibrate the camera at the resolution in use"
            )

    @property
    def quarter_turn_count(self) -> int:
        """The number of anticlockwise quarter turns, 0 to 3, that make this camera's image upright."""
        return round(-self.mount.roll / (math.pi / 2)) % 4

    @cached_property
    def upright(self) -> Camera:
        """The camera of the images that `make_upright` returns. Its roll is at most 45 degrees."""
        camera = self
        for _ in range(self.quarter_turn_count):
            camera = camera._rotate_quarter_turn()
        return camera

    def make_upright(self, image: np.ndarray, mask: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None, Camera]:
        """Return `image`, its instance `mask` and this camera, rotated by quarter turns so that the floor is below."""
        self.check_image_size(image)
        if mask is not None and mask.shape != image.shape[:2]:
            raise InputError(
                f"the image is {self.width}x{self.height} and the mask {mask.shape[1]}x{mask.shape[0]}: "
                "their sizes must be equal"
            )
        if turn_count := self.quarter_turn_count:
            image = np.ascontiguousarray(np.rot90(image, turn_count))
            mask = None if mask is None else np.ascontiguousarray(np.rot90(mask, turn_count))
        return image, mask, self.upright

    def unproject_pixels(self, pixels: np.ndarray) -> np.ndarray:
        """Return the bearing and slope (rise over horizontal distance), (..., 2), of `pixels` (..., 2) as x and y.

        A yaw of the levelled camera adds one angle to every bearing and changes no slope. The result is NaN where
        undistorting and distorting do not return the pixel: near a pole of the rational model, where a polynomial
        model is not monotonic, and beyond 90 degrees from a fisheye's axis.
        """
        flat_pixels = np.asarray(pixels, float).reshape(-1, 2)
        directions = np.empty_like(flat_pixels)
        for start in range(0, len(flat_pixels), UNDISTORT_BATCH_SIZE):
            batch = slice(start, start + UNDISTORT_BATCH_SIZE)
            directions[batch] = self._unproject_batch(flat_pixels[batch])
        return directions.reshape(np.shape(pixels))

    @cached_property
    def pixel_directions(self) -> np.ndarray:
        """`unproject_pixels` of every pixel, (height, width, 2), with NaN replaced from the nearest valid pixel."""
        directions = self.unproject_pixels(np.dstack(np.meshgrid(np.arange(self.width), np.arange(self.height))))
        is_invalid = np.isnan(directions[..., 0])
        if is_invalid.all():
            raise InputError(f"the distortion {self.distortion.tolist()} is not invertible: calibrate the camera")
        if not is_invalid.any():
            return directions
        rows, columns = scipy.ndimage.distance_transform_edt(is_invalid, return_distances=False, return_indices=True)
        return directions[rows, columns]

    @cached_property
    def half_fov(self) -> float:
        """The largest bearing, in radians, that is inside the upright image on both sides."""
        camera = self.upright
        centre_row = np.column_stack([np.arange(camera.width), np.full(camera.width, camera.height // 2)])
        bearings = camera.unproject_pixels(centre_row)[:, 0]
        valid_bearings = bearings[np.isfinite(bearings)]
        return float(np.abs(valid_bearings[[0, -1]]).min()) if len(valid_bearings) else 0.0

    def project_directions(self, bearings: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """Return the pixels (N, 2) of the directions with `bearings` (N,) and `slopes` (N,)."""
        rays_camera = np.column_stack([np.cos(bearings), np.sin(bearings), slopes])
        return self._project_rays(rays_camera @ self.mount.R_camera_optical)

    def compute_pixel_map(self, bearing: float, K_virtual: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """Return the cv2.remap map (height, width, 2) from this camera's image to that of a virtual camera.

        The virtual camera is a level pinhole with yaw `bearing`, intrinsics `K_virtual` and `size` (width, height).
        """
        R_virtual_optical = R_LEVEL_OPTICAL.T @ SE2(yaw=-bearing).rotation_matrix_3x3() @ self.mount.R_camera_optical
        arguments = self.K, self.distortion, R_virtual_optical, K_virtual, size
        if self.fisheye:
            return cv2.merge(cv2.fisheye.initUndistortRectifyMap(*arguments, cv2.CV_32FC1))
        return cv2.initUndistortRectifyMap(*arguments, cv2.CV_32FC2)[0]

    def _project_rays(self, rays_optical: np.ndarray) -> np.ndarray:
        project_points = cv2.fisheye.projectPoints if self.fisheye else cv2.projectPoints
        pixels, _ = project_points(rays_optical[:, None], np.zeros(3), np.zeros(3), self.K, self.distortion)
        return pixels.reshape(-1, 2)

    def _unproject_batch(self, pixels: np.ndarray) -> np.ndarray:
        undistort_points = cv2.fisheye.undistortPoints if self.fisheye else cv2.undistortPoints
        normalised = undistort_points(pixels[:, None], self.K, self.distortion, criteria=UNDISTORT_CRITERIA)
        rays_optical = np.column_stack([normalised.reshape(-1, 2), np.ones(len(pixels))])
        if self.fisheye or self.distortion.any():
            errors_px = np.abs(self._project_rays(rays_optical) - pixels).max(axis=1)
            rays_optical[~(errors_px <= MAX_ROUND_TRIP_ERROR_PX)] = np.nan
        x, y, z = self.mount.R_camera_optical @ rays_optical.T
        return np.column_stack([np.arctan2(y, x), z / np.maximum(np.hypot(x, y), np.finfo(float).eps)])

    def _rotate_quarter_turn(self) -> Camera:
        """Return the camera of np.rot90(image), in which the point (x, y) moves to (y, -x)."""
        (fx, _, cx), (_, fy, cy), _ = self.K
        K = np.array([[fy, 0, cy], [0, fx, self.width - 1 - cx], [0, 0, 1]])
        distortion = self.distortion.copy()
        if not self.fisheye:  # Radial coefficients are invariant under the rotation.
            p1, p2 = self.distortion[2:4]
            distortion[2:4] = -p2, p1
        if len(distortion) >= 12:
            s1, s2, s3, s4 = self.distortion[8:12]
            distortion[8:12] = s3, s4, -s1, -s2
        if len(distortion) == 14:  # Exact to first order in the sensor's tilt angles.
            tau_x, tau_y = self.distortion[12:]
            distortion[12:] = tau_y, -tau_x
        mount = replace(self.mount, R_camera_optical=self.mount.R_camera_optical @ R_ROTATED_OPTICAL.T)
        return Camera(self.height, self.width, K, mount, distortion, self.fisheye)
