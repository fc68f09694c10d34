"""Localisation and mapping: from sightings and odometry to a pose, a map and the stitching matrices R and P."""
