"""The stitcher node's services for places and objects. Their types are in the optional package stitch_interfaces."""

from std_msgs.msg import Header
from stitch_interfaces.msg import MappedObject, Place
from stitch_interfaces.srv import ListObjects, ListPlaces, RemovePlace, SavePlace, SetObjectFixed

from stitch_ros.errors import InputError
from stitch_ros.ros.conversions.geometry import pose_to_msg
from stitch_ros.ros.nodes.base import StitchNode
from stitch_ros.ros.parameters import StitcherParameters
from stitch_ros.stitching.goals import commands
from stitch_ros.stitching.mapping.places import normalise_place_name
from stitch_ros.stitching.stitcher import Stitcher


class PlaceServices:
    """Adds the `place/` and `objects/` services to `node`, for the map of `stitcher`."""

    def __init__(self, node: StitchNode[StitcherParameters], stitcher: Stitcher) -> None:
        self._node, self._stitcher = node, stitcher
        get_context = stitcher.get_goal_context
        node.add_service("place/save", self._handle_save, SavePlace)
        node.add_service(
            "place/remove", lambda request: commands.remove_place(get_context(), request.name), RemovePlace
        )
        node.add_service(
            "objects/set_fixed",
            lambda request: commands.set_object_fixed(get_context(), request.name, request.fixed),
            SetObjectFixed,
        )
        node.create_service(ListPlaces, node.add_prefix("place/list"), self._list_places)
        node.create_service(ListObjects, node.add_prefix("objects/list"), self._list_objects)

    def _handle_save(self, request: SavePlace.Request) -> str:
        if normalise_place_name(request.name) in self._stitcher.map.places and not request.overwrite:
            raise InputError(f"the place {request.name!r} exists already: remove it first, or set overwrite")
        return commands.save_place(self._stitcher.get_goal_context(), request.name)

    def _list_places(self, _request: object, response: ListPlaces.Response) -> ListPlaces.Response:
        poses_by_name = self._stitcher.map.get_place_poses()
        response.header = self._make_header()
        response.places = [Place(name=name, pose=pose_to_msg(pose)) for name, pose in poses_by_name.items()]
        return response

    def _list_objects(self, _request: object, response: ListObjects.Response) -> ListObjects.Response:
        response.header = self._make_header()
        response.objects = [
            MappedObject(name=item.object_class.name, id=item.id, pose=pose_to_msg(item.pose), fixed=item.is_fixed)
            for item in self._stitcher.landmarks
        ]
        return response

    def _make_header(self) -> Header:
        return Header(stamp=self._node.get_clock().now().to_msg(), frame_id=self._node.config.global_frame_id)
