"""Conversions between sensor_msgs/CameraInfo and Camera."""

import numpy as np

from stitch_ros.errors import InputError
from stitch_ros.geometry.camera import Camera, Mount
from stitch_ros.sensors.image_codecs import check_pixel_count
from stitch_ros.sensors.messages import Message

MIN_IMAGE_SIDE_PX = 16
# Both pinhole models list their coefficients in OpenCV's order, and drivers use either name for any number of them.
PINHOLE_MODELS, PINHOLE_COEFFICIENT_COUNTS = ("", "plumb_bob", "rational_polynomial", "radtan"), (5, 8, 12, 14)
FISHEYE_MODELS, FISHEYE_COEFFICIENT_COUNTS = ("equidistant", "fisheye"), (4,)
# Offsets of the principal point from the sensor's centre, as fractions of its size. Intrinsics for another resolution
# displace it along the diagonal; cropping or stereo rectification may displace it along one axis.
MAX_DIAGONAL_OFFSET_FRACTION, MAX_AXIAL_OFFSET_FRACTION = 0.15, 0.45


def is_rectified_topic(image_topic: str) -> bool:
    """Return whether `image_topic` follows image_proc's naming: image_rect, image_rect_color or image_rect_raw."""
    return any(component.startswith("image_rect") for component in image_topic.split("/"))


def get_image_size(camera_info: Message) -> tuple[int, int]:
    """Return the width and height of the images that `camera_info` describes, after its ROI and binning."""
    width, height = camera_info.roi.width or camera_info.width, camera_info.roi.height or camera_info.height
    return width // max(camera_info.binning_x, 1), height // max(camera_info.binning_y, 1)


def camera_from_msg(message: Message, mount: Mount, rectified: bool = False) -> Camera:
    """Return the camera that the CameraInfo `message` describes, on `mount`.

    A raw image uses K and D. If `rectified`, the image has no distortion and uses P and R.
    """
    width, height = get_image_size(message)
    check_pixel_count(width, height)
    K = np.array(np.reshape(message.p, (3, 4))[:, :3] if rectified else np.reshape(message.k, (3, 3)), float)
    if min(width, height, message.width, message.height) < MIN_IMAGE_SIDE_PX or not (
        np.isfinite(K).all() and K[0, 0] > 0 and K[1, 1] > 0
    ):
        raise InputError(
            f"the camera info has no usable size or focal length ({width}x{height}, fx {K[0, 0]:g}, fy {K[1, 1]:g}): "
            "calibrate the camera"
        )
    _check_principal_point(K, message.width, message.height)
    binning = np.maximum([message.binning_x, message.binning_y], 1)
    K[:2, 2] -= np.array([message.roi.x_offset, message.roi.y_offset]) + (binning - 1) / 2
    K[:2] /= binning[:, None]
    if rectified:
        return Camera(width, height, K, _rectify_mount(mount, np.reshape(message.r, (3, 3))))
    return Camera(width, height, K, mount, *parse_distortion(message.distortion_model, np.array(message.d, float)))


def parse_distortion(model: str, coefficients: np.ndarray) -> tuple[np.ndarray, bool]:
    """Return `coefficients` at a length that OpenCV accepts, and whether the distortion `model` is a fisheye's."""
    if not np.isfinite(coefficients).all():
        raise InputError(f"the distortion coefficients {coefficients.tolist()} are not finite: calibrate the camera")
    is_fisheye, significant = model in FISHEYE_MODELS, np.trim_zeros(coefficients, "b")
    counts = FISHEYE_COEFFICIENT_COUNTS if is_fisheye else PINHOLE_COEFFICIENT_COUNTS
    if len(significant) > counts[-1] or (len(significant) and model not in PINHOLE_MODELS + FISHEYE_MODELS):
        raise InputError(
            f"distortion model {model!r} with {len(coefficients)} coefficients is not supported: "
            "use plumb_bob, rational_polynomial or equidistant"
        )
    count = next(count for count in counts if count >= len(significant))
    return np.pad(significant, (0, count - len(significant))), is_fisheye


def build_camera_info_fields(camera: Camera) -> dict[str, object]:
    """Return the size, distortion and matrix fields of the CameraInfo of `camera`."""
    pinhole_model = "plumb_bob" if len(camera.distortion) <= 5 else "rational_polynomial"
    return {
        "height": camera.height,
        "width": camera.width,
        "distortion_model": "equidistant" if camera.fisheye else pinhole_model,
        "d": camera.distortion,
        "k": camera.K.ravel(),
        "r": np.eye(3).ravel(),
        "p": np.column_stack([camera.K, np.zeros(3)]).ravel(),
    }


def _check_principal_point(K: np.ndarray, width: int, height: int) -> None:
    offsets = K[:2, 2] / (width, height) - 0.5
    is_diagonal = offsets.min() > MAX_DIAGONAL_OFFSET_FRACTION or offsets.max() < -MAX_DIAGONAL_OFFSET_FRACTION
    if is_diagonal or np.abs(offsets).max() > MAX_AXIAL_OFFSET_FRACTION:
        raise InputError(
            f"the camera info's principal point ({K[0, 2]:.0f}, {K[1, 2]:.0f}) is far from the centre of its "
            f"{width}x{height} image, so the calibration is for another resolution: calibrate the camera at this one"
        )


def _rectify_mount(mount: Mount, R_rectified_optical: np.ndarray) -> Mount:
    """Return the mount of the rectified optical frame. Monocular drivers may leave `R_rectified_optical` zero."""
    if not R_rectified_optical.any():
        return mount
    if not np.allclose(R_rectified_optical @ R_rectified_optical.T, np.eye(3), atol=0.01):
        raise InputError("the camera info's R is not a rotation matrix: calibrate the camera")
    T_base_optical = mount.to_transform()
    T_base_optical[:3, :3] = T_base_optical[:3, :3] @ R_rectified_optical.T
    return Mount.from_transform(T_base_optical)
