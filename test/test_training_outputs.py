"""Training never replaces earlier results, unless it is told to and has new ones."""

from dataclasses import replace

import numpy as np
import pytest

from stitch_ros.errors import InputError
from stitch_ros.io.files import get_share_path
from stitch_ros.perception.library import MODEL_FORMAT, load_model
from stitch_ros.perception.library_paths import MAX_MODEL_COUNT
from stitch_ros.simulation.scene import Shape
from stitch_ros.training import from_mesh
from stitch_ros.training.from_mesh import MeshTrainingJob, find_sources, run_training_jobs, train_from_mesh
from stitch_ros.training.outputs import CONTACT_SHEET_SUFFIX, TrainingOutputs
from stitch_ros.training.trainer import TrainingResult


def read_shipped_model(name):
    return get_share_path(f"sim/models/{name}.safetensors").read_bytes()


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture
def result(models, monkeypatch):
    """A training result that has no held-out views, and therefore a placeholder report."""
    monkeypatch.setattr(from_mesh, "write_report", lambda _, path: path.write_bytes(b"new report"))
    return TrainingResult(models["chair"], held_out=None, labels=None, predicted=None)


@pytest.fixture
def job(tmp_path, monkeypatch):
    """A job that fails the test if it starts to train."""
    monkeypatch.setattr(from_mesh, "_render_and_train", lambda *_: pytest.fail("training started"))
    (tmp_path / "chair.png").write_bytes(b"old report")
    return MeshTrainingJob(Shape(object="chair"), tmp_path, report_directory=tmp_path)


@pytest.mark.parametrize("case", ["other_object", "other_seed", "later_format", "truncated", "empty", "paper_model"])
def test_an_existing_file_is_replaced_only_with_overwrite(job, result, tmp_path, monkeypatch, case):
    later_format = replace(MODEL_FORMAT, version=2, migrations={1: None})
    job.model_path.write_bytes(
        {
            "other_object": read_shipped_model("duck"),
            "other_seed": read_shipped_model("chair"),
            "later_format": later_format.encode(result.model.metadata, {"weights": np.zeros(1)}),
            "truncated": read_shipped_model("chair")[:-1],
            "empty": b"",
            "paper_model": read_shipped_model("paper/chair"),
        }[case]
    )
    job, expected_files = replace(job, seed=int(case == "other_seed")), read_files(tmp_path)
    assert "--again" in train_from_mesh(job).error and read_files(tmp_path) == expected_files

    monkeypatch.setattr(from_mesh, "_render_and_train", lambda *_: result)
    assert not train_from_mesh(job, overwrite=True).error
    assert load_model(job.model_path).metadata.config_hash == job.compute_config_hash()
    assert (tmp_path / "chair.png").read_bytes() == b"new report"


def test_a_released_model_is_not_retrained(job):
    job.model_path.write_bytes(read_shipped_model("chair"))
    assert train_from_mesh(job).skipped


def test_a_dangling_symbolic_link_counts_as_an_existing_file(job, tmp_path):
    job.model_path.symlink_to(tmp_path / "unmounted" / "chair.safetensors")
    assert "--again" in train_from_mesh(job).error


def test_a_model_that_appears_during_training_is_not_replaced(job, result, monkeypatch):
    def train_while_another_process_saves(*_):
        job.model_path.write_bytes(b"other model")
        return result

    monkeypatch.setattr(from_mesh, "_render_and_train", train_while_another_process_saves)
    assert "--again" in train_from_mesh(job).error and job.model_path.read_bytes() == b"other model"


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_name_that_differs_only_in_case_is_refused(job, tmp_path, overwrite):
    (tmp_path / "Chair.safetensors").touch()
    assert "only in case" in train_from_mesh(job, overwrite).error


@pytest.mark.parametrize("names", [("mug", "mug"), ("Mug", "mug"), ("CAFÉ", "café")])
def test_two_sources_with_one_name_are_refused_before_training(job, names):
    jobs = [replace(job, shape=Shape(object=source, name=name)) for source, name in zip(("chair", "duck"), names)]
    with pytest.raises(InputError, match="chair and duck would both be saved"):
        run_training_jobs(jobs)


def test_a_name_whose_report_is_another_models_preview_is_refused(job):
    assert "collide" in train_from_mesh(replace(job, shape=Shape(object="chair", name="plant.masks"))).error


def test_an_unwritable_report_is_refused_before_training(job, tmp_path):
    (tmp_path / "chair.png").chmod(0o444)
    assert "read-only" in train_from_mesh(job).error


def test_a_preview_replaces_an_earlier_one_only_when_the_result_is_saved(result, tmp_path):
    destination = TrainingOutputs("chair", tmp_path, tmp_path, overwrite=True)
    old_image, new_image = np.zeros((4, 4, 3), np.uint8), np.ones((4, 4, 3), np.uint8)
    final_path = destination.write_preview(CONTACT_SHEET_SUFFIX, old_image)
    old_bytes = final_path.read_bytes()
    new_bytes = destination.write_preview(CONTACT_SHEET_SUFFIX, new_image).read_bytes()
    assert final_path == tmp_path / "chair.masks.png" and final_path.read_bytes() == old_bytes != new_bytes
    destination.save_result(result.model, lambda path: path.touch(), {CONTACT_SHEET_SUFFIX: new_image})
    assert final_path.read_bytes() == new_bytes and not (tmp_path / "pending").exists()


def test_the_model_count_limit_applies_to_sources_and_to_the_library(job, tmp_path):
    for index in range(MAX_MODEL_COUNT):
        (tmp_path / f"{index}.stl").touch()
        (tmp_path / f"{index}.safetensors").touch()
    assert len(find_sources(str(tmp_path))) == MAX_MODEL_COUNT
    assert "limit of 2,000 models" in train_from_mesh(job).error
    (tmp_path / "extra.stl").touch()
    with pytest.raises(InputError, match="limit of 2,000 meshes"):
        find_sources(str(tmp_path))
