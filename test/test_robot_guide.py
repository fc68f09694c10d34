"""The commands of docs/robot.md, in order, and the examples, against the simulator's TurtleBot 4 in the apartment."""

import re
import runpy
import shlex
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import rclpy
from geometry_msgs.msg import TwistStamped
from rclpy.context import Context
from rviz_fixture import assert_rviz_config_matches_graph
from system_fixture import TopicRecorder, run_cli, start_nodes_in_process
from typer.testing import CliRunner

from stitch_ros.cli import app
from stitch_ros.errors import InputError
from stitch_ros.interfaces.robot_model import Velocity
from stitch_ros.ros import planner_topics, topics
from stitch_ros.ros.conversions.geometry import velocity_to_msg
from stitch_ros.ros.conversions.status import goal_status_from_msg
from stitch_ros.ros.launching.processes import build_robot_node_specs
from stitch_ros.ros.launching.rviz_config import build_rviz_config
from stitch_ros.ros.launching.supervisor import Supervisor
from stitch_ros.ros.nodes.simulator import SimulatorNode
from stitch_ros.ros.tools import client as client_module
from stitch_ros.sensors.messages import NS_PER_S, pose_from_msg, stamp_to_ns
from stitch_ros.sensors.snapshot import load_snapshot
from stitch_ros.simulation.simulator import START_TIME_S

ROOT = Path(__file__).parents[1]
GUIDE_STEPS = (ROOT / "docs/robot.md").read_text().split("\n## ")[1]
COMMANDS = [shlex.split(line) for line in re.findall(r"```bash\n(.*?)\n *```", GUIDE_STEPS, re.DOTALL)]
CLOCK_PARAMETERS = {"use_sim_time": True, "lockstep": True, "realtime": False}
SIMULATOR_PARAMETERS = {
    "robot": "turtlebot4",
    "scene": "apartment",
    "rate_hz": 10.0,
    "camera_effects.supersampling": 1.0,
    "camera_effects.exposure_time_s": 0.0,
}
FRAME_TIMEOUT_S, MAX_LOST_FRAME_COUNT = 5.0, 10
WARM_UP_FRAME_COUNT = 5
CMD_VEL = planner_topics.make_cmd_vel_topic(stamped=True)


class Operator(TopicRecorder):
    """Teleoperates the robot by looking at it, which here means by ground truth and the laser scan.

    `simulator` advances only in `step`, so each teleoperation command reaches it at the same frame in every run.
    """

    def __init__(self, client, simulator):
        super().__init__(client)
        self._simulator, self._lost_frame_count = simulator, 0
        self.subscribe(topics.GROUND_TRUTH, topics.SCAN, topics.CONTACTS, topics.FRAME_DONE, planner_topics.GOAL_STATUS)
        self.wait_until(lambda: self._spin_simulator() or simulator.frame_count, "the planner's first acknowledgement")
        self._wait_for_frame()
        self.step(WARM_UP_FRAME_COUNT)

    @property
    def pose(self):
        return pose_from_msg(self.get_latest(topics.GROUND_TRUTH).pose.pose)

    @property
    def is_task_active(self):
        return goal_status_from_msg(self.get_latest(planner_topics.GOAL_STATUS))[1].phase.is_active

    def step(self, frame_count=1):
        for _ in range(frame_count):
            previous_count = self._simulator.frame_count
            while self._simulator.frame_count == previous_count:
                self._spin_simulator()
            self._wait_for_frame()

    def drive_until(self, velocity, predicate):
        """`predicate` takes the distance and the absolute angle since the start."""
        start, angle = self.pose, 0.0
        while not predicate(start.distance_to(previous := self.pose), abs(angle)):
            self.publish(CMD_VEL, TwistStamped(twist=velocity_to_msg(velocity)))
            self.step()
            angle += (previous.inverse() @ self.pose).yaw
        self.publish(CMD_VEL, TwistStamped())
        self.step(8)

    def drive_forward(self, distance_m):
        self.drive_until(Velocity(x=0.25), lambda travelled_m, _: travelled_m > distance_m)

    def rotate(self, min_angle, min_clearance_m):
        def has_clearance():
            ranges_m = np.array(self.get_latest(topics.SCAN).ranges)
            return ranges_m[75:106].min() > min_clearance_m  # The laser's frame is rotated by 90 degrees.

        self.drive_until(Velocity(yaw=0.6), lambda _, angle: angle >= min_angle)
        while not has_clearance():  # It is checked again at rest, since the robot may overshoot.
            self.drive_until(Velocity(yaw=0.6), lambda *_: has_clearance())

    def run_client(self, function, *arguments, is_task=True):
        """Return `function(*arguments)`. The simulator advances meanwhile, but if `is_task` only during a task."""
        with ThreadPoolExecutor(1) as pool:
            future = pool.submit(function, *arguments)
            while not future.done():
                self.wait_until(lambda: future.done() or not is_task or self.is_task_active, "a task")
                if not future.done():
                    self.step()
        return future.result()

    def _spin_simulator(self):
        rclpy.spin_once(self._simulator, timeout_sec=0.01)

    def _wait_for_frame(self):
        expected_ns = round((START_TIME_S + self._simulator.frame_count / self._simulator.config.rate_hz) * NS_PER_S)

        def has_frame():
            truths, scans, acknowledgements = (
                self.received[topic.name][-1:] for topic in (topics.GROUND_TRUTH, topics.SCAN, topics.FRAME_DONE)
            )
            headers = [message.header for message in truths + scans] + acknowledgements
            return [stamp_to_ns(header.stamp) for header in headers] == [expected_ns] * 3

        # A message is lost if DDS has not matched its topic yet. The simulator then continues without the planner.
        self._lost_frame_count += not self.client.spin_until(has_frame, FRAME_TIMEOUT_S)
        assert self._lost_frame_count <= MAX_LOST_FRAME_COUNT, self.diagnostics


