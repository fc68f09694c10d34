"""Submaps: rigid groups of triangulated keypoints, which are landmarks that need no training."""
