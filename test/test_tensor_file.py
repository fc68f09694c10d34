"""The container format of models and maps."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pydantic import BaseModel

from stitch_ros.errors import InputError
from stitch_ros.io.tensor_file import MAX_HEADER_BYTES, TensorFormat


class Note(BaseModel):
    text: str


def capitalise_text(header, tensors):
    return {"text": header["text"].upper()}, tensors


def rename_tensor(header, tensors):
    return header, {"renamed": tensors["values"]}


VERSION_1 = TensorFormat("note", 1, 10**8)
VERSION_2 = TensorFormat("note", 2, 10**8, {1: capitalise_text})
VERSION_3 = TensorFormat("note", 3, 10**8, {1: capitalise_text, 2: rename_tensor})


def read_note(tensor_format, directory, data):
    (directory / "note").write_bytes(data)
    with tensor_format.open_file(directory / "note", Note) as (note, tensors):
        return note.text, tensors


@given(
    st.text(),
    arrays(st.sampled_from([np.float16, np.float64, np.int8]), st.tuples(st.integers(0, 4), st.integers(0, 4))),
)
def test_header_and_tensors_round_trip(tmp_path_factory, text, values):
    data = VERSION_1.encode(Note(text=text), {"values": values.T})
    loaded_text, tensors = read_note(VERSION_1, tmp_path_factory.getbasetemp(), data)
    assert loaded_text == text
    np.testing.assert_array_equal(tensors["values"], values.T, strict=True)


@pytest.mark.parametrize("writer, expected_text", [(VERSION_1, "OLD"), (VERSION_2, "old")])
def test_an_older_version_passes_through_each_later_migration(tmp_path, writer, expected_text):
    text, tensors = read_note(VERSION_3, tmp_path, writer.encode(Note(text="old"), {"values": np.arange(3)}))
    assert (text, tensors["renamed"].tolist()) == (expected_text, [0, 1, 2])


def test_a_version_cannot_be_raised_without_a_migration():
    with pytest.raises(ValueError, match="migration"):
        TensorFormat("note", 3, 10**8, {2: rename_tensor})


def test_a_newer_version_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"format version 2.*upgrade"):
        read_note(VERSION_1, tmp_path, VERSION_2.encode(Note(text=""), {}))


def test_size_limits_are_enforced(tmp_path):
    def reject_shapes(shapes):
        raise InputError(str(shapes))

    data = VERSION_1.encode(Note(text=""), {"values": np.zeros((2, 3))})
    with pytest.raises(InputError, match="is larger than"):
        read_note(TensorFormat("note", 1, len(data) - 1), tmp_path, data)
    with pytest.raises(InputError, match=r"'values': \(2, 3\)"):
        read_note(TensorFormat("note", 1, 10**8, check_shapes=reject_shapes), tmp_path, data)
    with pytest.raises(InputError, match="header larger than 20 MB"):
        read_note(VERSION_1, tmp_path, VERSION_1.encode(Note(text="x" * MAX_HEADER_BYTES), {}))
