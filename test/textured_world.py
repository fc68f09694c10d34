"""A ray-cast scene of textured rectangles, in which the keypoint object models are tested."""

from contextlib import closing
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from stitch_ros.bags.writer import BagWriter
from stitch_ros.geometry.camera import Camera
from stitch_ros.geometry.se2 import SE2
from stitch_ros.geometry.se3 import compute_optical_pose, lift_planar_pose, transform_points

CAMERA = Camera.from_fov(320, 240, 50.0)
BOX_SIZE_M = np.array([0.3, 0.4, 0.35])
TEXTURE_SIZE_PX = 96


class Rectangle(NamedTuple):
    corner: np.ndarray
    u: np.ndarray
    v: np.ndarray
    texture: np.ndarray


@cache
def create_texture(seed, size_px=TEXTURE_SIZE_PX):
    """Return blotches of several sizes, or a uniform grey if `seed` is None."""
    if seed is None:
        return np.full((size_px, size_px), 90, np.uint8)
    rng = np.random.default_rng(seed)
    noises = (rng.normal(size=(size_px // cell_px,) * 2) for cell_px in (4, 8, 16))
    field = sum(cv2.resize(noise, (size_px, size_px), interpolation=cv2.INTER_CUBIC) for noise in noises)
    return np.uint8(128 + 100 * np.tanh(field / 1.5))


def create_box(pose=SE2(), base_height_m=0.0, scale=1.0, seed=0, size_m=BOX_SIZE_M):  # noqa: B008
    """Return the four sides and the top of a box, whose origin is the centre of its base."""
    x, y, z = np.diag(scale * np.asarray(size_m))
    faces = [(x - y, 2 * y, 2 * z), (x + y, -2 * x, 2 * z), (y - x, -2 * y, 2 * z), (-x - y, 2 * x, 2 * z)]
    T_world_box = lift_planar_pose(pose, base_height_m)
    return [
        Rectangle(
            transform_points(T_world_box, corner / 2),
            T_world_box[:3, :3] @ u / 2,
            T_world_box[:3, :3] @ v / 2,
            create_texture(None if seed is None else 10 * seed + index),
        )
        for index, (corner, u, v) in enumerate([*faces, (2 * z - x - y, 2 * x, 2 * y)])
    ]


def create_room(seed=100, wall_x_m=-0.25):
    """Return a floor, and a wall that faces +x."""
    corner, (x, y, z) = np.array([wall_x_m, -3, 0]), 6 * np.eye(3)
    return [Rectangle(corner, x, y, create_texture(seed, 400)), Rectangle(corner, y, z, create_texture(seed + 1, 800))]


def render_image(rectangles, T_world_optical, camera=CAMERA):
    """Return the RGB image of `rectangles`, and the index of the rectangle at each pixel, or -1."""
    rays = _get_rays(camera) @ T_world_optical[:3, :3].T.astype(np.float32)
    image, depths = np.full(rays.shape[:2], 200, np.uint8), np.full(rays.shape[:2], np.inf, np.float32)
    indices = np.full(rays.shape[:2], -1)
    for index, (corner, u, v, texture) in enumerate(rectangles):
        to_texture = np.linalg.inv(np.column_stack([u, v, np.cross(u, v)]))
        start_u, start_v, height = (to_texture @ (T_world_optical[:3, 3] - corner)).tolist()
        if height > 0:
            du, dv, dh = cv2.split(cv2.transform(rays, to_texture))
            depth = height / np.maximum(-dh, 1e-9)
            s, t = start_u + depth * du, start_v + depth * dv
            is_hit = (depth < depths) & (np.abs(s - 0.5) < 0.5) & (np.abs(t - 0.5) < 0.5)
            colours = cv2.remap(texture, s * (len(texture) - 1), t * (len(texture) - 1), cv2.INTER_LINEAR)
            image[is_hit], depths[is_hit], indices[is_hit] = colours[is_hit], depth[is_hit], index
    return cv2.cvtColor(cv2.GaussianBlur(image, (3, 3), 0.6), cv2.COLOR_GRAY2RGB), indices


def render_robot_view(rectangles, T_world_base, camera=CAMERA):
    return render_image(rectangles, compute_optical_pose(T_world_base, camera.mount), camera)


def record_drive(rectangles, poses, path):
    """Write a bag without masks, and return the bounding box of the first five `rectangles` in its first frame."""
    with closing(BagWriter(path, CAMERA)) as writer:
        for index, pose in enumerate(poses):
            image, _ = render_robot_view(rectangles, pose)
            writer.write_frame(10**9 + index * 200_000_000, image, None, poses[0].inverse() @ pose)
    indices = render_robot_view(rectangles, poses[0])[1]
    x, y, width, height = cv2.boundingRect(((indices >= 0) & (indices < 5)).view(np.uint8))
    return x - 1, y - 1, x + width + 1, y + height + 1


@cache
def _get_rays(camera):
    bearings, slopes = np.moveaxis(camera.pixel_directions, 2, 0)
    return np.float32(np.dstack([np.cos(bearings), np.sin(bearings), slopes]) @ camera.mount.R_camera_optical)
