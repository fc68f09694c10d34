"""`stitch teach SOURCE`: training from renderings of built-in objects and meshes, one job per core."""

import hashlib
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from stitch_ros.config import flatten_settings
from stitch_ros.errors import InputError
from stitch_ros.geometry.camera import Camera
from stitch_ros.interfaces.robot_model import DriveType
from stitch_ros.io.files import get_share_path
from stitch_ros.parallel import run_in_parallel
from stitch_ros.perception.library import load_model
from stitch_ros.perception.library_paths import MAX_MODEL_COUNT, get_model_path
from stitch_ros.perception.metadata import ModelMetadata
from stitch_ros.simulation.meshes import load_mesh_parts
from stitch_ros.simulation.scene import MESH_SUFFIXES, Placement, Shape, list_builtin_objects
from stitch_ros.simulation.world import World
from stitch_ros.training.config import TrainingConfig
from stitch_ros.training.outputs import TrainingOutputs, normalise_name
from stitch_ros.training.rendered_sequences import render_random_views, render_trajectory
from stitch_ros.training.report import write_report
from stitch_ros.training.trainer import TrainingResult, train_model

TRAJECTORY_DURATION_S = 300.0
# The hash of this text is stored in model files, so the text must not change.
_HASHED_SETTINGS_FORMAT = "({!r}, '{}', Effort(views={}, crops={}, steps={}, segmenter_steps={}), {})"


@dataclass(frozen=True)
class MeshTrainingJob:
    """The training of one `shape` into the directory `library`.

    With a holonomic `drive`, the views are random and their poses are exact. With a differential one, they follow a
    trajectory whose odometry drifts. The masks are exact in both cases.
    """

    shape: Shape
    library: Path
    camera_height_m: float = 0.3
    drive: DriveType = "holonomic"
    config: TrainingConfig = field(default_factory=TrainingConfig)
    seed: int = 0
    report_directory: Path | None = None

    @property
    def model_path(self) -> Path:
        """The file that the job writes."""
        return get_model_path(self.library, self.shape.class_name)

    def compute_config_hash(self) -> str:
        """Return a digest of the geometry, the textures and the settings, which identifies the job's result."""
        config = self.config
        counts = config.view_count, config.crop_count, config.step_count, config.segmenter_step_count
        text = _HASHED_SETTINGS_FORMAT.format(float(self.camera_height_m), self.drive, *counts, self.seed)
        for group in (config.pose_labels, config.calibration):
            if group != type(group)():
                text += repr([setting.value for setting in flatten_settings(group).values()])
        digest = hashlib.sha256(text.encode())
        if self.shape.is_mesh:
            for part in load_mesh_parts(self.shape):
                digest.update(part.vertices.tobytes() + part.faces.tobytes() + part.texture.tobytes())
        else:
            digest.update(get_share_path(f"sim/objects/{self.shape.object}.xml").read_bytes())
        return digest.hexdigest()[:16]


@dataclass(frozen=True)
class JobResult:
    """The `metadata` of the model of `job`, which existed already if `skipped`; or the `error` if the job failed."""

    job: MeshTrainingJob
    metadata: ModelMetadata | None = None
    skipped: bool = False
    error: str = ""


def find_sources(source: str) -> list[str]:
    """Expand `source`: `all` to the built-in objects, a directory to the meshes below it, anything else to itself."""
    if source == "all":
        return list_builtin_objects()
    if not Path(source).is_dir() or source in list_builtin_objects():
        return [source]
    paths = (path for path in Path(source).rglob("[!.]*") if path.suffix.lower() in MESH_SUFFIXES and not path.is_dir())
    sources = sorted(map(str, islice(paths, MAX_MODEL_COUNT + 1)))
    if not sources:
        raise InputError(f"{source} contains no meshes ({', '.join(MESH_SUFFIXES)})")
    if len(sources) > MAX_MODEL_COUNT:
        raise InputError(f"{source} exceeds the limit of {MAX_MODEL_COUNT:,} meshes")
    return sources


def train_from_mesh(job: MeshTrainingJob, overwrite: bool = False, progress: bool = False) -> JobResult:
    """Run `job`, with a progress bar if `progress`. An InputError is returned, so that other jobs can continue.

    Unless `overwrite`, the job is skipped if its own result exists, and fails if any other file has the model's name.
    """
    try:
        start_time_s, config_hash = time.monotonic(), job.compute_config_hash()
        outputs = TrainingOutputs(job.shape.class_name, job.library, job.report_directory, overwrite)
        with suppress(InputError):  # `check_destination` refuses to replace a file that cannot be loaded.
            if not overwrite and (existing := load_model(job.model_path).metadata).config_hash == config_hash:
                return JobResult(job, existing, skipped=True)
        outputs.check_destination()
        result = _render_and_train(job, progress)
        metrics = {**result.model.metadata.metrics, "teach_s": round(time.monotonic() - start_time_s, 1)}
        metadata = result.model.metadata.model_copy(update={"config_hash": config_hash, "metrics": metrics})
        model = replace(result.model, metadata=metadata)
        outputs.save_result(model, partial(write_report, replace(result, model=model)))
        return JobResult(job, metadata)
    except InputError as error:
        return JobResult(job, error=str(error))


def run_training_jobs(jobs: Sequence[MeshTrainingJob], overwrite: bool = False) -> Iterator[JobResult]:
    """Yield `train_from_mesh(job, overwrite)` for each of `jobs`, in parallel.

    Raise InputError before any training if two jobs have the same model file, ignoring case.
    """
    jobs_by_file: dict[tuple[Path, str], MeshTrainingJob] = {}
    for job in jobs:
        key = (job.library, normalise_name(job.shape.class_name))
        if other := jobs_by_file.get(key):
            raise InputError(
                f"{other.shape.object} and {job.shape.object} would both be saved as {job.model_path}: rename one"
            )
        jobs_by_file[key] = job
    return run_in_parallel(train_from_mesh, [(job, overwrite, len(jobs) == 1) for job in jobs], "training")


def _render_and_train(job: MeshTrainingJob, progress: bool) -> TrainingResult:
    rng = np.random.default_rng(job.seed)
    with World([Placement(**job.shape.model_dump())], Camera.from_fov(height_m=job.camera_height_m)) as world:
        if job.drive == "differential":
            sequence = render_trajectory(world, TRAJECTORY_DURATION_S, rng)
        else:
            sequence = render_random_views(world, job.config.view_count, rng)
        return train_model(job.shape.class_name, sequence, job.config, job.seed, progress)
