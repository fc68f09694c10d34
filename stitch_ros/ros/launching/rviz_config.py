"""Adapts the shipped rviz configurations to the nodes' parameters. Like the launch files, it needs only PyYAML."""

import posixpath
from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from stitch_ros.io.files import get_share_path
from stitch_ros.ros.launching.processes import DEFAULT_GLOBAL_FRAME_ID, DEFAULT_TOPIC_PREFIX, NodeSpec

type Parameters = Mapping[str, Mapping[str, Any]]  # By node name, then by parameter name.

# The node and the parameter that name the topic of a display or tool, by its Name or else its Class.
_TOPIC_PARAMETERS = {
    "Camera": ("encoder", "image_topic"),
    "Scan": ("stitcher", "scan_topic"),
    "Plan": ("planner", "plan_topic"),
    "rviz_default_plugins/SetGoal": ("planner", "goal_pose_topic"),
}


def build_rviz_config(node_specs: Sequence[NodeSpec]) -> dict[str, Any]:
    """Return the demo's configuration if `node_specs` has a simulator, and otherwise a robot's, with their topics."""
    parameters = dict(node_specs)
    is_demo = "simulator" in parameters
    config: dict[str, Any] = yaml.safe_load(
        get_share_path(f"config/{'stitch' if is_demo else 'robot'}.rviz").read_text()
    )
    manager = config["Visualization Manager"]
    manager["Global Options"]["Fixed Frame"] = _select_fixed_frame(parameters)
    if not is_demo:
        for item in (*manager["Displays"], *manager["Tools"]):
            if "Topic" in item:
                item["Topic"]["Value"] = _resolve_topic(item, parameters)
    return config


def _select_fixed_frame(parameters: Parameters) -> str:
    """The initial-pose tool publishes in the fixed frame, and a localiser accepts only its own frame."""
    if _has_other_localiser(parameters):
        return str(parameters["planner"].get("nav2_frame_id", "map"))
    return str(parameters["stitcher"].get("global_frame_id", DEFAULT_GLOBAL_FRAME_ID))


def _has_other_localiser(parameters: Parameters) -> bool:
    return parameters["planner"].get("driver") != "alone" and not parameters["stitcher"].get("tf_broadcast")


def _resolve_topic(item: Mapping[str, Any], parameters: Parameters) -> str:
    default_name: str = item["Topic"]["Value"]
    if (key := item.get("Name", item["Class"])) in _TOPIC_PARAMETERS:
        node_name, parameter_name = _TOPIC_PARAMETERS[key]
        return str(parameters[node_name].get(parameter_name) or default_name)
    if default_name.endswith("initialpose") and (
        _has_other_localiser(parameters) or parameters["stitcher"].get("tf_broadcast")
    ):
        return "initialpose"
    first_name, _, remainder = default_name.partition("/")
    prefix = parameters["stitcher"].get("topic_prefix", DEFAULT_TOPIC_PREFIX)
    return posixpath.join(prefix, remainder) if first_name == DEFAULT_TOPIC_PREFIX else default_name
