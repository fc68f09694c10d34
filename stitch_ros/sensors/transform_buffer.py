"""The TF tree. tf2_ros is not used, because it is absent from a pip installation of rclpy."""

import math
from collections.abc import Iterable

import numpy as np

from stitch_ros.errors import InputError
from stitch_ros.geometry.se2 import SE2
from stitch_ros.geometry.se3 import normalise_vectors
from stitch_ros.sensors.messages import Message, is_valid_pose

MAX_LISTED_FRAME_COUNT = 12


def normalise_frame_id(frame_id: str) -> str:
    """Return `frame_id` without the leading slash that ROS 1 allowed."""
    return frame_id.lstrip("/")


class TransformBuffer:
    """The latest transform from each frame to its parent. `source_name` names the topics in error messages."""

    def __init__(self, source_name: str) -> None:
        self._source_name = source_name
        self._edges_by_child: dict[str, tuple[str, Message]] = {}  # The parent frame and the Transform message.

    @property
    def frames(self) -> set[str]:
        """Every frame that a transform names."""
        return {*self._edges_by_child, *(parent for parent, _ in self._edges_by_child.values())}

    def add_transforms(self, message: Message) -> None:
        """Store the transforms of the TFMessage `message`, except those with NaN, infinity or a zero quaternion."""
        for stamped in message.transforms:
            translation, rotation = stamped.transform.translation, stamped.transform.rotation
            parent, child = map(normalise_frame_id, (stamped.header.frame_id, stamped.child_frame_id))
            if is_valid_pose(translation, rotation) and math.isfinite(translation.z) and parent != child:
                self._edges_by_child[child] = parent, stamped.transform

    def can_transform(self, target: str, source: str) -> bool:
        """Return whether the frames `target` and `source` are connected."""
        return not set(self._get_ancestors(target)).isdisjoint(self._get_ancestors(source))

    def lookup_transform(self, target: str, source: str) -> np.ndarray:
        """Return T_target_source, (4, 4). Raise InputError if `target` and `source` are not connected."""
        if not self.can_transform(target, source):
            frames = ", ".join(sorted(self.frames)[:MAX_LISTED_FRAME_COUNT]) or "none"
            raise InputError(f"{self._source_name} does not connect {target!r} to {source!r} (frames: {frames})")
        target_chain, source_chain = self._get_ancestors(target), self._get_ancestors(source)
        T_ancestor_target = self._compose_edges(frame for frame in target_chain if frame not in source_chain)
        T_ancestor_source = self._compose_edges(frame for frame in source_chain if frame not in target_chain)
        return np.linalg.inv(T_ancestor_target) @ T_ancestor_source

    def lookup_planar_transform(self, target: str, source: str) -> SE2:
        """Return the planar part of T_target_source."""
        matrix = self.lookup_transform(target, source)
        return SE2(float(matrix[0, 3]), float(matrix[1, 3]), math.atan2(matrix[1, 0], matrix[0, 0]))

    def _get_ancestors(self, frame: str) -> list[str]:
        """Return the frames from `frame` to its root, inclusive. A cycle ends the list before it repeats."""
        chain = [normalise_frame_id(frame)]
        while (edge := self._edges_by_child.get(chain[-1])) and edge[0] not in chain:
            chain.append(edge[0])
        return chain

    def _compose_edges(self, child_frames: Iterable[str]) -> np.ndarray:
        """Return the transform (4, 4) from the first of `child_frames` to the parent of the last."""
        T_ancestor_frame = np.eye(4)
        for frame in child_frames:
            _, transform = self._edges_by_child[frame]
            translation, rotation = transform.translation, transform.rotation
            T_parent_child = np.eye(4)
            *vector, w = normalise_vectors(np.array([rotation.x, rotation.y, rotation.z, rotation.w]))
            skew = np.cross(np.eye(3), vector)  # SciPy's conversion would cost each node 30 MB.
            T_parent_child[:3, :3] += 2 * (w * skew + skew @ skew)
            T_parent_child[:3, 3] = translation.x, translation.y, translation.z
            T_ancestor_frame = T_parent_child @ T_ancestor_frame
        return T_ancestor_frame
