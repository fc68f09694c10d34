"""The papers' figures, each with one panel for the paper's method and one for ours."""

from collections.abc import Mapping
from pathlib import Path

import cv2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from stitch_ros.benchmarks.papers.patterns import AccuracyCurves
from stitch_ros.benchmarks.papers.scenes import DECODED_IMAGE_COUNT, SceneResults
from stitch_ros.geometry.se2 import SE2
from stitch_ros.io.files import write_figure, write_image

type ResultsByMethod = Mapping[str, SceneResults]


def draw_manifolds(results_by_method: ResultsByMethod, path: Path) -> None:
    """Write figures 5 and 6, the latents of one object, to `path`."""
    figure, panels = _create_panels(1, 2, (12, 6))
    for axes, (method, results) in zip(panels, results_by_method.items()):
        z, (x, y, _), _ = manifold = results.manifold
        axes.scatter(z[:, 0], z[:, 1], c=x, s=4 + 40 * (y - y.min()) / np.ptp(y))
        axes.quiver(*z[::8, [0, 1, 3, 4]].T, color="tab:red", width=0.004)
        title = f"{method}: manifold score {manifold.score:.1e}, median error {manifold.position_cm:.2f} cm"
        axes.set(title=title, xlabel="z0 (colour: true x)", ylabel="z1 (size: true y)", aspect="equal")
    write_figure(path, figure)


def draw_maintained(results_by_method: ResultsByMethod, path: Path) -> None:
    """Write figure 7, the maintained latent, to `path`, and its animation beside it as a GIF."""
    figure, panels = _create_panels(2, 1, (8, 6))
    scatters = []
    for axes, (method, results) in zip(panels, results_by_method.items()):
        _draw_path(axes, results, f"{method}: z of object 0, coloured by the source object")
        x, y = _align_with_row(results, results.maintained)
        scatters.append(axes.scatter(x, y, 9, results.source_indices, cmap="tab10", vmin=0, vmax=9))
    write_figure(path, figure)
    figure.set_layout_engine("none")
    canvas, frames, images = FigureCanvasAgg(figure), [], results.images
    figure.set_dpi(64)
    for index, image in enumerate(images):
        for scatter, results in zip(scatters, results_by_method.values()):
            point_count = len(results.source_indices)
            scatter.set_sizes(9 * (np.arange(point_count) <= index * point_count / len(images)))
        canvas.draw()
        plot = np.asarray(canvas.buffer_rgba())[..., :3]
        frames.append(np.hstack([cv2.resize(image, plot.shape[1::-1]), plot]))
    write_image(path.with_suffix(".gif"), *frames)


def draw_rollouts(results_by_method: ResultsByMethod, path: Path) -> None:
    """Write figure 8, the decoded images and the latents of a rollout, to `path`."""
    figure = Figure(figsize=(14, 8.5), layout="constrained")
    grid = figure.add_gridspec(4, 2, height_ratios=[1, 1, 1, 3])
    for index, (method, results) in enumerate(results_by_method.items()):
        image_axes, path_axes = figure.add_subplot(grid[1 + index, :]), figure.add_subplot(grid[3, index])
        image_axes.imshow(np.hstack(results.decoded_images))
        image_axes.set(title=f"{method}: decoded from the first image and the actions", xticks=[], yticks=[])
        _draw_path(path_axes, results, f"{method}: z of object 0 over 400 actions, without observations")
        path_axes.plot(*_align_with_row(results, results.rollout))
    image_axes = figure.add_subplot(grid[0, :], title="Ground-truth images", xticks=[], yticks=[])
    image_axes.imshow(np.hstack(results.images[:: len(results.images) // DECODED_IMAGE_COUNT]))
    write_figure(path, figure)


def draw_navigation(results_by_object_count: Mapping[int, ResultsByMethod], path: Path) -> None:
    """Write routes in the largest scene, and the convergence in every scene, to `path`."""
    figure, panels = _create_panels(3, 1, (9, 10))
    for axes, (method, results) in zip(panels, results_by_object_count[max(results_by_object_count)].items()):
        _draw_path(axes, results, f"{method}: from a source (dot) to a target (cross)")
        for route in results.routes[:6]:
            x, y = _align_with_row(results, route)
            (line,) = axes.plot(x[:-1], y[:-1], "o-", markevery=[0])
            axes.plot(x[-1], y[-1], "x", color=line.get_color(), markersize=10)
    for index, (object_count, results_by_method) in enumerate(results_by_object_count.items()):
        for style, (method, results) in zip(("--", "-"), results_by_method.items()):
            errors_cm = 100 * np.linalg.norm(results.routes[:, :-1] - results.routes[:, -1:], axis=2)
            panels[2].plot(np.median(errors_cm, axis=0), f"C{index}{style}", label=f"{method}, {object_count} objects")
    panels[2].set(xlabel="actions applied", ylabel="median distance to the target (cm)", yscale="log")
    panels[2].legend()
    write_figure(path, figure)


def draw_curves(curves_by_title: Mapping[str, AccuracyCurves], path: Path) -> None:
    """Write the second paper's figures 2 to 4, the classifiers' learning curves, to `path`."""
    figure, panels = _create_panels(1, len(curves_by_title), (3.6 * len(curves_by_title), 3.6))
    for axes, (title, curves) in zip(panels, curves_by_title.items()):
        for label, accuracies_pct in zip(("train", "test", "test, novel views"), curves[1:]):
            axes.plot(curves.steps, 100 - np.array(accuracies_pct), label=label)
        axes.set(title=title, xlabel="steps", ylim=(-3, 100))
    panels[0].set(ylabel="error (%)")
    panels[0].legend()
    write_figure(path, figure)


def _create_panels(row_count: int, column_count: int, size_inches: tuple[float, float]) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=size_inches, layout="constrained")
    figure.subplots(row_count, column_count)
    return figure, figure.axes


def _align_with_row(results: SceneResults, points: np.ndarray) -> np.ndarray:
    """Return `points` (N, 2) as (2, N), rotated so that the path's first side is horizontal."""
    dx, dy = results.path.position[1] - results.path.position[0]
    return SE2(yaw=-np.arctan2(dy, dx)).apply(points).T


def _draw_path(axes: Axes, results: SceneResults, title: str) -> None:
    x, y = _align_with_row(results, results.path.position)
    axes.plot(x, y, color="0.6", linewidth=1)
    axes.set(title=title, aspect="equal", xlim=(x.min() - 1, x.max() + 1), ylim=(y.min() - 1, y.max() + 1))
