"""Detection and tracking of trained objects in an image that has no mask."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from pydantic import Field

from stitch_ros.config import Settings
from stitch_ros.geometry.camera import Camera
from stitch_ros.interfaces.sighting import ObjectClass, Sighting, SightingStatus
from stitch_ros.perception.model import ObjectModel
from stitch_ros.perception.protocols import Detection
from stitch_ros.perception.search_schedule import SearchSchedule, SearchScheduleConfig
from stitch_ros.perception.segment import Segment
from stitch_ros.perception.segmenter import TILE_SHIFTS_PX, ImageSegmenter, SegmenterConfig


class DetectorConfig(Settings):
    """The thresholds for accepting the segments that the models' own networks predict."""

    variance_factor: float = Field(
        2.5**2, ge=1, description="The variance with predicted masks, relative to that with the masks of calibration"
    )
    nominal_error: float = Field(0.55, gt=0, description="Above this normalised error, sigmas grow in proportion to it")
    max_added_sigma_m: float = Field(0.05, gt=0, description="If that adds more to the position, it is uncertain")
    max_log_range_sigma: float = Field(0.1, gt=0, description="A segment with a less certain range is discarded")
    min_area_ratio: float = Field(0.08, ge=0, description="Minimum frontal area over the squared footprint radius")
    near_image_fraction: float = Field(
        0.03, ge=0, le=1, description="A truncated segment this large is kept, since it may be too near to encode"
    )
    max_overlap: float = Field(0.5, ge=0, le=1, description="Of two segments that overlap more, the better is kept")
    search_period_frames: int = Field(2, ge=1, description="Frames between searches, while no tracked object is lost")
    segmenter: SegmenterConfig = SegmenterConfig()
    schedule: SearchScheduleConfig = SearchScheduleConfig()


class _Track(NamedTuple):
    """An object in one frame of a video."""

    segment: Segment
    sighting: Sighting
    velocity_px: np.ndarray  # (2,): x and y per frame.


