"""The errors of a keypoint model on frames that are not among its views."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from stitch_ros.geometry.camera import Camera, Mount
from stitch_ros.geometry.se2 import SE2
from stitch_ros.geometry.se3 import invert_transform, project_to_pixels, transform_points
from stitch_ros.perception.keypoint_objects.detector import KeypointDetector, KeypointDetectorConfig
from stitch_ros.perception.keypoint_objects.model import KeypointModel
from stitch_ros.training.keypoints.assembly import TooLittleTextureError

MIN_LOCATED_FRACTION = 0.5
MAX_ERROR_M = 0.15
MAX_FAILURE_COUNT = 2  # Of alignments per frame. Near the training views, the object has the most votes.
MIRROR_SYMMETRY_KEY = "is_mirror_symmetric"  # 1 if the middle held-out frame fits about as well when it is flipped.


class HeldOutFrame(NamedTuple):
    """An image, and its pose from the drive's trajectory."""

    image: np.ndarray
    T_world_optical: np.ndarray


def locate_frames(
    model: KeypointModel,
    frames: Sequence[HeldOutFrame],
    camera: Camera,
    config: KeypointDetectorConfig,
    rejects_mirrored: bool = True,
) -> Iterator[tuple[SE2, SE2]]:
    """Yield T_world_camera from the trajectory and T_object_camera from `model`, for trusted sightings in `frames`.

    `camera` took the frames. `config` and `rejects_mirrored` are as for `KeypointDetector`.
    """
    detector = KeypointDetector({model.kind.name: model}, config, rejects_mirrored)
    for image, T_world_optical in frames:
        for _, sighting in detector.detect_objects(image, camera, video=False):
            if sighting.is_trusted:
                yield Mount.from_transform(T_world_optical).T_base_camera, sighting.viewpoint.to_pose()


def get_planar_source_pose(model: KeypointModel) -> SE2:
    """Return the planar part of the T_source_object of `model`, which was trained from a bag."""
    (cos, _, _, x), (sin, _, _, y), *_ = model.metadata.T_source_object
    return SE2(x, y, float(np.arctan2(sin, cos)))


def evaluate_model(
    model: KeypointModel, frames: Sequence[HeldOutFrame], camera: Camera, config: KeypointDetectorConfig
) -> KeypointModel:
    """Return `model` with the metrics of those `frames` of `camera` that show it.

    Raise TooLittleTextureError if it is not located in most of them.
    """
    p_world = transform_points(np.array(model.metadata.T_source_object), model.centre)
    image_size = np.array([camera.width, camera.height])
    pixels = [project_to_pixels(transform_points(invert_transform(pose), p_world), camera.K) for _, pose in frames]
    frames = [frame for frame, pixel in zip(frames, pixels) if (np.abs(2 * pixel - image_size) < image_size).all()]
    T_world_object = get_planar_source_pose(model)
    locator = config.locator.model_copy(update={"max_failure_count": MAX_FAILURE_COUNT})
    config = config.model_copy(update={"locator": locator})
    located = [
        (frame, error_m)
        for frame in frames
        for expected, estimated in locate_frames(model, [frame], camera, config, rejects_mirrored=False)
        if (error_m := expected.distance_to(T_world_object @ estimated)) < MAX_ERROR_M
    ]
    errors_m = [error_m for _, error_m in located]
    if len(errors_m) < MIN_LOCATED_FRACTION * len(frames):
        raise TooLittleTextureError(f"its model is located in only {len(errors_m)} of {len(frames)} held-out frames")
    metrics: dict[str, float] = {"held_out_count": len(frames), "located_count": len(errors_m)}
    if located:
        is_symmetric = not any(locate_frames(model, [located[len(located) // 2][0]], camera, config))
        metrics |= {"position_cm": float(100 * np.median(errors_m)), MIRROR_SYMMETRY_KEY: float(is_symmetric)}
    return model.update_metadata(metrics=metrics)
