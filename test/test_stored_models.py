"""Compatibility with the model files of format version 1, of which the shipped models are examples."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import safetensors
import trimesh

from stitch_ros.errors import InputError
from stitch_ros.io.files import get_share_path
from stitch_ros.paper.model import PaperModel
from stitch_ros.perception.library import load_library, load_model, save_model
from stitch_ros.perception.library_paths import MAX_MODEL_COUNT, find_models, get_paper_library
from stitch_ros.simulation.scene import Shape
from stitch_ros.training.calibration import CalibrationConfig
from stitch_ros.training.config import TrainingConfig
from stitch_ros.training.from_mesh import MeshTrainingJob


def assert_files_have_equal_contents(path, expected_path):
    with safetensors.safe_open(path, "numpy") as file, safetensors.safe_open(expected_path, "numpy") as expected:
        assert expected.metadata()["version"] == "1"
        assert json.loads(file.metadata()["header"]) == json.loads(expected.metadata()["header"])
        names = expected.keys()
        assert file.keys() == names
        for name in names:
            np.testing.assert_array_equal(file.get_tensor(name), expected.get_tensor(name), strict=True)


@pytest.mark.parametrize("path", find_models(get_share_path("sim/models")), ids=lambda path: path.stem)
def test_a_version_1_model_loads_every_key_and_tensor(path, tmp_path):
    assert_files_have_equal_contents(save_model(load_model(path), tmp_path), path)


@pytest.mark.parametrize("path", find_models(get_paper_library()), ids=lambda path: path.stem)
def test_a_version_1_paper_model_loads_every_key_and_tensor(path, tmp_path):
    PaperModel.load(path).save(tmp_path)
    assert_files_have_equal_contents(tmp_path / path.name, path)


def test_the_config_hash_matches_every_shipped_model(models, tmp_path):
    for name, model in models.items():
        assert MeshTrainingJob(Shape(object=name), tmp_path).compute_config_hash() == model.metadata.config_hash


def test_the_config_hash_has_its_released_value(tmp_path):
    trimesh.creation.box((0.5, 0.25, 0.35)).export(tmp_path / "box.stl")
    mesh_job = MeshTrainingJob(Shape(object=str(tmp_path / "box.stl")), tmp_path)
    assert mesh_job.compute_config_hash() == "860ddebadff8c903"
    config = TrainingConfig(view_count=300, crop_count=2000, step_count=150, segmenter_step_count=20)
    job = MeshTrainingJob(Shape(object="duck"), tmp_path, 0.25, "differential", config, seed=7)
    assert job.compute_config_hash() == "98c5415e2aa922a7"
    other_config = config.model_copy(update={"calibration": CalibrationConfig(min_azimuth_gap_deg=30)})
    assert replace(job, config=other_config).compute_config_hash() != job.compute_config_hash()


def test_an_interrupted_save_preserves_the_previous_model(models, tmp_path, monkeypatch):
    path = save_model(models["duck"], tmp_path)
    expected_bytes = path.read_bytes()
    other_model = replace(models["chair"], metadata=models["duck"].metadata)

    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr("os.fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        save_model(other_model, tmp_path)
    assert path.read_bytes() == expected_bytes and list(tmp_path.iterdir()) == [path]


def test_an_oversized_library_is_refused_before_any_model_is_read(tmp_path):
    for index in range(MAX_MODEL_COUNT):
        (tmp_path / f"{index}.safetensors").touch()
    assert len(find_models(tmp_path)) == MAX_MODEL_COUNT
    (tmp_path / "extra.safetensors").touch()
    with pytest.raises(InputError, match="limit of 2,000 models"):
        load_library(tmp_path)


def test_an_empty_library_encodes_images_without_importing_torch(tmp_path):
    script = """
import sys
import numpy as np
from stitch_ros.geometry.camera import Camera
from stitch_ros.perception.encoder import Encoder
from stitch_ros.perception.library import load_library
from stitch_ros.visualisation.overlay import draw_overlay

encoder, camera = Encoder(load_library(sys.argv[1])), Camera.from_fov()
image, mask = np.zeros((240, 320, 3), np.uint8), np.zeros((240, 320), np.uint8)
mask[100:160, 100:160] = 1
detections = encoder.encode_segments(image, mask, camera)
draw_overlay(image, detections, encoder.models)
print([item.verdict.text for _, item in detections], encoder.encode(image, None, camera, True), "torch" in sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True, check=True)
    assert result.stdout.strip() == "['unknown'] [] False"
