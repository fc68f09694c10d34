"""Decoding and buffering of sensor messages. They come from rclpy or from a bag, so this package imports no ROS."""
