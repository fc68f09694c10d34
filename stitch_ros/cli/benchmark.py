"""`stitch bench` and `stitch paper`."""

import json
import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from stitch_ros.cli.options import SeedOption
from stitch_ros.extras import require_extra
from stitch_ros.io.files import check_writable, write_atomically
from stitch_ros.threads import SINGLE_THREAD_ENVIRONMENT


def run_benchmark_suite(
    suite: Annotated[str, Argument(help="building, demo, encoder, goals, map, navigation, paper, robot or speed.")],
    data: Annotated[Path | None, Option(help="Directory of external data; by default the built-in objects.")] = None,
    seed: SeedOption = 0,
    only: Annotated[str | None, Option(help="Measure only this metric.")] = None,
    quick: Annotated[bool, Option("--quick", help="Use fewer objects, views and goals.")] = False,
    json_file: Annotated[Path | None, Option("--json", help="Also write the metrics to this file.")] = None,
    plots: Annotated[Path | None, Option(help="Directory for the plots of the robot and speed suites.")] = None,
) -> None:
    """Measure a suite of metrics, and print each with its target."""
    os.environ.update(SINGLE_THREAD_ENVIRONMENT)
    require_extra("sim")
    if json_file:
        check_writable(json_file)
    from stitch_ros.benchmarks.config import BenchmarkConfig
    from stitch_ros.benchmarks.runner import format_table, run_suite

    metrics = run_suite(suite, BenchmarkConfig(data, seed, quick, only, plots))
    print(format_table(suite, metrics))
    if json_file:
        write_atomically(json_file, json.dumps(metrics, indent=2).encode() + b"\n")


def run_paper_experiments(
    out: Annotated[Path, Option(help="Directory for figures and models; a second run resumes.")] = Path("stitch_paper"),
    quick: Annotated[bool, Option("--quick", help="Use three objects and fewer trials (a few minutes).")] = False,
    seed: SeedOption = 0,
) -> None:
    """Reproduce the experiments of both papers, and compare them with this package's method."""
    os.environ.update(SINGLE_THREAD_ENVIRONMENT)
    require_extra("sim")
    from stitch_ros.benchmarks.papers.reproduction import reproduce_papers

    print(reproduce_papers(out, quick, seed))
