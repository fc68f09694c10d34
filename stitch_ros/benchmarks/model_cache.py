"""Trained models for the benchmarks, cached by mesh, settings and training code."""

import ast
import hashlib
import shutil
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import ModuleType

from platformdirs import user_cache_path

from stitch_ros.errors import InputError
from stitch_ros.interfaces.robot_model import DriveType
from stitch_ros.io.files import get_share_path
from stitch_ros.simulation.scene import Shape
from stitch_ros.training import from_mesh
from stitch_ros.training.from_mesh import MeshTrainingJob, run_training_jobs

SHIPPED_DRIVE: DriveType = "holonomic"
SHIPPED_CAMERA_HEIGHT_M = 0.3
_SOURCE_ROOT = Path(__file__).parents[2]


@cache
def get_cache_directory(trainer: ModuleType = from_mesh) -> Path:
    """Return the directory for models trained by the current code of `trainer` and of all that it imports.

    Comments and formatting do not change the directory.
    """
    syntax_trees: dict[Path, str] = {}
    pending_paths = [Path(str(trainer.__file__))]
    while pending_paths:
        if (path := pending_paths.pop()) not in syntax_trees and path.is_file():
            syntax_trees[path] = ast.dump(tree := ast.parse(path.read_bytes()))
            pending_paths += _list_imported_paths(tree)
    digest = hashlib.sha256("".join(sorted(syntax_trees.values())).encode())
    return user_cache_path("stitch_ros") / digest.hexdigest()[:12]


def prepare_models(
    shapes: Sequence[Shape], drive: DriveType = SHIPPED_DRIVE, camera_height_m: float = SHIPPED_CAMERA_HEIGHT_M
) -> list[Path]:
    """Return the model file of each of `shapes`, after training those that are neither shipped nor cached."""
    jobs = [MeshTrainingJob(shape, get_share_path("sim/models"), camera_height_m, drive) for shape in shapes]
    if (drive, camera_height_m) != (SHIPPED_DRIVE, SHIPPED_CAMERA_HEIGHT_M) or any(shape.is_mesh for shape in shapes):
        jobs = [replace(job, library=get_cache_directory() / job.compute_config_hash()) for job in jobs]
        for result in run_training_jobs([job for job in jobs if not job.model_path.exists()]):
            if result.error:
                raise InputError(result.error)
    return [job.model_path for job in jobs]


def create_library(shapes: Sequence[Shape], library: Path) -> Path:
    """Copy the models of `shapes` into the directory `library`, and return it."""
    library.mkdir(parents=True, exist_ok=True)
    for path in prepare_models(shapes):
        shutil.copy(path, library)
    return library


def _list_imported_paths(tree: ast.Module) -> list[Path]:
    """Return the files that the `from` imports in `tree` refer to, if they are modules of this package."""
    return [
        _SOURCE_ROOT.joinpath(*name.split(".")).with_suffix(".py")
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom) and node.module and node.module.startswith("stitch_ros")
        for name in (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))
    ]
