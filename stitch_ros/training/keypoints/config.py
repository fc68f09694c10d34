"""The configuration of training a keypoint model."""

from pydantic import Field

from stitch_ros.config import Settings
from stitch_ros.perception.keypoint_objects.detector import KeypointDetectorConfig
from stitch_ros.perception.keypoint_objects.features import FeatureConfig
from stitch_ros.training.keypoints.patch_stereo import PatchStereoConfig


class KeypointTrainingConfig(Settings):
    """The number of views, and the thresholds of the stages."""

    max_photograph_count: int = Field(200, ge=3, le=500, description="Photographs used; the best-spread are selected")
    photograph_features: FeatureConfig = FeatureConfig(max_count=1000)
    max_drive_view_count: int = Field(24, ge=3, le=200, description="Frames of one pass that become views")
    min_keypoint_count: int = Field(40, ge=0, description="Triangulated keypoints that a drive must give")
    min_patch_count: int = Field(100, ge=10, description="An object with fewer patches has too little texture")
    photograph_stereo: PatchStereoConfig = PatchStereoConfig()
    drive_stereo: PatchStereoConfig = PatchStereoConfig(level_patch_count=320, min_gradient=0.6, min_correlation=0.75)
    detector: KeypointDetectorConfig = KeypointDetectorConfig()
