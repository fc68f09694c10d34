"""Repair of the timestamps in a bag: outliers, duplicates, reordering and clock steps.

A message's *latency* is its log time (the recorder's time of reception) minus its stamp. A step of one sensor's clock
changes that sensor's latency; a step of the system clock, or a gap in the recording, does not.
"""

from bisect import bisect_left
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import median_filter

from stitch_ros.bags.skip_log import SkipLog
from stitch_ros.errors import InputError
from stitch_ros.sensors.messages import NS_PER_S

MIN_CLOCK_STEP_NS = 250_000_000
MAX_LATENCY_VARIATION_NS = 500_000_000
MAX_STEP_SIZE_DIFFERENCE_NS = NS_PER_S  # Between two topics that record one step of the system clock.
MEDIAN_WINDOW_SIZE = 5
MIN_REFERENCE_IMAGE_COUNT = 5


@dataclass(eq=False)
class Timeline:
    """The times of the retained messages of `topic`. `indices` identifies them for the caller. All arrays are (N,)."""

    topic: str
    indices: np.ndarray
    log_times_ns: np.ndarray
    stamps_ns: np.ndarray

    @property
    def latencies_ns(self) -> np.ndarray:
        """Log time minus stamp."""
        return self.log_times_ns - self.stamps_ns

    def retain_messages(self, is_retained: np.ndarray, skip_log: SkipLog, cause: str) -> None:
        """Remove the messages where `is_retained` (N,) is false, and add them to `skip_log` with `cause`."""
        skip_log.add_skipped(self.topic, cause, int(np.count_nonzero(~is_retained)))
        self.indices = self.indices[is_retained]
        self.log_times_ns, self.stamps_ns = self.log_times_ns[is_retained], self.stamps_ns[is_retained]


def repair_timelines(images: Timeline, odometry: Timeline, masks: Timeline | None, skip_log: SkipLog) -> int:
    """Modify the timelines so that the stamps of `images` and `odometry` increase and have one clock offset.

    Return how far odometry's stamps lead those of images that were logged at the same time, in nanoseconds. That is the
    clock offset plus the difference of the transport delays.
    """
    for timeline in (images, odometry):
        if len(timeline.stamps_ns) > 1 and not np.ptp(timeline.stamps_ns):
            raise InputError(
                f"every message on {timeline.topic} has the stamp {timeline.stamps_ns[0] / NS_PER_S:g}: "
                "its driver must set header.stamp from the clock"
            )
        timeline.retain_messages(~_find_stamp_outliers(timeline), skip_log, "the stamp is an outlier")
    timelines = [odometry, images, *([masks] if masks else [])]
    _remove_backward_steps([timeline.stamps_ns for timeline in timelines])
    _remove_backward_steps([timeline.log_times_ns for timeline in timelines])
    lead_ns = _retain_synchronised_intervals(images, odometry, skip_log)
    for timeline in (images, odometry):
        is_increasing = find_increasing_subsequence(timeline.stamps_ns)
        timeline.retain_messages(is_increasing, skip_log, "the stamp is repeated or out of order")
    # A tool that merges recordings may set the log times to the stamps. A lead then shifts both ends of the topic.
    start_lead_ns, end_lead_ns = (odometry.stamps_ns[[0, -1]] - images.stamps_ns[[0, -1]]).tolist()
    shift_ns = min(start_lead_ns, end_lead_ns, key=abs) if start_lead_ns * end_lead_ns > 0 else 0
    return max(lead_ns, shift_ns, key=abs)


def find_increasing_subsequence(values: np.ndarray) -> np.ndarray:
    """Return a boolean mask of a longest strictly increasing subsequence of `values`. The first duplicate stays."""
    if (np.diff(values) > 0).all():
        return np.ones(len(values), bool)
    tail_values: list[int] = []  # The smallest last value of a subsequence of each length.
    tail_indices: list[int] = []
    predecessors = np.full(len(values), -1)
    for index, value in enumerate(values.tolist()):
        length = bisect_left(tail_values, value)
        if length == len(tail_values) or value < tail_values[length]:
            predecessors[index] = tail_indices[length - 1] if length else -1
            tail_values[length : length + 1], tail_indices[length : length + 1] = [value], [index]
    is_member, index = np.zeros(len(values), bool), tail_indices[-1]
    while index >= 0:
        is_member[index], index = True, predecessors[index]
    return is_member


