"""The options of training from a bag."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from stitch_ros.bags.options import BagOptions
from stitch_ros.config import Settings
from stitch_ros.interfaces.robot_model import OdometryNoise
from stitch_ros.training.box_tracker import BoundingBox, BoxTrackerConfig
from stitch_ros.training.keypoints.assembly import ObjectFrame, split_numbers
from stitch_ros.training.keypoints.config import KeypointTrainingConfig
from stitch_ros.training.sequence import MAX_VIEW_COUNT


class BagTrainingJob(Settings):
    """The training of one object from a bag."""

    bag: Path
    name: str | None = Field(None, description="The class name; by default the bag's name")
    box: BoundingBox | None = Field(None, description="The object in the first frame; optional if one mask dominates")
    model: Literal["keypoints", "autoencoder"] | None = Field(None, description="By default chosen from the drive")
    extend: bool = Field(False, description="Add this pass to the existing keypoint model")
    frame: ObjectFrame | None = Field(None, description="A keypoint model's frame, relative to its default one")
    sam: str | None = Field(None, description="SAM's name on the hub or its directory, for a bag without masks")
    options: BagOptions = BagOptions()
    odometry_noise: OdometryNoise = OdometryNoise()
    tracker: BoxTrackerConfig = BoxTrackerConfig()
    keypoints: KeypointTrainingConfig = KeypointTrainingConfig()
    max_view_count: int | None = Field(None, ge=1, le=MAX_VIEW_COUNT, description="Frames sampled for an autoencoder")
    seed: int = 0

    @property
    def class_name(self) -> str:
        """The model's name."""
        return self.name or self.bag.absolute().stem

    @property
    def requires_keypoints(self) -> bool:
        """Whether the options apply only to a keypoint model."""
        return self.model == "keypoints" or self.extend or self.frame is not None

    @property
    def requires_autoencoder(self) -> bool:
        """Whether the options apply only to an autoencoder."""
        return self.model == "autoencoder" or self.sam is not None

    @field_validator("box", mode="before")
    @classmethod
    def _parse_box(cls, box: object) -> object:
        return split_numbers(box)

    @model_validator(mode="after")
    def _check_model_options(self) -> Self:
        if self.requires_keypoints and self.requires_autoencoder:
            raise ValueError("--extend, --origin and --front apply to keypoint models, and --sam to autoencoders")
        return self
