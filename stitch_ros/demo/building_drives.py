"""The standard drives through a building: a mapping drive, and revisits under changed conditions."""

from collections.abc import Iterator

import numpy as np

from stitch_ros.demo.routes import RouteDriver, plan_mapping_route, plan_revisit_route
from stitch_ros.errors import InputError
from stitch_ros.simulation.config import CalibrationErrors, CameraEffects, SceneChanges, SimulatorConfig
from stitch_ros.simulation.simulator import Simulator

STANDARD_CAMERA_EFFECTS = CameraEffects(
    supersampling=1.5, exposure_time_s=0.01, auto_exposure=True, noise_sigma=2.0, jpeg_quality=85, vibration_deg=0.05
)
STANDARD_CALIBRATION_ERRORS = CalibrationErrors(
    focal_length_pct=2.0, wheel_radius_pct=2.0, pitch_deg=1.5, height_m=0.02, image_delay_s=0.06
)
REVISIT_CHANGES = SceneChanges(evening_light=True, furniture_moved=True)


def create_building_config(seed: int, visit_index: int = 0, is_miscalibrated: bool = False) -> SimulatorConfig:
    """Return the standard configuration for buildings: a differential drive with a 640x480 camera at 10 Hz.

    `visit_index` 0 is the mapping drive of `seed`. Each larger index is a revisit with its own start pose, lighting
    and furniture poses. `is_miscalibrated` adds STANDARD_CALIBRATION_ERRORS.
    """
    return SimulatorConfig(
        seed=int(np.random.default_rng([seed, visit_index]).integers(2**31)) if visit_index else seed,
        drive="differential",
        rate_hz=10.0,
        image_width=640,
        image_height=480,
        masks=False,
        camera_effects=STANDARD_CAMERA_EFFECTS,
        calibration_errors=STANDARD_CALIBRATION_ERRORS if is_miscalibrated else CalibrationErrors(),
        scene_changes=REVISIT_CHANGES if visit_index else SceneChanges(),
    )


def create_route_driver(simulator: Simulator, is_revisit: bool = False) -> RouteDriver:
    """Return a driver for the mapping route, or a revisit route if `is_revisit`, from `simulator`'s current pose."""
    plan_route = plan_revisit_route if is_revisit else plan_mapping_route
    rng = np.random.default_rng([simulator.config.seed, 5, is_revisit])
    return RouteDriver(plan_route(simulator.floor_plan, simulator.cart.T_world_base, simulator.config.radius_m, rng))


def drive_route(simulator: Simulator, driver: RouteDriver) -> Iterator[float]:
    """Step `simulator` under `driver`'s commands, and yield the time of each frame, beginning with the current one.

    The caller renders the frames that it needs. Raise InputError on a collision.
    """
    base, initial_collision_count = simulator.cart, simulator.cart.collision_count
    yield simulator.time_s
    while command := driver.compute_command(base.T_world_base):
        base.set_command(command)
        simulator.step()
        if base.collision_count > initial_collision_count:
            raise InputError(f"the route is blocked at {base.T_world_base.x:.2f}, {base.T_world_base.y:.2f}")
        yield simulator.time_s
