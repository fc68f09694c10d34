cmake_minimum_required(VERSION 3.21)
project(nav2_msgs)
rosidl_generate_interfaces(${PROJECT_NAME} action/NavigateToPose.action action/Spin.action DEPENDENCIES geometry_msgs)
ament_package()
