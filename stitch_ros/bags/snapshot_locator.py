"""Locates image files in a saved map, with the checks that a goal image gets."""

from dataclasses import replace

from stitch_ros.perception.encoder import Encoder
from stitch_ros.perception.goal_image import encode_goal_image
from stitch_ros.sensors.snapshot import Snapshot
from stitch_ros.stitching.config import StitcherConfig
from stitch_ros.stitching.goals.image_location import locate_keypoints
from stitch_ros.stitching.mapping.scene_map import SceneMap
from stitch_ros.stitching.stitcher import Stitcher
from stitch_ros.stitching.submaps.image_locator import ImageLocation, ImageLocator


class SnapshotLocator:
    """Searches the submaps of `scene_map` with the thresholds of `config`."""

    def __init__(self, scene_map: SceneMap, config: StitcherConfig | None = None) -> None:
        self._locator, stitcher = ImageLocator(scene_map, config), Stitcher(config=config)
        stitcher.set_map(scene_map)
        self._context = stitcher.get_goal_context()

    def locate(self, snapshot: Snapshot) -> ImageLocation:
        """Return the base pose of `snapshot`. Without intrinsics it is tried as the map's camera, which is verified."""
        map_camera = self._locator.camera
        camera = snapshot.camera and replace(snapshot.camera, mount=map_camera.mount)
        request = encode_goal_image(snapshot.image, snapshot.mask, camera, map_camera, Encoder([]))
        if request.keypoints is None:
            return ImageLocation(None, request.refusal)
        calibration = self._locator.get_calibration(camera or map_camera)
        context = replace(self._context, T_base_camera=calibration.T_base_camera)
        match, reason, _ = locate_keypoints(context, calibration, request.keypoints, request.has_intrinsics)
        return ImageLocation(match and match.T_map_camera @ calibration.T_base_camera.inverse(), reason)
