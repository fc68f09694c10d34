"""The simulator: the base, buildings, camera effects, calibration errors, routes and the demo's recorder."""

from itertools import pairwise

import cv2
import numpy as np
import pytest

from stitch_ros.demo.building_drives import create_building_config, create_route_driver, drive_route
from stitch_ros.demo.goal_sampling import sample_goal
from stitch_ros.demo.recorder import DemoRecorder
from stitch_ros.errors import InputError
from stitch_ros.geometry.se2 import SE2, wrap_angle
from stitch_ros.interfaces.robot_model import Velocity
from stitch_ros.simulation.config import SimulatorConfig
from stitch_ros.simulation.scene import Placement, Scene, load_scene
from stitch_ros.simulation.simulator import Simulator
from stitch_ros.visualisation.map_image import MAP_POINT_RGB, MapView, draw_map

MARKER_POSITION = np.array([2.5, 1.0, 0.8])
# A 6 x 4 m room on an unbounded floor, with a partition, a table top above the robot, a chair and a red marker.
ROOM_MJCF = """<mujoco><default><geom type="box"/></default><worldbody>
  <light pos="0 0 2"/><camera/><site/><geom type="plane" size="0 0 1"/>
  <geom pos="3.1 0 1" size=".1 2.2 1"/><geom pos="-3.1 0 1" size=".1 2.2 1"/>
  <geom pos="0 2.1 1" size="3.2 .1 1"/><geom pos="0 -2.1 1" size="3.2 .1 1"/>
  <geom pos="-1 -1.25 1" size=".05 .75 1"/><geom pos="-2 1 .7" size=".4 .4 .02"/>
  <geom type="sphere" pos="2.5 1 .8" size=".06" rgba="1 0 0 1"/>
  <body name="ChairA_01" pos="2 -1.2 .3"><freejoint/><geom type="cylinder" size=".2 .3"/></body>
  <body name="cabinet" pos="-2.6 -1.6 .3"><geom size=".3 .3 .3"/></body>
</worldbody></mujoco>"""


@pytest.fixture
def room(tmp_path):
    (tmp_path / "room.xml").write_text(ROOM_MJCF)
    (tmp_path / "scene.yaml").write_text("world: room.xml\nstart: {x: 0, y: 0}")
    return load_scene(str(tmp_path / "scene.yaml"))


def drive_base(simulator, velocity, frame_count):
    for _ in range(frame_count):
        simulator.cart.set_command(velocity)
        simulator.step()


def locate_marker(image):
    moments = cv2.moments(np.uint8(image[..., 0] > image[..., 1] + 40.0))
    return np.array([moments["m10"], moments["m01"]]) / moments["m00"]


def test_mask_labels_reveal_no_identity():
    with Simulator(load_scene("three"), SimulatorConfig()) as simulator:
        masks = [simulator.picture().mask for _ in range(5)]
    assert all(len(np.unique(mask)) == 4 and ((mask > 0) == (masks[0] > 0)).all() for mask in masks)
    assert len({mask[masks[0] > 0][0] for mask in masks}) > 1


def test_base_stops_after_the_command_timeout_and_odometry_drifts():
    with Simulator(load_scene("three"), SimulatorConfig()) as simulator:
        base, T_odom_start = simulator.cart, simulator.cart.odometer.T_odom_base
        drive_base(simulator, Velocity(-9.0), 30)
        assert base.velocity.x == pytest.approx(-0.5)
        for _ in range(7):
            simulator.step()
        assert not any(base.velocity)
        assert T_odom_start.length > 0.1
        assert 1e-4 < (T_odom_start.inverse() @ base.odometer.T_odom_base).distance_to(base.T_world_base) < 0.1


def test_object_stops_the_base_and_counts_as_one_collision():
    with Simulator(Scene(objects=[Placement(object="toy_truck", x=1)]), SimulatorConfig()) as simulator:
        drive_base(simulator, Velocity(0.5), 60)
        assert simulator.cart.collision_count == 1 and 0.5 < simulator.cart.T_world_base.x < 0.65


def test_object_at_the_start_is_refused():
    with pytest.raises(InputError, match="duck where the robot starts"):
        Simulator(Scene(objects=[Placement(object="duck")]), SimulatorConfig())


