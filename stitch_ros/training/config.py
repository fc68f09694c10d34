"""The configuration of training."""

from pydantic import Field

from stitch_ros.config import Settings
from stitch_ros.training.calibration import CalibrationConfig
from stitch_ros.training.pose_labels import PoseLabelConfig
from stitch_ros.training.sequence import MAX_VIEW_COUNT, MIN_VIEW_COUNT


class TrainingConfig(Settings):
    """The size of the dataset, the length of training, and the thresholds of its stages."""

    view_count: int = Field(11_000, ge=MIN_VIEW_COUNT, le=MAX_VIEW_COUNT, description="Random views of a mesh")
    crop_count: int = Field(66_000, ge=1000, le=200_000, description="Crops of all views, clean and augmented")
    step_count: int = Field(3200, ge=100, description="Optimiser steps of the viewpoint network")
    segmenter_step_count: int = Field(1500, ge=10, description="Optimiser steps of the segmentation network")
    pose_labels: PoseLabelConfig = PoseLabelConfig()
    calibration: CalibrationConfig = CalibrationConfig()
