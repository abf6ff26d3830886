"""Times the commands that read a classified table."""

import json
from functools import partial
from itertools import pairwise

import numpy as np
import polars as pl
from files import READ_PROGRAM
from inputs import KURCZ, WISE, ensure_model, ensure_table
from timing import check_agreement, print_row, time_call, time_python, time_skysift

import skysift
from skysift.sky.frames import to_galactic

_FILTER_PROGRAM = """
import sys, polars as pl
pl.scan_parquet(sys.argv[1]).filter(pl.sql_expr(sys.argv[3])).sink_parquet(sys.argv[2], compression="snappy")
"""


def ensure_classified(source, model):
    path = source.with_name(f"{source.stem}-classified.parquet")
    return path if path.exists() else skysift.classify(source, path, model=model).output


def ensure_labelled(directory, row_count):
    path = directory / f"labelled-{row_count}.parquet"
    return ensure_table(path, "labelled", row_count, [*KURCZ, "class"], mix=(1, 1, 1))


def ensure_gaia(directory, source_count):
    columns = ["ra", "dec", "pmra", "pmdec", "pmra_error", "pmdec_error", "pmra_pmdec_corr", "phot_g_mean_mag"]
    return ensure_table(directory / f"gaia-{source_count}.parquet", "gaia", source_count, columns, exact=False)


def time_report_and_select(work_directory, data_directory):
    model, output = ensure_model(work_directory, "kurcz2016"), work_directory / "out.parquet"
    classified = ensure_classified(
        ensure_table(work_directory / "kurcz2016-50M.parquet", "allwise", 50_000_000, KURCZ), model
    )
    for options in (["--where", "p_galaxy > 0.5 and w1mpro < 16"], ["--class", "galaxy", "--purity", 0.8]):
        run = time_skysift("select", classified, *options, "-o", output, "--json", output=output)
        summary = json.loads(run.stdout)
        condition = " and ".join(f"({text})" for text in summary["cuts"].values())
        peer = time_python(_FILTER_PROGRAM, classified, output, condition, output=output)
        check_agreement(skysift.info(output).rows == summary["selected"], "selected rows")
        note = f"{summary['selected']:,} rows, {run.peak_gb:.2f} GB"
        print_row(
            f"`select {options[-2]}`, 50M rows", run.seconds, {"Polars filter and write": peer.seconds}, 0.6, note
        )

    # A table of 100,000 rows takes as long to start and to draw.
    small = ensure_classified(
        ensure_table(work_directory / "kurcz2016-100000.parquet", "allwise", 100_000, KURCZ), model
    )
    columns = ["ra", "dec", "w1mpro", "w2mpro", "p_star", "p_galaxy", "p_quasar", "sift_flags"]
    page = work_directory / "page.html"
    runs = [time_skysift("report", path, "--model", model, "-o", page, output=page) for path in (classified, small)]
    reads = [time_python(READ_PROGRAM, path, *columns).seconds for path in (classified, small)]
    note = f"{runs[0].seconds:.3g} s with them, {runs[0].peak_gb:.2f} GB"
    title = "`report`, 50M rows, without start-up and drawing"
    print_row(title, runs[0].seconds - runs[1].seconds, {"reading its columns": reads[0] - reads[1]}, 0.5, note)


def score_with_sklearn(labels, probabilities):
    """The scores of one `Assessment`, without their intervals: for the classes, and for star against the others."""
    from sklearn import calibration, metrics

    predicted, aucs = probabilities.argmax(axis=1), []
    for true_classes, classes in ((labels, predicted), (labels > 0, predicted > 0)):
        metrics.confusion_matrix(true_classes, classes)
        metrics.matthews_corrcoef(true_classes, classes)
    for index, values in enumerate(probabilities.T if len(np.unique(labels)) == 3 else ()):
        aucs.append(metrics.roc_auc_score(labels == index, values))
        calibration.calibration_curve(labels == index, values, n_bins=10)
    return aucs


