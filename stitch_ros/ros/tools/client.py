"""A temporary node that communicates with a running system."""

import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import PurePosixPath
from typing import Any, NamedTuple, override
from uuid import uuid4

import rclpy
from rcl_interfaces.srv import GetParameters
from rclpy.context import Context
from rclpy.exceptions import InvalidNamespaceException
from rclpy.executors import Executor, SingleThreadedExecutor
from rclpy.parameter import parameter_value_to_python
from rclpy.signals import SignalHandlerOptions
from std_srvs.srv import Trigger

from stitch_ros.config import Settings, list_setting_names
from stitch_ros.errors import InputError
from stitch_ros.ros.launching.processes import DEFAULT_TOPIC_PREFIX, build_node_environment
from stitch_ros.ros.parameter_registry import validate_parameters
from stitch_ros.ros.topic_node import TopicNode
from stitch_ros.ros.topics import Topic

DEFAULT_TIMEOUT_S = 10.0
POLL_PERIOD_S = 0.05
DISCOVERY_TIME_S = 2.5  # The time that DDS may take to discover a participant.
ANNOUNCEMENT_TIME_S = 1.2  # With the shipped DDS profiles, every node announces itself within this time.


class SystemAddress(NamedTuple):
    """Where a system's names are: the absolute `namespace` of its nodes, and their `topic_prefix`."""

    namespace: str
    topic_prefix: str


class Client(TopicNode):
    """A node in `namespace` that spins only inside its blocking methods, on `executor` or else the global one."""

    def __init__(self, namespace: str, executor: Executor | None = None) -> None:
        try:
            super().__init__(
                f"stitch_client_{uuid4().hex[:8]}",
                namespace=f"/{namespace.strip('/')}",
                context=executor and executor.context,
                enable_rosout=False,
                start_parameter_services=False,
            )
        except InvalidNamespaceException as error:
            raise InputError(
                f"invalid namespace {namespace!r}: use letters, digits, underscores and slashes"
            ) from error
        self.topic_prefix = DEFAULT_TOPIC_PREFIX
        (executor or rclpy.get_global_executor()).add_node(self)
        self._last_error = ""
        self._service_clients: dict[str, Any] = {}

    @override
    def report_error(self, description: str, details: str = "") -> None:
        """Log `description` and `details`, and add `description` to the error of a later timeout."""
        self._last_error = description
        super().report_error(description, details)

    def resolve_name(self, name: str) -> str:
        """Return the fully qualified form of the topic, service or node `name`."""
        return str(self.resolve_topic_name(name))

    def subscribe_global(self, topic: Topic, callback: Callable[[Any], object]) -> None:
        """Subscribe `callback` to the global `topic`, and to its possible remapping into this namespace."""
        for name in {topic.name, self.resolve_name(topic.name.lstrip("/"))}:
            self.subscribe(topic._replace(name=name), callback)

    def has_node(self, node_name: str) -> bool:
        """Return whether the node `node_name` is running in this namespace."""
        return (node_name, self.get_namespace()) in self.get_node_names_and_namespaces()

    def fetch_parameters[Parameters: Settings](self, node_name: str, parameters_type: type[Parameters]) -> Parameters:
        """Return the parameters of the running node `node_name` as a `parameters_type`."""
        names = list_setting_names(parameters_type)
        response = self.call_service(f"{node_name}/get_parameters", GetParameters.Request(names=names), GetParameters)
        values = dict(zip(names, map(parameter_value_to_python, response.values)))
        return validate_parameters(parameters_type, values, node_name)

    def spin_for(self, duration_s: float) -> None:
        """Process callbacks for `duration_s` seconds."""
        self.spin_until(lambda: False, duration_s)

    def spin_until(self, predicate: Callable[[], object], timeout_s: float = math.inf) -> bool:
        """Process callbacks until `predicate()` is true, and return True; or return False after `timeout_s`."""
        deadline_s = time.monotonic() + timeout_s
        while not predicate():
            if (remaining_s := deadline_s - time.monotonic()) < 0:
                return False
            self.executor.spin_once(timeout_sec=min(remaining_s, POLL_PERIOD_S))
        return True

    def wait_until(
        self, predicate: Callable[[], object], description: str, timeout_s: float = DEFAULT_TIMEOUT_S
    ) -> None:
        """Process callbacks until `predicate()` is true. After `timeout_s`, raise InputError with `description`."""
        if not self.spin_until(predicate, timeout_s):
            cause = self._last_error or "check that the nodes are running with this ROS_DOMAIN_ID"
            raise InputError(f"timed out after {timeout_s:g} s waiting for {description}: {cause}")

    def call_service(self, name: str, request: object = None, service_type: type[Any] = Trigger) -> Any:
        """Send `request`, by default an empty one, to the service `name` of `service_type`. Return the response."""
        if name not in self._service_clients:
            self._service_clients[name] = self.create_client(service_type, name)
        service_client = self._service_clients[name]
        self.wait_until(service_client.service_is_ready, self.resolve_name(name))
        future = service_client.call_async(request or service_type.Request())
        self.wait_until(future.done, f"a response from {self.resolve_name(name)}")
        return future.result()

    def find_systems(self, topic: Topic) -> list[SystemAddress]:
        """Return the address of each system that publishes `topic`."""
        addresses = set()
        for name, _ in self.get_topic_names_and_types():
            if name.endswith(f"/{topic.name}"):
                directory = PurePosixPath(name.removesuffix(topic.name))
                for publisher in self.get_publishers_info_by_topic(name):
                    if directory.is_relative_to(namespace := publisher.node_namespace):
                        addresses.add(SystemAddress(namespace, "/".join(directory.relative_to(namespace).parts)))
        return sorted(addresses)

    def discover_topic_prefix(self, marker_topic: Topic) -> None:
        """Wait for the system in this namespace to publish `marker_topic`, and adopt its `topic_prefix`."""

        def find_prefixes() -> list[str]:
            return [
                prefix for namespace, prefix in self.find_systems(marker_topic) if namespace == self.get_namespace()
            ]

        self.wait_until(find_prefixes, f"a {marker_topic.name} topic in {self.get_namespace()}")
        self.topic_prefix = find_prefixes()[0]


