# A TurtleBot 3 Waffle Pi. Start its camera separately, with turtlebot3_bringup's camera.launch.py, and calibrate it.
# For a Burger, radius_m is 0.11 and max_speed_m_s is 0.22. Its URDF has no camera, so also set camera_height_m.
/**:
  ros__parameters:
    base_frame_id: base_footprint
    image_topic: camera/image_raw/compressed
    camera_frame_id: camera_rgb_optical_frame  # camera_ros stamps the frame `camera`, which is not in the URDF.
    radius_m: 0.22
    max_speed_m_s: 0.26
    max_turn_rad_s: 1.0
    max_accel_m_s2: 1.0
    max_turn_accel_rad_s2: 3.2
    navigation.docking:  # The base truncates commands to multiples of 0.01.
      min_speed_m_s: 0.011
      min_turn_rad_s: 0.011
