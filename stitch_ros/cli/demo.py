"""`stitch demo`."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Literal

from typer import Exit, Option

from stitch_ros.cli.options import DriveType, LibraryOption, NamespaceOption, ParamsOption
from stitch_ros.extras import require_extra
from stitch_ros.ros.launching.processes import DEMO_NAMESPACE, DEMO_NODES, NodeSpec, build_demo_node_specs
from stitch_ros.ros.launching.supervisor import Supervisor

Method = Literal["ours", "paper"]


def run_demo(
    scene: Annotated[
        str | None, Option(help="three (the default), row, room, twins, apartment, or a YAML or MJCF file.")
    ] = None,
    goals: Annotated[int | None, Option(min=0, help="Number of random goal images (3); 0 runs until Ctrl-C.")] = None,
    seed: Annotated[int | None, Option(min=0, help="Seed of the odometry noise, the lighting and the goals.")] = None,
    drive: Annotated[
        DriveType | None, Option(help="The base's kinematics (holonomic; differential in a building).")
    ] = None,
    explore: Annotated[bool | None, Option(help="Map first (the default), or wait for teleoperation.")] = None,
    method: Annotated[Method | None, Option(help="paper: the first paper's method, on the scene three.")] = None,
    masks: Annotated[bool | None, Option(help="Publish masks (the default), or use the trained segmenters.")] = None,
    realistic: Annotated[bool | None, Option(help="Add textures, noise, lens distortion and camera tilt.")] = None,
    rooms: Annotated[Path | None, Option(help="A directory of saved maps to select from.")] = None,
    bag: Annotated[Path | None, Option("--bag", "--record", help="Record a bag to this new directory.")] = None,
    realtime: Annotated[bool, Option(help="Limit the simulation to real time; implied by --goals 0.")] = False,
    library: LibraryOption = None,
    params: ParamsOption = None,
    out: Annotated[Path, Option(help="Directory for the images, trajectories and report.")] = Path("stitch_demo"),
    namespace: NamespaceOption = None,
) -> None:
    """Start the four nodes on loopback, map a simulated scene, and drive to random goal images."""
    require_extra("sim")
    namespace = (namespace or "").strip("/") or DEMO_NAMESPACE
    paths = {"library": library, "rooms": rooms, "bag": bag, "out": out}
    with TemporaryDirectory() as temp_directory:
        node_specs = build_demo_node_specs(
            params,
            Path(temp_directory),
            namespace,
            scene=scene,
            goals=goals,
            seed=seed,
            drive=drive,
            explore=explore,
            method=method,
            masks=masks,
            realistic=realistic,
            realtime=realtime or goals == 0,
            **{name: str(path) for name, path in paths.items() if path},
        )
        if params:
            _check_parameters(params, namespace, node_specs)
        with Supervisor(node_specs, namespace, Path(temp_directory)) as supervisor:
            raise Exit(supervisor.wait_for_exit())


def _check_parameters(params_file: Path, namespace: str, node_specs: list[NodeSpec]) -> None:
    """Report an error in `params_file` once, instead of once per node. The imports delay the nodes' start by 0.5 s."""
    from stitch_ros.ros.parameter_checks import check_parameter_file
    from stitch_ros.ros.parameter_registry import NODE_PARAMETER_TYPES, validate_node_parameters

    check_parameter_file(params_file, namespace, DEMO_NODES)
    for name, parameters in node_specs:
        if name in NODE_PARAMETER_TYPES:
            validate_node_parameters(name, parameters)
