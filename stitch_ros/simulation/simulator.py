"""A scene with a robot, advanced one frame at a time."""

from collections import deque
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from stitch_ros.errors import InputError
from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.laser_scan import LaserScan
from stitch_ros.interfaces.robot_model import Velocity
from stitch_ros.simulation.camera_model import ImageSensor, apply_calibration_errors, create_camera
from stitch_ros.simulation.config import SimulatorConfig
from stitch_ros.simulation.floor_plan import FloorPlan
from stitch_ros.simulation.image_effects import ImageEffects
from stitch_ros.simulation.laser_scanner import measure_scan
from stitch_ros.simulation.mobile_base import MobileBase
from stitch_ros.simulation.odometer import Odometer
from stitch_ros.simulation.pedestrians import Pedestrian
from stitch_ros.simulation.posters import Poster
from stitch_ros.simulation.scene import Scene
from stitch_ros.simulation.textures import RoomTextures
from stitch_ros.simulation.world import Lighting, World, shuffle_labels

START_TIME_S = 1.0  # ROS interprets a time of zero as a missing clock.
START_MARGIN_M = 0.15  # A sampled start pose is connected to the rest of a building by passages this much too wide.
MAX_CONTINUOUS_STEP = 1.0  # In metres plus radians. A larger `carry` is a teleport, without blur or delay.
BUILDING_LIGHTING = Lighting(azimuth=0.4, elevation=0.7, ambient=0.42, key=0.48, fill=0.25)


class CameraFrame(NamedTuple):
    """An RGB image, and a mask with a distinct nonzero value per object, or None."""

    image: np.ndarray
    mask: np.ndarray | None


