"""The task timeout for missing, late, future and intermittent poses, on a simulated clock."""

from itertools import cycle

import pytest

from stitch_ros.planning.pose_watchdog import PoseWatchdog, WatchdogConfig

FRAME_RATE_HZ, STALE_S, MAX_DELAY_S = 10, 0.22, 0.5
MISSING = None


@pytest.fixture
def watchdog():
    return PoseWatchdog(WatchdogConfig(), MAX_DELAY_S, MAX_DELAY_S, now_s=0.0)


def run_until_timeout(watchdog, delays_s, start_s, end_s):
    """Deliver poses with the repeating `delays_s`. Return the time and reason of the timeout, or None."""
    for frame_index, delay_s in zip(range(start_s * FRAME_RATE_HZ, end_s * FRAME_RATE_HZ), cycle(delays_s)):
        now_s = frame_index / FRAME_RATE_HZ
        if reason := watchdog.check_timeout(now_s):
            return now_s, reason
        watchdog.check_staleness(now_s, STALE_S)
        if delay_s is not MISSING and watchdog.check_stamp(now_s, delay_s) is None:
            watchdog.record_usable_pose(now_s)
    return None


@pytest.mark.parametrize("usable_duration_s", [0, 5])
@pytest.mark.parametrize(
    "delays_s, expected_reason",
    [
        ([MISSING], "no pose is arriving"),
        ([0.6], "0.6 s old"),
        ([-0.6], "0.6 s in the future"),
        ([0.6, 0.1], "0.6 s old"),
        ([MISSING, MISSING, MISSING, 0.1], "no pose is arriving"),
    ],
)
def test_task_times_out_without_usable_poses(watchdog, usable_duration_s, delays_s, expected_reason):
    watchdog.start_task(0.0)
    assert run_until_timeout(watchdog, [0.1], 0, usable_duration_s) is None
    time_s, reason = run_until_timeout(watchdog, delays_s, usable_duration_s, 200)
    assert time_s == pytest.approx(usable_duration_s + 60, abs=0.5) and expected_reason in reason


@pytest.mark.parametrize("delays_s", [[0.5], [-0.5], [0.1] * 10 + [2.0], [0.1] * 10 + [MISSING] * 500])
def test_usable_poses_restart_timeout(watchdog, delays_s):
    watchdog.start_task(0.0)
    assert run_until_timeout(watchdog, delays_s, 0, 200) is None


def test_start_up_exploration_times_out_only_after_first_pose(watchdog):
    assert run_until_timeout(watchdog, [MISSING], 0, 100) is None
    assert run_until_timeout(watchdog, [3.0], 100, 200)[0] == pytest.approx(160, abs=0.5)


def test_new_task_fails_immediately_during_long_outage_and_runs_after_it(watchdog):
    run_until_timeout(watchdog, [0.1], 0, 1)
    watchdog.start_task(100.0)
    assert watchdog.check_timeout(100.0) is not None
    watchdog.record_usable_pose(101.0)
    watchdog.start_task(101.0)
    assert watchdog.check_timeout(101.0) is None