def test_walls_and_furniture_collide_but_overhangs_do_not(room):
    with Simulator(room, SimulatorConfig()) as simulator:
        assert simulator.picture().mask is None
        assert simulator.floor_plan.bounds == pytest.approx((-3, -2, 3, 2), abs=0.05)
        collides = [simulator.world.find_collision(SE2(*xy)) is not None for xy in [(2, -1.2), (4, 0), (-2, 1)]]
        assert collides == [True, True, False]
        drive_base(simulator, Velocity(0.5), 110)
        assert simulator.cart.collision_count == 1
        assert simulator.cart.T_world_base.x == pytest.approx(3 - 0.17, abs=0.05)


def test_only_chairs_and_bins_are_displaced(room):
    areas = []
    for is_moved in (False, True):
        with Simulator(room, SimulatorConfig(scene_changes={"furniture_moved": is_moved})) as simulator:
            chair_clearance_m, cabinet_clearance_m = simulator.floor_plan.get_clearance_m(
                np.array([[2, -1.2], [-2.6, -1.6]])
            )
            assert (chair_clearance_m > 0) == is_moved and cabinet_clearance_m == 0
            areas.append(simulator.floor_plan.is_free.sum())
    assert areas[1] == pytest.approx(areas[0], rel=0.01)


@pytest.mark.parametrize("seed", range(2))
def test_mapping_route_is_closed_forward_only_and_has_eight_rotations(room, seed):
    config = SimulatorConfig(seed=seed, drive="differential", rate_hz=10)
    with Simulator(load_scene(room.world), config) as simulator:
        poses = [simulator.cart.T_world_base for _ in drive_route(simulator, create_route_driver(simulator))]
        goal = sample_goal(simulator, np.random.default_rng(seed))
        assert simulator.world.find_collision(goal.pose) is None and goal.shortest_m > 1.8
    steps = np.array([first.inverse() @ second for first, second in pairwise(poses)])
    assert poses[0].distance_to(poses[-1]) < 0.2
    assert steps[:, 0].min() > -1e-9 and steps[:, 0].max() == pytest.approx(0.04, abs=1e-3)
    stationary_runs = np.split(wrap_angle(steps[:, 2]), np.flatnonzero(steps[:, 0] > 0.02))
    assert sum(np.ptp(np.cumsum([0, *run])) > 6.1 for run in stationary_runs) == 8


def test_revisit_of_the_apartment_has_no_collision_and_all_rooms_are_reachable():
    with Simulator(load_scene("apartment"), create_building_config(seed=0, visit_index=1)) as simulator:
        room_points = np.array([[2.5, 2.0], [10.3, 3.0], [9.0, 5.3], [3.0, 7.4], [7.0, 7.3], [10.3, 7.5]])
        assert simulator.floor_plan.get_clearance_m(room_points).all()
        driver = create_route_driver(simulator, is_revisit=True)
        positions = [simulator.cart.T_world_base.position for _ in drive_route(simulator, driver)]
        assert simulator.picture().image.std() > 15
    assert np.linalg.norm(np.diff(positions, axis=0), axis=1).sum() == pytest.approx(40, abs=2)


def test_calibration_errors_affect_the_image_but_not_the_published_camera(room):
    errors = {"focal_length_pct": 5, "pitch_deg": 3, "roll_deg": 4, "height_m": 0.05}
    config = SimulatorConfig(calibration_errors=errors, camera_effects={"supersampling": 1.5})
    with Simulator(room, config) as simulator:
        observed, projections = locate_marker(simulator.picture().image), []
        for camera in (simulator.world.camera, simulator.camera):
            point = camera.K @ (np.linalg.inv(camera.mount.to_transform()) @ [*MARKER_POSITION, 1])[:3]
            projections.append(point[:2] / point[2])
    assert observed == pytest.approx(projections[0], abs=0.3)
    assert np.linalg.norm(observed - projections[1]) > 5


def test_image_delay_and_wheel_radius_error(room):
    no_drift = {"position_noise_m": 0, "heading_noise_rad": 0, "heading_bias_rad_m": 0}
    config = SimulatorConfig(rate_hz=10, calibration_errors={"image_delay_s": 0.16, "wheel_radius_pct": 25}, **no_drift)
    with Simulator(room, config) as simulator:
        T_odom_start = simulator.cart.odometer.T_odom_base
        for index in range(1, 5):
            simulator.carry(SE2(yaw=0.1 * index))
        expected = locate_marker(simulator.picture(SE2(yaw=0.24)).image)
        assert locate_marker(simulator.picture().image) == pytest.approx(expected, abs=0.05)
        assert (T_odom_start.inverse() @ simulator.cart.odometer.T_odom_base).yaw == pytest.approx(0.4 / 1.25)


