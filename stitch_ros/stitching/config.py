"""The stitcher's configuration. This module imports neither GTSAM nor OpenCV, because every node loads it."""

from pydantic import Field, PositiveFloat

from stitch_ros.config import Settings
from stitch_ros.stitching.frontend.gating import GateConfig
from stitch_ros.stitching.frontend.odometry import OdometryConfig
from stitch_ros.stitching.frontend.odometry_calibration import OdometryCalibrationConfig
from stitch_ros.stitching.frontend.pose_filter import PoseFilterConfig
from stitch_ros.stitching.goals.config import GoalConfig
from stitch_ros.stitching.mapping.occupancy_config import OccupancyConfig
from stitch_ros.stitching.submaps.config import SubmapConfig


class AssociationConfig(Settings):
    """Thresholds of `DataAssociator`."""

    search_radius_m: float = Field(1.0, gt=0, description="Landmarks this near a sighting's position are tested")
    search_sigma_count: float = Field(5.0, ge=0, description="Pose sigmas added to that radius")
    outlier_sigma_scale: float = Field(
        4.0, ge=1, description="A sighting that matches with its sigmas scaled by this is an outlier, not a change"
    )
    min_track_length: int = Field(3, ge=1, description="Frames in a track before its sightings may change the map")
    track_expiry_s: float = Field(2.0, gt=0, description="A track ends after this long without a sighting")
    persistent_track_expiry_s: float = Field(
        30.0, gt=0, description="The same for a longer track of an unmapped object; must outlast a full rotation"
    )
    track_margin_m: float = Field(0.08, ge=0, description="Position difference always allowed within a track")
    track_margin_rad: float = Field(0.05, ge=0, description="Yaw difference always allowed within a track")
    track_sigma_count: float = Field(3.0, ge=0, description="Sighting sigmas added to those two margins")
    view_spacing: float = Field(0.02, ge=0, description="Metres plus radians between views that count as distinct")
    min_view_count: int = Field(3, ge=1, description="Distinct views needed to map an object of a new class")
    min_duplicate_view_count: int = Field(8, ge=1, description="Distinct views needed to map another instance")
    min_duplicate_baseline_m: float = Field(
        0.15, ge=0, description="Translation also needed for that, as rotating repeats an occluded view's error"
    )
    loop_candidate_count: int = Field(4, ge=1, description="Nearest landmarks of a class tested for a loop closure")


class RelocalisationConfig(Settings):
    """Thresholds of `find_pose_hypotheses` and `PlaceVerifier`."""

    search_radius_m: float = Field(0.6, gt=0, description="Largest distance from a sighting to its inlier landmark")
    pair_tolerance_m: float = Field(1.0, gt=0, description="Largest separation error of two rotation-symmetric objects")
    same_pose_m: float = Field(0.3, gt=0, description="Poses nearer than this, with similar yaw, are one hypothesis")
    same_pose_rad: float = Field(0.2, gt=0, description="The corresponding yaw difference")
    loop_max_chi2: float = Field(
        50.0, gt=0, description="Loop closure gate if two objects agree, when drift is likelier than a kidnapping"
    )
    min_landmark_count: int = Field(2, ge=2, description="Matched landmarks needed to confirm the place")
    min_dimension_count: int = Field(
        5, ge=4, description="Coordinates that they must measure; any three fit some pose and are no evidence"
    )


class KeyframeConfig(Settings):
    """Thresholds of `KeyframeSelector`."""

    min_spacing: float = Field(0.06, ge=0, description="Metres plus radians between keyframes")
    max_per_view_bin: int = Field(3, ge=1, description="Keyframes that one view bin of a landmark may add")
    log_range_bin_width: float = Field(0.35, gt=0, description="Width of a view bin in log range")
    log_sigma_bin_width: float = Field(1.0, gt=0, description="Width of a view bin in the log of that range's sigma")
    covariance_scale: float = Field(
        1.5, gt=0, description="Factor on sighting covariances, as adjacent keyframes have correlated errors"
    )
    odometry_gap_sigma: float = Field(
        0.3, gt=0, description="Sigma, in metres and radians, of the factor that connects keyframes without odometry"
    )
    submap_drift_sigmas: tuple[PositiveFloat, PositiveFloat] = Field(
        (0.004, 0.0004), description="Position and yaw error within a submap, per metre from its origin"
    )
    refresh_radius_m: float = Field(8.0, gt=0, description="Landmarks this near a keyframe are updated immediately")
    refresh_count: int = Field(16, ge=1, description="Largest number of landmarks updated in one frame")
    covariance_refresh_divisor: int = Field(
        20, ge=1, description="Landmark covariances are updated once in (keyframe count / this) frames"
    )


