"""`stitch map` and `stitch locate`."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from stitch_ros.cli.bag_options import (
    CameraAheadOption,
    CameraHeightOption,
    CameraPitchOption,
    MaskTopicOption,
    TopicOption,
    load_bag_settings,
)
from stitch_ros.cli.locate_object import ObjectOption, locate_by_object
from stitch_ros.cli.options import LibraryOption, NamespaceOption, ParamsOption
from stitch_ros.errors import InputError
from stitch_ros.threads import SINGLE_THREAD_ENVIRONMENT

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp")


def build_map(
    context: Context,
    bag: Annotated[Path, Argument(help="A rosbag2 directory, or one .mcap, .db3 or ROS 1 .bag file.")],
    out: Annotated[Path, Option(help="Directory for the map, its image, the trajectories and the calibration.")],
    library: LibraryOption = None,
    image_topic: TopicOption = None,
    camera_info_topic: TopicOption = None,
    odom_topic: TopicOption = None,
    mask_topic: MaskTopicOption = None,
    camera_height: CameraHeightOption = None,
    camera_pitch: CameraPitchOption = 0.0,
    camera_ahead: CameraAheadOption = 0.0,
    params: ParamsOption = None,
    namespace: NamespaceOption = None,
) -> None:
    """Build a map from a recorded drive. ROS is not required."""
    os.environ.update(SINGLE_THREAD_ENVIRONMENT)
    from stitch_ros.bags.offline_mapping import map_bag
    from stitch_ros.bags.reader import open_bag
    from stitch_ros.parallel import get_worker_count
    from stitch_ros.perception.library import load_library

    settings = load_bag_settings(context, params, namespace)
    models = load_library(library or settings.encoder.library_path)
    with open_bag(bag, settings.options) as opened_bag:
        print(map_bag(opened_bag, models, out, get_worker_count(), settings.stitcher))


def locate_in_map(
    context: Context,
    inputs: Annotated[list[Path], Argument(help="A bag, image files, or a transforms.json.", metavar="BAG|IMAGE...")],
    out: Annotated[Path, Option(help="Directory for estimate.tum (of a bag) or poses.json (of images).")],
    map_file: Annotated[Path | None, Option("--map", help="The map file, which is never changed.")] = None,
    object_name: ObjectOption = None,
    library: LibraryOption = None,
    image_topic: TopicOption = None,
    camera_info_topic: TopicOption = None,
    odom_topic: TopicOption = None,
    mask_topic: MaskTopicOption = None,
    camera_height: CameraHeightOption = None,
    camera_pitch: CameraPitchOption = 0.0,
    camera_ahead: CameraAheadOption = 0.0,
    params: ParamsOption = None,
    namespace: NamespaceOption = None,
) -> None:
    """Locate a recorded drive, or single images, in a saved map or relative to an object. ROS is not required."""
    os.environ.update(SINGLE_THREAD_ENVIRONMENT)
    if object_name and not map_file:
        locate_by_object(inputs, object_name, library, out)
        return
    if object_name or not map_file:
        raise InputError("give either --map with a bag or images, or --object with a transforms.json")
    from stitch_ros.bags.offline_localisation import locate_bag, locate_images
    from stitch_ros.bags.reader import open_bag
    from stitch_ros.parallel import get_worker_count
    from stitch_ros.perception.library import load_library

    settings = load_bag_settings(context, params, namespace)
    if len(inputs) > 1 or inputs[0].suffix.lower() in IMAGE_SUFFIXES:
        print(locate_images(inputs, map_file, out, settings.stitcher))
        return
    models = load_library(library or settings.encoder.library_path)
    with open_bag(inputs[0], settings.options) as bag:
        print(locate_bag(bag, models, map_file, out, get_worker_count(), settings.stitcher))
