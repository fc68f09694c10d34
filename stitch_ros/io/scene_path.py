"""The location of a scene. Launch files use this module, so it needs no library."""

import os
from pathlib import Path

from stitch_ros.errors import InputError
from stitch_ros.io.files import expand_user_path, get_share_path

MJCF_SUFFIXES = (".xml", ".mjcf")


def resolve_scene_path(name_or_file: str) -> Path:
    """Return the file of `name_or_file`, a shipped scene's name or a path. Raise InputError if there is none."""
    shipped_paths = {path.stem: path for path in get_share_path("sim/scenes").glob("*.yaml")}
    path = shipped_paths.get(name_or_file, expand_user_path(name_or_file))
    if not os.path.isfile(path):
        raise InputError(f"scene {name_or_file!r} is neither a file nor one of: {', '.join(sorted(shipped_paths))}")
    return path
