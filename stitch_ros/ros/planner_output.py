"""The planner node's outputs: velocity commands, and the path and action for visualisation."""

import numpy as np
from std_msgs.msg import Bool, Header

from stitch_ros.interfaces.estimate import ResolvedGoal
from stitch_ros.interfaces.robot_model import Velocity
from stitch_ros.planning.path import Path
from stitch_ros.ros import planner_topics
from stitch_ros.ros.conversions.arrays import ACTION_LABELS, labelled_array_to_msg
from stitch_ros.ros.conversions.navigation import path_to_msg
from stitch_ros.ros.nodes.base import StitchNode
from stitch_ros.ros.planner_parameters import PlannerParameters
from stitch_ros.ros.velocity_publisher import VelocityPublisher

PLAN_PERIOD_FRAMES = 4
PLAN_POINT_STRIDE = 4


class PlannerOutput:
    """Publishes velocity commands, the plan and `values/goal_action` on `node`.

    The velocity topic is not advertised if only Nav2 drives the base.
    """

    def __init__(self, node: StitchNode[PlannerParameters]) -> None:
        self._node, config = node, node.config
        self.is_moving = False  # Whether the last command was nonzero.
        self._velocity_publisher = VelocityPublisher(node, config) if config.is_commanding_base else None
        self._is_moving_publisher = node.advertise(planner_topics.IS_MOVING)
        self._plan_publisher = node.advertise(planner_topics.PLAN._replace(name=config.plan_topic))
        self._action_publisher = node.advertise(planner_topics.VALUES_GOAL_ACTION)

    def publish_velocity(self, velocity: Velocity) -> None:
        """Command `velocity`, and tell the base watchdog: before a nonzero command, and after a zero one."""
        assert self._velocity_publisher is not None
        self.is_moving = any(velocity)
        if self.is_moving:
            self._is_moving_publisher.publish(Bool(data=True))
        self._velocity_publisher.publish(velocity)
        if not self.is_moving:
            self._is_moving_publisher.publish(Bool(data=False))

    def stop_base(self) -> None:
        """Command zero velocity, unless the last command was zero."""
        if self.is_moving:
            self.publish_velocity(Velocity())

    def flush_commands(self) -> None:
        """Wait briefly until the subscribers have acknowledged the last command."""
        if self._velocity_publisher is not None:
            self._velocity_publisher.flush()

    def publish_visualisation(self, header: Header, path: Path | None, goal: ResolvedGoal | None) -> None:
        """Publish the action of `goal`, and `path` with `header`, each only while it has a subscriber."""
        if goal and goal.pose and self._action_publisher.get_subscription_count():
            self._action_publisher.publish(labelled_array_to_msg(goal.action, ACTION_LABELS))
        if self._node.frame_count % PLAN_PERIOD_FRAMES == 0 and self._plan_publisher.get_subscription_count():
            points = path.points[::-PLAN_POINT_STRIDE][::-1] if path else np.zeros((0, 2))  # Includes the goal.
            self._plan_publisher.publish(path_to_msg(header, points))
