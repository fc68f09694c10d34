import pytest
import torch
from torch.nn.functional import normalize

from stitch_ros.benchmarks.papers.patterns import VotingClassifier, compute_equivariance_error, train_classifier
from stitch_ros.voting.objects import Objects


def test_both_layers_are_equivariant_on_symmetric_input():
    assert compute_equivariance_error(0) < 1e-12


def test_classifier_ignores_padding_and_quaternion_signs_and_has_correct_gradients():
    torch.manual_seed(0)
    signature, position, quaternion, scalars = (torch.randn(2, 5, size, dtype=torch.float64) for size in (4, 3, 4, 2))
    scale, presence = (0.3 * scalars[..., 0]).exp(), scalars[..., 1].sigmoid()
    objects = Objects(signature, position, normalize(quaternion, dim=2), scale, presence)
    model = VotingClassifier(4, 3, width=6).double()
    expected = model(Objects(*(field[:, :3] for field in objects)))
    padded = objects._replace(presence=objects.presence * (torch.arange(5) < 3))
    signs = torch.tensor([1, -1, 1, -1, 1])[:, None]
    torch.testing.assert_close(model(padded._replace(quaternion_wxyz=signs * padded.quaternion_wxyz)), expected)
    assert torch.autograd.gradcheck(lambda value: model(objects._replace(position=value)), position.requires_grad_())


@pytest.mark.parametrize(
    "name, is_flattened, min_pct, max_pct",
    [("voting", False, 100, 100), ("voting", True, 70, 100), ("control", False, 0, 20), ("ResNet", True, 0, 30)],
)
def test_only_voting_generalises_to_novel_viewpoints(name, is_flattened, min_pct, max_pct):
    assert min_pct <= train_classifier(name, is_flattened, seed=0, step_count=30).novel_pct[-1] <= max_pct
