"""`stitch locate --object`: the 6-DoF camera pose of each photograph of a transforms.json, from a keypoint model."""

import json
from pathlib import Path

from tqdm import tqdm

from stitch_ros.bags.offline_localisation import POSES_FILE_NAME
from stitch_ros.io.files import check_writable, write_atomically
from stitch_ros.perception.keypoint_objects.image import PinholeImage
from stitch_ros.perception.keypoint_objects.locator import LocatorConfig, locate_model
from stitch_ros.perception.keypoint_objects.model import KeypointModel
from stitch_ros.sensors.transforms_file import T_OPENGL_OPTICAL, read_transforms_file


def locate_photographs(
    transforms_path: Path, model: KeypointModel, output_directory: Path, config: LocatorConfig | None = None
) -> str:
    """Write the poses of the frames of `transforms_path` to `output_directory`, and return a summary.

    They are in the frame, the unit and the axis convention of the file from which `model` was trained. The poses and
    the masks of the frames are not read.
    """
    check_writable(poses_path := output_directory / POSES_FILE_NAME)
    poses: dict[str, list[list[float]] | None] = {}
    for photograph in tqdm(read_transforms_file(transforms_path).photographs, "locating", leave=False, disable=None):
        pose = locate_model(model, PinholeImage.from_camera(*photograph.load_image()), config or LocatorConfig())
        matrix = None if pose is None else (model.convert_to_source_pose(pose) @ T_OPENGL_OPTICAL).tolist()
        poses[photograph.file_path] = matrix
    write_atomically(poses_path, (json.dumps(poses, indent=2) + "\n").encode())
    failures = [f"{name}: {model.kind.name} was not found" for name, pose in poses.items() if pose is None]
    located_count = len(poses) - len(failures)
    return "\n".join([*failures, f"located {located_count} of {len(poses)} images; the poses are in {poses_path}"])
