"""The launch files, built with colcon and run with `ros2 launch`."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

pytestmark = pytest.mark.skipif(not shutil.which("ros2"), reason="ros2 is not on PATH")

# Includes robot.launch.py beside a stand-in for a base driver, which exits once the file `stop` exists.
BRINGUP = """
from launch import LaunchDescription
from launch.actions import ExecuteProcess, GroupAction, IncludeLaunchDescription
from launch_ros.actions import PushRosNamespace
from launch_ros.substitutions import FindPackageShare

def generate_launch_description():
    robot = IncludeLaunchDescription([FindPackageShare("stitch_ros"), "/launch/robot.launch.py"])
    driver = ExecuteProcess(cmd=["sh", "-c", "until [ -e stop ]; do sleep 0.1; done; touch survived"])
    return LaunchDescription([driver, GroupAction([PushRosNamespace("rover"), robot])])
"""


@pytest.fixture(scope="module")
def build_ros2_command(tmp_path_factory):
    """Build the package, and return a function that makes a `ros2` command line for the resulting workspace."""
    workspace = tmp_path_factory.mktemp("workspace")
    ignored = shutil.ignore_patterns(".*", "build", "install", "log", "*.egg-info")
    shutil.copytree(Path(__file__).parents[1], workspace / "src/stitch_ros", ignore=ignored)
    subprocess.run([sys.executable, "-m", "colcon", "build"], cwd=workspace, check=True, capture_output=True)
    script = 'source "$0" && exec ros2 "$@"'
    return lambda arguments: ["bash", "-c", script, workspace / "install/setup.bash", *arguments.split()]


@contextmanager
def start_launch(command, directory, **options):
    with subprocess.Popen(command, cwd=directory, start_new_session=True, **options) as launch:
        try:
            yield launch
        finally:
            if launch.poll() is None:
                os.killpg(launch.pid, signal.SIGINT)
                launch.wait(60)


def run_command(command, directory=None):
    return subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=240)


def echo_topic(build_ros2_command, topic, message_type, options=""):
    result = run_command(build_ros2_command(f"topic echo --no-daemon --once {options} {topic} {message_type}"))
    return next(yaml.safe_load_all(result.stdout))


def test_the_demo_launches_and_its_topics_can_be_echoed(build_ros2_command, tmp_path):
    with start_launch(build_ros2_command("launch stitch_ros demo.launch.py explore:=false"), tmp_path):
        pose = echo_topic(build_ros2_command, "/stitch_demo/pose", "geometry_msgs/msg/PoseWithCovarianceStamped")
        z = echo_topic(build_ros2_command, "/stitch_demo/values/z", "std_msgs/msg/Float64MultiArray")
    assert pose["header"]["frame_id"] == "map" and "chair" in z["layout"]["dim"][0]["label"]


def test_the_launched_demo_reaches_a_goal_and_exits(build_ros2_command, tmp_path):
    result = run_command(build_ros2_command("launch stitch_ros demo.launch.py goals:=1 realtime:=false"), tmp_path)
    assert result.returncode == 0 and "goal 1 of 1: reached" in result.stdout


def test_a_robot_starts_idle_with_the_parameters_of_its_namespace(build_ros2_command, tmp_path):
    (tmp_path / "fleet.yaml").write_text(
        "/rover/planner: {ros__parameters: {max_speed_m_s: 0.1}}\n"
        "/other/planner: {ros__parameters: {max_speed_m_s: 0.9}}\n"
        "amcl: {ros__parameters: {alpha1: 0.2}}\n"
    )
    arguments = "launch stitch_ros robot.launch.py namespace:=rover map_file:=map params_file:=fleet.yaml"
    with start_launch(build_ros2_command(arguments), tmp_path):
        status = echo_topic(
            build_ros2_command,
            "/rover/stitch/goal/status",
            "diagnostic_msgs/msg/DiagnosticStatus",
            "--qos-durability transient_local --qos-reliability reliable",
        )
        speed = run_command(build_ros2_command("param get --no-daemon --spin-time 5 /rover/planner max_speed_m_s"))
        action = "/rover/stitch/navigate_to_image stitch_interfaces/action/NavigateToImage"
        result = run_command(build_ros2_command(f"action send_goal {action} {{}}"))
    assert "set exactly one of image, place and object" in result.stdout and "ABORTED" in result.stdout
    assert status["message"] == "idle" and speed.stdout.split()[-1] == "0.1"


@pytest.mark.parametrize(
    "argument, cause", [("scene:=nowhere", "'nowhere' is neither"), ("goals:=many", "must be an integer")]
)
def test_an_invalid_argument_fails_the_launch_with_one_error(build_ros2_command, tmp_path, argument, cause):
    result = run_command(build_ros2_command(f"launch stitch_ros demo.launch.py {argument}"), tmp_path)
    assert result.returncode == 1 and result.stdout.count(cause) == 1
    assert "Traceback" not in result.stdout + result.stderr


@pytest.mark.parametrize(
    "arguments, cause, exit_count",
    [
        ("map_file:=invalid.yaml", "is damaged", 3),
        ("map_file:=map params_file:=invalid.yaml", "not a parameter of the stitcher", 3),
        ("map_file:=map params_file:=missing.yaml", "cannot read", 0),
    ],
    ids=["map", "misplaced_parameter", "missing_parameter_file"],
)
def test_a_failure_does_not_stop_an_including_launch(build_ros2_command, tmp_path, arguments, cause, exit_count):
    (tmp_path / "bringup.launch.py").write_text(BRINGUP)
    (tmp_path / "invalid.yaml").write_text("/rover/stitcher: {ros__parameters: {max_speed_m_s: 0.2}}")
    command = build_ros2_command(f"launch bringup.launch.py {arguments}")
    environment = {**os.environ, "PYTHONUNBUFFERED": "1"}
    with start_launch(command, tmp_path, stdout=subprocess.PIPE, text=True, env=environment) as launch:
        output = ""
        for line in launch.stdout:
            output += line
            if cause in output and output.count("process has ") == exit_count:
                break
        (tmp_path / "stop").touch()
        launch.communicate(timeout=60)
    assert cause in output and (tmp_path / "survived").exists() and launch.returncode == 1
