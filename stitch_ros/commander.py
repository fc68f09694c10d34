"""The Python client of a running system, in the style of nav2_simple_commander."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import chain, cycle, repeat
from pathlib import Path
from typing import Any, NamedTuple, Self
from unicodedata import normalize

import numpy as np

from stitch_ros.errors import InputError
from stitch_ros.geometry.se2 import SE2
from stitch_ros.io.files import check_writable
from stitch_ros.ros.task_result import ResultCode, TaskFeedback, TaskResult
from stitch_ros.ros.tools.connection import Connection
from stitch_ros.ros.tools.remote_task import RemoteTask
from stitch_ros.ros.tools.snapshots import capture_goal_snapshot
from stitch_ros.sensors.messages import pose_from_msg
from stitch_ros.sensors.snapshot import Snapshot, load_snapshot, save_snapshot

__all__ = ["Commander", "ObjectInfo", "ResultCode", "TaskFeedback", "TaskResult"]

POLL_DURATION_S = 0.1


class ObjectInfo(NamedTuple):
    """A mapped object."""

    name: str
    id: int
    pose: SE2  # T_map_object.
    is_fixed: bool


class Commander:
    """Sends goals to the system in `namespace`, which is discovered if it is None, and edits its places.

    A method that starts a task returns at once, and replaces any running task. The commander has its own rclpy context,
    so `rclpy.init` is optional. Invalid input, a refused request and a missing system raise InputError.
    """

    def __init__(self, namespace: str | None = None) -> None:
        self._connection = Connection(namespace)
        self._task: RemoteTask | None = None
        self._result: TaskResult | None = None
        self._remaining_places: Iterator[str] = iter(())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Cancel this commander's task if it is running, and disconnect."""
        with ExitStack() as cleanup:
            cleanup.callback(self._connection.close)
            self.cancel_task()

    def go_to_image(self, image: str | os.PathLike[str] | np.ndarray | Snapshot) -> None:
        """Start driving to where `image` was taken: a file, a Snapshot, or uint8 pixels, RGB (H, W, 3) or (H, W)."""
        if isinstance(image, np.ndarray):
            if image.dtype != np.uint8 or image.ndim < 2 or image.shape[2:] not in ((), (3,)):
                raise InputError(f"expected uint8 pixels (H, W, 3) or (H, W), got {image.dtype} {image.shape}")
            image = Snapshot(image)
        snapshot = image if isinstance(image, Snapshot) else load_snapshot(Path(image))
        self._start_task(self._connection.send_image_goal(snapshot))

    def go_to_place(self, name: str) -> None:
        """Start driving to the place `name`."""
        self._start_task(self._connection.send_goal(place=name))

    def go_to_object(self, name: str | int) -> None:
        """Start driving to a free pose that faces the mapped object with the name or id `name`."""
        self._start_task(self._connection.send_goal(object=str(name)))

    def follow_places(self, names: Sequence[str], loop_count: int = 1) -> None:
        """Start visiting the places `names` in order, `loop_count` times, or until cancelled if that is 0.

        `is_task_complete` sends each next goal. The task ends at the first goal that does not succeed.
        """
        if isinstance(names, str) or not names or loop_count < 0:
            raise InputError("names must be a list of at least one place, and loop_count must not be negative")
        places = self.get_places()
        if unknown_names := [name for name in names if normalize("NFC", name) not in places]:
            raise InputError(f"unknown place {unknown_names[0]!r}; the places are: {', '.join(places) or 'none'}")
        route = chain.from_iterable(repeat(tuple(names), loop_count)) if loop_count else cycle(tuple(names))
        self.go_to_place(next(route))
        self._remaining_places = route

    def is_task_complete(self) -> bool:
        """Process messages for up to POLL_DURATION_S, and return whether the task has ended or none was started."""
        task = self._task
        if task is None:
            return True
        if not self._connection.client.spin_until(task.poll_result, POLL_DURATION_S):
            return False
        result = task.poll_result()
        if result and result.has_succeeded and (name := next(self._remaining_places, None)) is not None:
            self._task = self._connection.send_goal(place=name)
            return False
        self._task, self._result = None, result
        return True

    def get_feedback(self) -> TaskFeedback | None:
        """Return the progress of the running task as of the last `is_task_complete`, or None if there is none yet."""
        return self._task.feedback if self._task else None

    def get_result(self) -> TaskResult | None:
        """Return the result of the last task, or None until `is_task_complete` has returned True for it."""
        return self._result

    def wait_for_result(self) -> TaskResult:
        """Block until the task has ended, and return its result."""
        while not self.is_task_complete():
            pass
        if self._result is None:
            raise InputError("no task has been started")
        return self._result

    def cancel_task(self) -> None:
        """Cancel this commander's task and wait until it has ended. Another client's task is not affected."""
        self._remaining_places = iter(())
        if self._task is not None:
            self._task.cancel()
            self.wait_for_result()

    def cancel_any_task(self) -> bool:
        """Cancel the planner's task, whichever client started it. Return whether there was one."""
        client = self._connection.client
        return bool(client.call_service(client.add_prefix("goal/cancel")).success)

    def save_place(self, name: str, overwrite: bool = False) -> str:
        """Store the robot's pose and view in the map as `name`, which must be new unless `overwrite`.

        Return the stitcher's confirmation.
        """
        return self._change_map("place/save", "SavePlace", name=name, overwrite=overwrite)

    def remove_place(self, name: str) -> str:
        """Remove the place `name` from the map, and return the stitcher's confirmation."""
        return self._change_map("place/remove", "RemovePlace", name=name)

    def get_places(self) -> dict[str, SE2]:
        """Return T_map_base of each place, by name."""
        places = self._connection.call_service("place/list", "ListPlaces").places
        return {place.name: pose_from_msg(place.pose) for place in places}

    def get_objects(self) -> list[ObjectInfo]:
        """Return the mapped objects."""
        objects = self._connection.call_service("objects/list", "ListObjects").objects
        return [ObjectInfo(item.name, item.id, pose_from_msg(item.pose), item.fixed) for item in objects]

    def set_object_fixed(self, name: str | int, is_fixed: bool = True) -> str:
        """Declare whether the object with the name or id `name` never moves. Return the stitcher's confirmation."""
        return self._change_map("objects/set_fixed", "SetObjectFixed", name=str(name), fixed=is_fixed)

    def save_snapshot(self, path: str | os.PathLike[str]) -> None:
        """Save the live image with its intrinsics, mask and pose to the new PNG file `path`, if it can be a goal."""
        check_new_file(Path(path))
        save_snapshot(capture_goal_snapshot(self._connection.client), Path(path))

    def _start_task(self, task: RemoteTask) -> None:
        self._task, self._result, self._remaining_places = task, None, iter(())

    def _change_map(self, service_name: str, type_name: str, **fields: Any) -> str:
        response = self._connection.call_service(service_name, type_name, **fields)
        if not response.success:
            raise InputError(response.message)
        return str(response.message)


def check_new_file(path: Path) -> None:
    """Raise InputError if `path` exists or cannot be written."""
    if path.exists():
        raise InputError(f"{path} already exists: choose another name, or delete it")
    check_writable(path)
