# Included after each project() command, when an interface package is built against the rclpy wheels.
find_package(ament_cmake REQUIRED)
find_package(rosidl_default_generators REQUIRED)
find_package(action_msgs REQUIRED)
find_package(sensor_msgs REQUIRED)

# The wheels' Python targets name include directories of the machine that built them, which CMake rejects.
get_directory_property(python_targets IMPORTED_TARGETS)
list(FILTER python_targets INCLUDE REGEX "__rosidl_generator_py$")
set_target_properties(${python_targets} PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "")
