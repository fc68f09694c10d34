"""Conversions between arrays and sensor_msgs/Image or CompressedImage, for camera images and instance masks."""

import re
from typing import NamedTuple

import cv2
import numpy as np

from stitch_ros.errors import InputError
from stitch_ros.sensors.image_codecs import check_pixel_count, convert_to_uint8, decode_image_data
from stitch_ros.sensors.messages import Message


class _PixelFormat(NamedTuple):
    """The layout of a packed encoding. `to_rgb` is a cv2.cvtColor code, or None for RGB and greyscale."""

    channel_count: int
    sample_size: int
    to_rgb: int | None = None


_COLOUR_ORDERS = {
    "rgb": (3, None),
    "bgr": (3, cv2.COLOR_BGR2RGB),
    "rgba": (4, cv2.COLOR_RGBA2RGB),
    "bgra": (4, cv2.COLOR_BGRA2RGB),
    "mono": (1, None),
    "bayer_rggb": (1, cv2.COLOR_BayerRGGB2RGB),
    "bayer_bggr": (1, cv2.COLOR_BayerBGGR2RGB),
    "bayer_gbrg": (1, cv2.COLOR_BayerGBRG2RGB),
    "bayer_grbg": (1, cv2.COLOR_BayerGRBG2RGB),
}
_PACKED_FORMATS = {
    **{
        f"{order}{8 * sample_size}": _PixelFormat(channel_count, sample_size, to_rgb)
        for order, (channel_count, to_rgb) in _COLOUR_ORDERS.items()
        for sample_size in (1, 2)
    },
    **dict.fromkeys(["yuyv", "yuv422_yuy2"], _PixelFormat(2, 1, cv2.COLOR_YUV2RGB_YUY2)),
    **dict.fromkeys(["uyvy", "yuv422"], _PixelFormat(2, 1, cv2.COLOR_YUV2RGB_UYVY)),
    # cv_bridge gives these names to OpenCV's arrays, which are BGR. 16UC1 is absent because it denotes depth.
    "8UC1": _PixelFormat(1, 1),
    "8UC3": _PixelFormat(3, 1, cv2.COLOR_BGR2RGB),
    "8UC4": _PixelFormat(4, 1, cv2.COLOR_BGRA2RGB),
}
_YUV420_CONVERSIONS = {"nv12": cv2.COLOR_YUV2RGB_NV12, "nv21": cv2.COLOR_YUV2RGB_NV21}
_IMAGE_ENCODINGS = (*_PACKED_FORMATS, *_YUV420_CONVERSIONS, "nv24")
_MASK_SAMPLE_SIZES = {"mono8": 1, "8UC1": 1, "mono16": 2, "16UC1": 2}
# BT.601 with limited range, as in OpenCV's subsampled conversions. Its 4:4:4 conversion is for analogue YUV.
_RGB_FROM_YUV = np.array([[1.164, 0.0, 1.596], [1.164, -0.391, -0.813], [1.164, 2.018, 0.0]])
_YUV_BLACK = np.array([16, 128, 128])
# compressed_image_transport writes "ORIGINAL_ENCODING; CODEC compressed [COMPRESSED_ENCODING]".
_COMPRESSED_FORMAT = re.compile(r"\s*(?P<original>\w+)\s*;\s*\w+ compressed\s*(?P<compressed>\w*)")


def image_from_msg(message: Message) -> np.ndarray:
    """Return the Image or CompressedImage `message` as uint8: RGB, or (height, width) for a monochrome camera."""
    if _is_compressed(message):
        return _decode_compressed_image(message)
    if message.encoding not in _IMAGE_ENCODINGS:
        raise InputError(f"the image encoding is {message.encoding!r}, and must be in: {', '.join(_IMAGE_ENCODINGS)}")
    check_pixel_count(message.width, message.height)
    if message.encoding in _YUV420_CONVERSIONS:
        return _decode_yuv420(message)
    if message.encoding == "nv24":
        return _decode_nv24(message)
    pixel_format = _PACKED_FORMATS[message.encoding]
    if pixel_format.channel_count == 2 and message.width % 2:
        raise InputError(f"a {message.encoding} image must have an even width, not {message.width}")
    return _convert_to_rgb(_unpack_samples(message, pixel_format), pixel_format.to_rgb)


def mask_from_msg(message: Message) -> np.ndarray:
    """Return the instance labels (height, width), uint8 or uint16, of the Image or CompressedImage `message`."""
    if _is_compressed(message):
        data = bytes(message.data)
        if data.startswith(b"\xff\xd8"):
            raise InputError("the mask is a JPEG, whose compression changes labels: use PNG")
        labels = decode_image_data(data)
        if labels.ndim != 2 or labels.dtype not in (np.uint8, np.uint16):
            raise InputError(f"the mask with format {message.format!r} must have one channel of 8 or 16 bits")
        return labels
    if message.encoding not in _MASK_SAMPLE_SIZES:
        raise InputError(f"the mask encoding is {message.encoding!r}, and must be in: {', '.join(_MASK_SAMPLE_SIZES)}")
    check_pixel_count(message.width, message.height)
    return _unpack_samples(message, _PixelFormat(1, _MASK_SAMPLE_SIZES[message.encoding]))


