"""The forms of `stitch teach` that need no bag: training from photographs, and a change of an object's frame."""

from pathlib import Path

import numpy as np
from pydantic import Field

from stitch_ros.config import Settings
from stitch_ros.perception.library import load_named_keypoint_model
from stitch_ros.sensors.transforms_file import read_transforms_file
from stitch_ros.training.keypoints.assembly import ObjectFrame, update_object_class
from stitch_ros.training.keypoints.config import KeypointTrainingConfig
from stitch_ros.training.keypoints.from_images import UpAxis, build_model_from_images
from stitch_ros.training.keypoints.report import save_keypoint_model
from stitch_ros.training.outputs import TrainingOutputs


class ImageTrainingJob(Settings):
    """The training of one object, or of a whole scene, from a transforms.json."""

    images: Path
    name: str | None = Field(None, description="The class name; by default the name of the file's directory")
    size: float | None = Field(None, ge=0.02, le=100, description="The object's longest side, in metres")
    up: UpAxis | None = Field(None, description="The upward axis of the poses' frame; by default z")
    frame: ObjectFrame | None = Field(None, description="The object's frame, relative to its default one")
    config: KeypointTrainingConfig = KeypointTrainingConfig()


def train_from_images(
    job: ImageTrainingJob, library: Path, report_directory: Path, overwrite: bool = False, progress: bool = False
) -> str:
    """Run `job`, save the model in `library` and its report in `report_directory`, and return a summary.

    An existing model is replaced only if `overwrite`. `progress` enables progress bars.
    """
    contents = read_transforms_file(job.images)
    outputs = TrainingOutputs(job.name or job.images.resolve().parent.name, library, report_directory, overwrite)
    outputs.check_destination()
    model = build_model_from_images(outputs.name, contents, job.up or "z", job.config, progress)
    if job.size:
        model = update_object_class(model.change_frame(np.eye(4), job.size / model.size)).update_metadata(
            is_metric=True
        )
    return save_keypoint_model(job.frame.apply(model) if job.frame else model, outputs)


def change_object_frame(name: str, frame: ObjectFrame, library: Path, report_directory: Path) -> str:
    """Give the keypoint model `name` in `library` the new `frame`, update its report, and return a summary."""
    model = frame.apply(load_named_keypoint_model(name, library))
    return save_keypoint_model(model, TrainingOutputs(name, library, report_directory, overwrite=True))
