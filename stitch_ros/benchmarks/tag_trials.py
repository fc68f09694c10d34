"""Single-view position errors of an object and of a tag cube, from the same poses in the same room and lighting."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from stitch_ros.benchmarks.baselines.apriltag import CUBE_RADIUS_M, create_detectors, locate_cubes, write_tag_cube
from stitch_ros.benchmarks.model_frame import estimate_camera_pose, fit_model_frame
from stitch_ros.geometry.camera import Camera
from stitch_ros.geometry.se2 import SE2, SE2Array
from stitch_ros.io.files import write_figure
from stitch_ros.perception.encoder import Encoder
from stitch_ros.perception.library import load_model
from stitch_ros.simulation.scene import Placement, Shape
from stitch_ros.simulation.textures import RoomTextures
from stitch_ros.simulation.viewing import compute_viewing_range, sample_viewpoint
from stitch_ros.simulation.world import Lighting, World

OURS, OURS_WITHOUT_MASKS = "ours", "ours, own masks"
OCCLUDED_FRACTIONS = (0.1, 0.2, 0.3, 0.4)
SUCCESS_TOLERANCE_M = 0.1
RANGE_BIN_COUNT = 6


class TagComparison(NamedTuple):
    """One entry per view in each array."""

    ranges_m: np.ndarray
    occluded_fractions: np.ndarray
    errors_m: dict[str, np.ndarray]  # By method. A view that is not detected, rejected or misnamed has infinite error.


def compare_with_tags(
    shape: Shape, model_path: Path, library_paths: Sequence[Path], view_count: int, rng: np.random.Generator
) -> TagComparison:
    """Evaluate every method on `view_count` unoccluded views of `shape` or the cube, and half as many occluded ones.

    The encoder chooses among the models in `library_paths`, of which `model_path` is the correct one.
    """
    model, camera = load_model(model_path), Camera.from_fov()
    textures = RoomTextures.sample_random((-3.5, -3.5, 3.5, 3.5), rng)
    encoder, T_mesh_model = Encoder([load_model(path) for path in library_paths]), fit_model_frame(model, shape)
    fractions = np.append(np.zeros(view_count), np.resize(OCCLUDED_FRACTIONS, view_count // 2))
    lightings, directions = [Lighting.sample_random(rng) for _ in fractions], rng.choice([-1, 1], len(fractions))

    def render_views(world: World) -> list[tuple[np.ndarray, np.ndarray]]:
        views = []
        for pose, lighting, fraction, direction in zip(poses, lightings, fractions, directions.tolist()):
            world.set_lighting(lighting)
            views.append(_occlude_columns(*world.render(pose), fraction, direction))
        return views

    def locate_object(image: np.ndarray, mask: np.ndarray | None) -> SE2 | None:
        T_model_camera = estimate_camera_pose(encoder.encode(image, mask, camera), model.kind.name)
        return T_mesh_model @ T_model_camera if T_model_camera else None

    with World([Placement(**shape.model_dump())], camera, textures=textures) as world:
        range_m, radius_m = compute_viewing_range(world.sizes_m[0], camera), max(world.radii_m[0], CUBE_RADIUS_M) / 0.9
        poses = [sample_viewpoint(rng, range_m, radius_m, camera).to_pose() for _ in fractions]
        object_views = render_views(world)
    with (
        TemporaryDirectory() as temp_directory,
        World([Placement(**write_tag_cube(0, Path(temp_directory)).model_dump())], camera, textures=textures) as world,
    ):
        cube_views = render_views(world)
    estimates = {
        OURS: [locate_object(image, mask) for image, mask in object_views],
        OURS_WITHOUT_MASKS: [locate_object(image, None) for image, _ in object_views],
    }
    for name, detector in create_detectors().items():
        estimates[name] = [locate_cubes(detector, image, camera).get(0) for image, _ in cube_views]
    errors_m = {
        name: np.array([estimate.distance_to(pose) if estimate else np.inf for estimate, pose in zip(values, poses)])
        for name, values in estimates.items()
    }
    return TagComparison(SE2Array.stack(poses).length, fractions, errors_m)


def compute_unoccluded_errors_m(comparisons: Sequence[TagComparison], quantile: float) -> dict[str, float]:
    """Return, by method, the mean over `comparisons` of the `quantile` of the error in unoccluded views."""
    return {
        name: float(
            np.mean(
                [
                    np.quantile(errors_m[name][fractions == 0], quantile, method="nearest")
                    for _, fractions, errors_m in comparisons
                ]
            )
        )
        for name in comparisons[0].errors_m
    }


def draw_comparison(comparisons: Sequence[TagComparison], durations_ms: Mapping[str, float], path: Path) -> None:
    """Write plots of the error by range, the success rate by occlusion, and `durations_ms` by method, to `path`."""
    ranges_m = np.concatenate([comparison.ranges_m for comparison in comparisons])
    fractions = np.concatenate([comparison.occluded_fractions for comparison in comparisons])
    figure = Figure(figsize=(13, 4), layout="constrained")
    range_axes, occlusion_axes, time_axes = figure.subplots(1, 3)
    range_bins = np.array_split(np.flatnonzero(fractions == 0)[np.argsort(ranges_m[fractions == 0])], RANGE_BIN_COUNT)
    for name in comparisons[0].errors_m:
        errors_m = np.concatenate([comparison.errors_m[name] for comparison in comparisons])
        style = "o-" if name.startswith(OURS) else "s--"
        medians_cm = [100 * np.median(errors_m[indices]) for indices in range_bins]
        range_axes.plot([ranges_m[indices].mean() for indices in range_bins], medians_cm, style, label=name)
        rates = [np.mean(errors_m[fractions == fraction] < SUCCESS_TOLERANCE_M) for fraction in np.unique(fractions)]
        occlusion_axes.plot(100 * np.unique(fractions), 100 * np.array(rates), style)
    range_axes.set(xlabel="range (m)", ylabel="median position error (cm)", yscale="log")
    range_axes.legend(fontsize=8)
    success_label = f"views located within {100 * SUCCESS_TOLERANCE_M:.0f} cm (%)"
    occlusion_axes.set(xlabel="occluded (%)", ylabel=success_label, ylim=(0, 102))
    colours = [f"C{index}" for index in range(len(durations_ms))]
    time_axes.bar_label(time_axes.barh(list(durations_ms), list(durations_ms.values()), color=colours), fmt="%.1f")
    time_axes.set(xlabel="ms per 640x480 frame with three in view", ylim=time_axes.get_ylim()[::-1])
    write_figure(path, figure)


def _occlude_columns(
    image: np.ndarray, mask: np.ndarray, fraction: float, direction: int
) -> tuple[np.ndarray, np.ndarray]:
    """Fill columns with grey, from the left (`direction` 1) or the right (-1), to cover `fraction` of `mask`."""
    is_covered = (np.cumsum(mask.sum(axis=0)[::direction]) < fraction * mask.sum())[::direction]
    image[:, is_covered], mask[:, is_covered] = 128, 0
    return image, mask
