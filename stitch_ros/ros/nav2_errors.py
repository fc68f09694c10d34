"""The error codes in the result of Nav2's NavigateToPose, which Jazzy sends without a message."""

_SOURCES_BY_HUNDRED = {1: "controller", 2: "planner", 7: "behaviour server", 90: "navigator"}
_CAUSES_BY_CODE = {
    102: "a transform is missing",
    103: "the path is invalid",
    104: "it failed for too long",
    105: "the robot made no progress",
    106: "there is no valid command",
    107: "it timed out",
    202: "a transform is missing",
    203: "the robot is outside the costmap",
    204: "the goal is outside the costmap",
    205: "the robot is in an occupied cell",
    206: "the goal is in an occupied cell",
    207: "it timed out",
    208: "there is no path",
    701: "it timed out",
    702: "a transform is missing",
    703: "an obstacle blocks the rotation",
    9001: "the behaviour tree cannot be loaded",
    9002: "a transform is missing",
    9003: "it timed out",
}


def describe_nav2_abort(error_code: int, error_message: str) -> str:
    """Return the cause of an aborted goal whose result has `error_code` and `error_message`."""
    if not error_code:
        return f"Nav2 aborted the goal: {error_message or 'another client may have preempted it'}"
    source = _SOURCES_BY_HUNDRED.get(error_code // 100, "plugin")
    cause = error_message or _CAUSES_BY_CODE.get(error_code, "see its log")
    return f"Nav2 aborted the goal with error {error_code} of its {source}: {cause}"