def time_validate(work_directory, data_directory):
    model, page = ensure_model(work_directory, "kurcz2016"), work_directory / "page.html"
    classified = ensure_classified(ensure_labelled(work_directory, 10**7), model)
    run = time_skysift("validate", classified, "-o", page, "--json", output=page)
    summary, rows = json.loads(run.stdout), pl.read_parquet(classified).drop_nulls("p_star")
    labels = rows["class"].replace_strict({"STAR": 0, "GALAXY": 1, "QSO": 2}).to_numpy()
    p, latitude = (
        rows.select("p_star", "p_galaxy", "p_quasar").to_numpy(),
        to_galactic(rows["ra"].to_numpy(), rows["dec"].to_numpy())[1],
    )

    def compute_scores():
        for name, values in (("magnitude", rows["w1mpro"].to_numpy()), ("latitude", np.abs(latitude))):
            for low, high in pairwise([-np.inf, *(item["low"] for item in summary["by"][name][1:]), np.inf]):
                if (mask := (values >= low) & (values < high)).any():
                    score_with_sklearn(labels[mask], p[mask])
        reweighted = p * np.bincount(labels)
        score_with_sklearn(labels, reweighted / reweighted.sum(axis=1, keepdims=True))
        return score_with_sklearn(labels, p)

    seconds, aucs = time_call(compute_scores, 1)
    check_agreement(np.allclose(aucs, list(summary["auc"].values()), atol=1e-4), "AUC")
    print_row("`validate`, 10M labelled rows", run.seconds, {"scikit-learn": seconds}, 4, f"{run.peak_gb:.2f} GB")


def time_other_commands(work_directory, data_directory):
    """Time each command on a small and a large table, against reading that table."""
    table, page = (
        ("-o", work_directory / "out.parquet", "--overwrite"),
        ("-o", work_directory / "page.html", "--overwrite"),
    )
    for count in (1000, 10_000_000):
        labelled, gaia = ensure_labelled(work_directory, count), ensure_gaia(work_directory, count)
        wise = ensure_table(work_directory / f"wise-{count}.parquet", "allwise", count, WISE)
        spectra = work_directory / f"spectra-{count}.parquet"
        ensure_table(spectra, "spectra", count, pl.all(), exact=False, mix=(1, 1, 1))
        scored, sky = (
            ensure_classified(labelled, ensure_model(work_directory, "kurcz2016")),
            ensure_classified(wise, "wise"),
        )
        commands = [
            ("info", sky, "--methods"),
            ("train", labelled, "--recipe", "kurcz2016", "--overwrite", "-o", work_directory / "out.skysift"),
            ("label", labelled, spectra, "--survey", "sdss", *table),
            ("spin", gaia),
            ("select", sky, "--class", "quasar", "--where", "dec > 0", "--top", 100, *table),
            ("explain", sky, "--row", count // 2),
            ("compare", scored, scored, *page),
        ]
        commands += [("selection-function", wise, "--overwrite", "-o", work_directory / "out-selection")] * (
            count > 1000
        )
        for command, source, *arguments in commands:
            run = time_skysift(command, source, *arguments, repeats=2 if count == 1000 else 1)
            peer_seconds = {"reading": time_python(READ_PROGRAM, source, *pl.read_parquet_schema(source)).seconds}
            print_row(f"`{command}`, {count:,} sources", run.seconds, peer_seconds, note=f"{run.peak_gb:.2f} GB")
    large = ensure_table(work_directory / "wise-50M.parquet", "allwise", 50_000_000, WISE)
    explain_row = partial(time_skysift, "explain", "--row", repeats=3)
    small_seconds = explain_row(500, work_directory / "wise-1000.parquet").seconds
    print_row("`explain`, one row of 50M", explain_row(25_000_000, large).seconds, {"of 1,000": small_seconds})
