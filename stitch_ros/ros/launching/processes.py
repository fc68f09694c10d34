"""The nodes, parameters, environment and restart policy that `ros2 launch` and `stitch demo` have in common.

Launch files run in the system's Python, so this module needs no library other than PyYAML.
"""

import os
import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from stitch_ros.errors import BAD_INPUT_EXIT_CODE, InputError
from stitch_ros.io.files import expand_user_path, get_share_path
from stitch_ros.io.parameter_file import read_parameter_sections, select_node_values
from stitch_ros.io.scene_path import MJCF_SUFFIXES, resolve_scene_path
from stitch_ros.io.yaml_file import read_yaml
from stitch_ros.threads import SINGLE_THREAD_ENVIRONMENT

ROBOT_NODES = ("encoder", "stitcher", "planner")
DEMO_NODES = ("simulator", *ROBOT_NODES)
DEMO_NAMESPACE = "stitch_demo"
# The demo moves even the global topics into its namespace, so that it cannot affect a robot on the same network.
DEMO_REMAPPINGS = [(f"/{name}", name) for name in ("tf", "tf_static", "clock", "diagnostics")]
DEFAULT_GLOBAL_FRAME_ID = "stitch_map"
DEFAULT_TOPIC_PREFIX = "stitch"
DEFAULT_PLAN_TOPIC = "stitch/plan"
# For a system without Nav2 or another localiser, whose frame and topic names are therefore free.
STANDALONE_PARAMETERS = {
    "driver": "alone",
    "topic_prefix": "",
    "global_frame_id": "map",
    "tf_broadcast": True,
    "transform_tolerance": 0.0,
    "goal_pose_topic": "goal_pose",
    "plan_topic": "plan",
}
SHIPPED_PARAMETER_FILES = ("turtlebot3", "turtlebot4")
# The launch files set this parameter to the file that they read, for the nodes to check.
PARAMS_FILE_PARAMETER = "params_file"
RESTART_DELAY_S = 0.5
MAX_RESTART_COUNT = 5
RESTART_WINDOW_S = 60.0
_PROFILE_VARIABLE = "FASTDDS_DEFAULT_PROFILES_FILE"
_JAZZY_PROFILE_VARIABLE = "FASTRTPS_DEFAULT_PROFILES_FILE"


class NodeSpec(NamedTuple):
    """A node to start, and its parameters by dotted name."""

    name: str
    parameters: dict[str, Any]


def validate_namespace(namespace: str) -> str:
    """Return `namespace` without leading and trailing slashes. Raise InputError if ROS would reject it."""
    stripped = namespace.strip("/")
    if stripped and not all(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) for name in stripped.split("/")):
        raise InputError(
            f"invalid namespace {namespace!r}: use letters, digits and underscores, and do not start with a digit"
        )
    return stripped


def resolve_parameter_file(params_file: Path | None) -> Path:
    """Return the file that `params_file` refers to: a path, a shipped robot's name, or None for no overrides."""
    if params_file is None:
        return get_share_path("config/parameters.yaml")
    if str(params_file) in SHIPPED_PARAMETER_FILES:
        return get_share_path(f"config/{params_file}.yaml")
    return expand_user_path(params_file)


def build_robot_node_specs(params_file: Path | None, namespace: str = "", **overrides: Any) -> list[NodeSpec]:
    """Return a robot's nodes in `namespace`. `overrides` that are not None take precedence over `params_file`.

    A planner that commands the base is accompanied by the base watchdog, which inherits its parameters.
    """
    # Any base can follow a differential drive's commands; the reverse is not true.
    defaults = {"drive": "differential", "map_file": "~/.ros/stitch_ros/map.safetensors"}
    node_specs = _build_node_specs(ROBOT_NODES, namespace, defaults, params_file, overrides)
    planner_parameters = dict(node_specs)["planner"]
    if planner_parameters.get("driver") == "alone" or planner_parameters.get("final_approach"):
        node_specs += _build_node_specs(("base_watchdog",), namespace, planner_parameters, params_file, overrides)
    return node_specs


