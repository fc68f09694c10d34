"""The keypoints of one image, as the encoder passes them to the stitcher."""

from dataclasses import dataclass

import numpy as np

MIN_TEXTURED_KEYPOINT_COUNT = 20
DESCRIPTOR_SIZE = 72
DESCRIPTOR_NORM = 512.0  # The length of a descriptor stored as uint8.


@dataclass(frozen=True, eq=False)
class Keypoints:
    """Corners and their descriptors, one row each."""

    coordinates: np.ndarray  # (N, 2): x / z and y / z in the optical frame, by the intrinsics that the camera reports.
    sigmas: np.ndarray  # (N,): the standard deviation of each coordinate.
    descriptors: np.ndarray  # (N, DESCRIPTOR_SIZE), uint8.
    brightness: float = 0.5  # The mean of the image, from 0 to 1, which tells darkness from a lack of texture.
    is_on_objects: bool = False  # They include objects, which may move, because the background has no texture.

    def __len__(self) -> int:
        return len(self.coordinates)

    def get_background(self) -> "Keypoints":
        """Return these keypoints, or none at all if they include objects."""
        if not self.is_on_objects:
            return self
        return Keypoints(self.coordinates[:0], self.sigmas[:0], self.descriptors[:0], self.brightness)


def normalise_descriptors(descriptors: np.ndarray) -> np.ndarray:
    """Return uint8 `descriptors` as float32 unit vectors, whose dot products are similarities."""
    return np.multiply(descriptors, 1 / DESCRIPTOR_NORM, dtype=np.float32)


def get_cell_ids(coordinates: np.ndarray, cell_size: float | np.ndarray = 0.1) -> np.ndarray:
    """Return an identifier of the image cell, of side `cell_size`, of each of the normalised `coordinates` (N, 2)."""
    return np.floor(coordinates / cell_size).astype(int) @ [1, 1024]


def count_occupied_cells(coordinates: np.ndarray, cell_size: float | np.ndarray = 0.1) -> int:
    """Return how many image cells of side `cell_size` contain one of the normalised `coordinates` (N, 2)."""
    return len(set(get_cell_ids(coordinates, cell_size).tolist()))
