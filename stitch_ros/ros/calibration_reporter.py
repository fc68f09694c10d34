"""The stitcher node's reports of the self-calibration: to the encoder, to the log and to /diagnostics."""

import math

from stitch_ros.ros import topics
from stitch_ros.ros.conversions.calibration import CameraCorrection, correction_to_msg
from stitch_ros.ros.topic_node import TopicNode
from stitch_ros.stitching.submaps.calibration import Calibration, Parameter


class CalibrationReporter:
    """Publishes `calibration` with `node` whenever the camera's correction changes."""

    def __init__(self, node: TopicNode) -> None:
        self._node = node
        self._calibration: Calibration | None = None
        self._correction: CameraCorrection | None = None
        self._description_count = 0
        self._publisher = node.advertise(topics.CALIBRATION)

    def update_calibration(self, calibration: Calibration) -> None:
        """Report `calibration`, which is that of the latest frame. Only a newly found error is logged."""
        self._calibration = calibration
        if (correction := CameraCorrection.from_calibration(calibration)) == self._correction:
            return
        self._correction = correction
        self._publisher.publish(correction_to_msg(correction))
        descriptions = calibration.describe_corrections()
        if len(descriptions) > self._description_count:
            self._node.get_logger().warning("; ".join(descriptions))
        self._description_count = len(descriptions)

    def get_diagnostic_values(self) -> dict[str, object]:
        """Return the calibration by key. An error that is within its uncertainty is zero."""
        if self._calibration is None or self._correction is None:
            return {}
        values = self._calibration.significant_values
        return self._correction.model_dump() | {
            "time_offset_s": round(float(values[Parameter.TIME_OFFSET]), 3),
            "heading_bias_deg_m": round(math.degrees(values[Parameter.HEADING_BIAS]), 2),
            "corrections": "; ".join(self._calibration.describe_corrections()),
        }
