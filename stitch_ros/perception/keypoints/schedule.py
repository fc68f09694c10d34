"""Selects the images from which keypoints are extracted. Odometry carries the pose between them."""

from stitch_ros.geometry.se2 import SE2
from stitch_ros.perception.keypoints.extractor import KeypointConfig


class KeypointSchedule:
    """An image is due once the base has moved, or time has passed, as far as `config` says."""

    def __init__(self, config: KeypointConfig | None = None) -> None:
        self._config = config or KeypointConfig()
        self._previous: tuple[float, SE2 | None] | None = None

    def select_image(self, time_s: float, T_odom_base: SE2 | None) -> bool:
        """Return whether the image at `time_s` is due. `T_odom_base` is the odometry near that time, or None."""
        config, is_due = self._config, True
        if self._previous:
            previous_time_s, previous_pose = self._previous
            step = previous_pose.inverse() @ T_odom_base if previous_pose and T_odom_base else SE2()
            is_due = step.length / config.spacing_m + abs(step.yaw) / config.spacing_rad >= 1
            is_due |= not 0 <= time_s - previous_time_s < config.max_period_s
        if is_due:
            self._previous = time_s, T_odom_base
        return is_due and config.max_count > 0
