"""Keypoints of an image: detection and description. Nothing here is trained."""
