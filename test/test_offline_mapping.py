"""`stitch map` on simulated drives."""

import json

import numpy as np
import pytest
import yaml
from bag_fixture import read_records, remove_topics, select_records, shift_stamps, write_bag
from PIL import Image
from system_fixture import run_cli

from stitch_ros.bags.offline_localisation import locate_bag
from stitch_ros.bags.offline_mapping import map_bag
from stitch_ros.bags.options import BagOptions, BagParameters
from stitch_ros.bags.reader import open_bag
from stitch_ros.bags.writer import IMAGE_TOPIC, MASK_TOPIC, ODOMETRY_TOPIC, BagWriter, jpeg_to_msg
from stitch_ros.errors import InputError
from stitch_ros.geometry.se2 import SE2, SE2Array, fit_rigid_transform
from stitch_ros.sensors.messages import NS_PER_S
from stitch_ros.simulation.config import SimulatorConfig
from stitch_ros.simulation.scene import load_scene
from stitch_ros.simulation.simulator import Simulator
from stitch_ros.stitching.config import StitcherConfig
from stitch_ros.stitching.mapping.map_file import load_map

POSES = [SE2(0.2 * np.sin(t), 0.5 * np.sin(t / 2), 0.3 * np.sin(2 * t)) for t in np.arange(70) / 10]
START_S, RATE_HZ = 100, 15


@pytest.fixture(scope="module")
def bag_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("bags") / "drive"
    with (
        Simulator(load_scene("three"), SimulatorConfig(realistic=True)) as robot,
        BagWriter(path, robot.camera) as writer,
    ):
        for index, pose in enumerate(POSES):
            robot.carry(pose)
            time_ns = round((START_S + index / RATE_HZ) * NS_PER_S)
            writer.write_frame(time_ns, *robot.picture(), robot.cart.odometer.T_odom_base)
    return path


@pytest.fixture
def run_mapping(models):
    def run(path, output_directory, **options):
        with open_bag(path) as bag:
            return map_bag(bag, list(models.values()), output_directory, **options)

    return run


def compute_trajectory_rmse(output_directory):
    trajectory = np.loadtxt(output_directory / "estimate.tum")
    assert len(trajectory) > 60 and len(load_map(output_directory / "map.safetensors").landmarks) == 3
    estimated = trajectory[:, 1:3]
    expected = SE2Array.stack(POSES).position[np.round(RATE_HZ * (trajectory[:, 0] - START_S)).astype(int)]
    errors = fit_rigid_transform(estimated, expected).apply(estimated) - expected
    return np.sqrt(np.mean(np.sum(errors**2, axis=1)))


def test_the_command_writes_its_files_and_never_replaces_a_map(bag_path, run_mapping, tmp_path):
    result = run_cli("map", bag_path, "--out", tmp_path)
    assert result.returncode == 0 and "toy_truck" in result.stdout and Image.open(tmp_path / "map.png").height > 500
    assert compute_trajectory_rmse(tmp_path) < 0.02
    with pytest.raises(InputError, match="exists already"):
        run_mapping(bag_path, tmp_path)