def build_demo_node_specs(
    params_file: Path | None, temp_directory: Path, namespace: str = DEMO_NAMESPACE, **overrides: Any
) -> list[NodeSpec]:
    """Return the demo's nodes in `namespace`. `overrides` that are not None take precedence over `params_file`.

    The map is saved in `temp_directory`, so that a restarted stitcher loads it and the next demo does not.
    """
    if overrides.get("explore") is False and overrides.get("goals") is None:
        overrides |= {"goals": 0, "realtime": True}  # Teleoperation.
    defaults = {
        **STANDALONE_PARAMETERS,
        "use_sim_time": True,
        "lockstep": True,
        "enable_stamped_cmd_vel": False,
        "explore": True,
        "goals": 3,
        "camera_height_m": 0.3,
        "map_file": str(temp_directory / "map.safetensors"),
    }
    # The parameter overrides TF, so the other nodes' default must be the simulator's value.
    (simulator,) = _build_node_specs(("simulator",), namespace, defaults, params_file, overrides)
    defaults["camera_height_m"] = simulator.parameters["camera_height_m"]
    scene = _read_scene_outline(str(simulator.parameters.get("scene", "")))
    if scene.get("world"):
        defaults["drive"] = "differential"
        if not scene.get("objects"):
            (empty_library := temp_directory / "models").mkdir(exist_ok=True)
            defaults["library"] = str(empty_library)
    node_specs = _build_node_specs(DEMO_NODES, namespace, defaults, params_file, overrides)
    if scene.get("world"):  # The simulator drives the mapping route, as a user would by teleoperation.
        dict(node_specs)["planner"]["explore"] = False
    return node_specs


def build_node_environment(loopback: bool, node_name: str = "") -> dict[str, str]:
    """Return the variables to add for `node_name`, or for a client. If `loopback`, DDS is restricted to this host."""
    defaults = {**SINGLE_THREAD_ENVIRONMENT, "MALLOC_ARENA_MAX": "1"}  # Each thread's arena would retain freed memory.
    variables = {name: os.environ.get(name, value) for name, value in defaults.items()}
    if _PROFILE_VARIABLE not in os.environ and _JAZZY_PROFILE_VARIABLE not in os.environ:
        name = _JAZZY_PROFILE_VARIABLE if os.environ.get("ROS_DISTRO") == "jazzy" else _PROFILE_VARIABLE
        role = "_node" if node_name in (*ROBOT_NODES, "base_watchdog") else ""
        variables[name] = str(get_share_path(f"config/fastdds{role}{'_loopback' if loopback else ''}.xml"))
    if loopback:
        variables |= {"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST", "ROS_STATIC_PEERS": "", "ROS_DISCOVERY_SERVER": ""}
        if "zenoh" in os.environ.get("RMW_IMPLEMENTATION", ""):  # It needs a router, and ignores the discovery range.
            variables["RMW_IMPLEMENTATION"] = "rmw_fastrtps_cpp"
    return variables


class RestartPolicy:
    """Decides whether a node that has exited is restarted, or stops the other nodes."""

    def __init__(self) -> None:
        self._exit_times_s: dict[str, list[float]] = {}

    def should_restart(self, node_name: str, exit_code: int) -> bool:
        """Record that `node_name` exited with `exit_code`, and return whether to restart it."""
        now_s = time.monotonic()
        recent_s = [time_s for time_s in self._exit_times_s.get(node_name, ()) if now_s - time_s < RESTART_WINDOW_S]
        self._exit_times_s[node_name] = [*recent_s, now_s]
        is_demo_finished = node_name == "simulator" and exit_code == 0
        return not is_demo_finished and exit_code != BAD_INPUT_EXIT_CODE and len(recent_s) < MAX_RESTART_COUNT


def _read_scene_outline(name_or_file: str) -> dict[str, Any]:
    """Return the unvalidated keys of the scene `name_or_file`. The simulator reports an invalid scene."""
    try:
        path = resolve_scene_path(name_or_file)
        document = {"world": name_or_file} if path.suffix.lower() in MJCF_SUFFIXES else read_yaml(path)
    except InputError:
        return {}
    return document if isinstance(document, dict) else {}


def _build_node_specs(
    node_names: tuple[str, ...],
    namespace: str,
    defaults: Mapping[str, Any],
    params_file: Path | None,
    overrides: Mapping[str, Any],
) -> list[NodeSpec]:
    sections = read_parameter_sections(resolve_parameter_file(params_file))
    overrides = {name: value for name, value in overrides.items() if value is not None}
    return [
        NodeSpec(name, {**defaults, **select_node_values(sections, namespace, name), **overrides})
        for name in node_names
    ]
