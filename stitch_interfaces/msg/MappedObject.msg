# The name of the object's model, and the id that distinguishes objects of the same name.
string name
int32 id
geometry_msgs/Pose pose
# Whether the user has declared that the object never moves.
bool fixed
