"""Times and scores the probabilistic match against NWAY, on mock X-ray sources."""

import contextlib
import io

import numpy as np
import polars as pl
from inputs import simulate_chunk
from timing import check_agreement, print_row, time_call

import skysift


def draw_mock_sources(field, source_count, seed):
    """Place 80% of the sources on rows of `field`, preferring bright and red ones, and the others 1′ from a row."""
    rng, (ra, dec, w1, w2) = (
        np.random.default_rng([14, seed]),
        field.select("ra", "dec", "w1mpro", "w2mpro").to_numpy().T,
    )
    weights = np.nan_to_num(np.exp(-0.5 * ((w1 - 15.8) / 0.9) ** 2) * np.where(w1 - w2 > 0.4, 10, 1))
    has_counterpart = rng.random(source_count) < 0.8
    rows = np.where(
        has_counterpart,
        rng.choice(len(ra), source_count, False, weights / weights.sum()),
        rng.choice(len(ra), source_count),
    )
    errors, angles = 2.5 * np.exp(rng.normal(0, 0.4, source_count)), rng.uniform(0, 2 * np.pi, source_count)
    east, north = (
        rng.normal(0, errors, (2, source_count)) + 60 * ~has_counterpart * [np.sin(angles), np.cos(angles)]
    ) / 3600
    positions = {"ra": (ra[rows] + east / np.cos(np.radians(dec[rows]))) % 360, "dec": dec[rows] + north}
    return pl.DataFrame(positions | {"position_error": errors, "truth": np.where(has_counterpart, rows, -1)})


def score_best_candidates(probabilities, is_true, counterpart_count):
    """Return the completeness at 95% and 90% purity, and the calibration error in five bins."""
    found = np.cumsum(is_true[np.argsort(-probabilities)])
    purity, bins = found / np.arange(1, len(found) + 1), (5 * probabilities).astype(int).clip(max=4)
    gap = np.abs(np.bincount(bins, probabilities - is_true)).sum() / len(bins)
    return [found[purity >= level].max(initial=0) / counterpart_count for level in (0.95, 0.9)] + [gap]


def score_skysift(sources, matches):
    best = matches.filter(match_flag=1)
    return score_best_candidates(
        (best["p_any"] * best["p_i"]).to_numpy(),
        (best["truth"] == best["index"]).to_numpy(),
        (sources["truth"] >= 0).sum(),
    )


def match_with_nway(sources, field, area_deg2, radius):
    import nwaylib

    def describe_table(name, rows, errors, **magnitudes):
        positions = {"ra": rows["ra"].to_numpy(), "dec": rows["dec"].to_numpy(), "error": errors}
        priors = {"mags": list(magnitudes.values()), "magnames": list(magnitudes), "maghists": [None] * len(magnitudes)}
        return {"name": name, "area": area_deg2, **positions, **priors}

    w1, w2 = (field[name].to_numpy().astype(float) for name in ("w1mpro", "w2mpro"))
    tables = [
        describe_table("X", sources, sources["position_error"].to_numpy()),
        describe_table("W", field, np.full(field.height, 0.2), W1=w1, colour=w1 - w2),
    ]
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        return nwaylib.nway_match(tables, radius, 0.8, store_mag_hists=False, logger=nwaylib.NullOutputLogger())


def format_scores(scores):
    return "{:.1%} complete at 95% purity, {:.1%} at 90%, calibration error {:.3f}".format(*scores)


def time_counterparts(work_directory, data_directory):
    columns, cone_radius = ["ra", "dec", "sigra", "sigdec", "w1mpro", "w2mpro"], 1.63
    field = simulate_chunk("allwise", 400_000, 0, cone=(150, 20, cone_radius)).with_columns(sigra=0.2, sigdec=0.2)
    field = field.select(columns).with_row_index()
    sources = draw_mock_sources(field, 20_000, 0)
    seconds, result = time_call(lambda: skysift.match(sources, field, probabilistic=True), 5)
    peer_seconds, peer = time_call(
        lambda: match_with_nway(sources, field, np.pi * cone_radius**2, result.radius_arcsec), 1
    )
    peer = peer.reset_index()
    best = peer[(peer["match_flag"] == 1) & (peer["W"] >= 0)]
    is_true = sources["truth"].to_numpy()[best["X"]] == best["W"].to_numpy()
    probabilities = (best["prob_has_match"] * best["prob_this_match"]).to_numpy()
    scores, peer_scores = (
        score_skysift(sources, result.table),
        score_best_candidates(probabilities, is_true, (sources["truth"] >= 0).sum()),
    )
    check_agreement(scores[1] >= peer_scores[1], "completeness")
    note = f"{format_scores(scores)}; NWAY: {format_scores(peer_scores)}"
    print_row("`match --probabilistic` in memory, 20,000 × 400,000", seconds, {"NWAY": peer_seconds}, 30, note)
    if data_directory:
        field = pl.read_parquet(data_directory / "field" / "catwise.parquet").with_row_index()
        mocks = [draw_mock_sources(field, 3000, seed) for seed in range(10, 20)]
        scores = [score_skysift(mock, skysift.match(mock, field, probabilistic=True).table) for mock in mocks]
        print(f"| Ten mocks on the real field | | | | | {format_scores(np.mean(scores, axis=0))} |")