class MapUncertaintyConfig(Settings):
    """The neighbourhood and the update rate of `MapUncertainty`."""

    radius_m: float = Field(10.0, gt=0, description="The pose covariance is relative to the landmarks in this radius")
    max_landmark_count: int = Field(16, ge=1, le=100, description="Number of the nearest ones that are used")
    moved_object_sigmas: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = Field(
        (0.1, 0.1, 0.2), description="How far an object may have moved, while the pose rests on it alone"
    )
    keyframes_per_frame: int = Field(
        10, ge=1, description="Their joint covariance is updated at most once in (keyframe count / this) frames"
    )


class ChangeDetectionConfig(Settings):
    """Thresholds of `ChangeDetector`."""

    min_view_count: int = Field(5, ge=1, description="Positions from which a landmark must be absent to be removed")
    view_spacing_m: float = Field(0.06, ge=0, description="Distance between those positions")
    max_sector_offset: int = Field(2, ge=0, description="Azimuth sectors from an earlier view in which absence counts")
    min_range_fraction: float = Field(0.8, ge=0, description="Absence counts beyond this fraction of the minimum range")
    image_margin_rad: float = Field(0.05, ge=0, description="Absence does not count this near the image border")
    bearing_margin_rad: float = Field(0.01, ge=0, description="Angle by which an occluding segment is widened")
    min_visible_fraction: float = Field(0.5, gt=0, le=1, description="Fraction of the footprint that must be visible")


class RoomSelectionConfig(Settings):
    """Thresholds of `MapSelector`."""

    min_landmark_count: int = Field(3, ge=2, description="Matched objects needed before a room's map may be modified")
    max_query_count: int = Field(10, ge=2, description="Number of nearby objects that are matched against the rooms")
    query_radius_m: float = Field(8.0, gt=0, description="Radius in which they are selected")
    query_sigmas: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = Field(
        (0.01, 0.005, 0.015), description="Sigmas of log range, bearing and azimuth added to those objects"
    )
    unknown_distance_m: float = Field(5.0, gt=0, description="A room is new after this far without matching keypoints")
    vote_period_s: float = Field(0.5, ge=0, description="Period of the matching")
    lost_timeout_s: float = Field(10.0, gt=0, description="The selection restarts after the robot is lost this long")


class StitcherConfig(OdometryConfig):
    """All settings of `Stitcher` and `MapSelector`."""

    radius_m: float = Field(0.17, gt=0, le=2, description="The radius of the base's bounding circle")
    lost_spread_m: float = Field(0.5, gt=0, description="The robot is lost once its position sigma exceeds this")
    objects_may_move: bool = Field(True, description="Detect duplicate instances, and moved or removed objects")
    gate: GateConfig = GateConfig()
    odometry_calibration: OdometryCalibrationConfig = OdometryCalibrationConfig()
    pose_filter: PoseFilterConfig = PoseFilterConfig()
    association: AssociationConfig = AssociationConfig()
    relocalisation: RelocalisationConfig = RelocalisationConfig()
    keyframes: KeyframeConfig = KeyframeConfig()
    map_uncertainty: MapUncertaintyConfig = MapUncertaintyConfig()
    change_detection: ChangeDetectionConfig = ChangeDetectionConfig()
    occupancy: OccupancyConfig = OccupancyConfig()
    goal: GoalConfig = GoalConfig()
    submaps: SubmapConfig = SubmapConfig()
    room_selection: RoomSelectionConfig = RoomSelectionConfig()


DEFAULT_CONFIG = StitcherConfig()
