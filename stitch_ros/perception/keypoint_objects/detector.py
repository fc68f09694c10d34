"""Detection and tracking of upright keypoint objects in the images of a robot's camera."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from pydantic import Field

from stitch_ros.config import Settings
from stitch_ros.geometry.camera import Camera
from stitch_ros.geometry.se3 import build_transform, compute_rotation_angle, to_rotation_matrix
from stitch_ros.interfaces.sighting import Sighting, SightingStatus
from stitch_ros.perception.keypoint_objects.alignment import PatchAligner
from stitch_ros.perception.keypoint_objects.colours import measure_colour_cast
from stitch_ros.perception.keypoint_objects.features import extract_features
from stitch_ros.perception.keypoint_objects.image import PinholeImage, undistort_image
from stitch_ros.perception.keypoint_objects.locator import LocatorConfig
from stitch_ros.perception.keypoint_objects.model import KeypointModel
from stitch_ros.perception.keypoint_objects.pose_solver import PoseEstimate, UprightPrior
from stitch_ros.perception.keypoint_objects.search import (
    SAME_POSE_RAD,
    Instance,
    measure_mirror_ratio,
    search_instances,
)
from stitch_ros.perception.keypoint_objects.sightings import SightingConfig, create_segment, create_sighting
from stitch_ros.perception.protocols import Detection
from stitch_ros.perception.search_schedule import SearchSchedule, SearchScheduleConfig
from stitch_ros.perception.segment import convert_to_rgb


class KeypointDetectorConfig(Settings):
    """How keypoint objects are found in a robot's images."""

    search_period_frames: int = Field(5, ge=1, description="In a video, frames between two searches for new objects")
    tilt_sigma_deg: float = Field(0.3, gt=0, description="Standard deviation of an object's tilt, with the mount's")
    max_colour_cast: float = Field(1.6, gt=1, description="Largest ratio of two channels' gains relative to training")
    max_mirror_ratio: float = Field(
        0.78, gt=0, le=1, description="With a higher relative score in the flipped image, a sighting is not trusted"
    )
    max_alternative_distance_m: float = Field(
        0.2, ge=0, description="An equally likely camera position within this distance only adds to the covariance"
    )
    locator: LocatorConfig = LocatorConfig()
    sighting: SightingConfig = SightingConfig()
    schedule: SearchScheduleConfig = SearchScheduleConfig()


