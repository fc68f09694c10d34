"""Extraction of one object's segments from the frames of a bag."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Protocol

import numpy as np
from tqdm import tqdm

from stitch_ros.bags.reader import Bag
from stitch_ros.errors import InputError
from stitch_ros.geometry.se2 import SE2
from stitch_ros.perception.crop import CropWindow
from stitch_ros.perception.segment import Segment, convert_to_rgb, split_segments
from stitch_ros.training.box_tracker import BoundingBox, BoxTracker, BoxTrackerConfig, compute_bounding_box, compute_iou
from stitch_ros.training.first_frame import is_inside_image, select_dominant_segment

type PoseLookup = Callable[[int], SE2 | None]  # From an image's stamp in nanoseconds to T_odom_base.

MIN_FRAME_SPACING = 1e-3  # Metres plus radians.


class BoxSegmenter(Protocol):
    """A source of masks for frames that have none."""

    def segment_box(self, image: np.ndarray, box: BoundingBox) -> Segment | None:
        """Return the object that `box` approximately encloses in the RGB `image`, or None."""


class PosedFrame(NamedTuple):
    """A decoded frame of a bag, with the camera's pose."""

    time_ns: int
    image: np.ndarray  # RGB or greyscale.
    mask: np.ndarray | None
    T_odom_camera: SE2


class TrackedView(NamedTuple):
    """The object's segment in one frame."""

    time_ns: int
    segment: Segment


def sample_frames(bag: Bag, get_pose: PoseLookup, max_frame_count: int) -> Iterator[PosedFrame]:
    """Yield up to about `max_frame_count` frames of `bag`, evenly spaced along the poses of `get_pose`."""
    distance, next_distance, previous_pose = 0.0, 0.0, None
    for frame in tqdm(bag.frames(), "segmenting", bag.image_count, leave=False, disable=None):
        if (T_odom_base := get_pose(frame.time_ns)) is None:
            continue
        if previous_pose is not None:
            distance += (previous_pose.inverse() @ T_odom_base).travel_distance
        previous_pose = T_odom_base
        if distance >= next_distance:
            next_distance = max(next_distance + bag.travel_distance / max_frame_count, distance + MIN_FRAME_SPACING)
            yield PosedFrame(frame.time_ns, frame.image, frame.mask, T_odom_base @ bag.camera.mount.T_base_camera)


class ObjectTracker:
    """Tracks one object through the frames of `bag`, using its masks, or else `segmenter`."""

    def __init__(self, bag: Bag, segmenter: BoxSegmenter | None, config: BoxTrackerConfig) -> None:
        self._bag, self._segmenter, self._config = bag, segmenter, config

    def initialise_track(self, frame: PosedFrame, box: BoundingBox | None) -> BoxTracker:
        """Return a track of the object that `box` encloses in `frame`, or raise InputError.

        With masks, `box` may be None if one segment dominates.
        """
        if not (segment := self._segment_box(frame, box) if box else select_dominant_segment(frame.image, frame.mask)):
            raise InputError("its first frame has no object in that box")
        return BoxTracker(self._bag.camera, segment, frame.T_odom_camera, self._config)

    def track_object(self, track: BoxTracker, frames: Iterable[PosedFrame]) -> Iterator[TrackedView]:
        """Yield the segment of `track` in each of `frames` that shows the whole object.

        The object's positions are also given to the bag's odometry buffer, which estimates the time offset from them.
        """
        camera = self._bag.camera
        for frame in frames:
            box = track.predict_box(frame.T_odom_camera)
            # SAM's mask of a truncated object can end before the image border, and would pass as a complete view.
            if not box or (frame.mask is None and not is_inside_image(box, camera)):
                continue
            if (segment := self._segment_box(frame, box)) and track.update(segment, frame.T_odom_camera, box):
                bearing = CropWindow.from_segment(segment, camera).bearing
                T_camera_object = SE2(yaw=bearing) @ SE2(track.compute_range_m(frame.T_odom_camera))
                p_base = (camera.mount.T_base_camera @ T_camera_object).position
                self._bag.odometry.observe_points(frame.time_ns, {"object": p_base})
                yield TrackedView(frame.time_ns, segment)

    def _segment_box(self, frame: PosedFrame, box: BoundingBox) -> Segment | None:
        image = convert_to_rgb(frame.image)
        if frame.mask is None:
            return self._segmenter.segment_box(image, box) if self._segmenter else None
        ious = {item: compute_iou(compute_bounding_box(item), box) for item in split_segments(image, frame.mask)}
        return max((segment for segment, iou in ious.items() if iou), key=ious.__getitem__, default=None)
