"""Starts, restarts and stops the demo's nodes without `ros2 launch`."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import yaml

from stitch_ros.extras import require_extra
from stitch_ros.ros.launching.processes import (
    DEMO_REMAPPINGS,
    RESTART_DELAY_S,
    NodeSpec,
    RestartPolicy,
    build_node_environment,
)

SHUTDOWN_TIMEOUT_S = 30.0  # The simulator writes its output files during shutdown.
POLL_PERIOD_S = 0.1
_PR_SET_PDEATHSIG = 1


def require_ros() -> None:
    """Raise InputError unless rclpy is available, from a sourced ROS 2 or from the wheels."""
    require_extra("rclpy")


class Supervisor:
    """A context manager that runs `node_specs` in `namespace` on loopback, with parameter files in `temp_directory`.

    No node outlives the `with` block, or the process that entered it.
    """

    def __init__(self, node_specs: Sequence[NodeSpec], namespace: str, temp_directory: Path) -> None:
        require_ros()
        self.children: dict[str, subprocess.Popen[bytes]] = {}
        self._commands: dict[str, list[str]] = {}
        remappings = [f"__ns:=/{namespace.strip('/')}", *(f"{old}:={new}" for old, new in DEMO_REMAPPINGS)]
        ros_arguments = ["--ros-args", *(argument for rule in remappings for argument in ("-r", rule))]
        for name, parameters in node_specs:
            path = temp_directory / f"{name}.yaml"
            document = {"/**": {"ros__parameters": parameters}}
            path.write_bytes(yaml.dump(document, Dumper=_QuotingDumper, encoding="utf-8"))
            executable = [sys.executable, "-m", "stitch_ros.ros.launching.entry_points", name]
            self._commands[name] = [*executable, *ros_arguments, "--params-file", str(path)]

    def __enter__(self) -> Self:
        for name in self._commands:
            self.start_node(name)
        return self

    def __exit__(self, *_: object) -> None:
        for child in self.children.values():
            child.terminate()
        try:
            for child in self.children.values():
                child.wait(SHUTDOWN_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            pass
        finally:
            for child in self.children.values():
                child.kill()
                child.wait()

    def start_node(self, name: str) -> None:
        """Start the process of the node `name`, and store it in `children`."""
        log_format = {"RCUTILS_CONSOLE_OUTPUT_FORMAT": "  {name}: {message}"}
        prctl = ctypes.CDLL(None).prctl
        self.children[name] = subprocess.Popen(
            self._commands[name],
            env={**log_format, **os.environ, **build_node_environment(loopback=True, node_name=name)},
            stdin=subprocess.DEVNULL,
            start_new_session=True,  # Only the supervisor receives Ctrl-C, so each node gets exactly one signal.
            preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGTERM),
        )

    def wait_for_exit(self) -> int:
        """Restart nodes that exit until the RestartPolicy refuses, and return the exit code for the command."""
        restart_policy = RestartPolicy()
        while True:
            time.sleep(POLL_PERIOD_S)
            for name, child in self.children.items():
                if (exit_code := child.poll()) is None:
                    continue
                if not restart_policy.should_restart(name, exit_code):
                    return exit_code if exit_code >= 0 else 1
                print(f"{name} exited with code {exit_code}: restarting it", file=sys.stderr)
                time.sleep(RESTART_DELAY_S)
                self.start_node(name)


class _QuotingDumper(yaml.SafeDumper):
    """Quotes every string, since rcl parses more plain scalars as numbers or booleans than PyYAML does."""

    def represent_str(self, data: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", data, style='"')


_QuotingDumper.add_representer(str, _QuotingDumper.represent_str)
