"""Encodes a goal image, whose size and intrinsics may differ from the live camera's."""

import cv2
import numpy as np

from stitch_ros.errors import InputError
from stitch_ros.geometry.camera import Camera
from stitch_ros.interfaces.goal_request import MIRRORED_REFUSAL, GoalRequest
from stitch_ros.interfaces.protocols import ObjectEncoder
from stitch_ros.interfaces.sighting import Sighting
from stitch_ros.perception.keypoints.extractor import KeypointConfig, extract_keypoints

MAX_ASPECT_ERROR_PX = 1.5  # The rounding of a resized image's sides.
MIN_SCALE = 0.25
MAX_MIRRORED_ERROR_RATIO = 0.8  # An image is mirrored if mirroring it reduces the reconstruction error this much.


def encode_goal_image(
    image: np.ndarray,
    mask: np.ndarray | None,
    goal_camera: Camera | None,
    live_camera: Camera,
    encoder: ObjectEncoder,
    keypoint_config: KeypointConfig | None = None,
) -> GoalRequest:
    """Return the sightings by `encoder` and the keypoints of `image`, or the reason why it cannot be a goal.

    `mask` labels its objects, or is None. `goal_camera` has the intrinsics that came with it; if that is None, it is
    taken for a resized image of `live_camera`, which the stitcher verifies.
    """
    camera = goal_camera or live_camera
    try:
        if goal_camera is None:
            image, mask = _resize_to_camera(image, mask, live_camera)
        sightings = encoder.encode(image, mask, camera)
        if goal_camera is None and _is_mirrored(image, mask, camera, sightings, encoder):
            raise InputError(MIRRORED_REFUSAL)
        keypoints = extract_keypoints(image, camera, keypoint_config, mask)
    except InputError as error:
        return GoalRequest(refusal=str(error))
    return GoalRequest(sightings, keypoints, has_intrinsics=goal_camera is not None)


def _is_mirrored(
    image: np.ndarray, mask: np.ndarray | None, camera: Camera, sightings: list[Sighting], encoder: ObjectEncoder
) -> bool:
    """A nearly symmetric object is recognised in a mirrored image too, but is reconstructed less well."""
    errors = {sighting.kind: sighting.reconstruction_error for sighting in sightings if sighting.is_trusted}
    if not errors:
        return False
    mirrored = encoder.encode(image[:, ::-1].copy(), None if mask is None else mask[:, ::-1].copy(), camera)
    return any(
        item.is_trusted and item.reconstruction_error < MAX_MIRRORED_ERROR_RATIO * errors.get(item.kind, 0.0)
        for item in mirrored
    )


def _resize_to_camera(
    image: np.ndarray, mask: np.ndarray | None, camera: Camera
) -> tuple[np.ndarray, np.ndarray | None]:
    (height, width), size = image.shape[:2], (camera.width, camera.height)
    scale = width / camera.width
    sizes = f"the goal image is {width}x{height} and has no intrinsics, and the camera's images are {size[0]}x{size[1]}"
    if abs(scale * camera.height - height) > MAX_ASPECT_ERROR_PX:
        raise InputError(f"{sizes}: it is cropped, rotated or from another camera")
    if scale < MIN_SCALE:
        raise InputError(f"{sizes}: it must be at least {MIN_SCALE:g} times as wide")
    if mask is not None and mask.shape == (height, width):  # Otherwise the encoder reports the mismatch.
        rows, columns = (((np.arange(new) + 0.5) * old / new).astype(int) for old, new in zip(mask.shape, size[::-1]))
        mask = mask[np.ix_(rows, columns)]
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if scale > 1 else cv2.INTER_CUBIC), mask
