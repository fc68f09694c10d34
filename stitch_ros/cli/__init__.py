"""The `stitch` command. Each command imports its dependencies when it runs, so that --help responds immediately."""

import signal

import typer

from stitch_ros.cli import benchmark, demo, live, mapping, teach
from stitch_ros.errors import exit_on_input_error

app = typer.Typer(
    help="Map a room with ordinary objects as landmarks, and drive to where an image was taken.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command("demo")(demo.run_demo)
app.command("teach")(teach.train_models)
app.command("map")(mapping.build_map)
app.command("locate")(mapping.locate_in_map)
app.command("snapshot")(live.save_camera_image)
app.command("goto")(live.drive_to_goal)
app.command("patrol")(live.patrol_places)
app.command("cancel")(live.cancel_task)
place_app = typer.Typer(
    help="Save, list and remove the named places of the running system's map.", no_args_is_help=True
)
place_app.command("save")(live.save_place)
place_app.command("list")(live.list_places)
place_app.command("remove")(live.remove_place)
app.add_typer(place_app, name="place")
app.command("objects")(live.list_objects)
app.command("doctor")(live.check_system)
app.command("bench")(benchmark.run_benchmark_suite)
app.command("paper")(benchmark.run_paper_experiments)


def main() -> None:
    """Run the command in `sys.argv`. An InputError is printed without a traceback, and exits with code 2."""
    for signal_number in (signal.SIGINT, signal.SIGTERM):  # A script's background jobs start with SIGINT ignored.
        signal.signal(signal_number, signal.default_int_handler)
    with exit_on_input_error():
        app(prog_name="stitch")
