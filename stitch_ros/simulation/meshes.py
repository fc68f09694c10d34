"""Converts a mesh to textured parts in metres, with z up, centred on the origin and resting on the floor."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from stitch_ros.errors import InputError
from stitch_ros.extras import require_extra
from stitch_ros.simulation.scene import Shape, UpAxis

PLAUSIBLE_SIZE_RANGE_M = (0.02, 5.0)
R_Z_UP_Y_UP = np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]])


@dataclass(frozen=True, eq=False)
class MeshPart:
    """The triangles of one material."""

    vertices: np.ndarray
    faces: np.ndarray
    texture: np.ndarray  # RGB, top row first.
    uv: np.ndarray  # (faces, 3, 2), from the texture's top left.


def load_mesh_parts(shape: Shape) -> list[MeshPart]:
    """Return the parts of the mesh file of `shape`, scaled to its `size`. Raise InputError if it is unusable."""
    require_extra("sim")
    # trimesh is optional, and takes half a second to import.
    from stitch_ros.simulation.mesh_files import read_meshes
    from stitch_ros.simulation.mesh_textures import extract_texture

    path = Path(shape.object)
    meshes = read_meshes(path)
    points = np.vstack([mesh.vertices[mesh.referenced_vertices] for mesh in meshes])
    if not np.isfinite(points).all():
        raise InputError(f"mesh {path} has vertex coordinates that are not finite numbers")
    if np.linalg.matrix_rank(points - points[0], tol=1e-4 * np.ptp(points, axis=0).max()) < 3:
        raise InputError(f"mesh {path} is flat: all its vertices lie in one plane")
    up_axis = shape.up or _infer_up_axis(points, default_axis="y" if path.suffix.lower() == ".glb" else "z")

    def rotate_to_z_up(vertices: np.ndarray) -> np.ndarray:
        return vertices @ R_Z_UP_Y_UP.T if up_axis == "y" else vertices

    lower, upper = rotate_to_z_up(points).min(axis=0), rotate_to_z_up(points).max(axis=0)
    size = float((upper - lower).max())
    if shape.size is None and not PLAUSIBLE_SIZE_RANGE_M[0] <= size <= PLAUSIBLE_SIZE_RANGE_M[1]:
        raise InputError(f"mesh {path} is {size:.4g} units long, so its unit is not the metre: give its size")
    origin, scale = np.array([*(lower + upper)[:2] / 2, lower[2]]), (shape.size or size) / size
    return [
        MeshPart((rotate_to_z_up(mesh.vertices) - origin) * scale, mesh.faces, *extract_texture(mesh, path))
        for mesh in meshes
    ]


def _infer_up_axis(points: np.ndarray, default_axis: UpAxis) -> UpAxis:
    """Return `default_axis`, unless the object of `points` (N, 3) is stable only with the other axis up."""
    points = (points - points.min(axis=0)) / np.ptp(points, axis=0).max()

    def is_stable(axis: UpAxis, height_tolerance: float) -> bool:
        column = "xyz".index(axis)
        horizontal = np.delete(points, column, axis=1).astype(np.float32)
        support_polygon = cv2.convexHull(horizontal[points[:, column] <= height_tolerance])
        return bool(cv2.pointPolygonTest(support_polygon, horizontal.mean(axis=0).tolist(), False) > 0)

    other_axis: UpAxis = "z" if default_axis == "y" else "y"
    return other_axis if is_stable(other_axis, 0.01) and not is_stable(default_axis, 0.06) else default_axis
