# Nav2's docking server with a saved place instead of an AprilTag. In a copy of your Nav2 parameter file, merge these
# values into the docking_server section. Launch stitch_ros with dock_place:=NAME.
docking_server:
  ros__parameters:
    base_frame: base_link
    fixed_frame: odom
    dock_plugins: [stitch_place]
    stitch_place:
      plugin: opennav_docking::SimpleNonChargingDock
      use_external_detection_pose: true
      external_detection_timeout: 1.0
      # detected_dock_pose is the pose at which the base stops, so none of the default offsets for a tag applies.
      external_detection_translation_x: 0.0
      external_detection_translation_y: 0.0
      external_detection_rotation_roll: 0.0
      external_detection_rotation_pitch: 0.0
      external_detection_rotation_yaw: 0.0
      filter_coef: 0.1
      docking_threshold: 0.05
      staging_x_offset: -0.7
