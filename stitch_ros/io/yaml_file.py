"""A YAML reader for the files that users edit, with limits on size, depth and alias expansion."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, cast

import yaml

from stitch_ros.errors import InputError

# Each limit also applies to the document after its aliases are expanded.
MAX_YAML_BYTES = 1_000_000
MAX_YAML_DEPTH = 20
MAX_YAML_NODE_COUNT = 50_000

_TAG_PREFIX = "tag:yaml.org,2002:"
# Unlike YAML 1.1, 1e-3 is a number, 045 is decimal, and times and dates are strings. Integers fit in 64 bits.
_SCALAR_PATTERNS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE|yes|Yes|YES|no|No|NO|on|On|ON|off|Off|OFF",
    "int": r"[-+]?[0-9]{1,18}|0x[0-9a-fA-F]{1,15}",
    "float": r"[-+]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|\.(?:inf|Inf|INF))|\.(?:nan|NaN|NAN)",
    "merge": r"<<",
}
_SYNTAX_ADVICE = {
    b"\t": "indent with spaces, not tabs",
    "\N{NO-BREAK SPACE}".encode(): "replace non-breaking spaces with ordinary ones",
    b"```": "remove the Markdown code fence",
}


def read_yaml(path: Path) -> Any:
    """Return the document at `path` as dictionaries, lists and scalars. Raise InputError if it is invalid."""
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"cannot read {path}: it is not a regular file")
        with path.open("rb") as file:
            data = file.read(MAX_YAML_BYTES + 1)
        if len(data) > MAX_YAML_BYTES:
            raise InputError(f"{path} is larger than {MAX_YAML_BYTES:,} bytes")
        _check_limits(data, path)
        return yaml.load(data, _StrictLoader)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except yaml.reader.ReaderError as error:
        raise InputError(f"{path} is not UTF-8 or UTF-16 text: {error.reason} at byte {error.position}") from error
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in str(error.problem):  # libyaml scans ahead, and reaches its own limit first.
            raise InputError(f"{path} is nested deeper than {MAX_YAML_DEPTH} levels") from error
        raise InputError(f"{path} is not valid YAML: {_describe_syntax_error(error, data)}") from error
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:  # A value contradicts its `!!` tag.
        raise InputError(f"{path} is not valid YAML: {error!s:.200}") from error


class _StrictLoader(yaml.CSafeLoader):
    """Resolves scalars by _SCALAR_PATTERNS, and rejects duplicate keys, of which PyYAML would keep the last."""

    yaml_implicit_resolvers: ClassVar[dict] = {  # type: ignore[misc]
        None: [(_TAG_PREFIX + name, re.compile(rf"(?:{pattern})\Z")) for name, pattern in _SCALAR_PATTERNS.items()]
    }

    def __init__(self, stream: bytes) -> None:
        super().__init__(stream)
        self._checked_nodes: set[yaml.MappingNode] = set()

    def construct_yaml_int(self, node: yaml.ScalarNode) -> int:
        return int(node.value, 16 if node.value.startswith("0x") else 10)

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        """Check the keys of `node` once, before `<<` merges in the keys that it may override."""
        if node not in self._checked_nodes:
            self._checked_nodes.add(node)
            keys = set()
            for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
                if key.value in keys:
                    raise yaml.MarkedYAMLError(problem=f"{key.value!r:.60} is given twice", problem_mark=key.start_mark)
                keys.add(key.value)
        super().flatten_mapping(node)


_StrictLoader.add_constructor(_TAG_PREFIX + "int", _StrictLoader.construct_yaml_int)


@dataclass
class _ExpandedSize:
    """The size of a node and its descendants, with aliases expanded."""

    node_count: int = 1
    character_count: int = 0
    depth: int = 0


def _check_limits(data: bytes, path: Path) -> None:
    """Check the expanded size of `data` from the parser's events, before any object is constructed."""
    total = _ExpandedSize(node_count=0)
    open_collections: list[tuple[str | None, _ExpandedSize]] = []
    sizes_by_anchor: dict[str | None, _ExpandedSize] = {}
    for event in yaml.parse(data, _StrictLoader):
        if isinstance(event, yaml.CollectionEndEvent):
            anchor, size = open_collections.pop()
            sizes_by_anchor[anchor] = size
            continue
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in sizes_by_anchor:
                mark = cast("yaml.Mark", event.start_mark)
                problem = f"the alias *{event.anchor} is undefined or recursive"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=mark)
            size = sizes_by_anchor[event.anchor]
        elif isinstance(event, yaml.ScalarEvent):
            size = sizes_by_anchor[event.anchor] = _ExpandedSize(character_count=len(event.value))
        elif isinstance(event, yaml.CollectionStartEvent):
            size = _ExpandedSize(depth=1)
        else:
            continue
        for distance, ancestor in enumerate([*(size for _, size in reversed(open_collections)), total], start=1):
            ancestor.node_count += size.node_count
            ancestor.character_count += size.character_count
            ancestor.depth = max(ancestor.depth, distance + size.depth)
        if len(open_collections) + size.depth > MAX_YAML_DEPTH:
            raise InputError(f"{path} is nested deeper than {MAX_YAML_DEPTH} levels")
        if total.node_count > MAX_YAML_NODE_COUNT:
            raise InputError(f"{path} has more than {MAX_YAML_NODE_COUNT:,} keys and values, with aliases expanded")
        if total.character_count > MAX_YAML_BYTES:
            raise InputError(f"{path} is larger than {MAX_YAML_BYTES:,} bytes, with aliases expanded")
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, size))


def _describe_syntax_error(error: yaml.MarkedYAMLError, data: bytes) -> str:
    message = ", ".join(filter(None, (error.context, error.problem)))
    if (mark := error.problem_mark) is None:
        return message
    # A non-breaking space makes a line parse as text, and the parser fails on the next line.
    lines = b"".join(data.splitlines()[max(mark.line - 1, 0) : mark.line + 1])
    advice = "".join(f"{text}; " for pattern, text in _SYNTAX_ADVICE.items() if pattern in lines)
    return f"line {mark.line + 1}, column {mark.column + 1}: {advice}{message}"
