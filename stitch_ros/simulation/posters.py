"""Flat images on a building's surfaces. They are only visual, so the floor plan and the routes do not change."""

from typing import NamedTuple

import numpy as np

from stitch_ros.geometry.se2 import SE2
from stitch_ros.simulation.materials import add_material, add_textured_mesh
from stitch_ros.simulation.opengl import mujoco


class Poster(NamedTuple):
    """A vertical square of side `size_m` that shows the RGB `image` along the x axis of `T_world_poster`."""

    T_world_poster: SE2
    centre_z_m: float
    size_m: float
    image: np.ndarray


def add_poster(spec: "mujoco.MjSpec", name: str, poster: Poster) -> None:
    """Add `poster` to `spec` as the body `name`."""
    uv, faces = np.array([(0, 0), (1, 0), (1, 1), (0, 1)], float), np.array([(0, 2, 1), (0, 3, 2)])
    right, down = poster.size_m * (uv - 0.5).T
    xy = poster.T_world_poster.apply(np.column_stack([np.zeros(4), right]))
    vertices, material = np.column_stack([xy, poster.centre_z_m - down]), add_material(spec, name, poster.image)
    # The inertia that MuJoCo derives from a flat mesh is invalid within rounding.
    body = spec.worldbody.add_body(name=name, explicitinertial=True, mass=1.0, inertia=np.ones(3), ipos=np.zeros(3))
    add_textured_mesh(spec, body, name, material, vertices, faces, uv[faces])
