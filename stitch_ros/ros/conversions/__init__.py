"""Conversions between core values and ROS messages."""
