"""Model cards and confusion matrices, as page sections and tables."""

from skysift.analysis.provenance import ModelProvenance
from skysift.config.recipe import Recipe
from skysift.formatting import format_confusion_matrix, format_percent, format_priors
from skysift.models.card import ModelCard, ScoreSummary
from skysift.plotting.page import HtmlTable, Section
from skysift.tables.metadata import PriorSummary


def build_confusion_table(scores: ScoreSummary, caption: str) -> HtmlTable:
    return HtmlTable(*format_confusion_matrix(scores), caption)


def build_card_section(
    recipe: Recipe | None, card: ModelCard | None = None, digest: str | None = None, priors: PriorSummary | None = None
) -> Section:
    """Describe a model from the arguments that are not None. `priors` is from a classified table's metadata."""
    if recipe is None:
        return Section("Model card", ["The model is unknown. Give --model to show its card here."])
    fields = {
        "Recipe": ": ".join(filter(None, (recipe.name, recipe.description))),
        "Method": recipe.reference,
        "Model hash": digest,
        "Features": ", ".join(recipe.all_features),
        "Selection": "; ".join(cut.keep for cut in recipe.all_cuts.values()),
    }
    if priors:
        fields["Priors"] = format_priors(priors.to_dict())
    items: list[HtmlTable | str] = []
    if card:
        counts = ", ".join(f"{count:,} {name}" for name, count in card.counts.items())
        fields["Trained on"] = f"{'SIMULATED rows in ' * card.simulated}{card.trained_on}: {counts}"
        fields["Range of validity"] = "; ".join(
            f"{name} {low:.3g} to {high:.3g}" for name, (low, high) in card.ranges.items() if low < high
        )
        caption = (
            f"Cross-test on left-out training rows{' of the simulated sky' * card.simulated}, in "
            f"{card.folds} folds, under the training priors: {format_percent(card.cross_test.error, 2)} errors."
        )
        items = [build_confusion_table(card.cross_test, caption), *card.notes]
    elif digest:
        items = ["The model's file was not given. Add --model FILE to show its training set and scores."]
    field_table = HtmlTable((), [[name, value] for name, value in fields.items() if value], right_align=False)
    return Section("Model card", [field_table, *items])


def build_provenance_section(provenance: ModelProvenance) -> Section:
    card = provenance.model.card if provenance.model else None
    return build_card_section(provenance.recipe, card, provenance.model_hash, provenance.priors)
