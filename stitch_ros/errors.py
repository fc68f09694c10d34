"""The exception that commands and nodes report to the user without a traceback."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

BAD_INPUT_EXIT_CODE = 2


class InputError(Exception):
    """A file, parameter or message is invalid, or a dependency is missing. The message names the cause."""


@contextmanager
def exit_on_input_error() -> Iterator[None]:
    """Print an InputError from the `with` block to stderr, and exit with BAD_INPUT_EXIT_CODE."""
    try:
        yield
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT_EXIT_CODE)
