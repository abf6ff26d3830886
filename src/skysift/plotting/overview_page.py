"""The page of `report`."""

from collections.abc import Mapping, Sequence

from skysift.analysis.histograms import THRESHOLDS, Histograms
from skysift.analysis.provenance import ModelProvenance
from skysift.analysis.sky_checks import CountCheck, MotionCheck
from skysift.analysis.sky_maps import SkyField, SkyMap
from skysift.flags import FLAG_DESCRIPTIONS, Flag
from skysift.formatting import format_percent
from skysift.plotting.cards import build_provenance_section
from skysift.plotting.check_figures import plot_count_check, plot_motion_check
from skysift.plotting.colour_figures import plot_colour_diagram, plot_distributions
from skysift.plotting.map_figures import plot_maps
from skysift.plotting.page import HtmlTable, Page, Section


def build_overview_page(
    provenance: ModelProvenance,
    histograms: Histograms,
    subclass_counts: Mapping[str, int],
    unchecked_flags: Sequence[str],
    magnitude: str | None,
    sky: SkyMap | None,
    field: SkyField | None,
    notes: Sequence[str],
    credits: Sequence[str],
    count_check: CountCheck | None,
    motion_check: MotionCheck | None,
) -> Page:
    classes = list(provenance.classes)
    diagrams = [
        plot_colour_diagram(*xy, counts, classes) for xy, counts in histograms.counts_2d.items() if counts.any()
    ]
    checks = [plot_count_check(count_check)] if count_check and count_check.expected else []
    checks += [plot_motion_check(motion_check)] if motion_check and motion_check.sums[1].any() else []
    tables = [_build_class_table(histograms, classes), _build_flag_table(histograms, classes, unchecked_flags)]
    if subclass_counts:
        rows = [[name, count] for name, count in subclass_counts.items()]
        tables.insert(1, HtmlTable(["kind of star", "sources"], rows, "These are among the stars above."))
    sections = [
        Section("Classes and flags", tables),
        Section("Checks against the sky", checks),
        Section("On the sky", plot_maps(sky, field, classes) if sky else []),
        Section("Magnitudes and colours", plot_distributions(histograms, classes, provenance.model, magnitude)),
        Section("Colour diagrams", diagrams),
    ]
    title, summary = f"Report on {provenance.table_name}", _format_summary(histograms, classes)
    card = build_provenance_section(provenance)
    return Page(title, provenance.summary_prefix + summary, sections, notes, card, credits)


def _format_summary(histograms: Histograms, classes: Sequence[str]) -> str:
    counts, row_count = histograms.level_counts.sum(axis=1), histograms.flag_counts.sum()
    if not (classified_count := counts.sum()):
        return f"None of the {row_count:,} rows has a class. The flags below say why."
    fractions = ", ".join(f"{count / classified_count:.1%} {name}" for name, count in zip(classes, counts, strict=True))
    return (
        f"{classified_count:,} of {row_count:,} rows have a class: {fractions}. Of those, "
        f"{histograms.level_counts[:, -1].sum() / classified_count:.1%} have a probability above {THRESHOLDS[-1]}."
    )


def _build_class_table(histograms: Histograms, classes: Sequence[str]) -> HtmlTable:
    classified_count, rows = histograms.level_counts.sum(), []
    for name, level_counts, probability_sum in zip(
        classes, histograms.level_counts, histograms.probability_sums, strict=True
    ):
        count = level_counts.sum()
        fraction = format_percent(count / classified_count if classified_count else None)
        threshold_counts = [level_counts[level + 1 :].sum() for level in range(len(THRESHOLDS))]
        mean_probability = format_percent(probability_sum / count if count else None)
        rows.append([name, count, fraction, *threshold_counts, mean_probability])
    return HtmlTable(
        ["class", "sources", "share", *(f"p > {threshold}" for threshold in THRESHOLDS), "mean probability"],
        rows,
        "The mean probability is the purity that the model expects of a class, if its priors hold. Only "
        "labels can measure it: see skysift validate.",
    )


def _build_flag_table(histograms: Histograms, classes: Sequence[str], unchecked_flags: Sequence[str]) -> HtmlTable:
    rows = []
    for flag in Flag:
        counts = histograms.count_flagged(flag)
        cells = ["not checked", *[None] * len(counts)] if flag.key in unchecked_flags else [counts.sum(), *counts]
        rows.append([FLAG_DESCRIPTIONS[flag], int(flag), *cells])
    caption = "The bits of sift_flags. A row can have several. A flag is not checked if the table lacked its columns."
    return HtmlTable(["the row", "bit", "rows", "no class", *classes], rows, caption)
