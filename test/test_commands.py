"""The `stitch` command, run in a subprocess as a user would run it."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from importlib.metadata import distributions
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from system_fixture import run_cli

from stitch_ros.benchmarks.targets import TARGETS
from stitch_ros.io.files import get_share_path

ROOT = Path(__file__).parents[1]
SMALL_SCENE = """
bounds: [-1, -1.5, 1, 1.5]
objects: [{object: duck, x: 1.6, y: 0.5}, {object: teapot, x: 1.6, y: -0.5}]
"""
SMALL_DEMO = ("demo", "--scene", "small.yaml", "--goals", 1, "--drive", "differential")


def is_process_alive(pid):
    stat_path = Path(f"/proc/{pid}/stat")
    return stat_path.exists() and stat_path.read_text().rpartition(") ")[2][0] != "Z"


def read_report(directory):
    return json.loads((directory / "stitch_demo/report.json").read_text())


@pytest.fixture(scope="module")
def finished_demo(tmp_path_factory):
    """The working directory and the result of one run of SMALL_DEMO."""
    directory = tmp_path_factory.mktemp("demo")
    (directory / "small.yaml").write_text(SMALL_SCENE)
    result = run_cli(*SMALL_DEMO, cwd=directory)
    assert result.returncode == 0, result.stderr
    return directory, result


def test_the_demo_reaches_its_goal_and_writes_its_files(finished_demo):
    directory, result = finished_demo
    report, output_directory = read_report(directory), directory / "stitch_demo"
    assert (report["objects_mapped"], report["reached_pct"], report["collisions"]) == (2, 100, 0)
    assert "reached_pct" in result.stdout and "Traceback" not in result.stderr
    estimate, ground_truth = np.loadtxt(output_directory / "estimate.tum"), np.loadtxt(output_directory / "truth.tum")
    assert estimate.shape[1] == 8 and np.isin(estimate[:, 0], ground_truth[:, 0]).all()
    assert Image.open(output_directory / "run.gif").n_frames > 20
    assert Image.open(output_directory / "map.png").height > 500


@pytest.fixture(scope="module")
def wheel_demo(tmp_path_factory):
    """Like `finished_demo`, from an installed wheel without the generated interface packages, and its distribution."""
    directory = tmp_path_factory.mktemp("wheel")
    source, prefix = directory / "source", directory / "prefix"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "install", "log", "*.egg-info", "test"))
    subprocess.run([sys.executable, "setup.py", "-q", "bdist_wheel"], cwd=source, check=True, capture_output=True)
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--ignore-installed", "--prefix", prefix]
    subprocess.run([*pip, *source.glob("dist/*.whl")], check=True, capture_output=True)
    shutil.rmtree(source)
    site_packages = next(prefix.rglob("stitch_ros/__main__.py")).parents[1]
    (distribution,) = distributions(path=[str(site_packages)])

    for name in ("tf2_msgs", "nav2_msgs", "vision_msgs", "stitch_interfaces"):
        (site_packages / f"{name}.py").write_text("raise ImportError")
    (directory / "small.yaml").write_text(SMALL_SCENE)
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(site_packages), *sys.path[1:]])}
    result = run_cli(*SMALL_DEMO, cwd=directory, env=environment)
    assert result.returncode == 0, result.stderr
    return directory, result, distribution


def test_the_wheel_runs_outside_the_checkout_and_without_generated_interfaces(wheel_demo):
    _, result, distribution = wheel_demo
    mujoco_markers = {line.partition("; ")[2] for line in distribution.requires if line.startswith("mujoco")}
    assert mujoco_markers == {f'extra == "{extra}"' for extra in ("sim", "ros", "test")}
    assert "goal 1 of 1: reached" in result.stdout and result.stderr.count("/tf is disabled") == 1


def test_the_demo_is_reproducible(finished_demo, wheel_demo):
    directories = finished_demo[0], wheel_demo[0]
    first, second = (read_report(directory)["goals"][0] for directory in directories)
    assert second["shortest_m"] == pytest.approx(first["shortest_m"], abs=0.05)
    assert second["driven_m"] == pytest.approx(first["driven_m"], abs=0.1)
    assert second["final_cm"] == pytest.approx(first["final_cm"], abs=1.0)  # Docking stops within 0.7 cm.
    first_poses, second_poses = (
        np.loadtxt(directory / "stitch_demo/estimate.tum", max_rows=150) for directory in directories
    )
    # The recorder can miss a frame, so the rows are paired by their stamps.
    _, first_rows, second_rows = np.intersect1d(first_poses[:, 0], second_poses[:, 0], return_indices=True)
    assert len(first_rows) > 120
    np.testing.assert_allclose(second_poses[second_rows], first_poses[first_rows], atol=0.002)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_the_demo_stays_on_loopback_restarts_a_node_and_leaves_no_process(tmp_path, signal_number):
    command = [sys.executable, "-m", "stitch_ros", "demo", "--goals", "0"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as demo:
        assert any("stitcher: mapped" in line for line in demo.stdout)
        children_path = Path(f"/proc/{demo.pid}/task/{demo.pid}/children")
        os.kill(int(children_path.read_text().split()[2]), signal.SIGTERM)
        assert any("stitcher: relocalised" in line for line in demo.stdout)
        child_pids = children_path.read_text().split()
        assert len(child_pids) == 4
        for pid in child_pids:
            assert b"ROS_AUTOMATIC_DISCOVERY_RANGE=LOCALHOST" in Path(f"/proc/{pid}/environ").read_bytes()
        demo.send_signal(signal_number)
        assert "Traceback" not in demo.stdout.read()
    deadline_s = time.monotonic() + 20
    while any(map(is_process_alive, child_pids)) and time.monotonic() < deadline_s:
        time.sleep(0.05)
    assert not any(map(is_process_alive, child_pids)) and (tmp_path / "stitch_demo/map.png").exists()


@pytest.mark.parametrize(
    "options, file_text, cause",
    [
        ("--scene input.yaml", "objects: [{object: chair, x: far}]", "input.yaml: objects.0.x"),
        ("--scene ~typo/room.yaml", "", "~typo/room.yaml"),
        ("--params input.yaml", "planner: {ros__parameters: {radius_m: -1}}", "radius_m: Input should be greater"),
        ("--params input.yaml", "/**: {ros__parameters: {raduis_m: 1}}", "unknown name 'raduis_m'"),
        ("--params input.yaml", "stitcher: {ros__parameters: {map_file: input.yaml}}", "map input.yaml is damaged"),
        ("--library .", "", "toy_truck, watering_can"),
    ],
    ids=["scene", "tilde", "value", "name", "map", "model"],
)
def test_invalid_input_stops_the_demo_with_one_error(tmp_path, options, file_text, cause):
    (tmp_path / "input.yaml").write_text(file_text)
    shutil.copy(get_share_path("sim/models/chair.safetensors"), tmp_path)
    result = run_cli("demo", *options.split(), cwd=tmp_path)
    assert result.returncode == 2 and result.stderr.count(cause) == 1 and "Traceback" not in result.stderr
    assert (tmp_path / "input.yaml").read_text() == file_text


@pytest.mark.parametrize("command", ["teach duck --library .", "demo"])
def test_missing_opengl_names_the_packages(tmp_path, command):
    environment = {**os.environ, "__EGL_VENDOR_LIBRARY_FILENAMES": "/none"}
    result = run_cli(*command.split(), cwd=tmp_path, env=environment)
    assert result.returncode == 2 and "apt install libegl1" in result.stderr and "Traceback" not in result.stderr


def test_the_simulator_executable_names_a_missing_extra():
    code = (
        "import sys; sys.modules['mujoco'] = sys.modules['trimesh'] = None;"
        "from stitch_ros.ros.launching.entry_points import run_simulator; run_simulator()"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    assert result.returncode == 2 and "[sim]" in result.stderr and "Traceback" not in result.stderr


def test_an_optimiser_can_be_created_after_an_opengl_context():
    """With PyPI's torch, the optimiser imports triton, whose LLVM conflicts with Mesa's if it is loaded second."""
    code = (
        "from stitch_ros.simulation.opengl import create_gl_context; context = create_gl_context(8, 8);"
        "import torch; torch.optim.AdamW([torch.ones(1, requires_grad=True)]).step(); context.free()"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_benchmark_prints_its_target_and_writes_flat_json(tmp_path):
    result = run_cli("bench", "map", "--quick", "--only", "map_rmse_cm", "--json", tmp_path / "metrics.json")
    assert str(TARGETS["map"]["map_rmse_cm"]) in result.stdout
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert list(metrics) == ["map_rmse_cm"] and 0 < metrics["map_rmse_cm"] <= 0.5
