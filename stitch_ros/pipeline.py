"""The frame loop that the stitcher node, offline mapping and the benchmarks share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from stitch_ros.geometry.camera import Camera
from stitch_ros.geometry.grid import Grid
from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.keypoints import Keypoints
from stitch_ros.interfaces.laser_scan import LaserScan
from stitch_ros.interfaces.sighting import Sighting, get_positions_by_class
from stitch_ros.sensors.messages import NS_PER_S
from stitch_ros.sensors.odometry_buffer import MAX_MEASUREMENT_INTERVAL_NS, OdometryBuffer
from stitch_ros.sensors.scan_buffer import ScanBuffer
from stitch_ros.sensors.time_offset import MotionMeasurement, PointBearings, TimeOffsetState
from stitch_ros.stitching.initial_calibration import FocalLengthCheck, ObjectCalibrator
from stitch_ros.stitching.localiser import Frame, FrameResult, Localiser
from stitch_ros.stitching.submaps.calibration import Calibration
from stitch_ros.stitching.submaps.image_pairs import measure_rotation

GRID_PERIOD_FRAMES = 4
# Each multiple of these in the map adds one local grid update between complete ones.
_LANDMARKS_PER_LOCAL_UPDATE, _CELLS_PER_LOCAL_UPDATE = 30, 250_000
_MIN_REPORTED_OFFSET_CHANGE_NS = 20_000_000
_MAX_ROTATION_TRANSLATION_M = 0.15  # Images that are further apart do not show a rotation alone.


@dataclass(frozen=True, eq=False)
class GridUpdate:
    """An occupancy grid for the planner."""

    grid: Grid
    is_complete: bool  # True: the whole map, to be sent with the landmarks. False: a patch around the camera.


class SlamPipeline:
    """Looks up each frame's odometry in `odometry`, runs `localiser`, and schedules grid updates.

    The caller adds poses to `odometry`. With `estimates_time_offset`, each frame also refines the offset between the
    camera's and the odometry's timestamps. `calibration` is what is already known of the camera's errors.
    """

    def __init__(
        self,
        localiser: Localiser,
        odometry: OdometryBuffer | None = None,
        estimates_time_offset: bool = True,
        calibration: Calibration | None = None,
    ) -> None:
        self.localiser = localiser
        self.odometry = OdometryBuffer() if odometry is None else odometry
        self._scans = ScanBuffer(self.odometry)
        self.frame_count = 0
        self._focal_check, self._object_calibrator = FocalLengthCheck(), ObjectCalibrator()
        self._calibration = self._new_calibration = calibration  # The latest, and one that the localiser is to adopt.
        self._estimates_time_offset = estimates_time_offset
        self._reported_offset_ns = 0
        self._previous_keypoints: tuple[int, Keypoints] | None = None  # With their image's stamp.
        self._has_new_objects = False  # Whether an object has been located since then.
        self._previous_time_ns = self._previous_offset_ns = 0  # Of the latest frame with odometry.

    def add_scan(self, time_ns: int, scan: LaserScan) -> None:
        """Add the laser `scan` measured at `time_ns`, on the odometry's clock. A later frame maps its obstacles."""
        self._scans.add_scan(time_ns, scan)

    def process_frame(
        self,
        time_ns: int,
        sightings: Sequence[Sighting],
        camera: Camera,
        sees_all: bool = True,
        keypoints: Keypoints | None = None,
    ) -> FrameResult:
        """Process the `sightings` and `keypoints` of the image that `camera` took at `time_ns`.

        `sees_all` must be False if the image had no mask, and `keypoints` is None if they were not extracted.
        If there is no odometry for that time, the estimate is lost, with the cause as its reason.
        """
        T_odom_base = self.odometry.at(time_ns)
        odometry_error = self.odometry.describe_lookup_failure(time_ns) if T_odom_base is None else ""
        T_odom_previous = None if T_odom_base is None else self._revise_previous_odometry(time_ns)
        frame = Frame(
            time_ns / NS_PER_S,
            T_odom_base,
            sightings,
            camera,
            sees_all,
            odometry_error,
            T_odom_previous,
            keypoints,
            -self.odometry.time_offset_ns / NS_PER_S,
            scan=self._scans.pop_scan(time_ns, T_odom_base),
        )
        background = None if keypoints is None else keypoints.get_background()
        result = self.localiser.process_frame(replace(frame, keypoints=background, calibration=self._new_calibration))
        self._calibration = result.calibration
        self._new_calibration = result.calibration and self._object_calibrator.add_frame(frame, result.calibration)
        if self._estimates_time_offset:
            self.update_time_offset(time_ns, sightings, camera, keypoints)
        self.frame_count += 1
        return replace(result, odometry_error=odometry_error, warnings=(*result.warnings, *self._report_time_offset()))

    def update_time_offset(
        self, time_ns: int, sightings: Sequence[Sighting], camera: Camera, keypoints: Keypoints | None = None
    ) -> None:
        """Refine the odometry's time offset with the `sightings` and `keypoints` of `camera`'s image at `time_ns`.

        A grossly wrong focal length would be taken for an offset, so it is corrected here too.
        """
        positions = get_positions_by_class(sightings, camera.mount.T_base_camera)
        if self.localiser.has_metric_sightings:
            self.odometry.observe_points(time_ns, positions)
        self._has_new_objects |= bool(positions)
        if keypoints is None:
            return
        previous, self._previous_keypoints = self._previous_keypoints, (time_ns, keypoints)
        # Objects measure translation too, and the estimator's measurements must not overlap.
        is_needed, self._has_new_objects = not (self._has_new_objects or keypoints.is_on_objects), bool(positions)
        if previous is None or not 0 < time_ns - previous[0] <= MAX_MEASUREMENT_INTERVAL_NS:
            return
        (start_ns, before), calibration = previous, self._calibration or Calibration(camera.upright)
        odometry = self.odometry
        start, end = (odometry.get_uncompensated_pose(ns + odometry.time_offset_ns) for ns in (start_ns, time_ns))
        motion = start and end and start.inverse() @ end
        if motion and odometry.time_offset_estimator.state is TimeOffsetState.CONSISTENT:
            is_needed &= motion.length < _MAX_ROTATION_TRANSLATION_M
        if self._check_focal_length(before, keypoints, motion, calibration) and is_needed:
            self._observe_rotation(start_ns, time_ns, measure_rotation(before, keypoints, calibration.lens))

    def get_occupancy_grid(self) -> Grid:
        """Return the whole occupancy grid, with the landmarks' footprints."""
        return self.localiser.occupancy.render_grid(self.localiser.landmarks)

    def get_grid_update(self) -> GridUpdate | None:
        """Return the grid that is due after the latest frame, or None.

        The larger the map, the less often it is complete, so that the mean cost per frame is constant.
        """
        update_index, frames_since_update = divmod(self.frame_count - 1, GRID_PERIOD_FRAMES)
        if frames_since_update:
            return None
        landmarks, occupancy = self.localiser.landmarks, self.localiser.occupancy
        local_update_count = (
            len(landmarks) // _LANDMARKS_PER_LOCAL_UPDATE + occupancy.hit_counts.cells.size // _CELLS_PER_LOCAL_UPDATE
        )
        if update_index % (1 + local_update_count):
            return GridUpdate(occupancy.render_local_grid(landmarks, self.localiser.stitches.T_map_camera), False)
        return GridUpdate(self.get_occupancy_grid(), True)

    def _check_focal_length(
        self, before: Keypoints, after: Keypoints, motion: SE2 | None, calibration: Calibration
    ) -> bool:
        """Return whether the focal length of `calibration` may fit `before`, `after` and the `motion` between them."""
        if motion and (replacement := self._focal_check.add_pair(before, after, motion, calibration)):
            self._calibration = self._new_calibration = replacement
            self._object_calibrator = ObjectCalibrator()
            self.odometry.clear_measurements()
            return False
        return not self._focal_check.is_suspicious

    def _observe_rotation(self, start_ns: int, end_ns: int, yaw: float | None) -> None:
        if yaw is not None:
            self.odometry.observe_motion(MotionMeasurement(start_ns, end_ns, [PointBearings.from_rotation(yaw)]))

    def _revise_previous_odometry(self, time_ns: int) -> SE2 | None:
        """Return the previous frame's odometry under the current time offset, if that has changed since."""
        has_changed = self.odometry.time_offset_ns != self._previous_offset_ns
        T_odom_previous = self.odometry.at(self._previous_time_ns) if has_changed else None
        self._previous_time_ns, self._previous_offset_ns = time_ns, self.odometry.time_offset_ns
        return T_odom_previous

    def _report_time_offset(self) -> list[str]:
        offset_ns = self.odometry.time_offset_ns
        if abs(offset_ns - self._reported_offset_ns) <= _MIN_REPORTED_OFFSET_CHANGE_NS:
            return []
        self._reported_offset_ns = offset_ns
        return [f"compensating for an offset of {offset_ns / NS_PER_S:+.2f} s between odometry and image timestamps"]
