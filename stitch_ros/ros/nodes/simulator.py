"""The simulator node. It executes cmd_vel, and publishes the sensors, the clock and the ground truth."""

import time
from collections.abc import Mapping
from typing import Any, override

from geometry_msgs.msg import PoseStamped, Twist, TwistStamped
from pydantic import Field
from rosgraph_msgs.msg import Clock
from std_msgs.msg import Header, UInt32

from stitch_ros.config import flatten_settings
from stitch_ros.demo.building_drives import create_building_config
from stitch_ros.errors import InputError
from stitch_ros.geometry.camera import Camera
from stitch_ros.geometry.se2 import SE2
from stitch_ros.io.files import expand_user_path
from stitch_ros.perception.library_paths import find_models
from stitch_ros.ros import planner_topics, topics
from stitch_ros.ros.conversions.geometry import make_header, stamped_pose_from_msg, velocity_from_msg
from stitch_ros.ros.conversions.images import camera_info_to_msg, image_to_msg
from stitch_ros.ros.conversions.navigation import bounds_to_msg, odometry_to_msg
from stitch_ros.ros.conversions.scans import scan_to_msg
from stitch_ros.ros.nodes.base import StitchNode, run_node
from stitch_ros.ros.nodes.demo_runner import DemoRunner
from stitch_ros.ros.parameters import LibraryParameters
from stitch_ros.ros.planner_parameters import CommandParameters
from stitch_ros.ros.simulated_robots import ROBOT_INTERFACES, RobotName, get_turtlebot4_defaults
from stitch_ros.ros.topic_node import TopicNode, process_pending_messages
from stitch_ros.ros.transforms import HAS_TF, TF, TF_STATIC, make_broadcaster, mount_to_msg, planar_transform_to_msg
from stitch_ros.sensors.messages import NS_PER_S, stamp_to_ns
from stitch_ros.simulation.config import DemoConfig
from stitch_ros.simulation.scene import load_scene
from stitch_ros.simulation.simulator import CameraFrame, Simulator

WORLD_FRAME_ID = "world"
POLL_PERIOD_S = 0.01
UNTHROTTLED_POLL_PERIOD_S = 0.05  # Acknowledgements trigger the steps, and the timer only handles timeouts.
RESEND_PERIOD_S = 0.1  # In lockstep, the first frame is republished until the planner acknowledges it.
ACKNOWLEDGEMENT_TIMEOUT_S = 2.0  # Applies to every later frame.


class SimulatorParameters(CommandParameters, LibraryParameters, DemoConfig):
    """The parameters of the simulator node."""

    robot: RobotName = Field("generic", description="`generic`, or `turtlebot4` to imitate its drivers and limits")


class _CameraPublisher:
    """Publishes frames of `camera` in `frame_id` on three topics of `node`, or two if `mask_topic` is None."""

    def __init__(
        self,
        node: TopicNode,
        camera: Camera,
        frame_id: str,
        info_topic: topics.Topic,
        mask_topic: topics.Topic | None,
        image_topic: topics.Topic,
    ) -> None:
        self._camera, self._frame_id = camera, frame_id
        self._info_publisher = node.advertise(info_topic)
        self._mask_publisher = None if mask_topic is None else node.advertise(mask_topic)
        self._image_publisher = node.advertise(image_topic)

    def publish_frame(self, time_ns: int, frame: CameraFrame) -> None:
        header = make_header(time_ns, self._frame_id)
        self._info_publisher.publish(camera_info_to_msg(header, self._camera))
        if self._mask_publisher is not None and frame.mask is not None:
            self._mask_publisher.publish(image_to_msg(header, frame.mask))
        self._image_publisher.publish(image_to_msg(header, frame.image))


