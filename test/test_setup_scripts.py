"""./run and tools/find_python.sh, with fake interpreters and installers, so that nothing is downloaded."""

import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SYSTEM_TOOLS = [
    "bash",
    "cat",
    "chmod",
    "cp",
    "dirname",
    "flock",
    "mkdir",
    "realpath",
    "rm",
    "sha256sum",
    "tail",
    "uname",
]
# Answers the version probe, creates environments from copies of itself, and records pip's arguments.
FAKE_PYTHON = """#!/usr/bin/env bash
case "$1 $2" in
    "-I -c") [[ $4 == VERSION ]] && echo "$0" ;;
    "-m venv") mkdir -p "$3/bin" && cp "$0" "$3/bin/python" && cp "$0" "$3/bin/stitch" ;;
    "-m pip") [[ $* != *--find-links* && $4 != uv ]] && echo "${@: -1}" >>"$HOME/installed" ;;
esac
"""

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the rclpy wheels are for x86-64")


def write_script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def write_python(path, version):
    return write_script(path, FAKE_PYTHON.replace("VERSION", version))


@pytest.fixture
def home(tmp_path):
    """A home directory with a clone in `my project`, and with Python 3.15 as the only interpreter in `bin`."""
    write_python(tmp_path / "bin/python3", "3.15")
    for name in SYSTEM_TOOLS:
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    for name in ("tools", "stitch_interfaces"):
        shutil.copytree(ROOT / name, tmp_path / "my project" / name)
    write_script(
        tmp_path / "my project/tools/interfaces/install.sh", '#!/usr/bin/env bash\necho "$1" >>"$HOME/generated"'
    )
    for name in ("run", "setup.py", ".python-version"):
        shutil.copy(ROOT / name, tmp_path / "my project")
    return tmp_path


def run_script(home, name, *arguments):
    environment = {"HOME": str(home), "PATH": str(home / "bin"), "STITCH_TORCH_INDEX_URL": f"file://{home}/index"}
    command = [home / "my project" / name, *arguments]
    return subprocess.run(command, env=environment, cwd=home, capture_output=True, text=True)


def list_installed_extras(home, *arguments):
    (home / "installed").write_text("")
    result = run_script(home, "run", *arguments)
    assert result.returncode == 0, result.stderr
    return (home / "installed").read_text().replace(str(home / "my project"), "").split()


def test_the_newest_supported_interpreter_is_selected(home):
    python_312 = write_python(home / "bin/python3.12", "3.12")
    assert run_script(home, "tools/find_python.sh").stdout == f"{python_312}\n"
    python_314 = write_python(home / ".pyenv/versions/3.14.2/bin/python3", "3.14")
    assert run_script(home, "tools/find_python.sh").stdout == f"{python_314}\n"


def test_the_version_probe_accepts_this_interpreter(home):
    (home / "bin/python3").unlink()
    (home / "bin/python3").symlink_to(sys._base_executable)
    assert Path(run_script(home, "tools/find_python.sh").stdout.strip()).samefile(sys._base_executable)


@pytest.mark.parametrize("installer", ["uv", "micromamba"])
def test_a_missing_interpreter_is_downloaded(home, installer):
    source, target = write_python(home / "download", "3.14"), home / "my project/.python/new/bin/python3.14"
    script = f'#!/usr/bin/env bash\n[[ $2 != find ]] && mkdir -p "{target.parent}" && cp "{source}" "{target}"'
    write_script(home / "bin" / installer, script)
    assert run_script(home, "tools/find_python.sh").stdout == f"{target}\n"


def test_a_failed_download_names_what_to_install(home):
    result = run_script(home, "run", "demo")
    assert result.returncode == 1 and result.stderr.count("Install Python 3.12, 3.13 or 3.14") == 1
    assert not (home / "my project/.venv").exists()


def test_each_command_installs_only_its_extras_and_only_once(home):
    write_python(home / "bin/python3.14", "3.14")
    assert list_installed_extras(home, "setup", "robot") == ["[rclpy]"]
    assert list_installed_extras(home, "doctor") == list_installed_extras(home, "teach", "--bag", "drive") == []
    assert list_installed_extras(home, "demo") == ["[rclpy,sim]"]
    assert list_installed_extras(home, "teach", "duck") == list_installed_extras(home, "setup") == []
    assert list_installed_extras(home, "teach", "--bag", "drive", "--box", "1,2,3,4") == ["[rclpy,sam]"]
    assert list_installed_extras(home, "test") == ["[rclpy,sim,tags,sam,colmap,test]"]


def test_a_stale_environment_is_rebuilt(home):
    write_python(home / "bin/python3.14", "3.14")
    venv = home / "my project/.venv"
    write_python(venv / "bin/python", "3.11")
    assert list_installed_extras(home, "demo") == ["[rclpy,sim]"] and "3.14" in (venv / "bin/python").read_text()
    (venv / "bin/python").unlink()
    assert list_installed_extras(home, "demo") == ["[rclpy,sim]"]
    (home / "my project/setup.py").write_text("# New dependencies.")
    assert list_installed_extras(home, "demo") == ["[rclpy,sim]"]


def test_interfaces_are_generated_again_only_after_a_definition_changes(home):
    write_python(home / "bin/python3.14", "3.14")
    for command in ("demo", "setup"):
        list_installed_extras(home, command)
    assert len((home / "generated").read_text().splitlines()) == 1
    (home / "my project/stitch_interfaces/msg/Place.msg").write_text("string name")
    list_installed_extras(home, "demo")
    assert len((home / "generated").read_text().splitlines()) == 2
