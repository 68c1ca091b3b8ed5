"""Progress and notes, on stderr so that the table can be piped."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

CLEAR_LINE = "\r\x1b[K"


def note(text: str) -> None:
    print(CLEAR_LINE + text if sys.stderr.isatty() else text, file=sys.stderr)


@contextmanager
def progress(text: str) -> Iterator[None]:
    """A terminal shows the text while the block runs; a log keeps it as a line."""
    terminal = sys.stderr.isatty()
    print(text, end="" if terminal else "\n", file=sys.stderr, flush=True)
    try:
        yield
    finally:
        if terminal:
            print(CLEAR_LINE, end="", file=sys.stderr, flush=True)
