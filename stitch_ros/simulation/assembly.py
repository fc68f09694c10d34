"""Assembles the MuJoCo model: a floor or a building, objects, pedestrians, two lights and the robot."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stitch_ros.errors import InputError
from stitch_ros.geometry.camera import Camera
from stitch_ros.io.files import get_share_path
from stitch_ros.simulation.materials import add_material, add_textured_mesh
from stitch_ros.simulation.meshes import load_mesh_parts
from stitch_ros.simulation.opengl import mujoco
from stitch_ros.simulation.pedestrians import add_pedestrian_body
from stitch_ros.simulation.posters import Poster, add_poster
from stitch_ros.simulation.scene import Placement, Shape
from stitch_ros.simulation.textures import RoomTextures

# Geom groups. Objects and pedestrians are in group 0.
BACKGROUND_GROUP, HIDDEN_GROUP, BUILDING_GROUP, BUILDING_COLLISION_GROUP = 1, 2, 3, 4
FIRST_INVISIBLE_MJCF_GROUP = 3  # MuJoCo's viewers hide groups 3 to 5, so MJCF files keep collision geoms there.
WALL_HEIGHT_M = 3.0
DEFAULT_STAND_WIDTH_M, STAND_RGBA = 0.5, (0.55, 0.45, 0.35, 1.0)

_BASE_MJCF = f"""
<mujoco>
  <statistic extent="1"/>
  <visual>
    <!-- Multisampling would blend the colours that encode geom ids. -->
    <quality offsamples="0" shadowsize="0" numslices="16" numstacks="8" numquads="1"/>
    <map znear="0.05" zfar="400"/>
    <headlight diffuse="0 0 0" specular="0 0 0"/>
  </visual>
  <worldbody>
    <light name="key" type="directional" castshadow="false" specular="0.1 0.1 0.1"/>
    <light name="fill" type="directional" castshadow="false" specular="0 0 0"/>
    <geom name="floor" type="plane" size="150 150 300" group="{BACKGROUND_GROUP}" contype="0" conaffinity="0"/>
    <body name="robot" mocap="true">
      <geom name="robot" type="cylinder" size="1 1" group="{HIDDEN_GROUP}"/>
      <camera name="camera" xyaxes="0 -1 0 0 0 1"/>
    </body>
  </worldbody>
