"""The checks of `stitch doctor` for the localiser, Nav2 and the velocity commands."""

import posixpath
from collections.abc import Iterator

from lifecycle_msgs.msg import State
from lifecycle_msgs.srv import GetState

from stitch_ros.errors import InputError
from stitch_ros.ros import planner_topics, topics
from stitch_ros.ros.tools.check_result import CheckLevel, CheckResult, run_check
from stitch_ros.ros.tools.client import Client
from stitch_ros.ros.tools.graph_sample import GraphSample
from stitch_ros.ros.transforms import HAS_TF, TF
from stitch_ros.sensors.messages import NS_PER_S, stamp_to_ns


def check_navigation(sample: GraphSample) -> Iterator[CheckResult]:
    """Yield the result of each check that applies to the planner's parameters in `sample`."""
    yield run_check("map to odom", lambda: _check_map_to_odom(sample))
    if sample.planner_config.is_commanding_base:
        yield run_check("commands", lambda: _check_velocity_topic(sample))
    if sample.planner_config.driver == "nav2":
        yield run_check("Nav2", lambda: _check_nav2(sample.client), CheckLevel.NOTE)


def _check_velocity_topic(sample: GraphSample) -> str:
    client, config = sample.client, sample.planner_config
    topic = planner_topics.make_cmd_vel_topic(config.enable_stamped_cmd_vel, config.velocity_topic)
    name, type_name = client.resolve_name(topic.name), topic.message_type.__name__
    subscribers = client.get_subscriptions_info_by_topic(name)
    if not subscribers and config.driver == "alone":
        raise InputError(f"nothing subscribes to {name}: start the base driver, or set cmd_vel_topic")
    if subscribers and not any(subscriber.topic_type.endswith(f"/{type_name}") for subscriber in subscribers):
        subscriber = subscribers[0]
        raise InputError(
            f"{subscriber.node_name} expects {name} as {subscriber.topic_type}: change enable_stamped_cmd_vel"
        )
    return f"{type_name} on {name}"


def _check_map_to_odom(sample: GraphSample) -> str:
    config = sample.stitcher_config
    headers = [
        transform.header
        for message in sample.get_messages(TF)
        for transform in message.transforms
        if transform.child_frame_id == config.odom_frame_id
    ]
    if not config.tf_broadcast:
        return f"published by the localiser of {headers[0].frame_id!r}" if headers else "not published"
    if not HAS_TF:
        raise InputError("tf_broadcast requires tf2_msgs")
    post_dating_ns = round(config.transform_tolerance * NS_PER_S)
    own_stamps_ns = {stamp_to_ns(pose.header.stamp) + post_dating_ns for pose in sample.get_messages(topics.POSE)}
    foreign_count = sum(stamp_to_ns(header.stamp) not in own_stamps_ns for header in headers)
    if foreign_count > max(3, len(own_stamps_ns) // 5):  # The pose subscription drops some messages.
        raise InputError("a second localiser publishes it: set AMCL's tf_broadcast to false, or ours")
    return "published only by the stitcher"


def _check_nav2(client: Client) -> str:
    servers = client.get_publishers_info_by_topic("navigate_to_pose/_action/status")
    if not servers:
        raise InputError("no navigate_to_pose action server, so goals will fail: start Nav2, or set driver:=alone")
    # The server exists as soon as its lifecycle node is configured, but rejects goals until that node is active.
    service_name = posixpath.join(servers[0].node_namespace, servers[0].node_name, "get_state")
    if service_name in dict(client.get_service_names_and_types()):
        state = client.call_service(service_name, service_type=GetState).current_state
        if state.id != State.PRIMARY_STATE_ACTIVE:
            raise InputError(
                f"{servers[0].node_name} is {state.label}, so it rejects goals: Nav2 activates once map to odom exists"
            )
    return "navigate_to_pose is available"
