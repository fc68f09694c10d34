"""`stitch doctor`: checks of the installation, followed by those of the ROS graph."""

from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from stitch_ros.errors import InputError
from stitch_ros.ros.launching.supervisor import require_ros
from stitch_ros.ros.parameter_checks import check_parameter_file
from stitch_ros.ros.tools.check_result import CheckLevel, CheckResult, run_check


def run_checks(params_file: Path | None, namespace: str | None) -> Iterator[CheckResult]:
    """Yield the result of each check of the system in `namespace`, which is discovered if it is None.

    `params_file` supplies the parameters of the nodes that are not running.
    """
    if namespace is not None:
        check_parameter_file(params_file, namespace)
    yield run_check("OpenGL", _check_opengl, CheckLevel.NOTE)
    yield (ros_result := run_check("ROS", _check_ros))
    if ros_result.level is CheckLevel.OK:
        yield run_check("TF", _check_tf, CheckLevel.NOTE)
        yield run_check("interfaces", _check_interfaces, CheckLevel.NOTE)
        from stitch_ros.ros.tools.graph_checks import run_graph_checks  # It imports rclpy.

        yield from run_graph_checks(params_file, namespace)


def _check_opengl() -> str:
    try:
        from stitch_ros.simulation.opengl import create_gl_context  # Raises InputError if MuJoCo cannot be loaded.

        create_gl_context(16, 16).free()
    except InputError as error:
        raise InputError(f"a robot does not need it, but the simulator does: {error}") from None
    return "MuJoCo renders headless"


def _check_ros() -> str:
    require_ros()
    return "rclpy is installed"


def _check_tf() -> str:
    if not find_spec("tf2_msgs"):
        raise InputError(
            "tf2_msgs is missing, so only parameters can give the camera mount: install g++, then ./run setup"
        )
    return "tf2_msgs is installed"


def _check_interfaces() -> str:
    from stitch_ros.ros.tools.connection import INTERFACES_ADVICE, NavigateToImage  # It imports rclpy.

    if NavigateToImage is None:
        raise InputError(f"the action and named places are disabled: {INTERFACES_ADVICE}")
    return "stitch_interfaces is installed"
