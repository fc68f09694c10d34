"""Training sequences that are rendered of the only object of a simulated world, with exact masks."""

from collections.abc import Iterator
from itertools import islice

import cv2
import numpy as np

from stitch_ros.geometry.se2 import SE2, wrap_angle
from stitch_ros.geometry.viewpoint import Viewpoint
from stitch_ros.interfaces.robot_model import OdometryNoise, RobotModel, Velocity
from stitch_ros.simulation.config import OdometryDrift
from stitch_ros.simulation.odometer import NO_DRIFT, Odometer
from stitch_ros.simulation.viewing import compute_viewing_range, sample_viewpoint
from stitch_ros.simulation.world import Lighting, World
from stitch_ros.training.sequence import TrainingSequence, TrainingView

RANGE_MARGIN_FACTOR = 1.1  # Training extends beyond both ends of the viewing range.
RATE_HZ = 15.0
LIGHTING_PERIOD_S = 2.0
FULL_RETREAT_PROBABILITY = 0.6  # Otherwise the robot reverses only to the middle of the viewing range.
BORDER_MARGIN_RAD = 0.03
BEARING_GAIN_PER_S = 3


def render_random_views(world: World, view_count: int, rng: np.random.Generator) -> TrainingSequence:
    """Return `view_count` views of `world` from random poses, each under random lighting.

    The poses are the simulator's ground truth, up to one constant random transform.
    """
    min_range_m, max_range_m = compute_viewing_range(world.sizes_m[0], world.camera)
    range_m = min_range_m / RANGE_MARGIN_FACTOR, max_range_m * RANGE_MARGIN_FACTOR

    def iterate_views() -> Iterator[TrainingView]:
        T_odom_world = Odometer(NO_DRIFT, rng).T_odom_base
        for _ in range(view_count):
            T_world_camera = world.poses[0] @ sample_viewpoint(rng, range_m, world.radii_m[0], world.camera).to_pose()
            yield TrainingView(
                *_render_object(world, T_world_camera, Lighting.sample_random(rng)), T_odom_world @ T_world_camera
            )

    return TrainingSequence(world.camera, iterate_views(), view_count)


def render_trajectory(
    world: World, duration_s: float, rng: np.random.Generator, arc_rad: float = np.inf
) -> TrainingSequence:
    """Return `duration_s` seconds of `generate_zigzag_trajectory(world, rng, arc_rad)`, with drifting odometry."""
    view_count = int(duration_s * RATE_HZ)

    def iterate_views() -> Iterator[TrainingView]:
        odometer, previous_pose = Odometer(OdometryDrift(), rng), None
        for index, pose in enumerate(islice(generate_zigzag_trajectory(world, rng, arc_rad), view_count)):
            if index % int(LIGHTING_PERIOD_S * RATE_HZ) == 0:
                lighting = Lighting.sample_random(rng)
            motion = SE2() if previous_pose is None else previous_pose.inverse() @ pose
            yield TrainingView(*_render_object(world, world.poses[0] @ pose, lighting), odometer.advance(motion))
            previous_pose = pose

    return TrainingSequence(world.camera, iterate_views(), view_count, OdometryNoise())


def _render_object(world: World, T_world_camera: SE2, lighting: Lighting) -> tuple[np.ndarray, np.ndarray]:
    """Return the RGB image and the mask of the only object of `world`, in one rendering pass.

    Crops contain the background only where a mask is perturbed, so a uniform floor and sky are sufficient.
    """
    world.set_lighting(lighting)
    cutout = world.render_cutout(T_world_camera)
    height, width = cutout.shape[:2]
    floor_gain = min(lighting.ambient + lighting.key * np.sin(lighting.elevation), 1)
    image = np.empty((height, width, 3), np.uint8)
    image[: height // 2] = np.tile(np.uint8(255 * np.array(lighting.sky_rgb)), (width, 1))
    image[height // 2 :] = np.tile(np.uint8(255 * floor_gain * np.array(lighting.floor_rgb)), (width, 1))
    mask = (cutout[..., 3] > 0).view(np.uint8)
    return cv2.copyTo(cv2.cvtColor(cutout, cv2.COLOR_RGBA2RGB), mask, image), mask


def generate_zigzag_trajectory(world: World, rng: np.random.Generator, arc_rad: float = np.inf) -> Iterator[SE2]:
    """Yield T_object_camera at RATE_HZ for a differential drive that orbits the object of `world`.

    The robot alternately approaches and reverses, with the object near opposite image borders, so that both legs
    advance the azimuth. The orbit changes direction at the ends of an arc of `arc_rad`, centred on azimuth 0.
    """
    min_range_m, max_range_m = compute_viewing_range(world.sizes_m[0], world.camera)
    robot, velocity = RobotModel(drive="differential"), Velocity()
    pose = Viewpoint(np.log(max_range_m), 0.0, 0.0).to_pose()
    drive_sign, orbit_sign, reversal_range_m = 1, 1, min_range_m
    while True:
        yield pose
        viewpoint = Viewpoint.from_pose(pose)
        if drive_sign * (viewpoint.range_m - reversal_range_m) < 0:
            drive_sign = -drive_sign
            is_full_retreat = rng.random() < FULL_RETREAT_PROBABILITY
            if drive_sign > 0:
                reversal_range_m = min_range_m / RANGE_MARGIN_FACTOR * rng.uniform(1.05, 1.15)
            elif is_full_retreat:
                reversal_range_m = max_range_m * RANGE_MARGIN_FACTOR
            else:
                reversal_range_m = (min_range_m + max_range_m) / 2
        if orbit_sign * viewpoint.azimuth > arc_rad / 2:
            orbit_sign = -orbit_sign
        angular_radius = np.arcsin(min(world.radii_m[0] / viewpoint.range_m, 1))
        target_bearing = orbit_sign * drive_sign * (world.camera.half_fov - angular_radius - BORDER_MARGIN_RAD)
        speed = drive_sign * robot.max_speed_m_s
        feedforward_rate = speed * np.sin(viewpoint.bearing) / viewpoint.range_m
        yaw_rate = feedforward_rate + BEARING_GAIN_PER_S * wrap_angle(viewpoint.bearing - target_bearing)
        velocity = robot.clamp_velocity(velocity, Velocity(speed, 0.0, yaw_rate), 1 / RATE_HZ)
        pose = pose @ velocity.integrate(1 / RATE_HZ)
