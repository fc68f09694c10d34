"""The planner node: subscribes to the pose, the occupancy grid and goals, and commands the base or Nav2."""

import math
import time
from importlib import import_module
from typing import override

from geometry_msgs.msg import PolygonStamped, PoseStamped
from rcl_interfaces.msg import SetParametersResult
from rclpy.parameter import Parameter
from sensor_msgs.msg import PointCloud2
from std_msgs.msg import Header

from stitch_ros.config import validate_settings
from stitch_ros.errors import InputError
from stitch_ros.interfaces.estimate import Estimate
from stitch_ros.planning.config import PlannerConfig
from stitch_ros.planning.local_navigator import LocalNavigator
from stitch_ros.planning.nav2_handoff import HandoffNavigator
from stitch_ros.planning.planner import Planner
from stitch_ros.planning.pose_watchdog import PoseWatchdog
from stitch_ros.planning.status import TaskCause, TaskPhase
from stitch_ros.ros import planner_topics, topics
from stitch_ros.ros.conversions.geometry import pose_to_msg
from stitch_ros.ros.conversions.goals import named_goal_to_msg
from stitch_ros.ros.conversions.navigation import bounds_from_msg, grid_from_msg
from stitch_ros.ros.conversions.point_clouds import mapped_objects_from_msg
from stitch_ros.ros.estimate_subscriber import EstimateSubscriber
from stitch_ros.ros.goal_frames import transform_goal_pose
from stitch_ros.ros.goal_protocol import GoalProtocol, NamedGoal
from stitch_ros.ros.map_transforms import is_localised
from stitch_ros.ros.nav2_client import Nav2Client
from stitch_ros.ros.nodes.base import StitchNode, run_node
from stitch_ros.ros.planner_output import PlannerOutput
from stitch_ros.ros.planner_parameters import PlannerParameters
from stitch_ros.ros.topic_node import process_pending_messages
from stitch_ros.ros.transforms import HAS_TF, TF, TF_STATIC
from stitch_ros.sensors.messages import NS_PER_S, stamp_to_ns
from stitch_ros.sensors.transform_buffer import TransformBuffer

try:
    from stitch_ros.ros.navigation_server import NavigationServer
except ImportError:  # pip cannot build stitch_interfaces.
    NavigationServer = None  # type: ignore[assignment, misc]

WATCHDOG_PERIOD_S = 0.03
# Only local navigation uses these, and loading them in its first cycle would outlast `stale_s`.
LOCAL_NAVIGATION_MODULES = ("scipy.ndimage", "scipy.sparse.csgraph", "scipy.spatial")


