# Three of the same chair. A picture of one is placed by what stands beside it, or refused as ambiguous.
bounds: [-1.0, -2.6, 3.6, 2.6]
objects:
  - {object: chair, x: 1.9, y: -1.7, yaw_deg: 180}
  - {object: duck, x: 2.0, y: -0.8, yaw_deg: 130}
  - {object: chair, x: 1.9, y: 0.0, yaw_deg: 180}
  - {object: watering_can, x: 2.0, y: 0.8, yaw_deg: 70}
  - {object: chair, x: 1.9, y: 1.7, yaw_deg: 180}
