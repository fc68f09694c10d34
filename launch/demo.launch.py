"""The simulator, the encoder, the stitcher and the planner, in their own namespace and on loopback."""

from pathlib import Path

from launch import Action, LaunchContext, LaunchDescription

from stitch_ros.ros.launching.actions import (
    LaunchArgument,
    build_launch_description,
    build_node_actions,
    create_temp_directory,
    get_argument,
    get_arguments,
    get_namespace,
)
from stitch_ros.ros.launching.processes import DEMO_NAMESPACE, DEMO_REMAPPINGS, build_demo_node_specs

PARAMETER_ARGUMENTS = [
    LaunchArgument("scene", "three (the default), row, room, twins, apartment, or a YAML or MJCF file"),
    LaunchArgument("goals", "Number of random goal images to drive to (3); 0 runs until Ctrl-C", int),
    LaunchArgument("explore", "true (the default) maps first; false waits for teleoperation", bool),
    LaunchArgument("method", "ours (the default), or paper for the first paper's method, on the scene three"),
    LaunchArgument("seed", "Seed of the odometry noise, the lighting and the goals", int),
    LaunchArgument("drive", "holonomic (the default on an open floor) or differential"),
    LaunchArgument("masks", "false publishes no segmentation masks, so the trained segmenters are used", bool),
    LaunchArgument("realistic", "true adds a textured room, image noise, lens distortion and camera tilt", bool),
    LaunchArgument("realtime", "true (the default) limits the simulation to real time", bool),
    LaunchArgument("library", "A directory of models, instead of the shipped and user libraries"),
    LaunchArgument("rooms", "A directory of saved maps to select from"),
    LaunchArgument("bag", "Record a bag to this new directory"),
    LaunchArgument("out", "Output directory for the images, trajectories and report", default="stitch_demo"),
]
LAUNCH_ARGUMENTS = [
    LaunchArgument("params_file", "A ROS parameter file; the other arguments take precedence"),
    LaunchArgument("namespace", "The namespace of every topic, including /tf and /clock", default=DEMO_NAMESPACE),
    LaunchArgument("rviz", "Also start rviz", default="false"),
]


def build_actions(context: LaunchContext) -> list[Action]:
    node_specs = build_demo_node_specs(
        get_argument(context, "params_file", Path),
        create_temp_directory(context),
        get_namespace(context),
        **get_arguments(context, PARAMETER_ARGUMENTS),
    )
    return build_node_actions(context, node_specs, DEMO_REMAPPINGS, loopback=True)


def generate_launch_description() -> LaunchDescription:
    return build_launch_description([*PARAMETER_ARGUMENTS, *LAUNCH_ARGUMENTS], build_actions)
