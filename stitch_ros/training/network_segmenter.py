"""Box-prompted segmentation with the object's own network, which extends SAM's masks to all frames of a bag."""

from dataclasses import dataclass

import cv2
import numpy as np

from stitch_ros.geometry.camera import Camera
from stitch_ros.perception.inference.segmentation import SegmentationNetwork
from stitch_ros.perception.segment import Segment, split_segments
from stitch_ros.perception.segmenter import ImageSegmenter, SegmenterConfig
from stitch_ros.training.box_tracker import BoundingBox


@dataclass(frozen=True, eq=False)
class NetworkSegmenter:
    """Applies `network`, which was trained at `brightness` (0 to 1), to the images of `camera`."""

    network: SegmentationNetwork
    brightness: float
    camera: Camera

    def segment_box(self, image: np.ndarray, box: BoundingBox) -> Segment | None:
        """Return the object that `box` approximately encloses in the RGB `image`, or None if the mask is empty."""
        corners = np.reshape(box, (2, 2)).astype(int).tolist()
        box_mask = cv2.rectangle(np.zeros(image.shape[:2], np.uint8), *corners, 1, cv2.FILLED)
        upright_image, upright_mask, camera = self.camera.make_upright(image, box_mask)
        assert upright_mask is not None
        segmenter = ImageSegmenter(upright_image, camera.K[0, 0], SegmenterConfig())
        segment = next(iter(split_segments(upright_image, upright_mask)), None)
        segment = segment and segmenter.track_segment(self.network, segment, np.zeros(2), self.brightness, [(0, 0)])
        segment = segment and segmenter.refine_segment(self.network, segment, self.brightness)
        if segment is None:
            return None
        mask = np.rot90(segment.to_image_mask(camera), -self.camera.quarter_turn_count)
        return split_segments(image, np.ascontiguousarray(mask))[0]
