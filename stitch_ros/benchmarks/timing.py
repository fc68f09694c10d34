"""Timing of competing functions, and isolation of a measurement in its own process."""

import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from itertools import batched
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import stitch_ros
from stitch_ros.errors import InputError

BATCH_SIZE = 15


def measure_durations_ms(functions: Mapping[str, Callable[[int], object]], call_count: int) -> dict[str, np.ndarray]:
    """Call each of `functions` with every index below `call_count`, and return the durations by name.

    The functions alternate in batches, so that a load peak on the machine affects all of them equally.
    """
    durations_ms = {name: np.zeros(call_count) for name in functions}
    for indices in batched(range(call_count), BATCH_SIZE):
        for name, function in functions.items():
            for index in indices:
                start_s = time.perf_counter()
                function(index)
                durations_ms[name][index] = 1000 * (time.perf_counter() - start_s)
    return durations_ms


def run_in_new_process[*Arguments, T](function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """Return `function(*arguments)`, computed in a process that has imported only the module of `function`."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def run_stitch_command(command: str, *arguments: str | Path) -> None:
    """Run `stitch command arguments` in a new process, with its output on stderr. Raise InputError if it fails."""
    command_line = [sys.executable, "-m", stitch_ros.__name__, command, *map(str, arguments)]
    if exit_code := subprocess.run(command_line, stdout=sys.stderr, check=False).returncode:
        raise InputError(f"`stitch {command}` failed with exit code {exit_code}")
