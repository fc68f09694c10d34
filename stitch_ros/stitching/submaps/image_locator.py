"""Locates single images in the submaps of a map."""

from functools import cached_property
from typing import NamedTuple

from stitch_ros.errors import InputError
from stitch_ros.geometry.camera import Camera
from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.keypoints import Keypoints
from stitch_ros.stitching.config import DEFAULT_CONFIG, StitcherConfig
from stitch_ros.stitching.mapping.scene_map import SceneMap
from stitch_ros.stitching.submaps.calibration import Calibration
from stitch_ros.stitching.submaps.hypothesis import select_hypothesis
from stitch_ros.stitching.submaps.relocalisation import PlaceIndex
from stitch_ros.stitching.submaps.tracker import describe_missing_texture


class ImageLocation(NamedTuple):
    """T_map_base as `pose`, or the `reason` why it is unknown."""

    pose: SE2 | None
    reason: str = ""


class ImageLocator:
    """Searches all submaps of `scene_map`, which must not change meanwhile, with the thresholds of `config`."""

    def __init__(self, scene_map: SceneMap, config: StitcherConfig | None = None) -> None:
        if scene_map.calibration is None or not scene_map.submaps.has_geometry:
            raise InputError("the map has no submaps, in which images are located: build it with `stitch map`")
        self._calibration, self._config = scene_map.calibration, (config or DEFAULT_CONFIG).submaps
        self._store = scene_map.submaps

    @cached_property
    def _index(self) -> PlaceIndex:
        return PlaceIndex(self._store, self._store.submaps, self._config)

    @property
    def camera(self) -> Camera:
        """The camera that made the map, as the robot reported it."""
        return self._calibration.nominal_camera

    def get_calibration(self, camera: Camera) -> Calibration:
        """Return the map's calibration if it is that of `camera`, and otherwise one without corrections."""
        return self._calibration if self._calibration.is_for_camera(camera) else Calibration(camera)

    def locate(self, keypoints: Keypoints, camera: Camera) -> ImageLocation:
        """Return the base pose from which `camera` saw `keypoints`, if exactly one place explains them."""
        if missing_texture := describe_missing_texture(keypoints):
            return ImageLocation(None, missing_texture)
        calibration = self.get_calibration(camera)
        location = select_hypothesis(self._index.find_hypotheses(keypoints, calibration), self._config.relocalisation)
        if location.hypothesis is None:
            return ImageLocation(None, location.reason)
        return ImageLocation(location.hypothesis.pose @ calibration.T_base_camera.inverse())