</mujoco>
"""


def build_model(
    shapes: Sequence[Placement],
    camera: Camera,
    robot_radius_m: float,
    textures: RoomTextures | None = None,
    building_spec: "mujoco.MjSpec | None" = None,
    pedestrian_count: int = 0,
    posters: Sequence[Poster] = (),
) -> "mujoco.MjModel":
    """Return a model in which `shapes[i]` is the mocap body `object<i>`.

    `camera` is a level pinhole camera on a cylinder of `robot_radius_m`. `textures` adds a textured floor and walls;
    `building_spec` is attached with its geoms in BUILDING_GROUP and BUILDING_COLLISION_GROUP.
    """
    spec = mujoco.MjSpec.from_string(_BASE_MJCF)
    spec.visual.global_.offwidth, spec.visual.global_.offheight = camera.width, camera.height
    spec.camera("camera").pos = [0, 0, camera.mount.height_m]
    spec.camera("camera").fovy = np.degrees(2 * np.arctan(camera.height / 2 / camera.K[1, 1]))
    half_height_m = (camera.mount.height_m + 0.05) / 2
    spec.geom("robot").size, spec.geom("robot").pos = [robot_radius_m, half_height_m, 0], [0, 0, half_height_m]
    if textures:
        _add_room(spec, textures)
    for index, shape in enumerate(shapes):
        body = spec.worldbody.add_body(name=f"object{index}", mocap=True)
        if shape.is_mesh:
            _add_mesh_geoms(spec, body, shape)
        else:
            _add_builtin_geoms(body, shape)
        if shape.stand_height_m:
            _add_stand(body, shape)
    for index in range(pedestrian_count):
        add_pedestrian_body(spec, index)
    for index, poster in enumerate(posters):
        add_poster(spec, f"poster{index}", poster)
    source_names = [shape.object for shape in shapes]
    try:
        if building_spec:
            source_names.append(building_spec.modelname)
            _attach_building(spec, building_spec)
        return spec.compile()
    except ValueError as error:
        raise InputError(f"MuJoCo cannot compile {', '.join(source_names)}: {error}") from error


def _attach_building(spec: "mujoco.MjSpec", building_spec: "mujoco.MjSpec") -> None:
    for geom in building_spec.geoms:
        geom.group = BUILDING_GROUP if geom.group < FIRST_INVISIBLE_MJCF_GROUP else BUILDING_COLLISION_GROUP
    for light in building_spec.lights:
        light.active = False
    spec.attach(building_spec, prefix="building/", frame=spec.worldbody.add_frame())


def _add_room(spec: "mujoco.MjSpec", textures: RoomTextures) -> None:
    tiling: dict[str, Any] = {"texuniform": True, "texrepeat": [1, 1], "specular": 0}
    centre, half_size = textures.corners.mean(axis=0), np.ptp(textures.corners, axis=0) / 2
    floor = spec.geom("floor")
    floor.material = add_material(spec, "floor", textures.floor, **tiling)
    floor.pos[:2], floor.size[:2] = centre, half_size
    for index, (x, y) in enumerate([(1, 0), (0, 1), (-1, 0), (0, -1)]):
        wall = spec.worldbody.add_geom(
            type=mujoco.mjtGeom.mjGEOM_PLANE, group=BACKGROUND_GROUP, contype=0, conaffinity=0
        )
        wall.material = add_material(spec, f"wall{index}", textures.walls[index], **tiling)
        wall.pos = [*centre + half_size * (x, y), WALL_HEIGHT_M / 2]
        wall.size = [half_size[1 - index % 2], WALL_HEIGHT_M / 2, 100]
        mujoco.mju_mat2Quat(wall.quat, np.array([y, 0, -x, -x, 0, -y, 0, 1, 0], float))


def _add_stand(body: "mujoco.MjsBody", placement: Placement) -> None:
    """Raise the geoms of `body` onto a box. The box is a child body, so it is not part of the object's mask."""
    for geom in body.geoms:
        geom.pos[2] += placement.stand_height_m
    half_width_m, half_height_m = (placement.size or DEFAULT_STAND_WIDTH_M) / 2, placement.stand_height_m / 2
    size = [half_width_m, half_width_m, half_height_m]
    body.add_body().add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, size=size, pos=[0, 0, half_height_m], rgba=STAND_RGBA)


def _add_builtin_geoms(body: "mujoco.MjsBody", shape: Shape) -> None:
    source = mujoco.MjModel.from_xml_path(str(get_share_path(f"sim/objects/{shape.object}.xml")))
    for geom in map(source.geom, range(source.ngeom)):
        body.add_geom(type=int(geom.type[0]), size=geom.size, pos=geom.pos, quat=geom.quat, rgba=geom.rgba)


def _add_mesh_geoms(spec: "mujoco.MjSpec", body: "mujoco.MjsBody", shape: Shape) -> None:
    parts = load_mesh_parts(shape)
    for index, part in enumerate(parts):
        name = add_material(spec, f"{body.name}_{index}", part.texture)
        add_textured_mesh(spec, body, name, name, part.vertices, part.faces, part.uv)
    # MuJoCo cannot collide with a planar part, so collisions use one convex hull of all parts.
    spec.add_mesh(name=body.name, uservert=np.vstack([part.vertices[np.unique(part.faces)] for part in parts]).ravel())
    body.add_geom(type=mujoco.mjtGeom.mjGEOM_MESH, meshname=body.name, group=HIDDEN_GROUP)
