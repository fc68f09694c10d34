"""The thresholds of keypoint matching, submap building and relocalisation."""

from pydantic import Field, PositiveFloat

from stitch_ros.config import Settings


class MatchingConfig(Settings):
    """How keypoints are matched with projected map points."""

    search_radius_m: float = Field(9.0, gt=0, description="Submaps whose origin is further away are not searched")
    max_submap_count: int = Field(28, ge=1, description="How many of the nearest submaps are searched")
    max_candidate_count: int = Field(1200, ge=1, description="How many descriptors are compared with one image")
    max_view_angle_rad: float = Field(0.8, gt=0, description="Largest change in the direction a point is seen from")
    max_range_ratio: float = Field(2.5, gt=1, description="Largest change in the range a point is seen from")
    min_similarity: float = Field(0.86, gt=0, lt=1, description="Smallest dot product of two matching descriptors")
    max_distance_ratio: float = Field(0.85, gt=0, le=1, description="Ratio test between the two nearest descriptors")
    gate_chi2: float = Field(12.0, gt=0, description="Gate on a reprojection error")
    search_sigma_m: float = Field(0.03, gt=0, description="Added to the predicted position's sigma while searching")
    search_sigma_rad: float = Field(0.03, gt=0, description="Added to the predicted heading's sigma while searching")
    search_tilt_sigma_rad: float = Field(0.008, gt=0, description="Added to the tilt's sigma while searching")
    tilt_sigma_rad: float = Field(0.002, gt=0, description="How far the camera rolls and pitches on its mount")
    chance_fraction: float = Field(0.06, ge=0, lt=1, description="Fraction of the expected cells that match by chance")
    min_match_count: int = Field(8, ge=3, description="Fewer matches than this give no pose")


class BuilderConfig(Settings):
    """How keyframes are selected and grouped into submaps."""

    window_size: int = Field(8, ge=3, description="Keyframes in the sliding-window bundle adjustment")
    max_unmatched_age: int = Field(3, ge=1, description="A point not matched within this many keyframes is dropped")
    min_observation_count: int = Field(3, ge=2, description="Points seen less often are left out of the saved map")
    new_view_similarity: float = Field(0.93, gt=0, lt=1, description="A less similar match adds its descriptor")
    submap_length_m: float = Field(1.5, gt=0, description="A new submap starts this far from the current one's origin")
    max_keyframes_per_submap: int = Field(40, ge=2, description="A new submap starts after this many keyframes")
    cell_size_m: float = Field(0.6, gt=0, description="Side of the cells in which keyframes are counted")
    max_keyframes_per_cell: int = Field(8, ge=1, description="Keyframes per cell and 30 degrees of heading")
    well_mapped_match_count: int = Field(45, ge=0, description="A view with this many stored matches adds no keyframe")
    localisable_match_count: int = Field(10, ge=0, description="A keyframe with this many stored matches is not saved")
    max_gap_keyframe_count: int = Field(8, ge=0, description="Nor are this many after it, which tracking bridges")
    prior_weight: float = Field(0.03, gt=0, le=1, description="Weight in the window of earlier observations of a point")
    keyframe_spacing_m: float = Field(0.14, gt=0, description="Translation after which an image may be a keyframe")
    keyframe_spacing_rad: float = Field(0.17, gt=0, description="Rotation after which an image may be a keyframe")
    min_spread: float = Field(0.55, ge=0, le=1, description="Fraction of the image with keypoints that starts a submap")
    min_link_match_count: int = Field(15, ge=1, description="Matches that connect two submaps in the factor graph")
    loop_period: int = Field(2, ge=1, description="Keyframes between two searches for a loop closure")
    max_adjusted_count: int = Field(800, ge=20, description="Keyframes after which points are fixed in their submaps")
    global_solve_growth: float = Field(1.5, gt=1, description="Growth of the keyframe count between global solves")
    # The first is wide, so that a new loop is not taken for outliers. The others are narrow, because matches that are
    # slightly wrong, such as corners between two depths, bend the map.
    global_loss_scales: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = Field(
        (2.0, 0.5, 0.3), description="Width of a global solve's robust loss in its first, second and later iterations"
    )


class VotingConfig(Settings):
    """How an image is located without a prior pose."""

    min_similarity: float = Field(0.89, gt=0, lt=1, description="Smallest dot product of descriptors that votes")
    max_views_per_keypoint: int = Field(16, ge=1, description="How many of its most similar views a keypoint votes by")
    bin_size_m: float = Field(0.3, gt=0, description="Side of the cells in which votes are counted")
    max_hypothesis_count: int = Field(8, ge=2, description="How many of the poses with the most votes are verified")
    max_distant_hypothesis_count: int = Field(3, ge=0, description="How many more, voted by distant points alone")


class PlaceConfig(Settings):
    """When a voted pose is accepted. Support is about the number of image cells, of 180, with a match."""

    min_support: float = Field(10.0, gt=0, description="Support that a pose needs to be considered")
    min_ranged_cell_count: int = Field(5, ge=0, description="Cells with a match that measures the distance")
    min_floor_support: float = Field(25.0, gt=0, description="Support above which the floor alone is evidence")
    min_support_ratio: float = Field(
        1.4, ge=1, description="Of the best pose over any other; for a nearby one, without the shared matches"
    )
    min_evidence: float = Field(14.0, gt=0, description="Excess support, summed over views, that gives a pose")
    min_confirming_evidence: float = Field(20.0, gt=0, description="Excess support after which the map may change")
    min_refuting_evidence: float = Field(5.0, gt=0, description="Missing support that discards an unconfirmed pose")
    min_kidnap_evidence: float = Field(30.0, gt=0, description="Excess support that replaces a pose in use")
    min_loop_support: float = Field(11.0, gt=0, description="Support that closes a loop within the expected drift")
    max_sigma_m: float = Field(0.05, gt=0, description="A pose with a larger position sigma is not accepted")
    min_expected_cell_count: int = Field(14, ge=1, description="Expected cells that must fail to contradict a pose")
    max_contradiction_count: int = Field(4, ge=1, description="Images without support after which the robot is lost")


class SubmapConfig(Settings):
    """All settings of the submaps."""

    map_sigmas: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = Field(
        (0.017, 0.017, 0.004), description="Error of a map of submaps in x, y and yaw, added to the pose's covariance"
    )
    drift_fraction: float = Field(0.004, ge=0, description="Further error in x and y, over the radius of the map")
    matching: MatchingConfig = MatchingConfig()
    builder: BuilderConfig = BuilderConfig()
    voting: VotingConfig = VotingConfig()
    relocalisation: PlaceConfig = PlaceConfig()
