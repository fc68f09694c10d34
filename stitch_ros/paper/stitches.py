"""The paper's R and P, which are general matrices, behind the interface of `Stitches`."""

from dataclasses import dataclass
from typing import override

import numpy as np

from stitch_ros.paper.fitting import solve_action
from stitch_ros.stitching.mapping.landmarks import Landmark
from stitch_ros.stitching.stitches import Stitches


@dataclass(frozen=True)
class PaperStitches(Stitches):
    """Expresses every landmark through one reference object."""

    R_to_reference: dict[int, np.ndarray]  # By landmark key.
    P_reference: np.ndarray
    z_reference: np.ndarray  # At the current frame.

    @override
    def R(self, k: Landmark, l: Landmark) -> np.ndarray:
        return np.linalg.solve(self.R_to_reference[k.key], self.R_to_reference[l.key])

    @override
    def P(self, k: Landmark) -> np.ndarray:
        """Return P^k (5, 5) of landmark `k`, from the reference object's P and R (section 2.2.5)."""
        return self.P_reference @ self.R_to_reference[k.key]

    @override
    def predict(self, k: Landmark) -> np.ndarray:
        return np.linalg.solve(self.R_to_reference[k.key], self.z_reference)

    @override
    def action(self, k: Landmark, z_start: np.ndarray, l: Landmark, z_goal: np.ndarray) -> np.ndarray:
        P = self.P(k)
        return solve_action(P, z_start, self.R(l, k) @ np.linalg.inv(P), z_goal)
