"""A literal implementation of Stitching Manifolds, as a baseline behind the same encoder and localiser protocols."""