def build_image_fields(pixels: np.ndarray) -> dict[str, object]:
    """Return the fields of an Image except `header` and `data`. `pixels` is RGB, greyscale, or 8- or 16-bit labels."""
    height, width = pixels.shape[:2]
    encoding = "rgb8" if pixels.ndim == 3 else f"mono{8 * pixels.itemsize}"
    return {"height": height, "width": width, "encoding": encoding, "is_bigendian": 0, "step": pixels.nbytes // height}


def _is_compressed(message: Message) -> bool:
    return hasattr(message, "format")


def _convert_to_rgb(samples: np.ndarray, to_rgb: int | None) -> np.ndarray:
    """Convert first, so that an opaque 16-bit alpha channel does not determine the bit depth."""
    return convert_to_uint8(samples if to_rgb is None else cv2.cvtColor(samples, to_rgb))


def _get_rows(message: Message, row_count: int, row_size: int, stride: int) -> np.ndarray:
    """Return the data of `message` as (row_count, stride) bytes, of which each row needs `row_size`."""
    if not (row_count and 0 < row_size <= stride and len(message.data) == row_count * stride):
        raise InputError(
            f"a {message.width}x{message.height} {message.encoding} image cannot have step {message.step} "
            f"and {len(message.data)} bytes"
        )
    return np.frombuffer(message.data, np.uint8).reshape(row_count, stride)


def _unpack_samples(message: Message, pixel_format: _PixelFormat) -> np.ndarray:
    """Return (height, width[, channels]) samples in native byte order, without row padding."""
    row_size = message.width * pixel_format.channel_count * pixel_format.sample_size
    rows = _get_rows(message, message.height, row_size, message.step)[:, :row_size]
    dtype = np.dtype(f"u{pixel_format.sample_size}")
    samples = rows.view(dtype.newbyteorder(">" if message.is_bigendian else "<")).astype(dtype, copy=False)
    return samples if pixel_format.channel_count == 1 else samples.reshape(message.height, message.width, -1)


def _decode_yuv420(message: Message) -> np.ndarray:
    """Decode NV12 or NV21. Drivers may include the chroma plane in `height` or in `step`, or in neither."""
    height, stride = message.height, message.step
    if len(message.data) == height * stride:
        is_chroma_in_step = 2 * stride >= 3 * message.width
        height, stride = (height, 2 * stride // 3) if is_chroma_in_step else (2 * height // 3, stride)
    if message.width % 2 or height % 2:
        raise InputError(f"an {message.encoding} image must have an even size, not {message.width}x{height}")
    planes = _get_rows(message, 3 * height // 2, message.width, stride)[:, : message.width]
    return cv2.cvtColor(planes, _YUV420_CONVERSIONS[message.encoding])


def _decode_nv24(message: Message) -> np.ndarray:
    """Decode a luma plane and an interleaved UV plane of twice its stride. `step` may include both."""
    height, width = message.height, message.width
    stride = message.step // 3 if len(message.data) == height * message.step else message.step
    rows = _get_rows(message, 3 * height, width, stride)
    chroma = rows[height:].reshape(height, 2 * stride)[:, : 2 * width].reshape(height, width, 2)
    affine_transform = np.column_stack([_RGB_FROM_YUV, -_RGB_FROM_YUV @ _YUV_BLACK])
    return cv2.transform(np.dstack([rows[:height, :width], chroma]), affine_transform)


def _decode_compressed_image(message: Message) -> np.ndarray:
    """Decode as compressed_image_transport does: `format` gives the channel order, which is BGR by default."""
    if "compressedDepth" in message.format:
        raise InputError(f"the image format is {message.format!r}, which is a depth image")
    match = _COMPRESSED_FORMAT.match(message.format)
    original_encoding, compressed_encoding = match.groups() if match else ("", "")
    samples = decode_image_data(bytes(message.data))
    if samples.ndim == 2:
        is_mosaic = original_encoding.startswith("bayer") and original_encoding in _PACKED_FORMATS
        return _convert_to_rgb(samples, _PACKED_FORMATS[original_encoding].to_rgb if is_mosaic else None)
    is_rgb_order = (compressed_encoding or original_encoding).startswith("rgb")
    return _convert_to_rgb(samples[..., :3], None if is_rgb_order else cv2.COLOR_BGR2RGB)
