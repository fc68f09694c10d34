"""Conversion of the map, the places, the latent vectors and the trajectory to rviz markers."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
from geometry_msgs.msg import Point
from std_msgs.msg import ColorRGBA, Header
from visualization_msgs.msg import Marker, MarkerArray

from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.estimate import Estimate
from stitch_ros.ros.conversions.geometry import pose_to_msg
from stitch_ros.stitching.localiser import Localiser
from stitch_ros.stitching.mapping.landmarks import Landmark, Landmarks, Match
from stitch_ros.visualisation.map_image import get_landmark_colour

TRAJECTORY_BUFFER_SIZE, TRAJECTORY_SPACING_M = 1500, 0.05
MAX_LANDMARK_COUNT, MAX_LANDMARK_DISTANCE_M = 100, 30.0
MAX_PLACE_COUNT = 100
AXES_POINTS = 0.3 * np.array([[0, 0], [1, 0], [0, 0], [0, 1]])  # The end points of the x and y axes, in metres.
LABEL_HEIGHT_M = 0.5
WHITE, GREY = ColorRGBA(r=1.0, g=1.0, b=1.0, a=1.0), ColorRGBA(r=0.55, g=0.55, b=0.55, a=1.0)
RED, GREEN, ORANGE = ColorRGBA(r=1.0, a=1.0), ColorRGBA(g=1.0, a=1.0), ColorRGBA(r=1.0, g=0.6, a=1.0)


class MarkerBuilder:
    """Builds the `markers` message, and buffers the trajectory that it shows."""

    def __init__(self) -> None:
        self._trajectory: deque[tuple[SE2, int]] = deque(maxlen=TRAJECTORY_BUFFER_SIZE)  # With the source landmark id.

    def add_estimate(self, estimate: Estimate) -> None:
        """Append `estimate` to the trajectory, unless it is lost or within TRAJECTORY_SPACING_M of the last point."""
        has_moved = not self._trajectory or self._trajectory[-1][0].distance_to(estimate.pose) > TRAJECTORY_SPACING_M
        if has_moved and estimate.has_pose:
            self._trajectory.append((estimate.pose, estimate.source_landmark_id))

    def build_markers(
        self, header: Header, localiser: Localiser, matches: Sequence[Match], place_poses: Mapping[str, SE2]
    ) -> MarkerArray:
        """Return markers with `header` for `localiser`'s map, the frame's `matches`, `place_poses` and the path."""
        T_map_camera = localiser.stitches.T_map_camera
        markers = [
            Marker(action=Marker.DELETEALL),
            self._build_trajectory_marker(),
            *_build_map_markers(localiser.landmarks, T_map_camera),
            *_build_place_markers(place_poses, T_map_camera),
            *_build_latent_markers(matches, T_map_camera),
        ]
        for marker in markers:
            marker.header = header
        return MarkerArray(markers=markers)

    def _build_trajectory_marker(self) -> Marker:
        landmark_ids = [landmark_id for _, landmark_id in self._trajectory]
        colours_by_id = {landmark_id: _make_colour(landmark_id) for landmark_id in set(landmark_ids)}
        points = _points_to_msg(pose.position for pose, _ in self._trajectory)
        colours = [colours_by_id[landmark_id] for landmark_id in landmark_ids]
        return _make_marker("track", 0, Marker.POINTS, 0.03, GREY, points=points, colors=colours)


def _build_map_markers(landmarks: Landmarks, T_map_camera: SE2) -> Iterator[Marker]:
    nearest_landmarks = landmarks.find_within_radius(T_map_camera, MAX_LANDMARK_DISTANCE_M)[:MAX_LANDMARK_COUNT]
    for landmark in nearest_landmarks:
        yield from _build_landmark_markers(landmark, landmarks.get_label(landmark))
    positions = {landmark.key: landmark.pose.position for landmark in nearest_landmarks}
    end_points = [
        positions[key] for edge in landmarks.covisibility_edges if positions.keys() >= set(edge) for key in edge
    ]
    yield _make_marker("links", 0, Marker.LINE_LIST, 0.006, GREY, points=_points_to_msg(end_points))


def _build_landmark_markers(landmark: Landmark, label: str) -> Iterator[Marker]:
    colour, pose, footprint = _make_colour(landmark.id), pose_to_msg(landmark.pose), landmark.object_class.footprint
    polygon = _points_to_msg(np.array([*footprint, footprint[0]]))
    yield _make_marker("footprints", landmark.id, Marker.LINE_STRIP, 0.02, colour, pose=pose, points=polygon)
    axes = {"points": _points_to_msg(AXES_POINTS), "colors": [RED, RED, GREEN, GREEN]}
    yield _make_marker("frames", landmark.id, Marker.LINE_LIST, 0.012, WHITE, pose=pose, **axes)
    yield _make_label("names", landmark.id, landmark.pose, colour, label)


def _build_place_markers(place_poses: Mapping[str, SE2], T_map_camera: SE2) -> Iterator[Marker]:
    names = sorted(place_poses, key=lambda name: place_poses[name].distance_to(T_map_camera))[:MAX_PLACE_COUNT]
    for index, name in enumerate(names):
        yield _make_arrow("places", index, place_poses[name], ORANGE, 0.3)
        yield _make_label("place names", index, place_poses[name], ORANGE, name)


def _build_latent_markers(matches: Sequence[Match], T_map_camera: SE2) -> Iterator[Marker]:
    """Each z is the camera pose in an object frame, so all predicted z coincide in the map frame."""
    yield _make_arrow("predicted z", 0, T_map_camera, WHITE, 0.3)
    for landmark, sighting in matches:
        if sighting.symmetry == 1:
            measured_pose = landmark.pose @ sighting.viewpoint.to_pose()
            yield _make_arrow("measured z", landmark.id, measured_pose, _make_colour(landmark.id), 0.45)


def _make_colour(landmark_id: int) -> ColorRGBA:
    red, green, blue = get_landmark_colour(landmark_id)
    return ColorRGBA(r=red / 255, g=green / 255, b=blue / 255, a=1.0)


def _points_to_msg(points: Iterable[np.ndarray], height_m: float = 0.02) -> list[Point]:
    return [Point(x=float(x), y=float(y), z=height_m) for x, y in points]


def _make_marker(
    namespace: str, marker_id: int, marker_type: int, scale_m: float, colour: ColorRGBA, **fields: object
) -> Marker:
    marker = Marker(ns=namespace, id=marker_id, type=marker_type, color=colour, **fields)
    marker.scale.x = marker.scale.y = marker.scale.z = scale_m
    return marker


def _make_label(namespace: str, marker_id: int, pose: SE2, colour: ColorRGBA, text: str) -> Marker:
    marker = _make_marker(namespace, marker_id, Marker.TEXT_VIEW_FACING, 0.14, colour, text=text)
    marker.pose.position = _points_to_msg([pose.position], LABEL_HEIGHT_M)[0]
    return marker


def _make_arrow(namespace: str, marker_id: int, pose: SE2, colour: ColorRGBA, length_m: float) -> Marker:
    marker = _make_marker(namespace, marker_id, Marker.ARROW, 0.012 / length_m, colour, pose=pose_to_msg(pose))
    marker.scale.x = length_m
    return marker
