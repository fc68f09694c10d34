"""Carries image points from frame to frame, for display between the frames that have keypoints."""

import cv2
import numpy as np

MAX_FLOW_ERROR = 20.0  # The mean absolute difference of a patch, in grey levels.


class PointFlow:
    """Follows `pixels` (N, 2) of the greyscale `image` by pyramidal Lucas-Kanade optical flow."""

    def __init__(self, image: np.ndarray, pixels: np.ndarray) -> None:
        self._image, self._pixels = image, pixels.astype(np.float32)

    def track_points(self, image: np.ndarray) -> np.ndarray:
        """Return the pixels (N, 2) of the points that can be followed into the next greyscale `image`."""
        if image.shape != self._image.shape or not len(self._pixels):
            return np.zeros((0, 2))
        pixels, is_found, errors = cv2.calcOpticalFlowPyrLK(
            self._image, image, self._pixels, self._pixels.copy(), winSize=(11, 11), maxLevel=4
        )
        self._image, self._pixels = image, pixels[(is_found.ravel() == 1) & (errors.ravel() < MAX_FLOW_ERROR)]
        return self._pixels
