"""A keypoint model from triangulated keypoints and patches, and its frame."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from pydantic import Field, field_validator

from stitch_ros.config import Settings
from stitch_ros.geometry.se2 import SE2
from stitch_ros.geometry.se3 import invert_transform, lift_planar_pose
from stitch_ros.interfaces.sighting import ObjectClass
from stitch_ros.io.tensor_file import compute_checksum
from stitch_ros.perception.keypoint_objects.colours import sample_colours
from stitch_ros.perception.keypoint_objects.model import THUMBNAIL_SIZE, VIEW, KeypointMetadata, KeypointModel
from stitch_ros.training.keypoints.triangulation import Tracks, build_keypoints, lift_features
from stitch_ros.training.keypoints.view_matching import ViewMatches
from stitch_ros.training.keypoints.views import PosedView

MAX_KEYPOINT_COUNT, MAX_PATCH_COUNT = 60_000, 200_000
SPARSE_KEYPOINT_COUNT = 2000  # Below this many, features without a track become keypoints too.
FOOTPRINT_MARGIN = 0.02  # Of the model's size.
MIN_RANGE_RATIO, MAX_RANGE_RATIO = 0.4, 6.0  # Of the model's size.


class TooLittleTextureError(Exception):
    """The object does not have enough keypoints and patches for a model. The message gives the counts."""


class ObjectFrame(Settings):
    """A frame that the user chooses, relative to the object's current one, which the report image shows."""

    origin: tuple[float, float] = Field((0.0, 0.0), description="The new origin's x and y, in the model's unit")
    front: float = Field(0.0, ge=-360, le=360, description="The direction of the new x axis, in degrees")

    @field_validator("origin", mode="before")
    @classmethod
    def _parse_origin(cls, origin: object) -> object:
        return split_numbers(origin)

    def apply(self, model: KeypointModel) -> KeypointModel:
        """Return `model` in this frame."""
        T_old_new = lift_planar_pose(SE2(*self.origin, np.radians(self.front)))
        return update_object_class(model.change_frame(invert_transform(T_old_new)))


def split_numbers(text: object) -> object:
    """Return the items of a string such as "1,2" or "(1 2)", and any other `text` unchanged."""
    return text.strip("()[] ").replace(",", " ").split() if isinstance(text, str) else text


def assemble_model(
    name: str, views: Sequence[PosedView], matches: ViewMatches, tracks: Tracks, patches: np.ndarray
) -> KeypointModel:
    """Return the model `name` of `patches` and of the `tracks` of `matches`, in the world frame of `views`."""
    keypoints = [build_keypoints(tracks, matches, views)]
    if len(tracks.positions) < SPARSE_KEYPOINT_COUNT:
        is_untracked = ~np.isin(np.arange(len(matches.features)), tracks.feature_indices)
        for index, view in enumerate(views):
            features = matches.features[is_untracked & (matches.view_indices == index)]
            surface_points = patches["position"][patches["view_index"] == index]
            keypoints.append(lift_features(features[view.is_on_object(features["pixel"])], view, surface_points))
    patches = patches.copy()
    for index, view in enumerate(views):
        rows = patches["view_index"] == index
        pixels = (view.project_points(patches["position"][rows])[0] + 0.5) * len(view.preview) / view.image.size[
            1
        ] - 0.5
        patches["colour"][rows] = sample_colours(view.preview, pixels)
    view_rows = np.zeros(len(views), VIEW)
    view_rows["T_object_optical"] = [view.T_world_optical for view in views]
    view_rows["thumbnail"] = [_crop_thumbnail(view, patches["position"]) for view in views]
    metadata = KeypointMetadata(kind=ObjectClass(name, (), (0.0, 0.0)), is_metric=True)
    return limit_model_size(KeypointModel(metadata, np.concatenate(keypoints), patches, view_rows))


def limit_model_size(model: KeypointModel) -> KeypointModel:
    """Return `model` with evenly spaced subsets of at most MAX_KEYPOINT_COUNT keypoints and MAX_PATCH_COUNT patches."""
    keypoints, patches = (
        rows[np.linspace(0, len(rows), min(len(rows), max_count), endpoint=False).astype(int)]
        for rows, max_count in ((model.keypoints, MAX_KEYPOINT_COUNT), (model.patches, MAX_PATCH_COUNT))
    )
    return replace(model, keypoints=keypoints, patches=patches)


def centre_model(model: KeypointModel, base_height: float) -> KeypointModel:
    """Return `model`, whose z axis is up, with its origin below its centre at `base_height`, facing its cameras."""
    x, y, _ = model.centre
    offsets = model.views["T_object_optical"][:, :2, 3] - (x, y)
    front = np.angle(np.exp(1j * np.arctan2(offsets[:, 1], offsets[:, 0])).sum())
    return update_object_class(model.change_frame(invert_transform(lift_planar_pose(SE2(x, y, front), base_height))))


def update_object_class(model: KeypointModel, fingerprint: str | None = None) -> KeypointModel:
    """Return `model` with the footprint and range of its points, and with `fingerprint` or else a new one."""
    points = np.clip(model.points, *model.bounds)[:, None, :2] + FOOTPRINT_MARGIN * model.size * np.vstack(
        [np.eye(2), -np.eye(2)]
    )
    hull = cv2.convexHull((points.reshape(-1, 2) / model.size).astype(np.float32))
    footprint = model.size * cv2.approxPolyDP(hull, FOOTPRINT_MARGIN / 2, closed=True)[:, 0].astype(float)
    object_class = replace(
        model.kind,
        footprint=tuple(map(tuple, footprint.tolist())),
        range_m=(MIN_RANGE_RATIO * model.size, MAX_RANGE_RATIO * model.size),
        fingerprint=fingerprint or compute_checksum("", {"points": model.points})[:12],
    )
    return model.update_metadata(kind=object_class)


def _crop_thumbnail(view: PosedView, points: np.ndarray) -> np.ndarray:
    """Return the square of `view` that contains `points` (N, 3), as (THUMBNAIL_SIZE, THUMBNAIL_SIZE, 3)."""
    pixels = np.clip(view.project_points(points[:: len(points) // 500 + 1])[0], 0, view.image.size)
    lower, upper = np.quantile(pixels * len(view.preview) / view.image.size[1], [0.01, 0.99], axis=0)
    side_px = int(1.1 * (upper - lower).max()) + 2
    square = cv2.getRectSubPix(view.preview, (side_px, side_px), ((lower + upper) / 2).tolist())
    return cv2.resize(square, (THUMBNAIL_SIZE, THUMBNAIL_SIZE), interpolation=cv2.INTER_AREA)