def run_stitch(*arguments, exit_code=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result.output


def run_example(name, *arguments):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as exit_info:
        patch.setattr("sys.argv", [name, *map(str, arguments)])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    assert exit_info.value.code == 0


def test_five_commands_take_a_turtlebot4_to_a_saved_place(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(client_module, "ANNOUNCEMENT_TIME_S", 0.0)
    doctor, launch, teleoperation, save_place, goto = COMMANDS
    assert doctor[0] == save_place[0] == goto[0] == "./run"
    with start_nodes_in_process([SimulatorNode], namespace="", **SIMULATOR_PARAMETERS) as (recorder, _):
        with ThreadPoolExecutor(1) as pool:
            recorder.wait_until((future := pool.submit(run_cli, *doctor[1:])).done, "the doctor")
        assert future.result().returncode == 0 and "9/16" in future.result().stdout, future.result()

    assert launch[:4] == ["ros2", "launch", "stitch_ros", "robot.launch.py"]
    arguments = dict(word.split(":=") for word in launch[4:])
    node_specs = build_robot_node_specs(Path(arguments.pop("params_file")), **arguments, **CLOCK_PARAMETERS)
    # The watchdogs measure wall time, which a loaded machine stretches in lockstep.
    dict(node_specs)["base_watchdog"]["command_timeout_s"] = 10.0
    dict(node_specs)["planner"]["watchdog.lockstep_stale_s"] = 60.0
    parameters = SIMULATOR_PARAMETERS | CLOCK_PARAMETERS | {"topic_prefix": "stitch"}
    with (
        Supervisor(node_specs, "", tmp_path),
        start_nodes_in_process([SimulatorNode], namespace="", **parameters) as (_, (simulator,)),
        client_module.connect_client("", topics.POSE, context=Context()) as client,
    ):
        operator = Operator(client, simulator)
        assert "stamped:=true" in teleoperation
        operator.rotate(2 * np.pi, 2.0)
        operator.drive_forward(1.2)
        operator.rotate(2.6, 1.4)
        operator.drive_forward(0.4)

        run_stitch(*save_place[1:])
        place_pose = operator.pose
        operator.drive_forward(0.5)

        assert operator.run_client(run_stitch, *goto[1:]).splitlines()[-1].startswith("reached")
        operator.step(3)
        assert operator.pose.distance_to(place_pose) < 0.03

        check_other_commands(operator, tmp_path / "desk.png", goto[-1])
        assert operator.pose.distance_to(place_pose) < 0.03 and operator.get_latest(topics.CONTACTS).data == 0
        assert_rviz_config_matches_graph(build_rviz_config(node_specs), client)
    assert (tmp_path / ".ros/stitch_ros/map.safetensors").exists()


def check_other_commands(operator, snapshot_path, place_name):
    operator.run_client(run_stitch, "snapshot", snapshot_path, is_task=False)
    assert load_snapshot(snapshot_path).stored_pose
    operator.run_client(run_example, "go_to_picture.py", snapshot_path)
    operator.run_client(run_example, "patrol.py")
    assert operator.run_client(run_stitch, "patrol", place_name, "--loops", 2).splitlines()[-1].startswith("reached")
    assert run_stitch("place", "list").splitlines()[1].endswith(place_name)
    assert run_stitch("objects") == "the map has no objects\n" and run_stitch("cancel") == "there is no active task\n"
    with pytest.raises(InputError, match="exists already"):
        run_stitch("place", "save", place_name)
    run_stitch("place", "remove", place_name)
    for command in ("goto", "patrol"):
        with pytest.raises(InputError, match=f"'{place_name}'"):
            run_stitch(command, place_name)
