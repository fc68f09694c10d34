"""The `launch` actions that both launch files are built from."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import yaml
from launch import Action, LaunchContext, LaunchDescription
from launch.actions import DeclareLaunchArgument, EmitEvent, OpaqueFunction, RegisterEventHandler
from launch.event_handlers import OnShutdown
from launch.events import Shutdown, matches_action
from launch.events.process import ProcessExited, ShutdownProcess
from launch.logging import get_logger
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue
from launch_ros.utilities import prefix_namespace

from stitch_ros.errors import InputError
from stitch_ros.ros.launching.processes import (
    PARAMS_FILE_PARAMETER,
    RESTART_DELAY_S,
    NodeSpec,
    RestartPolicy,
    build_node_environment,
    resolve_parameter_file,
    validate_namespace,
)
from stitch_ros.ros.launching.rviz_config import build_rviz_config

SHUTDOWN_TIMEOUT_S = 30  # The stitcher completes its global adjustment and saves the map during shutdown.


class LaunchArgument(NamedTuple):
    """A launch argument. An empty value leaves the parameter to the parameter file."""

    name: str
    description: str
    value_type: type = str
    default: str = ""


def build_launch_description(
    arguments: Sequence[LaunchArgument], build_actions: Callable[[LaunchContext], list[Action]]
) -> LaunchDescription:
    """Declare `arguments`, and run `build_actions`. Its InputError does not stop a launch that includes this one."""

    def build_actions_or_fail(context: LaunchContext) -> list[Action]:
        try:
            return build_actions(context)
        except InputError as error:
            return _report_failure(str(error))

    declarations = [
        DeclareLaunchArgument(argument.name, default_value=argument.default, description=argument.description)
        for argument in arguments
    ]
    return LaunchDescription([*declarations, OpaqueFunction(function=build_actions_or_fail)])


def get_argument(context: LaunchContext, name: str, value_type: type = str) -> Any:
    """Return the launch argument `name` as `value_type` (str, Path, int or bool), or None if it is empty."""
    text = LaunchConfiguration(name).perform(context)
    if not text:
        return None
    try:
        return {"true": True, "false": False}[text.lower()] if value_type is bool else value_type(text)
    except (KeyError, ValueError):
        raise InputError(f"{name}:={text} must be {'true or false' if value_type is bool else 'an integer'}") from None


def get_arguments(context: LaunchContext, arguments: Sequence[LaunchArgument]) -> dict[str, Any]:
    """Return the value of each of `arguments` by name."""
    return {argument.name: get_argument(context, argument.name, argument.value_type) for argument in arguments}


def get_namespace(context: LaunchContext) -> str:
    """Return the nodes' absolute namespace: the `namespace` argument, below any that an including launch pushed."""
    namespace = prefix_namespace(context.launch_configurations.get("ros_namespace"), get_argument(context, "namespace"))
    return f"/{validate_namespace(namespace or '')}"


def build_node_actions(
    context: LaunchContext, node_specs: Sequence[NodeSpec], remappings: Sequence[tuple[str, str]], loopback: bool
) -> list[Action]:
    """Return the actions that run `node_specs`, and rviz if the `rviz` argument is true, with topic `remappings`.

    If `loopback`, DDS is restricted to this host. A node that is not restarted stops these processes and no others.
    """
    namespace = get_namespace(context)
    # The nodes check the file's names, because their declarations need pydantic, which this interpreter may lack.
    params_file = resolve_parameter_file(get_argument(context, "params_file", Path)).absolute()
    restart_policy, processes = RestartPolicy(), list[Action]()
    for name, parameters in node_specs:
        parameters = {**parameters, PARAMS_FILE_PARAMETER: str(params_file)}
        node = Node(
            package="stitch_ros",
            executable=name,
            name=name,
            parameters=[{key: _preserve_strings(value) for key, value in parameters.items()}],
            remappings=remappings,
            output="screen",
            sigterm_timeout=str(SHUTDOWN_TIMEOUT_S),
            respawn=True,
            respawn_delay=RESTART_DELAY_S,
            on_exit=partial(_handle_node_exit, restart_policy, processes, name),
            namespace=namespace,
            additional_env=build_node_environment(loopback, name),
        )
        processes.append(node)
    if get_argument(context, "rviz", bool):
        rviz = Node(
            package="rviz2",
            executable="rviz2",
            arguments=["-d", str(_write_rviz_config(context, node_specs))],
            parameters=[{"use_sim_time": dict(node_specs)["planner"].get("use_sim_time", False)}],
            remappings=remappings,
            namespace=namespace,
            additional_env=build_node_environment(loopback),
        )
        processes.append(rviz)
    return list(processes)


def create_temp_directory(context: LaunchContext) -> Path:
    """Return a new directory that is removed when the launch of `context` exits."""
    directory = TemporaryDirectory()
    context.extend_globals({directory.name: directory})
    return Path(directory.name)


def _write_rviz_config(context: LaunchContext, node_specs: Sequence[NodeSpec]) -> Path:
    path = create_temp_directory(context) / "stitch.rviz"
    path.write_text(yaml.safe_dump(build_rviz_config(node_specs), sort_keys=False))
    return path


def _preserve_strings(value: object) -> object:
    """Mark a string as such, since launch would otherwise parse it as YAML."""
    return ParameterValue(value, value_type=str) if isinstance(value, str) else value


def _handle_node_exit(
    restart_policy: RestartPolicy, processes: list[Action], name: str, event: ProcessExited, context: LaunchContext
) -> list[Action]:
    """Stop `processes` unless the node `name` is restarted. The list is emptied, so that this happens only once."""
    if context.is_shutdown or not processes or restart_policy.should_restart(name, event.returncode):
        return []
    actions = [EmitEvent(event=ShutdownProcess(process_matcher=matches_action(process))) for process in processes]
    processes.clear()
    if event.returncode:
        actions += _report_failure(f"the {name} node exited with code {event.returncode}; its error is above")
    return actions


def _report_failure(message: str) -> list[Action]:
    """Log `message`, and make the launch exit with code 1 once it has no running process.

    Only an exception sets the exit code, and it shuts down every process of an including launch, so it is deferred.
    """

    def raise_if_idle(event: Shutdown, _context: LaunchContext) -> None:
        if event.reason == "idle":
            raise InputError("stitch_ros stopped because of the error above")

    get_logger("stitch_ros").error(message)
    return [RegisterEventHandler(OnShutdown(on_shutdown=raise_if_idle))]
