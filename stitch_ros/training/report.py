"""The text summary and the report image of a training result, from its held-out views."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from stitch_ros.geometry.viewpoint import Viewpoint
from stitch_ros.io.files import write_figure
from stitch_ros.perception.crop import composite_on_white
from stitch_ros.perception.metadata import ModelMetadata
from stitch_ros.training.trainer import INDEPENDENT_VIEW_COUNT_KEY, TrainingResult

RECONSTRUCTION_COUNT, ERROR_BIN_COUNT, ARROW_COUNT = 12, 12, 60
EXACT_LABELS_NOTE = (
    "Training and evaluation used exact poses from the simulator; drifting odometry gives larger errors."
)
ADJUSTED_LABELS_NOTE = "The reference poses are bundle-adjusted, and the network took no part in estimating them."
ESTIMATED_LABELS_NOTE = (
    "This measures self-consistency, not accuracy: the reference poses were estimated from odometry and these images."
)


def format_summary(metadata: ModelMetadata) -> str:
    """Return the held-out errors in `metadata`, what they are relative to, and the model's limitations."""
    object_class, metrics = metadata.kind, metadata.metrics
    labels_note = ADJUSTED_LABELS_NOTE if INDEPENDENT_VIEW_COUNT_KEY in metrics else ESTIMATED_LABELS_NOTE
    lines = [
        f"{object_class.name}: median held-out error {metrics['position_cm']:.2f} cm "
        f"(95% within {metrics['position_p95_cm']:.2f}) and {metrics['heading_deg']:.2f} deg, "
        f"manifold score {metrics['manifold_score']:.1e}, "
        f"from {object_class.range_m[0]:.2f} to {object_class.range_m[1]:.2f} m",
        EXACT_LABELS_NOTE if metadata.has_exact_labels else labels_note,
    ]
    if object_class.symmetry == 0:
        lines.append("It has continuous rotational symmetry, so it gives a position and no heading.")
    elif object_class.symmetry > 1:
        lines.append(f"It has {object_class.symmetry}-fold rotational symmetry, so alone it cannot localise the robot.")
    for start_deg, width_deg in np.degrees(metadata.azimuth_gaps):
        arc = f"{start_deg % 360:.0f} to {(start_deg + width_deg) % 360:.0f} deg"
        lines.append(f"No training views at azimuths from {arc}: sightings from there are rejected.")
    return "\n  ".join(lines)


def write_report(result: TrainingResult, path: Path) -> None:
    """Write the latent manifold, the errors and sample reconstructions of `result` to `path`, as a PNG."""
    figure = Figure(figsize=(13, 7.5), layout="constrained")
    figure.suptitle(format_summary(result.model.metadata), parse_math=False)
    axes = figure.subplot_mosaic([["manifold", "azimuth"], ["manifold", "range"], ["crops", "crops"]])
    labels = result.labels
    errors = result.predicted.compute_residual(labels, result.model.kind.symmetry)
    errors_cm = 100 * labels.range_m * np.hypot(errors[:, 0], errors[:, 2])
    _draw_manifold(axes["manifold"], result)
    _draw_errors(axes["azimuth"], np.degrees(labels.azimuth), "azimuth (deg)", errors_cm)
    _draw_errors(axes["range"], labels.range_m, "range (m)", errors_cm)
    axes["azimuth"].legend()
    _draw_reconstructions(axes["crops"], result)
    write_figure(path, figure)


def _draw_errors(axes: Axes, x: np.ndarray, x_label: str, errors_cm: np.ndarray) -> None:
    axes.plot(x, errors_cm, ".", markersize=3, alpha=0.4)
    bins = np.array_split(np.argsort(x), min(ERROR_BIN_COUNT, len(x)))
    axes.plot(
        [x[indices].mean() for indices in bins], [np.median(errors_cm[indices]) for indices in bins], label="median"
    )
    axes.set(xlabel=x_label, ylabel="position error (cm)", yscale="log")


def _draw_manifold(axes: Axes, result: TrainingResult) -> None:
    """As in the paper's figure 5, plot the first two units of z, with arrows from its last two."""
    predicted, labels = result.predicted.to_pose(), result.labels.to_pose()
    axes.scatter(predicted.x, predicted.y, c=labels.x, s=4 + 40 * (labels.y - labels.y.min()) / np.ptp(labels.y))
    arrows = predicted.select(slice(None, None, max(len(predicted.x) // ARROW_COUNT, 1)))
    axes.quiver(arrows.x, arrows.y, np.cos(arrows.yaw), np.sin(arrows.yaw), color="tab:red", width=0.004)
    axes.fill(*np.transpose(result.model.kind.footprint), color="0.5")
    axes.set(title="Latent manifold (colour: label x; size: label y)", xlabel="z0", ylabel="z1", aspect="equal")


def _draw_reconstructions(axes: Axes, result: TrainingResult) -> None:
    sorted_indices, predicted = np.argsort(result.labels.azimuth), np.array(result.predicted).T
    columns = []
    for index in sorted_indices[np.linspace(0, len(sorted_indices), RECONSTRUCTION_COUNT, endpoint=False).astype(int)]:
        decoded_crop, _ = result.model.decoder.decode(Viewpoint(*predicted[index]))
        columns.append(composite_on_white(np.vstack([result.held_out.crops[index] / 255, decoded_crop])))
    axes.imshow(np.hstack(columns))
    axes.set(title="Held-out crops (top) and their reconstructions (bottom)", xticks=[], yticks=[])
