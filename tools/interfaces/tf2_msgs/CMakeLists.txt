cmake_minimum_required(VERSION 3.21)
project(tf2_msgs)
rosidl_generate_interfaces(${PROJECT_NAME} msg/TFMessage.msg DEPENDENCIES geometry_msgs)
ament_package()
