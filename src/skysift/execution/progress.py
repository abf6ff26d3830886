"""Reports the progress of long jobs to an optional listener."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar

ProgressCallback = Callable[[float], None]
ProgressListener = Callable[[str, float], AbstractContextManager[ProgressCallback]]

progress_listener: ContextVar[ProgressListener | None] = ContextVar("listener", default=None)
"""The command line sets this to draw progress bars. By default, progress is not reported."""


def report_progress(description: str, total: float) -> AbstractContextManager[ProgressCallback]:
    listener = progress_listener.get()
    return nullcontext(lambda amount: None) if listener is None else listener(description, total)
