string name
# The pose of the base.
geometry_msgs/Pose pose
