"""`--params` of `stitch map` and `stitch teach --bag`."""

import pytest
from bag_fixture import build_records, write_bag
from typer.testing import CliRunner

from stitch_ros.cli import app
from stitch_ros.errors import InputError

PARAMETERS = """
/**: {ros__parameters: {camera_height_m: 0.45, max_speed_m_s: 0.1}}
/robot1/stitcher: {ros__parameters: {position_noise_m: 0.04, gate: {max_chi2: 20}, time_offset: {window_size: 77}}}
/robot1/encoder: {ros__parameters: {keypoints: {max_count: 90}, encoding: {shortlist_size: 2}}}
/robot2/stitcher: {ros__parameters: {position_noise_m: 0.09, odom_topic: wheel_odometry}}
"""


class JobCaptured(Exception):
    """Ends a command before the slow part."""


@pytest.fixture
def run_command(tmp_path, monkeypatch):
    def raise_arguments(*arguments, **_):
        raise JobCaptured(*arguments)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("stitch_ros.bags.offline_mapping.map_bag", raise_arguments)
    monkeypatch.setattr("stitch_ros.training.from_bag.train_from_bag", raise_arguments)
    write_bag(build_records(), tmp_path / "drive")
    (tmp_path / "fleet.yaml").write_text(PARAMETERS)
    return lambda command: CliRunner().invoke(app, f"{command} --params fleet.yaml").exception


def test_mapping_uses_the_stitcher_settings_and_the_camera_mount(run_command):
    bag, *_, config = run_command("map drive --out map --namespace robot1").args
    assert (config.position_noise_m, config.gate.max_chi2) == (0.04, 20)
    assert bag.camera.mount.height_m == pytest.approx(0.45)
    assert (bag.parameters.keypoints.max_count, bag.parameters.encoding.shortlist_size) == (90, 2)
    assert bag.parameters.time_offset.model_dump(exclude_defaults=True) == {"window_size": 77}


def test_training_uses_the_odometry_noise_and_options_take_precedence(run_command):
    job, *_ = run_command("teach --bag drive --namespace robot2 --camera-height 0.2").args
    assert (job.odometry_noise.position_noise_m, job.options.get_mount_config().camera_height_m) == (0.09, 0.2)


@pytest.mark.parametrize("option, cause", [("", "--namespace"), ("--namespace robot2", "wheel_odometry")])
def test_a_file_that_does_not_fit_the_bag_is_refused(run_command, option, cause):
    error = run_command(f"map drive --out map {option}")
    assert isinstance(error, InputError) and cause in str(error)
