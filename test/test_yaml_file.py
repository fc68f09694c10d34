"""The YAML reader's scalar types, error messages and limits."""

import os
import resource
import subprocess
import sys

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from stitch_ros.errors import InputError
from stitch_ros.io.yaml_file import read_yaml


def build_alias_bomb(first_value, template, level_count):
    """Return YAML in which each level refers to the previous one nine times."""
    levels = (
        f"a{level}: &a{level} {template % ', '.join([f'*a{level - 1}'] * 9)}" for level in range(1, level_count + 1)
    )
    return "\n".join([f"a0: &a0 {first_value}", *levels])


OVERSIZED_DOCUMENTS = {
    "bytes": ("#" * 1_000_001, "larger than 1,000,000 bytes"),
    "flow_depth": ("[" * 500_000, "nested deeper than 20"),
    "block_depth": ("- " * 400_000, "nested deeper than 20"),
    "depth_21": ("[" * 21 + "]" * 21, "nested deeper than 20"),
    "alias_depth": ("- &a0 []\n" + "".join(f"- &a{n + 1} [*a{n}]\n" for n in range(99)), "nested deeper than 20"),
    "node_count": ("[" + "1," * 400_000 + "]", "more than 50,000 keys and values"),
    "alias_bomb": (build_alias_bomb("x", "[%s]", 15), "more than 50,000 keys and values"),
    "merge_bomb": (build_alias_bomb("{x: 1}", "{<<: [%s]}", 9), "more than 50,000 keys and values"),
    "string_bomb": (build_alias_bomb("x" * 500_000, "[%s]", 4), "larger than 1,000,000 bytes"),
    "recursive_alias": ("&a [*a]", "undefined or recursive"),
}


@pytest.mark.parametrize(
    "text, expected",
    [
        ("045", 45),
        ("0x68", 104),
        ("1e-3", 0.001),
        ("-.5", -0.5),
        ("off", False),
        ("12:30", "12:30"),
        ("2024-13-45", "2024-13-45"),
        ("'1'", "1"),
        ("", None),
    ],
)
def test_scalar_types(tmp_path, text, expected):
    (tmp_path / "file.yaml").write_text(f"key: {text}\n")
    value = read_yaml(tmp_path / "file.yaml")["key"]
    assert (value, type(value)) == (expected, type(expected))


@given(
    st.recursive(
        st.booleans() | st.integers(-(10**17), 10**17) | st.floats(allow_nan=False) | st.text("ab é:#'\n-"),
        lambda children: st.lists(children) | st.dictionaries(st.text("abc/*"), children),
        max_leaves=10,
    ),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_documents_round_trip(tmp_path_factory, document, encoding):
    path = tmp_path_factory.getbasetemp() / "file.yaml"
    path.write_text(yaml.safe_dump(document, allow_unicode=True), encoding, newline="\r\n")
    assert read_yaml(path) == document


def test_aliases_and_merge_keys_within_the_limits_are_expanded(tmp_path):
    (tmp_path / "file.yaml").write_text(
        "a: &a {x: 1, y: 1}\nb: [&b {<<: *a, y: 2}]\nc: {<<: *b}\nd: " + "[" * 19 + "]" * 19
    )
    assert read_yaml(tmp_path / "file.yaml")["c"] == {"x": 1, "y": 2}


@pytest.mark.parametrize(
    "data, cause",
    [
        (b"a: 1\nb: 2\na: 3", "line 3, column 1: 'a' is given twice"),
        (b"a:\n\tb: 1", "line 2.*indent with spaces"),
        ("a:\N{NO-BREAK SPACE}1\nb: 2".encode(), "non-breaking spaces"),
        (b"```yaml\na: 1\n```", "Markdown code fence"),
        (b"a: [", "not valid YAML"),
        (b"a: !!bool maybe", "not valid YAML"),
        (b"a: !!python/name:os.getcwd", "not valid YAML"),
        ("a: Küche".encode("cp1252"), "not UTF-8"),
    ],
)
def test_invalid_yaml_is_refused_with_its_cause(tmp_path, data, cause):
    (tmp_path / "file.yaml").write_bytes(data)
    with pytest.raises(InputError, match=cause):
        read_yaml(tmp_path / "file.yaml")


def test_a_fifo_is_refused_without_blocking(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    with pytest.raises(InputError, match="not a regular file"):
        read_yaml(tmp_path / "fifo")


def test_oversized_documents_are_refused_within_memory_and_cpu_limits(tmp_path):
    def limit_resources():
        resource.setrlimit(resource.RLIMIT_AS, (300 * 2**20,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (20,) * 2)

    for name, (text, _) in OVERSIZED_DOCUMENTS.items():
        (tmp_path / name).write_text(text)
    code = """
import pathlib, sys
from stitch_ros.io.yaml_file import InputError, read_yaml
for path in sys.argv[1:]:
    try:
        read_yaml(pathlib.Path(path))
    except InputError as error:
        print(error)
"""
    command = [sys.executable, "-c", code, *(tmp_path / name for name in OVERSIZED_DOCUMENTS)]
    result = subprocess.run(command, capture_output=True, text=True, preexec_fn=limit_resources, check=True)
    for line, (_, cause) in zip(result.stdout.splitlines(), OVERSIZED_DOCUMENTS.values(), strict=True):
        assert cause in line
