"""nerfstudio's `transforms.json`: photographs with their intrinsics, and optionally their poses and masks."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import cv2
import numpy as np
from pydantic import BaseModel, ConfigDict, Field
from scipy.spatial.transform import Rotation

from stitch_ros.config import validate_settings
from stitch_ros.errors import InputError
from stitch_ros.geometry.camera import Camera
from stitch_ros.geometry.se3 import build_transform
from stitch_ros.sensors.snapshot import load_snapshot

MAX_FILE_BYTES = 20_000_000
MAX_FRAME_COUNT = 10_000
MAX_ROTATION_ERROR = 0.02
MAX_ASPECT_RATIO_ERROR = 0.02
MAX_COORDINATE = 1e12
IMPLIED_SUFFIXES = ("", ".png", ".jpg", ".jpeg")  # NeRF's synthetic scenes omit the suffix.
METRE_NAMES = ("m", "metre", "metres", "meter", "meters")
# OpenGL's camera axes are x right, y up and z backward. This matrix is its own inverse.
T_OPENGL_OPTICAL = np.diag([1.0, -1.0, -1.0, 1.0])

type _Length = Annotated[float, Field(gt=1e-3, lt=1e7)]
type _Angle = Annotated[float, Field(gt=1e-3, lt=np.pi)]


class _Intrinsics(BaseModel):
    """The keys that may be given for the whole file or for one frame."""

    model_config = ConfigDict(allow_inf_nan=False, frozen=True)

    camera_model: Literal["OPENCV", "OPENCV_FISHEYE", "PINHOLE", "SIMPLE_PINHOLE", "RADIAL", "SIMPLE_RADIAL"] = "OPENCV"
    is_fisheye: bool = False
    w: _Length | None = None
    h: _Length | None = None
    fl_x: _Length | None = None
    fl_y: _Length | None = None
    camera_angle_x: _Angle | None = None
    cx: float | None = None
    cy: float | None = None
    k1: float = 0.0
    k2: float = 0.0
    k3: float = 0.0
    k4: float = 0.0
    p1: float = 0.0
    p2: float = 0.0


class _Frame(_Intrinsics):
    file_path: str = Field(min_length=1, max_length=4096, pattern=r"^[^\x00]*$")
    mask_path: str | None = Field(None, max_length=4096, pattern=r"^[^\x00]*$")
    transform_matrix: object = None


class _Document(_Intrinsics):
    frames: list[_Frame] = Field(min_length=1, max_length=MAX_FRAME_COUNT)
    units: object = None


@dataclass(frozen=True, eq=False)
class Photograph:
    """One frame of the file at `transforms_path`. Its image is read on demand."""

    transforms_path: Path
    frame: _Frame

    @property
    def file_path(self) -> str:
        """The image's path, as the file spells it."""
        return self.frame.file_path

    def find_file(self, relative_path: str) -> Path:
        """Return the image or mask file at `relative_path`. Raise InputError if it does not exist."""
        for spelling in (relative_path, relative_path.replace("\\", "/")):
            for suffix in IMPLIED_SUFFIXES:
                if (path := self.transforms_path.parent / (spelling + suffix)).is_file():
                    return path
        raise InputError(f"{self.transforms_path} lists the image {relative_path!r:.200}, which does not exist")

    def get_pose(self) -> np.ndarray:
        """Return T_source_optical (4, 4). Raise InputError unless the frame has a rigid `transform_matrix`."""
        source = f"{self.transforms_path}: the transform_matrix of {self.file_path!r:.200}"
        try:
            matrix = np.array(self.frame.transform_matrix, float)
        except (TypeError, ValueError, OverflowError):
            matrix = np.zeros(0)
        if matrix.shape not in ((4, 4), (3, 4)) or not (np.abs(matrix) < MAX_COORDINATE).all():
            raise InputError(f"{source} is missing, or is not a 4x4 matrix of finite numbers")
        if len(matrix) == 4 and not np.allclose(matrix[3], [0, 0, 0, 1], atol=1e-4):
            raise InputError(f"{source} does not end with the row 0, 0, 0, 1: it may be transposed")
        if (determinant := np.linalg.det(matrix[:3, :3])) < 0:
            raise InputError(f"{source} is a reflection: the axis convention must be x right, y up and z backward")
        rotation = matrix[:3, :3] / (np.cbrt(determinant) + 1e-30)  # Some exporters scale the whole matrix.
        if np.abs(rotation @ rotation.T - np.eye(3)).max() > MAX_ROTATION_ERROR:
            raise InputError(f"{source} is not a rotation and a translation")
        return build_transform(Rotation.from_matrix(rotation).as_matrix(), matrix[:3, 3]) @ T_OPENGL_OPTICAL

    def load_image(self) -> tuple[np.ndarray, Camera]:
        """Return the RGB or greyscale image and its camera. An image may be a resized copy of the stated size."""
        frame, image = self.frame, load_snapshot(self.find_file(self.file_path)).image
        height, width = image.shape[:2]
        stated_width, stated_height = frame.w or width, frame.h or height
        x_scale, y_scale = width / stated_width, height / stated_height
        if abs(x_scale / y_scale - 1) > MAX_ASPECT_RATIO_ERROR:
            raise InputError(
                f"the image {self.file_path!r:.200} is {width}x{height}, "
                f"and {self.transforms_path} gives w and h as {stated_width:g}x{stated_height:g}"
            )
        if not (fl_x := frame.fl_x or (frame.camera_angle_x and stated_width / 2 / np.tan(frame.camera_angle_x / 2))):
            raise InputError(
                f"{self.transforms_path} gives neither fl_x nor camera_angle_x for {self.file_path!r:.200}"
            )
        # The format's pixel centres are at halves, and OpenCV's at integers.
        cx = (width / 2 if frame.cx is None else x_scale * frame.cx) - 0.5
        cy = (height / 2 if frame.cy is None else y_scale * frame.cy) - 0.5
        K = np.array([[x_scale * fl_x, 0, cx], [0, y_scale * (frame.fl_y or fl_x), cy], [0, 0, 1]])
        is_fisheye = frame.is_fisheye or frame.camera_model == "OPENCV_FISHEYE"
        distortion = [frame.k1, frame.k2, *((frame.k3, frame.k4) if is_fisheye else (frame.p1, frame.p2, frame.k3))]
        return image, Camera(width, height, K, distortion=np.array(distortion), fisheye=is_fisheye)

    def load_mask(self, camera: Camera) -> np.ndarray | None:
        """Return the mask at the image size of `camera`, as uint8 with 1 on the object, or None if there is none."""
        if not self.frame.mask_path:
            return None
        mask = load_snapshot(self.find_file(self.frame.mask_path)).image
        mask = mask.max(axis=2) if mask.ndim == 3 else mask
        mask = (mask > mask.max() // 2).view(np.uint8)
        return cv2.resize(mask, (camera.width, camera.height), interpolation=cv2.INTER_NEAREST_EXACT)


@dataclass(frozen=True, eq=False)
class TransformsFile:
    """The frames of a file, and whether its key `units` says that its lengths are metres."""

    photographs: list[Photograph]
    is_metric: bool


def read_transforms_file(path: Path) -> TransformsFile:
    """Return the contents of the file at `path`. Raise InputError if it is invalid or an image file is missing."""
    if not path.is_file():
        raise InputError(f"{path} is not a file: give the path of a transforms.json")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} exceeds the limit of {MAX_FILE_BYTES // 10**6} MB")
    try:
        document = validate_settings(_Document, json.loads(path.read_bytes()), str(path))
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"cannot read {path} as JSON: {error}") from error
    shared = document.model_dump(include=set(_Intrinsics.model_fields), exclude_unset=True)
    photographs = [
        Photograph(path, frame.model_copy(update={k: v for k, v in shared.items() if k not in frame.model_fields_set}))
        for frame in document.frames
    ]
    for photograph in photographs:
        photograph.find_file(photograph.file_path)
    return TransformsFile(photographs, str(document.units).lower() in METRE_NAMES)
