"""The planner's configuration. Each nested group is defined beside the class that uses it."""

from pydantic import Field

from stitch_ros.interfaces.robot_model import RobotModel
from stitch_ros.planning.bounds import Bounds
from stitch_ros.planning.exploration import ExplorationConfig
from stitch_ros.planning.nav2_handoff import HandoffConfig
from stitch_ros.planning.navigation_task import NavigationConfig
from stitch_ros.planning.recovery import RecoveryConfig


class PlannerConfig(RobotModel):
    """The base's limits, the goal tolerances and the thresholds of each part of the planner."""

    bounds: Bounds | None = Field(
        None, description="A rectangle without walls, in which the robot may drive: x min, y min, x max, y max"
    )
    reached_m: float = Field(0.03, gt=0, description="The maximum position error for the status reached")
    reached_rad: float = Field(0.025, gt=0, description="The maximum heading error for the status reached")
    look_round_when_lost: bool = Field(True, description="When lost, rotate once in place after recovery.standstill_s")
    goal_resolution_timeout_s: float = Field(
        10.0, gt=0, description="A task fails if the stitcher does not resolve its goal image within this time"
    )
    ambiguity_timeout_s: float = Field(
        5.0, ge=0, description="A task waits this long while its goal fits several poses"
    )
    scan_timeout_s: float = Field(3.0, ge=0, description="Exploration without bounds waits this long for a laser scan")
    navigation: NavigationConfig = NavigationConfig()
    exploration: ExplorationConfig = ExplorationConfig()
    recovery: RecoveryConfig = RecoveryConfig()
    handoff: HandoffConfig = HandoffConfig()
