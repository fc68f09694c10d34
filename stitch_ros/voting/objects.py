"""Batches of objects with 3D poses. Quaternions are ordered (w, x, y, z); q and -q denote the same rotation."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor


class Objects(NamedTuple):
    """A batch of object lists. The shape of every field starts with (batch, objects)."""

    signature: Tensor  # (..., features): the pose-invariant feature vector.
    position: Tensor  # (..., 3)
    quaternion_wxyz: Tensor  # (..., 4), of unit norm.
    scale: Tensor
    presence: Tensor  # In [0, 1]; padding entries have 0.

    def apply_similarity(self, translation: Tensor, rotation_wxyz: Tensor, scale: Tensor) -> Objects:
        """Apply one similarity transform to each list; this is T in the paper's propositions.

        `translation` is (batch, 3), `rotation_wxyz` is (batch, 4) and `scale` is (batch,).
        """
        rotated = rotate_vector(rotation_wxyz[:, None], self.position)
        return self._replace(
            position=translation[:, None] + scale[:, None, None] * rotated,
            quaternion_wxyz=multiply_quaternions(rotation_wxyz[:, None], self.quaternion_wxyz),
            scale=scale[:, None] * self.scale,
        )


def multiply_quaternions(a: Tensor, b: Tensor) -> Tensor:
    """Return the Hamilton product of `a` and `b`, both (..., 4)."""
    a, b = torch.broadcast_tensors(a, b)
    (a_w, a_v), (b_w, b_v) = a.split([1, 3], -1), b.split([1, 3], -1)
    real = a_w * b_w - (a_v * b_v).sum(-1, keepdim=True)
    return torch.cat([real, a_w * b_v + b_w * a_v + torch.linalg.cross(a_v, b_v)], -1)


def rotate_vector(quaternion: Tensor, vector: Tensor) -> Tensor:
    """Return `vector` (..., 3) rotated by the unit `quaternion` (..., 4)."""
    axis, vector = torch.broadcast_tensors(quaternion[..., 1:], vector)
    doubled_cross = 2 * torch.linalg.cross(axis, vector)
    return vector + quaternion[..., :1] * doubled_cross + torch.linalg.cross(axis, doubled_cross)


def quaternion_from_euler(angles: Tensor) -> Tensor:
    """Return the quaternion of `angles` (..., 3): roll, pitch and yaw in radians about the fixed x, y and z axes."""
    half_angles = angles[..., None] / 2
    axes = torch.eye(3, dtype=angles.dtype, device=angles.device)
    roll, pitch, yaw = torch.cat([half_angles.cos(), half_angles.sin() * axes], -1).unbind(-2)
    return multiply_quaternions(yaw, multiply_quaternions(pitch, roll))
