"""Mesh files: formats, materials, invalid files and limits."""

import json
import struct

import numpy as np
import pytest
import trimesh
from PIL import Image

from stitch_ros.errors import InputError
from stitch_ros.geometry.camera import Camera
from stitch_ros.geometry.se2 import SE2
from stitch_ros.simulation.config import SimulatorConfig
from stitch_ros.simulation.mesh_files import MAX_FILE_BYTES, MAX_TRIANGLES
from stitch_ros.simulation.meshes import load_mesh_parts
from stitch_ros.simulation.scene import Placement, Shape, load_scene
from stitch_ros.simulation.simulator import Simulator
from stitch_ros.simulation.world import World

RED, BLUE = (255, 0, 0), (0, 0, 255)
VERTICES = "v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\n"
TEXTURED_FACES = "vt 0.25 0.5\nf 1/1 2/1 3/1\nf 1/1 2/1 4/1\n"


def render_mesh(path, **options):
    with World([Placement(object=str(path), x=1.5, yaw_deg=20, **options)], Camera.from_fov()) as world:
        return world.render(SE2())


def create_tower():
    """Return a red block under a narrower blue one, each with its own texture."""
    parts = []
    for extents, z, colour in (((0.4, 0.3, 0.2), 0.1, RED), ((0.2, 0.1, 0.3), 0.35, BLUE)):
        part = trimesh.creation.box(extents).apply_translation((0, 0, z))
        part.visual = trimesh.visual.TextureVisuals(np.full((8, 2), 0.5), image=Image.new("RGB", (4, 4), colour))
        part.visual.material.name = f"material{len(parts)}"
        parts.append(part)
    return trimesh.Scene(parts)


def assert_red_under_blue(image, mask):
    rows = np.flatnonzero(mask.any(axis=1))
    assert [image[row][mask[row] > 0].mean(axis=0).argmax() for row in rows[[3, -4]]] == [2, 0]


def write_obj(directory, header="mtllib a.mtl\nusemtl scan", map_arguments="red.png", texture_path="red.png"):
    (directory / "mesh").mkdir()
    (directory / "mesh" / texture_path).parent.mkdir(exist_ok=True)
    Image.new("RGB", (4, 4), RED).save(directory / "mesh" / texture_path)
    (directory / "mesh/a.mtl").write_text(f"newmtl scan\nKd 1 1 1\nmap_Kd {map_arguments}\nmap_bump absent.png\n")
    (directory / "mesh/b.mtl").write_text("newmtl other\nKd 0 1 0\n")
    (directory / "mesh/a.obj").write_text(f"{header}\n{VERTICES}{TEXTURED_FACES}")
    return directory / "mesh/a.obj"


def load_part(path):
    (part,) = load_mesh_parts(Shape(object=str(path)))
    return part


def edit_glb_header(data, edit):
    length = int.from_bytes(data[12:16], "little")
    edit(header := json.loads(data[20 : 20 + length]))
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 4)
    chunks = struct.pack("<I", len(text)) + b"JSON" + text + data[20 + length :]
    return data[:8] + struct.pack("<I", 12 + len(chunks)) + chunks


@pytest.mark.parametrize(
    "suffix, up, scale", [("obj", "y", 1000), ("glb", None, 1), ("stl", "z", 39.37), ("ply", "z", 0.01)]
)
def test_rendering_is_independent_of_format_unit_axis_and_origin(tmp_path, suffix, up, scale):
    create_tower().export(tmp_path / "reference.obj")
    transformed = create_tower().apply_translation((5, -3, 2)).scaled(scale)
    if up != "z":
        transformed.apply_transform(trimesh.transformations.rotation_matrix(-np.pi / 2, (1, 0, 0)))
    if suffix == "ply":
        parts = transformed.dump()
        for part, colour in zip(parts, (RED, BLUE)):
            part.visual = trimesh.visual.ColorVisuals(vertex_colors=np.tile(colour, (8, 1)))
        transformed = trimesh.util.concatenate(parts)
    (tmp_path / "other").mkdir()
    transformed.export(path := tmp_path / "other" / f"tower.{suffix}")
    image, mask = render_mesh(path, size=0.5, up=up)
    assert (mask != render_mesh(tmp_path / "reference.obj")[1]).sum() < 10 < 1000 < mask.sum()
    if suffix != "stl":
        assert_red_under_blue(image, mask)


def test_texture_is_not_flipped_vertically(tmp_path):
    box, texture = trimesh.creation.box((0.3, 0.3, 0.5)), Image.new("RGB", (8, 64), RED)
    texture.paste(BLUE, (0, 0, 8, 32))
    uv = np.column_stack([np.full(8, 0.5), 0.5 + 1.6 * box.vertices[:, 2]])
    box.visual = trimesh.visual.TextureVisuals(uv, image=texture)
    box.export(tmp_path / "box.obj")
    assert_red_under_blue(*render_mesh(tmp_path / "box.obj"))


