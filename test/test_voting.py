"""Property tests of the voting and binding layers."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from torch.nn.functional import normalize

from stitch_ros.voting.layers import VOTE_COUNT, Bind, Vote
from stitch_ros.voting.objects import Objects, quaternion_from_euler, rotate_vector

seeds, object_counts = st.integers(0, 2**31), st.integers(1, 6)


def sample_normal(*shape):
    return torch.randn(*shape, dtype=torch.float64)


def sample_objects_and_transform(seed, object_count):
    torch.manual_seed(seed)
    shape = 2, object_count
    quaternions, scales = normalize(sample_normal(*shape, 4), dim=2), (0.3 * sample_normal(*shape)).exp()
    signatures, positions = sample_normal(*shape, 4), sample_normal(*shape, 3)
    objects = Objects(signatures, positions, quaternions, scales, presence=sample_normal(*shape).sigmoid())
    return objects, (5 * sample_normal(2, 3), normalize(sample_normal(2, 4), dim=1), sample_normal(2).exp())


def assert_equivariant(layer, objects, transform):
    expected = layer(objects).apply_similarity(*transform)
    torch.testing.assert_close(layer(objects.apply_similarity(*transform)), expected, atol=1e-11, rtol=0)


@given(seeds, object_counts)
def test_proposition_1_voting_is_equivariant(seed, object_count):
    assert_equivariant(Vote(4, 3).double(), *sample_objects_and_transform(seed, object_count))


@given(seeds, object_counts)
def test_proposition_2_binding_is_equivariant(seed, object_count):
    assert_equivariant(Bind(), *sample_objects_and_transform(seed, object_count * VOTE_COUNT))


@given(seeds)
def test_quaternion_rotation_matches_scipy(seed):
    torch.manual_seed(seed)
    angles, vector = 3 * sample_normal(3), sample_normal(3)
    expected = Rotation.from_euler("xyz", angles).apply(vector)
    assert rotate_vector(quaternion_from_euler(angles), vector).numpy() == pytest.approx(expected)
