"""Conversion of detected objects to vision_msgs, which is optional because it has no wheel."""

from collections.abc import Mapping, Sequence

import numpy as np
from geometry_msgs.msg import Vector3
from std_msgs.msg import Header

from stitch_ros.geometry.camera import Camera
from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.sighting import ObjectClass, Sighting
from stitch_ros.perception.protocols import Detection
from stitch_ros.perception.segment import Segment
from stitch_ros.ros.conversions.geometry import pose_to_msg, pose_with_covariance_to_msg
from stitch_ros.ros.topics import Topic

try:
    from vision_msgs.msg import Detection3D, Detection3DArray, ObjectHypothesis, ObjectHypothesisWithPose
except ImportError:
    Detection3DArray = None

HAS_VISION_MSGS = Detection3DArray is not None
DETECTIONS = Topic("detections", Detection3DArray)
UNOBSERVED_YAW_VARIANCE = np.pi**2 / 3  # That of a uniform distribution.


def detections_to_msg(
    header: Header, detections: Sequence[Detection], object_classes: Mapping[str, ObjectClass], camera: Camera
) -> "Detection3DArray":
    """Return the trusted ones of `detections` by `camera`, in the base frame of `header`.

    `object_classes` has the footprint of each class name.
    """
    return Detection3DArray(
        header=header,
        detections=[
            _detection_to_msg(header, segment, sighting, object_classes[sighting.kind], camera)
            for segment, sighting in detections
            if sighting.is_trusted and sighting.kind
        ],
    )


def _detection_to_msg(
    header: Header, segment: Segment, sighting: Sighting, object_class: ObjectClass, camera: Camera
) -> "Detection3D":
    T_base_object = camera.mount.T_base_camera @ sighting.viewpoint.to_pose().inverse()
    jacobian = T_base_object.rotation_matrix_3x3() @ np.linalg.inv(sighting.viewpoint.compute_object_jacobian())
    covariance = jacobian @ sighting.covariance @ jacobian.T
    if not sighting.symmetry:
        covariance[2, 2] += UNOBSERVED_YAW_VARIANCE
    score = float(0.5 ** (sighting.reconstruction_error**2))  # 1 for an exact reconstruction; 0.5 at the threshold.
    result = ObjectHypothesisWithPose(
        hypothesis=ObjectHypothesis(class_id=object_class.name, score=score),
        pose=pose_with_covariance_to_msg(header, T_base_object, covariance).pose,
    )
    message = Detection3D(header=header, results=[result])
    lower, upper = np.min(object_class.footprint, axis=0), np.max(object_class.footprint, axis=0)
    height_m = _measure_height(segment, sighting, camera.upright)
    message.bbox.center = pose_to_msg(T_base_object @ SE2(*(lower + upper) / 2))
    message.bbox.center.position.z = height_m / 2
    message.bbox.size = Vector3(x=float(upper[0] - lower[0]), y=float(upper[1] - lower[1]), z=height_m)
    return message


def _measure_height(segment: Segment, sighting: Sighting, camera: Camera) -> float:
    """Return the height in metres of the top of `segment`, assuming that it is at the range of the object's origin."""
    left, top, width, _ = segment.compute_bounding_rect()
    slope = camera.pixel_directions[top, left + width // 2, 1]
    return max(float(camera.mount.height_m + slope * sighting.viewpoint.range_m), 0.0)
