"""The planner node in a thread of this process, with a test node in place of the stitcher, the base and Nav2."""

import threading
import time
from contextlib import ExitStack, contextmanager

import numpy as np
import rclpy
from geometry_msgs.msg import PoseStamped
from nav2_fixture import FakeNav2Server
from rclpy.executors import SingleThreadedExecutor
from rclpy.signals import SignalHandlerOptions
from system_fixture import TIMEOUT_S

from stitch_ros.geometry.grid import FREE, Grid
from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.estimate import Estimate, EstimateState, GoalFailure, ObstacleSensor, ResolvedGoal
from stitch_ros.interfaces.goal_request import GoalRequest
from stitch_ros.interfaces.robot_model import Velocity
from stitch_ros.planning.status import TaskStatus
from stitch_ros.ros import planner_topics, topics
from stitch_ros.ros.conversions.geometry import make_header, pose_to_msg, pose_with_covariance_to_msg, velocity_from_msg
from stitch_ros.ros.conversions.goals import goal_request_from_msg, goal_request_to_msg
from stitch_ros.ros.conversions.navigation import grid_to_msg
from stitch_ros.ros.conversions.status import goal_status_from_msg, resolved_goal_to_msg, state_to_msg
from stitch_ros.ros.nodes.planner import PlannerNode
from stitch_ros.ros.topic_node import TopicNode
from stitch_ros.ros.transforms import TF, planar_transform_to_msg
from stitch_ros.sensors.messages import NS_PER_S, stamp_to_ns

FRAME_PERIOD_NS = NS_PER_S // 15
T_MAP_ODOM, T_NAV2_MAP = SE2(0.2, -0.1, 0.3), SE2(4.0, -3.0, 2.0)
PLACES = {"near": SE2(0.3, 0.1, 0.2), "far": SE2(-1.0, 0.5, 1.0), "": SE2(0.1, -0.3, 0.0)}  # "" is any image.
# Frames are stamped faster than real time, so timeouts that involve DDS must not depend on the machine's load.
DEFAULT_PARAMETERS = {
    "stale_s": 1e3,
    "navigation.contact_timeout_s": 1e6,
    "navigation.progress_timeout_s": 1e6,
    "most_delay_s": 1e6,
    "goal_resolution_timeout_s": 1e6,
    "handoff.server_timeout_s": 1e6,
    "recovery.timeout_s": 1e6,
}


