"""The paper's encoder: the model with the lowest reconstruction error classifies a segment, subject to a threshold."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from stitch_ros.errors import InputError
from stitch_ros.geometry.camera import Camera
from stitch_ros.geometry.representation import from_latent
from stitch_ros.geometry.viewpoint import Viewpoint
from stitch_ros.interfaces.sighting import Sighting, SightingStatus
from stitch_ros.paper.autoencoder import extract_observation
from stitch_ros.paper.model import PaperModel, encode_observations
from stitch_ros.perception.compatibility import CAMERA_HEIGHT_TOLERANCE_M
from stitch_ros.perception.library_paths import find_models, get_paper_library
from stitch_ros.perception.protocols import Detection
from stitch_ros.perception.segment import MAX_CLASSIFIED_SEGMENT_COUNT, Segment, convert_to_rgb, split_segments
from stitch_ros.perception.validation import make_unrecognised_sighting

HALF_FOV_TOLERANCE_RAD = 0.01


def load_paper_library(library: Path | None) -> list[PaperModel]:
    """Return the models in the directory `library`, by default the shipped ones. Raise InputError if it has none."""
    directory = library or get_paper_library()
    if not (paths := find_models(directory)):
        raise InputError(f"no models in {directory}: run `stitch paper` to train them")
    return [PaperModel.load(path) for path in paths]


class PaperEncoder:
    """Encodes masked images with `models`. The method has no other landmarks, so another camera is an error."""

    def __init__(self, models: Iterable[PaperModel]) -> None:
        self.models = {model.kind.name: model for model in models}
        self.incompatible_models: list[str] = []

    def encode(self, image: np.ndarray, mask: np.ndarray | None, camera: Camera, video: bool = False) -> list[Sighting]:
        """Return one sighting per label of `mask` in the `image` of `camera`. `video` has no effect."""
        return [sighting for _, sighting in self.encode_segments(image, mask, camera)]

    def encode_segments(
        self, image: np.ndarray, mask: np.ndarray | None, camera: Camera, video: bool = False
    ) -> list[Detection]:
        """Like `encode`, with the segment of each sighting, in the image that `camera.make_upright` returns."""
        image, mask, camera = camera.make_upright(convert_to_rgb(image), mask)
        self._check_camera(camera)
        if mask is None:
            raise InputError("the paper's method needs masks")
        segments = split_segments(image, mask)
        largest_segments = set(sorted(segments, key=lambda segment: -segment.mask.size)[:MAX_CLASSIFIED_SEGMENT_COUNT])
        sightings = self._classify_segments([item for item in segments if item in largest_segments], image, camera)
        return [
            (segment, sightings.get(segment) or make_unrecognised_sighting(segment.compute_extent(camera), False))
            for segment in segments
        ]

    def _classify_segments(self, segments: list[Segment], image: np.ndarray, camera: Camera) -> dict[Segment, Sighting]:
        if not segments or not (models := list(self.models.values())):
            return {}
        observations = np.array([extract_observation(image, segment.to_image_mask(camera)) for segment in segments])
        latents, errors = map(np.array, zip(*(encode_observations(model.network, observations) for model in models)))
        sightings = {}
        for segment_index, (segment, model_index) in enumerate(zip(segments, errors.argmin(axis=0))):
            model = models[model_index]
            error = float(errors[model_index, segment_index] / model.metadata.error_threshold)
            sightings[segment] = Sighting(
                model.kind.name if error < 1 else None,
                Viewpoint.from_pose(from_latent(latents[model_index, segment_index])),
                verdict=SightingStatus.TRUSTED if error < 1 else SightingStatus.UNKNOWN,
                reconstruction_error=error,
                extent=segment.compute_extent(camera),
            )
        return sightings

    def _check_camera(self, camera: Camera) -> None:
        for name, model in self.models.items():
            height_m, half_fov = model.metadata.camera_height_m, model.metadata.half_fov
            if (
                abs(height_m - camera.mount.height_m) > CAMERA_HEIGHT_TOLERANCE_M
                or abs(half_fov - camera.half_fov) > HALF_FOV_TOLERANCE_RAD
            ):
                raise InputError(
                    f"the paper's method needs the camera that {name} was trained with: {height_m:.3g} m above the "
                    f"floor, with a horizontal field of view of {np.degrees(2 * half_fov):.0f} degrees. This camera "
                    f"has {camera.mount.height_m:.3g} m and {np.degrees(2 * camera.half_fov):.0f} degrees"
                )
