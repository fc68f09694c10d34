# Overrides for the nodes' parameters: copy this file, and pass it as params_file:= or --params.
# docs/reference.md lists every parameter with its default. As in ROS, the last matching section takes precedence.
# Launch arguments take precedence over this file.

/**:
  ros__parameters:
    # drive: differential
    # radius_m: 0.22
    # base_frame_id: base_footprint

/**/stitcher:
  ros__parameters:
    # position_noise_m: 0.02

/**/planner:
  ros__parameters:
    # max_speed_m_s: 0.2
    # bounds: [-3.0, -3.0, 3.0, 3.0]
