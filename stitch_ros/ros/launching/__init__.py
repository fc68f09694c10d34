"""Starting and supervising the nodes, with or without `ros2 launch`."""
