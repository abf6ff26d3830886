"""The published WISE colour cuts for quasars, which `train` scores as baselines for a model."""

from skysift.config import sql
from skysift.models.card import OptionalFraction
from skysift.training.training_set import TrainingSet

BASELINE_QUANTITIES = ("w1mpro", "w2mpro", "w3mpro")
_W12, _W23 = "(w1mpro - w2mpro)", "(w2mpro - w3mpro)"


def _format_assef_cut(alpha: float, beta: float, gamma: float) -> str:
    return f"{_W12} > {alpha} * exp({beta} * pow(greatest(w2mpro - {gamma}, 0), 2))"


COLOUR_CUTS = {
    "Stern 2012": f"{_W12} >= 0.8 and w2mpro < 15.05",
    "Assef 2018 R90": _format_assef_cut(0.650, 0.153, 13.86),
    "Assef 2018 R75": _format_assef_cut(0.486, 0.092, 13.07),
    "Mateos 2012": f"{_W12} > 0.315 * {_W23} - 0.222 and {_W12} < 0.315 * {_W23} + 0.796 "
    f"and {_W12} > 7.624 - 3.172 * {_W23}",
}


def score_baselines(training: TrainingSet, classes: list[str]) -> dict[str, dict[str, OptionalFraction]]:
    """Return the quasar completeness and purity of each colour cut whose quantities `training` has."""
    cuts = {name: sql.parse_expression(condition) for name, condition in COLOUR_CUTS.items()}
    measured = {column.name for column in training.rows if column.count()}
    cuts = {name: cut for name, cut in cuts.items() if set(cut.names) <= measured}
    if "quasar" not in classes or not cuts:
        return {}
    is_quasar, scores = training.labels == classes.index("quasar"), {}
    for cut_mask in sql.evaluate_columns(training.rows, cuts):
        selected = cut_mask.fill_null(False).to_numpy()
        purity = float(is_quasar[selected].mean()) if selected.any() else None
        scores[cut_mask.name] = {"completeness": float(selected[is_quasar].mean()), "purity": purity}
    return scores
