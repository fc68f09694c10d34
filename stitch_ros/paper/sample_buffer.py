"""The samples that the paper's agent collects in a scene, and the matrices fitted to them (F.3.1 and F.3.2)."""

from collections import defaultdict, deque
from collections.abc import Mapping
from itertools import combinations

import numpy as np
from pydantic import Field

from stitch_ros.config import Settings
from stitch_ros.geometry.representation import compute_action
from stitch_ros.geometry.se2 import SE2, SE2Array
from stitch_ros.paper.fitting import fit_P, fit_R


class SampleBufferConfig(Settings):
    """Thresholds of `SampleBuffer`."""

    sample_spacing: float = Field(0.08, ge=0, description="Metres plus radians between samples")
    buffer_size: int = Field(2000, ge=1, description="Samples retained for each object and each pair of objects")
    max_fit_sample_count: int = Field(400, ge=1, description="Samples used in one fit")
    min_fit_sample_count: int = Field(25, ge=3, description="Samples needed for a fit")
    min_position_sigma_m: float = Field(
        0.2, ge=0, description="Their camera positions' sigma needed in every direction"
    )
    refit_growth_factor: float = Field(1.6, ge=1, description="A fit is repeated when its samples grow by this factor")
    max_transition_length: int = Field(
        60, ge=2, description="Samples that an action may span; a long action is large relative to the encoder's noise"
    )


class SampleBuffer:
    """Stores latents by object index, and fits R for each pair of objects and P for one reference object."""

    def __init__(self, config: SampleBufferConfig) -> None:
        self._config = config
        self.pairs: dict[tuple[int, int], tuple[np.ndarray, float]] = {}  # R^kl and its error, by (k, l).
        self.reference_index: int | None = None  # The object whose P is fitted.
        self.P = np.eye(5)
        # By one or two object indices: rows of the dead-reckoned camera pose (3) and each object's latent (5).
        self._rows: dict[tuple[int, ...], deque[np.ndarray]] = defaultdict(lambda: deque(maxlen=config.buffer_size))
        self._fitted_counts: dict[tuple[int, ...], int] = defaultdict(int)
        self._previous_pose: SE2 | None = None

    def add_sample(self, pose: SE2, latents: Mapping[int, np.ndarray]) -> None:
        """Store `latents` (5,) by object index, observed at the dead-reckoned camera `pose`, if it has moved enough."""
        previous_pose = self._previous_pose
        if previous_pose is not None and (previous_pose.inverse() @ pose).travel_distance < self._config.sample_spacing:
            return
        self._previous_pose = pose
        for indices in (*combinations(sorted(latents), 1), *combinations(sorted(latents), 2)):
            self._rows[indices].append(np.concatenate([tuple(pose), *(latents[index] for index in indices)]))

    def get_samples(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the camera poses (N, 3) and latents (N, 5) of object `index`."""
        rows = np.array(self._rows[index,])
        return rows[:, :3], rows[:, 3:]

    def fit_next_matrix(self, use_all_samples: bool = False) -> bool:
        """Fit one matrix whose samples have grown enough, or at all if `use_all_samples`. Return whether one had."""
        config = self._config
        growth_factor = 1.0 if use_all_samples else config.refit_growth_factor
        for indices, buffer in self._rows.items():
            if len(buffer) < max(config.min_fit_sample_count, growth_factor * self._fitted_counts[indices] + 1):
                continue
            rows = np.array(buffer)
            # Views from one position, or along one line, leave a general matrix undetermined.
            if np.linalg.eigvalsh(np.cov(rows[:, :2].T))[0] < config.min_position_sigma_m**2:
                continue
            rng = np.random.default_rng(0)
            selection = rng.permutation(len(rows))[: config.max_fit_sample_count]
            if len(indices) == 2:
                self.pairs[indices[0], indices[1]] = fit_R(rows[selection, 3:8], rows[selection, 8:])
            elif self.reference_index in (None, indices[0]):
                lengths = rng.integers(1, config.max_transition_length, len(selection))
                start, end = rows[selection], rows[(selection + lengths) % len(rows)]
                actions = compute_action(SE2Array(*start[:, :3].T), SE2Array(*end[:, :3].T))
                self.reference_index, self.P = indices[0], fit_P(start[:, 3:], actions, end[:, 3:])[0]
            else:
                continue
            self._fitted_counts[indices] = len(rows)
            return True
        return False
