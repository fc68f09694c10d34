"""The voting and binding layers. Both are equivariant to translation, rotation and scaling of their input."""

from itertools import product

import torch
from torch import nn
from torch.nn.functional import normalize

from stitch_ros.voting.objects import Objects, multiply_quaternions, quaternion_from_euler, rotate_vector

VOTE_COUNT = 27
_DIRECTIONS = [(0, 0, 0), *(step for step in product((-1, 0, 1), repeat=3) if any(step))]


class Vote(nn.Module):
    """Predicts 27 objects from each input object: the first at its centre, and 26 on a sphere around it (equation 1).

    `features_in` and `features_out` are the signature lengths. The sphere's radius is `radius` times the scale.
    """

    def __init__(self, features_in: int, features_out: int, radius: float = 1.0) -> None:
        super().__init__()
        self.radius = radius
        self.predict = nn.Linear(features_in, VOTE_COUNT * (features_out + 5))

    def forward(self, objects: Objects) -> Objects:
        """Return the votes of `objects`, with fields of shape (batch, objects * 27, ...)."""
        predicted = self.predict(objects.signature).unflatten(-1, (VOTE_COUNT, -1))
        angles, log_scale, presence = predicted[..., :3], predicted[..., 3], predicted[..., 4]
        directions = normalize(predicted.new_tensor(_DIRECTIONS), dim=1)
        orientation, scale = objects.quaternion_wxyz[:, :, None], objects.scale[..., None]
        votes = Objects(
            predicted[..., 5:],
            objects.position[:, :, None] + self.radius * scale[..., None] * rotate_vector(orientation, directions),
            multiply_quaternions(orientation, quaternion_from_euler(angles)),
            scale * (0.5 * log_scale.tanh()).exp(),
            objects.presence[..., None] * presence.sigmoid(),
        )
        return Objects(*(field.flatten(1, 2) for field in votes))


class Bind(nn.Module):
    """Averages, for each centre vote, the votes that are close to it in position and orientation.

    `sigma` is the width of the Gaussian position kernel, relative to the votes' scales. Pooling on a grid, top-k
    selection and averaging quaternions without aligning their signs would each break equivariance, so none is used.
    """

    def __init__(self, sigma: float = 0.5) -> None:
        super().__init__()
        self.sigma = sigma

    def forward(self, votes: Objects) -> Objects:
        """Return one object for each input object of the `Vote` layer whose output is `votes`."""
        centres = Objects(*(field[:, ::VOTE_COUNT] for field in votes))
        distances_sq = (centres.position[:, :, None] - votes.position[:, None]).square().sum(-1)
        kernel_widths = 2 * self.sigma**2 * centres.scale[..., None] * votes.scale[:, None]
        alignment = centres.quaternion_wxyz @ votes.quaternion_wxyz.mT
        agreement = torch.exp(alignment.square() - 1 - distances_sq / kernel_widths)
        weights = votes.presence[:, None] * agreement
        # The small second term keeps the pose defined where every presence is 0.
        normalised_weights = normalize(weights + 1e-9 * agreement, p=1, dim=2)
        return Objects(
            weights @ votes.signature,
            normalised_weights @ votes.position,
            normalize((normalised_weights * alignment) @ votes.quaternion_wxyz, dim=2),
            (normalised_weights * votes.scale.log()[:, None]).sum(2).exp(),
            centres.presence.sign() * weights.sum(2).tanh(),
        )
