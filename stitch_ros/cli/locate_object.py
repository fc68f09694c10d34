"""`stitch locate --object`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from stitch_ros.errors import InputError

ObjectOption = Annotated[
    str | None, Option("--object", help="Locate the photographs of a transforms.json by this keypoint model.")
]


def locate_by_object(inputs: list[Path], name: str, library: Path | None, output_directory: Path) -> None:
    """Locate the frames of the one transforms.json in `inputs` by the model `name`, and print a summary."""
    from stitch_ros.bags.offline_object_localisation import locate_photographs
    from stitch_ros.perception.library import load_named_keypoint_model

    if len(inputs) != 1:
        raise InputError(f"--object takes one transforms.json, and {len(inputs)} files were given")
    print(locate_photographs(inputs[0], load_named_keypoint_model(name, library), output_directory))
