"""`stitch teach --bag`: chooses the type of model for a recorded drive, trains it and saves it."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from stitch_ros.bags.reader import Bag, Frame, open_bag
from stitch_ros.errors import InputError
from stitch_ros.geometry.se2 import SE2
from stitch_ros.perception.library import load_named_keypoint_model
from stitch_ros.sensors.messages import NS_PER_S
from stitch_ros.training.bag_job import BagTrainingJob
from stitch_ros.training.bag_trajectory import estimate_trajectory
from stitch_ros.training.box_tracker import BoundingBox, compute_bounding_box
from stitch_ros.training.first_frame import check_box, draw_pixel_axes, select_dominant_segment
from stitch_ros.training.keypoints.assembly import TooLittleTextureError
from stitch_ros.training.keypoints.from_bag import build_model_from_bag, check_baseline
from stitch_ros.training.keypoints.merging import merge_models
from stitch_ros.training.keypoints.report import save_keypoint_model
from stitch_ros.training.outputs import FIRST_FRAME_SUFFIX, TrainingOutputs
from stitch_ros.training.sequence import MIN_VIEW_COUNT

if TYPE_CHECKING:
    from stitch_ros.training.config import TrainingConfig

MIN_ORBIT_HEADING_RAD = np.pi  # A drive round an object spans at least these headings.
MIN_AUTOENCODER_DURATION_S = 100.0  # An orbit that is this long gives an autoencoder by default.
_LOGGER = logging.getLogger(__name__)


def train_from_bag(
    job: BagTrainingJob,
    library: Path,
    report_directory: Path,
    overwrite: bool = False,
    progress: bool = False,
    config: "TrainingConfig | None" = None,
) -> str:
    """Run `job`, save the model in `library` and its images in `report_directory`, and return a summary.

    An existing model is replaced only if `overwrite`. `progress` enables progress bars. `config` applies to an
    autoencoder; torch is imported only if one is trained.
    """
    outputs = TrainingOutputs(job.class_name, library, report_directory, overwrite or job.extend)
    outputs.check_destination()
    base_model = load_named_keypoint_model(job.class_name, library) if job.extend else None
    if base_model and not base_model.metadata.is_metric:
        raise InputError(f"{outputs.model_path} has no known unit of length, so a drive cannot extend it")
    with open_bag(job.bag, job.options) as bag:
        if (first_frame := next(bag.frames(), None)) is None:
            raise InputError("no image has odometry at its stamp")
        previews = {FIRST_FRAME_SUFFIX: draw_pixel_axes(first_frame.image)}
        first_frame_path = outputs.write_preview(FIRST_FRAME_SUFFIX, previews[FIRST_FRAME_SUFFIX])
        try:
            box = _select_box(job, bag, first_frame)
        except InputError as error:
            raise InputError(f"{error}; the first frame is in {first_frame_path}") from error
        stamps_ns = (time_ns for time_ns in bag.stamps_ns if time_ns >= first_frame.time_ns)
        odometry = {time_ns: pose for time_ns in stamps_ns if (pose := bag.odometry.at(time_ns))}
        if prefers_keypoints := _prefers_keypoints(job, odometry):
            check_baseline(odometry.values())
        trajectory = estimate_trajectory(bag, odometry, job.odometry_noise)
        for line in bag.describe_skipped_messages():
            _LOGGER.warning(line)

        if prefers_keypoints:
            try:
                result = build_model_from_bag(job.class_name, bag, trajectory, box, job.keypoints, progress)
            except TooLittleTextureError as error:
                _check_fallback(job, odometry, f"{error}; the first frame is in {first_frame_path}")
                _LOGGER.warning("the object has too little texture for keypoints (%s): training an autoencoder", error)
            except InputError as error:
                raise InputError(f"{error}; the first frame is in {first_frame_path}") from error
            else:
                model = result.model
                if base_model:
                    model = merge_models(base_model, result, trajectory.camera, job.keypoints.detector)
                return save_keypoint_model(job.frame.apply(model) if job.frame else model, outputs, previews)

        from stitch_ros.training.autoencoder_from_bag import train_autoencoder

        return train_autoencoder(job, bag, trajectory, outputs, first_frame_path, previews, config, progress)


def _select_box(job: BagTrainingJob, bag: Bag, frame: Frame) -> BoundingBox:
    if job.box:
        check_box(job.box, bag.camera)
    return job.box or compute_bounding_box(select_dominant_segment(frame.image, frame.mask))


def _is_orbit(odometry: dict[int, SE2]) -> bool:
    """Return whether `odometry`, by stamp, has the headings and the number of frames that an autoencoder needs."""
    headings = np.unwrap([pose.yaw for pose in odometry.values()])
    return len(headings) >= MIN_VIEW_COUNT and bool(np.ptp(headings) > MIN_ORBIT_HEADING_RAD)


def _prefers_keypoints(job: BagTrainingJob, odometry: dict[int, SE2]) -> bool:
    if job.requires_keypoints or job.requires_autoencoder:
        return job.requires_keypoints
    duration_s = (max(odometry) - min(odometry)) / NS_PER_S
    is_long_orbit = _is_orbit(odometry) and duration_s >= MIN_AUTOENCODER_DURATION_S
    return not is_long_orbit and (job.box is not None or len(odometry) < MIN_VIEW_COUNT)


def _check_fallback(job: BagTrainingJob, odometry: dict[int, SE2], cause: str) -> None:
    """Raise InputError with `cause` unless an autoencoder can replace the keypoint model of `job`."""
    if job.requires_keypoints or not _is_orbit(odometry):
        raise InputError(
            f"the box contains only floor or wall, or an object with too little texture for keypoints: "
            f"{cause}. For such an object, record a drive of three minutes round it and use --model autoencoder"
        )
