"""The self-calibration's result as a ROS camera calibration file."""

import numpy as np
import yaml

from stitch_ros.geometry.camera import Camera
from stitch_ros.sensors.camera_info import build_camera_info_fields
from stitch_ros.stitching.submaps.calibration import Calibration


def format_calibration(sensor_camera: Camera, calibration: Calibration | None, time_offset_s: float) -> str:
    """Return the YAML text for `sensor_camera`, corrected by `calibration` if there is one.

    `time_offset_s` is the image's stamp minus the odometry's, for one instant.
    """
    camera = calibration.correct_camera(sensor_camera) if calibration else sensor_camera
    fields = build_camera_info_fields(camera)

    def format_matrix(name: str, row_count: int) -> dict[str, object]:
        data = np.asarray(fields[name], float).ravel().tolist()
        return {"rows": row_count, "cols": len(data) // row_count, "data": data}

    contents = {
        "image_width": camera.width,
        "image_height": camera.height,
        "camera_name": "camera",
        "camera_matrix": format_matrix("k", 3),
        "distortion_model": fields["distortion_model"],
        "distortion_coefficients": format_matrix("d", 1),
        "rectification_matrix": format_matrix("r", 3),
        "projection_matrix": format_matrix("p", 3),
        "camera_pitch_deg": round(float(np.degrees(camera.mount.pitch)), 4),
        "camera_roll_deg": round(float(np.degrees(camera.mount.roll)), 4),
        "time_offset_s": round(time_offset_s, 4),
    }
    return yaml.safe_dump(contents, sort_keys=False, default_flow_style=None, width=120)