class SimulatorNode(StitchNode[SimulatorParameters]):
    """Steps a `Simulator` in real time, or in lockstep with the other nodes."""

    def __init__(self) -> None:
        super().__init__("simulator", SimulatorParameters)
        config, scene = self.config, load_scene(self.config.scene)
        class_names = [placement.class_name for placement in scene.objects if not placement.clutter]
        find_models(config.library_path, required=class_names)
        self._simulator = Simulator(scene, config)
        self._last_publish_time_s = self._next_step_time_s = 0.0
        self._is_acknowledged = self._has_started = not config.lockstep
        self._frame: CameraFrame | None = None
        self._published_collision_count = -1
        self._robot = robot = ROBOT_INTERFACES[config.robot]
        camera, frame_id = self._simulator.camera, robot.camera_frame_id
        self._bag_writer = None
        if config.bag:
            from stitch_ros.bags.writer import BagWriter

            self._bag_writer = BagWriter(expand_user_path(config.bag), camera)

        self._clock_publisher = self.advertise(topics.CLOCK)
        self._odometry_publisher = self.advertise(robot.odometry)
        self._scan_publisher = self.advertise(topics.SCAN) if config.scan else None
        self._ground_truth_publisher = self.advertise(topics.GROUND_TRUTH)
        self._collision_publisher = self.advertise(topics.CONTACTS)
        live_mask, goal_mask = (topics.MASK, topics.GOAL_MASK) if self._simulator.config.masks else (None, None)
        self._camera_publisher = _CameraPublisher(self, camera, frame_id, robot.camera_info, live_mask, robot.image)
        self._goal_publisher = _CameraPublisher(
            self, camera, frame_id, topics.GOAL_CAMERA_INFO, goal_mask, topics.GOAL_IMAGE
        )
        self._broadcast_transform = make_broadcaster(self, TF)
        map_header = self._make_header(config.global_frame_id)
        base_header = self._make_header(config.base_frame_id)
        laser_mount = planar_transform_to_msg(base_header, robot.laser_frame_id, SE2(yaw=robot.laser_yaw))
        laser_mount.transform.translation.z = config.scan_height_m
        make_broadcaster(self, TF_STATIC)(
            mount_to_msg(base_header, frame_id, camera.mount),
            laser_mount,
            # The map's origin is the start pose.
            planar_transform_to_msg(map_header, WORLD_FRAME_ID, self._simulator.T_world_start.inverse()),
        )
        if not scene.world:  # Bounds declare unobserved cells drivable, which a building's walls are not.
            self.advertise(planner_topics.BOUNDS).publish(bounds_to_msg(map_header, scene.drivable_bounds))

        cmd_vel_topic = planner_topics.make_cmd_vel_topic(config.enable_stamped_cmd_vel)
        self._cmd_vel_subscription = self.subscribe(cmd_vel_topic, self._on_cmd_vel)
        self.subscribe(topics.PICTURE_POSE, self._on_goal_pose)
        self._demo_runner = None
        if config.goals or config.out or (config.explore and scene.world):
            self._demo_runner = DemoRunner(self, self._simulator, config, config.explore, self._publish_goal_image)
        self.subscribe(topics.FRAME_DONE, self._on_frame_done)
        is_unthrottled = config.lockstep and not config.realtime
        self.add_timer(UNTHROTTLED_POLL_PERIOD_S if is_unthrottled else POLL_PERIOD_S, self._step_if_ready)

    @override
    def select_defaults(self, overrides: Mapping[str, Any]) -> dict[str, Any]:
        defaults: dict[str, Any] = {}
        if isinstance(scene := overrides.get("scene"), str) and load_scene(scene).world:
            defaults = {name: leaf.value for name, leaf in flatten_settings(create_building_config(0)).items()}
            defaults["scan"] = True
        return defaults | (get_turtlebot4_defaults(overrides) if overrides.get("robot") == "turtlebot4" else {})

    @override
    def describe_missing_input(self) -> str:
        return "the encoder, the stitcher and the planner"

    @override
    def close(self) -> None:
        with self._simulator:
            if self._bag_writer:
                self._bag_writer.close()
            if self._demo_runner:
                self._demo_runner.close()

    @property
    def _time_ns(self) -> int:
        return round(self._simulator.time_s * NS_PER_S)

    def _make_header(self, frame_id: str) -> Header:
        return make_header(self._time_ns, frame_id)

    def _on_cmd_vel(self, message: Twist | TwistStamped) -> None:
        self._simulator.cart.set_command(velocity_from_msg(message))

    def _on_goal_pose(self, message: PoseStamped) -> None:
        T_map_base = stamped_pose_from_msg(message, self.config.global_frame_id)
        self._publish_goal_image(self._simulator.T_world_start @ T_map_base)

    def _on_frame_done(self, header: Header) -> None:
        if stamp_to_ns(header.stamp) == self._time_ns:
            process_pending_messages(self._cmd_vel_subscription)  # This frame's command was published first.
            self._is_acknowledged = self._has_started = True
            self._step_if_ready()

    def _step_if_ready(self) -> None:
        now_s, config = time.monotonic(), self.config
        elapsed_s = now_s - self._last_publish_time_s
        if not self._has_started:
            if elapsed_s > RESEND_PERIOD_S:
                self._publish_frame()
            return
        if config.lockstep and self._demo_runner and self._demo_runner.is_saving_map:
            return
        is_goal_pending = self._demo_runner is not None and self._demo_runner.is_goal_pending
        if (is_goal_pending or not self._is_acknowledged) and elapsed_s <= ACKNOWLEDGEMENT_TIMEOUT_S:
            return
        if now_s < self._next_step_time_s and (config.realtime or not config.lockstep):
            return
        period_s = 1 / config.rate_hz
        self._next_step_time_s = max(self._next_step_time_s, now_s - period_s) + period_s
        try:
            self._simulator.step()
            self.frame_count += 1
            self._publish_frame()
            if self._demo_runner:
                self._demo_runner.process_frame()
        except InputError as error:  # The scene or an output is at fault, not the message that triggered the step.
            self.fatal_error = error

    def _publish_frame(self) -> None:
        config, base = self.config, self._simulator.cart
        self._is_acknowledged, self._last_publish_time_s = not config.lockstep, time.monotonic()
        odom_header, T_odom_base = self._make_header(config.odom_frame_id), base.odometer.T_odom_base
        self._clock_publisher.publish(Clock(clock=odom_header.stamp))
        self._odometry_publisher.publish(odometry_to_msg(odom_header, config.base_frame_id, T_odom_base, base.velocity))
        if self._scan_publisher and self._has_started:
            frame_id, yaw = (self._robot.laser_frame_id, self._robot.laser_yaw) if HAS_TF else (config.base_frame_id, 0)
            self._scan_publisher.publish(scan_to_msg(self._make_header(frame_id), self._simulator.measure_scan(), yaw))
        if self._frame is None or self._has_started:  # Repeating the first frame consumes no random numbers.
            self._frame = self._simulator.picture()
        frame = self._frame
        self._camera_publisher.publish_frame(self._time_ns, frame)
        if self._bag_writer and self._has_started:
            self._bag_writer.write_frame(self._time_ns, frame.image, frame.mask, T_odom_base)
        self._broadcast_transform(planar_transform_to_msg(odom_header, config.base_frame_id, T_odom_base))
        self._ground_truth_publisher.publish(
            odometry_to_msg(self._make_header(WORLD_FRAME_ID), config.base_frame_id, base.T_world_base, base.velocity)
        )
        self._publish_collisions()

    def _publish_collisions(self) -> None:
        base = self._simulator.cart
        if base.collision_count != self._published_collision_count:
            self._published_collision_count = base.collision_count
            self._collision_publisher.publish(UInt32(data=base.collision_count))
            if base.collided_object_index is not None:
                obstacle_name = self._simulator.world.obstacle_names[base.collided_object_index]
                self.get_logger().warning(f"the base collided with {obstacle_name}")

    def _publish_goal_image(self, T_world_base: SE2) -> int:
        """Publish the image at `T_world_base` as a goal, and return its stamp in nanoseconds."""
        self._goal_publisher.publish_frame(self._time_ns, self._simulator.picture(T_world_base))
        return self._time_ns


def main() -> None:
    """Run the simulator node."""
    run_node(SimulatorNode)


if __name__ == "__main__":
    main()
