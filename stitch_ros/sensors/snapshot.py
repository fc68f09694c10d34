"""Goal image files. A snapshot is a PNG whose text chunk holds the camera's intrinsics, a mask and the robot's pose."""

import base64
import json
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, PngImagePlugin

from stitch_ros.errors import InputError
from stitch_ros.geometry.camera import Camera
from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.goal_request import StoredPose
from stitch_ros.io.files import write_atomically
from stitch_ros.sensors.camera_info import parse_distortion
from stitch_ros.sensors.image_codecs import decode_displayed_image, decode_image_data

MAX_FILE_BYTES = 150_000_000  # The largest supported image has 134 MB as 16-bit RGBA.
_MAX_COORDINATE_M = 1e7
_METADATA_KEY = "stitch_ros snapshot 1"


class Snapshot(NamedTuple):
    """A uint8 RGB or greyscale `image`. Without a `camera`, it is assumed to come from the live camera."""

    image: np.ndarray
    mask: np.ndarray | None = None
    camera: Camera | None = None
    stored_pose: StoredPose | None = None


def save_snapshot(snapshot: Snapshot, path: Path) -> None:
    """Write `snapshot` to `path` as a PNG. The camera's mount is not stored."""
    image, mask, camera, stored_pose = snapshot
    png_info = PngImagePlugin.PngInfo()
    if camera:
        metadata = {"K": camera.K.tolist(), "distortion": camera.distortion.tolist(), "fisheye": camera.fisheye}
        if mask is not None:
            metadata["mask"] = base64.b64encode(_encode_png(mask)).decode()
        if stored_pose:
            metadata |= {"map_id": stored_pose.map_id, "pose": [float(value) for value in stored_pose.pose]}
        png_info.add_text(_METADATA_KEY, json.dumps({**metadata, "size": image.shape[:2]}))
    write_atomically(path, _encode_png(image, png_info))


def load_snapshot(path: Path) -> Snapshot:
    """Read the snapshot or plain image file at `path`. Raise InputError if it is unusable."""
    try:
        if path.exists() and not path.is_file():
            raise InputError("it is not a regular file")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"it exceeds the limit of {MAX_FILE_BYTES // 10**6} MB")
        image, metadata = decode_displayed_image(path.read_bytes())
        return _parse_metadata(metadata[_METADATA_KEY], image) if _METADATA_KEY in metadata else Snapshot(image)
    except OSError as error:
        raise InputError(f"cannot read the image {path}: {error.strerror}") from error
    except InputError as error:
        raise InputError(f"cannot read the image {path}: {error}") from error


def _encode_png(pixels: np.ndarray, png_info: PngImagePlugin.PngInfo | None = None) -> bytes:
    stream = BytesIO()
    Image.fromarray(pixels).save(stream, "PNG", pnginfo=png_info)
    return stream.getvalue()


def _parse_metadata(metadata_json: str, image: np.ndarray) -> Snapshot:
    height, width = image.shape[:2]
    try:
        metadata = json.loads(metadata_json)
        saved_size, K = tuple(metadata["size"]), np.array(metadata["K"], float).reshape(3, 3)
        model = "equidistant" if metadata["fisheye"] else "plumb_bob"
        distortion, is_fisheye = parse_distortion(model, np.array(metadata["distortion"], float).ravel())
        mask = decode_image_data(base64.b64decode(metadata["mask"])) if "mask" in metadata else None
        pose = np.array(metadata["pose"], float).reshape(3) if "pose" in metadata else None
        stored_pose = None if pose is None else StoredPose(str(metadata["map_id"]), SE2(*pose.tolist()))
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"its snapshot metadata is invalid ({error!r})") from error
    if saved_size != (height, width):  # An editor has resized or cropped the image and kept the text chunk.
        return Snapshot(image)
    if pose is not None and not (np.abs(pose) < _MAX_COORDINATE_M).all():
        raise InputError("its snapshot metadata has an invalid pose")
    if not (np.isfinite(K).all() and K[0, 0] > 0 and K[1, 1] > 0) or (mask is not None and mask.shape != saved_size):
        raise InputError("its snapshot metadata has an invalid camera matrix or mask")
    return Snapshot(image, mask, Camera(width, height, K, distortion=distortion, fisheye=is_fisheye), stored_pose)
