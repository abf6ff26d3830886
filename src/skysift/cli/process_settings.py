"""Process-wide settings, which the command line applies and the library must not."""

import gc
import os
import signal
import socket
import threading
import time

from skysift.allocator import retain_freed_memory
from skysift.threads import get_core_count

_INTERRUPT_TIMEOUT_SECONDS = 1.5


def configure_process() -> None:
    """Must be called before NumPy and Polars are imported."""
    # skysift's thread pool already uses every core.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    retain_freed_memory()
    # The same for Polars, which uses jemalloc.
    # With fewer arenas than threads, one stage of a job reuses what another freed.
    arena_count = max(get_core_count() // 2, 1)
    os.environ.setdefault("_RJEM_MALLOC_CONF", f"dirty_decay_ms:5000,muzzy_decay_ms:0,narenas:{arena_count}")
    # Huge pages, where the system offers them, take a tenth off the time of a large job.
    os.environ.setdefault("POLARS_THP", "1")
    # Imports allocate a million objects and no garbage.
    gc.set_threshold(1_000_000, 20, 20)
    _start_interrupt_timer()


def _start_interrupt_timer() -> None:
    """After Ctrl-C, a command unwinds and removes its temporary files. If compiled code delays that beyond the timeout,
    the process exits regardless, and the next run removes them."""
    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    signal.set_wakeup_fd(sender.detach())

    def exit_after_interrupt() -> None:
        while receiver.recv(1) != bytes([signal.SIGINT]):
            pass
        time.sleep(_INTERRUPT_TIMEOUT_SECONDS)
        os._exit(128 + signal.SIGINT)

    threading.Thread(target=exit_after_interrupt, daemon=True).start()
