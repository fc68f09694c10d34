"""A simulated mobile base with velocity limits, a command timeout, collisions and odometry."""

import numpy as np

from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.robot_model import Velocity
from stitch_ros.simulation.config import SimulatorConfig
from stitch_ros.simulation.odometer import Odometer
from stitch_ros.simulation.world import World

COMMAND_TIMEOUT_S = 0.25
MIN_COLLISION_SPACING_M = 0.05  # Contacts closer together than this count as one collision.


class MobileBase:
    """A base with the limits of `robot` that starts at `T_world_base` in `world` and updates `odometer`."""

    def __init__(self, world: World, robot: SimulatorConfig, odometer: Odometer, T_world_base: SE2) -> None:
        self._world, self._robot = world, robot
        self.odometer, self.T_world_base = odometer, T_world_base
        self.velocity = Velocity()
        self.collision_count = 0
        self.collided_object_index: int | None = None  # Of the latest collision; it indexes `World.obstacle_names`.
        self._collision_pose = SE2()
        self._command = Velocity()
        self._command_age_s = self._reversed_m = 0.0

    def set_command(self, velocity: Velocity) -> None:
        """Track `velocity` for up to COMMAND_TIMEOUT_S. A command that is not finite stops the base."""
        self._command = velocity if np.isfinite(velocity).all() else Velocity()
        self._command_age_s = 0.0

    def advance(self, duration_s: float) -> None:
        """Move for `duration_s`. An obstacle stops the base, and sustained contact counts as one collision."""
        target_velocity = self._command if self._command_age_s < COMMAND_TIMEOUT_S else Velocity()
        self._command_age_s += duration_s
        self.velocity = self._robot.clamp_velocity(self.velocity, self._limit_command(target_velocity), duration_s)
        if not any(self.velocity):
            return
        step = self.velocity.integrate(duration_s)
        obstacle_index = self._world.find_collision(self.T_world_base @ step)
        if obstacle_index is None:
            self.T_world_base = self.T_world_base @ step
            self.odometer.advance(step)
            self._reversed_m = max(0.0, self._reversed_m - step.x)
            return
        self.velocity = Velocity()
        spacing_m = self._collision_pose.distance_to(self.T_world_base)
        if self.collided_object_index is None or spacing_m > MIN_COLLISION_SPACING_M:
            self.collision_count += 1
        self.collided_object_index, self._collision_pose = obstacle_index, self.T_world_base

    def _limit_command(self, command: Velocity) -> Velocity:
        limits, (x, y, yaw) = self._robot.base_limits, command
        if command.speed < limits.min_speed_m_s:
            x = y = 0.0
        if limits.max_reverse_m is not None and self._reversed_m >= limits.max_reverse_m:
            x = max(x, 0.0)
        return Velocity(x, y, yaw if abs(yaw) >= limits.min_turn_rad_s else 0.0)
