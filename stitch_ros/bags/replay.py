"""Runs a bag through the encoder and the stitcher, for `stitch map` and `stitch locate`."""

from collections.abc import Sequence
from typing import NamedTuple

from tqdm import tqdm

from stitch_ros.bags.encoding import EncodedFrame, EncodingJob, encode_frames
from stitch_ros.bags.reader import Bag
from stitch_ros.interfaces.estimate import Estimate
from stitch_ros.perception.compatibility import describe_skipped_models, find_incompatibility
from stitch_ros.perception.keypoints.schedule import KeypointSchedule
from stitch_ros.perception.library import LibraryModel
from stitch_ros.pipeline import SlamPipeline
from stitch_ros.sensors.messages import NS_PER_S
from stitch_ros.stitching.stitcher import Stitcher
from stitch_ros.stitching.submaps.calibration import Calibration
from stitch_ros.stitching.trajectory import TrajectoryRecorder


class Replay(NamedTuple):
    """The result of `replay_bag`."""

    pipeline: SlamPipeline
    estimates: list[Estimate]  # One per frame, with or without a pose.
    trajectory: TrajectoryRecorder  # Of the frames with a pose.
    has_sightings: bool
    notes: list[str]  # Summary lines about skipped models, the clock offset and skipped messages.


def replay_bag(
    bag: Bag,
    models: Sequence[LibraryModel],
    stitcher: Stitcher,
    worker_count: int = 1,
    calibration: Calibration | None = None,
) -> Replay:
    """Give every frame of `bag` to `stitcher`. `worker_count` processes extract keypoints and find `models`.

    `calibration` is what an earlier replay found of the camera's errors.
    """
    models, notes = _select_compatible_models(bag, models)
    stitcher.set_object_classes(model.kind for model in models)
    pipeline = SlamPipeline(stitcher, bag.odometry, estimates_time_offset=False, calibration=calibration)
    known, corrected_camera = calibration or stitcher.map.calibration, bag.camera
    if known and known.is_for_camera(bag.camera) and known.camera_errors.any():
        corrected_camera = known.correct_camera(bag.camera)
    job = EncodingJob(models, bag.camera, corrected_camera, bag.parameters)

    # The clock offset is estimated in a first pass, so that it is compensated from the first frame.
    frames = _encode_bag(bag, job, worker_count)
    for frame in frames:
        pipeline.update_time_offset(frame.time_ns, frame.sightings, bag.camera, frame.keypoints)
    bag.check_time_offset()

    estimates, trajectory = [], TrajectoryRecorder(stitcher)
    for time_ns, sightings, keypoints in tqdm(frames, "stitching", leave=False, disable=None):
        result = pipeline.process_frame(time_ns, sightings, bag.camera, bag.has_masks, keypoints)
        estimates.append(result.estimate)
        if result.odometry_error:
            bag.record_missing_odometry()
        if result.estimate.has_pose:
            trajectory.add_frame(result.estimate.time_s)
    if offset_ns := bag.odometry.time_offset_ns:
        notes.append(f"compensated a clock offset of {offset_ns / NS_PER_S:+.3f} s (odometry minus camera)")
    has_sightings = any(frame.sightings for frame in frames)
    return Replay(pipeline, estimates, trajectory, has_sightings, [*notes, *bag.describe_skipped_messages()])


def _encode_bag(bag: Bag, job: EncodingJob, worker_count: int) -> list[EncodedFrame]:
    """Encode the frames of `bag`. Those between keypoint images are decoded only if objects may be in them."""
    schedule, stamps_ns = KeypointSchedule(bag.parameters.keypoints), bag.stamps_ns
    is_due = {ns: schedule.select_image(ns / NS_PER_S, bag.odometry.get_uncompensated_pose(ns)) for ns in stamps_ns}

    def encode_images(indices: Sequence[int]) -> list[EncodedFrame]:
        frames = ((frame, is_due[frame.time_ns]) for frame in bag.read_all_frames(indices))
        return list(tqdm(encode_frames(frames, job, worker_count), "encoding", len(indices), leave=False, disable=None))

    if not bag.has_masks and (due_indices := [index for index, ns in enumerate(stamps_ns) if is_due[ns]]):
        frames = encode_images(due_indices)
        if len(frames) == len(due_indices) and not any(item.is_trusted for frame in frames for item in frame.sightings):
            frames_by_stamp = {frame.time_ns: frame for frame in frames}
            return [frames_by_stamp.get(ns, EncodedFrame(ns, [], None)) for ns in stamps_ns]
    return encode_images(range(len(stamps_ns)))


def _select_compatible_models(bag: Bag, models: Sequence[LibraryModel]) -> tuple[list[LibraryModel], list[str]]:
    """Return the `models` that are valid for the camera of `bag`, and a summary line if any is not."""
    height_m, tolerance_m = bag.camera.mount.height_m, bag.parameters.encoding.height_tolerance_m
    reasons = {
        model.kind.name: reason
        for model in models
        if (reason := find_incompatibility(model.metadata, height_m, bag.is_greyscale, tolerance_m))
    }
    warning = describe_skipped_models(reasons.items())
    return [model for model in models if model.kind.name not in reasons], [warning] if warning else []
