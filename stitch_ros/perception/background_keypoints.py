"""The keypoints of an image's static background."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from stitch_ros.geometry.camera import Camera
from stitch_ros.interfaces.keypoints import MIN_TEXTURED_KEYPOINT_COUNT, Keypoints
from stitch_ros.perception.keypoints.extractor import KeypointConfig, extract_keypoints
from stitch_ros.perception.protocols import Detection


def extract_background_keypoints(
    image: np.ndarray, camera: Camera, detections: Sequence[Detection], config: KeypointConfig | None = None
) -> Keypoints:
    """Return the keypoints of `camera`'s `image` that are outside the segments of `detections`, which may move."""
    image, _, camera = camera.make_upright(image, None)  # The segments are in the upright image.
    object_mask = np.zeros(image.shape[:2], np.uint8)
    for segment, _ in detections:
        object_mask[segment.box] |= segment.mask
    return extract_keypoints(image, camera, config, object_mask if detections else None)


def extract_frame_keypoints(
    image: np.ndarray, camera: Camera, detections: Sequence[Detection], config: KeypointConfig | None = None
) -> Keypoints:
    """Like `extract_background_keypoints`. If those are too few, return the objects' too, which serve to calibrate."""
    keypoints = extract_background_keypoints(image, camera, detections, config)
    if len(keypoints) >= MIN_TEXTURED_KEYPOINT_COUNT or not detections:
        return keypoints
    return replace(extract_keypoints(image, camera, config), is_on_objects=True)
