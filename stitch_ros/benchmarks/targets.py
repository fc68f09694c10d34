"""The target of each benchmark metric, by suite."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np


class UpperBound(NamedTuple):
    """A target that a metric must not exceed."""

    limit: float

    def is_met_by(self, value: float) -> bool:
        """Return whether `value` is at most the limit. NaN is not."""
        return value <= self.limit

    def __str__(self) -> str:
        return f"<= {self.limit:g}"


class LowerBound(NamedTuple):
    """A target that a metric must reach."""

    limit: float

    def is_met_by(self, value: float) -> bool:
        """Return whether `value` is at least the limit. NaN is not."""
        return value >= self.limit

    def __str__(self) -> str:
        return f">= {self.limit:g}"


TARGETS: dict[str, dict[str, UpperBound | LowerBound]] = {
    "building": {
        "trajectory_rmse_cm": UpperBound(2),
        "online_rmse_cm": UpperBound(6),
        "revisit_rmse_cm": UpperBound(3),
        "revisit_tracked_pct": LowerBound(97),
        "image_located_pct": LowerBound(85),
        "image_wrong_pct": UpperBound(0.5),
        "other_building_frames": UpperBound(0),
        "coverage_gap_pct": UpperBound(5),
        "miscalibrated_rmse_cm": UpperBound(2.5),
        "focal_error_pct": UpperBound(0.2),
        "pitch_error_deg": UpperBound(0.1),
        "map_mb": UpperBound(10),
        "map_growth_pct": UpperBound(30),
    },
    "capture": {
        "arc_teach_s": UpperBound(15),
        "arc_located_pct": LowerBound(80),
        "arc_position_cm": UpperBound(1),
        "arc_wrong_pct": UpperBound(0.2),
        "photo_located_pct": LowerBound(85),
        "photo_median_deg": UpperBound(0.04),
        "colmap_over_ours_time": LowerBound(3),
    },
    "demo": {
        "reached_pct": LowerBound(100),
        "collisions": UpperBound(0),
        "pose_rmse_cm": UpperBound(2),
        "realtime_factor": LowerBound(3),
        "startup_s": UpperBound(3),
    },
    "encoder": {
        "teach_s": UpperBound(90),
        "position_cm": UpperBound(0.5),
        "position_p95_cm": UpperBound(3),
        "heading_deg": UpperBound(0.2),
        "manifold_score": UpperBound(1e-4),
        "hidden30_cm": UpperBound(3),
        "mask_off_cm": UpperBound(1.5),
        "relit_cm": UpperBound(1.2),
        "clean_accepted_pct": LowerBound(98),
        "wrong_accepted_pct": UpperBound(0.2),
        "coverage_gap_pct": UpperBound(3),
        "drift_taught_cm": UpperBound(1),
        "symmetric_cm": UpperBound(2),
        "photo_deg": UpperBound(0.3),
    },
    "goals": {
        "place_reached_pct": LowerBound(99),
        "place_accepted_pct": LowerBound(90),
        "image_reached_pct": LowerBound(85),
        "final_cm": UpperBound(0.3),
        "dock_p95_cm": UpperBound(1),
        "false_reached": UpperBound(0),
        "resized_reached_pct": LowerBound(80),
        "collisions": UpperBound(0),
    },
    "map": {
        "map_rmse_cm": UpperBound(0.3),
        "chain_over_joint": LowerBound(3),
        "pose_rmse_cm": UpperBound(0.6),
        "rollout400_cm": UpperBound(3),
        "coverage_gap_pct": UpperBound(4),
        "relocalise_frames": UpperBound(3),
        "moved_repaired_pct": LowerBound(95),
        "update_1000_over_10": UpperBound(2),
        "memory_growth_pct": UpperBound(10),
        "mrclam_pose_cm": UpperBound(15),
        "mrclam_map_cm": UpperBound(10),
    },
    "navigation": {
        "mapped_pct": LowerBound(100),
        "reached_pct": LowerBound(99),
        "final_cm": UpperBound(0.3),
        "final_deg": UpperBound(0.1),
        "spl": LowerBound(0.95),
        "collisions": UpperBound(0),
        "false_reached": UpperBound(0),
    },
    "paper": {
        "paper_position_cm": UpperBound(6),
        "paper_over_ours": LowerBound(5),
        "fit_speedup": LowerBound(100),
        "rotated_pct": LowerBound(100),
        "flattened_pct": LowerBound(85),
        "equivariance_error": UpperBound(1e-12),
        "room_pct": LowerBound(99.5),
        "unknown_room_pct": UpperBound(1),
    },
    "robot": {
        "mask_iou": LowerBound(0.9),
        "pose_rmse_cm": UpperBound(1),
        "reached_pct": LowerBound(99),
        "collisions": UpperBound(0),
        "frame_ms": UpperBound(10),
        "box_taught_cm": UpperBound(3),
        "box_teach_s": UpperBound(400),
    },
    "speed": {
        "tagged_over_ours": LowerBound(2),
        "tagged_over_ours_time": LowerBound(2),
        "colmap_over_ours_time": LowerBound(10),
        "colmap_over_ours": LowerBound(2),
        "frame_10x_over_1x": UpperBound(1.3),
        "tags_over_ours": LowerBound(1),
        "tags_over_ours_p95": LowerBound(2),
        "tags_over_ours_own_masks": LowerBound(1),
        "tags_over_ours_time": LowerBound(1),
        "object_ms": UpperBound(1),
        "library_100_over_10": UpperBound(1.2),
        "objects_6_over_1": UpperBound(2),
        "latency_p99_ms": UpperBound(15),
        "bag_speedup": LowerBound(15),
        "robot_memory_mb": UpperBound(350),
    },
}


def select_worst_metrics(suite: str, results: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """Return the worst value of each metric of `suite` over `results`, which all have the same metrics."""
    worst = {name: np.min if isinstance(target, LowerBound) else np.max for name, target in TARGETS[suite].items()}
    return {name: float(worst[name]([result[name] for result in results])) for name in worst if name in results[0]}
