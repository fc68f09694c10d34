"""Where map points appear in an image, and how uncertain that is."""

from typing import NamedTuple

import numpy as np

from stitch_ros.stitching.submaps.projection import POSE_SIZE, Lens, project_points

OUTSIDE_COORDINATE, MIN_VARIANCE = 1e4, 1e-9


class Prediction(NamedTuple):
    """Where N points appear. The points are along the last axis, which is the fastest layout for NumPy.

    A *spread* is the entries uu, uv and vv of a covariance in the image.
    """

    coordinates: np.ndarray  # (2, N)
    by_pose: np.ndarray  # (5, 2, N)
    by_range: np.ndarray  # (2, N): by the inverse range.
    range_cross_covariances: np.ndarray  # (2, N): of the inverse range and the coordinates.
    point_spreads: np.ndarray  # (3, N): from the points' own covariances.

    def take(self, indices: np.ndarray) -> "Prediction":
        """Return the points at `indices`."""
        return Prediction(*(values.take(indices, axis=-1) for values in self))

    def compute_spreads(self, pose_covariance: np.ndarray) -> np.ndarray:
        """Return the spreads (3, N) if the pose has `pose_covariance` (5, 5)."""
        products = pose_covariance.astype(np.float32) @ self.by_pose.reshape(POSE_SIZE, -1)
        return self.point_spreads + multiply_to_spreads(products.reshape(self.by_pose.shape), self.by_pose)


def predict_points(points: np.ndarray, pose: np.ndarray, lens: Lens) -> Prediction:
    """Project the POINT rows `points` into `pose` (5,), in single precision."""
    means, origins = points["mean"].astype(np.float32), (points["origin"] - [*pose[:2], 0]).astype(np.float32)
    projection = project_points(means, origins, np.array([[0, 0, *pose[2:]]], np.float32), 0, lens)
    by_point, covariances = projection.by_point.T, points["covariance"].T.astype(np.float32, order="C")
    cross_covariances = np.einsum("ikn,kan->ian", covariances, by_point)
    return Prediction(
        np.where(projection.is_in_front, projection.coordinates.T, OUTSIDE_COORDINATE),
        projection.by_pose.T[:POSE_SIZE],
        by_point[2],
        cross_covariances[2],
        multiply_to_spreads(cross_covariances, by_point),
    )


def multiply_to_spreads(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the spreads (3, N) that are the symmetric products of `left` and `right`, both (M, 2, N)."""
    return np.einsum("man,mbn->abn", left, right).reshape(4, -1)[[0, 1, 3]]


def whiten_values(values: np.ndarray, spreads: np.ndarray) -> np.ndarray:
    """Multiply `values` (M, 2, N) by the inverse Cholesky factors of `spreads` (3, N)."""
    (uu, uv, vv), whitened = spreads, np.empty(values.shape)
    slopes = uv / uu
    whitened[:, 0] = values[:, 0] / np.sqrt(uu)
    whitened[:, 1] = (values[:, 1] - slopes * values[:, 0]) / np.sqrt(np.maximum(vv - slopes * uv, MIN_VARIANCE))
    return whitened
