"""The stitcher node's `map/` services and its periodic save."""

import time
from pathlib import Path

from std_srvs.srv import SetBool

from stitch_ros.errors import InputError
from stitch_ros.io.files import expand_user_path
from stitch_ros.ros.nodes.base import StitchNode
from stitch_ros.ros.parameters import StitcherParameters
from stitch_ros.stitching.map_manager import ROOM_UNCONFIRMED_MESSAGE, MapManager
from stitch_ros.stitching.map_store import MapStore
from stitch_ros.stitching.stitcher import Stitcher


class MapServices:
    """Adds the services to `node`, for the map of `stitcher` and the file of `store`, and opens `map_file`."""

    def __init__(self, node: StitchNode[StitcherParameters], stitcher: Stitcher, store: MapStore) -> None:
        self._node, self._stitcher, self._store = node, stitcher, store
        stitcher.frozen = node.config.frozen
        self._manager = manager = MapManager(stitcher, store)
        if node.config.map_file and not node.config.rooms:
            node.get_logger().info(manager.open_map(self._get_map_path()))
        node.add_service("map/save", self._handle_save)
        node.add_service("map/load", self._handle_load)
        node.add_service("map/freeze", lambda request: manager.set_frozen(request.data), SetBool)
        node.add_service("map/clear", lambda _: manager.clear_map())
        node.add_service(
            "map/forget", lambda _: manager.remove_landmark(str(node.get_parameter("forget_object").value))
        )
        node.add_timer(node.config.save_period_s, self._save_if_due)

    def close(self) -> None:
        """Save any unsaved change, and save again after the final adjustment, during which the node may be killed."""
        self._manager.flush()
        if self._store.path:
            self._finish_mapping()
            self._manager.flush()

    def _finish_mapping(self) -> None:
        if self._stitcher.is_map_writable:
            self._stitcher.finish_mapping()

    def _get_map_path(self) -> Path:
        if not (name := self._node.get_parameter("map_file").value):
            raise InputError("set the parameter map_file first")
        return expand_user_path(name)

    def _save_if_due(self) -> None:
        try:
            self._manager.save_if_due(time.monotonic())
        except InputError as error:
            self._node.report_error(str(error))

    def _handle_save(self, _: object) -> str:
        if not (path := self._store.path if self._node.config.rooms else self._get_map_path()):
            raise InputError(ROOM_UNCONFIRMED_MESSAGE)
        self._finish_mapping()
        return self._manager.save_map(path)

    def _handle_load(self, _: object) -> str:
        if self._node.config.rooms:
            raise InputError("map/load is unavailable with the parameter rooms, which selects the map by observation")
        return self._manager.load_map(self._get_map_path())
