"""The page of `validate`."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from skysift.analysis.histograms import SIZE_MAGNITUDES, W1_W2, get_training_histogram
from skysift.analysis.provenance import ModelProvenance
from skysift.analysis.validation.metrics import Assessment, Bin, Interval
from skysift.analysis.validation.scoring import REDSHIFT_TITLE, ValidationData
from skysift.formatting import MISSING_TEXT, format_percent
from skysift.plotting import score_figures
from skysift.plotting.cards import build_confusion_table, build_provenance_section
from skysift.plotting.page import HtmlTable, Page, Section, SectionItem
from skysift.plotting.redshift_figures import build_redshift_section


def build_validation_page(
    provenance: ModelProvenance, data: ValidationData, notes: Sequence[str], credits: Sequence[str]
) -> Page:
    scores, magnitude_label = data.scores, f"{data.magnitude_title} (mag)"
    axis_labels = {"magnitude": magnitude_label, "extinction": "E(B−V) (mag)", "latitude": "|b| (deg)"}
    items = _build_score_tables(scores)
    if scores.two_class.has_every_class:
        items.append(score_figures.plot_roc_and_reliability("roc_and_reliability", data.counts, scores))
    sections = [Section("Scores", items)]
    if data.subclass_scores:
        caption = "pred_subclass against the labels. Ordinary stars, galaxies and quasars are “other”."
        sections.append(Section("Kinds of star", [build_confusion_table(data.subclass_scores, caption)]))
    if data.redshifts:
        sections.append(build_redshift_section(data.redshifts))
    if data.reweighted:
        explanation = (
            "A spectroscopic sample is not the sky. These are the scores that the same model gets when the "
            "priors are replaced by this sample's own mix of classes. They judge the model; the scores "
            "above judge the classes in the table."
        )
        plot = score_figures.plot_roc_and_reliability("roc_and_reliability_reweighted", *data.reweighted)
        items = [explanation, *_build_score_tables(data.reweighted[1]), plot]
        sections.append(Section("With the sample's own priors", items))
    if len(data.list_scores) > 1:
        items = [_build_subset_table("list", data.list_scores, scores)]
        if data.lists_by_magnitude:
            items.append(score_figures.plot_list_scores(magnitude_label, data.lists_by_magnitude, scores))
        sections.append(Section("By list", items))
    for quantity, bins in data.binned_scores.items():
        subsets = {_format_bin(bin_, bins, quantity == "magnitude"): bin_.scores for bin_ in bins}
        plot = score_figures.plot_binned_scores(quantity, axis_labels[quantity], bins, scores)
        sections.append(Section(f"By {quantity}", [plot, _build_subset_table(axis_labels[quantity], subsets, scores)]))
    sections.append(_build_sample_section(provenance, data, magnitude_label))
    title, summary = f"Validation of {provenance.table_name}", _format_summary(data, provenance.out_of_fold)
    if data.unchecked_count:
        summary += f" Overlap with the training set was not checked for {data.unchecked_count:,} of the sources."
    card = build_provenance_section(provenance)
    return Page(title, provenance.summary_prefix + summary, sections, notes, card, credits)


def _format_summary(data: ValidationData, out_of_fold: bool) -> str:
    scores = data.scores
    sources = f"{scores.rows:,} labelled sources{', predicted out of fold' * out_of_fold}"
    if not scores.two_class.has_every_class:
        fractions = ", ".join(f"{name} {value:.1%}" for name, value in scores.completeness.items() if value is not None)
        missing = " or ".join(name for name, count in scores.true_counts.items() if not count)
        return f"Completeness on {sources}: {fractions}. With no {missing} among the labels, purity cannot be measured."
    summary = f"The class is wrong for {_format_fraction(scores.error, scores.intervals.error, 2)} of {sources}."
    if scores.mcc is not None:
        summary += f" The MCC is {_format_number(scores.mcc, scores.intervals.mcc)}."
    if scores.star_against_extragalactic:
        summary += f" Star against extragalactic, {format_percent(scores.two_class.error, 2)} are wrong."
    if data.reweighted:
        reweighted_error = format_percent(data.reweighted[1].error, 2)
        summary += f" With priors that match this sample, the error rate is {reweighted_error}."
    return summary


def _format_fraction(value: float | None, interval: Interval, digits: int = 1) -> str:
    limits = f" ({100 * interval[0]:.{digits}f}–{100 * interval[1]:.{digits}f})" if interval else ""
    return format_percent(value, digits) + limits


def _format_number(value: float | None, interval: Interval = None) -> str:
    limits = f" ({interval[0]:.3f} to {interval[1]:.3f})" if interval else ""
    return MISSING_TEXT if value is None else f"{value:.3f}{limits}"


def _build_score_tables(overall: Assessment) -> list[SectionItem]:
    header = ["true \\ predicted", *overall.confusion, "all"]
    rows = [[name, *map(round, row.values()), overall.true_counts[name]] for name, row in overall.confusion.items()]
    tables: list[SectionItem] = [HtmlTable(header, rows, "The confusion matrix.")]
    metrics = ("completeness", "purity", "contamination")
    for title, scores in (("All classes", overall), ("Star against extragalactic", overall.star_against_extragalactic)):
        if scores:
            intervals, rows = scores.intervals, []
            for name in scores.confusion:
                cells = [_format_fraction(getattr(scores, key)[name], getattr(intervals, key)[name]) for key in metrics]
                rows.append([name, *cells, _format_number(scores.auc[name], intervals.auc[name])])
            error, mcc = _format_fraction(scores.error, intervals.error, 2), _format_number(scores.mcc, intervals.mcc)
            caption = f"{title}: errors {error}, MCC {mcc}. Brackets hold 95% intervals."
            tables.append(HtmlTable(["class", *metrics, "ROC AUC"], rows, caption))
    return tables


def _format_bin(bin_: Bin, bins: Sequence[Bin], open_ended: bool) -> str:
    if math.isinf(bin_.high) or (open_ended and len(bins) > 1 and bin_ is bins[-1]):
        return f"from {bin_.low:g}"
    return f"below {bin_.high:g}" if open_ended and bin_ is bins[0] else f"{bin_.low:g} to {bin_.high:g}"


def _build_subset_table(title: str, subsets: Mapping[str, Assessment | None], overall: Assessment) -> HtmlTable:
    classes, has_two_class = list(overall.confusion), overall.star_against_extragalactic is not None
    header = [title, "sources", "errors", "MCC", *["MCC, 2 classes"] * has_two_class, *classes]

    def format_cells(scores: Assessment | None) -> list[str | int]:
        if not scores:
            return [0, *[MISSING_TEXT] * (len(header) - 2)]
        pairs = [" / ".join(map(format_percent, (scores.completeness[name], scores.purity[name]))) for name in classes]
        mccs = [_format_number(scores.mcc), _format_number(scores.two_class.mcc)][: 1 + has_two_class]
        return [scores.rows, format_percent(scores.error), *mccs, *pairs]

    rows = [[name, *format_cells(scores)] for name, scores in subsets.items()]
    return HtmlTable(header, rows, "Under each class: completeness / purity.")


def _build_sample_section(provenance: ModelProvenance, data: ValidationData, magnitude_label: str) -> Section:
    removed_rows = [[f"left out: {reason}", count] for reason, count in data.removal_counts.items() if count]
    items: list[SectionItem] = [HtmlTable(["sources", "count"], [*removed_rows, ["scored", data.scores.rows]])]
    items += [
        HtmlTable([f"spectra of {name}", "count"], [*counts.items()]) for name, counts in data.spectra_counts.items()
    ]
    sample, values = data.sample, data.values
    if (sample_size := len(sample.true_classes)) < data.scores.rows:
        items.append(f"The figures of single sources, and their counts, are from an even sample of {sample_size:,}.")

    def find_finite(*titles: str) -> np.ndarray:
        return np.isfinite(np.sum([values[title] for title in titles], axis=0))

    if data.magnitude_title and find_finite(data.magnitude_title).any():
        class_histograms = get_training_histogram(provenance.model, None)
        training = (class_histograms[0], class_histograms[1].sum(axis=0)) if class_histograms else None
        items.append(score_figures.plot_magnitudes(magnitude_label, data.magnitude_histograms, training))
        if (mask := find_finite(data.magnitude_title, REDSHIFT_TITLE)).any():
            magnitudes, redshifts = values[data.magnitude_title][mask], values[REDSHIFT_TITLE][mask]
            items.append(score_figures.plot_redshifts(magnitude_label, magnitudes, redshifts))
    if data.encoded_features is not None:
        items.append(score_figures.plot_encoded_features(sample, data.encoded_features))
    for size_title in SIZE_MAGNITUDES.keys() & values.keys() if W1_W2 in values and "star" in sample.classes else ():
        star = sample.classes.index("star")
        if (
            mask := find_finite(size_title, W1_W2) & (sample.true_classes == star) & (sample.predicted_classes != star)
        ).any():
            points = values[W1_W2][mask], values[size_title][mask], sample.probabilities[star, mask]
            items.append(score_figures.plot_missed_stars(size_title, *points))
    return Section("The sample", items)
