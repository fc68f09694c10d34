"""The thresholds with which goals are located and arrivals are verified."""

from pydantic import Field

from stitch_ros.config import Settings


class DirectMatchingConfig(Settings):
    """Thresholds of `DirectMatcher`. Support is the number of image cells, 6 degrees wide, that contain a match."""

    range_m: float = Field(0.9, ge=0, description="Within this distance, live keypoints are matched with the goal's")
    range_rad: float = Field(0.7, ge=0, description="The corresponding yaw difference")
    min_similarity: float = Field(0.82, gt=0, lt=1, description="Smallest dot product of two matching descriptors")
    min_refined_similarity: float = Field(0.72, gt=0, lt=1, description="The same once the pose is nearly known")
    max_view_count: int = Field(7, ge=2, le=30, description="Live images that are adjusted together")
    min_support: int = Field(10, ge=4, description="Support that verifies an arrival")
    min_matched_fraction: float = Field(0.16, ge=0, le=1, description="Of the keypoints, for the same purpose")
    conclusive_fraction: float = Field(
        0.25, ge=0, le=1, description="Below this, other initial poses are tried, and the map must agree too"
    )
    min_place_fraction: float = Field(
        0.1, ge=0, le=1, description="Replaces min_matched_fraction at a place whose mapped pose agrees with the match"
    )
    min_located_fraction: float = Field(
        0.35, ge=0, le=1, description="Replaces min_matched_fraction for an image without a stored pose"
    )
    precise_sigma_m: float = Field(0.004, gt=0, description="With this precision, conclusive_fraction replaces that")
    max_sigma_m: float = Field(0.01, gt=0, description="A less certain position does not verify an arrival")
    max_map_conflict_m: float = Field(
        0.045, gt=0, description="If only nearby furniture matches, the map must agree with it within this distance"
    )
    max_map_conflict_rad: float = Field(0.045, gt=0, description="The corresponding yaw difference")
    max_intrinsics_error_m: float = Field(
        0.03, gt=0, description="Largest position error that wrong intrinsics of a plain image could cause unnoticed"
    )


class CandidateConfig(Settings):
    """Thresholds of `CandidateSearch`. A score is the matched fraction of a goal image above the horizon."""

    min_score: float = Field(0.4, gt=0, le=1, description="Score with which a visited pose matches the image")
    min_score_ratio: float = Field(1.4, ge=1, description="Of the best matching pose over any other")
    min_copy_distance_m: float = Field(1.0, gt=0, description="A pose this far from a matching one is visited too")
    max_visit_count: int = Field(8, ge=1, description="The search ends after this many poses have been visited")


class GoalConfig(Settings):
    """Thresholds of `Goal`."""

    servo_range_m: float = Field(0.3, ge=0, description="Within this distance, the goal is refined by live sightings")
    servo_range_rad: float = Field(0.25, ge=0, description="The corresponding yaw difference")
    smoothing_gain: float = Field(0.25, gt=0, le=1, description="Weight of each frame in that refinement")
    in_view_expiry_frames: int = Field(15, ge=1, description="Frames for which the goal's objects count as in view")
    min_cell_count: int = Field(14, ge=4, description="Image cells with keypoints that a view needs to be a goal")
    max_blind_m: float = Field(0.6, ge=0, le=0.7, description="A place without texture may be this far beyond a view")
    max_saved_sigma_m: float = Field(0.15, gt=0, description="A place is not saved at a less certain position")
    candidates: CandidateConfig = CandidateConfig()
    direct_matching: DirectMatchingConfig = DirectMatchingConfig()
