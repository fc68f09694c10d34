"""Conversions of the self-calibration's corrections to and from DiagnosticStatus."""

import math

import numpy as np
from diagnostic_msgs.msg import DiagnosticStatus
from pydantic import BaseModel, ConfigDict, Field

from stitch_ros.geometry.camera import Camera
from stitch_ros.ros.conversions.status import make_status_msg, parse_fields
from stitch_ros.stitching.submaps.calibration import Calibration, Parameter


class CameraCorrection(BaseModel):
    """The true focal length and tilt, relative to the reported ones. Rounding limits how often they change."""

    model_config = ConfigDict(frozen=True)

    focal_length_scale: float = Field(gt=0.1, lt=10)
    roll_error_deg: float = Field(gt=-90, lt=90)
    pitch_error_deg: float = Field(gt=-90, lt=90)

    @staticmethod
    def from_calibration(calibration: Calibration) -> "CameraCorrection":
        """Return the significant corrections of `calibration`."""
        values = calibration.significant_values
        return CameraCorrection.model_construct(
            focal_length_scale=round(math.exp(values[Parameter.LOG_FOCAL_SCALE]), 3),
            roll_error_deg=round(math.degrees(values[Parameter.ROLL]), 2),
            pitch_error_deg=round(math.degrees(values[Parameter.PITCH]), 2),
        )

    def correct_camera(self, camera: Camera) -> Camera:
        """Return the true camera, given the `camera` that the robot reports."""
        values = np.zeros(len(Parameter))
        values[Parameter.LOG_FOCAL_SCALE] = math.log(self.focal_length_scale)
        values[[Parameter.ROLL, Parameter.PITCH]] = np.radians([self.roll_error_deg, self.pitch_error_deg])
        return Calibration(camera.upright, values).correct_camera(camera) if values.any() else camera


NO_CORRECTION = CameraCorrection(focal_length_scale=1.0, roll_error_deg=0.0, pitch_error_deg=0.0)


def correction_to_msg(correction: CameraCorrection) -> DiagnosticStatus:
    """Return `correction` as the `calibration` message."""
    return make_status_msg("calibration", DiagnosticStatus.OK, "", **correction.model_dump())


def correction_from_msg(message: DiagnosticStatus) -> CameraCorrection:
    """Invert `correction_to_msg`. Raise InputError if `message` is invalid."""
    return parse_fields(CameraCorrection, message)
