"""Reads probabilities, flags, magnitudes and colours from a classified table."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from skysift.analysis.histograms import MEASURED_W2_W3, SIZE_MAGNITUDES, W1_W2, W2_W3
from skysift.analysis.provenance import ModelProvenance
from skysift.config import sql
from skysift.config.output_columns import FLAGS_COLUMN, get_probability_column
from skysift.config.recipe import Recipe
from skysift.errors import SkysiftError
from skysift.preprocessing.features import add_definitions
from skysift.preprocessing.quantity_reader import HAS_PREFIX, QuantityReader, build_reader, is_available
from skysift.tables.arrays import cast_to_float, to_float_array
from skysift.tables.table import Part

_W1, _G = "W1", "g"
_MAGNITUDE_EXPRESSIONS = (
    (_W1, "w1mpro"),
    (_W1, "case when flux_w1 > 0 then 19.801 - 2.5 * log10(flux_w1) end"),
    (_G, "gmeanpsfmag"),
    (_G, "psfmag_g"),
)
_COLOUR_EXPRESSIONS = {
    W1_W2: "w1mpro - w2mpro",
    # A WISE magnitude without an error is an upper limit.
    W2_W3: "case when has_w3sigmpro = 1 and w3sigmpro is null then null else w2mpro - w3mpro end",
}
_SIZE_QUANTITIES = (("gmeanpsfmag", "gmeankronmag"), ("psfmag_g", "modelmag_g"))
_CHECKED_ROW_COUNT = 1000


@dataclass(frozen=True)
class DiagnosticBatch:
    """One part's rows. `probabilities` has shape (classes, rows), and is NaN for unclassified rows."""

    probabilities: np.ndarray
    flags: np.ndarray
    values: dict[str, np.ndarray]
    quantities: pl.DataFrame

    def take_rows(self, indices: np.ndarray) -> "DiagnosticBatch":
        values = {title: array[indices] for title, array in self.values.items()}
        return DiagnosticBatch(
            self.probabilities.take(indices, 1), self.flags[indices], values, self.quantities[indices]
        )


@dataclass(frozen=True)
class DiagnosticReader:
    """`expressions` maps each value's title in figures to its SQL expression."""

    reader: QuantityReader
    recipe: Recipe | None
    probability_columns: tuple[str, ...]
    expressions: dict[str, str]
    magnitude_title: str | None
    colour_titles: tuple[str, ...]

    def load_batch(self, part: Part) -> DiagnosticBatch:
        frame = self.reader.read_part(part)
        frame = add_definitions(self.recipe, frame) if self.recipe else frame
        parsed = map(sql.parse_expression, [*self.probability_columns, *self.expressions.values()])
        columns = sql.evaluate_columns(frame, {str(index): expression for index, expression in enumerate(parsed)})
        arrays = np.empty((columns.width, columns.height), np.float32)
        for column, array in zip(columns, arrays, strict=True):
            to_float_array(cast_to_float(column), array)
        class_count = len(self.probability_columns)
        probabilities = arrays[:class_count]
        if (np.abs(probabilities[:, :_CHECKED_ROW_COUNT].sum(axis=0) - 1) > 0.02).any():
            raise SkysiftError(
                f"{self.reader.table_name}: {', '.join(self.probability_columns)} do not add up to 1. Keep every "
                "probability column as `skysift classify` wrote it."
            )
        flags = frame[FLAGS_COLUMN].cast(pl.UInt8, strict=False).fill_null(0).to_numpy()
        values = dict(zip(self.expressions, arrays[class_count:], strict=True))
        return DiagnosticBatch(probabilities, flags, values, frame)


def build_diagnostic_reader(
    provenance: ModelProvenance, quantities: Iterable[str], extra_expressions: Mapping[str, str] | None = None
) -> DiagnosticReader:
    """Read the default and `extra_expressions` whose inputs the table has. Missing `quantities` are null."""
    mapping, recipe = provenance.column_mapping, provenance.recipe
    deredden = bool(recipe and recipe.deredden and is_available(mapping, "ebv", provenance.options))
    options = replace(provenance.options, deredden=deredden)

    def list_inputs(expression: str) -> Iterable[str]:
        return recipe.list_quantities(expression) if recipe else sql.parse_expression(expression).names

    def filter_computable(candidates: Iterable[tuple[str, str]]) -> Iterator[tuple[str, str]]:
        optional = ("w3sigmpro", *(recipe.optional if recipe else ()))
        for title, expression in candidates:
            names = [name for name in list_inputs(expression) if not name.startswith(HAS_PREFIX)]
            if all(is_available(mapping, name, options) or name in optional for name in names):
                yield title, expression

    magnitude_candidates: Iterable[tuple[str, str]] = _MAGNITUDE_EXPRESSIONS
    if recipe and recipe.magnitude:
        # Sky priors are defined only for W1.
        is_w1 = recipe.priors or recipe.magnitude.lower() == "w1mpro"
        title = _W1 if mapping.has_quantity("w1mpro") or mapping.has_quantity("flux_w1") else "estimated W1"
        magnitude_candidates = [(title if is_w1 else recipe.magnitude, recipe.magnitude)]
    expressions = dict(list(filter_computable(magnitude_candidates))[:1])
    magnitude_title = next(iter(expressions), None)
    colours = _COLOUR_EXPRESSIONS | (recipe.colours if recipe else {})
    colours = {title: colour for title, colour in filter_computable(colours.items()) if title != magnitude_title}
    expressions |= colours
    for title, (psf, extended) in zip(SIZE_MAGNITUDES, _SIZE_QUANTITIES, strict=True):
        if mapping.has_quantity(psf) and mapping.has_quantity(extended):
            expressions |= {SIZE_MAGNITUDES[title]: psf, title: f"{psf} - {extended}"}
            break
    expressions |= filter_computable({MEASURED_W2_W3: _COLOUR_EXPRESSIONS[W2_W3], **(extra_expressions or {})}.items())

    probability_columns = tuple(map(get_probability_column, provenance.classes))
    inputs = [name for expression in expressions.values() for name in list_inputs(expression)]
    definitions = recipe.definitions.values() if recipe else ()
    parsed = list(map(sql.parse_expression, [*probability_columns, FLAGS_COLUMN, *expressions.values(), *definitions]))
    reader = build_reader(mapping, probability_columns, [FLAGS_COLUMN, *inputs, *quantities], options, parsed)
    return DiagnosticReader(reader, recipe, probability_columns, expressions, magnitude_title, tuple(colours))
