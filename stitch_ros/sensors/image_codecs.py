"""Decoding of JPEG, PNG and other image file formats, and the size and bit depth of decoded images."""

import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO

import cv2
import numpy as np
from PIL import Image

from stitch_ros.errors import InputError

MAX_PIXEL_COUNT = 4096 * 4096
FILE_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "PPM", "GIF")
SENSOR_BIT_DEPTHS = (8, 10, 12, 14, 16)
_DECODING_ERRORS = (OSError, ValueError, SyntaxError, EOFError, struct.error, cv2.error)
_INCOMPLETE_IMAGE_MESSAGE = "the data is not a complete image in a supported format, such as JPEG or PNG"


def check_pixel_count(width: int, height: int) -> None:
    """Raise InputError if an image of `width` x `height` exceeds MAX_PIXEL_COUNT."""
    if width * height > MAX_PIXEL_COUNT:
        raise InputError(f"the image is {width}x{height}, which exceeds the limit of {MAX_PIXEL_COUNT:,} pixels")


def convert_to_uint8(samples: np.ndarray) -> np.ndarray:
    """Return the 8 most significant bits of the uint8 or uint16 `samples`.

    Drivers put 10, 12 or 14 bits into 16 without scaling them, so the bit depth is inferred from the maximum.
    """
    if samples.dtype == np.uint8:
        return samples
    if samples.dtype != np.uint16:
        raise InputError(f"the image has samples of type {samples.dtype}, and must have 8 or 16 unsigned bits")
    used_bit_count = int(samples.max()).bit_length()
    bit_depth = next(depth for depth in SENSOR_BIT_DEPTHS if depth >= used_bit_count)
    return (samples >> (bit_depth - 8)).astype(np.uint8)


@contextmanager
def _open_image_file(data: bytes) -> Iterator[Image.Image]:
    """Open the image file `data`, and check its size before any pixel is decoded.

    Decoding errors inside the block are raised as InputError.
    """
    try:
        with warnings.catch_warnings(action="ignore"):  # Of sizes and damage, which are reported as errors.
            image_file = Image.open(BytesIO(data), formats=FILE_FORMATS)
        with image_file:
            check_pixel_count(*image_file.size)
            yield image_file
    except Image.DecompressionBombError as error:
        raise InputError(f"the image exceeds the limit of {MAX_PIXEL_COUNT:,} pixels") from error
    except _DECODING_ERRORS as error:
        raise InputError(_INCOMPLETE_IMAGE_MESSAGE) from error


def decode_image_data(data: bytes) -> np.ndarray:
    """Return the samples of the image file `data` as they are stored: (height, width), or BGR or BGRA."""
    with _open_image_file(data) as image_file:
        if image_file.format not in ("JPEG", "MPO"):
            return _decode_with_opencv(data, cv2.IMREAD_UNCHANGED)
        if image_file.mode == "L":  # OpenCV fills in a truncated JPEG; Pillow rejects it.
            return np.asarray(image_file)
        return cv2.cvtColor(np.asarray(image_file.convert("RGB")), cv2.COLOR_RGB2BGR)


def decode_displayed_image(data: bytes) -> tuple[np.ndarray, dict]:
    """Return the image file `data` as uint8 RGB or greyscale, and its metadata, such as PNG text chunks.

    The EXIF orientation is applied, a palette is expanded, and alpha is dropped.
    """
    with _open_image_file(data) as image_file:
        image_file.load()  # Rejects a truncated file, and reads the text chunks after the pixels.
        is_grey = image_file.mode != "P" and Image.getmodebase(image_file.mode) == "L"
        flags = cv2.IMREAD_ANYDEPTH | (cv2.IMREAD_GRAYSCALE if is_grey else cv2.IMREAD_COLOR_RGB)
        return convert_to_uint8(_decode_with_opencv(data, flags)), image_file.info


def _decode_with_opencv(data: bytes, flags: int) -> np.ndarray:
    """Unlike Pillow, OpenCV keeps 16-bit colour."""
    samples = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    if samples is None:
        raise InputError(_INCOMPLETE_IMAGE_MESSAGE)
    return samples
