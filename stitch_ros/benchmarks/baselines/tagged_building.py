"""The tagged-building baseline: printed AprilTags on the walls, which the stitcher maps as objects."""

from collections.abc import Iterator
from dataclasses import replace

import cv2
import numpy as np

from stitch_ros.benchmarks.baselines.apriltag import Detections, draw_tag, fit_planar_pose
from stitch_ros.geometry.camera import Camera
from stitch_ros.geometry.se2 import SE2
from stitch_ros.geometry.viewpoint import Viewpoint
from stitch_ros.interfaces.sighting import ObjectClass, Sighting
from stitch_ros.simulation.config import SimulatorConfig
from stitch_ros.simulation.floor_plan import RESOLUTION_M
from stitch_ros.simulation.posters import Poster
from stitch_ros.simulation.scene import Scene
from stitch_ros.simulation.simulator import Simulator
from stitch_ros.simulation.world import World
from stitch_ros.stitching.config import KeyframeConfig, StitcherConfig

TAG_SIZE_M, PAPER_SIZE_M, TAG_SPACING_M = 0.16, 0.2, 2.0
PROBE_DISTANCE_M = 0.35  # Surfaces are probed from this far away, which must be free floor.
MAX_UNEVENNESS_M, SURFACE_GAP_M = 0.03, 0.004
TANGENT_CELL_COUNT = 5
CORNER_SIGMA_PX = 0.2
BEARING_SIGMA_RAD, LOG_RANGE_SIGMA = 0.0005, 0.002  # Errors that do not shrink as the tag comes nearer.
MIN_FLIP_SIGMA_COUNT, MAX_FLIPPED_AZIMUTH_SIGMA = 3.0, 0.05
AMBIGUOUS_AZIMUTH_SIGMA = 2.0  # So wide that many such sightings together still say nothing.
# More keyframes than the default lower the error.
STITCHER_CONFIG = StitcherConfig(
    objects_may_move=False, lost_spread_m=2.0, keyframes=KeyframeConfig(max_per_view_bin=12)
)
_CORNERS = TAG_SIZE_M / 2 * np.array([(0, -1, 1), (0, 1, 1), (0, 1, -1), (0, -1, -1)])


def create_tag_posters(scene: Scene, config: SimulatorConfig, revisit_config: SimulatorConfig) -> list[Poster]:
    """Return a tag for every TAG_SPACING_M of the outline of `scene`'s free floor, at the camera's height.

    A tag goes on the first flat surface after that distance that is the same under `config` and `revisit_config`.
    """
    with Simulator(scene, config) as simulator, Simulator(scene, revisit_config) as revisit:
        height_m, building, poses = simulator.camera.mount.height_m, simulator.world.building, []
        assert building
        for contour in simulator.floor_plan.contours:
            next_distance_m = 0.0
            for distance_m, probe in _sample_probes(contour):
                if distance_m >= next_distance_m and simulator.floor_plan.get_clearance_m(probe.position) > 0:
                    pose = _find_flat_surface(simulator.world, probe, height_m)
                    other = pose and _find_flat_surface(revisit.world, probe, height_m)
                    if pose and other and pose.is_near(other, 1e-4, 1e-4):
                        poses.append(pose)
                        next_distance_m = distance_m + TAG_SPACING_M
    images = (cv2.cvtColor(draw_tag(tag_id), cv2.COLOR_GRAY2RGB) for tag_id in range(len(poses)))
    return [Poster(pose, height_m + building.floor_height_m, PAPER_SIZE_M, image) for pose, image in zip(poses, images)]


def create_tag_classes(tag_count: int) -> list[ObjectClass]:
    """Return the object classes of the tags with ids below `tag_count`."""
    footprint = tuple((x, y * PAPER_SIZE_M / 2) for x, y in ((0.0, -1), (0.0, 1), (-0.01, 1), (-0.01, -1)))
    return [ObjectClass(str(tag_id), footprint, (0.2, 8.0)) for tag_id in range(tag_count)]


