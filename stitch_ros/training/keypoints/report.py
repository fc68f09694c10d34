"""The text summary and the report image of a keypoint model."""

import textwrap
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from stitch_ros.geometry.statistics import find_circular_gaps
from stitch_ros.io.files import write_figure
from stitch_ros.perception.keypoint_objects.model import KeypointModel
from stitch_ros.training.keypoints.evaluation import MIRROR_SYMMETRY_KEY
from stitch_ros.training.outputs import TrainingOutputs

AZIMUTH_MARGIN_DEG = 30.0  # A model is located this far from the azimuths of its views.
MIN_RANGE_RATIO = 2.5  # Of the nearest view's range to the object's size, above which a closer pass is advised.
MAX_DRAWN_POINT_COUNT, THUMBNAIL_COUNT, TITLE_WIDTH = 6000, 12, 150


def save_keypoint_model(
    model: KeypointModel, outputs: TrainingOutputs, previews: dict[str, np.ndarray] | None = None
) -> str:
    """Save `model`, its report and `previews` to `outputs`, and return its summary."""
    outputs.save_result(model, partial(write_report, model), previews)
    return format_summary(model)


def format_summary(model: KeypointModel) -> str:
    """Return the contents of `model`, its held-out error, and what to record next."""
    metadata, metrics, unit = model.metadata, model.metadata.metrics, _get_unit(model)
    ranges, extent = _compute_ranges(model), " x ".join(f"{side:.3g}" for side in np.ptp(model.bounds, axis=0))
    lines = [
        f"{model.kind.name}: keypoint model of {extent} {unit}, with {len(model.keypoints):,} keypoints and "
        f"{len(model.patches):,} patches from {len(model.views)} views "
        f"at {ranges.min():.3g} to {ranges.max():.3g} {unit}"
    ]
    if "position_cm" in metrics:
        lines.append(
            f"Located in {metrics['located_count']:.0f} of {metrics['held_out_count']:.0f} held-out frames of this "
            f"pass, a median of {metrics['position_cm']:.2f} cm from its trajectory. "
            "Elsewhere the error is larger."
        )
    if metrics.get(MIRROR_SYMMETRY_KEY):
        lines.append(
            "From these azimuths it resembles its mirror image, so a robot does not trust most sightings. "
            "Record another side with --extend, or use --model autoencoder."
        )
    if not metadata.is_metric:
        lines.append("The poses have no known unit, so a robot skips this model. To use it there, train with --size.")
    for start_deg, width_deg in _find_uncovered_arcs_deg(model):
        arc = f"{start_deg % 360:.0f} to {(start_deg + width_deg) % 360:.0f} deg"
        lines.append(f"Record next, if it is to be recognised from there: azimuths from {arc} (0 is its front).")
    if ranges.min() > MIN_RANGE_RATIO * model.size and metadata.is_metric:
        lines.append(f"Record next, for more accuracy: a pass at about {1.5 * model.size:.2g} m.")
    return "\n  ".join(lines)


def write_report(model: KeypointModel, path: Path) -> None:
    """Write the points of `model`, its views and the azimuths that they cover to `path`, as a PNG."""
    figure = Figure(figsize=(13, 6.5))
    title = "\n".join(textwrap.fill(line.strip(), TITLE_WIDTH) for line in format_summary(model).splitlines()[:5])
    figure.text(0.5, 0.98, title, ha="center", va="top", parse_math=False)
    points, unit = model.points[:: len(model.points) // MAX_DRAWN_POINT_COUNT + 1], _get_unit(model)
    points = points[(np.abs(points - model.centre) < 0.7 * model.size).all(axis=1)]
    front, top = figure.add_axes((0.06, 0.27, 0.26, 0.5)), figure.add_axes((0.39, 0.27, 0.26, 0.5))
    front.scatter(points[:, 1], points[:, 2], 2, points[:, 0])
    front.set(title="Points kept, from the front", xlabel=f"y ({unit})", ylabel=f"z ({unit})", aspect="equal")
    top.scatter(points[:, 0], points[:, 1], 2, points[:, 2])
    top.fill(*np.transpose(model.kind.footprint), fill=False, color="0.4")
    top.arrow(0, 0, model.size / 3, 0, width=model.size / 100, color="tab:red")
    top.set(
        title="From above, with the origin and the front", xlabel=f"x ({unit})", ylabel=f"y ({unit})", aspect="equal"
    )
    _draw_coverage(figure.add_axes((0.7, 0.25, 0.28, 0.48), polar=True), model)
    order = np.argsort(model.view_azimuths)
    strip = figure.add_axes((0.02, 0.01, 0.96, 0.16))
    strip.imshow(np.hstack(list(model.views["thumbnail"][order[:: len(order) // THUMBNAIL_COUNT + 1]])))
    strip.set_axis_off()
    write_figure(path, figure)


def _draw_coverage(axes: Axes, model: KeypointModel) -> None:
    ranges = _compute_ranges(model)
    for start, width in np.radians(_find_uncovered_arcs_deg(model)):
        axes.bar(start, 1.1 * ranges.max(), width, align="edge", color="tab:red", alpha=0.2)
    axes.plot(model.view_azimuths, ranges, ".")
    axes.set(
        title=f"Views by azimuth and range ({_get_unit(model)});\nred is not covered", ylim=(0, 1.1 * ranges.max())
    )


def _find_uncovered_arcs_deg(model: KeypointModel) -> list[tuple[float, float]]:
    """Return the start and the counter-clockwise width of each arc from which `model` is not expected to be located."""
    gaps_deg = np.degrees(find_circular_gaps(model.view_azimuths, np.radians(2 * AZIMUTH_MARGIN_DEG)))
    return [(start + AZIMUTH_MARGIN_DEG, width - 2 * AZIMUTH_MARGIN_DEG) for start, width in gaps_deg]


def _compute_ranges(model: KeypointModel) -> np.ndarray:
    return np.linalg.norm(model.views["T_object_optical"][:, :2, 3], axis=1)


def _get_unit(model: KeypointModel) -> str:
    return "m" if model.metadata.is_metric else "units"
