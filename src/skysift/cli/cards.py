"""Prints scores and model cards."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from skysift.cli.console import print_skipped_cuts, print_table
from skysift.formatting import format_confusion_matrix, format_percent, format_redshift_scores

if TYPE_CHECKING:
    from skysift.models.card import ModelCard, ScoreSummary


def print_scores(title: str, scores: "ScoreSummary") -> None:
    print(f"\n{title}: {format_percent(scores.error, 2)} errors on {scores.rows:,} rows")
    print_table(*format_confusion_matrix(scores))


def print_redshift_scores(scores_by_subset: Mapping[str, Any]) -> None:
    if scores_by_subset:
        print()
        print_table(*format_redshift_scores(scores_by_subset))


def print_card(card: "ModelCard") -> None:
    counts = ", ".join(f"{count:,} {name}" for name, count in card.counts.items())
    mocks = f", and {card.mocks:,} mocks" if card.mocks else ""
    print(f"Trained on {'SIMULATED rows in ' if card.simulated else ''}{card.trained_on}: {counts}{mocks}")
    print_skipped_cuts(card.skipped_cuts)
    suffix = " (simulated sky)" if card.simulated else ""
    print_scores(f"Self-check on the training rows, mean of the folds{suffix}", card.self_check)
    print_scores(f"Cross-test on left-out rows, {card.folds} folds{suffix}", card.cross_test)
    errors = ", ".join(f"{name} {error:.3f}" for name, error in card.calibration_error.items() if error is not None)
    print(f"Expected calibration error: {errors}. Off-model, and not scored: {format_percent(card.off_model_share, 2)}")
    for name, value in card.fit.items():
        print(f"{name.replace('_', ' ').capitalize()}: {value:.2g}")
    print_redshift_scores(card.redshifts)
    if card.baselines:
        print("\nQuasars by colour cuts, on the same rows")
        scores = {"this model": [card.cross_test.completeness["quasar"], card.cross_test.purity["quasar"]]}
        scores |= {name: list(metrics.values()) for name, metrics in card.baselines.items()}
        print_table(["", "completeness", "purity"], ([name, *map(format_percent, scores[name])] for name in scores))


def print_card_details(card: "ModelCard") -> None:
    def format_row(subset: str, scores: "ScoreSummary") -> list[str | int]:
        pairs = (map(format_percent, (scores.completeness[name], scores.purity[name])) for name in card.counts)
        return [subset, scores.rows, format_percent(scores.error), *map(" / ".join, pairs)]

    for title, scores_by_subset in (("Magnitude", card.by_magnitude), ("Without", card.without)):
        if scores_by_subset:
            print()
            header = [title, "rows", "errors", *(f"{name} compl./purity" for name in card.counts)]
            print_table(header, (format_row(subset, scores) for subset, scores in scores_by_subset.items()))
    print()
    ranges = ([name, f"{low:.3g}", f"{high:.3g}"] for name, (low, high) in card.ranges.items())
    print_table(["Range of validity", "from", "to"], ranges)
    print(f"\nDefault priors: {card.default_priors}", *card.notes, sep="\n")
