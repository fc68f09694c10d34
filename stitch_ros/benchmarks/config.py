"""The options of a benchmark run, and the objects that they select."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from stitch_ros.simulation.scene import Shape, list_builtin_objects
from stitch_ros.training.from_mesh import find_sources

OBJECT_SIZE_M = 0.5  # Scans and tag cubes are scaled to this size.

type Metrics = dict[str, float]
type Samples = dict[str, list[float]]  # The values from which metrics are aggregated, by name.


@dataclass(frozen=True)
class BenchmarkConfig:
    """The options of `stitch bench`."""

    data_directory: Path | None = None
    seed: int = 0
    quick: bool = False
    only_metric: str | None = None
    plot_directory: Path | None = None

    def is_requested(self, *metric_names: str) -> bool:
        """Return whether any of `metric_names` is to be measured."""
        return self.only_metric is None or self.only_metric in metric_names

    def select_size[T](self, full: T, quick: T) -> T:
        """Return `quick` under `--quick`, and `full` otherwise."""
        return quick if self.quick else full

    def create_rng(self, *stream_ids: int) -> np.random.Generator:
        """Return the generator of the seed and `stream_ids`. It is independent of those that training uses."""
        return np.random.default_rng([self.seed, 1, *stream_ids])

    def find_data_directory(self, name: str) -> Path | None:
        """Return the subdirectory `name` of the data directory, or None if there is none."""
        directory = self.data_directory and self.data_directory / name
        return directory if directory and directory.is_dir() else None

    def list_shapes(self, name: str = "objects") -> list[Shape]:
        """Return the scans in the data subdirectory `name`. Without data, `objects` is the built-in objects."""
        if directory := self.find_data_directory(name):
            return [Shape(object=source, size=OBJECT_SIZE_M) for source in find_sources(str(directory.absolute()))]
        return [Shape(object=source) for source in list_builtin_objects()] if name == "objects" else []


def sample_items[T](items: Sequence[T], count: int, rng: np.random.Generator) -> list[T]:
    """Return `count` of `items`, or all if there are fewer, in random order."""
    return [items[index] for index in rng.permutation(len(items))[:count].tolist()]


def pool_samples(sample_sets: Sequence[Samples], name: str) -> list[float]:
    """Return the values called `name` in all of `sample_sets`, or one NaN if none was measured."""
    return [value for samples in sample_sets for value in samples.get(name, [])] or [np.nan]
