"""Drive to where an image was taken: python go_to_picture.py FILE [NAMESPACE]"""

import sys

from stitch_ros.commander import Commander


def go_to_picture(path: str, namespace: str | None = None) -> int:
    """Drive the robot in `namespace` to the image file `path`, and return the exit code."""
    with Commander(namespace) as commander:  # Leaving the block cancels a task that is still running.
        commander.go_to_image(path)
        while not commander.is_task_complete():
            if feedback := commander.get_feedback():
                print(feedback)
                if feedback.elapsed_s > 600:
                    commander.cancel_task()
        result = commander.get_result()
    print(result)
    return 0 if result and result.has_succeeded else 1


if __name__ == "__main__":
    sys.exit(go_to_picture(*sys.argv[1:]))
