"""Times complete processes from file to file, against a baseline that only reads and writes the same table."""

import json
import shutil

import numpy as np
import polars as pl
import pyarrow.parquet as pq
from inputs import KURCZ, PS1, WISE, ensure_format, ensure_model, ensure_table
from timing import check_agreement, print_row, time_python, time_skysift

import skysift
from skysift.tables.reader import open_table

_IMPORT_POLARS = "import sys, polars as pl\n"
_SCAN_CSV = "pl.scan_csv(sys.argv[1], schema_overrides={'cc_flags': pl.String}, infer_schema_length=5000)"
_ASTROPY_COPY = """
import sys
from astropy.table import Table
Table.read(sys.argv[1], format="{0}").write(sys.argv[2], format="{0}", overwrite=True, {1})
"""
# Also writes the columns argv[3:] and a class and flags, with values derived from W1 instead of predictions.
_ADD_COLUMNS = """
w1 = pl.col("w1mpro")
values = {name: pl.when(w1 < 16).then(w1 * (0.01 * k)).cast(pl.Float32) for k, name in enumerate(sys.argv[3:], 1)}
classes = pl.when(w1 < 15).then(pl.lit("star")).when(w1 < 16).then(pl.lit("galaxy"))
table = table.with_columns(pred_class=classes, **values, sift_flags=(pl.col("cntr") & 3).cast(pl.Int16))
"""
_POLARS_STEPS = {
    ".parquet": ("pl.scan_parquet(sys.argv[1])", "sink_parquet(sys.argv[2], compression='snappy')"),
    ".csv": (_SCAN_CSV, "sink_csv(sys.argv[2])"),
    ".csv.gz": (_SCAN_CSV, "sink_csv(sys.argv[2], compression='gzip', compression_level=1)"),
}
# Programs that copy the file argv[1] to argv[2], each with the fastest library for its format.
COPY_PROGRAMS = {
    **{
        suffix: f"{_IMPORT_POLARS}table = {scan}{_ADD_COLUMNS}table.{sink}"
        for suffix, (scan, sink) in _POLARS_STEPS.items()
    },
    ".fits": _ASTROPY_COPY.format("fits", ""),
    ".vot": _ASTROPY_COPY.format("votable", "tabledata_format='binary2'"),
    ".ecsv": _ASTROPY_COPY.format("ascii.ecsv", ""),
    ".tbl": _ASTROPY_COPY.format("ascii.ipac", ""),
}
READ_PROGRAM = (
    _IMPORT_POLARS + "pl.scan_parquet(sys.argv[1]).select(pl.col(sys.argv[2:]).max()).collect(engine='streaming')"
)


def compare_with_copy(title, source, suffix, model, target_ratio=None, options=()):
    output = source.with_name("out" + suffix)
    run = time_skysift("classify", source, "--model", model, *options, "-o", output, "--json", output=output)
    row_count = json.loads(run.stdout)["rows"]
    note = f"{row_count / run.seconds / 1e6:.2g}M rows/s, " * (row_count > 1000) + f"{run.peak_gb:.2f} GB"
    inputs, outputs = (next(open_table(path).iter_parts()) for path in (source, output))
    expected = skysift.classify(
        inputs.load_columns(skysift.info(source).columns).head(1000), model=model, redshift=bool(options)
    ).table
    names = [name for name in expected.columns if name.startswith(("p_", "z_phot"))]
    check_agreement(
        outputs.load_columns(names).head(1000).cast(pl.Float32).equals(expected.select(names)), "file against memory"
    )
    copy = time_python(COPY_PROGRAMS[suffix], source, output, *names, output=output)
    print_row(title, run.seconds, {"copy": copy.seconds}, target_ratio, note)
    output.unlink()


