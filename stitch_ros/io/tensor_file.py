"""The file format of models and maps: safetensors with a versioned JSON header and a checksum."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from pydantic import BaseModel

from stitch_ros.errors import InputError

type Tensors = dict[str, np.ndarray]
# Converts the parsed JSON header and the tensors of one format version to those of the next.
type Migration = Callable[[dict[str, Any], Tensors], tuple[dict[str, Any], Tensors]]

MAX_HEADER_BYTES = 20_000_000


def compute_checksum(text: str, tensors: Tensors) -> str:
    """Return the hexadecimal SHA-256 of `text` and of the names, types, shapes and values of `tensors`."""
    digest = hashlib.sha256(text.encode())
    for name in sorted(tensors):
        digest.update(f"{name} {tensors[name].dtype} {tensors[name].shape}".encode())
        digest.update(tensors[name].tobytes())
    return digest.hexdigest()


def _read_header_size(path: Path) -> int:
    with path.open("rb") as file:
        return int.from_bytes(file.read(8), "little")


@dataclass(frozen=True)
class TensorFormat:
    """One type of tensor file.

    Attributes:
        name: The type's name, in the file's metadata and in error messages.
        version: The version that `encode` writes.
        max_bytes: The size above which a file is rejected without being read.
        migrations: For each version from 1 to `version - 1`, the conversion to the next version.
        check_shapes: Called with the stored shapes by tensor name, before any tensor is read. May raise InputError.
    """

    name: str
    version: int
    max_bytes: int
    migrations: Mapping[int, Migration] = field(default_factory=dict)
    check_shapes: Callable[[dict[str, tuple[int, ...]]], None] | None = None

    def __post_init__(self) -> None:
        if sorted(self.migrations) != list(range(1, self.version)):
            raise ValueError(f"{self.name} version {self.version} needs one migration from each earlier version")

    def encode(self, header: BaseModel, tensors: Tensors) -> bytes:
        """Return the bytes of a file that contains `header`, serialised by field alias, and `tensors`."""
        header_json = header.model_dump_json(by_alias=True)
        tensors = {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
        metadata = {"format": f"stitch_ros {self.name}", "version": str(self.version), "header": header_json}
        return safetensors.numpy.save(tensors, {**metadata, "sha256": compute_checksum(header_json, tensors)})

    def is_format_of(self, path: Path) -> bool:
        """Return whether the file at `path` declares this type. Only its header is read, and nothing is validated."""
        with suppress(safetensors.SafetensorError, OSError):
            if path.is_file() and _read_header_size(path) <= MAX_HEADER_BYTES:
                with safetensors.safe_open(path, "numpy") as file:
                    return (file.metadata() or {}).get("format") == f"stitch_ros {self.name}"
        return False

    @contextmanager
    def open_file[Header: BaseModel](self, path: Path, header_type: type[Header]) -> Iterator[tuple[Header, Tensors]]:
        """Yield the header, as `header_type`, and the tensors of the file at `path`, migrated to `version`.

        Lookup, value and type errors in the `with` block are also reported as a damaged file, by an InputError.
        """
        if not path.is_file():
            raise InputError(f"{self.name} {path} does not exist")
        if path.stat().st_size > self.max_bytes:
            raise InputError(f"{self.name} {path} is larger than {self.max_bytes // 10**6} MB")
        try:
            header_json, tensors = self._read_and_migrate(path)
            yield header_type.model_validate_json(header_json), tensors
        except (safetensors.SafetensorError, OSError, LookupError, ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"{self.name} {path} is damaged: {error}") from error

    def _read_and_migrate(self, path: Path) -> tuple[str, Tensors]:
        if MAX_HEADER_BYTES < _read_header_size(path) < path.stat().st_size:
            raise InputError(f"{self.name} {path} has a header larger than {MAX_HEADER_BYTES // 10**6} MB")
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != f"stitch_ros {self.name}":
                raise InputError(f"{path} is not a stitch_ros {self.name}")
            file_version = int(metadata["version"])
            if file_version > self.version:
                raise InputError(
                    f"{self.name} {path} has format version {file_version}, "
                    f"and this release reads up to version {self.version}: upgrade stitch_ros"
                )
            if file_version < 1:
                raise ValueError(f"its format version is {file_version}")
            names = file.keys()
            if self.check_shapes:
                self.check_shapes({name: tuple(file.get_slice(name).get_shape()) for name in names})
            tensors = {name: file.get_tensor(name) for name in names}
        header_json = metadata["header"]
        if metadata["sha256"] != compute_checksum(header_json, tensors):
            raise ValueError("its checksum does not match")
        for version in range(file_version, self.version):
            header, tensors = self.migrations[version](json.loads(header_json), tensors)
            header_json = json.dumps(header)
        return header_json, tensors
