"""Timers and the results table that every benchmark shares."""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

BIN_DIRECTORY = Path(sys.executable).parent
# Child processes cache their bytecode, as they do after a normal install.
_ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
# A child's peak RSS includes its parent's memory, so each command is spawned by this small program.
_LAUNCHER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print(file=sys.stderr)
print(time.perf_counter() - start, usage.ru_maxrss, file=sys.stderr)
sys.exit(bool(status))
"""


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_gb: float
    stdout: str


def time_call(function, repeats=3):
    """Return the minimum time of `repeats` calls, and the last return value."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return min(times), result


def time_process(*command, repeats=2, env=None, output=None):
    """Return the minimum time and the maximum peak RSS of `repeats` runs, and the last run's stdout.
    The file `output` is deleted before each."""
    arguments = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)]
    runs = []
    for _ in range(repeats):
        if output:
            output.unlink(missing_ok=True)
        os.sync()
        with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
            start = time.perf_counter()
            exit_code = subprocess.call(arguments, stdout=stdout, stderr=stderr, env=_ENVIRONMENT | (env or {}))
            elapsed = time.perf_counter() - start
            stdout.seek(0)
            stderr.seek(0)
            messages = stderr.read()
            if exit_code:
                raise RuntimeError(f"{command} failed after {elapsed:.0f} s:\n{messages[-2000:]}")
            seconds, kilobytes = map(float, messages.split()[-2:])
            runs.append(Measurement(seconds, kilobytes / 2**20, stdout.read()))
    return Measurement(min(run.seconds for run in runs), max(run.peak_gb for run in runs), runs[-1].stdout)


def time_skysift(*arguments, **options):
    return time_process(BIN_DIRECTORY / "skysift", *arguments, **options)


def time_python(program, *arguments, **options):
    return time_process(sys.executable, "-c", program, *arguments, **options)


def print_row(title, seconds, peer_seconds, target_ratio=None, note=""):
    """Print one row of the results table. The ratio is the fastest peer's time over skysift's."""
    ratio = min(peer_seconds.values()) / seconds if peer_seconds else None
    ratio_cell = "" if ratio is None else f"{ratio:.3g}×"
    target_cell = "" if target_ratio is None else f"{target_ratio:g}×" + ", **missed**" * bool(ratio < target_ratio)
    peers_cell = ", ".join(f"{name} {value:.3g} s" for name, value in peer_seconds.items())
    print(f"| {title} | {seconds:.3g} s | {peers_cell} | {ratio_cell} | {target_cell} | {note} |", flush=True)


def check_agreement(condition, description):
    if not condition:
        raise AssertionError(f"the results differ: {description}")
