"""Times cross-matching against SciPy, LSDB and STILTS, and on tables larger than memory."""

import json
import shutil
from functools import partial

import numpy as np
import polars as pl
from inputs import KURCZ, MATCH_COLUMNS, WISE, ensure_format, ensure_model, ensure_table
from scipy.spatial import cKDTree
from timing import check_agreement, print_row, time_call, time_process, time_python, time_skysift

import skysift
from skysift.sky.matching import Points, find_pairs
from skysift.threads import get_core_count

RADIUS_ARCSEC = 1.5
LSDB_PROGRAM = """
import sys, lsdb, dask
with dask.config.set(scheduler="threads"):
    left, right = (lsdb.open_catalog(path) for path in sys.argv[1:3])
    pairs = left.crossmatch(right, radius_arcsec=1.5, suffixes=("", "_right"), suffix_method="all_columns")
    if sys.argv[3].endswith(".parquet"):
        pairs.compute().to_parquet(sys.argv[3])
    else:
        pairs.write_catalog(sys.argv[3], overwrite=True)
"""
STILTS_OPTIONS = "matcher=sky", "params=1.5", "values1=ra dec", "values2=raMean decMean", "find=best1", "progress=none"


def match_with_kd_tree(left, right):
    def to_unit_vectors(points):
        ra, dec = np.radians(points.ra), np.radians(points.dec)
        return np.stack([np.cos(dec) * np.cos(ra), np.cos(dec) * np.sin(ra), np.sin(dec)], axis=1)

    tree = cKDTree(to_unit_vectors(right), leafsize=32, balanced_tree=False, compact_nodes=False)
    chord = 2 * np.sin(np.radians(RADIUS_ARCSEC / 3600) / 2)
    distances, right_indices = tree.query(to_unit_vectors(left), distance_upper_bound=chord, workers=-1)
    return right_indices[np.isfinite(distances)]


def draw_points(rng, count, dense_fraction=0):
    """Draw isotropic points, and move `dense_fraction` of them into one square degree."""
    ra, dec = rng.uniform(0, 360, count), np.degrees(np.arcsin(rng.uniform(-1, 1, count)))
    mask = rng.random(count) < dense_fraction
    ra[mask], dec[mask] = rng.uniform(150, 151, mask.sum()), rng.uniform(2, 3, mask.sum())
    return Points(ra, dec)


def time_match_in_memory(work_directory, data_directory):
    rng = np.random.default_rng(0)
    for title, sizes, dense_fraction in (
        ("5M × 5M", (5_000_000, 5_000_000), 0),
        ("5M × 5M, half in one square degree", (5_000_000, 5_000_000), 0.5),
        ("1,000 × 50M", (1000, 50_000_000), 0),
        ("50M × 1,000", (50_000_000, 1000), 0),
    ):
        left, right = (draw_points(rng, size, dense_fraction) for size in sizes)
        pair_count = min(sizes) * 7 // 10
        left_indices, right_indices = (rng.permutation(size)[:pair_count] for size in sizes)
        right.ra[right_indices] = (left.ra[left_indices] + rng.normal(0, 1e-4, pair_count)) % 360
        right.dec[right_indices] = np.clip(left.dec[left_indices] + rng.normal(0, 1e-4, pair_count), -90, 90)
        seconds, pairs = time_call(partial(find_pairs, left, right, RADIUS_ARCSEC))
        peer_seconds, expected = time_call(partial(match_with_kd_tree, left, right), 1)
        check_agreement(np.array_equal(pairs.right, expected), "right indices")
        frames = [pl.DataFrame({"ra": points.ra, "dec": points.dec}) for points in (left, right)]
        join_seconds, result = time_call(partial(skysift.match, *frames, radius=RADIUS_ARCSEC))
        check_agreement(np.array_equal(result.table["dec_right"], right.dec[expected]), "right rows")
        note = f"the kernel alone takes {seconds:.3g} s"
        print_row(f"`skysift.match` on frames, {title}", join_seconds, {"cKDTree": peer_seconds}, 10, note)


def time_crowded_matches(work_directory, data_directory):
    left, right = ensure_match_tables(work_directory, 5)
    identical, output = work_directory / "identical.parquet", work_directory / "out.parquet"
    pl.read_parquet(left).with_columns(ra=0.0, dec=0.0).write_parquet(identical)
    ordinary, *runs = (
        time_skysift("match", *tables, "--radius", radius, "-o", output, output=output)
        for *tables, radius in (
            (left, right, RADIUS_ARCSEC),
            (identical, identical, RADIUS_ARCSEC),
            (left, right, 1800),
        )
    )
    for title, run in zip(("5M identical positions", "5M × 5.9M within 30′"), runs, strict=True):
        print_row(
            f"`match`, {title}", run.seconds, {"an ordinary match": ordinary.seconds}, 0.4, f"{run.peak_gb:.2f} GB"
        )


