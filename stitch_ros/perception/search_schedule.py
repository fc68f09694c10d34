"""The choice of classes to search for in each video frame, which bounds the cost of a large library."""

from collections import deque
from collections.abc import Collection, Iterable, Sequence
from itertools import islice

from pydantic import Field

from stitch_ros.config import Settings


class SearchScheduleConfig(Settings):
    """The number of classes that are searched for in a video frame."""

    first_frame_class_count: int = Field(16, ge=1, description="Classes searched for in the first frame")
    tracked_class_count: int = Field(6, ge=1, description="Recently detected classes that are searched for while lost")
    track_expiry_frame_count: int = Field(5, ge=0, description="Frames after its last detection that a class is kept")
    round_robin_class_count: int = Field(
        2, ge=1, description="Other classes per frame: this many that were detected before, and as many that were not"
    )


class SearchSchedule:
    """Selects the recently detected ones of `class_names` in every frame, and the others in round-robin order."""

    def __init__(self, class_names: Iterable[str], config: SearchScheduleConfig) -> None:
        self._config = config
        self._detected_queue: deque[str] = deque()
        self._undetected_queue = deque(class_names)
        self._track_ages: dict[str, int] = {}  # Frames since each tracked class was detected.
        self._batch_size = config.first_frame_class_count

    def select_classes(self, tracked_names: Collection[str] = ()) -> list[str]:
        """Return the classes to search for in the next frame, and advance the queues.

        `tracked_names` have already been found in it, so only the round robin searches for their other instances.
        """
        class_names = [name for name in self._track_ages if name not in tracked_names]
        for queue in (self._detected_queue, self._undetected_queue):
            for name in list(islice((name for name in queue if name not in class_names), self._batch_size)):
                queue.remove(name)
                queue.append(name)
                class_names.append(name)
        self._batch_size = self._config.round_robin_class_count
        return class_names

    def record_detections(self, class_names: Sequence[str]) -> None:
        """Record that the frame contained `class_names`."""
        ages = {name: age + 1 for name, age in self._track_ages.items() if age < self._config.track_expiry_frame_count}
        ages |= dict.fromkeys(class_names, 0)
        self._track_ages = dict(sorted(ages.items(), key=lambda item: item[1])[: self._config.tracked_class_count])
        for name in class_names:
            if name in self._undetected_queue:
                self._undetected_queue.remove(name)
                self._detected_queue.append(name)