def _filter_median(times_ns: np.ndarray) -> np.ndarray:
    return median_filter(times_ns.astype(float), MEDIAN_WINDOW_SIZE, mode="mirror")


def _find_stamp_outliers(timeline: Timeline) -> np.ndarray:
    """A message that was merely logged late has an unusual latency, and a stamp that fits its neighbours."""
    stamp_deviations_ns, latency_deviations_ns = (
        np.abs(times_ns - _filter_median(times_ns)) for times_ns in (timeline.stamps_ns, timeline.latencies_ns)
    )
    return (stamp_deviations_ns > MIN_CLOCK_STEP_NS) & (latency_deviations_ns > MIN_CLOCK_STEP_NS)


def _find_backward_steps(times_ns: np.ndarray) -> dict[int, int]:
    """Return the size of each persistent backward step, by the index of the first time after it."""
    intervals_ns = np.diff(times_ns)
    is_step = (intervals_ns < -MIN_CLOCK_STEP_NS) & (np.diff(_filter_median(times_ns)) < 0)
    return {int(index) + 1: -int(intervals_ns[index]) for index in np.flatnonzero(is_step)}


def _remove_backward_steps(series: list[np.ndarray]) -> None:
    """Shift the times after each backward step that the first two of `series` share, in place, to remove it."""
    reference_steps, *other_steps = map(_find_backward_steps, series)
    for reference_index, size_ns in reference_steps.items():
        indices = [
            next((index for index, other in steps.items() if abs(other - size_ns) < MAX_STEP_SIZE_DIFFERENCE_NS), None)
            for steps in other_steps
        ]
        if indices[0] is None:
            continue
        shift_ns = size_ns + int(np.median(np.diff(series[0])))
        series[0][reference_index:] += shift_ns
        for times_ns, steps, index in zip(series[1:], other_steps, indices, strict=True):
            if index is not None:
                times_ns[index:] += shift_ns
                del steps[index]


def _label_intervals(timeline: Timeline) -> np.ndarray:
    """Number the intervals between the points at which both the stamp and the latency are discontinuous."""
    intervals_ns = np.diff(timeline.stamps_ns)
    period_ns = np.median(intervals_ns) if len(intervals_ns) else 0
    is_boundary = np.abs(intervals_ns - period_ns) > MIN_CLOCK_STEP_NS
    is_boundary &= np.abs(np.diff(timeline.latencies_ns)) > MIN_CLOCK_STEP_NS
    return np.concatenate([[0], np.cumsum(is_boundary)])


def _retain_synchronised_intervals(images: Timeline, odometry: Timeline, skip_log: SkipLog) -> int:
    """Where one clock steps, retain the intervals in which the two clocks agree best. Return odometry's lead there."""
    odometry_indices = np.searchsorted(np.maximum.accumulate(odometry.log_times_ns), images.log_times_ns)
    odometry_indices = odometry_indices.clip(max=len(odometry.indices) - 1)
    leads_ns = images.latencies_ns - odometry.latencies_ns[odometry_indices]
    odometry_labels = _label_intervals(odometry)
    label_pairs = np.column_stack([_label_intervals(images), odometry_labels[odometry_indices]])
    interval_leads_ns = np.split(leads_ns, np.flatnonzero(np.diff(label_pairs, axis=0).any(axis=1)) + 1)
    median_leads_ns = np.array([np.median(leads) for leads in interval_leads_ns])
    image_counts = np.array([len(leads) for leads in interval_leads_ns])
    is_eligible = image_counts >= min(MIN_REFERENCE_IMAGE_COUNT, int(image_counts.max()))
    lead_ns = min(median_leads_ns[is_eligible], key=abs)
    is_synchronised = np.repeat(np.abs(median_leads_ns - lead_ns) <= MAX_LATENCY_VARIATION_NS, image_counts)
    cause = "the camera's and the odometry's clocks differed until one of them stepped"
    images.retain_messages(is_synchronised, skip_log, cause)
    odometry.retain_messages(np.isin(odometry_labels, label_pairs[is_synchronised, 1]), skip_log, cause)
    return int(lead_ns)
