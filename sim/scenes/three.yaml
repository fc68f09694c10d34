# The three-object scene of Stitching Manifolds, figure 8. The robot starts at 0, 0, facing +x.
bounds: [-1.0, -2.5, 4.0, 2.5]
objects:
  - {object: chair, x: 1.7, y: 0.6, yaw_deg: 200}
  - {object: watering_can, x: 1.5, y: -0.7, yaw_deg: 70}
  - {object: toy_truck, x: 2.7, y: -0.1, yaw_deg: -40}
