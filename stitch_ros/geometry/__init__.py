"""Planar poses, viewpoints, the latent representation, the camera model and occupancy grids."""
