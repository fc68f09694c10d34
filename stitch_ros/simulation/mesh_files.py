"""Reads mesh files and the material files that they reference, within size limits."""

import json
import os
import re
from io import BytesIO
from pathlib import Path, PurePosixPath
from typing import override

import trimesh
from PIL import Image

from stitch_ros.errors import InputError
from stitch_ros.simulation.mesh_textures import parse_texture_statement

MAX_FILE_BYTES = 100_000_000
MAX_TRIANGLES = 500_000
MAX_PART_COUNT = 1000
_MATERIAL_LIBRARY_NAME = "<material library>"


def read_meshes(path: Path) -> list[trimesh.Trimesh]:
    """Return the triangle meshes in the file `path`, one per material, in the file's own frame and units."""
    if not os.path.isfile(path):
        raise InputError(f"mesh {path} does not exist")
    file_type, resolver = path.suffix.lower()[1:], _AssetResolver(path)
    try:
        data = _read_bytes(path)
        _check_triangle_count(path, _estimate_triangle_count(data, file_type))
        if file_type == "obj":
            data = resolver.link_materials(trimesh.util.decode_text(data)).encode()
        scene = trimesh.load_scene(BytesIO(data), file_type, resolver=resolver, process=False)
        # A scene graph can instantiate one geometry many times, so the totals are checked before it is expanded.
        instances = [scene.geometry[scene.graph[node][1]] for node in scene.graph.nodes_geometry]
        _check_triangle_count(path, sum(len(getattr(instance, "faces", ())) for instance in instances))
        if len(instances) > MAX_PART_COUNT:
            raise InputError(f"mesh {path} has {len(instances):,} parts; the limit is {MAX_PART_COUNT:,}: merge them")
        meshes = [mesh for mesh in scene.dump() if isinstance(mesh, trimesh.Trimesh) and len(mesh.faces)]
    except InputError:
        raise
    except Exception as error:  # The parsers raise arbitrary exception types for a corrupt file.
        raise InputError(f"mesh {path} cannot be read: {error!r}") from error
    if resolver.error:
        raise resolver.error
    if not meshes:
        is_point_cloud = any(isinstance(instance, trimesh.PointCloud) for instance in instances)
        advice = ": it is a point cloud, so reconstruct a surface first" if is_point_cloud else ""
        raise InputError(f"mesh {path} has 0 triangles{advice}")
    if any(mesh.faces.max() >= len(mesh.vertices) for mesh in meshes):
        raise InputError(f"mesh {path} has faces with vertex indices that are out of range")
    return meshes


def _read_bytes(path: Path) -> bytes:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than {MAX_FILE_BYTES // 10**6} MB: reduce its resolution first")
    return path.read_bytes()


def _check_triangle_count(path: Path, triangle_count: int) -> None:
    if triangle_count > MAX_TRIANGLES:
        raise InputError(
            f"mesh {path} has at least {triangle_count:,} triangles; the limit is {MAX_TRIANGLES:,}: decimate it first"
        )


def _estimate_triangle_count(data: bytes, file_type: str) -> int:
    """Return a lower bound from a header or a keyword count. Parsing a large file takes gigabytes of memory."""
    match file_type:
        case "obj":
            return max(data.count(b"\nf "), data.count(b"\nv ") // 3)
        case "ply":
            header_match = re.search(rb"element\s+face\s+(\d+)", data[:65536])
            return int(header_match[1]) if header_match else 0
        case "stl":
            binary_count = int.from_bytes(data[80:84], "little")
            return binary_count if len(data) == 84 + 50 * binary_count else data.count(b"endfacet")
        case _:
            header = json.loads(data[20 : 20 + int.from_bytes(data[12:16], "little")])
            return max((accessor["count"] // 3 for accessor in header.get("accessors", ())), default=0)


class _AssetResolver(trimesh.resolvers.FilePathResolver):
    """Finds the files that the mesh `mesh_path` references, and keeps the latest failure in `error`.

    trimesh ignores such failures and returns a grey mesh, and a model trained on that would match no real image.
    """

    def __init__(self, mesh_path: Path) -> None:
        super().__init__(str(mesh_path))
        self._mesh_path = mesh_path
        self._directories = [mesh_path.parent]
        self._material_text = ""
        self.error: InputError | None = None

    def link_materials(self, obj_text: str) -> str:
        """Return `obj_text` with its material libraries merged into one, and a defined material for every face."""
        obj_text = re.sub(r"(?m)^#.*$", "", obj_text.removeprefix("\ufeff"))  # trimesh finds keywords in comments.
        statements = dict.fromkeys(name.strip() for name in re.findall(r"(?m)^mtllib[ \t]+(\S.*)$", obj_text))
        # One statement names either a file with spaces in its name, or several files.
        names = [
            name
            for statement in statements
            for name in ([statement] if self._find_file(statement) else re.split(r"(?i)(?<=\.mtl)\s+", statement))
        ]
        paths = [self._require_file(name) for name in names]
        self._directories = [*(path.parent for path in paths), *self._directories]
        self._material_text = "\n".join(
            trimesh.util.decode_text(_read_bytes(path)).removeprefix("\ufeff") for path in paths
        )
        defined = {" ".join(name.split()) for name in re.findall(r"(?mi)^\s*newmtl[ \t]+(.*)$", self._material_text)}
        used = {name.strip() for name in re.findall(r"(?m)^usemtl[ \t]+(.*)$", obj_text)}
        if len(defined) == 1:
            obj_text = f"usemtl {defined.pop()}\n" + re.sub(r"(?m)^usemtl\b.*$", "", obj_text)
        elif defined and not used & defined:
            raise InputError(
                f"mesh {self._mesh_path} has no usemtl statement that selects one of its materials "
                f"({', '.join(sorted(defined)):.200})"
            )
        return f"mtllib {_MATERIAL_LIBRARY_NAME}\n{obj_text}"

    @override
    def get(self, name: str) -> bytes:
        if name == _MATERIAL_LIBRARY_NAME:
            return self._material_text.encode()
        try:
            data = _read_bytes(self._require_file(parse_texture_statement(name).file_name))
            if self._mesh_path.suffix.lower() != ".glb":  # A GLB file can also reference binary buffers.
                Image.open(BytesIO(data))
        except InputError as error:
            self.error = error
            raise
        except (OSError, Image.DecompressionBombError) as error:
            self.error = InputError(f"mesh {self._mesh_path} has the texture {name!r}, which cannot be read: {error}")
            raise
        return data

    def _require_file(self, name: str) -> Path:
        if path := self._find_file(name):
            return path
        raise InputError(f"mesh {self._mesh_path} references the file {name!r}, which does not exist")

    def _find_file(self, name: str) -> Path | None:
        """Resolve `name` as Windows would, and then without each leading directory of the exporter's machine."""
        parts = PurePosixPath(name.strip('"').replace("\\", "/")).parts
        for first_index in range(len(parts)):
            for path in self._directories:
                for part in parts[first_index:]:
                    siblings = path.iterdir() if os.path.isdir(path) and not os.path.exists(path / part) else ()
                    path = next((item for item in siblings if item.name.lower() == part.lower()), path / part)
                if os.path.isfile(path):
                    return path
        return None
