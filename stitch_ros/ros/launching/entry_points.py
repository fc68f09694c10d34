"""The nodes' executables. `python -m stitch_ros.ros.launching.entry_points NODE [ROS_ARGUMENTS]` also runs a node."""

import signal
import sys
from functools import partial
from importlib import import_module

from stitch_ros.errors import exit_on_input_error


def import_and_run_node(node_name: str) -> None:
    """Run the node `node_name`. Neither SIGINT nor a missing library prints a traceback during its slow import."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # SciPy imports numpy.testing, which imports pytest if it is installed, as it is with ROS: 0.2 s and 10 MB.
    sys.modules["pytest"] = None  # type: ignore[assignment]
    with exit_on_input_error():
        import_module(f"stitch_ros.ros.nodes.{node_name}").main()


run_simulator = partial(import_and_run_node, "simulator")
run_encoder = partial(import_and_run_node, "encoder")
run_stitcher = partial(import_and_run_node, "stitcher")
run_planner = partial(import_and_run_node, "planner")
run_base_watchdog = partial(import_and_run_node, "base_watchdog")

if __name__ == "__main__":
    import_and_run_node(sys.argv.pop(1))