@pytest.mark.parametrize(
    "options",
    [
        {"header": "mtllib a.mtl"},
        {"header": "\ufeffmtllib a.mtl\r\nusemtl (null)\r"},
        {"header": "# The mtllib follows.\nmtllib b.mtl a.mtl\nusemtl scan"},
        {"header": "mtllib b.mtl\nmtllib .\\A.MTL\nusemtl scan"},
        {"map_arguments": "../images/red.png", "texture_path": "../images/red.png"},
        {"map_arguments": "Maps\\RED.PNG", "texture_path": "maps/red.png"},
        {"map_arguments": "C:\\Users\\Ada\\scan\\maps\\red.png", "texture_path": "maps/red.png"},
        {"map_arguments": '"base colour.png"', "texture_path": "base colour.png"},
        {"map_arguments": "-clamp on -mm 0 1 -s 1 1 1 1 red.png", "texture_path": "1 red.png"},
    ],
    ids=range(9),
)
def test_obj_texture_is_found(tmp_path, options):
    assert (load_part(write_obj(tmp_path, **options)).texture == RED).all()


def test_texture_scale_and_offset_are_applied(tmp_path):
    part = load_part(write_obj(tmp_path, map_arguments="-s 2 0.5 -o 0.1 red.png"))
    assert part.uv[0, 0] == pytest.approx([0.6, 0.75])


def test_16_bit_texture_is_scaled(tmp_path):
    path = write_obj(tmp_path)
    Image.fromarray(np.full((4, 4), 100 * 257, np.uint16)).save(path.with_name("red.png"))
    assert (load_part(path).texture == 100).all()


@pytest.mark.parametrize("header", ["", "mtllib b.mtl\nusemtl other"])
def test_obj_vertex_colours_are_used_without_a_texture(tmp_path, header):
    path = write_obj(tmp_path)
    path.write_text(f"{header}\n{VERTICES.replace('\n', ' 1 0 0\n')}{TEXTURED_FACES}")
    assert (load_part(path).texture == RED).all()


@pytest.mark.parametrize("factor, expected", [({}, (255, 255, 0)), ({"baseColorFactor": [1.0, 0.0, 1.0, 1.0]}, RED)])
def test_glb_vertex_colours_are_multiplied_by_the_material(tmp_path, factor, expected):
    def add_material(header):
        header["materials"] = [{"pbrMetallicRoughness": {"metallicFactor": 0, **factor}}]
        header["meshes"][0]["primitives"][0]["material"] = 0

    box = trimesh.creation.box()
    box.visual.vertex_colors = (255, 255, 0)
    (tmp_path / "box.glb").write_bytes(edit_glb_header(box.export(file_type="glb"), add_material))
    assert (load_part(tmp_path / "box.glb").texture == expected).all()


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"map_arguments": "absent.png"}, "'absent.png', which does not exist"),
        ({"map_arguments": "b.mtl"}, "texture 'b.mtl', which cannot be read"),
        ({"header": "mtllib absent.mtl"}, "'absent.mtl', which does not exist"),
        ({"header": "mtllib a.mtl b.mtl"}, "no usemtl"),
    ],
)
def test_unusable_material_is_refused(tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        load_part(write_obj(tmp_path, **options))


@pytest.mark.parametrize(
    "name, text, cause",
    [
        ("empty.obj", "", "0 triangles"),
        ("cloud.obj", VERTICES, "point cloud"),
        ("corrupt.glb", "not a mesh at all", "cannot be read"),
        ("flat.obj", VERTICES + "f 1 2 3\n", "flat"),
        ("nan.obj", VERTICES.replace("0 0 1", "0 0 nan") + TEXTURED_FACES, "not finite"),
        ("millimetres.obj", VERTICES.replace("1", "500") + TEXTURED_FACES, "give its size"),
        ("dense.obj", VERTICES + "f 1 2 3\n" * (MAX_TRIANGLES + 1), "500,001 triangles"),
        ("dense.ply", "ply\nformat ascii 1.0\nelement face 4000000000\nend_header\n", "4,000,000,000 triangles"),
    ],
    ids=range(8),
)
def test_invalid_mesh_is_refused_with_its_cause(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        load_part(tmp_path / name)


def test_oversized_file_is_refused_before_it_is_read(tmp_path):
    with (tmp_path / "large.stl").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="larger than 100 MB"):
        load_part(tmp_path / "large.stl")


def test_instances_count_towards_the_triangle_limit(tmp_path):
    def add_instances(header):
        header["nodes"] = [{"mesh": 0}] * 400
        header["scenes"] = [{"nodes": list(range(400))}]

    (tmp_path / "a.glb").write_bytes(
        edit_glb_header(trimesh.creation.icosphere(3).export(file_type="glb"), add_instances)
    )
    with pytest.raises(InputError, match="512,000 triangles"):
        load_part(tmp_path / "a.glb")


@pytest.mark.parametrize("suffix, angle", [("obj", -np.pi / 2), ("glb", 0)])
def test_up_axis_is_inferred_if_only_one_is_stable(tmp_path, suffix, angle):
    cone = trimesh.creation.cone(0.4, 0.3).apply_transform(trimesh.transformations.rotation_matrix(angle, (1, 0, 0)))
    cone.export(tmp_path / f"cone.{suffix}")
    assert np.ptp(load_part(tmp_path / f"cone.{suffix}").vertices, axis=0) == pytest.approx([0.8, 0.8, 0.3])


def test_mesh_paths_are_relative_to_the_scene_file(tmp_path):
    create_tower().export(tmp_path / "tower.obj")
    (tmp_path / "scene.yaml").write_text("objects: [{object: tower.obj, x: 1.5, size: 0.3}]")
    with Simulator(load_scene(str(tmp_path / "scene.yaml")), SimulatorConfig()) as simulator:
        assert_red_under_blue(*simulator.picture())
        assert simulator.world.sizes_m == pytest.approx([0.3], abs=1e-4)
