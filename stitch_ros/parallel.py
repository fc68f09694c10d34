"""A process pool for independent jobs."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

from tqdm import tqdm

from stitch_ros.errors import InputError
from stitch_ros.threads import SINGLE_THREAD_ENVIRONMENT

MAX_WORKER_COUNT = 8  # A training job uses about 1.5 GB of memory.


def get_worker_count() -> int:
    """Return the number of cores available to this process, up to MAX_WORKER_COUNT."""
    return min(len(os.sched_getaffinity(0)), MAX_WORKER_COUNT)


def run_in_parallel[Result](
    function: Callable[..., Result], jobs: Sequence[tuple[object, ...]], title: str
) -> Iterator[Result]:
    """Yield `function(*job)` for each of `jobs`, in order, with a progress bar labelled `title`.

    A single job runs in this process. Raise InputError if a worker process is killed or crashes.
    """
    if len(jobs) <= 1:
        yield from (function(*job) for job in jobs)
        return
    os.environ.update(SINGLE_THREAD_ENVIRONMENT)
    worker_count = min(len(jobs), get_worker_count())
    # A forked child cannot use OpenGL or CUDA. With SIG_DFL, Ctrl-C terminates the workers without tracebacks.
    context = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(worker_count, context, signal.signal, (signal.SIGINT, signal.SIG_DFL))
    try:
        yield from tqdm(pool.map(function, *zip(*jobs)), title, len(jobs), leave=False, disable=None)
    except BrokenProcessPool:
        raise InputError(
            f"{title}: a worker process crashed or was killed. If memory ran out, reduce the worker count "
            f"({worker_count}) with `taskset`; otherwise set PYTHONFAULTHANDLER=1 to locate the crash"
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)
