"""The conditions under which a model is valid for a camera."""

from collections.abc import Iterable

from stitch_ros.perception.keypoint_objects.model import KeypointMetadata
from stitch_ros.perception.metadata import ModelMetadata

CAMERA_HEIGHT_TOLERANCE_M = 0.01
MAX_LISTED_NAME_COUNT = 5


def find_incompatibility(
    metadata: ModelMetadata | KeypointMetadata, height_m: float, is_greyscale: bool, tolerance_m: float
) -> str | None:
    """Return why the model with `metadata` is invalid for a camera at `height_m`, or None if it is valid."""
    if isinstance(metadata, KeypointMetadata):
        return None if metadata.is_metric else "the photographs' poses have no known unit: train with --size"
    if abs(metadata.camera_height_m - height_m) > tolerance_m:
        return (
            f"the camera is {height_m:.3g} m above the floor, and training used {metadata.camera_height_m:.3g} m: "
            f"train with --camera-height {height_m:.3g}"
        )
    if metadata.is_greyscale != is_greyscale:
        image_type, trained_type = ("greyscale", "colour") if is_greyscale else ("colour", "greyscale")
        return f"the image is {image_type}, and training used {trained_type} images: train from a bag of this camera"
    return None


def describe_skipped_models(reasons_by_name: Iterable[tuple[str, str]]) -> str:
    """Return one log line for pairs of a model's name and the reason that it is skipped."""
    names_by_reason: dict[str, list[str]] = {}
    for name, reason in reasons_by_name:
        names_by_reason.setdefault(reason, []).append(name)
    return "; ".join(
        f"not using the models {_list_names(names)}: {reason}" for reason, names in names_by_reason.items()
    )


def _list_names(names: list[str]) -> str:
    omitted_count = len(names) - MAX_LISTED_NAME_COUNT
    return ", ".join(names[:MAX_LISTED_NAME_COUNT]) + (f" and {omitted_count} more" if omitted_count > 0 else "")
