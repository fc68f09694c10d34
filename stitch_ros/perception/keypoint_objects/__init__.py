"""Keypoint object models: 3D keypoints that vote for a pose, and image patches that refine and validate it."""