class Simulator:
    """Simulates the robot of `config` in `scene`, with `posters` on its surfaces. Use it as a context manager.

    Attributes:
        camera: The nominal calibration. `world.camera` is the true one.
        cart: The mobile base.
        T_world_start: The start pose, which is the identity unless the scene is a building.
    """

    def __init__(self, scene: Scene, config: SimulatorConfig, posters: Sequence[Poster] = ()) -> None:
        if scene.world:  # Consumers assume that a mask marks every obstacle, which does not hold in a building.
            config = config.model_copy(update={"masks": False})
        self.scene, self.config = scene, config
        self.camera = create_camera(config)
        self.frame_index = 0
        rngs = np.random.default_rng([config.seed, 3]).spawn(7)
        self._mask_rng, odometry_rng, room_rng, self._camera_rng, start_rng, furniture_rng, pedestrian_rng = rngs
        self._scan_rng = np.random.default_rng([config.seed, 4])
        changes, errors = config.scene_changes, config.calibration_errors

        lighting = self._sample_lighting(room_rng)
        self._sensor = ImageSensor(self.camera, room_rng) if config.realistic else None
        has_room = config.realistic and not scene.world
        self.world = World(
            scene.objects,
            apply_calibration_errors(self.camera, errors),
            config,
            RoomTextures.sample_random(scene.drivable_bounds, room_rng) if has_room else None,
            building=scene.world,
            furniture_rng=furniture_rng if changes.furniture_moved else None,
            pedestrian_count=changes.pedestrian_count,
            supersampling=config.camera_effects.supersampling,
            posters=posters,
        )
        self.world.set_lighting(lighting)
        self._effects = ImageEffects(self.world.camera, config.camera_effects, self._camera_rng)

        self.T_world_start = start = self._select_start_pose(start_rng)
        odometer = Odometer(config, odometry_rng, scale=1 / (1 + errors.wheel_radius_pct / 100))
        self.cart = MobileBase(self.world, config, odometer, start)
        self._recent_poses = deque([start], maxlen=int(errors.image_delay_s * config.rate_hz) + 2)
        self._pedestrians = [
            Pedestrian(self.floor_plan, start.position, pedestrian_rng) for _ in range(changes.pedestrian_count)
        ]
        self._advance_pedestrians(0.0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.world.__exit__()

    @property
    def time_s(self) -> float:
        """The simulated time, which is the stamp of the current image and odometry."""
        return START_TIME_S + self.frame_index / self.config.rate_hz

    @cached_property
    def floor_plan(self) -> FloorPlan:
        """The ground-truth free space in the world frame, with the objects at their poses on first access."""
        building = self.world.building
        plan = building.floor_plan if building else FloorPlan.from_bounds(self.scene.drivable_bounds)
        return plan.with_obstacles(self.world.compute_world_footprints())

    def step(self) -> None:
        """Advance one frame, with the base following its velocity command."""
        self.cart.advance(1 / self.config.rate_hz)
        self._finish_frame()

    def carry(self, T_world_base: SE2) -> None:
        """Advance one frame with the base moved to `T_world_base`, ignoring obstacles. The odometry drifts as usual."""
        step = self.cart.T_world_base.inverse() @ T_world_base
        self.cart.odometer.advance(step)
        self.cart.T_world_base = T_world_base
        if step.travel_distance > MAX_CONTINUOUS_STEP:
            self._recent_poses.clear()
        self._finish_frame()

    def picture(self, T_world_base: SE2 | None = None) -> CameraFrame:
        """Return the robot's current camera frame, or a still image with the base at `T_world_base`."""
        image, labels = self._capture_image(T_world_base, with_labels=self.config.masks)
        return CameraFrame(image, None if labels is None else shuffle_labels(labels, self._mask_rng))

    def measure_scan(self) -> LaserScan:
        """Return the laser scan at the current frame."""
        return measure_scan(self.world, self.cart.T_world_base, self.config.scan_height_m, self._scan_rng)

    def render_with_labels(self, T_world_base: SE2) -> tuple[np.ndarray, np.ndarray]:
        """Return a still image with the base at `T_world_base`, and its ground-truth labels, for evaluation only."""
        image, labels = self._capture_image(T_world_base, with_labels=True)
        assert labels is not None
        return image, labels

    def _capture_image(self, still_pose: SE2 | None, with_labels: bool) -> tuple[np.ndarray, np.ndarray | None]:
        pose, velocity = self._compute_exposure_state() if still_pose is None else (still_pose, None)
        T_world_camera = pose @ self.camera.mount.T_base_camera
        roll, pitch = self._camera_rng.normal(0, np.radians(self.config.camera_effects.vibration_deg), 2)
        labels = None
        if with_labels:
            image, labels = self.world.render(T_world_camera, (roll, pitch))
        else:
            image = self.world.render_image(T_world_camera, (roll, pitch))
        if self._sensor:
            image = self._sensor.expose_image(image, self.time_s)
        if velocity is None:
            return self._effects.process_still_image(image), labels
        return self._effects.process_video_frame(image, self.time_s, velocity), labels

    def _compute_exposure_state(self) -> tuple[SE2, Velocity]:
        """Return T_world_base and the base's velocity at the exposure, which is `image_delay_s` before the stamp."""
        rate_hz, poses = self.config.rate_hz, self._recent_poses
        whole_frame_count, fraction = divmod(self.config.calibration_errors.image_delay_s * rate_hz, 1)
        later_index = max(len(poses) - 1 - int(whole_frame_count), 0)
        later, earlier = poses[later_index], poses[max(later_index - 1, 0)]
        backward_step = np.array(later.inverse() @ earlier)
        is_delayed = whole_frame_count or fraction
        pose = later @ SE2(*fraction * backward_step) if is_delayed else self.cart.T_world_base
        return pose, Velocity(*-rate_hz * backward_step)

    def _finish_frame(self) -> None:
        self.frame_index += 1
        self._recent_poses.append(self.cart.T_world_base)
        self._advance_pedestrians(1 / self.config.rate_hz)

    def _advance_pedestrians(self, duration_s: float) -> None:
        for index, pedestrian in enumerate(self._pedestrians):
            pedestrian.advance(duration_s, self.cart.T_world_base.position)
            self.world.set_pedestrian_pose(index, pedestrian.pose, pedestrian.leg_angle)

    def _sample_lighting(self, rng: np.random.Generator) -> Lighting:
        if self.config.realistic:
            lighting = Lighting.sample_random(rng)
        else:  # A building's nominal light is fixed, so that its evening light differs from it for any two seeds.
            lighting = BUILDING_LIGHTING if self.scene.world else Lighting(rng.uniform(-np.pi, np.pi))
        return lighting.sample_evening(rng) if self.config.scene_changes.evening_light else lighting

    def _select_start_pose(self, rng: np.random.Generator) -> SE2:
        if self.scene.world and not self.scene.start:
            return self.floor_plan.sample_pose(self.config.radius_m + START_MARGIN_M, rng)
        start = self.scene.start.pose if self.scene.start else SE2()
        if (index := self.world.find_collision(start)) is not None:
            self.__exit__()
            name = self.world.obstacle_names[index]
            raise InputError(f"the scene has {name} where the robot starts, at {start.x:g}, {start.y:g}")
        return start
