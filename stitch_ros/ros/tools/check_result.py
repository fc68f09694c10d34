"""The result of one check of `stitch doctor`."""

from collections.abc import Callable
from enum import StrEnum
from typing import NamedTuple

from stitch_ros.errors import InputError


class CheckLevel(StrEnum):
    """Only PROBLEM makes the command fail."""

    OK = "ok"
    NOTE = "note"
    PROBLEM = "PROBLEM"


class CheckResult(NamedTuple):
    """One line of output."""

    subject: str
    text: str
    level: CheckLevel = CheckLevel.OK

    def __str__(self) -> str:
        return f"{self.level:<8}{self.subject:<14}{self.text}"


def run_check(subject: str, check: Callable[[], str], failure_level: CheckLevel = CheckLevel.PROBLEM) -> CheckResult:
    """Return the result of `check` for `subject`.

    `check` returns a description, or raises an InputError with the cause and the fix, which gives `failure_level`.
    """
    try:
        return CheckResult(subject, check())
    except InputError as error:
        return CheckResult(subject, str(error), failure_level)