@contextmanager
def connect_client(
    namespace: str | None, marker_topic: Topic, is_system_required: bool = True, context: Context | None = None
) -> Iterator[Client]:
    """Initialise `context`, by default rclpy's global one, and yield a client in `namespace`.

    If `namespace` is None, use the only namespace in which `marker_topic` is published. If there is none, raise
    InputError if `is_system_required`, and otherwise use the root namespace.
    """
    os.environ.update(build_node_environment(loopback=os.environ.get("ROS_AUTOMATIC_DISCOVERY_RANGE") == "LOCALHOST"))
    rclpy.init(args=[], context=context, signal_handler_options=SignalHandlerOptions.NO)
    with ExitStack() as cleanup:
        cleanup.callback(rclpy.try_shutdown, context=context)
        executor = context and cleanup.enter_context(SingleThreadedExecutor(context=context))
        client = Client(namespace or "", executor)
        cleanup.callback(client.destroy_node)
        if namespace is None and (discovered := _discover_namespace(client, marker_topic, is_system_required)) != "/":
            # The first node is kept, so that the graph that it has discovered is not discarded.
            client = Client(discovered, executor)
            cleanup.callback(client.destroy_node)
        yield client


def _discover_namespace(client: Client, marker_topic: Topic, is_system_required: bool) -> str:
    if is_system_required:
        client.wait_until(lambda: client.find_systems(marker_topic), f"a {marker_topic.name} topic")
    else:
        client.spin_until(lambda: client.find_systems(marker_topic), DISCOVERY_TIME_S)
    client.spin_for(ANNOUNCEMENT_TIME_S)  # Even after the first system is found, a second one may appear.
    namespaces = sorted({address.namespace for address in client.find_systems(marker_topic)}) or ["/"]
    if len(namespaces) > 1:
        raise InputError(f"several systems are running: set --namespace to one of {', '.join(namespaces)}")
    return namespaces[0]
