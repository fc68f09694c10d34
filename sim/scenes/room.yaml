# All twelve built-in objects, with ways round and between them.
bounds: [-2.5, -3.0, 5.2, 3.0]
objects:
  - {object: chair, x: 1.8, y: 0.3, yaw_deg: 200}
  - {object: watering_can, x: 2.9, y: 1.2, yaw_deg: 70}
  - {object: toy_truck, x: 1.7, y: 1.9, yaw_deg: -40}
  - {object: teapot, x: 3.1, y: -0.9, yaw_deg: 15}
  - {object: duck, x: 1.4, y: -1.6, yaw_deg: 130}
  - {object: desk_lamp, x: 4.4, y: 0.1, yaw_deg: -100}
  - {object: rocking_horse, x: 0.0, y: 2.2, yaw_deg: 45}
  - {object: toy_train, x: -1.5, y: 1.2, yaw_deg: 170}
  - {object: boot, x: -1.6, y: -0.6, yaw_deg: -65}
  - {object: mailbox, x: -0.3, y: -2.1, yaw_deg: 100}
  - {object: cactus, x: 4.2, y: 2.2, yaw_deg: -150}
  - {object: robot_toy, x: 4.3, y: -2.0, yaw_deg: -10}
