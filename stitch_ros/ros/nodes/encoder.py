"""The encoder node. It converts images, with masks if available, to keypoints and one latent vector z per object."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple, override

import numpy as np
from diagnostic_msgs.msg import DiagnosticStatus
from sensor_msgs.msg import CompressedImage, Image
from std_msgs.msg import Header

from stitch_ros.errors import InputError
from stitch_ros.geometry.camera import Camera
from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.goal_request import GoalRequest, StoredPose
from stitch_ros.interfaces.protocols import ObjectEncoder
from stitch_ros.interfaces.sighting import Sighting
from stitch_ros.perception.encoder import Encoder
from stitch_ros.perception.goal_image import encode_goal_image
from stitch_ros.perception.library import load_library
from stitch_ros.perception.protocols import Detection, SegmentEncoder
from stitch_ros.ros import topics
from stitch_ros.ros.camera_source import CameraSource
from stitch_ros.ros.conversions.calibration import NO_CORRECTION, CameraCorrection, correction_from_msg
from stitch_ros.ros.conversions.detections import DETECTIONS, HAS_VISION_MSGS, detections_to_msg
from stitch_ros.ros.conversions.goals import goal_request_to_msg
from stitch_ros.ros.conversions.point_clouds import object_classes_to_msg, sightings_to_msg
from stitch_ros.ros.goal_image_subscriber import GoalImageSubscriber, GoalMessages
from stitch_ros.ros.keypoint_publisher import KeypointPublisher
from stitch_ros.ros.nodes.base import StitchNode, run_node
from stitch_ros.ros.nodes.encoder_debug_publisher import EncoderDebugPublisher
from stitch_ros.ros.parameters import EncoderParameters
from stitch_ros.ros.sensor_subscriber import SensorSubscriber
from stitch_ros.sensors.camera_info import camera_from_msg
from stitch_ros.sensors.images import image_from_msg, mask_from_msg
from stitch_ros.sensors.messages import pose_from_msg
from stitch_ros.sensors.time_synchronizer import TimeSynchronizer

MASK_TIMEOUT_S = 2.0
SAME_LENS_TOLERANCE = 0.02  # A goal image whose field of view differs by more is from another lens.


class EncoderNode(StitchNode[EncoderParameters]):
    """Encodes live images to `latents` and `keypoints`, and goal images to `goal/latents`."""

    def __init__(self) -> None:
        super().__init__("encoder", EncoderParameters)
        config = self.config
        self._incompatibility_description = ""
        self._encoder = _load_encoder(config, self._on_incompatible_models)
        self._class_indices = {name: index for index, name in enumerate(self._encoder.models)}
        self._object_classes = {name: model.kind for name, model in self._encoder.models.items()}
        self._camera_source = CameraSource(self, config)
        self._correction = NO_CORRECTION
        self._apply_correction = lru_cache(1)(CameraCorrection.correct_camera)  # A Camera has per-pixel tables.
        self._synchronizer = TimeSynchronizer()
        self._first_unpaired_time_s: float | None = None
        self._is_input_valid = False  # Whether the latest decoded image was.

        self.advertise(topics.KINDS).publish(object_classes_to_msg(list(self._object_classes.values())))
        has_keypoints = config.method == "ours" and config.keypoints.max_count > 0
        self._keypoint_publisher = KeypointPublisher(self) if has_keypoints else None
        self._latents_publisher = self.advertise(topics.LATENTS)
        self._goal_latents_publisher = self.advertise(topics.GOAL_LATENTS)
        self._detections_publisher = self.advertise(DETECTIONS) if HAS_VISION_MSGS else None
        self._debug_publisher = EncoderDebugPublisher(self, self._encoder.models)
        self.subscribe(topics.CALIBRATION, self._on_calibration)
        self._image_topic = topics.make_image_topic(config.image_topic)
        SensorSubscriber(self, self._image_topic, self._on_image)
        SensorSubscriber(self, topics.MASK._replace(name=config.mask_topic), self._on_mask)
        GoalImageSubscriber(self, self._process_goal)

    @override
    def describe_missing_input(self) -> str:
        return self.config.image_topic

    def _on_image(self, image: Image | CompressedImage) -> None:
        if not self._camera_source.has_masks:
            self._process_frame(image, None)
        elif pair := self._synchronizer.add_message(0, image):
            self._process_frame(*pair)
        elif self._first_unpaired_time_s is None:
            self._first_unpaired_time_s = time.monotonic()
        elif time.monotonic() - self._first_unpaired_time_s > MASK_TIMEOUT_S:
            raise InputError(f"{self.config.mask_topic} has a publisher, but no mask has the stamp of an image")

    def _on_mask(self, mask: Image) -> None:
        if pair := self._synchronizer.add_message(1, mask):
            with self.catch_errors(self._image_topic):  # Errors are reported alike whichever message arrives last.
                self._process_frame(*pair)

    def _process_frame(self, image_message: Image | CompressedImage, mask_message: Image | None) -> None:
        self._first_unpaired_time_s = None
        if (camera := self._camera_source.get_camera()) is None:
            return
        image_header, keypoint_publisher = image_message.header, self._keypoint_publisher
        has_keypoints = keypoint_publisher is not None and keypoint_publisher.select_image(image_header)
        true_camera = self._apply_correction(self._correction, camera)
        image, detections = None, list[Detection]()
        if has_keypoints or mask_message or self._is_decoding_required():
            self._is_input_valid = False
            image, mask = _decode_frame(image_message, mask_message)
            detections = self._encoder.encode_segments(image, mask, true_camera, video=True)
            self._is_input_valid = True
        # The stitcher may publish this frame's pose while its keypoints are being extracted.
        self._publish_detections(image_header, detections, camera, true_camera)
        if keypoint_publisher and has_keypoints and image is not None:
            keypoint_publisher.publish_keypoints(image_header, image, camera, detections)
        elif keypoint_publisher:
            keypoint_publisher.publish_empty_message(image_header)
        self.frame_count += 1
        self._debug_publisher.publish_frame(image_header, image, camera, detections, has_keypoints)
        if keypoint_publisher is None and (warning := self._get_model_warning()):
            raise InputError(warning)  # Raised last, because unclassified segments are still obstacles.

    def _is_decoding_required(self) -> bool:
        """After an invalid image, every image is checked, so that the stitcher gets no frames until one is valid."""
        has_usable_model = len(self._encoder.models) > len(self._encoder.incompatible_models)
        is_valid_and_unused = self._is_input_valid and self._keypoint_publisher and not has_usable_model
        return not is_valid_and_unused or self._debug_publisher.has_overlay_subscriber

    def _publish_detections(
        self, image_header: Header, detections: Sequence[Detection], camera: Camera, true_camera: Camera
    ) -> None:
        header = Header(stamp=image_header.stamp, frame_id=self.config.base_frame_id)
        sightings = [sighting for _, sighting in detections]
        self._latents_publisher.publish(
            sightings_to_msg(header, sightings, self._class_indices, camera.mount.T_base_camera)
        )
        if self._detections_publisher and self._detections_publisher.get_subscription_count():
            self._detections_publisher.publish(detections_to_msg(header, detections, self._object_classes, true_camera))

    def _on_calibration(self, message: DiagnosticStatus) -> None:
        self._correction = correction_from_msg(message)

    def _on_incompatible_models(self, description: str) -> None:
        self._incompatibility_description = description
        self.get_logger().warning(description)

    def _get_model_warning(self) -> str:
        """Return the cause if the library has models, but none for the latest image, and otherwise an empty string."""
        has_no_model = 0 < len(self._encoder.models) == len(self._encoder.incompatible_models)
        return self._incompatibility_description if has_no_model else ""

    def _process_goal(self, messages: GoalMessages) -> bool:
        """Return False while the live camera is unknown. An invalid goal is published too, with its refusal."""
        T_base_camera = SE2()
        try:
            if (camera := self._camera_source.get_camera()) is None:
                return False
            request, T_base_camera = self._encode_goal(messages, camera), camera.mount.T_base_camera
        except InputError as error:
            request = GoalRequest(refusal=str(error))
        header = Header(stamp=messages.image.header.stamp, frame_id=self.config.base_frame_id)
        self._goal_latents_publisher.publish(goal_request_to_msg(header, request, self._class_indices, T_base_camera))
        return True

    def _encode_goal(self, messages: GoalMessages, live_camera: Camera) -> GoalRequest:
        image, mask = _decode_frame(messages.image, messages.mask)
        goal_camera = camera_from_msg(messages.camera_info, live_camera.mount) if messages.camera_info else None
        encoder = _CorrectedEncoder(self._encoder, self._correction, live_camera)
        request = encode_goal_image(image, mask, goal_camera, live_camera, encoder, self.config.keypoints)
        keypoints = request.keypoints if self._keypoint_publisher else None
        request = replace(request, keypoints=keypoints, model_warning=self._get_model_warning())
        if pose := messages.stored_pose:
            request = replace(request, stored_pose=StoredPose(pose.header.frame_id, pose_from_msg(pose.pose)))
        return request


class _CorrectedEncoder(NamedTuple):
    """An ObjectEncoder that applies the `correction` of `live_camera` to a goal image's camera."""

    encoder: ObjectEncoder
    correction: CameraCorrection
    live_camera: Camera

    def encode(self, image: np.ndarray, mask: np.ndarray | None, camera: Camera, video: bool = False) -> list[Sighting]:
        correction = self.correction
        if not math.isclose(camera.half_fov, self.live_camera.half_fov, rel_tol=SAME_LENS_TOLERANCE):
            correction = correction.model_copy(update={"focal_length_scale": 1.0})
        return self.encoder.encode(image, mask, correction.correct_camera(camera), video)


def _load_encoder(config: EncoderParameters, log_warning: Callable[[str], object]) -> SegmentEncoder:
    if config.method == "paper":
        from stitch_ros.paper.encoder import PaperEncoder, load_paper_library  # Its training code takes 40 MB.

        return PaperEncoder(load_paper_library(config.library_path))
    return Encoder(load_library(config.library_path), config.encoding, log_warning)


def _decode_frame(image: Image | CompressedImage, mask: Image | None) -> tuple[np.ndarray, np.ndarray | None]:
    return image_from_msg(image), None if mask is None else mask_from_msg(mask)


def main() -> None:
    """Run the encoder node."""
    run_node(EncoderNode)


if __name__ == "__main__":
    main()
