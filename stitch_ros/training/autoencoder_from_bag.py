"""Training of an autoencoder from a recorded drive round one object."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

import cv2
import numpy as np

from stitch_ros.bags.reader import Bag
from stitch_ros.errors import InputError
from stitch_ros.interfaces.robot_model import OdometryNoise
from stitch_ros.perception.segment import convert_to_rgb
from stitch_ros.training.bag_job import BagTrainingJob
from stitch_ros.training.bag_tracking import BoxSegmenter, ObjectTracker, PoseLookup, TrackedView, sample_frames
from stitch_ros.training.bag_trajectory import BagTrajectory
from stitch_ros.training.box_tracker import compute_bounding_box
from stitch_ros.training.config import TrainingConfig
from stitch_ros.training.contact_sheet import draw_contact_sheet
from stitch_ros.training.network_segmenter import NetworkSegmenter
from stitch_ros.training.outputs import CONTACT_SHEET_SUFFIX, TrainingOutputs
from stitch_ros.training.report import format_summary, write_report
from stitch_ros.training.sam_segmenter import DEFAULT_SAM_MODEL, SamSegmenter
from stitch_ros.training.sequence import TrainingSequence, TrainingView
from stitch_ros.training.trainer import train_model, train_segmenter

DEFAULT_VIEW_COUNT = 6000
MAX_SAM_VIEW_COUNT = 300  # A network that is trained on these segments the other frames, 80 times as fast.
MIN_SAM_VIEW_COUNT = 20
MIN_NETWORK_IOU = 0.7  # If its masks agree less with those of SAM, only the latter are used.
TARGET_BRIGHTNESS_QUANTILE = 0.8


def train_autoencoder(
    job: BagTrainingJob,
    bag: Bag,
    trajectory: BagTrajectory,
    outputs: TrainingOutputs,
    first_frame_path: Path,
    previews: dict[str, np.ndarray],
    config: TrainingConfig | None,
    progress: bool,
) -> str:
    """Train the object of `job` on `bag` and its `trajectory`, save it with `previews` to `outputs`, and summarise it.

    Errors refer the user to `first_frame_path`. `config` and `progress` are as for `train_model`.
    """
    get_pose: PoseLookup = trajectory.poses.get if trajectory.is_adjusted else bag.odometry.at
    noise, config = None if trajectory.is_adjusted else job.odometry_noise, config or TrainingConfig()
    track_object = partial(_track_object, bag, get_pose, job, first_frame_path)
    view_count, network = job.max_view_count or DEFAULT_VIEW_COUNT, None
    if bag.has_masks:
        views = track_object(None, view_count)
    else:
        views = track_object(SamSegmenter(job.sam or DEFAULT_SAM_MODEL), min(view_count, MAX_SAM_VIEW_COUNT))
        if len(views) >= MIN_SAM_VIEW_COUNT:
            sequence = _build_sequence(bag, get_pose, views, noise)
            network = train_segmenter(sequence, bag.is_greyscale, config.segmenter_step_count, job.seed, progress)
            segmenter = NetworkSegmenter(network, _get_target_brightness(views) / 255, bag.camera)
            if _measure_agreement(segmenter, bag, views) > MIN_NETWORK_IOU:
                views = track_object(segmenter, view_count)
    contact_sheet = draw_contact_sheet([view.segment for view in views])
    contact_sheet_path = outputs.write_preview(CONTACT_SHEET_SUFFIX, contact_sheet)
    sequence = replace(_build_sequence(bag, get_pose, views, noise), segmenter=network)
    try:
        result = train_model(outputs.name, sequence, config, job.seed, progress)
    except InputError as error:
        raise InputError(f"{error}; the tracked masks are in {contact_sheet_path}") from error
    outputs.save_result(result.model, partial(write_report, result), {**previews, CONTACT_SHEET_SUFFIX: contact_sheet})
    return format_summary(result.model.metadata)


def _track_object(
    bag: Bag,
    get_pose: PoseLookup,
    job: BagTrainingJob,
    first_frame_path: Path,
    segmenter: BoxSegmenter | None,
    max_view_count: int,
) -> list[TrackedView]:
    """Return the object's segment in those of about `max_view_count` frames of `bag` that show all of it."""
    frames = sample_frames(bag, get_pose, max_view_count)
    first_frame, tracker = next(frames), ObjectTracker(bag, segmenter, job.tracker)
    try:
        track = tracker.initialise_track(first_frame, job.box)
    except InputError as error:
        raise InputError(f"{error}; the first frame is in {first_frame_path}") from error
    views = list(tracker.track_object(track, chain([first_frame], frames)))
    bag.check_time_offset()
    if not views:
        raise InputError("the object could not be tracked: check the camera mount")
    return views


def _measure_agreement(segmenter: BoxSegmenter, bag: Bag, views: list[TrackedView]) -> float:
    """Return the median intersection over union of the masks of `views` with those that `segmenter` predicts."""
    segments, ious = dict(views), []
    for frame in bag.frames():
        if expected := segments.get(frame.time_ns):
            estimated = segmenter.segment_box(convert_to_rgb(frame.image), compute_bounding_box(expected))
            first, second = expected.to_image_mask(bag.camera), estimated.to_image_mask(bag.camera) if estimated else 0
            ious.append((first & second).sum() / (first | second).sum())
    return float(np.median(ious))


def _get_target_brightness(views: list[TrackedView]) -> float:
    return 1 + float(np.quantile([view.segment.brightness for view in views], TARGET_BRIGHTNESS_QUANTILE))


def _build_sequence(
    bag: Bag, get_pose: PoseLookup, views: list[TrackedView], noise: OdometryNoise | None
) -> TrainingSequence:
    # All views are scaled to the brightness of the well-lit ones, because the lighting will differ at run time.
    camera, brightness = bag.camera, _get_target_brightness(views)

    def iterate_views() -> Iterator[TrainingView]:
        for time_ns, segment in views:
            # The pose is looked up again, because tracking has updated the estimated time offset.
            if (T_odom_base := get_pose(time_ns)) is not None:
                image = np.zeros((camera.height, camera.width, 3), np.uint8)
                image[segment.box] = cv2.convertScaleAbs(segment.rgb, alpha=brightness / (1 + segment.brightness))
                T_odom_camera = T_odom_base @ camera.mount.T_base_camera
                yield TrainingView(
                    image[..., 0] if bag.is_greyscale else image, segment.to_image_mask(camera), T_odom_camera
                )

    return TrainingSequence(
        camera, iterate_views(), len(views), noise, has_fixed_lighting=True, has_adjusted_poses=not noise
    )
