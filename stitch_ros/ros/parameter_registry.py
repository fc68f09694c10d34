"""Which parameters belong to which node, and the validation of a node's parameters."""

from collections.abc import Mapping
from typing import Any

from stitch_ros.config import Settings, validate_flat_settings
from stitch_ros.ros.launching.processes import PARAMS_FILE_PARAMETER
from stitch_ros.ros.parameters import CommonParameters, EncoderParameters, LibraryParameters, StitcherParameters
from stitch_ros.ros.planner_parameters import BaseWatchdogParameters, CommandParameters, PlannerParameters

NODE_PARAMETER_TYPES: dict[str, type[CommonParameters]] = {
    "encoder": EncoderParameters,
    "stitcher": StitcherParameters,
    "planner": PlannerParameters,
    "base_watchdog": BaseWatchdogParameters,
}
# The fields of the simulator's DemoConfig, listed because a robot must not import `simulation`. A test compares them.
_DEMO_CONFIG_NAMES = (
    *("drive", "radius_m", "max_speed_m_s", "max_turn_rad_s", "max_accel_m_s2", "max_turn_accel_rad_s2"),
    *("position_noise_m", "heading_noise_rad", "heading_bias_rad_m"),
    *("rate_hz", "image_width", "image_height", "vertical_fov_deg", "camera_height_m", "masks", "realistic"),
    *("camera_effects", "calibration_errors", "scene_changes", "scan", "scan_height_m", "base_limits"),
    *("seed", "scene", "realtime", "goals", "bag", "out"),
)
# For each node, the first components of its dotted parameter names.
NODE_PARAMETER_NAMES = {
    "simulator": {*LibraryParameters.model_fields, *CommandParameters.model_fields, "robot", *_DEMO_CONFIG_NAMES},
    **{node_name: set(model.model_fields) for node_name, model in NODE_PARAMETER_TYPES.items()},
}
# Parameters that rclpy or the launch files set on any node.
FRAMEWORK_PARAMETER_NAMES = {"use_sim_time", "start_type_description_service", "qos_overrides", PARAMS_FILE_PARAMETER}


def validate_parameters[Parameters: Settings](
    parameter_type: type[Parameters], values: Mapping[str, Any], node_name: str
) -> Parameters:
    """Build the `parameter_type` of `node_name` from `values`, by dotted name. A value of None means unset.

    Every node receives the parameters under `/**`, so the names of this package's other nodes are skipped.
    """
    skipped_names = FRAMEWORK_PARAMETER_NAMES.union(*NODE_PARAMETER_NAMES.values()) - set(parameter_type.model_fields)
    own_values = {
        name: value
        for name, value in values.items()
        if value is not None and name.partition(".")[0] not in skipped_names
    }
    return validate_flat_settings(parameter_type, own_values, f"{node_name}'s parameters")


def validate_node_parameters(node_name: str, values: Mapping[str, Any]) -> Any:
    """Call `validate_parameters` with the type that NODE_PARAMETER_TYPES lists for `node_name`."""
    return validate_parameters(NODE_PARAMETER_TYPES[node_name], values, node_name)
