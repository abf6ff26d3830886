"""The page of `study`."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from skysift.config.recipe import Recipe
from skysift.plotting.cards import build_card_section
from skysift.plotting.page import DUST_CREDIT, HtmlTable, Page, Section, list_credits
from skysift.plotting.study_scores import build_depth_page, build_feature_page, build_kernel_page, build_size_page
from skysift.plotting.study_training import build_training_page
from skysift.plotting.study_tuning import build_tuning_page
from skysift.training.studies import results
from skysift.training.training_set import TrainingSet

_PAGE_BUILDERS: dict[type, Callable[[Any], Page]] = {
    results.KernelStudy: build_kernel_page,
    results.SizeStudy: build_size_page,
    results.FeatureStudy: build_feature_page,
    results.DepthStudy: build_depth_page,
    results.TuningStudy: build_tuning_page,
    results.TrainingStudy: build_training_page,
}


def build_study_page(
    study: results.StudyData, recipe: Recipe, training: TrainingSet, notes: Sequence[str], surveys: Iterable[str]
) -> Page:
    """Build the page for the kind of `study`, and add the row counts, model card and credits."""
    page = _PAGE_BUILDERS[type(study)](study)
    removed_rows = [(f"left out: {reason}", count) for reason, count in training.removal_counts.items() if count]
    items: list[HtmlTable | str] = [HtmlTable(("Rows", "count"), [("used", len(training.labels)), *removed_rows])]
    if training.skipped_cuts:
        items.append(f"Cuts skipped for lack of their columns: {', '.join(training.skipped_cuts)}.")
    credits = list_credits(surveys) + ([DUST_CREDIT] if {"ebv", "i100"} & set(study.table.columns) else [])
    title = f"{page.title}: {recipe.name} on {Path(training.name).name}"
    sections = [*page.sections, Section("Labelled rows", items)]
    return Page(title, page.summary, sections, [*notes, *page.notes], build_card_section(recipe), credits)
