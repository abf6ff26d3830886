"""Times each command that reads a whole table on ten times the rows."""

import shutil

from analysis import ensure_classified, ensure_gaia, ensure_labelled
from inputs import KURCZ, ensure_model, ensure_table
from matching import RADIUS_ARCSEC, ensure_match_tables
from timing import print_row, time_skysift

MAX_TIME_RATIO = 12


def time_scaling(work_directory, data_directory):
    """This needs about 50 GB of disk."""
    model, parts = ensure_model(work_directory, "kurcz2016"), work_directory / "out-parts"
    page, source = work_directory / "page.html", work_directory / "kurcz2016-30M.parquet"

    def list_commands(millions):
        scored = ensure_classified(ensure_labelled(work_directory, millions * 10**6), model)
        sources = [ensure_table(source, "allwise", 30_000_000, KURCZ)] * (millions // 10)
        match_tables = ensure_match_tables(work_directory, millions)
        return {
            "`classify`, 300M rows": ("classify", *sources, "--model", model, "-o", parts),
            "`match`, 100M × 118M": ("match", *match_tables, "--radius", RADIUS_ARCSEC, "-o", parts),
            "`select --purity`, 100M rows": ("select", scored, "--class", "quasar", "--purity", 0.9, "-o", parts),
            "`report`, 100M rows": ("report", scored, "-o", page),
            "`validate`, 100M rows": ("validate", scored, "-o", page),
            "`compare`, 100M rows": ("compare", scored, scored, "-o", page),
            "`spin`, 100M sources": ("spin", ensure_gaia(work_directory, millions * 10**6)),
        }

    def time_command(arguments):
        run = time_skysift(*arguments, repeats=1, output=page)
        shutil.rmtree(parts, ignore_errors=True)
        return run

    small_commands, large_commands = list_commands(10), list_commands(100)
    for title, arguments in large_commands.items():
        # The machine's speed drifts, so the small job is timed before and after the large one.
        before, large, after = map(time_command, (small_commands[title], arguments, small_commands[title]))
        small_seconds = min(before.seconds, after.seconds)
        note = f"{large.seconds / small_seconds:.1f} times as long as a tenth of it; {large.peak_gb:.2f} GB"
        print_row(title, large.seconds, {"ten times a tenth": 10 * small_seconds}, round(10 / MAX_TIME_RATIO, 2), note)
