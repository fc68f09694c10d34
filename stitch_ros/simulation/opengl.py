"""MuJoCo, configured for headless rendering. Import `mujoco` from this module, never directly."""

import os
from contextlib import suppress

from stitch_ros.errors import InputError
from stitch_ros.extras import require_extra

require_extra("sim")

# Both are read when the libraries load. On small images Mesa's worker threads cost more time than they save.
os.environ.setdefault("MUJOCO_GL", "egl")
os.environ.setdefault("LP_NUM_THREADS", "0")

# Mesa loads its LLVM with global symbols. If triton, which torch.optim imports on first use, loads afterwards, its own
# LLVM binds to those symbols and the process segfaults. CPU builds of torch do not install triton.
with suppress(ImportError):
    import triton  # noqa: F401

_OPENGL_ADVICE = (
    "Headless OpenGL is missing. On Debian or Ubuntu: sudo apt install libegl1 libegl-mesa0 libgl1-mesa-dri"
)

try:
    import mujoco
except (ImportError, AttributeError, OSError, RuntimeError) as error:
    raise InputError(f"cannot load MuJoCo ({error}). {_OPENGL_ADVICE}") from error


def create_gl_context(width: int, height: int) -> "mujoco.GLContext":
    """Create an OpenGL context for images of up to `width` x `height` pixels, and make it current."""
    try:
        context = mujoco.GLContext(width, height)
        context.make_current()
    except Exception as error:  # Each backend raises its own exception types.
        raise InputError(f"{_OPENGL_ADVICE} ({error})") from error
    return context


__all__ = ["create_gl_context", "mujoco"]
