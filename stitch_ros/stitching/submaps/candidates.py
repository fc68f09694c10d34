"""Selects the stored views whose points may be in an image."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from stitch_ros.geometry.se2 import SE2
from stitch_ros.stitching.submaps.config import MatchingConfig
from stitch_ros.stitching.submaps.projection import Lens
from stitch_ros.stitching.submaps.store import SubmapStore, concatenate_views

FIELD_MARGIN = 0.12  # How far outside the image, in normalised coordinates, a point may be predicted and still match.


@dataclass(frozen=True, eq=False)
class Candidates:
    """Views whose points may be in the image, one row each."""

    point_ids: np.ndarray
    points: np.ndarray  # POINT rows, in the map's frame.
    descriptors: np.ndarray  # uint8.
    view_changes: np.ndarray  # 0 from where the view was taken; 1 at the largest change that may still match.


def get_nearby_view_sets(store: SubmapStore, pose: SE2, config: MatchingConfig) -> list[tuple[SE2, np.ndarray]]:
    """Return T_map_submap and the views of each submap of `store` that is searched from `pose`."""
    submaps = store.find_nearby(pose, config.search_radius_m)[: config.max_submap_count]
    return [(submap.pose, submap.views) for submap in submaps]


def gather_candidates(
    store: SubmapStore, view_sets: Iterable[tuple[SE2, np.ndarray]], pose: SE2, lens: Lens, config: MatchingConfig
) -> Candidates:
    """Return the views that resemble what a camera at `pose` sees. `view_sets` pairs T_map_submap with VIEW rows."""
    half_fov = np.arctan(lens.half_size[0] + FIELD_MARGIN)
    views = concatenate_views(view_sets)
    rows = np.flatnonzero(np.cos(views["azimuth"] - pose.yaw) > np.cos(half_fov + config.max_view_angle_rad / 2))
    point_ids = views["point"][rows]
    rays, origins, inverse_ranges = store.read_rays(point_ids)
    rays += inverse_ranges * origins
    now = rays - inverse_ranges * complex(pose.x, pose.y)
    change = now / (rays - inverse_ranges * views["position"].view(np.complex64)[rows, 0])
    ratios = np.abs(change)
    changes = np.sqrt(
        np.abs(2 - 2 * change.real / ratios) / config.max_view_angle_rad**2
        + np.square(np.log(ratios) / np.log(config.max_range_ratio))
    )
    is_in_view = (now * np.exp(-1j * pose.yaw)).real > np.cos(half_fov) * np.abs(now)
    kept = np.flatnonzero((changes < 1) & is_in_view)
    if len(kept) > config.max_candidate_count:
        kept = kept[np.argpartition(changes[kept], config.max_candidate_count)[: config.max_candidate_count]]
    descriptors = views.take(rows[kept])["descriptor"]
    return Candidates(point_ids[kept], store.read_points(point_ids[kept]), descriptors, changes[kept])
