"""Converts any colouring of a mesh to one RGB texture, because MuJoCo has no vertex or face colours."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import trimesh
from PIL import Image

from stitch_ros.errors import InputError

MAX_TEXTURE_SIZE_PX = 1024
MAX_SOURCE_TEXTURE_PIXELS = 8192**2
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_MTL_OPTION = re.compile(
    rf"-(?:(s|o|t|mm|bm|boost|texres)((?:\s+{_NUMBER}){{1,3}})|(?:blendu|blendv|cc|clamp|imfchan|type)\s+\S+)\s+"
)


class TextureStatement(NamedTuple):
    """The file name of an MTL `map_Kd` statement, and the scale and offset (2,) of its texture coordinates."""

    file_name: str
    scale: np.ndarray
    offset: np.ndarray


def parse_texture_statement(arguments: str) -> TextureStatement:
    """Split the `arguments` of a `map_Kd` statement, such as "-s 2 2 1 wood.png"."""
    values_by_option = {"s": np.ones(3), "o": np.zeros(3)}
    while option := _MTL_OPTION.match(arguments):
        if option[1] in values_by_option:
            values = [float(value) for value in option[2].split()]
            values_by_option[option[1]][: len(values)] = values
        arguments = arguments[option.end() :]
    return TextureStatement(arguments.strip(), values_by_option["s"][:2], values_by_option["o"][:2])


def extract_texture(mesh: trimesh.Trimesh, path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return an RGB texture for `mesh` of the file `path`, and coordinates (faces, 3, 2) from its top left."""
    visual = mesh.visual
    if not isinstance(visual, trimesh.visual.TextureVisuals):
        assert visual is not None
        return _create_palette(visual.face_colors[:, :3])
    material = visual.material
    base_colour = getattr(material, "baseColorFactor", None)  # In glTF it multiplies the texture or vertex colours.
    tint = np.ones(3) if base_colour is None else base_colour[:3] / 255
    image = getattr(material, "image", None) or getattr(material, "baseColorTexture", None)
    vertex_colours = visual.vertex_attributes.get("color", mesh.vertex_attributes.get("color"))
    # For an OBJ file with texture coordinates and no material, trimesh generates an image that has no format.
    is_placeholder = image is not None and vertex_colours is not None and image.size == (2, 2) and not image.format
    if image is not None and not is_placeholder:
        # Only the hue applies to a texture, because trimesh exports textured meshes with a dark grey factor.
        texture = (_decode_texture(image, path) * tint / max(tint.max(), 1 / 255)).round().astype(np.uint8)
        if visual.uv is None:
            return _create_palette(np.tile(texture.mean(axis=(0, 1)), (len(mesh.faces), 1)))
        statement = parse_texture_statement(image.info.get("file_path", ""))
        return texture, (visual.uv[mesh.faces] * statement.scale + statement.offset) * [1, -1] + [0, 1]
    if vertex_colours is not None:
        full_scale = np.iinfo(vertex_colours.dtype).max if vertex_colours.dtype.kind == "u" else 1.0
        colours = vertex_colours[:, :3] * (255 / (255 if vertex_colours.max() > full_scale else full_scale))
        return _create_palette((colours[mesh.faces].mean(axis=1) * tint).round())
    return _create_palette(np.tile(material.main_color[:3], (len(mesh.faces), 1)))


def _decode_texture(image: Image.Image, path: Path) -> np.ndarray:
    if image.width * image.height > MAX_SOURCE_TEXTURE_PIXELS:
        raise InputError(
            f"mesh {path} has a {image.width}x{image.height} texture; the limit is {MAX_SOURCE_TEXTURE_PIXELS:,} pixels"
        )
    try:
        if image.mode.startswith("I"):  # Converting 16-bit grey would saturate it instead of scaling it.
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        image = image.convert("RGB")
    except OSError as error:
        raise InputError(f"mesh {path} has a texture that cannot be read: {error}") from error
    image.thumbnail((MAX_TEXTURE_SIZE_PX, MAX_TEXTURE_SIZE_PX), Image.Resampling.BOX)
    return np.asarray(image)


def _create_palette(face_colours: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a texture with one pixel for each of `face_colours` (faces, 3), and the coordinates of those pixels."""
    size_px = int(np.ceil(np.sqrt(len(face_colours))))
    palette = np.resize(face_colours, (size_px, size_px, 3)).astype(np.uint8)
    rows, columns = np.divmod(np.arange(len(face_colours)), size_px)
    return palette, np.repeat((np.column_stack([columns, rows])[:, None] + 0.5) / size_px, 3, axis=1)
