# Nine in a row, 1.2 m apart: Stitching Manifolds, appendix E.2.
bounds: [-2.0, -0.6, 11.6, 3.6]
objects:
  - {object: chair, x: 0.0, y: 1.5, yaw_deg: 200}
  - {object: watering_can, x: 1.2, y: 1.5, yaw_deg: 70}
  - {object: toy_truck, x: 2.4, y: 1.5, yaw_deg: -40}
  - {object: teapot, x: 3.6, y: 1.5, yaw_deg: 15}
  - {object: duck, x: 4.8, y: 1.5, yaw_deg: 130}
  - {object: desk_lamp, x: 6.0, y: 1.5, yaw_deg: -100}
  - {object: rocking_horse, x: 7.2, y: 1.5, yaw_deg: 45}
  - {object: toy_train, x: 8.4, y: 1.5, yaw_deg: 170}
  - {object: boot, x: 9.6, y: 1.5, yaw_deg: -65}
