"""The encoder's topics for inspection: `overlay`, `imagined` and `values/z`. Each is computed only while subscribed."""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from sensor_msgs.msg import PointCloud2
from std_msgs.msg import Header

from stitch_ros.geometry.camera import Camera
from stitch_ros.perception.protocols import Detection, RenderableModel
from stitch_ros.ros import topics
from stitch_ros.ros.conversions.arrays import Z_LABELS, labelled_array_to_msg
from stitch_ros.ros.conversions.images import image_to_msg
from stitch_ros.ros.conversions.keypoints import points_from_msg
from stitch_ros.ros.conversions.point_clouds import predicted_viewpoints_from_msg
from stitch_ros.ros.topic_node import TopicNode
from stitch_ros.visualisation.overlay import draw_overlay, draw_predicted_views
from stitch_ros.visualisation.point_flow import PointFlow

KEYPOINT_IMAGE_BUFFER_SIZE = 4


class _KeypointImage(NamedTuple):
    """An upright greyscale image whose tracked keypoints the stitcher has yet to report."""

    header: Header
    image: np.ndarray
    camera: Camera


class EncoderDebugPublisher:
    """Publishes with `node` what the encoder with `models` has detected, and what the stitcher tracks and predicts."""

    def __init__(self, node: TopicNode, models: Mapping[str, RenderableModel]) -> None:
        self._models = models
        self._keypoint_images: deque[_KeypointImage] = deque(maxlen=KEYPOINT_IMAGE_BUFFER_SIZE)
        self._point_flow: PointFlow | None = None
        self._overlay_publisher = node.advertise(topics.OVERLAY)
        self._predicted_views_publisher = node.advertise(topics.IMAGINED)
        self._z_publisher = node.advertise(topics.VALUES_Z)
        node.subscribe(topics.TRACKED_KEYPOINTS, self._on_tracked_keypoints)
        node.subscribe(topics.OBJECTS, self._on_objects)

    @property
    def has_overlay_subscriber(self) -> bool:
        """Whether `publish_frame` uses its image."""
        return bool(self._overlay_publisher.get_subscription_count())

    def publish_frame(
        self,
        header: Header,
        image: np.ndarray | None,
        camera: Camera,
        detections: Sequence[Detection],
        has_keypoints: bool,
    ) -> None:
        """Publish `detections` in `camera`'s `image` with `header`. If `has_keypoints`, some may become tracked."""
        if self._z_publisher.get_subscription_count():
            sightings = [sighting for _, sighting in detections if sighting.is_trusted]
            class_names = [str(sighting.kind) for sighting in sightings]
            self._z_publisher.publish(labelled_array_to_msg([item.z for item in sightings], class_names, Z_LABELS))
        if image is None or not self.has_overlay_subscriber:
            self._point_flow = None
            return
        image, _, camera = camera.make_upright(image, None)
        grey_image = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if image.ndim == 3 else image
        if has_keypoints:
            self._keypoint_images.append(_KeypointImage(header, grey_image, camera))
        tracked_pixels = self._point_flow.track_points(grey_image) if self._point_flow else ()
        overlay = draw_overlay(image, detections, self._models, tracked_pixels)
        self._overlay_publisher.publish(image_to_msg(header, overlay))

    def _on_tracked_keypoints(self, message: PointCloud2) -> None:
        for header, image, camera in self._keypoint_images:
            if header.stamp == message.header.stamp:
                x, y, z = camera.mount.R_camera_optical @ points_from_msg(message).T
                pixels = camera.project_directions(np.arctan2(y, x), z / np.hypot(x, y)) if len(x) else None
                self._point_flow = None if pixels is None else PointFlow(image, pixels)

    def _on_objects(self, message: PointCloud2) -> None:
        if self._predicted_views_publisher.get_subscription_count():
            image = draw_predicted_views(predicted_viewpoints_from_msg(message, list(self._models)), self._models)
            self._predicted_views_publisher.publish(image_to_msg(message.header, image))
