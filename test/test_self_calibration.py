"""A miscalibrated camera in a scene where only the objects have texture, and a pose that rests on one object."""

import numpy as np
import pytest
import yaml
from stitching_fixture import drive_to, map_row

from stitch_ros.bags.offline_mapping import map_bag
from stitch_ros.bags.reader import open_bag
from stitch_ros.benchmarks.coverage import is_within_95_ellipsoid
from stitch_ros.benchmarks.recordings import record_bag
from stitch_ros.geometry.se2 import SE2
from stitch_ros.simulation.config import CalibrationErrors, SimulatorConfig
from stitch_ros.simulation.scene import load_scene
from stitch_ros.simulation.simulator import Simulator
from stitch_ros.stitching.mapping.map_file import load_map

POSES = [SE2(0.3 * np.sin(t), 0.6 * np.sin(t / 2), 0.35 * np.sin(2 * t)) for t in np.arange(130) / 12]


@pytest.mark.parametrize(
    "errors", [{"pitch_deg": 5.0}, {"focal_length_pct": 3.0, "roll_deg": 2.0, "wheel_radius_pct": 3.0}], ids=str
)
def test_objects_are_mapped_with_the_corrected_camera(models, tmp_path, errors):
    errors, scene = CalibrationErrors(**errors), load_scene("three")
    with Simulator(scene, SimulatorConfig(calibration_errors=errors)) as simulator:
        record_bag(simulator, POSES, tmp_path / "bag")
    with open_bag(tmp_path / "bag") as bag:
        summary = map_bag(bag, list(models.values()), tmp_path)
    calibration = yaml.safe_load((tmp_path / "calibration.yaml").read_text())
    assert calibration["camera_pitch_deg"] == pytest.approx(errors.pitch_deg, abs=0.5)
    assert calibration["camera_roll_deg"] == pytest.approx(errors.roll_deg, abs=0.5)
    focal_error_pct = 100 * (calibration["camera_matrix"]["data"][0] / simulator.camera.K[0, 0] - 1)
    assert focal_error_pct == pytest.approx(errors.focal_length_pct, abs=1.0)
    assert len(load_map(tmp_path / "map.safetensors").landmarks) == 3 and "corrected" in summary


def test_the_covariance_allows_for_a_rotation_of_the_only_object_seen(rng):
    run = map_row(rng)
    run.object_poses[1:, 0], run.object_poses[0, 2] = 1000.0, np.radians(15)
    run.stitcher.set_map(run.stitcher.map)
    estimate = drive_to(run, SE2(0.1))[-1]
    error = np.array(estimate.pose) - np.array(run.pose)
    assert np.hypot(*error[:2]) > 0.3 and is_within_95_ellipsoid(error, estimate.covariance)
