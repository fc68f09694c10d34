"""The options of the commands that read a bag."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

from typer import Context, Option

from stitch_ros.errors import InputError

if TYPE_CHECKING:
    from stitch_ros.bags.options import BagOptions
    from stitch_ros.ros.parameters import EncoderParameters, StitcherParameters

BAG_PANEL = "Bag"

TopicOption = Annotated[str | None, Option(help="By default selected by type and content.", rich_help_panel=BAG_PANEL)]
MaskTopicOption = Annotated[
    str | None, Option(help="As the other topics; 'none' ignores the bag's masks.", rich_help_panel=BAG_PANEL)
]
CameraHeightOption = Annotated[
    float | None, Option(min=0.05, max=2, help="In metres; by default 0.3 for a mesh, and from TF for a bag.")
]
CameraPitchOption = Annotated[
    float, Option(help="With --camera-height: downward pitch in degrees.", rich_help_panel=BAG_PANEL)
]
CameraAheadOption = Annotated[
    float, Option(help="With --camera-height: forward offset from the base in metres.", rich_help_panel=BAG_PANEL)
]


class BagSettings(NamedTuple):
    """A command's bag options, and the parameters that `--params` gives the nodes whose work it does offline."""

    options: "BagOptions"
    encoder: "EncoderParameters"
    stitcher: "StitcherParameters"


def load_bag_settings(context: Context, params_file: Path | None, namespace: str | None) -> BagSettings:
    """Validate the bag options in `context`, and the sections of `params_file` that apply in `namespace`."""
    from stitch_ros.bags.options import BagOptions, BagParameters
    from stitch_ros.config import validate_settings
    from stitch_ros.ros.parameter_checks import load_node_parameters
    from stitch_ros.ros.parameters import EncoderParameters, StitcherParameters

    encoder = load_node_parameters(EncoderParameters, "encoder", params_file, namespace)
    stitcher = load_node_parameters(StitcherParameters, "stitcher", params_file, namespace)
    if "paper" in (encoder.method, stitcher.method):
        raise InputError(f"{params_file}: bags can be processed only with `method: ours`")
    values = {name: value for name, value in context.params.items() if name in BagOptions.model_fields}
    values["parameters"] = BagParameters.from_node_settings(encoder, stitcher)
    return BagSettings(validate_settings(BagOptions, values, "options"), encoder, stitcher)