def time_classify(work_directory, data_directory):
    for recipe, survey, millions, columns, options in (
        ("kurcz2016", "allwise", 50, KURCZ, []),
        ("wise", "allwise", 50, WISE, []),
        ("wise", "allwise", 50, WISE, ["--redshift"]),
        ("news2020", "news", 20, ["cntr", "w1mpro", "w2mpro", "w1snr", "w2snr", *PS1], []),
    ):
        source = ensure_table(work_directory / f"{recipe}-{millions}M.parquet", survey, millions * 10**6, columns)
        model = recipe if recipe == "wise" else ensure_model(work_directory, recipe)
        title = f"`{' '.join(['classify', *options])}` with `{recipe}`, Parquet, {millions}M × {len(columns)}"
        compare_with_copy(title, source, ".parquet", model, 0.4 if options else 0.7, options)


def time_startup(work_directory, data_directory):
    source = ensure_format(ensure_table(work_directory / "wise-1000.parquet", "allwise", 1000, WISE), ".csv")
    program = "import sklearn.svm, astropy.table"
    peer_seconds = {f"`{program}`": time_python(program, repeats=7).seconds}
    for suffix in (".csv", ".fits"):
        arguments = "classify", source, "-o", work_directory / f"out{suffix}", "--overwrite"
        run = time_skysift(*arguments, repeats=7)
        print_row(f"`classify`, 1,000 rows, CSV to {suffix[1:].upper()}", run.seconds, peer_seconds, 1)
    shutil.rmtree(work_directory / "numba", ignore_errors=True)
    first_run = time_skysift(*arguments, repeats=1, env={"NUMBA_CACHE_DIR": str(work_directory / "numba")})
    print_row("The same, first run after installing", first_run.seconds, {"a later run": run.seconds}, 0.33)

    directory, rows = (
        work_directory / "small-files",
        pl.read_parquet(ensure_table(work_directory / "wise-30000.parquet", "allwise", 30_000, WISE)),
    )
    directory.mkdir(exist_ok=True)
    for index, frame in enumerate(rows.iter_slices(30)):
        frame.write_csv(directory / f"{index}.csv")
    rows.write_csv(single := work_directory / "one-file.csv")
    runs = [
        time_skysift("classify", path, "-o", work_directory / "out.parquet", "--overwrite", repeats=5)
        for path in (directory, single)
    ]
    print_row("`classify`, 1,000 CSV files of 30 rows", runs[0].seconds, {"one file": runs[1].seconds}, 0.5)


def time_large_row_group(work_directory, data_directory):
    source, path = (
        ensure_table(work_directory / "wise-50M.parquet", "allwise", 50_000_000, WISE),
        work_directory / "one-group.parquet",
    )
    if not path.exists():
        pq.write_table(
            pq.read_table(source, columns=["ra", "dec", "w1mpro", "w2mpro"]), path, row_group_size=50_000_000
        )
    run = time_skysift("classify", path, "-o", output := work_directory / "out.parquet", output=output)
    print_row("`classify`, 50M × 4 in one row group", run.seconds, {}, note=f"{run.peak_gb:.2f} GB")


def time_formats(work_directory, data_directory):
    for suffix in COPY_PROGRAMS:
        for row_count in (1000, 10_000_000 if suffix in (".parquet", ".csv", ".csv.gz", ".fits") else 100_000):
            source = ensure_table(work_directory / f"wise-{row_count}.parquet", "allwise", row_count, WISE)
            title = f"`classify`, {suffix}, {row_count:,} × {len(WISE)}"
            target_ratio = {".csv": 0.7, ".vot": 5, ".ecsv": 5, ".tbl": 5}.get(suffix) if row_count > 1000 else None
            compare_with_copy(title, ensure_format(source, suffix), suffix, "wise", target_ratio)
    if data_directory:
        source = work_directory / "wide.parquet"
        if not source.exists():
            rows = skysift.classify(data_directory / "catalogues" / "allwise_all_columns.csv").table[:, :298]
            indices = np.random.default_rng(0).integers(0, rows.height, 500_000)
            rows[indices].write_parquet(source, row_group_size=50_000)
        for suffix in (".parquet", ".csv", ".fits"):
            compare_with_copy(f"`classify`, {suffix}, 500,000 × 298", ensure_format(source, suffix), suffix, "wise")