class KeypointDetector:
    """Finds every instance of `models`, which are given by class name.

    Unless `rejects_mirrored`, the search of the flipped image is omitted, which halves the time of a search.
    """

    def __init__(
        self, models: Mapping[str, KeypointModel], config: KeypointDetectorConfig, rejects_mirrored: bool = True
    ) -> None:
        self._models, self._config, self._rejects_mirrored = models, config, rejects_mirrored
        self._schedule = SearchSchedule(models, config.schedule)
        self._tracks: list[Instance] = []
        self._frames_until_search = 0

    def detect_objects(self, image: np.ndarray, camera: Camera, video: bool) -> list[Detection]:
        """Return the objects in the upright `image` of `camera`.

        With `video`, those of the previous image are tracked, and new ones are searched for only periodically.
        """
        return [
            (
                create_segment(best.alignment.patches.rows["position"], best.pose, image, camera),
                self._create_sighting(best, alternatives, camera),
            )
            for best, *alternatives in self._find_objects(image, camera, video)
        ]

    def estimate_poses(self, image: np.ndarray, camera: Camera) -> list[PoseEstimate]:
        """Return the 6-DoF poses of the unambiguous objects in the single upright `image` of `camera`."""
        groups = self._find_objects(image, camera, video=False)
        return [best.alignment.estimate for best, *alternatives in groups if self._is_unambiguous(best, alternatives)]

    def _find_objects(self, image: np.ndarray, camera: Camera, video: bool) -> list[list[Instance]]:
        """Return the instances that may explain each object, the best first."""
        if not self._models:
            return []
        config, pinhole = self._config.locator, PinholeImage.from_camera(image, camera)
        prior = UprightPrior(camera.mount.R_camera_optical[2], np.radians(self._config.tilt_sigma_deg))
        tracks = self._tracks if video else []
        instances = [item for track in tracks if (item := self._track_instance(track, pinhole, prior))]
        self._frames_until_search -= 1
        has_lost_object = len(self._group_instances(instances)) < len(self._group_instances(tracks))
        if not video or has_lost_object or self._frames_until_search <= 0:
            self._frames_until_search = self._config.search_period_frames
            features, rgb = extract_features(pinhole, config.features), convert_to_rgb(undistort_image(image, camera))
            for name in self._schedule.select_classes() if video else self._models:
                aligner = PatchAligner(self._models[name], pinhole, config.alignment, prior)
                known = [instance for instance in instances if instance.model is aligner.model]
                instances = [instance for instance in instances if instance not in known]
                candidates = [
                    instance
                    for instance in search_instances(aligner, features, config, known)
                    if measure_colour_cast(instance.alignment, rgb) < self._config.max_colour_cast
                ]
                for group in self._group_instances(known + candidates):
                    ratio = min(instance.mirror_ratio for instance in group) if self._rejects_mirrored else 0.0
                    if ratio > self._config.max_mirror_ratio:
                        ratio = measure_mirror_ratio(group[0], aligner, features, config)
                    instances += [replace(instance, mirror_ratio=ratio) for instance in group]
        groups = self._group_instances(instances)
        if video:
            self._tracks = [instance for group in groups for instance in group]
            self._schedule.record_detections([group[0].model.kind.name for group in groups])
        return groups

    def _group_instances(self, instances: list[Instance]) -> list[list[Instance]]:
        """Group `instances` that overlap. Weak groups, repeated poses and much lower scores are dropped."""
        groups: list[list[Instance]] = []
        for instance in sorted(instances, key=lambda instance: -instance.score):
            group = next((group for group in groups if group[0].overlaps_box(instance.box)), None)
            if group is None:
                if instance.score > self._config.locator.min_score:
                    groups.append([instance])
            elif instance.compute_score_ratio(group[0]) > self._config.locator.alternative_score_ratio and not any(
                other.model is instance.model and compute_rotation_angle(other.pose, instance.pose) < SAME_POSE_RAD
                for other in group
            ):
                group.append(instance)
        return groups

    def _is_unambiguous(self, instance: Instance, alternatives: list[Instance]) -> bool:
        return instance.mirror_ratio <= self._config.max_mirror_ratio and all(
            other.model is instance.model
            and np.linalg.norm(other.camera_position - instance.camera_position)
            < self._config.max_alternative_distance_m
            for other in alternatives
        )

    def _create_sighting(self, instance: Instance, alternatives: list[Instance], camera: Camera) -> Sighting:
        error = self._config.locator.min_score / instance.score
        other_poses = [other.pose for other in alternatives if other.model is instance.model]
        estimate, config = instance.alignment.estimate, self._config.sighting
        sighting = create_sighting(instance.model, estimate, other_poses, camera, error, config)
        if instance.mirror_ratio > 1 / self._config.max_mirror_ratio:
            return replace(sighting, kind=None, verdict=SightingStatus.UNKNOWN)
        if sighting.is_trusted and not self._is_unambiguous(instance, alternatives):
            has_other_class = any(other.model is not instance.model for other in alternatives)
            return replace(sighting, verdict=SightingStatus.LOOK_ALIKE if has_other_class else SightingStatus.UNCERTAIN)
        return sighting

    def _track_instance(self, track: Instance, image: PinholeImage, prior: UprightPrior) -> Instance | None:
        config = self._config.locator
        predicted = build_transform(to_rotation_matrix(track.bearing_rate * prior.up), np.zeros(3)) @ track.pose
        alignment = PatchAligner(track.model, image, config.alignment, prior).align_pose(predicted)
        if not (alignment and alignment.score > config.min_candidate_score):
            return None
        before, after = track.pose[:3, 3], alignment.estimate.T_optical_object[:3, 3]
        bearing_rate = float(np.arctan2(np.cross(before, after) @ prior.up, before @ after))
        return replace(track, alignment=alignment, bearing_rate=bearing_rate)


def merge_detections(
    detections: list[Detection], keypoint_detections: list[Detection], max_overlap: float
) -> list[Detection]:
    """Return one detection per object, from `detections` of masks or autoencoders and from `keypoint_detections`.

    A keypoint sighting replaces that of a segment which it overlaps by more than `max_overlap`, unless that is trusted.
    """
    merged = list(detections)
    for segment, sighting in keypoint_detections:
        overlaps = [segment.compute_overlap(other) * (merged[i][1] is own) for i, (other, own) in enumerate(detections)]
        if max(overlaps, default=0) <= max_overlap:
            merged.append((segment, sighting))
            continue
        candidates = [index for index, overlap in enumerate(overlaps) if overlap > max_overlap]
        index = max(candidates, key=lambda i: overlaps[i] * min(segment.pixel_count, detections[i][0].pixel_count))
        if sighting.kind and not detections[index][1].is_trusted:
            merged[index] = detections[index][0], sighting
    return merged
