"""Checks for the mistakes in a parameter file that ROS ignores: misplaced parameters and misspelt node names."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from difflib import SequenceMatcher
from itertools import pairwise
from pathlib import Path

from stitch_ros.config import Settings, describe_unknown_name, list_setting_names
from stitch_ros.errors import InputError
from stitch_ros.io.parameter_file import ParameterSection, read_parameter_sections, select_node_values
from stitch_ros.ros.launching.processes import PARAMS_FILE_PARAMETER, ROBOT_NODES, resolve_parameter_file
from stitch_ros.ros.parameter_registry import (
    FRAMEWORK_PARAMETER_NAMES,
    NODE_PARAMETER_NAMES,
    NODE_PARAMETER_TYPES,
    validate_parameters,
)

MIN_MISSPELLING_SIMILARITY = 0.85  # One transposition in "planner" gives 0.857.


def check_parameter_file(params_file: Path | None, namespace: str, node_names: Iterable[str] = ROBOT_NODES) -> None:
    """Raise InputError if `params_file` gives one of `node_names` in `namespace` a misplaced or unknown parameter."""
    sections = read_parameter_sections(resolve_parameter_file(params_file))
    for node_name in node_names:
        _check_sections(sections, namespace, node_name)
        if patterns := _list_unmatched_patterns(sections, namespace, node_name):
            logging.getLogger(__name__).warning(
                "%s: ignoring %s, because the %s is in the namespace /%s",
                *(params_file, ", ".join(patterns), node_name, namespace.strip("/")),
            )


def check_node_parameter_files(
    node_name: str, namespace: str, values: Mapping[str, object], arguments: Sequence[str]
) -> None:
    """Check the parameter files of a starting node, which received `values` and the command line `arguments`.

    This package's launch files name the user's file in `values`, and generate the one on the command line.
    """
    if params_file := values.get(PARAMS_FILE_PARAMETER):
        check_parameter_file(Path(str(params_file)), namespace, [node_name])
        return
    for option, value in pairwise(arguments):
        if option == "--params-file":
            check_parameter_file(Path(value).absolute(), namespace, [node_name])


def load_node_parameters[Parameters: Settings](
    parameter_type: type[Parameters], node_name: str, params_file: Path | None, namespace: str | None
) -> Parameters:
    """Return the `parameter_type` that `params_file` gives `node_name` in `namespace`, without ROS.

    The result's `model_fields_set` holds only the names in the file. If `namespace` is None, the root namespace is
    used, and a file whose sections for `node_name` are all in other namespaces is rejected.
    """
    sections = read_parameter_sections(resolve_parameter_file(params_file))
    if namespace is None and (patterns := _list_unmatched_patterns(sections, "", node_name)):
        raise InputError(f"{params_file} configures {', '.join(patterns)}: select the robot with --namespace")
    _check_sections(sections, namespace or "", node_name)
    return validate_parameters(parameter_type, select_node_values(sections, namespace or "", node_name), node_name)


def _check_sections(sections: list[ParameterSection], namespace: str, node_name: str) -> None:
    for section in sections:
        if section.matches_node(namespace, node_name):
            for name in section.parse_values():
                _check_parameter_name(section, node_name, name)
        elif _is_misspelt_section(section, namespace, node_name):
            raise InputError(f"{section.path}: unknown node {section.pattern!r} (did you mean {node_name!r}?)")


def _check_parameter_name(section: ParameterSection, node_name: str, name: str) -> None:
    top_level_name = name.partition(".")[0]
    owners = [owner for owner, names in NODE_PARAMETER_NAMES.items() if top_level_name in names]
    if top_level_name in FRAMEWORK_PARAMETER_NAMES or node_name in owners or (owners and section.node_name is None):
        return
    source = f"{section.path}: {section.pattern}"
    if owners:
        raise InputError(
            f"{source}: {name!r} is not a parameter of the {node_name}: move it to {' or '.join(owners)}, or to /**"
        )
    known_names = NODE_PARAMETER_NAMES["simulator"].union(*map(list_setting_names, NODE_PARAMETER_TYPES.values()))
    raise InputError(f"{source}: {describe_unknown_name(name, sorted(known_names))}")


def _is_misspelt_section(section: ParameterSection, namespace: str, node_name: str) -> bool:
    """Return whether `section` has nearly the name `node_name`, and only that node's parameters."""
    name = section.node_name
    if name is None or name.startswith(node_name) or not isinstance(section.content, dict):
        return False  # A name such as planner2 is another instance.
    parameter_names = {str(key).partition(".")[0] for key in section.content} - FRAMEWORK_PARAMETER_NAMES
    return (
        bool(parameter_names)
        and parameter_names <= NODE_PARAMETER_NAMES[node_name]
        and section.matches_node(namespace, name)
        and SequenceMatcher(None, name.lower(), node_name).ratio() >= MIN_MISSPELLING_SIMILARITY
    )


def _list_unmatched_patterns(sections: list[ParameterSection], namespace: str, node_name: str) -> list[str]:
    """Return the first patterns that name `node_name` in other namespaces, if none names it in `namespace`."""
    named_sections = [section for section in sections if section.node_name == node_name]
    if any(section.matches_node(namespace, node_name) for section in named_sections):
        return []
    return [section.pattern for section in named_sections[:3]]
