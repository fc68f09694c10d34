"""Computes velocity commands from a pose estimate, an occupancy grid and a goal."""