def test_a_bag_without_masks_is_mapped_equally_by_any_number_of_workers(bag_path, run_mapping, tmp_path):
    records = remove_topics(read_records(bag_path), MASK_TOPIC)
    for record in select_records(records, IMAGE_TOPIC):
        record.topic = "/tb/rgb/image_raw/compressed"
        record.message = jpeg_to_msg(record.log_time_ns, record.message.data.reshape(240, 320, 3), 95)
    for index, record in enumerate(odometry := select_records(records, ODOMETRY_TOPIC)):
        record.message.pose.covariance = np.full(36, 1e12)
        if index % 15 == 14:
            record.message.pose.pose.position.x = np.nan
    shift_stamps(odometry, NS_PER_S // 10)
    path = write_bag(records, tmp_path / "bag")
    summary = run_mapping(path, tmp_path / "serial")
    assert compute_trajectory_rmse(tmp_path / "serial") < 0.04
    assert "clock offset of +0.10" in summary and "skipped 4 of 70 messages on /odom" in summary
    assert run_cli("map", path, "--out", tmp_path / "parallel").returncode == 0  # Forking needs a single thread.
    assert (tmp_path / "serial/estimate.tum").read_text() == (tmp_path / "parallel/estimate.tum").read_text()


def test_an_offset_of_one_second_is_compensated(bag_path, run_mapping, tmp_path):
    records = read_records(bag_path)
    shift_stamps(select_records(records, ODOMETRY_TOPIC), NS_PER_S)
    assert "clock offset of +1.00" in run_mapping(write_bag(records, tmp_path / "bag"), tmp_path)
    assert compute_trajectory_rmse(tmp_path) < 0.02


@pytest.mark.parametrize("offset_s", [1.7, -2.6])
def test_a_larger_offset_is_refused_and_earlier_results_are_kept(bag_path, run_mapping, tmp_path, offset_s):
    records = read_records(bag_path)
    shift_stamps(select_records(records, ODOMETRY_TOPIC), round(offset_s * NS_PER_S))
    (output_directory := tmp_path / "out").mkdir()
    earlier_results = {"estimate.tum": "earlier trajectory", "map.png": "earlier image"}
    for name, text in earlier_results.items():
        (output_directory / name).write_text(text)
    with pytest.raises(InputError, match="synchronise the clocks"):
        run_mapping(write_bag(records, tmp_path / "bag"), output_directory)
    assert {path.name: path.read_text() for path in output_directory.iterdir()} == earlier_results


def test_models_for_another_camera_height_are_skipped_with_a_note(bag_path, models, tmp_path):
    options = BagOptions(parameters=BagParameters(camera_height_m=0.5))
    with open_bag(bag_path, options) as bag:
        assert "train with --camera-height 0.5" in map_bag(bag, list(models.values()), tmp_path)
    assert len(load_map(tmp_path / "map.safetensors").landmarks) == 0


def test_a_bag_and_an_image_are_located_in_a_map_made_without_models(bag_path, tmp_path):
    path = write_bag(remove_topics(read_records(bag_path), MASK_TOPIC), tmp_path / "bag")
    with open_bag(path) as bag:
        assert "submaps" in map_bag(bag, [], tmp_path / "map")
    map_bytes = (map_path := tmp_path / "map/map.safetensors").read_bytes()
    mapped = np.loadtxt(tmp_path / "map/trajectory.tum")
    assert len(mapped) == len(POSES)
    assert np.linalg.norm(mapped[-1, 1:3] - mapped[0, 1:3]) == pytest.approx(POSES[0].distance_to(POSES[-1]), abs=0.05)
    assert yaml.safe_load((tmp_path / "map/calibration.yaml").read_text())["image_width"] == 320

    with open_bag(path) as bag:
        locate_bag(bag, [], map_path, tmp_path / "located")
        image = list(bag.frames())[30].image
    located = np.loadtxt(tmp_path / "located/estimate.tum")
    assert len(located) > 60 and np.abs(located[:, 1:3] - mapped[-len(located) :, 1:3]).max() < 0.05

    Image.fromarray(image).resize((640, 480)).save(tmp_path / "view.png")
    Image.new("RGB", (320, 240)).save(tmp_path / "dark.png")
    Image.fromarray(image[24:-24, 32:-32]).resize((320, 240)).save(tmp_path / "cropped.png")
    result = run_cli("locate", *tmp_path.glob("*.png"), "--map", map_path, "--out", tmp_path)
    poses = json.loads((tmp_path / "poses.json").read_text())
    assert "dark.png: the image is dark" in result.stdout and poses["dark.png"] is poses["cropped.png"] is None
    assert poses["view.png"][:2] == pytest.approx(mapped[30, 1:3], abs=0.05)
    assert map_path.read_bytes() == map_bytes


def test_a_bag_with_a_covered_lens_says_what_to_record(bag_path, tmp_path):
    records = read_records(bag_path)
    for record in select_records(records, IMAGE_TOPIC):
        record.message.data = np.zeros_like(record.message.data)
    path = write_bag(remove_topics(records, MASK_TOPIC), tmp_path / "bag")
    with pytest.raises(InputError, match=r"image is dark.*Record a drive"), open_bag(path) as bag:
        map_bag(bag, [], tmp_path / "map")


def test_the_stitcher_settings_are_applied(bag_path, run_mapping, tmp_path):
    run_mapping(bag_path, tmp_path / "default")
    run_mapping(bag_path, tmp_path / "noisy", config=StitcherConfig(position_noise_m=0.1, heading_noise_rad=0.1))
    assert (tmp_path / "default/estimate.tum").read_text() != (tmp_path / "noisy/estimate.tum").read_text()
