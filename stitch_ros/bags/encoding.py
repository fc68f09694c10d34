"""Encoding of a bag's frames in parallel, with results that do not depend on the number of workers.

Frames are encoded in batches of consecutive frames, each by a new Encoder, so that no state passes between batches.
"""

import multiprocessing
import signal
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from itertools import batched
from typing import NamedTuple

from stitch_ros.bags.options import BagParameters
from stitch_ros.bags.reader import Frame
from stitch_ros.errors import InputError
from stitch_ros.geometry.camera import Camera
from stitch_ros.interfaces.keypoints import Keypoints
from stitch_ros.interfaces.sighting import Sighting
from stitch_ros.parallel import MAX_WORKER_COUNT
from stitch_ros.perception.background_keypoints import extract_frame_keypoints
from stitch_ros.perception.encoder import Encoder
from stitch_ros.perception.library import LibraryModel
from stitch_ros.perception.protocols import Detection

MAX_BATCH_SIZE = 30
MAX_BATCH_PIXEL_COUNT = 30 * 1280 * 720  # Bounds the memory of the batches in flight.
# A batch uses the results of those at least this much earlier, which are complete for any number of workers.
FEEDBACK_DELAY_BATCHES = MAX_WORKER_COUNT + 1


class EncodedFrame(NamedTuple):
    """The `sightings` in the image stamped `time_ns`, and its `keypoints` if they were requested."""

    time_ns: int
    sightings: list[Sighting]
    keypoints: Keypoints | None


class EncodingJob(NamedTuple):
    """What is the same for every frame."""

    models: Sequence[LibraryModel]
    camera: Camera  # As the robot reports it, which is what keypoints refer to.
    corrected_camera: Camera  # For objects.
    parameters: BagParameters


_worker_job: EncodingJob


def encode_frames(
    frames: Iterable[tuple[Frame, bool]], job: EncodingJob, worker_count: int = 1
) -> Iterator[EncodedFrame]:
    """Yield the sightings of the models of `job` in each of `frames`, in order, using `worker_count` processes.

    Each frame is paired with whether its keypoints are to be extracted.
    The processes are forked, so that they share `job`. That is safe only under SINGLE_THREAD_ENVIRONMENT.
    """
    class_names, camera = [model.kind.name for model in job.models], job.camera
    batch_size = max(min(MAX_BATCH_SIZE, MAX_BATCH_PIXEL_COUNT // (camera.width * camera.height)), 1)
    pending: deque[Future[list[EncodedFrame]]] = deque()
    observed_names: list[set[str | None]] = []  # Per completed batch.

    def collect_batch() -> list[EncodedFrame]:
        results = pending.popleft().result()
        observed_names.append({item.kind for result in results for item in result.sightings if item.is_trusted})
        return results

    executor = _create_executor(worker_count, job)
    try:
        for batch_index, batch in enumerate(batched(frames, batch_size)):
            earlier_names = observed_names[: max(batch_index + 1 - FEEDBACK_DELAY_BATCHES, 0)]
            names = _order_classes(class_names, batch_index * batch_size, set().union(*earlier_names))
            pending.append(executor.submit(_encode_batch, batch, names))
            if len(pending) > min(worker_count, MAX_WORKER_COUNT):
                yield from collect_batch()
        while pending:
            yield from collect_batch()
    except BrokenProcessPool:
        raise InputError(
            f"an encoding process crashed or was killed. If memory ran out, use `taskset` to reduce their number "
            f"({worker_count})"
        ) from None
    finally:
        executor.shutdown(cancel_futures=True)


def _order_classes(names: list[str], frame_index: int, observed_names: set[str | None]) -> list[str]:
    """Return `names` in the order in which the detector is to search for them.

    Without masks, one batch searches only part of a large library. Classes in `observed_names` come first, and the
    others rotate with `frame_index`, so that every class is searched for.
    """
    start = frame_index % max(len(names), 1)
    return sorted(names[start:] + names[:start], key=lambda name: name not in observed_names)


def _create_executor(worker_count: int, job: EncodingJob) -> Executor:
    global _worker_job
    _worker_job = job  # Forked workers inherit it.
    if worker_count == 1:
        return ThreadPoolExecutor(1)
    # With SIG_DFL, Ctrl-C terminates the workers without tracebacks.
    context = multiprocessing.get_context("fork")
    return ProcessPoolExecutor(worker_count, context, signal.signal, (signal.SIGINT, signal.SIG_DFL))


def _encode_batch(frames: Sequence[tuple[Frame, bool]], class_names: list[str]) -> list[EncodedFrame]:
    """Without masks, the frames between those with keypoints are searched only while an object is in view."""
    job, results, detections = _worker_job, list[EncodedFrame](), list[Detection]()
    models_by_name = {model.kind.name: model for model in job.models}
    encoder = Encoder([models_by_name[name] for name in class_names], job.parameters.encoding)
    for (time_ns, image, mask), needs_keypoints in frames:
        if needs_keypoints or detections or mask is not None or not results:
            detections = encoder.encode_segments(image, mask, job.corrected_camera, video=True)
        keypoints = None
        if needs_keypoints:
            keypoints = extract_frame_keypoints(image, job.camera, detections, job.parameters.keypoints)
        results.append(EncodedFrame(time_ns, [sighting for _, sighting in detections], keypoints))
    return results