def compute_tag_sightings(detections: Detections, camera: Camera) -> list[Sighting]:
    """Return a sighting for each of `detections` by the level pinhole `camera`.

    A small tag looks nearly the same from two mirrored directions. If so, its azimuth's sigma covers both.
    """
    sightings, sigma = [], CORNER_SIGMA_PX / camera.K[0, 0]
    for tag_id, pixels in detections.items():
        T_camera_tag, unit_covariance = fit_planar_pose(_CORNERS, (camera.K[:2, 2] - pixels) / camera.K[0, 0])
        if unit_covariance is None:
            continue
        viewpoint, (x, y, _) = Viewpoint.from_pose(T_camera_tag.inverse()), T_camera_tag
        jacobian = np.array([(x, y, 0), (-y, x, 0), (-y, x, -(x * x + y * y))]) / (x * x + y * y)
        covariance = sigma**2 * jacobian @ unit_covariance @ jacobian.T
        covariance += np.diag([LOG_RANGE_SIGMA, BEARING_SIGMA_RAD, BEARING_SIGMA_RAD]) ** 2
        flip_sigma = 2 * sigma * (x / TAG_SIZE_M) ** 2  # Of the azimuth, from the heights of the two sides alone.
        if abs(viewpoint.azimuth) < MIN_FLIP_SIGMA_COUNT * flip_sigma and flip_sigma > MAX_FLIPPED_AZIMUTH_SIGMA:
            covariance[2] = covariance[:, 2] = 0
            covariance[2, 2] = AMBIGUOUS_AZIMUTH_SIGMA**2
            viewpoint = replace(viewpoint, azimuth=0.0)
        sightings.append(Sighting(str(tag_id), viewpoint, covariance))
    return sightings


def _sample_probes(contour: np.ndarray) -> Iterator[tuple[float, SE2]]:
    """Yield the distance along the closed `contour` (N, 2), and a pose that faces it from its left, at every cell."""
    closed = np.vstack([contour, contour[:1]])
    vertex_distances_m = np.append(0, np.linalg.norm(np.diff(closed, axis=0), axis=1).cumsum())
    distances_m = np.arange(0, vertex_distances_m[-1], RESOLUTION_M)
    points = np.column_stack([np.interp(distances_m, vertex_distances_m, column) for column in closed.T])
    tangents = np.roll(points, -TANGENT_CELL_COUNT, axis=0) - np.roll(points, TANGENT_CELL_COUNT, axis=0)
    for distance_m, (x, y), (dx, dy) in zip(distances_m.tolist(), points.tolist(), tangents.tolist(), strict=True):
        yield distance_m, SE2(x, y, np.arctan2(dy, dx) + np.pi / 2) @ SE2(-PROBE_DISTANCE_M)


def _find_flat_surface(world: World, probe: SE2, height_m: float) -> SE2 | None:
    """Return T_world_tag on the surface in front of `probe`, if it is flat over a sheet of paper at `height_m`."""
    bearings = np.arctan(np.linspace(-0.5, 0.5, 5) * PAPER_SIZE_M / PROBE_DISTANCE_M)
    heights_m = height_m + np.linspace(-0.5, 0.5, 3) * PAPER_SIZE_M
    ranges_m = np.array([world.cast_rays(probe.position, z, probe.yaw + bearings, 2.0) for z in heights_m])
    if ranges_m.max() > 2 * PROBE_DISTANCE_M:
        return None
    ahead, left = (ranges_m * np.cos(bearings)).ravel(), (ranges_m * np.sin(bearings)).ravel()
    slope = np.polyfit(left, ahead, 1)[0]
    offsets_m = ahead - slope * left
    if np.ptp(offsets_m) > MAX_UNEVENNESS_M:
        return None
    return probe @ SE2(offsets_m.min() - SURFACE_GAP_M, 0.0, np.pi - np.arctan(slope))
