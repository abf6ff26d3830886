"""Text that the command line and the HTML pages share."""

import math
from bisect import bisect_left
from collections.abc import Mapping
from itertools import accumulate
from typing import Any

MISSING_TEXT = "–"
UNKNOWN_PRIORS = {"kind": "unknown", "basis": "the table has no record of them, which a CSV file, for one, cannot hold"}


def format_percent(fraction: float | None, digits: int = 1) -> str:
    return MISSING_TEXT if fraction is None or math.isnan(fraction) else f"{fraction:.{digits}%}"


def format_priors(priors: Mapping[str, Any]) -> str:
    """Format the `priors` field of a result."""
    fractions = ", ".join(f"{name} {fraction:.1%}" for name, fraction in priors.get("shares", {}).items())
    return f"{priors['kind']}{f' ({fractions})' if fractions else ''}: {priors['basis']}"


def format_counts(counts: Mapping[str, int]) -> str:
    """Format the non-zero entries as `name: 1,234, other: 5`."""
    return ", ".join(f"{name}: {count:,}" for name, count in counts.items() if count)


def format_confusion_matrix(scores: Any) -> tuple[list[str], list[list[Any]]]:
    """Return the header and one row per true class of a `ScoreSummary`."""
    metrics = {"completeness": scores.completeness, "purity": scores.purity, "contamination": scores.contamination}
    return ["true \\ predicted", *scores.confusion, *metrics], [
        [name, *map(round, counts.values()), *(format_percent(metric[name]) for metric in metrics.values())]
        for name, counts in scores.confusion.items()
    ]


def format_redshift_scores(scores_by_subset: Mapping[str, Any]) -> tuple[list[str], list[list[Any]]]:
    """Return the header and one row for each `RedshiftScores`."""

    def format_number(value: float | None, specification: str) -> str:
        return MISSING_TEXT if value is None else format(value, specification)

    header = ["redshifts", "sources", "bias", "NMAD", "outliers", "in 68% interval", "PIT distance", "CDE loss"]
    return header, [
        [
            *(name, scores.rows, f"{scores.bias:+.4f}", f"{scores.nmad:.4f}"),
            *(format_percent(scores.outlier_fraction, 2), format_percent(scores.coverage)),
            *(format_number(scores.pit_distance, ".3f"), format_number(scores.cde_loss, ".2f")),
        ]
        for name, scores in scores_by_subset.items()
    ]


def format_counterpart_summary(summary: Any) -> list[list[str]]:
    """Return the rows of a table that describes a `CounterpartSummary`."""
    rows = [
        ["Left errors", f"{summary.left_errors}, median {summary.median_error_arcsec:.2g}″"],
        ["Right errors", summary.right_errors or "none, so they are part of the systematic error"],
        ["Right density", f"{summary.density_deg2:,.0f} per deg², at the median source"],
        ["With a counterpart", format_percent(summary.fraction)],
        [
            "Systematic error",
            f"{summary.systematic_arcsec:.2f}″, and {summary.tail_fraction:.1%} of offsets 3 times as wide",
        ],
    ]
    for title, prior in summary.priors.items():
        texts = []
        for fractions in (prior.counterparts, prior.field):
            if prior.bins and isinstance(prior.bins[0], str):
                texts.append(
                    ", ".join(f"{name} {value:.0%}" for name, value in zip(prior.bins, fractions, strict=False))
                )
            elif 0 < len(prior.bins) <= 2:
                texts.append(f"above {prior.bins[0]:.3g} in {sum(fractions[1:-1]):.0%}")
            elif prior.bins:
                index = bisect_left(list(accumulate(fractions)), sum(fractions[:-1]) / 2)
                texts.append(f"median near {prior.bins[min(index, len(prior.bins) - 1)]:.3g}")
        rows += [[f"Counterparts' {title}", f"{texts[0]} (field: {texts[1]})"]] if texts else []
    return rows


def format_explanation(explanation: Any) -> list[list[str]]:
    """Return the rows of a table that describes an `Explanation`."""

    def format_probabilities(values: Mapping[str, float]) -> str:
        return ", ".join(f"{name} {value:.3f}" for name, value in values.items())

    effects = (
        f"{name} {'×' if value >= 0 else '÷'}{10 ** abs(value):,.{1 if abs(value) < 1 else 0}f}"
        for name, value in explanation.effects.items()
    )
    rows = {
        "Position": explanation.position and "{:.6f}, {:+.6f}".format(*explanation.position),
        "Class": explanation.pred_class or "none",
        "Because": "\n".join(explanation.reasons),
        "With the priors": format_probabilities(explanation.probabilities),
        "Without priors": format_probabilities(explanation.without_priors),
        f"Odds of {explanation.pred_class}": ", ".join(effects),
        "Inputs": ", ".join(f"{name} {value}" for name, value in explanation.inputs.items()),
        "Missing": ", ".join(explanation.missing_inputs),
        "Flags": "\n".join(f"It {text}." for text in explanation.flags) or "none",
    }
    return [[name, text] for name, text in rows.items() if text]


def format_transitions(transitions: Mapping[str, Mapping[str, int]]) -> tuple[list[str], list[list[Any]]]:
    return ["first \\ second", *transitions], [[name, *counts.values()] for name, counts in transitions.items()]


def format_paired_scores(scores: Any) -> tuple[list[str], list[list[str]]]:
    """Return the header and the rows of a table that describes a `PairedScores`."""
    sides = scores.first, scores.second
    rows = [["errors", *(format_percent(side.error, 2) for side in sides)]]
    for name in scores.first.confusion:
        for metric in ("purity", "completeness"):
            rows.append([f"{name} {metric}", *(format_percent(getattr(side, metric)[name]) for side in sides)])
    return ["", "first", "second"], rows