class Detector:
    """Proposes segments with the networks of `models`, and keeps those that `encode_segment` confirms."""

    def __init__(
        self,
        models: Mapping[str, ObjectModel],
        encode_segment: Callable[[Segment, Camera], Sighting],
        config: DetectorConfig,
    ) -> None:
        self._models, self._encode_segment, self._config = models, encode_segment, config
        self._schedule = SearchSchedule(models, config.schedule)
        self._tracks: list[_Track] = []
        self._frame_index = 0

    def detect_objects(self, image: np.ndarray, camera: Camera, video: bool) -> list[Detection]:
        """Return the objects in the upright RGB `image` of `camera`.

        With `video`, those of the previous image are tracked, and only the scheduled classes are searched for.
        """
        if not self._models:
            return []
        segmenter = ImageSegmenter(image, camera.K[0, 0], self._config.segmenter)
        candidates = self._track_objects(segmenter, camera) if video else []
        trusted_segments = [track.segment for track in candidates if track.sighting.is_trusted]
        for name in self._select_classes(candidates) if video else self._models:
            detections = self._detect_class(self._models[name], segmenter, camera, trusted_segments)
            candidates += [_Track(*detection, np.zeros(2)) for detection in detections]
        tracks: list[_Track] = []
        for track in sorted(candidates, key=lambda t: (not t.sighting.is_trusted, t.sighting.reconstruction_error)):
            if not any(track.segment.compute_overlap(other.segment) > self._config.max_overlap for other in tracks):
                tracks.append(track)
        if video:
            self._tracks, self._frame_index = tracks, self._frame_index + 1
            self._schedule.record_detections([str(track.sighting.kind) for track in tracks])
        return [(segment, sighting) for segment, sighting, _ in tracks]

    def _track_objects(self, segmenter: ImageSegmenter, camera: Camera) -> list[_Track]:
        """Segment each object of the previous frame in a tile at its predicted position.

        The objects share the shifted tiles, since the errors of several objects also average out.
        """
        tracks, shift_count = [], max(len(TILE_SHIFTS_PX) // max(len(self._tracks), 1), 1)
        first_index = shift_count * self._frame_index % len(TILE_SHIFTS_PX)
        shifts = TILE_SHIFTS_PX[first_index : first_index + shift_count]
        for previous, sighting, velocity_px in self._tracks:
            model = self._models[str(sighting.kind)]
            segment = segmenter.track_segment(model.segmenter, previous, velocity_px, model.decoder.brightness, shifts)
            if segment and (detection := self._confirm_segment(model, segment, camera)):
                x, y, width, height = np.subtract(segment.compute_bounding_rect(), previous.compute_bounding_rect())
                tracks.append(_Track(*detection, np.array([x + width / 2, y + height / 2])))
        return tracks

    def _select_classes(self, tracks: Sequence[_Track]) -> list[str]:
        """Return the classes to search for in a frame in which `tracks` were found again."""
        before, after = (
            Counter(str(track.sighting.kind) for track in items if track.sighting.is_trusted)
            for items in (self._tracks, tracks)
        )
        lost = before - after
        if after and not lost and self._frame_index % self._config.search_period_frames:
            return []
        return self._schedule.select_classes(after.keys() - lost.keys())

    def _detect_class(
        self, model: ObjectModel, segmenter: ImageSegmenter, camera: Camera, known_segments: Sequence[Segment]
    ) -> Iterator[Detection]:
        for segment in segmenter.find_segments(model.segmenter, known_segments):
            detection = self._confirm_segment(model, segment, camera)
            if (
                detection
                and detection[1].verdict is not SightingStatus.TOO_FAR
                and (refined := segmenter.refine_segment(model.segmenter, segment, model.decoder.brightness))
            ):
                detection = self._confirm_segment(model, refined, camera)
            if detection:
                yield detection

    def _confirm_segment(self, model: ObjectModel, segment: Segment, camera: Camera) -> Detection | None:
        sighting = self._encode_segment(segment, camera)
        if not is_plausible(model.kind, segment, sighting, camera, self._config):
            return None
        return segment, account_for_mask_error(sighting, self._config)


def account_for_mask_error(sighting: Sighting, config: DetectorConfig) -> Sighting:
    """Return `sighting` with the covariance for a predicted mask, and not trusted if it fits too poorly for its range.

    Compression artefacts displace such a mask, and raise the reconstruction error as they do.
    """
    error_factor = max(sighting.reconstruction_error / config.nominal_error, 1) if sighting.is_trusted else 1
    covariance = config.variance_factor * sighting.covariance
    added_variance = (error_factor**2 - 1) * (covariance[0, 0] + covariance[2, 2] * bool(sighting.symmetry))
    is_uncertain = sighting.viewpoint.range_m * np.sqrt(added_variance) > config.max_added_sigma_m
    verdict = SightingStatus.UNCERTAIN if is_uncertain else sighting.verdict
    return replace(sighting, covariance=error_factor**2 * covariance, verdict=verdict)


def is_plausible(
    object_class: ObjectClass, segment: Segment, sighting: Sighting, camera: Camera, config: DetectorConfig
) -> bool:
    """Return whether `sighting` identifies `segment` as `object_class`, with a plausible size and range.

    Every detection becomes an obstacle, so this must reject marks on a floor that has the object's colour.
    """
    if sighting.kind != object_class.name:
        return False
    pixel_count = segment.pixel_count
    if segment.touches_image_border(camera) and pixel_count > config.near_image_fraction * camera.width * camera.height:
        return True
    area_m2 = pixel_count * (sighting.extent.floor_range_m / camera.K[0, 0]) ** 2
    is_large_enough = area_m2 > config.min_area_ratio * object_class.radius_m**2
    return bool(is_large_enough and sighting.covariance[0, 0] < config.max_log_range_sigma**2)
