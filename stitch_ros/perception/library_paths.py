"""The locations of model files. A library is a directory with one file per object class."""

import re
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from platformdirs import user_data_path

from stitch_ros.errors import InputError
from stitch_ros.io.files import get_share_path

MODEL_SUFFIX = ".safetensors"
MAX_MODEL_COUNT = 2000
MAX_FILE_NAME_BYTES = 255


def get_user_library() -> Path:
    """Return the directory to which `stitch teach` writes by default."""
    return user_data_path("stitch_ros") / "models"


def get_paper_library() -> Path:
    """Return the directory of the shipped models for `method:=paper`."""
    return get_share_path("sim/models/paper")


def get_model_path(library: Path, name: str) -> Path:
    """Return the file for the class `name` in the directory `library`. Raise InputError for an invalid name."""
    file_name = f"{name}{MODEL_SUFFIX}"
    if not re.fullmatch(r"\w[\w .()+-]{0,99}", name) or len(file_name.encode()) > MAX_FILE_NAME_BYTES:
        raise InputError(f"{name!r} is not a valid model name: use up to 100 letters, digits, spaces and _ . ( ) + -")
    return library / file_name


def find_models(library: Path | None = None, required: Iterable[str] = ()) -> list[Path]:
    """Return one model file per class name in the directory `library`.

    By default, return the shipped models and the user's, which replace shipped ones of the same name. Raise
    InputError if a class name in `required` has no model, or if there are more than MAX_MODEL_COUNT.
    """
    if library and not library.is_dir():
        raise InputError(f"the model library {library} is not a directory")
    directories = [library] if library else [get_share_path("sim/models"), get_user_library()]
    paths_by_name = {
        path.stem: path
        for directory in directories
        for path in sorted(islice(directory.glob(f"[!.]*{MODEL_SUFFIX}"), MAX_MODEL_COUNT + 1))
    }
    location = " or ".join(map(str, directories))
    if len(paths_by_name) > MAX_MODEL_COUNT:
        raise InputError(f"the library in {location} exceeds the limit of {MAX_MODEL_COUNT:,} models")
    if missing_names := sorted(set(required) - set(paths_by_name)):
        raise InputError(f"no model of {', '.join(missing_names)} in {location}: run `stitch teach`")
    return list(paths_by_name.values())