def _get_uptime_s() -> float:
    """Return a monotonic time that includes system suspend, so that a task does not outlive a laptop's sleep."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def _is_reliable(estimate: Estimate) -> bool:
    return estimate.has_pose and is_localised(estimate)


class PlannerNode(StitchNode[PlannerParameters]):
    """Runs one control cycle of `Planner` for each pose, and stops the base when poses are missing or unusable."""

    def __init__(self) -> None:
        super().__init__("planner", PlannerParameters)
        config = self.config
        for module_name in LOCAL_NAVIGATION_MODULES if config.is_commanding_base else ():
            import_module(module_name)
        self._estimate: Estimate | None = None
        self._transforms = TransformBuffer("/tf")
        self._nav2 = Nav2Client(self, self._transforms) if config.driver == "nav2" else None
        approach_navigator = LocalNavigator(config.navigation, config) if config.final_approach else None
        navigator = HandoffNavigator(config.handoff, self._nav2, approach_navigator) if self._nav2 else None
        self._planner = Planner(config, navigator)
        # In lock-step, the stamps and /clock have one source, so a pose is ahead only if it overtook /clock.
        max_lead_s = math.inf if config.lockstep else config.most_delay_s
        self._watchdog = PoseWatchdog(config.watchdog, config.most_delay_s, max_lead_s, _get_uptime_s())
        self._goals, self._output = GoalProtocol(self), PlannerOutput(self)
        self._frame_done_publisher = self.advertise(topics.FRAME_DONE) if config.lockstep else None
        self._server = None
        if NavigationServer is None:
            self.get_logger().warning("stitch_interfaces is not installed, so the action is disabled")
        else:
            self._server = NavigationServer(self, self._on_action_goal, self._cancel_task)

        costmaps = self._planner.costmaps
        for topic in (TF, TF_STATIC) if HAS_TF else ():
            self.subscribe(topic, self._transforms.add_transforms)
        self.subscribe(planner_topics.BOUNDS, self._on_bounds)
        self._frame_subscriptions = (  # The stitcher publishes these before the pose of their frame.
            self.subscribe(topics.GRID, lambda message: costmaps.set_grid(grid_from_msg(message))),
            self.subscribe(topics.GRID_NEARBY, lambda message: costmaps.patch_grid(grid_from_msg(message))),
            self.subscribe(topics.OBJECTS, lambda message: costmaps.set_objects(mapped_objects_from_msg(message))),
            self._goals.resolution_subscription,
        )
        self.subscribe(topics.GOAL_LATENTS, self._on_goal_latents)
        self.subscribe(planner_topics.GOAL_POSE._replace(name=config.goal_pose_topic), self._on_goal_pose)
        EstimateSubscriber(self, self._on_estimate)
        self.add_service("explore", self._on_explore)
        self.add_service("goal/cancel", self._on_cancel)
        self.add_timer(WATCHDOG_PERIOD_S, self._on_watchdog_timer)
        self.add_on_set_parameters_callback(self._validate_parameter_change)
        self.add_post_set_parameters_callback(self._apply_parameter_change)
        if config.explore:
            self._planner.start_exploration()
        self._publish_status()

    @override
    def describe_missing_input(self) -> str:
        return self.get_topic_name(topics.POSE)

    @override
    def close(self) -> None:
        if self._planner.status.phase.is_active:
            self._planner.end_task(TaskPhase.FAILED, "the planner was shut down")
        self._stop_base()
        self._output.flush_commands()

    @property
    @override
    def is_shutdown_complete(self) -> bool:
        is_nav2_pending = self._nav2 is not None and self._nav2.pending_request_count > 0
        return not is_nav2_pending and (self._server is None or self._server.has_sent_all_results)

    def _merge_parameters(self, parameters: list[Parameter]) -> PlannerParameters:
        values = {item.name: item.value for item in parameters if item.name in self.config.WRITABLE_NAMES}
        return validate_settings(PlannerParameters, dict(self.config) | values, "invalid value")

    def _validate_parameter_change(self, parameters: list[Parameter]) -> SetParametersResult:
        try:
            self._merge_parameters(parameters)
        except InputError as error:
            return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)

    def _apply_parameter_change(self, parameters: list[Parameter]) -> None:
        self.config = self._merge_parameters(parameters)
        self._planner.set_config(self.config)

    def _on_bounds(self, message: PolygonStamped) -> None:
        values = {"bounds": bounds_from_msg(message)}
        self._planner.costmaps.bounds = validate_settings(PlannerConfig, values, "invalid polygon").bounds

    def _on_action_goal(self, goal_ns: int, named_goal: NamedGoal | None) -> None:
        """The latents of an image goal arrive later, with the stamp `goal_ns`."""
        self._planner.navigate_to_image()
        self._announce_task(goal_ns)
        if named_goal:
            self._goals.request_resolution(named_goal_to_msg(Header(), named_goal.name, named_goal.name_type))

    def _on_goal_latents(self, latents: PointCloud2) -> None:
        goal_ns = stamp_to_ns(latents.header.stamp)
        if self._server is None or goal_ns not in self._server.image_stamps_ns:
            self._planner.navigate_to_image()
            self._announce_task(goal_ns)
        elif goal_ns != self._goals.goal_ns or not self._planner.status.phase.is_active:
            return  # The action's goal ended while its image was being encoded.
        self._goals.request_resolution(latents)

    def _on_goal_pose(self, message: PoseStamped) -> None:
        try:
            self._planner.navigate_to_pose(transform_goal_pose(message, self.config, self._estimate, self._transforms))
        except InputError as error:
            self._planner.end_task(TaskPhase.REFUSED, str(error), TaskCause.INVALID_GOAL)
        self._announce_task(stamp_to_ns(message.header.stamp))

    def _on_explore(self, _request: object) -> str:
        self._planner.start_exploration()
        self._announce_task(goal_ns=0)
        return "exploring"

    def _on_cancel(self, _request: object) -> str:
        if not self._planner.status.phase.is_active:
            raise InputError("there is no active task to cancel")
        self._cancel_task()
        return "cancelled"

    def _cancel_task(self) -> None:
        self._planner.end_task(TaskPhase.CANCELLED, "")
        self._stop_base()

    def _announce_task(self, goal_ns: int) -> None:
        """Report that the planner has replaced its task by the one that its sender stamped `goal_ns`."""
        if self._server:
            self._server.preempt_goal()
        self._watchdog.start_task(_get_uptime_s())
        self._goals.start_goal(goal_ns)
        self._publish_status()

    def _on_estimate(self, header: Header, estimate: Estimate) -> None:
        process_pending_messages(*self._frame_subscriptions)
        self.frame_count += 1
        self._process_estimate(header, estimate)
        self._record_estimate(header, estimate)
        if self._frame_done_publisher:
            self._frame_done_publisher.publish(header)

    def _process_estimate(self, header: Header, estimate: Estimate) -> None:
        self._enforce_task_timeout()  # After a pause of the process, this callback may run before the timer's.
        delay_s = self.get_clock().now().nanoseconds / NS_PER_S - estimate.time_s
        if fault := self._watchdog.check_stamp(_get_uptime_s(), delay_s):
            self._stop_base(fault)
            return
        image_goal = self._goals.poll_resolution()
        velocity = self._planner.step(estimate, image_goal)
        if velocity is not None:
            self._output.publish_velocity(velocity)
        self._watchdog.record_usable_pose(_get_uptime_s())  # Only now, so that the base stops if `step` keeps raising.
        self._publish_status()
        self._output.publish_visualisation(header, self._planner.path, image_goal)

    def _record_estimate(self, header: Header, estimate: Estimate) -> None:
        is_newly_lost = self._estimate is not None and _is_reliable(self._estimate) and not _is_reliable(estimate)
        # If Nav2 navigates in this map, the last post-dated transform would let other clients' goals drive on.
        if is_newly_lost and self._nav2 and self.config.nav2_frame_id == self.config.global_frame_id:
            self._nav2.cancel_goals_of_all_clients()
        self._estimate = estimate
        if self._server:
            pose = PoseStamped(header=header, pose=pose_to_msg(estimate.pose)) if estimate.has_pose else PoseStamped()
            self._server.current_pose = pose

    def _publish_status(self) -> None:
        self._goals.publish_status(self._planner.status)
        if self._server:
            self._server.update_status(self._planner.status)

    def _on_watchdog_timer(self) -> None:
        self._enforce_task_timeout()
        if fault := self._watchdog.check_staleness(_get_uptime_s(), self._get_stale_s()):
            self._stop_base(fault)

    def _get_stale_s(self) -> float:
        config = self.config
        if config.lockstep:
            return config.watchdog.lockstep_stale_s
        is_nav2_driving = self._nav2 is not None and not self._output.is_moving
        return max(config.stale_s, config.watchdog.nav2_stale_s) if is_nav2_driving else config.stale_s

    def _enforce_task_timeout(self) -> None:
        """Fail a task that has timed out, which would otherwise start the robot whenever poses became usable."""
        if self._planner.status.phase.is_active and (reason := self._watchdog.check_timeout(_get_uptime_s())):
            self._planner.end_task(TaskPhase.FAILED, reason, TaskCause.TIMEOUT)
            self._stop_base()

    def _stop_base(self, reason: str = "") -> None:
        """Stop the base. An active task waits, with `reason` in its status."""
        self._planner.pause_task(reason)
        self._output.stop_base()
        self._publish_status()


def main() -> None:
    """Run the planner node until it is signalled to stop."""
    run_node(PlannerNode)


if __name__ == "__main__":
    main()
