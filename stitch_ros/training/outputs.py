"""The files that training writes, and the checks that protect earlier results."""

import os
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from stitch_ros.errors import InputError
from stitch_ros.io.files import check_writable, write_image
from stitch_ros.perception.library import LibraryModel, save_model
from stitch_ros.perception.library_paths import MAX_MODEL_COUNT, find_models, get_model_path

FIRST_FRAME_SUFFIX, CONTACT_SHEET_SUFFIX = ".first", ".masks"
PENDING_DIRECTORY_NAME = "pending"


def normalise_name(name: str) -> str:
    """Return a key that is equal for the spellings of `name` that a case-insensitive file system equates."""
    return unicodedata.normalize("NFD", name).casefold()


@dataclass(frozen=True)
class TrainingOutputs:
    """The model of the class `name` in `library`, and its images in `report_directory`, if that is given.

    An existing file of the model's name is replaced only if `overwrite`.
    """

    name: str
    library: Path
    report_directory: Path | None
    overwrite: bool

    @property
    def model_path(self) -> Path:
        """The model's file."""
        return get_model_path(self.library, self.name)

    def check_destination(self) -> None:
        """Raise InputError unless the result can be saved. No file is modified."""
        path = self.model_path
        if normalise_name(self.name).endswith((FIRST_FRAME_SUFFIX, CONTACT_SHEET_SUFFIX)):
            raise InputError(f"the report of {self.name!r} would collide with another model's: give another --name")
        existing_paths = find_models(self.library) if self.library.is_dir() else []
        for other in existing_paths:
            if other.name != path.name and normalise_name(other.name) == normalise_name(path.name):
                raise InputError(f"{path} differs from {other} only in case: give another --name")
        if not os.path.lexists(path) and len(existing_paths) >= MAX_MODEL_COUNT:
            raise InputError(f"the library {self.library} has reached the limit of {MAX_MODEL_COUNT:,} models")
        if os.path.lexists(path) and not self.overwrite:
            raise InputError(f"{path} exists already: give another --name, or --again to replace it")
        check_writable(path)
        if self.report_directory:
            check_writable(self._get_image_path(""))

    def write_preview(self, suffix: str, image: np.ndarray) -> Path:
        """Write the RGB `image`, which the user needs even if training fails, and return its path.

        If the file NAME`suffix`.png exists, `image` goes to a subdirectory until `save_result` is called.
        """
        is_occupied = os.path.lexists(self._get_image_path(suffix))
        path = self._get_image_path(suffix, is_pending=is_occupied)
        write_image(path, image)
        return path

    def save_result(
        self, model: LibraryModel, write_report: Callable[[Path], object], previews: dict[str, np.ndarray] | None = None
    ) -> None:
        """Save `model`, its report, which `write_report` writes to a path, and the final `previews`, by suffix."""
        self.check_destination()  # Another process may have written a model during training.
        save_model(model, self.library)
        if not self.report_directory:
            return
        write_report(self._get_image_path(""))
        for suffix, image in (previews or {}).items():
            write_image(self._get_image_path(suffix), image)
            self._get_image_path(suffix, is_pending=True).unlink(missing_ok=True)
        with suppress(OSError):  # It is absent, or contains the previews of other models.
            (self.report_directory / PENDING_DIRECTORY_NAME).rmdir()

    def _get_image_path(self, suffix: str, is_pending: bool = False) -> Path:
        assert self.report_directory
        directory = self.report_directory / PENDING_DIRECTORY_NAME if is_pending else self.report_directory
        return directory / f"{self.name}{suffix}.png"
