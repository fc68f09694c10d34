"""The options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from stitch_ros.ros.launching.processes import validate_namespace

DriveType = Literal["holonomic", "differential"]


def _check_namespace(namespace: str | None) -> str | None:
    validate_namespace(namespace or "")
    return namespace


SeedOption = Annotated[int, Option(min=0, help="Seed of all random number generators.")]
NamespaceOption = Annotated[str | None, Option(callback=_check_namespace, help="The nodes' ROS namespace.")]
LibraryOption = Annotated[Path | None, Option(help="A directory of models, instead of the shipped and user libraries.")]
ParamsOption = Annotated[Path | None, Option(help="turtlebot3, turtlebot4 or a ROS parameter file.")]
