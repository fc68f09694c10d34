"""The interfaces that this package's encoder shares with the paper's."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np

from stitch_ros.geometry.camera import Camera
from stitch_ros.geometry.viewpoint import Viewpoint
from stitch_ros.interfaces.protocols import ObjectEncoder
from stitch_ros.interfaces.sighting import ObjectClass, Sighting
from stitch_ros.perception.segment import Segment

type Detection = tuple[Segment, Sighting]


class RenderableModel(Protocol):
    """A model whose decoder can be displayed."""

    @property
    def kind(self) -> ObjectClass:
        """The object class."""

    def render_image(self, viewpoint: Viewpoint) -> np.ndarray:
        """Return the decoder's output for `viewpoint`, as uint8 RGB."""


class SegmentEncoder(ObjectEncoder, Protocol):
    """An encoder that also exposes its models and the segment of each sighting."""

    @property
    def models(self) -> Mapping[str, RenderableModel]:
        """All models, by class name."""

    @property
    def incompatible_models(self) -> list[str]:
        """The names of the models that cannot be used with the latest image's camera."""

    def encode_segments(
        self, image: np.ndarray, mask: np.ndarray | None, camera: Camera, video: bool = False
    ) -> list[Detection]:
        """Like `encode`, with the segment of each sighting, in the image that `camera.make_upright` returns."""
