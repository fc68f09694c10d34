"""The input of training: masked views of one object, each with the camera's pose in the odometry frame."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stitch_ros.errors import InputError
from stitch_ros.geometry.camera import Camera
from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.robot_model import OdometryNoise
from stitch_ros.perception.inference.segmentation import SegmentationNetwork

MIN_VIEW_COUNT, MAX_VIEW_COUNT = 200, 30_000


class TrainingView(NamedTuple):
    """One image of the object."""

    image: np.ndarray  # RGB or greyscale.
    mask: np.ndarray  # Non-zero on the object.
    T_odom_camera: SE2


@dataclass(frozen=True, eq=False)
class TrainingSequence:
    """`view_count` views by `camera`, in temporal order. `views` may be a generator, and is consumed once."""

    camera: Camera
    views: Iterable[TrainingView]
    view_count: int
    odometry_noise: OdometryNoise | None = None  # None if the poses do not drift.
    # If so, shading must be augmented, or the network would learn it as a cue for the azimuth.
    has_fixed_lighting: bool = False
    has_adjusted_poses: bool = False  # They come from a bundle adjustment, so they neither drift nor are exact.
    segmenter: SegmentationNetwork | None = None  # The network that predicted the masks. The model then adopts it.

    def __post_init__(self) -> None:
        if self.view_count > MAX_VIEW_COUNT:
            raise InputError(f"the sequence has {self.view_count:,} views, and the limit is {MAX_VIEW_COUNT:,}")
