"""Image messages and goal image files."""

import struct
import zlib
from io import BytesIO

import cv2
import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from stitch_ros.bags.writer import build_header, build_message
from stitch_ros.errors import InputError
from stitch_ros.sensors.images import image_from_msg, mask_from_msg
from stitch_ros.sensors.snapshot import load_snapshot

# Two colours, whose boundary the comparisons exclude.
RGB = np.repeat([[(230, 120, 30)] * 16 + [(20, 90, 200)] * 16], 16, axis=0).astype(np.uint8)
INTERIOR = np.s_[:, [4, 5, 26, 27]]


def build_image_message(samples, encoding, **overrides):
    """Return an Image whose rows have 6 bytes of padding."""
    rows = np.pad(np.ascontiguousarray(samples).view(np.uint8).reshape(len(samples), -1), ((0, 0), (0, 6)))
    fields = {"height": len(samples), "width": samples.shape[1], "step": rows.shape[1], "data": rows.ravel()}
    fields |= {"encoding": encoding, "is_bigendian": int(samples.dtype.byteorder == ">")} | overrides
    return build_message("sensor_msgs/Image", build_header(0, ""), **fields)


def build_compressed_message(samples, extension, image_format):
    data = cv2.imencode(extension, np.ascontiguousarray(samples))[1].ravel()
    return build_message("sensor_msgs/CompressedImage", build_header(0, ""), image_format, data)


def build_mosaic(pattern):
    mosaic = np.empty(RGB.shape[:2], np.uint8)
    for (row, column), colour in zip(np.ndindex(2, 2), pattern, strict=True):
        mosaic[row::2, column::2] = RGB[row::2, column::2, "rgb".index(colour)]
    return mosaic


def assert_colours(message):
    image = image_from_msg(message)
    assert image.shape == RGB.shape and image.dtype == np.uint8
    np.testing.assert_allclose(image[INTERIOR], RGB[INTERIOR], atol=4)


@pytest.mark.parametrize("order", ["rgb", "bgr", "rgba", "bgra"])
@pytest.mark.parametrize("dtype, bit_depth", [("u1", 8), ("<u2", 16), (">u2", 16), ("<u2", 12), ("<u2", 10)])
def test_colour_encodings_give_the_same_image(rng, order, dtype, bit_depth):
    rgb = rng.integers(256, size=(4, 5, 3))
    channels = np.dstack([rgb << (bit_depth - 8), np.full((4, 5), np.iinfo(dtype).max)])
    samples = channels[..., ["rgba".index(name) for name in order]].astype(dtype)
    np.testing.assert_array_equal(image_from_msg(build_image_message(samples, f"{order}{8 * samples.itemsize}")), rgb)


@pytest.mark.parametrize("pattern", ["rggb", "bggr", "gbrg", "grbg"])
def test_bayer_encodings_are_demosaiced_raw_or_compressed(pattern):
    mosaic = build_mosaic(pattern)
    for samples, bit_depth in ((mosaic, 8), (mosaic.astype(np.uint16) * 257, 16)):
        encoding = f"bayer_{pattern}{bit_depth}"
        assert_colours(build_image_message(samples, encoding))
        assert_colours(build_compressed_message(samples, ".png", f"{encoding}; png compressed "))


@pytest.mark.parametrize("encoding", ["yuyv", "yuv422_yuy2", "uyvy", "yuv422"])
def test_packed_yuv_encodings_keep_their_colours(encoding):
    conversion = cv2.COLOR_RGB2YUV_YUY2 if "yuy" in encoding else cv2.COLOR_RGB2YUV_UYVY
    assert_colours(build_image_message(cv2.cvtColor(RGB, conversion), encoding))


@pytest.mark.parametrize(
    "encoding, height, step",
    [("nv12", 16, 32), ("nv21", 16, 32), ("nv21", 16, 48), ("nv12", 24, 32), ("nv24", 16, 32), ("nv24", 16, 96)],
)
def test_planar_yuv_encodings_keep_their_colours(encoding, height, step):
    planes = cv2.cvtColor(RGB, cv2.COLOR_RGB2YUV_I420)
    chroma = np.dstack(planes[16:].reshape(2, 8, 16))
    chroma = {"nv12": chroma, "nv21": chroma[..., ::-1], "nv24": chroma.repeat(2, 0).repeat(2, 1)}[encoding]
    data = np.concatenate([planes[:16].ravel(), chroma.ravel()])
    assert_colours(build_image_message(RGB, encoding, height=height, step=step, data=data))


