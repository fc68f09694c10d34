"""The interface that both methods' encoders implement. The localisers' is `stitching.localiser.Localiser`."""

from typing import Protocol

import numpy as np

from stitch_ros.geometry.camera import Camera
from stitch_ros.interfaces.sighting import Sighting


class ObjectEncoder(Protocol):
    """Converts an image to sightings: `Encoder` or `PaperEncoder`."""

    def encode(self, image: np.ndarray, mask: np.ndarray | None, camera: Camera, video: bool = False) -> list[Sighting]:
        """Return one sighting per segment of the RGB `image` (H, W, 3) that `camera` took.

        `mask` (H, W) labels the segments, or is None. `video` states that consecutive calls are consecutive frames.
        """
