"""The encoder, the stitcher and the planner, for a robot that publishes images and odometry. Safe beside Nav2."""

from pathlib import Path

from launch import Action, LaunchContext, LaunchDescription

from stitch_ros.ros.launching.actions import (
    LaunchArgument,
    build_launch_description,
    build_node_actions,
    get_argument,
    get_arguments,
    get_namespace,
)
from stitch_ros.ros.launching.processes import build_robot_node_specs

PARAMETER_ARGUMENTS = [
    LaunchArgument("library", "A directory of models, instead of the shipped and user libraries"),
    LaunchArgument("map_file", "Loaded at start-up and saved periodically (~/.ros/stitch_ros/map.safetensors)"),
    LaunchArgument("rooms", "A directory of saved maps to select from, instead of map_file"),
    LaunchArgument("image_topic", "camera/image_raw by default; may end in /compressed"),
    LaunchArgument("driver", "nav2 (the default) sends goals to Nav2; alone plans and publishes cmd_vel itself"),
    LaunchArgument("final_approach", "true drives the last centimetres directly, after Nav2 has finished", bool),
    LaunchArgument("cmd_vel_topic", "By default cmd_vel_nav beside Nav2, and cmd_vel with driver:=alone"),
    LaunchArgument("enable_stamped_cmd_vel", "false publishes Twist instead of TwistStamped", bool),
    LaunchArgument("dock_place", "The place to publish on detected_dock_pose, for opennav_docking"),
    LaunchArgument("tf_broadcast", "true replaces AMCL; also set global_frame_id:=map", bool),
    LaunchArgument("global_frame_id", "The frame of the landmark map; stitch_map by default"),
    LaunchArgument("explore", "true explores at start-up, with driver:=alone", bool),
    LaunchArgument("drive", "differential (the default) or holonomic"),
    LaunchArgument("use_sim_time", "true follows /clock, as when playing a bag", bool),
]
LAUNCH_ARGUMENTS = [
    LaunchArgument("params_file", "turtlebot3, turtlebot4 or a parameter file; the other arguments take precedence"),
    LaunchArgument("namespace", "The namespace of the nodes and their topics"),
    LaunchArgument("namespaced_tf", "true uses /tf and /tf_static in the namespace, as Nav2 does", default="false"),
    LaunchArgument("rviz", "Also start rviz", default="false"),
]


def build_actions(context: LaunchContext) -> list[Action]:
    node_specs = build_robot_node_specs(
        get_argument(context, "params_file", Path),
        get_namespace(context),
        **get_arguments(context, PARAMETER_ARGUMENTS),
    )
    remappings = [("/tf", "tf"), ("/tf_static", "tf_static")] if get_argument(context, "namespaced_tf", bool) else []
    return build_node_actions(context, node_specs, remappings, loopback=False)


def generate_launch_description() -> LaunchDescription:
    return build_launch_description([*PARAMETER_ARGUMENTS, *LAUNCH_ARGUMENTS], build_actions)
