"""The sensor models of the occupancy grid."""

from pydantic import Field

from stitch_ros.config import Settings


class PointObstacleConfig(Settings):
    """How live keypoints are triangulated and classified as obstacles."""

    min_height_m: float = Field(0.06, gt=0, description="A lower point is not an obstacle")
    max_height_m: float = Field(0.6, gt=0, description="The robot passes under a higher point")
    max_range_m: float = Field(2.0, gt=0, le=3, description="More distant points are ignored")
    min_similarity: float = Field(0.88, gt=0, lt=1, description="Smallest dot product of two matching descriptors")
    cluster_radius_m: float = Field(0.1, gt=0, description="Points this near each other confirm an obstacle")
    min_neighbour_count: int = Field(2, ge=0, description="Such points from other images that an obstacle point needs")
    expiry_s: float = Field(120.0, gt=0, description="A point is discarded after this time")
    retention_radius_m: float = Field(1.0, ge=0, description="A point this near the robot does not expire")


class OccupancyConfig(Settings):
    """The sensor model of `OccupancyMap`."""

    max_range_m: float = Field(3.0, gt=0, le=20, description="Range up to which the floor is observed")
    min_range_m: float = Field(
        0.55, ge=0, description="A low obstacle nearer than this is below the image, so such cells are not cleared"
    )
    obstacle_depth_m: float = Field(0.12, gt=0, le=2, description="Assumed depth of an unrecognised obstacle")
    ray_count: int = Field(64, ge=2, le=4096, description="Rays cast across the field of view")
    max_hit_count: int = Field(5, ge=1, le=100, description="Saturation limit of a cell's hit count")
    bearing_margin_rad: float = Field(0.01, ge=0, description="Segments this near each other or the border touch it")
    landmark_margin_m: float = Field(0.06, ge=0, description="A segment this near a landmark belongs to it")
    update_spacing: float = Field(0.08, ge=0, description="Metres plus radians after which the grid is updated")
    update_period_s: float = Field(0.3, ge=0, description="Time after which it is updated without motion")
    scan_timeout_s: float = Field(
        1.5, gt=0, description="After this long without a scan, the robot drives as without one"
    )
    max_sight_height_m: float = Field(
        0.32, gt=0, description="Without a scan or masks, a line of sight below this height shows free floor"
    )
    points: PointObstacleConfig = PointObstacleConfig()
