"""The base class of the four nodes: typed parameters, services, diagnostics, start-up and shutdown."""

import gc
import signal
import sys
import time
import traceback
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any, override

import rclpy
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rcl_interfaces.msg import ParameterDescriptor
from rclpy.executors import SingleThreadedExecutor
from rclpy.signals import SignalHandlerOptions
from std_srvs.srv import Trigger

from stitch_ros.config import flatten_settings
from stitch_ros.errors import InputError, exit_on_input_error
from stitch_ros.ros import topics
from stitch_ros.ros.conversions.status import make_status_msg
from stitch_ros.ros.parameter_checks import check_node_parameter_files
from stitch_ros.ros.parameter_registry import validate_parameters
from stitch_ros.ros.parameters import CommonParameters
from stitch_ros.ros.topic_node import TopicNode, describe_unexpected_error

DIAGNOSTICS_PERIOD_S = 1.0
ERROR_EXPIRY_S = 2.0
SHUTDOWN_TIMEOUT_S = 1.0


class StitchNode[Parameters: CommonParameters](TopicNode):
    """The node `name`, whose ROS parameters are the fields of `parameters_type`."""

    def __init__(self, name: str, parameters_type: type[Parameters]) -> None:
        super().__init__(name, automatically_declare_parameters_from_overrides=True)
        self.config = self._declare_parameters(parameters_type)
        self.topic_prefix = self.config.topic_prefix
        self.is_finished = False  # If set, the process exits with code 0.
        self.fatal_error: InputError | None = None  # If set, the process exits with BAD_INPUT_EXIT_CODE.
        self.frame_count = 0
        self._reported_frame_count = 0
        self._last_error, self._last_error_time_s = "", -ERROR_EXPIRY_S
        self._diagnostics_publisher = self.advertise(topics.DIAGNOSTICS)
        self.add_timer(DIAGNOSTICS_PERIOD_S, self._publish_diagnostics)

    def add_service(self, name: str, handler: Callable[[Any], str], service_type: type[Any] = Trigger) -> None:
        """Provide the service `name` of `service_type`, whose response has the fields `success` and `message`.

        `handler` takes the request and returns the message, or raises InputError to report a failure.
        """

        def handle_request(request: Any, response: Any) -> Any:
            try:
                response.success, response.message = True, handler(request)
            except InputError as error:
                response.success, response.message = False, str(error)
            except Exception as error:  # As with a message, a request must not end the node.
                response.success, response.message = False, describe_unexpected_error(error)
                self.report_error(f"{name}: {response.message}", traceback.format_exc())
            self.get_logger().info(f"{name}: {response.message}")
            return response

        self.create_service(service_type, self.add_prefix(name), handle_request)

    @override
    def report_error(self, description: str, details: str = "") -> None:
        """Log `description` and `details`, and publish `description` on /diagnostics for ERROR_EXPIRY_S."""
        self._last_error, self._last_error_time_s = description, time.monotonic()
        super().report_error(description, details)

    def describe_missing_input(self) -> str:
        """Return the name of the input that /diagnostics reports as missing while no frames are processed."""
        return "input"

    def get_diagnostic_values(self) -> dict[str, object]:
        """Return the values that /diagnostics shows in addition to the frame rate, by key."""
        return {}

    def select_defaults(self, overrides: Mapping[str, Any]) -> dict[str, Any]:
        """Return, by dotted name, the parameter defaults that depend on the unvalidated `overrides`."""
        return {}

    def close(self) -> None:
        """Release resources before the process exits. Messages can still be published."""

    @property
    def is_shutdown_complete(self) -> bool:
        """Whether every request that `close` sent has received its response."""
        return True

    def _declare_parameters(self, parameters_type: type[Parameters]) -> Parameters:
        overrides = {name: parameter.value for name, parameter in self.get_parameters_by_prefix("").items()}
        check_node_parameter_files(self.get_name(), self.get_namespace(), overrides, sys.argv)
        config = validate_parameters(parameters_type, self.select_defaults(overrides) | overrides, self.get_name())
        for name, (value, description) in flatten_settings(config).items():
            if name in overrides:
                self.undeclare_parameter(name)
            descriptor = ParameterDescriptor(description=description, read_only=name not in config.WRITABLE_NAMES)
            # An unset optional parameter has no type, and forget_object is a name or an integer id.
            descriptor.dynamic_typing = value is None or name == "forget_object"
            ros_value = list(value) if isinstance(value, tuple) else value
            self.declare_parameter(name, ros_value, descriptor, ignore_override=True)
        return config

    def _publish_diagnostics(self) -> None:
        new_frame_count = self.frame_count - self._reported_frame_count
        self._reported_frame_count = self.frame_count
        if time.monotonic() - self._last_error_time_s < ERROR_EXPIRY_S:
            level, text = DiagnosticStatus.ERROR, self._last_error
        elif new_frame_count == 0:
            level, text = DiagnosticStatus.WARN, f"waiting for {self.describe_missing_input()}"
        else:
            level, text = DiagnosticStatus.OK, "running"
        values = {"rate_hz": round(new_frame_count / DIAGNOSTICS_PERIOD_S), **self.get_diagnostic_values()}
        message = DiagnosticArray(status=[make_status_msg(self.get_fully_qualified_name(), level, text, **values)])
        message.header.stamp = self.get_clock().now().to_msg()
        self._diagnostics_publisher.publish(message)


@exit_on_input_error()
def run_node(create_node: Callable[[], StitchNode[Any]]) -> None:
    """Spin the node that `create_node` returns until it finishes or the process receives a termination signal."""
    received_signals: list[int] = []
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, lambda number, _: received_signals.append(number))
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)  # rclpy's handlers would shut down before `close`.
    with ExitStack() as cleanup:
        cleanup.callback(rclpy.try_shutdown)  # This also destroys a node whose constructor raised.
        # An executor that is left to the garbage collector may destroy its guard condition twice, and raise.
        executor = cleanup.enter_context(SingleThreadedExecutor())
        node = create_node()
        cleanup.callback(node.destroy_node)
        executor.add_node(node)
        cleanup.callback(_close_node, node, executor)
        gc.freeze()  # Scanning the objects of the imported modules would pause the node for tens of milliseconds.
        cleanup.callback(gc.unfreeze)
        while not (received_signals or node.is_finished):
            executor.spin_once()  # The node's timers end the wait. A timeout would create another timer in each call.
            if node.fatal_error:
                raise node.fatal_error


def _close_node(node: StitchNode[Any], executor: SingleThreadedExecutor) -> None:
    node.close()
    deadline_s = time.monotonic() + SHUTDOWN_TIMEOUT_S
    while not node.is_shutdown_complete and time.monotonic() < deadline_s:
        executor.spin_once(timeout_sec=0.05)
