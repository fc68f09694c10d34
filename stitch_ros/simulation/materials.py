"""Adds in-memory textures and textured meshes to a MuJoCo model specification."""

import numpy as np

from stitch_ros.simulation.opengl import mujoco


def add_material(
    spec: "mujoco.MjSpec", name: str, image: np.ndarray, is_cube_map: bool = False, **attributes: object
) -> str:
    """Add the material `name` with the RGB texture `image` and further MJCF `attributes` to `spec`; return `name`.

    With `is_cube_map`, the square `image` covers all six faces of a cube map, which suits primitive geoms.
    """
    texture_type = mujoco.mjtTexture.mjTEXTURE_CUBE if is_cube_map else mujoco.mjtTexture.mjTEXTURE_2D
    texture = spec.add_texture(name=name, type=texture_type, width=image.shape[1], height=image.shape[0])
    texture.data = image.tobytes()
    spec.add_material(name=name, **attributes).textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = name
    return name


def add_textured_mesh(
    spec: "mujoco.MjSpec",
    body: "mujoco.MjsBody",
    name: str,
    material: str,
    vertices: np.ndarray,
    faces: np.ndarray,
    uv: np.ndarray,
) -> None:
    """Add the mesh `name` to `spec`, and a visual geom with that mesh and `material` to `body`.

    `vertices` is (V, 3) in the body frame, `faces` is (F, 3), and `uv` is (F, 3, 2) from the texture's top left.
    """
    unique_uv, uv_indices = np.unique(uv.reshape(-1, 2), axis=0, return_inverse=True)
    spec.add_mesh(
        name=name,
        uservert=np.vstack([vertices, vertices[:3]]).ravel(),  # MuJoCo requires at least four vertices.
        userface=faces.ravel(),
        usertexcoord=unique_uv.ravel(),
        userfacetexcoord=uv_indices.ravel(),
        inertia=mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL,
    )
    body.add_geom(type=mujoco.mjtGeom.mjGEOM_MESH, meshname=name, material=material, contype=0, conaffinity=0)
