"""`stitch paper`: every experiment of both papers. Training takes most of the time, and a second run reuses it."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from stitch_ros.benchmarks.papers import figures
from stitch_ros.benchmarks.papers.baseline import train_baselines
from stitch_ros.benchmarks.papers.patterns import compute_equivariance_error, train_classifier
from stitch_ros.benchmarks.papers.scenes import SceneResults, load_row_scene, run_scene_experiments
from stitch_ros.errors import InputError
from stitch_ros.io.files import check_writable, get_share_path, write_atomically
from stitch_ros.paper.model import PaperModel
from stitch_ros.parallel import run_in_parallel
from stitch_ros.perception.library import load_model
from stitch_ros.perception.library_paths import find_models, get_paper_library
from stitch_ros.simulation.scene import Shape
from stitch_ros.training.paper_trainer import STEP_COUNT

METHODS = ("paper", "ours")
PATTERN_RUNS = {  # By title: the classifier, and whether its input is flattened.
    "3.1 voting, 3D input": ("voting", False),
    "3.1 control, no positions": ("control", False),
    "3.2 voting, no depth": ("voting", True),
    "3.2 ResNet, no depth": ("ResNet", True),
}
RESULTS_FILE = "results.json"
FIGURE_FILES = ("manifold.png", "maintained.png", "maintained.gif", "rollout.png", "navigation.png", "voting.png")


def reproduce_papers(output_directory: Path, quick: bool, seed: int) -> str:
    """Run the experiments with `seed`, write the figures and results to `output_directory`, and return a summary.

    `quick` uses only the three objects whose baselines are shipped, because briefly trained ones would be unfair.
    Earlier results are replaced only after all experiments have finished.
    """
    for name in (RESULTS_FILE, *FIGURE_FILES):
        check_writable(output_directory / name)
    object_counts = (3,) if quick else (3, 6, 9)
    model_paths = _prepare_models([item.shape for item in load_row_scene(max(object_counts)).objects], output_directory)
    jobs = [(method, model_paths[method][:count], quick, seed) for count in object_counts for method in METHODS]
    results = iter(list(run_in_parallel(_run_method, jobs, "scenes")))
    scenes = {count: {method: next(results) for method in METHODS} for count in object_counts}
    pattern_jobs = [(*arguments, seed) for arguments in PATTERN_RUNS.values()]
    curves = dict(zip(PATTERN_RUNS, run_in_parallel(train_classifier, pattern_jobs, "patterns"), strict=True))

    rows = {
        f"{count} objects, {method}": _summarise_scene(scenes[count][method]) for count in scenes for method in METHODS
    }
    novel_pcts = {title: round(curve.novel_pct[-1], 1) for title, curve in curves.items()}
    equivariance_error = compute_equivariance_error(seed)
    report = {"scenes": rows, "novel_views_pct": novel_pcts, "equivariance_error": equivariance_error}
    write_atomically(output_directory / RESULTS_FILE, json.dumps(report, indent=2).encode() + b"\n")
    figures.draw_manifolds(scenes[3], output_directory / "manifold.png")
    figures.draw_maintained(scenes[max(scenes)], output_directory / "maintained.png")
    figures.draw_rollouts(scenes[3], output_directory / "rollout.png")
    figures.draw_navigation(scenes, output_directory / "navigation.png")
    figures.draw_curves(curves, output_directory / "voting.png")
    return "\n".join(
        [
            *_format_rows(rows),
            "",
            *(f"{title:<28}{pct:5.1f}% correct from novel viewpoints" for title, pct in novel_pcts.items()),
            f"The largest equivariance error of the layers is {equivariance_error:.0e}.",
            "",
            f"The figures and {RESULTS_FILE} are in {output_directory}",
        ]
    )


def _prepare_models(shapes: Sequence[Shape], output_directory: Path) -> dict[str, list[Path]]:
    """Return each method's model files for `shapes`. Baselines that are not shipped are trained in `models/`."""
    names = [shape.class_name for shape in shapes]
    our_paths = {path.stem: path for path in find_models(get_share_path("sim/models"), names)}
    paper_paths: dict[str, Path] = {}
    with suppress(InputError):  # The library is emptied to regenerate the shipped baselines.
        paper_paths = {path.stem: path for path in find_models(get_paper_library())}
    missing_shapes = [shape for shape in shapes if shape.class_name not in paper_paths]
    paper_paths |= {
        path.stem: path for path in train_baselines(missing_shapes, output_directory / "models", STEP_COUNT)
    }
    return {"paper": [paper_paths[name] for name in names], "ours": [our_paths[name] for name in names]}


def _run_method(method: str, model_paths: Sequence[Path], quick: bool, seed: int) -> SceneResults:
    models = [PaperModel.load(path) if method == "paper" else load_model(path) for path in model_paths]
    return run_scene_experiments(models, lap_count=5 if quick else 12, trial_count=12 if quick else 50, seed=seed)


def _summarise_scene(results: SceneResults) -> dict[str, float]:
    """Return median errors, in which a step without an estimate has infinite error."""

    def compute_median_error_cm(estimated: np.ndarray, ground_truth: np.ndarray) -> float:
        return 100 * float(np.median(np.nan_to_num(np.linalg.norm(estimated - ground_truth, axis=1), nan=np.inf)))

    return {
        "stitched": results.landmark_count,
        "manifold_score": results.manifold.score,
        "one_view_cm": results.manifold.position_cm,
        "maintained_cm": compute_median_error_cm(results.maintained, results.path.position),
        "rollout_cm": compute_median_error_cm(results.rollout, results.path.position),
        "navigated_cm": compute_median_error_cm(results.routes[:, -2], results.routes[:, -1]),
    }


def _format_rows(rows: Mapping[str, Mapping[str, float]]) -> list[str]:
    header = " " * 18 + "".join(f"{name:>15}" for name in next(iter(rows.values())))
    return [
        header,
        *(f"{title:<18}" + "".join(f"{value:>15.3g}" for value in row.values()) for title, row in rows.items()),
    ]
