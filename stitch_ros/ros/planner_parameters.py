"""The parameters of the planner and its base watchdog. Defaults are safe beside Nav2."""

from typing import Literal

from pydantic import Field

from stitch_ros.planning.config import PlannerConfig
from stitch_ros.planning.pose_watchdog import WatchdogConfig
from stitch_ros.ros.launching.processes import DEFAULT_PLAN_TOPIC
from stitch_ros.ros.parameters import CommonParameters, TopicName


class VelocityParameters(CommonParameters):
    """The parameters on which the publishers and the subscriber of velocity commands must agree."""

    enable_stamped_cmd_vel: bool = Field(True, description="Velocity commands are TwistStamped rather than Twist")


class CommandParameters(VelocityParameters):
    """The parameters on which the planner and the simulator must agree."""

    lockstep: bool = Field(False, description="The simulator waits for the planner to finish each frame")
    explore: bool = Field(False, description="Explore at start-up")


class DriverParameters(VelocityParameters):
    """The parameters that select the topic of velocity commands."""

    driver: Literal["nav2", "alone"] = Field(
        "nav2", description="`nav2` sends goals to Nav2; `alone` publishes velocity commands"
    )
    cmd_vel_topic: TopicName | Literal[""] = Field(
        "", description="Velocity commands; by default `cmd_vel_nav`, the input of Nav2's smoother, or `cmd_vel` alone"
    )

    @property
    def velocity_topic(self) -> str:
        """The topic of velocity commands, with its default resolved."""
        return self.cmd_vel_topic or ("cmd_vel_nav" if self.driver == "nav2" else "cmd_vel")


class BaseWatchdogParameters(DriverParameters):
    """The base watchdog's parameters."""

    command_timeout_s: float = Field(
        0.5, gt=0, le=10, description="Stop the base if the planner sends nothing for this long after a nonzero command"
    )


class PlannerParameters(DriverParameters, CommandParameters, PlannerConfig):
    """The planner node's parameters."""

    WRITABLE_NAMES = (
        *("max_speed_m_s", "max_turn_rad_s", "max_accel_m_s2", "max_turn_accel_rad_s2"),
        *("reached_m", "reached_rad"),
    )

    final_approach: bool = Field(False, description="After Nav2 has finished, drive the last centimetres directly")
    nav2_frame_id: str = Field("map", min_length=1, description="Global frame of Nav2")
    goal_pose_topic: TopicName = Field("stitch/goal_pose", description="Input of goal poses")
    plan_topic: TopicName = Field(DEFAULT_PLAN_TOPIC, description="Output of the planned path")
    stale_s: float = Field(0.22, gt=0, description="Stop if no pose has been received for this duration")
    most_delay_s: float = Field(0.5, gt=0, description="Stop if a pose's stamp is this far in the past or the future")
    watchdog: WatchdogConfig = WatchdogConfig()

    @property
    def is_commanding_base(self) -> bool:
        """Whether the planner publishes velocity commands at all."""
        return self.driver == "alone" or self.final_approach
