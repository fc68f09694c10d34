"""Vertices and triangles of MuJoCo geoms, in the world frame."""

from itertools import product

import numpy as np
from scipy.spatial import ConvexHull

from stitch_ros.simulation.opengl import mujoco

UNBOUNDED_PLANE_HALF_SIZE_M = 500.0
_BOX_CORNERS = np.array(list(product([-1.0, 1.0], repeat=3)))
_PLANE_TRIANGLES = np.array([[[-1, -1, 0], [1, -1, 0], [1, 1, 0]], [[-1, -1, 0], [1, 1, 0], [-1, 1, 0]]])
_SPHERE_POINTS = np.array(
    [
        [np.cos(elevation) * np.cos(azimuth), np.cos(elevation) * np.sin(azimuth), np.sin(elevation)]
        for elevation in np.radians([-89, -60, -30, -1, 1, 30, 60, 89])
        for azimuth in np.radians(np.arange(0, 360, 15))
    ]
)


def compute_bounding_points(model: "mujoco.MjModel", data: "mujoco.MjData", geom_id: int) -> np.ndarray:
    """Return points (N, 3) whose convex hull contains geom `geom_id`: a mesh's vertices, or a bounding box."""
    if model.geom_type[geom_id] == mujoco.mjtGeom.mjGEOM_MESH:
        return _to_world(data, geom_id, _get_mesh_vertices(model, geom_id))
    return _to_world(data, geom_id, _get_box_corners(model, geom_id))


def compute_triangles(model: "mujoco.MjModel", data: "mujoco.MjData", geom_id: int) -> np.ndarray:
    """Return the surface of geom `geom_id` as triangles (N, 3, 3). Height fields are reduced to bounding boxes."""
    size, geom_type = model.geom_size[geom_id], mujoco.mjtGeom
    hemisphere_signs = np.sign(_SPHERE_POINTS[:, 2:]) * [0, 0, 1]
    match geom_type(model.geom_type[geom_id]):
        case geom_type.mjGEOM_MESH:
            mesh = model.mesh(model.geom_dataid[geom_id])
            faces = model.mesh_face[mesh.faceadr[0] :][: mesh.facenum[0]]
            return _to_world(data, geom_id, _get_mesh_vertices(model, geom_id))[faces]
        case geom_type.mjGEOM_PLANE:
            return _to_world(data, geom_id, _PLANE_TRIANGLES * np.where(size > 0, size, UNBOUNDED_PLANE_HALF_SIZE_M))
        case geom_type.mjGEOM_SPHERE:
            points = _SPHERE_POINTS * size[0]
        case geom_type.mjGEOM_ELLIPSOID:
            points = _SPHERE_POINTS * size
        case geom_type.mjGEOM_CAPSULE:
            points = _SPHERE_POINTS * size[0] + hemisphere_signs * size[1]
        case geom_type.mjGEOM_CYLINDER:
            points = _SPHERE_POINTS * [size[0], size[0], 0] + hemisphere_signs * size[1]
        case _:
            points = _get_box_corners(model, geom_id)
    return _to_world(data, geom_id, points)[ConvexHull(points).simplices]


def clip_triangles(triangles: np.ndarray, min_z_m: float, max_z_m: float) -> np.ndarray:
    """Return the parts of `triangles` (N, 3, 3) between two heights, projected on the floor, as polygons (M, 6, 2)."""
    heights = triangles[..., 2]
    starts = triangles[(heights.max(axis=1) >= min_z_m) & (heights.min(axis=1) <= max_z_m)]
    edges = np.roll(starts, -1, axis=1) - starts
    rises = np.where(edges[..., 2] == 0, 1e-12, edges[..., 2])
    crossings = np.sort((np.array([min_z_m, max_z_m]) - starts[..., 2:]) / rises[..., None], axis=2)
    segments = starts[:, :, None, :2] + np.clip(crossings, 0, 1)[..., None] * edges[:, :, None, :2]
    # At most one edge lies entirely outside the interval; the previous edge's end point replaces it.
    is_outside = (crossings[..., 0] > 1) | (crossings[..., 1] < 0)
    segments = np.where(is_outside[..., None, None], np.roll(segments, 1, axis=1)[:, :, 1:], segments)
    return segments.reshape(-1, 6, 2)


def _get_mesh_vertices(model: "mujoco.MjModel", geom_id: int) -> np.ndarray:
    mesh_id = model.geom_dataid[geom_id]
    return model.mesh_vert[model.mesh_vertadr[mesh_id] :][: model.mesh_vertnum[mesh_id]]


def _get_box_corners(model: "mujoco.MjModel", geom_id: int) -> np.ndarray:
    return model.geom_aabb[geom_id, :3] + _BOX_CORNERS * model.geom_aabb[geom_id, 3:]


def _to_world(data: "mujoco.MjData", geom_id: int, points: np.ndarray) -> np.ndarray:
    return points @ data.geom_xmat[geom_id].reshape(3, 3).T + data.geom_xpos[geom_id]
