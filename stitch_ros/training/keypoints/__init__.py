"""Training of keypoint object models from posed images. Nothing here imports torch."""