@pytest.mark.parametrize(
    "extension, image_format, samples",
    [
        (".jpg", "jpeg", RGB[..., ::-1]),
        (".jpg", "", RGB[..., ::-1]),
        (".jpg", "rgb8; jpeg compressed bgr8", RGB[..., ::-1]),
        (".jpg", "yuv422; jpeg compressed bgr8", RGB[..., ::-1]),
        (".jpg", "rgb8; jpeg compressed rgb8", RGB),
        (".jpg", "bgr8; jpeg compressed rgb8", RGB),
        (".png", "bgra8; png compressed bgra8", cv2.cvtColor(RGB, cv2.COLOR_RGB2BGRA)),
        (".png", "rgb16; png compressed bgr16", RGB[..., ::-1].astype(np.uint16) << 4),
        (".png", "rgb16; png compressed rgb16", RGB.astype(np.uint16) << 8),
        (".tiff", "rgb8; tiff compressed bgr8", RGB[..., ::-1]),
    ],
)
def test_the_format_of_a_compressed_image_gives_its_channel_order(extension, image_format, samples):
    assert_colours(message := build_compressed_message(samples, extension, image_format))
    message.data = message.data[: len(message.data) * 9 // 10]
    with pytest.raises(InputError, match="not a complete"):
        image_from_msg(message)


def test_monochrome_images_stay_monochrome():
    grey = RGB[..., 0]
    for samples, encoding in ((grey, "mono8"), (grey.astype(np.uint16) * 257, "mono16")):
        for message in (build_image_message(samples, encoding), build_compressed_message(samples, ".png", "png")):
            np.testing.assert_array_equal(image_from_msg(message), grey, strict=True)


@pytest.mark.parametrize("dtype", ["<u2", ">u2"])
def test_16_bit_masks_are_read_in_either_byte_order(rng, dtype):
    labels = rng.integers(60000, size=(4, 5))
    np.testing.assert_array_equal(mask_from_msg(build_image_message(labels.astype(dtype), "mono16")), labels)


@pytest.mark.parametrize(
    "encoding, overrides, cause",
    [
        ("32FC1", {}, "'32FC1'"),
        ("rgb8", {"data": np.zeros(0, np.uint8)}, "0 bytes"),
        ("rgb8", {"width": 0}, "0x16"),
        ("rgba8", {}, "cannot have step"),
        ("yuyv", {"width": 31}, "even width"),
        ("nv21", {"width": 31}, "even size"),
        ("rgb8", {"width": 5000, "height": 5000}, "exceeds the limit"),
    ],
)
def test_an_invalid_image_message_is_refused_with_the_cause(encoding, overrides, cause):
    with pytest.raises(InputError, match=cause):
        image_from_msg(build_image_message(RGB, encoding, **overrides))


@pytest.mark.parametrize("side_px", [4097, 12_000, 60_000])
def test_a_compressed_image_over_the_limit_is_refused_by_its_header(tmp_path, side_px):
    message = build_compressed_message(RGB, ".png", "png")
    data = bytearray(message.data)
    data[16:24] = struct.pack(">II", side_px, side_px)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    message.data = np.frombuffer(data, np.uint8)
    (tmp_path / "goal.png").write_bytes(data)
    for read in (lambda: image_from_msg(message), lambda: load_snapshot(tmp_path / "goal.png")):
        with pytest.raises(InputError, match="exceeds the limit of 16,777,216 pixels"):
            read()


@pytest.mark.parametrize(
    "name, mode",
    [("a.png", "RGBA"), ("a.png", "P"), ("a.png", "LA"), ("a.jpg", "CMYK"), ("a.jpg", "L"), ("a.bmp", "RGB")],
)
def test_goal_images_of_any_colour_mode_are_read(tmp_path, name, mode):
    Image.fromarray(RGB).convert(mode, palette=Image.Palette.ADAPTIVE).save(tmp_path / name, quality=98)
    expected = cv2.cvtColor(RGB, cv2.COLOR_RGB2GRAY) if mode.startswith("L") else RGB
    np.testing.assert_allclose(load_snapshot(tmp_path / name).image[INTERIOR], expected[INTERIOR], atol=4)


@pytest.mark.parametrize("name", ["goal.png", "goal.tiff"])
@pytest.mark.parametrize("expected", [RGB[..., 0], RGB], ids=["grey", "colour"])
@pytest.mark.parametrize("scale", [257, 16])
def test_a_16_bit_goal_image_keeps_its_intensities(tmp_path, name, expected, scale):
    cv2.imwrite(tmp_path / name, (expected[..., ::-1] if expected.ndim == 3 else expected).astype(np.uint16) * scale)
    np.testing.assert_array_equal(load_snapshot(tmp_path / name).image, expected, strict=True)


@pytest.mark.parametrize("name", ["goal.png", "goal.jpg"])
def test_the_exif_orientation_of_a_goal_image_is_applied(tmp_path, name):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(RGB)).save(tmp_path / name, exif=exif, quality=98)
    np.testing.assert_allclose(load_snapshot(tmp_path / name).image[INTERIOR], RGB[INTERIOR], atol=4)


@pytest.mark.parametrize("metadata", ["{", "[]", '{"size": [16, 32], "K": [0], "fisheye": 0, "distortion": []}'])
def test_a_snapshot_with_invalid_metadata_is_refused(tmp_path, metadata):
    png_info = PngImagePlugin.PngInfo()
    png_info.add_text("stitch_ros snapshot 1", metadata)
    Image.fromarray(RGB).save(stream := BytesIO(), "PNG", pnginfo=png_info)
    (tmp_path / "goal.png").write_bytes(stream.getvalue())
    with pytest.raises(InputError, match="snapshot metadata is invalid"):
        load_snapshot(tmp_path / "goal.png")
