"""A connection to a running system: its action, and the services whose types are in stitch_interfaces."""

from contextlib import ExitStack
from typing import Any

from rclpy.action import ActionClient
from rclpy.context import Context

from stitch_ros.errors import InputError
from stitch_ros.ros.goal_image_publisher import GoalImage
from stitch_ros.ros.planner_topics import GOAL_STATUS, NAVIGATION_ACTION_NAME
from stitch_ros.ros.tools.client import DEFAULT_TIMEOUT_S, connect_client
from stitch_ros.ros.tools.remote_task import ActionTask, RemoteTask, TopicTask
from stitch_ros.sensors.snapshot import Snapshot

try:
    import stitch_interfaces.srv as service_types
    from stitch_interfaces.action import NavigateToImage
except ImportError:
    NavigateToImage = None

INTERFACES_ADVICE = "build stitch_interfaces with ./run setup or colcon, as docs/installation.md describes"


class Connection:
    """Connects, in an rclpy context of its own, to the system in `namespace`, or to the only one if that is None."""

    def __init__(self, namespace: str | None) -> None:
        with ExitStack() as cleanup:
            self.client = client = cleanup.enter_context(connect_client(namespace, GOAL_STATUS, context=Context()))
            client.discover_topic_prefix(GOAL_STATUS)
            self._action_client = None
            if NavigateToImage is not None:
                self._action_client = ActionClient(client, NavigateToImage, client.add_prefix(NAVIGATION_ACTION_NAME))
                cleanup.callback(self._action_client.destroy)
            self._cleanup = cleanup.pop_all()

    def close(self) -> None:
        """Destroy the node and the context."""
        self._cleanup.close()

    def send_image_goal(self, snapshot: Snapshot) -> RemoteTask:
        """Send `snapshot` as the goal. This needs stitch_interfaces at neither end, so it works after `pip install`."""
        goal = GoalImage.from_snapshot(snapshot)
        return self.send_goal(**goal._asdict()) if self._wait_for_action_server() else TopicTask(self.client, goal)

    def send_goal(self, **fields: Any) -> RemoteTask:
        """Send the action's goal with `fields`."""
        _check_request(fields)
        if not self._wait_for_action_server():
            raise InputError(f"the planner does not serve {NAVIGATION_ACTION_NAME}: {INTERFACES_ADVICE}")
        return ActionTask(self.client, self._action_client, NavigateToImage.Goal(**fields))

    def call_service(self, name: str, type_name: str, /, **fields: Any) -> Any:
        """Call the system's service `name`, of stitch_interfaces' type `type_name`, with the request `fields`."""
        _check_request(fields)
        service_type = getattr(service_types, type_name)
        return self.client.call_service(self.client.add_prefix(name), service_type.Request(**fields), service_type)

    def _wait_for_action_server(self) -> bool:
        action_client = self._action_client
        return action_client is not None and self.client.spin_until(action_client.server_is_ready, DEFAULT_TIMEOUT_S)


def _check_request(fields: dict[str, Any]) -> None:
    """rclpy truncates a string at a NUL character, and aborts the process on one that is not valid Unicode."""
    if NavigateToImage is None:
        raise InputError(f"places and objects need the package stitch_interfaces: {INTERFACES_ADVICE}")
    for value in fields.values():
        if isinstance(value, str) and any(char == "\0" or "\ud800" <= char <= "\udfff" for char in value):
            raise InputError(f"the name {value!r} contains a NUL character or is not valid Unicode")
