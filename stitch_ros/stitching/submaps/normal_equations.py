"""Normal equations over a chain of poses and a few shared parameters, solved as a banded system with a border."""

import numpy as np
from scipy.linalg import solveh_banded


class NormalEquations:
    """A sum of factors over `pose_column_count` columns of poses, followed by `shared_column_count` others.

    Time and memory grow with the largest difference between two pose columns of one factor.
    """

    def __init__(self, pose_column_count: int, shared_column_count: int) -> None:
        self._pose_count, self._shared_count = pose_column_count, shared_column_count
        self._gradient = np.zeros(pose_column_count + shared_column_count)
        self._entries: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []  # Of the lower triangle.

    def add_blocks(self, rows: np.ndarray, columns: np.ndarray, blocks: np.ndarray) -> None:
        """Add `blocks` (N, R, C) at `rows` (N, R) and `columns` (N, C). Together, they must be symmetric."""
        rows, columns, blocks = np.broadcast_arrays(rows[:, :, None], columns[:, None], blocks)
        is_lower = rows >= columns
        self._entries.append((rows[is_lower], columns[is_lower], blocks[is_lower]))

    def add_gradients(self, columns: np.ndarray, gradients: np.ndarray) -> None:
        """Add `gradients` to the right-hand side at `columns`, which have the same shape."""
        np.add.at(self._gradient, columns, gradients)

    def add_factors(self, columns: np.ndarray, jacobians: np.ndarray, residuals: np.ndarray) -> None:
        """Add the whitened `residuals` (N, R), with their `jacobians` (N, R, C) by `columns` (N, C)."""
        self.add_blocks(columns, columns, jacobians.mT @ jacobians)
        self.add_gradients(columns, np.vecmat(residuals, jacobians))

    def solve(self, is_shared_fixed: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return the step of every column, and the covariance of the shared ones, which is zero if they are fixed."""
        count, size = self._pose_count, len(self._gradient)
        rows, columns, values = map(np.concatenate, zip(*self._entries, strict=True))
        in_band = rows < count
        diagonals = rows[in_band] - columns[in_band]
        width = diagonals.max() + 1
        band = np.bincount(columns[in_band] * width + diagonals, values[in_band], count * width).reshape(count, -1).T
        if is_shared_fixed:
            step = solveh_banded(band, self._gradient[:count], True, lower=True, check_finite=False)
            return np.pad(step, (0, self._shared_count)), np.zeros((self._shared_count,) * 2)
        border_indices = (rows[~in_band] - count) * size + columns[~in_band]
        border = np.bincount(border_indices, values[~in_band], self._shared_count * size).reshape(-1, size)
        coupling, corner = border[:, :count], border[:, count:] + np.tril(border[:, count:], -1).T
        right_sides = np.column_stack([self._gradient[:count], coupling.T])
        solutions = solveh_banded(band, right_sides, True, lower=True, check_finite=False)
        covariance = np.linalg.inv(corner - coupling @ solutions[:, 1:])
        shared_step = covariance @ (self._gradient[count:] - coupling @ solutions[:, 0])
        step = np.concatenate([solutions[:, 0] - solutions[:, 1:] @ shared_step, shared_step])
        return step, (covariance + covariance.T) / 2
