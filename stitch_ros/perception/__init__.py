"""Inference: from an image and an optional mask to one sighting per object. Only `networks` imports torch."""
