"""Finds which of several maps, and where in it, a moving camera is."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.keypoints import Keypoints
from stitch_ros.stitching.mapping.scene_map import SceneMap
from stitch_ros.stitching.submaps.calibration import Calibration
from stitch_ros.stitching.submaps.config import SubmapConfig
from stitch_ros.stitching.submaps.relocalisation import PlaceIndex, SequenceRelocaliser
from stitch_ros.stitching.submaps.store import SubmapStore

ROOM_SPACING_M, ROOMS_PER_ROW = 600.0, 15  # Within the range of the votes' bins.


class RoomLocation(NamedTuple):
    """The `room` and T_map_camera in its map, if they are certain, and whether any room might be the one."""

    room: str = ""
    pose: SE2 | None = None
    has_candidate: bool = False


class RoomIndex:
    """Places the submaps of `rooms` side by side in one store, so that a room's copy is an ambiguity like any other."""

    def __init__(self, rooms: Mapping[str, SceneMap], config: SubmapConfig) -> None:
        store, self._frames = SubmapStore(), list[tuple[str, SE2, SE2]]()  # Name, centre and T_index_map.
        self._calibrations = [scene_map.calibration for scene_map in rooms.values() if scene_map.calibration]
        for name, scene_map in rooms.items():
            if scene_map.submaps.has_geometry:
                centre = SE2(*(ROOM_SPACING_M * step for step in divmod(len(self._frames), ROOMS_PER_ROW)))
                T_index_map = centre @ SE2(*(-scene_map.submaps.poses.position.mean(axis=0)).tolist())
                store.add_store(scene_map.submaps, T_index_map)
                self._frames.append((name, centre, T_index_map))
        self._index, self._relocaliser = (
            PlaceIndex(store, store.submaps, config),
            SequenceRelocaliser(config.relocalisation),
        )

    def add_image(self, keypoints: Keypoints, calibration: Calibration, T_odom_base: SE2) -> RoomLocation:
        """Add the `keypoints` seen at `T_odom_base`. `calibration` is used unless a room has one for that camera."""
        camera = calibration.nominal_camera
        calibration = next((stored for stored in self._calibrations if stored.is_for_camera(camera)), calibration)
        T_odom_camera = T_odom_base @ calibration.T_base_camera
        hypotheses = self._index.find_hypotheses(keypoints, calibration, self._relocaliser.predict_poses(T_odom_camera))
        hypothesis, _, is_ambiguous = self._relocaliser.add_image(hypotheses, T_odom_camera)
        if hypothesis is None:
            return RoomLocation(has_candidate=is_ambiguous)
        name, _, T_index_map = self._frames[np.argmin([hypothesis.pose.distance_to(item[1]) for item in self._frames])]
        return RoomLocation(name, T_index_map.inverse() @ hypothesis.pose, True)
