"""Mapping, localisation and image-goal navigation with one camera and wheel odometry."""

from stitch_ros.allocator import retain_freed_memory

retain_freed_memory()
