"""Atomic writes and path expansion."""

import os
import signal
import subprocess
import sys

import pytest

from stitch_ros.errors import InputError
from stitch_ros.io.files import check_writable, expand_user_path, write_atomically


def test_write_creates_directories_and_preserves_permissions(tmp_path):
    path = tmp_path / "a b" / "c" / ("[é]" * 60)
    write_atomically(path, b"old")
    path.chmod(0o640)
    write_atomically(path, b"new")
    assert (path.read_bytes(), path.stat().st_mode & 0o777, list(path.parent.iterdir())) == (b"new", 0o640, [path])


@pytest.mark.parametrize("target_exists", [True, False])
def test_write_follows_a_symbolic_link(tmp_path, target_exists):
    link, target = tmp_path / "link", tmp_path / "maps/target"
    link.symlink_to("maps/target")
    if target_exists:
        write_atomically(target, b"old")
    write_atomically(link, b"new")
    assert link.is_symlink() and target.read_bytes() == b"new"


@pytest.mark.parametrize("operation", [check_writable, lambda path: write_atomically(path, b"new")])
@pytest.mark.parametrize(
    "name, cause",
    [
        ("read_only", "read-only"),
        ("link", "read-only"),
        ("read_only/child", "Not a directory"),
        ("directory", "not a regular file"),
        ("fifo", "not a regular file"),
        ("loop", "symbolic links"),
    ],
)
def test_an_unwritable_path_is_refused_and_unchanged(tmp_path, operation, name, cause):
    (tmp_path / "read_only").write_bytes(b"old")
    (tmp_path / "read_only").chmod(0o444)
    (tmp_path / "link").symlink_to("read_only")
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "directory").mkdir()
    os.mkfifo(tmp_path / "fifo")
    with pytest.raises(InputError, match=cause):
        operation(tmp_path / name)
    assert (tmp_path / "read_only").read_bytes() == b"old" and len(list(tmp_path.iterdir())) == 5


def test_check_writable_creates_and_modifies_nothing(tmp_path):
    (tmp_path / "result").write_bytes(b"old")
    check_writable(tmp_path / "result")
    check_writable(tmp_path / "new/directory/result")
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("result", b"old")]


@pytest.mark.parametrize("fatal_call", ["fsync", "replace"])
def test_a_killed_writer_keeps_the_old_file_and_partial_files_do_not_accumulate(tmp_path, fatal_call):
    path = tmp_path / "map"
    path.write_bytes(b"old")
    code = (
        "import os, pathlib, signal, sys; from stitch_ros.io.files import write_atomically;"
        f"os.{fatal_call} = lambda *_: signal.raise_signal(signal.SIGKILL);"
        "write_atomically(pathlib.Path(sys.argv[1]), b'new')"
    )
    for _ in range(3):
        assert subprocess.run([sys.executable, "-c", code, path]).returncode == -signal.SIGKILL
        assert path.read_bytes() == b"old" and len(list(tmp_path.iterdir())) <= 2
    write_atomically(path, b"new")
    assert list(tmp_path.iterdir()) == [path]


def test_a_running_writers_partial_file_is_kept(tmp_path):
    partial_path = tmp_path / f".map.{os.getppid()}.partial"
    partial_path.touch()
    write_atomically(tmp_path / "map", b"new")
    assert partial_path.exists()


def test_tilde_expansion(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "~draft.yaml").touch()
    assert expand_user_path("~/map") == tmp_path / "map"
    assert expand_user_path("~draft.yaml").is_file()
    with pytest.raises(InputError, match="no user 'typo'"):
        expand_user_path("~typo/room.yaml")
