"""Path resolution and atomic file writes."""

import os
import re
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, BinaryIO

from stitch_ros.errors import InputError

if TYPE_CHECKING:  # Launch files import this module in the system's Python, which may lack these libraries.
    import numpy as np
    from matplotlib.figure import Figure

GIF_COLOUR_COUNT = 128
GIF_FRAME_DURATION_MS = 120
FIGURE_DPI = 90


def get_share_path(relative_path: str) -> Path:
    """Return `relative_path` (such as `sim/models`) in the checkout, or in the installed `share/stitch_ros`."""
    parents = Path(__file__).resolve().parents
    for root in (parents[2], *(parent / "share" / "stitch_ros" for parent in parents)):
        if (root / "package.xml").is_file():
            return root / relative_path
    raise InputError(f"share/stitch_ros is not installed above {parents[1]}: reinstall the package")


def expand_user_path(path: str | os.PathLike[str]) -> Path:
    """Return `path` with a leading `~` or `~user` expanded. Raise InputError for an unknown user or a NUL character."""
    text = os.fspath(path)
    if "\0" in text:
        raise InputError(f"the path {text!r} contains a NUL character")
    try:
        return Path(text).expanduser()
    except RuntimeError:
        first_component = Path(text).parts[0]
        if os.path.lexists(first_component):  # A file name that starts with a tilde.
            return Path(text)
        raise InputError(f"cannot expand {text}: there is no user {first_component[1:]!r}") from None


def check_writable(path: Path) -> None:
    """Raise InputError if `write_atomically(path, ...)` would be refused. Nothing is created or modified."""
    with _report_write_errors(path):
        target = _resolve_target(path)
        TemporaryFile(dir=next(parent for parent in target.parents if parent.exists())).close()


def write_atomically(path: Path, data: bytes) -> None:
    """Write `data` to `path`, so that a kill or a power failure leaves either the old file or the complete new one.

    Missing directories are created, symbolic links are followed, and an existing file's permissions are preserved.
    Raise InputError if `path` is read-only, is not a regular file, or cannot be written.
    """
    with _report_write_errors(path):
        target = _resolve_target(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        prefix = f".{target.name[:50]}."
        _remove_stale_partial_files(target.parent, prefix)
        partial_path = target.with_name(f"{prefix}{threading.get_native_id()}.partial")
        directory_fd = os.open(target.parent, os.O_RDONLY | os.O_DIRECTORY)
        try:
            partial_path.unlink(missing_ok=True)
            _write_partial_file(directory_fd, partial_path.name, data)
            with suppress(FileNotFoundError, PermissionError):  # FAT has no permissions.
                partial_path.chmod(stat.S_IMODE(target.stat().st_mode))
            partial_path.replace(target)
            os.fsync(directory_fd)
        finally:
            os.close(directory_fd)
            partial_path.unlink(missing_ok=True)


def write_image(path: Path, *frames: "np.ndarray") -> None:
    """Write `frames`, each RGB (height, width, 3), as a GIF if `path` ends in .gif, else the first one as a PNG."""
    from PIL import Image

    buffer, images = BytesIO(), [Image.fromarray(frame) for frame in frames]
    if path.suffix == ".gif":
        first, *remaining = (image.quantize(GIF_COLOUR_COUNT, Image.Quantize.FASTOCTREE) for image in images)
        first.save(buffer, "GIF", save_all=True, append_images=remaining, duration=GIF_FRAME_DURATION_MS, loop=0)
    else:
        images[0].save(buffer, "PNG")
    write_atomically(path, buffer.getvalue())


def write_figure(path: Path, figure: "Figure") -> None:
    """Write the matplotlib `figure` to `path` as a PNG."""
    buffer = BytesIO()
    figure.savefig(buffer, format="png", dpi=FIGURE_DPI)
    write_atomically(path, buffer.getvalue())


@contextmanager
def _report_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error


def _resolve_target(path: Path) -> Path:
    """Return the file that `path` refers to, after checking that it may be replaced."""
    target = Path(os.path.realpath(path))
    with suppress(FileNotFoundError):
        mode = path.stat().st_mode
        if not stat.S_ISREG(mode):
            raise InputError(f"cannot write {path}: it is not a regular file")
        # A rename ignores the file's permissions, and so does os.access for root.
        if not (mode & 0o222 and os.access(path, os.W_OK)):
            raise InputError(f"cannot write {path}: it is read-only")
    return target


def _write_partial_file(directory_fd: int, name: str, data: bytes) -> None:
    """Write to an anonymous file and name it only when complete, so that a kill during the write leaves nothing."""
    try:
        with open(os.open(".", os.O_TMPFILE | os.O_WRONLY, 0o666, dir_fd=directory_fd), "wb") as file:
            _write_and_sync(file, data)
            os.link(f"/proc/self/fd/{file.fileno()}", name, dst_dir_fd=directory_fd)
    except OSError:  # NFS and FAT have no anonymous files.
        with open(os.open(name, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o666, dir_fd=directory_fd), "wb") as file:
            _write_and_sync(file, data)


def _write_and_sync(file: BinaryIO, data: bytes) -> None:
    file.write(data)
    file.flush()
    os.fsync(file.fileno())


def _remove_stale_partial_files(directory: Path, prefix: str) -> None:
    """Remove the partial files that start with `prefix` and whose writer no longer exists."""
    pattern = re.compile(rf"{re.escape(prefix)}(\d+)\.partial")
    for name in os.listdir(directory):
        if (match := pattern.fullmatch(name)) and not Path("/proc", match[1]).exists():
            with suppress(OSError):
                (directory / name).unlink()
