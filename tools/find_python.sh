#!/usr/bin/env bash
# Print the path of a Python 3.12 to 3.14 interpreter that can create virtual environments.
#
# An installed interpreter is preferred, newest first. Otherwise the version in .python-version is downloaded into
# .python/ in the project's root, with micromamba if it is installed, else with uv.
set -euo pipefail
shopt -s nullglob

root=$(dirname "$(dirname "$(realpath "${BASH_SOURCE[0]}")")")
default_version=$(<"$root/.python-version")
download_directory=$root/.python
cd / # In the project, .python-version would make pyenv's shims fail if pyenv lacks that version.

# If the interpreter $1 has version $2, print its path and exit. rclpy and GTSAM have no free-threaded wheels.
exit_if_usable() {
    "$1" -I -c '
import ensurepip, sys, venv
if "%d.%d" % sys.version_info[:2] != sys.argv[1] or "t" in sys.abiflags:
    sys.exit(1)
print(sys._base_executable)' "$2" 2>/dev/null || return 0
    exit 0
}

search_installed_interpreters() {
    local version python
    for version in "$default_version" 3.13 3.12; do
        while IFS= read -r python; do
            exit_if_usable "$python" "$version"
        done < <(
            type -aP "python$version" python3 || true
            printf '%s\n' "${PYENV_ROOT:-$HOME/.pyenv}/versions/$version"*/bin/python3
            printf '%s\n' "$download_directory"/*/bin/"python$version"
            uv python find --system --no-project "$version" 2>/dev/null || true
        )
    done
}

download_with_micromamba() {
    command -v micromamba &&
        micromamba create --yes --prefix "$download_directory/conda" --override-channels --channel conda-forge \
            "python=$default_version" 'python_abi=*=*_cp'"${default_version/./}"
}

download_with_uv() {
    local uv
    if ! uv=$(command -v uv); then
        uv=$download_directory/uv/bin/uv
        python3 -m venv "$download_directory/uv" && "$download_directory/uv/bin/python" -m pip install uv || return
    fi
    "$uv" python install --no-bin --install-dir "$download_directory" "$default_version"
}

search_installed_interpreters

echo "run: no Python 3.12 to 3.14 is installed; downloading Python $default_version into $download_directory" >&2
mkdir -p "$download_directory"
log_file=$download_directory/download.log
: >"$log_file"
for download in download_with_micromamba download_with_uv; do
    if "$download" >>"$log_file" 2>&1; then search_installed_interpreters; fi
done

echo "run: the download failed (see $log_file). Install Python 3.12, 3.13 or 3.14 with its venv module, for example" \
    "with 'sudo apt install python3-venv' on Ubuntu 24.04 or 26.04, or 'uv python install $default_version'" >&2
exit 1
