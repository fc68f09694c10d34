"""Visit every saved place once, and skip those that cannot be reached: python patrol.py [NAMESPACE]"""

import sys

from stitch_ros.commander import Commander, ResultCode


def patrol_places(namespace: str | None = None) -> int:
    """Drive the robot in `namespace` to each place in its map, and return the exit code."""
    failure_count = 0
    with Commander(namespace) as commander:
        for name in sorted(commander.get_places()):
            commander.go_to_place(name)
            result = commander.wait_for_result()
            print(f"{name}: {result}")
            if result.code in (ResultCode.CANCELLED, ResultCode.PREEMPTED):
                return 1  # Another client has taken control of the robot.
            failure_count += not result.has_succeeded
    return int(failure_count > 0)


if __name__ == "__main__":
    sys.exit(patrol_places(*sys.argv[1:]))
