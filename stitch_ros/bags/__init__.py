"""Reading and writing of ROS bags without ROS, and offline mapping."""
