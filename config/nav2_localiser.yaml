# Nav2 with stitch_ros in place of AMCL and the map server. In a copy of your Nav2 parameter file, replace the
# global_costmap section by this one, and set robot_radius. Then start only Nav2's navigation servers:
#
#   ros2 launch stitch_ros robot.launch.py tf_broadcast:=true global_frame_id:=map
#   ros2 launch nav2_bringup navigation_launch.py params_file:=YOUR_COPY.yaml
global_costmap:
  global_costmap:
    ros__parameters:
      global_frame: map
      robot_base_frame: base_link
      robot_radius: 0.22
      # With a saved map, map to odom is published only once the robot is localised. Nav2's default is 60 s.
      initial_transform_timeout: 3600.0
      update_frequency: 1.0
      publish_frequency: 1.0
      # There is no static layer, so the costmap moves with the robot. A goal must be within half its width.
      rolling_window: true
      width: 40
      height: 40
      resolution: 0.05
      track_unknown_space: false
      plugins: [obstacle_layer, inflation_layer]
      obstacle_layer:
        plugin: nav2_costmap_2d::ObstacleLayer
        observation_sources: scan
        scan:
          topic: /scan
          data_type: LaserScan
          marking: true
          clearing: true
          max_obstacle_height: 2.0
          obstacle_max_range: 5.0
          raytrace_max_range: 6.0
      inflation_layer:
        plugin: nav2_costmap_2d::InflationLayer
        cost_scaling_factor: 3.0
        inflation_radius: 0.7
