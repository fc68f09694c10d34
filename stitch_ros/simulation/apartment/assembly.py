"""Rigid assemblies of textured boxes and cones."""

from collections import defaultdict
from itertools import pairwise

import numpy as np

from stitch_ros.geometry.se2 import SE2
from stitch_ros.simulation.materials import add_textured_mesh
from stitch_ros.simulation.opengl import mujoco

type Interval = tuple[float, float]

TEXTURE_PERIODS_M = {"oak_floor": 2.4, "dark_floor": 2.4, "stone_tiles": 3.2, "blue_tiles": 1.6, "plaster": 1.0}
DEFAULT_TEXTURE_PERIOD_M = 0.6
CONE_SIDE_COUNT = 14
_UNIT_QUAD_UV = np.array([[0.0, 1], [1, 1], [1, 0], [0, 0]])
# Indices into (min, max) per axis, counter-clockwise from the bottom left of each face as seen from outside.
_BOX_FACES = np.array(
    [
        [[int(bit) for bit in corner] for corner in face.split()]
        for face in (
            "000 100 101 001",
            "110 010 011 111",
            "100 110 111 101",
            "010 000 001 011",
            "001 101 111 011",
            "010 110 100 000",
        )
    ]
)


class Assembly:
    """Collects quadrilaterals by material, in metres. Furniture has its back at y = 0 and faces +y."""

    def __init__(self) -> None:
        self._quads: dict[str, list[tuple[np.ndarray, np.ndarray]]] = defaultdict(list)

    def add_quad(self, material: str, corners: np.ndarray, is_stretched: bool = False) -> None:
        """Add a face of `material` with `corners` (4, 3), counter-clockwise from the bottom left.

        The texture covers it exactly once if `is_stretched`, and otherwise repeats at its natural scale.
        """
        size_m = np.linalg.norm(corners[[1, 3]] - corners[0], axis=1)
        scale = 1 if is_stretched else size_m / TEXTURE_PERIODS_M.get(material, DEFAULT_TEXTURE_PERIOD_M)
        self._quads[material].append((corners, _UNIT_QUAD_UV * scale))

    def add_box(self, material: str, x: Interval, y: Interval, z: Interval, is_stretched: bool = False) -> None:
        """Add a box of `material` that spans the intervals `x`, `y` and `z`. `is_stretched` is as for `add_quad`."""
        for corners in np.sort([x, y, z])[np.arange(3), _BOX_FACES]:
            self.add_quad(material, corners, is_stretched)

    def add_cone(self, material: str, x: float, y: float, z: Interval, radii_m: Interval) -> None:
        """Add a vertical truncated cone of `material` at (`x`, `y`), with `radii_m` at the two heights `z`."""
        angles = np.linspace(0, 2 * np.pi, CONE_SIDE_COUNT + 1)
        rings = [
            np.column_stack(
                [x + radius_m * np.cos(angles), y + radius_m * np.sin(angles), np.full_like(angles, height)]
            )
            for radius_m, height in ((1e-3, z[0]), *zip(radii_m, z), (1e-3, z[1]))
        ]
        for lower, upper in pairwise(rings):
            for index in range(CONE_SIDE_COUNT):
                self.add_quad(material, np.array([lower[index], lower[index + 1], upper[index + 1], upper[index]]))

    def add_to_spec(self, spec: "mujoco.MjSpec", name: str, T_world_body: SE2) -> None:
        """Add the assembly to `spec` as the body `name` at `T_world_body`, with one mesh per material."""
        body = spec.worldbody.add_body(
            name=name, pos=[T_world_body.x, T_world_body.y, 0], euler=[0, 0, np.degrees(T_world_body.yaw)]
        )
        for material, quads in self._quads.items():
            vertices, uv = (np.vstack(arrays) for arrays in zip(*quads))
            faces = np.arange(len(vertices)).reshape(-1, 4)[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)
            add_textured_mesh(spec, body, f"{name}_{material}", material, vertices, faces, uv[faces])