def ensure_match_tables(directory, millions):
    return [
        ensure_table(directory / f"{survey}-match-{millions}M.parquet", survey, millions * 10**6, columns, exact=False)
        for survey, columns in MATCH_COLUMNS.items()
    ]


def ensure_hats(path):
    catalogue = path.with_name(path.stem + "-hats")
    if not catalogue.exists():
        empty_table = pl.DataFrame(schema={"ra": pl.Float64, "dec": pl.Float64})
        skysift.match(path, empty_table, catalogue, radius=1, join="anti", format="hats")
    return catalogue


def time_match_on_files(work_directory, data_directory):
    left, right = ensure_match_tables(work_directory, 5)
    output, options = work_directory / "out.parquet", ["--radius", RADIUS_ARCSEC, "--overwrite", "--json"]
    run = time_skysift("match", left, right, "-o", output, *options, repeats=3)
    pair_count = json.loads(run.stdout)["pairs"]
    catalogues = ensure_hats(left), ensure_hats(right)
    peer = time_python(LSDB_PROGRAM, *catalogues, output)
    # Without a margin cache, LSDB misses the pairs that cross a partition boundary.
    missed_count = pair_count - pl.scan_parquet(output).select(pl.len()).collect().item()
    check_agreement(0 <= missed_count < 1e-4 * pair_count, "LSDB's pairs")
    note = f"{pair_count:,} pairs, {run.peak_gb:.2f} GB"
    print_row("`match`, Parquet to Parquet, 5M × 5.9M", run.seconds, {"LSDB on HATS": peer.seconds}, 8, note)

    run = time_skysift("match", *catalogues, "-o", work_directory / "out-hats", "--format", "hats", *options)
    check_agreement(json.loads(run.stdout)["pairs"] == pair_count, "pairs from HATS")
    shutil.rmtree(work_directory / "out-hats")
    peer = time_python(LSDB_PROGRAM, *catalogues, work_directory / "lsdb-hats")
    print_row("`match`, HATS to HATS, 5M × 5.9M", run.seconds, {"LSDB": peer.seconds}, 4, f"{run.peak_gb:.2f} GB")

    if shutil.which("stilts"):
        left, right, output = ensure_format(left, ".fits"), ensure_format(right, ".fits"), work_directory / "out.fits"
        run = time_skysift("match", left, right, "-o", output, *options)
        paths = f"in1={left}", f"in2={right}", f"out={output}"
        peer = time_process("stilts", "-Xmx12G", "tmatch2", *paths, *STILTS_OPTIONS, repeats=1)
        check_agreement(skysift.info(output).rows == pair_count, "STILTS's pairs")
        note = f"{run.peak_gb:.2f} GB"
        print_row("`match`, FITS to FITS, 5M × 5.9M", run.seconds, {"STILTS": peer.seconds}, 10, note)


def time_dask(work_directory, data_directory):
    from distributed import LocalCluster

    model, output = ensure_model(work_directory, "kurcz2016"), work_directory / "out-parts"
    source = ensure_table(work_directory / "kurcz2016-50M.parquet", "allwise", 50_000_000, KURCZ)
    wise = ensure_table(work_directory / "wise-10000000.parquet", "allwise", 10_000_000, WISE)
    candidates = "match", *ensure_match_tables(work_directory, 5)[::-1], "--probabilistic", "--position-error", 1
    candidates += "--right-density", 121
    commands = {
        "`classify --redshift`, 10M rows": ("classify", wise, "--redshift"),
        "`match --probabilistic`, 5.9M × 5M": candidates,
        "`classify`, 50M rows": ("classify", source, "--model", model),
        "`match`, 10M × 11.8M": ("match", *ensure_match_tables(work_directory, 10), "--radius", RADIUS_ARCSEC),
    }
    options = "-o", output, "--overwrite", "--json"
    cluster = LocalCluster(n_workers=get_core_count(), threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster:
        for title, arguments in commands.items():
            thread_run = time_skysift(*arguments, *options)
            dask_run = time_skysift(*arguments, *options, "--scheduler", cluster.scheduler_address)
            check_agreement(dask_run.stdout == thread_run.stdout, "summaries")
            print_row(f"{title} on local Dask workers", dask_run.seconds, {"threads": thread_run.seconds}, 0.7)
    shutil.rmtree(output)
