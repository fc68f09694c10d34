"""The import contracts in pyproject.toml, and the libraries that each process loads."""

import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
ROBOT_FORBIDDEN = "mujoco trimesh OpenGL matplotlib stitch_ros.simulation stitch_ros.demo stitch_ros.training"
SCIPY_SUBPACKAGES = "scipy.linalg scipy.ndimage scipy.sparse scipy.spatial scipy.special"


def lint_imports(project_root):
    code = "from importlinter.cli import lint_imports_command; lint_imports_command(['--no-cache'])"
    return subprocess.run([sys.executable, "-c", code], cwd=project_root, capture_output=True, text=True)


@pytest.fixture
def project_copy(tmp_path):
    shutil.copytree(ROOT / "stitch_ros", tmp_path / "stitch_ros", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    return tmp_path


def test_import_contracts_hold():
    result = lint_imports(ROOT)
    assert result.returncode == 0 and ", 0 broken" in result.stdout, result.stdout + result.stderr


def test_each_import_contract_detects_a_violation(project_copy):
    violations = {
        "geometry/se2.py": "import rclpy, mujoco, stitch_ros.planning.planner",
        "simulation/scene.py": "import stitch_ros.perception.encoder",
        "ros/nodes/planner.py": "import stitch_ros.simulation.config",
    }
    for path, statement in violations.items():
        with (project_copy / "stitch_ros" / path).open("a") as file:
            file.write(f"\n{statement}\n")
    contract_count = len(tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"])
    assert f"0 kept, {contract_count} broken" in lint_imports(project_copy).stdout


def test_a_renamed_package_fails_the_contracts(project_copy):
    (project_copy / "stitch_ros/voting").rename(project_copy / "stitch_ros/renamed")
    result = lint_imports(project_copy)
    assert result.returncode == 1 and "Missing layer" in result.stdout


@pytest.mark.parametrize(
    "module, forbidden",
    [
        ("ros.nodes.encoder", f"torch gtsam {SCIPY_SUBPACKAGES} {ROBOT_FORBIDDEN}"),
        ("ros.nodes.stitcher", f"torch {ROBOT_FORBIDDEN}"),
        ("ros.nodes.planner", f"torch gtsam {SCIPY_SUBPACKAGES} {ROBOT_FORBIDDEN}"),
        ("ros.nodes.simulator", "torch gtsam stitch_ros.benchmarks"),
        ("ros.launching.processes", "numpy pydantic"),
        ("bags.offline_mapping", f"rclpy sensor_msgs {ROBOT_FORBIDDEN}"),
        ("training.from_bag", "rclpy mujoco trimesh transformers stitch_ros.simulation"),
        ("cli", "numpy"),
    ],
    ids=lambda value: value.split()[0],
)
def test_module_loads_no_forbidden_library(module, forbidden):
    # find_spec fails the test if a forbidden name has become obsolete.
    code = (
        f"import importlib.util, sys, stitch_ros.{module}; print(*sys.modules);"
        f"assert all(map(importlib.util.find_spec, {forbidden.split()}))"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert set(result.stdout.split()) & set(forbidden.split()) == set()
