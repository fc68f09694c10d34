"""Counts of the messages that were skipped, by topic and cause."""

from collections import Counter, defaultdict
from collections.abc import Mapping

MAX_LISTED_CAUSE_COUNT = 3


class SkipLog:
    """Counts skipped messages, for the summary of a command."""

    def __init__(self) -> None:
        self._counts_by_topic: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def add_skipped(self, topic: str, cause: str, count: int = 1) -> None:
        """Record that `count` messages of `topic` were skipped because of `cause`."""
        if count:
            self._counts_by_topic[topic][cause] += count

    def merge(self, other: "SkipLog") -> "SkipLog":
        """Return a new log with the counts of this one and of `other`."""
        merged = SkipLog()
        for topic, counts in (*self._counts_by_topic.items(), *other._counts_by_topic.items()):
            merged._counts_by_topic[topic] += counts
        return merged

    def get_main_cause(self, topic: str) -> str:
        """Return the most frequent cause on `topic`, which must have one."""
        return self._counts_by_topic[topic].most_common(1)[0][0]

    def describe_topics(self, message_counts: Mapping[str, int]) -> list[str]:
        """Return one line for each topic with skipped messages. `message_counts` has the totals by topic."""
        return [
            f"skipped {counts.total()} of {message_counts[topic]} messages on {topic}: "
            + "; ".join(f"{cause} ({count})" for cause, count in counts.most_common(MAX_LISTED_CAUSE_COUNT))
            for topic, counts in self._counts_by_topic.items()
        ]
