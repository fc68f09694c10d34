"""ROS 2 parameter files, read without ROS and with rcl's rules for selecting sections."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stitch_ros.errors import InputError
from stitch_ros.io.yaml_file import read_yaml

type ParameterValue = bool | int | float | str | list[float] | list[str]

PARAMETERS_KEY = "ros__parameters"
MAX_NAME_LENGTH = 255


@dataclass(frozen=True)
class ParameterSection:
    """The `ros__parameters` under one node name pattern.

    Attributes:
        path: The file that contains the section.
        pattern: The section's nested keys, joined by slashes. `*` matches one name, and `**` any number of names.
        content: The unvalidated YAML under `ros__parameters`.
    """

    path: Path
    pattern: str
    content: object

    @property
    def node_name(self) -> str | None:
        """The last name of the pattern, or None if that is a wildcard."""
        name = self.pattern.rpartition("/")[2]
        return None if name in ("*", "**") else name

    def matches_node(self, namespace: str, node_name: str) -> bool:
        """Return whether the section applies to the node `node_name` in `namespace`.

        As in Nav2's launch files, a pattern without a leading slash may also be relative to `namespace`.
        """
        tokens = _split_name(self.pattern)
        is_relative = not self.pattern.startswith("/")
        return _match_tokens(tokens, [*_split_name(namespace), node_name]) or (
            is_relative and _match_tokens(tokens, [node_name])
        )

    def parse_values(self) -> dict[str, ParameterValue]:
        """Return the parameters by dotted name. Raise InputError for a value that ROS cannot represent."""
        source = f"{self.path}: {self.pattern}"
        if not isinstance(self.content, dict | None):
            raise InputError(f"{source}: {PARAMETERS_KEY} must contain `name: value` entries")
        values = {}
        for name, value in _flatten_mapping(self.content or {}, "", source):
            if name in values:
                raise InputError(f"{source}: {name!r} is given twice")
            values[name] = _convert_value(value, f"{source}: {name}")
        return values


def read_parameter_sections(path: Path) -> list[ParameterSection]:
    """Return the sections of the parameter file at `path`, in file order. Their values are not validated."""
    document = read_yaml(path)
    if not isinstance(document, dict) or PARAMETERS_KEY in document:
        raise InputError(f"{path} must map node names, or /** for all nodes, to their {PARAMETERS_KEY}")
    return list(_find_sections(document, "", path))


def select_node_values(sections: list[ParameterSection], namespace: str, node_name: str) -> dict[str, ParameterValue]:
    """Merge the `sections` that apply to `node_name` in `namespace`. As in rcl, the last section takes precedence."""
    values: dict[str, ParameterValue] = {}
    for section in sections:
        if section.matches_node(namespace, node_name):
            values |= section.parse_values()
    return values


def _find_sections(mapping: dict[Any, Any], pattern: str, path: Path) -> Iterator[ParameterSection]:
    for key, value in mapping.items():
        child_pattern = _check_name_length(f"{pattern.removesuffix('/')}/{key}" if pattern else str(key), str(path))
        if key == PARAMETERS_KEY:
            yield ParameterSection(path, pattern, value)
        elif isinstance(value, dict):
            yield from _find_sections(value, child_pattern, path)
        elif value is not None:
            raise InputError(f"{path}: {child_pattern!r} has a value, but is not under a node's {PARAMETERS_KEY}")


def _split_name(name: str) -> list[str]:
    return [token for token in name.split("/") if token]


def _match_tokens(pattern_tokens: list[str], name_tokens: list[str]) -> bool:
    """Match in O(len(pattern_tokens) * len(name_tokens)); a regular expression would backtrack on repeated `**`."""
    matched_lengths = {0}
    for token in pattern_tokens:
        if not matched_lengths:
            return False
        if token == "**":
            matched_lengths = set(range(min(matched_lengths), len(name_tokens) + 1))
        else:
            matched_lengths = {
                index + 1 for index, name in enumerate(name_tokens) if index in matched_lengths and token in ("*", name)
            }
    return len(name_tokens) in matched_lengths


def _flatten_mapping(mapping: dict[Any, Any], prefix: str, source: str) -> Iterator[tuple[str, object]]:
    for key, value in mapping.items():
        name = _check_name_length(f"{prefix}{key}", source)
        if isinstance(value, dict):
            yield from _flatten_mapping(value, f"{name}.", source)
        else:
            yield name, value


def _check_name_length(name: str, source: str) -> str:
    if len(name) > MAX_NAME_LENGTH:
        raise InputError(f"{source}: the name {name[:40]!r}... is longer than {MAX_NAME_LENGTH} characters")
    return name


def _convert_value(value: object, source: str) -> ParameterValue:
    if isinstance(value, str) and "\0" in value:
        raise InputError(f"{source} contains a NUL character")
    if isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list) and value:
        if all(type(item) in (int, float) for item in value):
            return [float(item) for item in value]  # ROS rejects a list that mixes 1 and 1.5.
        if all(isinstance(item, str) for item in value):
            return value
    raise InputError(f"{source} must be a number, a string, true, false, or a non-empty list of numbers or of strings")
