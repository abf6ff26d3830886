"""Suppresses the warnings of libraries, on any thread."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

_FILTER_LOCK = threading.RLock()


@contextmanager
def ignore_warnings() -> Iterator[None]:
    """`catch_warnings` replaces a global list, so overlapping calls on two threads would leak the filter."""
    with _FILTER_LOCK, warnings.catch_warnings(action="ignore"):
        yield
