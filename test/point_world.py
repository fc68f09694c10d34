"""A synthetic room of points with descriptors, which tests the submaps without rendering."""

import numpy as np

from stitch_ros.geometry.camera import Camera, Mount
from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.keypoints import DESCRIPTOR_NORM, DESCRIPTOR_SIZE, Keypoints
from stitch_ros.pipeline import SlamPipeline
from stitch_ros.stitching.stitcher import Stitcher

CAMERA = Camera.from_fov(640, 480)
SIGMA = 0.4 / CAMERA.K[0, 0]
FRAME_PERIOD_S = 0.5


class PointWorld:
    """Points on the walls and the floor of a room 10 m square, with the origin at its centre."""

    def __init__(self, seed, point_count=900):
        rng = np.random.default_rng(seed)
        self.positions = np.column_stack([rng.uniform(-5, 5, (point_count, 2)), rng.uniform(0, 2.5, point_count)])
        surfaces = rng.integers(3, size=point_count)
        for axis in (0, 1):
            self.positions[surfaces == axis, axis] = 5 * np.sign(self.positions[surfaces == axis, axis])
        self.positions[surfaces == 2, 2] = 0
        descriptors = rng.exponential(size=(point_count, DESCRIPTOR_SIZE))
        descriptors *= DESCRIPTOR_NORM / np.linalg.norm(descriptors, axis=1, keepdims=True)
        self.descriptors = descriptors.clip(0, 255).astype(np.uint8)

    def make_symmetric(self):
        """Make the room look the same after half a turn."""
        half = len(self.positions) // 2
        self.positions[half:] = self.positions[:half] * [-1, -1, 1]
        self.descriptors[half:] = self.descriptors[:half]

    def observe(self, T_world_base, rng, focal_scale=1.0, pitch=0.0):
        mount = Mount.from_pitch(CAMERA.mount.height_m, pitch, SE2())
        rays = np.column_stack([T_world_base.inverse().apply(self.positions[:, :2]), self.positions[:, 2] - 0.3])
        rays = rays @ mount.R_camera_optical
        coordinates = focal_scale * rays[:, :2] / np.maximum(rays[:, 2:], 1e-6)
        rows = np.flatnonzero((np.abs(coordinates) < [0.76, 0.57]).all(axis=1))
        noisy = coordinates[rows] + rng.normal(0, SIGMA, (len(rows), 2))
        return Keypoints(noisy, np.full(len(rows), 1.25 * SIGMA), self.descriptors[rows])


class Robot:
    """Drives through `world` with drifting odometry, and gives each frame to `stitcher`."""

    def __init__(self, world, pose, scene_map=None, seed=0, **camera_errors):
        self.world, self.pose, self.stitcher = world, pose, Stitcher()
        self._rng, self._camera_errors = np.random.default_rng(seed), camera_errors
        self.odometry, self.time_s = SE2(3.0, -1.0, 0.5), 0.0
        if scene_map:
            self.stitcher.set_map(scene_map)

    def drive(self, step, count, keypoints=None):
        """Make `count` steps, and return the estimates. `keypoints` replaces what the camera sees."""
        estimates = []
        for _ in range(count):
            self.pose, self.time_s = self.pose @ step, self.time_s + FRAME_PERIOD_S
            error = self._rng.normal(0, 0.01 * step.travel_distance**0.5, 3) + np.array([0, 0, 0.01 * step.x])
            self.odometry = self.odometry @ SE2(*(np.array(step) + error))
            observed = (
                self.world.observe(self.pose, self._rng, **self._camera_errors) if keypoints is None else keypoints
            )
            estimates.append(self.process_frame(observed))
        return estimates

    def process_frame(self, keypoints):
        return self.stitcher.update(self.time_s, self.odometry, [], CAMERA, False, keypoints)

    def drive_square(self):
        for _ in range(4):
            self.drive(SE2(0.2), 15)
            self.drive(SE2(yaw=np.pi / 14), 7)


class PipelineRobot(Robot):
    """Runs the whole frame pipeline, around the localiser that `create_localiser` makes of the stitcher."""

    def __init__(self, *arguments, create_localiser=lambda stitcher: stitcher, **options):
        super().__init__(*arguments, **options)
        self.pipeline = SlamPipeline(create_localiser(self.stitcher))

    def process_frame(self, keypoints):
        self.pipeline.odometry.add_pose(time_ns := round(self.time_s * 1e9), self.odometry)
        return self.pipeline.process_frame(time_ns, [], CAMERA, False, keypoints).estimate
