"""The `demo` suite: the four nodes over DDS, with nine objects in a row."""

import json
import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml

from stitch_ros.benchmarks.config import BenchmarkConfig, Metrics, sample_items
from stitch_ros.benchmarks.layouts import create_row_scene
from stitch_ros.benchmarks.model_cache import create_library
from stitch_ros.benchmarks.timing import run_stitch_command


def measure_metrics(config: BenchmarkConfig) -> Metrics:
    """Run `stitch demo` with the objects and the seed of `config`, and return the metrics of its report."""
    rng = config.create_rng()
    shapes = sample_items(config.list_shapes(), config.select_size(9, 3), rng)
    with TemporaryDirectory() as temp_directory:
        directory = Path(temp_directory)
        (directory / "row.yaml").write_text(yaml.safe_dump(create_row_scene(shapes, rng).model_dump(mode="json")))
        options = {
            "scene": directory / "row.yaml",
            "library": create_library(shapes, directory / "models"),
            "goals": config.select_size(20, 3),
            "seed": config.seed,
            "out": directory,
            "namespace": f"stitch_bench_{os.getpid()}",
        }
        start_s = time.time()
        run_stitch_command("demo", *(f"--{name}={value}" for name, value in options.items()))
        report = json.loads((directory / "report.json").read_text())
    # Frames that were not encoded do not count as simulated time.
    realtime_factor = report["realtime_factor"] * report["encoded_pct"] / 100
    return {**report, "realtime_factor": realtime_factor, "startup_s": report["first_pose_unix_s"] - start_s}