def test_motion_blur_widens_a_marker_without_displacing_it(room):
    with Simulator(room, SimulatorConfig(camera_effects={"exposure_time_s": 0.03})) as simulator:
        simulator.carry(pose := SE2(0.03, 0, 0.1))
        images = simulator.picture().image, simulator.picture(pose).image
    blurred_width, sharp_width = ((image[..., 0] > image[..., 1] + 10.0).any(axis=0).sum() for image in images)
    assert 5 <= blurred_width - sharp_width <= 10
    assert locate_marker(images[0]) == pytest.approx(locate_marker(images[1]), abs=0.5)


@pytest.mark.parametrize(
    "options",
    [
        {"camera_effects": {"noise_sigma": 2}},
        {"camera_effects": {"jpeg_quality": 50}},
        {"camera_effects": {"vibration_deg": 0.5}},
        {"scene_changes": {"pedestrian_count": 6}},
        {"scene_changes": {"evening_light": True}},
    ],
    ids=str,
)
def test_effect_changes_the_image_reproducibly(room, options):
    images = []
    for config in (SimulatorConfig(), SimulatorConfig(**options), SimulatorConfig(**options)):
        with Simulator(room, config) as simulator:
            drive_base(simulator, Velocity(), 5)
            images.append(simulator.picture().image)
    assert (images[0] != images[1]).mean() > 0.005
    assert np.array_equal(images[1], images[2])


def test_auto_exposure_compensates_for_dim_light(room):
    config = SimulatorConfig(camera_effects={"auto_exposure": True}, scene_changes={"evening_light": True})
    with Simulator(room, config) as simulator:
        assert simulator.world.render_image(SE2()).mean() < 80
        assert simulator.picture().image.mean() == pytest.approx(120, abs=8)


@pytest.mark.parametrize(
    "mjcf, cause",
    [
        ("<sdf/>", "not a valid MJCF"),
        ("<mujoco/>", "no geometry"),
        ('<mujoco><asset><mesh file="absent.obj"/></asset></mujoco>', "absent.obj"),
        ('<mujoco><worldbody><geom type="box" size="200 1 1"/></worldbody></mujoco>', "400 m across"),
    ],
)
def test_invalid_world_is_refused_with_its_cause(tmp_path, mjcf, cause):
    (tmp_path / "world.xml").write_text(mjcf)
    with pytest.raises(InputError, match=cause):
        Simulator(load_scene(str(tmp_path / "world.xml")), SimulatorConfig())


@pytest.mark.parametrize("name", ["absent", "~no_such_user/room.yaml", "a" * 5000, "a\0b"], ids=range(4))
def test_missing_scene_is_an_input_error(name):
    with pytest.raises(InputError, match=r"neither a file|no user|NUL"):
        load_scene(name)


@pytest.mark.parametrize(
    "text, cause",
    [
        ("objects: [{object: ~no_such_user/a.obj}]", "no user"),
        ("world: absent.xml", "absent.xml, which does not exist"),
        (f"objects: [{'{object: duck},' * 251}]", "at most 250"),
    ],
    ids=range(3),
)
def test_scene_with_a_missing_file_or_too_many_objects_is_refused(tmp_path, text, cause):
    (tmp_path / "scene.yaml").write_text(text)
    with pytest.raises(InputError, match=cause):
        load_scene(str(tmp_path / "scene.yaml"))


def test_recorder_keeps_earlier_results_until_it_has_new_ones(room, tmp_path):
    (tmp_path / "report.json").write_text("earlier")
    with Simulator(room, SimulatorConfig()) as simulator:
        assert "before its first pose" in DemoRecorder(simulator, tmp_path).write_results()
        with pytest.raises(InputError, match="cannot write"):
            DemoRecorder(simulator, tmp_path / "report.json")
    assert (tmp_path / "report.json").read_text() == "earlier"


def test_map_image_shows_the_points_inside_its_bounds():
    points = np.array([[1.0, 1.0, 0.5], [-50.0, 0.0, 0.5]])
    image = draw_map(MapView((-2, -2, 2, 2), None, {}, [], map_points=points), 600, 500)
    assert image.shape == (500, 520, 3)
    assert np.argwhere((image[:460] == MAP_POINT_RGB).all(axis=2)).ravel() == pytest.approx([130, 360], abs=1)
