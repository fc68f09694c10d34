"""People who walk through a scene and occlude the camera. They avoid the robot and are not obstacles."""

import cv2
import numpy as np

from stitch_ros.geometry.se2 import SE2
from stitch_ros.simulation.floor_plan import FloorPlan
from stitch_ros.simulation.materials import add_material
from stitch_ros.simulation.opengl import mujoco

SPEED_M_S = 1.0
RADIUS_M = 0.25
STRIDE_M = 1.3
LEG_SWING_RAD = 0.35
HIP_HEIGHT_M = 0.9
LOOKAHEAD_M = 0.6
MIN_ROBOT_DISTANCE_M = 0.7
HEADING_CANDIDATE_COUNT = 16


def add_pedestrian_body(spec: "mujoco.MjSpec", index: int) -> None:
    """Add the mocap body `pedestrian<index>` to `spec`, with hinge joints `pedestrian<index>_leg<0|1>`."""
    name, rng = f"pedestrian{index}", np.random.default_rng(index)
    pattern = rng.uniform(40, 160, 3) * rng.uniform(0.4, 1.5, (12, 12, 1))
    fabric = cv2.resize(pattern.astype(np.uint8), (96, 96), interpolation=cv2.INTER_NEAREST)
    material = add_material(spec, name, fabric, is_cube_map=True, specular=0)
    geom_type = mujoco.mjtGeom
    body = spec.worldbody.add_body(name=name, mocap=True)
    body.add_geom(type=geom_type.mjGEOM_ELLIPSOID, size=[0.14, 0.23, 0.4], pos=[0, 0, 1.17], material=material)
    body.add_geom(type=geom_type.mjGEOM_SPHERE, size=[0.11, 0, 0], pos=[0, 0, 1.65], rgba=[0.75, 0.55, 0.45, 1])
    for leg_index, y in enumerate((-0.1, 0.1)):
        leg = body.add_body(pos=[0, y, HIP_HEIGHT_M])
        leg.add_joint(name=f"{name}_leg{leg_index}", axis=[0, 1, 0])
        leg.add_geom(type=geom_type.mjGEOM_CAPSULE, size=[0.075, 0.38, 0], pos=[0, 0, -0.4], material=material)
        leg.add_geom(
            type=geom_type.mjGEOM_ELLIPSOID, size=[0.14, 0.06, 0.05], pos=[0.05, 0, -0.85], rgba=[0.1, 0.1, 0.1, 1]
        )


class Pedestrian:
    """Walks straight through the free space of `floor_plan`, and takes a random heading when that is blocked."""

    def __init__(self, floor_plan: FloorPlan, robot_position: np.ndarray, rng: np.random.Generator) -> None:
        self._floor_plan, self._rng = floor_plan, rng
        self._distance_m = 0.0
        candidates = [floor_plan.sample_pose(RADIUS_M, rng) for _ in range(2)]
        self.pose = max(candidates, key=lambda pose: float(np.linalg.norm(pose.position - robot_position)))

    @property
    def leg_angle(self) -> float:
        """The hip angle of the first leg in radians; the second leg has the opposite angle."""
        return float(LEG_SWING_RAD * np.sin(2 * np.pi * self._distance_m / STRIDE_M))

    def advance(self, duration_s: float, robot_position: np.ndarray) -> None:
        """Walk for `duration_s` without approaching `robot_position` (2,), or stand if every heading is blocked."""
        min_distance_m = min(MIN_ROBOT_DISTANCE_M, np.linalg.norm(self.pose.position - robot_position))
        offsets = np.linspace([0.05, 0], [LOOKAHEAD_M, 0], 12)
        for yaw in (self.pose.yaw, *self._rng.uniform(-np.pi, np.pi, HEADING_CANDIDATE_COUNT)):
            pose = SE2(self.pose.x, self.pose.y, yaw)
            points = pose.apply(offsets)
            is_free = self._floor_plan.get_clearance_m(points).min() > RADIUS_M
            if is_free and np.linalg.norm(points - robot_position, axis=1).min() >= min_distance_m:
                self.pose = pose @ SE2(SPEED_M_S * duration_s)
                self._distance_m += SPEED_M_S * duration_s
                return
