"""A single pass over a training sequence, which keeps the crops and discards the images."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from stitch_ros.errors import InputError
from stitch_ros.geometry.camera import Camera
from stitch_ros.geometry.se2 import SE2, SE2Array
from stitch_ros.interfaces.sighting import AngularExtent
from stitch_ros.perception.segment import Segment, convert_to_rgb, split_segments
from stitch_ros.training.augmentation import augment_shading
from stitch_ros.training.dataset import CropDataset, build_crop_dataset
from stitch_ros.training.sequence import MIN_VIEW_COUNT, TrainingSequence, TrainingView

SEGMENTER_VIEW_COUNT = 1500
MIN_CROPS_PER_VIEW = 2
MIN_MOTION_VARIANCE = 1e-8


@dataclass(frozen=True, eq=False)
class PreprocessedSequence:
    """The V views of a sequence in which the whole object is visible."""

    dataset: CropDataset
    T_odom_camera: SE2Array  # (V,)
    motion_sigmas: np.ndarray  # (V - 1, 3): of the odometry between consecutive views.
    edge_bearings: np.ndarray  # (V, 2): of the mask's right and left edges.
    floor_ranges_m: np.ndarray  # (V,): where the mask's lowest ray meets the floor.
    segmenter_samples: list[Segment]  # An evenly spaced subset.
    is_greyscale: bool


def preprocess_sequence(
    sequence: TrainingSequence, crop_count: int, rng: np.random.Generator, on_view: Callable[[], object]
) -> PreprocessedSequence:
    """Extract about `crop_count` crops from `sequence`, and call `on_view` for each of its views.

    Raise InputError if fewer than MIN_VIEW_COUNT views show the whole object.
    """
    _check_view_count(sequence.view_count, "are available")
    camera = sequence.camera.upright
    poses: list[SE2] = []
    extents: list[AngularExtent] = []
    cumulative_variances: list[np.ndarray] = []
    segmenter_samples: list[Segment] = []
    segmenter_stride = max(sequence.view_count // SEGMENTER_VIEW_COUNT, 1)
    is_greyscale = True

    def iterate_segments() -> Iterator[Segment]:
        nonlocal is_greyscale
        variance, previous_pose = np.zeros(3), None
        for view in islice(sequence.views, sequence.view_count):
            on_view()
            pose = view.T_odom_camera
            if sequence.odometry_noise and previous_pose is not None:
                variance = variance + sequence.odometry_noise.compute_sigmas(previous_pose.inverse() @ pose) ** 2
            previous_pose = pose
            is_greyscale = is_greyscale and view.image.ndim == 2
            for segment in extract_whole_segments(view, sequence.camera):
                if len(poses) % segmenter_stride == 0:
                    segmenter_samples.append(augment_shading(segment, rng) if sequence.has_fixed_lighting else segment)
                poses.append(pose)
                cumulative_variances.append(variance)
                extents.append(segment.compute_extent(camera))
                yield segment

    crops_per_view = max(crop_count // sequence.view_count, MIN_CROPS_PER_VIEW)
    dataset = build_crop_dataset(iterate_segments(), camera, crops_per_view, rng, sequence.has_fixed_lighting)
    _check_view_count(len(poses), "show the whole object")
    return PreprocessedSequence(
        dataset,
        SE2Array.stack(poses),
        motion_sigmas=np.sqrt(np.diff(cumulative_variances, axis=0) + MIN_MOTION_VARIANCE),
        edge_bearings=np.array([(extent.right, extent.left) for extent in extents]),
        floor_ranges_m=np.array([extent.floor_range_m for extent in extents]),
        segmenter_samples=segmenter_samples,
        is_greyscale=is_greyscale,
    )


def extract_whole_segments(view: TrainingView, camera: Camera) -> list[Segment]:
    """Return the upright segment of `view`, which `camera` took, or no segment if it is empty or truncated."""
    rgb, labels, camera = camera.make_upright(convert_to_rgb(view.image), (view.mask != 0).view(np.uint8))
    assert labels is not None
    return [segment for segment in split_segments(rgb, labels) if not segment.is_truncated(camera)]


def _check_view_count(view_count: int, predicate: str) -> None:
    if view_count < MIN_VIEW_COUNT:
        raise InputError(f"only {view_count} views {predicate}, and training needs at least {MIN_VIEW_COUNT}")
