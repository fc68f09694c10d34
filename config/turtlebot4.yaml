# A TurtleBot 4, with the OAK-D's preview. With a namespace, launch with namespaced_tf:=true too.
# The driver reports 9/16 of the true focal length for its default 250x250 preview, and the stitcher corrects that.
/**:
  ros__parameters:
    image_topic: oakd/rgb/preview/image_raw
    radius_m: 0.18
    max_speed_m_s: 0.3
    max_turn_rad_s: 1.0
    max_accel_m_s2: 0.9
    max_turn_accel_rad_s2: 3.2
    navigation.docking.max_reverse_m: 0.15  # The Create 3 refuses to reverse further.
