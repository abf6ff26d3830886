"""An ordered, bounded map over threads."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")


def get_core_count() -> int:
    """Count the cores in this process's CPU affinity, which a batch scheduler may restrict."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def iter_ordered_results(submit: Callable[[T], Any], items: Iterable[T], max_pending: int) -> Iterator[Any]:
    """Yield the result of each future from `submit` in order, with at most `max_pending` futures in memory."""
    pending: deque[Any] = deque()
    try:
        for item in items:
            pending.append(submit(item))
            if len(pending) >= max_pending:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def map_threaded(function: Callable[[T], R], items: Iterable[T], workers: int | None = None) -> Iterator[R]:
    """Equivalent to `map`, on `workers` threads (default: all cores)."""
    workers = workers or get_core_count()
    if workers == 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(workers) as executor:
        yield from iter_ordered_results(lambda item: executor.submit(function, item), items, workers + 2)


def split_range(row_count: int, max_size: int) -> list[slice]:
    """Split `range(row_count)` into slices of at most `max_size` rows."""
    return [slice(start, min(start + max_size, row_count)) for start in range(0, row_count, max_size)]
