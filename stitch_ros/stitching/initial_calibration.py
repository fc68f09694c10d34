"""Calibrates the camera where the map's own bundle adjustment cannot."""

from dataclasses import replace

import numpy as np

from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.keypoints import Keypoints
from stitch_ros.stitching.config import StitcherConfig
from stitch_ros.stitching.localiser import Frame
from stitch_ros.stitching.stitcher import Stitcher
from stitch_ros.stitching.submaps.calibration import Calibration, Parameter
from stitch_ros.stitching.submaps.config import BuilderConfig, SubmapConfig
from stitch_ros.stitching.submaps.image_pairs import measure_focal_scale

MIN_PAIR_YAW_RAD, MAX_PAIR_YAW_RAD, MAX_PAIR_DISTANCE_M = 0.08, 0.5, 0.15
FOCAL_SAMPLE_COUNT = 7
MAX_FOCAL_SPREAD = 0.15  # Between the quartiles of the samples' logarithms.
MIN_GROSS_FOCAL_ERROR = 0.12  # Tracking tolerates less.
MIN_OBJECT_FOCAL_ERROR = 0.018  # Corners on an outline slide along it, which biases the focal length by up to 1%.
MAX_OBJECT_KEYFRAME_COUNT = 80
MIN_OBJECT_IMAGE_SPACING = 0.05, 0.05  # Metres and radians.
# The robust loss is wide, because a few objects give too few matches for a narrow one to find the focal length.
_OBJECT_MAP_CONFIG = StitcherConfig(
    submaps=SubmapConfig(
        builder=BuilderConfig(min_spread=0.0, global_solve_growth=1.2, global_loss_scales=(10.0, 3.0, 1.0))
    )
)


class FocalLengthCheck:
    """Measures the focal length from the first pairs of images in turns, where tracking fails if it is far off."""

    def __init__(self) -> None:
        self._log_scales: list[float] = []
        self.is_suspicious = False  # The pairs so far agree on a gross error, but are too few.

    def add_pair(
        self, before: Keypoints, after: Keypoints, motion: SE2, calibration: Calibration
    ) -> Calibration | None:
        """Add images between which the base made `motion`. Return a replacement if `calibration` is grossly wrong."""
        samples, T_base_camera = self._log_scales, calibration.T_base_camera
        is_turning = MIN_PAIR_YAW_RAD < abs(motion.yaw) < MAX_PAIR_YAW_RAD and motion.length < MAX_PAIR_DISTANCE_M
        if len(samples) == FOCAL_SAMPLE_COUNT or not is_turning:
            return None
        scale = measure_focal_scale(before, after, T_base_camera.inverse() @ motion @ T_base_camera, calibration.lens)
        if scale is None:
            return None
        samples.append(np.log(scale))
        lower, median, upper = np.quantile(samples, [0.25, 0.5, 0.75])
        is_consistent = upper - lower < MAX_FOCAL_SPREAD
        is_wrong = is_consistent and abs(median - calibration.values[Parameter.LOG_FOCAL_SCALE]) > MIN_GROSS_FOCAL_ERROR
        self.is_suspicious = bool(is_wrong and len(samples) < FOCAL_SAMPLE_COUNT)
        if len(samples) == FOCAL_SAMPLE_COUNT and not is_consistent:  # The clock offset may not be known yet.
            del samples[0]
        if not is_wrong or self.is_suspicious:
            return None
        return calibration.with_camera_errors(np.array([median, *calibration.camera_errors[1:]]))


class ObjectCalibrator:
    """Calibrates the camera where only objects have texture, by mapping their keypoints for a short while.

    That map is separate, because the real one must tolerate that objects move.
    """

    def __init__(self) -> None:
        self._stitcher: Stitcher | None = None
        self._T_odom_base = SE2(np.inf)  # At the latest keypoints that were used.
        self._estimate: Calibration | None = None
        self._is_complete = False

    def add_frame(self, frame: Frame, calibration: Calibration) -> Calibration | None:
        """Return a replacement for the localiser's `calibration` if the frames up to `frame` show that it is wrong."""
        keypoints, T_odom_base = frame.keypoints, frame.T_odom_base
        if self._is_complete or calibration.is_camera_measured or T_odom_base is None:
            return None
        is_usable = (
            keypoints
            and keypoints.is_on_objects
            and not T_odom_base.is_near(self._T_odom_base, *MIN_OBJECT_IMAGE_SPACING)
        )
        if is_usable:
            self._T_odom_base = T_odom_base
        frame = replace(frame, sightings=(), keypoints=keypoints if is_usable else None, scan=None)
        if self._stitcher is None:
            if not is_usable:
                return None
            self._stitcher, frame = Stitcher(config=_OBJECT_MAP_CONFIG), replace(frame, calibration=calibration)
        estimate = self._stitcher.process_frame(frame).calibration
        if len(self._stitcher.submaps.builder.window.keyframes) >= MAX_OBJECT_KEYFRAME_COUNT:
            self._stitcher, self._is_complete = None, True
        if estimate is None or estimate is self._estimate:
            return None
        self._estimate, errors = estimate, estimate.camera_errors.copy()
        errors[Parameter.LOG_FOCAL_SCALE] *= abs(errors[Parameter.LOG_FOCAL_SCALE]) > MIN_OBJECT_FOCAL_ERROR
        replacement = calibration.with_camera_errors(errors)
        return replacement if replacement.has_other_camera_errors(calibration) else None
