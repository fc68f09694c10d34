"""Runs a benchmark suite and formats its metrics."""

from collections.abc import Callable

from stitch_ros.benchmarks.config import BenchmarkConfig, Metrics
from stitch_ros.benchmarks.suites import (
    building,
    capture,
    demo,
    encoder,
    goals,
    mapping,
    navigation,
    paper,
    robot,
    speed,
)
from stitch_ros.benchmarks.targets import TARGETS
from stitch_ros.errors import InputError

SUITES: dict[str, Callable[[BenchmarkConfig], Metrics]] = {
    "building": building.measure_metrics,
    "capture": capture.measure_metrics,
    "demo": demo.measure_metrics,
    "encoder": encoder.measure_metrics,
    "goals": goals.measure_metrics,
    "map": mapping.measure_metrics,
    "navigation": navigation.measure_metrics,
    "paper": paper.measure_metrics,
    "robot": robot.measure_metrics,
    "speed": speed.measure_metrics,
}


def run_suite(suite: str, config: BenchmarkConfig) -> Metrics:
    """Return the metrics of `suite` that `config` requests. Raise InputError for an unknown name or missing data."""
    if suite not in SUITES:
        raise InputError(f"unknown suite {suite!r}; the suites are: {', '.join(SUITES)}")
    metric_names = TARGETS[suite]
    if config.only_metric and config.only_metric not in metric_names:
        raise InputError(f"suite {suite} has no metric {config.only_metric!r}; it has: {', '.join(metric_names)}")
    if config.data_directory and not config.find_data_directory("objects"):
        raise InputError(f"--data {config.data_directory} has no subdirectory objects/ with meshes")
    metrics = SUITES[suite](config)
    if config.only_metric and config.only_metric not in metrics:
        raise InputError(f"{config.only_metric} requires external data: pass a --data directory that contains it")
    return {name: float(metrics[name]) for name in metric_names if name in metrics and config.is_requested(name)}


def format_table(suite: str, metrics: Metrics) -> str:
    """Return one line for each of `metrics`, with its target in `suite` and whether that is met."""
    targets = TARGETS[suite]
    return "\n".join(
        f"{name:<26}{value:>10.4g}   {targets[name]!s:<10} {'met' if targets[name].is_met_by(value) else 'MISSED'}"
        for name, value in metrics.items()
    )