class FakeRobot(TopicNode):
    """Publishes exact poses of a base that has no command timeout, and resolves goals to PLACES."""

    def __init__(self, planner):
        super().__init__("fake_robot")
        self.planner, self.topic_prefix, config = planner, planner.topic_prefix, planner.config
        self.pose, self.state, self.time_ns = SE2(), EstimateState.TRACKING, time.time_ns()
        self.clock_offset_s, self.is_stalled, self.is_encoding = None, False, True
        self.commands, self.goal_images, self.status, self.goal_ns = [], [], TaskStatus(), 0
        self.nav2 = FakeNav2Server(self) if config.driver == "nav2" else None
        self._request = None
        self._publishers_by_name = {
            topic.name: self.advertise(topic)
            for topic in (topics.POSE, topics.STATE, topics.GOAL_RESOLVED, topics.GOAL_LATENTS, topics.GRID, TF)
        }
        self._goal_publisher = self.advertise(planner_topics.GOAL_POSE._replace(name=config.goal_pose_topic))
        free_grid = Grid(np.full((80, 80), FREE, np.int8), np.array([-40, -40]))
        self.publish(topics.GRID, grid_to_msg(make_header(0, config.global_frame_id), free_grid))
        velocity_topic = planner_topics.make_cmd_vel_topic(True, "cmd_vel_nav" if self.nav2 else "cmd_vel")
        self.subscribe(velocity_topic, lambda message: self.commands.append(velocity_from_msg(message)))
        self.subscribe(planner_topics.GOAL_STATUS, self._on_status)
        self.subscribe(topics.GOAL_ACTIVE, lambda message: setattr(self, "_request", message))
        self.subscribe(topics.GOAL_IMAGE, self._on_goal_image)
        self.add_timer(0.008, self._publish_frame)

    def publish(self, topic, message):
        self._publishers_by_name[topic.name].publish(message)

    def send_pose_goal(self, pose, frame_id=""):
        wait_until(self._goal_publisher.get_subscription_count)
        self._goal_publisher.publish(
            PoseStamped(header=make_header(goal_ns := time.time_ns(), frame_id), pose=pose_to_msg(pose))
        )
        wait_until(lambda: self.goal_ns == goal_ns)

    def wait_for_result(self):
        wait_until(lambda: not self.status.phase.is_active)
        return self.status

    def wait_for_frames(self, frame_count):
        expected_count = self.planner.frame_count + frame_count
        wait_until(lambda: self.planner.frame_count >= expected_count)

    def publish_latents(self, image):
        self.publish(topics.GOAL_LATENTS, goal_request_to_msg(image.header, GoalRequest()))

    def _on_goal_image(self, image):
        self.goal_images.append(image)
        if self.is_encoding:
            self.publish_latents(image)

    def _on_status(self, message):
        goal_ns, self.status = goal_status_from_msg(message)
        self.goal_ns = goal_ns

    def _publish_frame(self):
        nav2_velocity = self.nav2 and self.nav2.step(T_NAV2_MAP @ self.pose)
        velocity = nav2_velocity or (self.commands[-1] if self.commands else Velocity())
        if not self.is_stalled:
            self.pose = self.pose @ velocity.integrate(FRAME_PERIOD_NS / NS_PER_S)
        self.time_ns += FRAME_PERIOD_NS
        if self.clock_offset_s is not None:
            self.time_ns = time.time_ns() + self.clock_offset_s * NS_PER_S
        transform = planar_transform_to_msg(make_header(self.time_ns, "map"), "odom", T_NAV2_MAP @ T_MAP_ODOM)
        self.publish(TF, TF.message_type(transforms=[transform]))
        if self._request and (request_ns := stamp_to_ns(self._request.header.stamp)):
            name = goal_request_from_msg(self._request).name
            goal = ResolvedGoal(reason=f"no place {name}", failure=GoalFailure.UNKNOWN_NAME)
            if name in PLACES:
                goal = ResolvedGoal(PLACES[name], in_view=True)
            self.publish(topics.GOAL_RESOLVED, resolved_goal_to_msg(request_ns, goal))
        estimate = Estimate(
            *(self.time_ns / NS_PER_S, self.pose, 1e-6 * np.eye(3), self.state),
            T_map_odom=T_MAP_ODOM,
            obstacle_sensor=ObstacleSensor.SCAN,
        )
        header = make_header(self.time_ns, self.planner.config.global_frame_id)
        self.publish(topics.STATE, state_to_msg(estimate, self.time_ns, 0, False, ""))
        self.publish(topics.POSE, pose_with_covariance_to_msg(header, self.pose, estimate.covariance))


def wait_until(predicate):
    deadline_s = time.monotonic() + TIMEOUT_S
    while not predicate():
        assert time.monotonic() < deadline_s, "timed out"
        time.sleep(0.005)


@contextmanager
def start_planner(extra_node_types=(), **parameters):
    """Yield a FakeRobot whose `namespace` also holds the planner and the `extra_node_types`."""
    namespace = f"planner_{time.time_ns()}"
    arguments = ["--ros-args", "-r", f"__ns:=/{namespace}", "-r", "/tf:=tf"]
    arguments += [
        word for name, value in (DEFAULT_PARAMETERS | parameters).items() for word in ("-p", f"{name}:={value}")
    ]
    rclpy.init(args=arguments, signal_handler_options=SignalHandlerOptions.NO)
    with ExitStack() as cleanup:
        cleanup.callback(rclpy.shutdown)
        executor = cleanup.enter_context(SingleThreadedExecutor())
        robot = FakeRobot(PlannerNode())
        robot.namespace, stop_event = namespace, threading.Event()
        for node in (robot, robot.planner, *(node_type() for node_type in extra_node_types)):
            cleanup.callback(node.destroy_node)
            executor.add_node(node)

        def spin_nodes():
            while not stop_event.is_set():
                executor.spin_once(timeout_sec=0.01)

        thread = threading.Thread(target=spin_nodes)
        thread.start()
        cleanup.callback(thread.join)
        cleanup.callback(stop_event.set)
        robot.wait_for_frames(2)
        yield robot
