"""Scene descriptions: an optional building, and the poses of objects in the world frame."""

import os
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from stitch_ros.config import Settings, validate_settings
from stitch_ros.errors import InputError
from stitch_ros.geometry.se2 import SE2
from stitch_ros.io.files import expand_user_path, get_share_path
from stitch_ros.io.scene_path import MJCF_SUFFIXES, resolve_scene_path
from stitch_ros.io.yaml_file import read_yaml

MESH_SUFFIXES = (".obj", ".stl", ".ply", ".glb")
APARTMENT = "apartment"  # The value of `Scene.world` that selects the built-in building.
BOUNDS_MARGIN_M = 2.0
MAX_COORDINATE_M = 50.0
MAX_OBJECT_COUNT = 250  # Labels are 8-bit.
GENERIC_MESH_STEMS = ("model", "textured", "mesh", "scene")

UpAxis = Literal["y", "z"]
type Bounds = tuple[float, float, float, float]  # x min, y min, x max, y max, in metres.


def list_builtin_objects() -> list[str]:
    """Return the sorted names of the built-in objects."""
    return sorted(path.stem for path in get_share_path("sim/objects").glob("*.xml"))


class Shape(Settings):
    """A built-in object or a mesh."""

    object: str = Field(description="A built-in object's name or a mesh file")
    name: str | None = Field(None, description="The name of its model")
    size: float | None = Field(None, ge=0.02, le=5, description="A mesh's longest side in metres")
    up: UpAxis | None = Field(None, description="A mesh's upward axis")

    @property
    def is_mesh(self) -> bool:
        """Whether `object` names a mesh file."""
        return self.object.lower().endswith(MESH_SUFFIXES)

    @property
    def class_name(self) -> str:
        """The name of its model. Scanners give every mesh the same file name; the directory's name is then used."""
        path = Path(self.object)
        is_generic = self.is_mesh and path.stem.lower() in GENERIC_MESH_STEMS
        return self.name or (path.absolute().parent.name if is_generic else path.stem)

    @model_validator(mode="after")
    def _validate_source(self) -> Self:
        if not self.is_mesh and self.object not in list_builtin_objects():
            raise ValueError(
                f"{self.object!r:.200} is neither a mesh ({', '.join(MESH_SUFFIXES)}) "
                f"nor a built-in object ({', '.join(list_builtin_objects())})"
            )
        if not self.is_mesh and (self.size or self.up):
            raise ValueError(f"size and up apply to meshes, and {self.object!r} is built in")
        return self


class Placement(Shape):
    """A shape and its pose in the world frame."""

    x: float = Field(0.0, ge=-48, le=48)
    y: float = Field(0.0, ge=-48, le=48)
    yaw_deg: float = 0.0
    stand_height_m: float = Field(0.0, ge=0, le=1, description="The height of a box on which the object stands")
    clutter: bool = Field(False, description="Only an obstacle: it needs no model")

    @property
    def shape(self) -> Shape:
        """The shape, without its pose."""
        return Shape(**self.model_dump(include=set(Shape.model_fields)))

    @property
    def pose(self) -> SE2:
        """T_world_object."""
        return SE2(self.x, self.y, float(np.radians(self.yaw_deg)))


class StartPose(Settings):
    """The robot's initial pose in a building's frame."""

    x: float
    y: float
    yaw_deg: float = 0.0

    @property
    def pose(self) -> SE2:
        """T_world_start."""
        return SE2(self.x, self.y, float(np.radians(self.yaw_deg)))


class Scene(Settings):
    """Objects on an open floor, where the robot starts at the origin facing +x, or a building with optional objects."""

    objects: tuple[Placement, ...] = Field((), max_length=MAX_OBJECT_COUNT)
    bounds: tuple[float, float, float, float] | None = Field(None, description="x min, y min, x max, y max")
    world: str | None = Field(None, description=f"The building: an MJCF file, or {APARTMENT!r}")
    start: StartPose | None = Field(None, description="The start pose in a building; by default it is sampled")

    @model_validator(mode="after")
    def _validate_layout(self) -> Self:
        if self.world is not None:
            if self.world != APARTMENT and not self.world.lower().endswith(MJCF_SUFFIXES):
                raise ValueError(f"world {self.world!r:.200} is neither an MJCF file (.xml) nor {APARTMENT!r}")
            if self.bounds:
                raise ValueError("bounds cannot be combined with world: the building's walls bound the robot")
            return self
        if not self.objects:
            raise ValueError("objects: at least 1 object is required, unless the scene has a world")
        if self.start:
            raise ValueError("start requires a world; without one the robot starts at 0, 0")
        x_min, y_min, x_max, y_max = bounds = self.drivable_bounds
        if not (x_min < 0 < x_max and y_min < 0 < y_max and max(map(abs, bounds)) <= MAX_COORDINATE_M):
            raise ValueError(
                "bounds are [x min, y min, x max, y max], "
                f"and must contain the robot's start at 0, 0 and lie within {MAX_COORDINATE_M:g} m of it"
            )
        return self

    @property
    def drivable_bounds(self) -> Bounds:
        """`bounds`, or the bounding box of the objects and the origin with a margin.

        A building's extent depends on its geometry: use `Simulator.floor_plan.bounds` for it.
        """
        if self.bounds:
            return self.bounds
        x, y = [0.0, *(item.x for item in self.objects)], [0.0, *(item.y for item in self.objects)]
        return min(x) - BOUNDS_MARGIN_M, min(y) - BOUNDS_MARGIN_M, max(x) + BOUNDS_MARGIN_M, max(y) + BOUNDS_MARGIN_M


def load_scene(name_or_file: str) -> Scene:
    """Return the scene `name_or_file`: a shipped scene's name, a YAML scene file, or an MJCF world.

    Paths in a scene file are relative to that file. Raise InputError if it or a file that it names is missing.
    """
    path = resolve_scene_path(name_or_file)
    if path.suffix.lower() in MJCF_SUFFIXES:
        return Scene(world=str(path))
    if not isinstance(document := read_yaml(path), dict):
        raise InputError(f"scene {path} must have a list under `objects:`")
    scene = validate_settings(Scene, document, f"scene {path}")

    def resolve_path(relative_path: str) -> str:
        resolved_path = path.parent / expand_user_path(relative_path)
        if not os.path.isfile(resolved_path):
            raise InputError(f"scene {path} names the file {resolved_path}, which does not exist")
        return str(resolved_path)

    objects = tuple(
        item.model_copy(update={"object": resolve_path(item.object)}) if item.is_mesh else item
        for item in scene.objects
    )
    world = resolve_path(scene.world) if scene.world and scene.world != APARTMENT else scene.world
    return scene.model_copy(update={"objects": objects, "world": world})
