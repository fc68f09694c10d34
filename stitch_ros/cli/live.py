"""The commands that connect to running nodes."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from os.path import isdir, lexists
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from unicodedata import normalize

from typer import Argument, Exit, Option

from stitch_ros.cli.options import NamespaceOption, ParamsOption
from stitch_ros.errors import InputError
from stitch_ros.ros.launching.supervisor import require_ros

if TYPE_CHECKING:
    from stitch_ros.commander import Commander
    from stitch_ros.geometry.se2 import SE2

POSE_HEADING = f"{'x (m)':>9}{'y (m)':>9}{'yaw (deg)':>11}"
PlaceArgument = Annotated[str, Argument(help="The name of the place.")]


def save_camera_image(
    file: Annotated[Path, Argument(help="The PNG file to write.")], namespace: NamespaceOption = None
) -> None:
    """Save the current camera image and pose, for use as a goal later. A view that cannot be a goal is refused."""
    require_ros()
    from stitch_ros.commander import check_new_file

    check_new_file(file)
    with _connect_commander(namespace) as commander:
        commander.save_snapshot(file)
    print(f"saved {file}")


def drive_to_goal(
    goal: Annotated[
        str, Argument(metavar="FILE|PLACE|OBJECT", help="An image file, a place, or an object's name or id.")
    ],
    namespace: NamespaceOption = None,
) -> None:
    """Drive to where an image was taken, to a place or to an object. The exit code is 0 only on success."""
    from stitch_ros.sensors.snapshot import load_snapshot

    is_file = lexists(goal) and not isdir(goal)
    snapshot = load_snapshot(Path(goal)) if is_file else None
    with _connect_commander(namespace) as commander:
        if snapshot is None:
            _start_named_goal(commander, goal)
        else:
            commander.go_to_image(snapshot)
        _report_task(commander)


def patrol_places(
    names: Annotated[list[str], Argument(metavar="NAME...", help="The places to visit, in order.")],
    loops: Annotated[int, Option(min=0, help="The number of rounds; 0 repeats until cancelled.")] = 1,
    namespace: NamespaceOption = None,
) -> None:
    """Visit places in order. The patrol ends, with exit code 1, at the first place that is not reached."""
    with _connect_commander(namespace) as commander:
        commander.follow_places(names, loops)
        _report_task(commander)


def cancel_task(namespace: NamespaceOption = None) -> None:
    """Stop the robot's current task, whichever client started it."""
    with _connect_commander(namespace) as commander:
        print("cancelled" if commander.cancel_any_task() else "there is no active task")


def save_place(
    name: PlaceArgument,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a place of the same name.")] = False,
    namespace: NamespaceOption = None,
) -> None:
    """Store the robot's current pose and view in the map."""
    with _connect_commander(namespace) as commander:
        print(commander.save_place(name, overwrite))


def remove_place(name: PlaceArgument, namespace: NamespaceOption = None) -> None:
    """Remove a place from the map."""
    with _connect_commander(namespace) as commander:
        print(commander.remove_place(name))


def list_places(namespace: NamespaceOption = None) -> None:
    """Print the pose and the name of each place."""
    with _connect_commander(namespace) as commander:
        rows = [f"{_format_pose(pose)}  {name}" for name, pose in sorted(commander.get_places().items())]
    print("\n".join([f"{POSE_HEADING}  name", *rows]) if rows else "the map has no places")


def list_objects(
    fix: Annotated[str | None, Option(metavar="OBJECT", help="First declare that this object never moves.")] = None,
    unfix: Annotated[str | None, Option(metavar="OBJECT", help="First declare that this object may move.")] = None,
    namespace: NamespaceOption = None,
) -> None:
    """Print the id, the pose and the name of each mapped object."""
    with _connect_commander(namespace) as commander:
        for name, is_fixed in ((fix, True), (unfix, False)):
            if name is not None:
                print(commander.set_object_fixed(name, is_fixed))
        rows = [
            f"{item.id:>4}{_format_pose(item.pose)}  {item.name}{' (fixed)' if item.is_fixed else ''}"
            for item in commander.get_objects()
        ]
    print("\n".join([f"{'id':>4}{POSE_HEADING}  name", *rows]) if rows else "the map has no objects")


def check_system(params: ParamsOption = None, namespace: NamespaceOption = None) -> None:
    """Check the installation and the ROS graph, and print each problem with its fix. The exit code is 1 if any."""
    from stitch_ros.ros.tools.doctor import run_checks

    has_problem = False
    for result in run_checks(params, namespace):
        print(result, flush=True)
        has_problem |= result.level == "PROBLEM"
    raise Exit(int(has_problem))


@contextmanager
def _connect_commander(namespace: str | None) -> Iterator["Commander"]:
    require_ros()
    from stitch_ros.commander import Commander

    with Commander(namespace) as commander:
        yield commander


def _start_named_goal(commander: "Commander", name: str) -> None:
    """Start driving to the place `name` if there is one, and otherwise to the object with that name or id."""
    try:
        places, objects = commander.get_places(), commander.get_objects()
    except InputError as error:
        raise InputError(f"{name!r} is not a file, and the map cannot be queried: {error}") from None
    object_names = sorted({item.name for item in objects})
    if normalize("NFC", name) in places:
        commander.go_to_place(name)
    elif name in object_names or any(name == str(item.id) for item in objects):
        commander.go_to_object(name)
    else:
        raise InputError(
            f"{name!r} is not a file, a place ({', '.join(places) or 'there are none'}) "
            f"or a mapped object ({', '.join(object_names) or 'there are none'})"
        )


def _report_task(commander: "Commander") -> None:
    """Print each change of the task's status until it ends, and exit with its result. Ctrl-C cancels the task."""
    reported_status = None
    try:
        while not commander.is_task_complete():
            feedback = commander.get_feedback()
            if feedback and (status := (feedback.goal_name, feedback.phase, feedback.message)) != reported_status:
                print(f"{feedback.goal_name}: {feedback}" if feedback.goal_name else feedback, flush=True)
                reported_status = status
    except KeyboardInterrupt:
        commander.cancel_task()
        print(commander.get_result(), flush=True)
        raise
    result = commander.wait_for_result()
    print(result, flush=True)
    raise Exit(0 if result.has_succeeded else 1)


def _format_pose(pose: "SE2") -> str:
    return f"{pose.x:>9.3f}{pose.y:>9.3f}{math.degrees(pose.yaw):>11.1f}"
