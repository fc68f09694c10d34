"""The ROS 2 interface: nodes, message conversions, launching and client tools."""
