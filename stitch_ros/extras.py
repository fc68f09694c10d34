"""The package's optional dependencies, as declared in setup.py."""

from importlib.util import find_spec
from typing import Literal

from stitch_ros.errors import InputError

type Extra = Literal["rclpy", "sim", "sam", "tags", "colmap"]

# The purpose of each extra, and the modules that it provides.
_EXTRAS: dict[Extra, tuple[str, tuple[str, ...]]] = {
    "rclpy": ("running without a sourced ROS 2", ("rclpy",)),
    "sim": ("simulating or training from a mesh", ("mujoco", "trimesh")),
    "sam": ("training from a bag without masks", ("transformers",)),
    "tags": ("the AprilTag baseline", ("pupil_apriltags",)),
    "colmap": ("the COLMAP baseline", ("pycolmap",)),
}


def has_extra(extra: Extra) -> bool:
    """Return whether the modules of `extra` are installed, without importing them."""
    return all(find_spec(module) for module in _EXTRAS[extra][1])


def require_extra(extra: Extra) -> None:
    """Raise an InputError that names `extra` if one of its modules is not installed."""
    if not has_extra(extra):
        purpose, modules = _EXTRAS[extra]
        raise InputError(
            f"{purpose} requires the extra [{extra}] ({', '.join(modules)}): "
            f"run pip install '.[{extra}]' in a clone of stitch_ros"
        )
