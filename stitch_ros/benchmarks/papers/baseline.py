"""Trains the paper's autoencoders in the same simulator as ours."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from stitch_ros.geometry.camera import Camera
from stitch_ros.interfaces.sighting import ObjectClass
from stitch_ros.paper.model import PaperModel
from stitch_ros.parallel import run_in_parallel
from stitch_ros.perception.library_paths import get_model_path
from stitch_ros.simulation.scene import Placement, Shape
from stitch_ros.simulation.viewing import compute_viewing_range
from stitch_ros.simulation.world import World
from stitch_ros.training.paper_trainer import VIEW_COUNT, train_paper_model
from stitch_ros.training.rendered_sequences import render_random_views

VIEWS_PER_STEP = 5


def train_baseline(shape: Shape, library: Path, step_count: int, show_progress: bool = False) -> Path:
    """Return the file in `library` of the paper's model of `shape`, trained for at least `step_count` steps.

    An existing model with that many steps is reused. Raise InputError for an existing file that cannot be loaded.
    """
    path = get_model_path(library, shape.class_name)
    if not path.exists() or PaperModel.load(path).metadata.step_count < step_count:
        with World([Placement(**shape.model_dump())], Camera.from_fov()) as world:
            radius_m, angles = float(world.radii_m[0]), np.arange(12) * np.pi / 6
            footprint = tuple((radius_m * np.cos(angle), radius_m * np.sin(angle)) for angle in angles)
            object_class = ObjectClass(
                shape.class_name, footprint, compute_viewing_range(world.sizes_m[0], world.camera)
            )
            sequence = render_random_views(
                world, min(VIEW_COUNT, VIEWS_PER_STEP * step_count), np.random.default_rng(0)
            )
            train_paper_model(object_class, sequence, step_count, show_progress).save(library)
    return path


def train_baselines(shapes: Sequence[Shape], library: Path, step_count: int) -> list[Path]:
    """Return the result of `train_baseline` for each of `shapes`, computed in parallel."""
    jobs = [(shape, library, step_count, len(shapes) == 1) for shape in shapes]
    return list(run_in_parallel(train_baseline, jobs, "the paper's autoencoders"))
