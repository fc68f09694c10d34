"""The header of a model file. Each `alias` is a key of format version 1, and must not change."""

from pydantic import BaseModel, ConfigDict, Field

from stitch_ros.interfaces.sighting import ObjectClass


class Calibration(BaseModel):
    """Acceptance thresholds and error covariances, fitted on held-out views."""

    model_config = ConfigDict(validate_by_name=True)

    colour_threshold: float = Field(alias="colour_gate")
    outside_fraction_threshold: float = Field(alias="spill_gate")
    max_ambiguity: float = Field(alias="most_doubt")
    # (3, 3), in units of the network's error scales, which underestimate more when part of the object is missing.
    full_view_covariance: list[list[float]] = Field(alias="whole_covariance")
    partial_view_covariance: list[list[float]] = Field(alias="partial_covariance")
    # The odometry drift that remains in the labels, which held-out views cannot reveal. 0 for exact poses.
    label_azimuth_sigma_rad: float = Field(0.0, alias="side_floor_rad")


class ModelMetadata(BaseModel):
    """The object class, and the conditions under which its model is valid."""

    model_config = ConfigDict(validate_by_name=True)

    kind: ObjectClass
    camera_height_m: float
    focal_px: float
    # The arcs without training views, each as its start and its counter-clockwise width in radians.
    azimuth_gaps: tuple[tuple[float, float], ...] = Field(alias="missing_sides")
    calibration: Calibration
    is_greyscale: bool = Field(False, alias="grey")
    metrics: dict[str, float] = Field({}, alias="figures")  # Held-out errors and training times.
    config_hash: str = Field("", alias="recipe")  # Identifies the mesh and the settings; empty for a bag.

    @property
    def has_exact_labels(self) -> bool:
        """Whether training used exact camera poses, rather than poses estimated from drifting odometry."""
        return not self.calibration.label_azimuth_sigma_rad
