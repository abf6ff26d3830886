"""The magnitude, colour and class of the right table's rows, in the bins over which counterparts' priors are learnt."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from skysift.config import sql
from skysift.config.output_columns import CLASS_COLUMN
from skysift.errors import SkysiftError
from skysift.preprocessing.column_mapping import ColumnMapping
from skysift.preprocessing.features import evaluate_expressions
from skysift.preprocessing.quantity_reader import QuantityReader, build_reader
from skysift.sorting import find_upper_bounds

MAX_FEATURE_COUNT = 3
# Each survey's magnitude and colour, by title. The first survey that a table has is used.
_DEFAULT_FEATURES = (
    {"r": "22.5 - 2.5 * log10(flux_r)", "r−W1": "2.5 * log10(flux_w1 / flux_r)"},
    {"W1": "w1mpro", "W1−W2": "w1mpro - w2mpro"},
    {"i": "imeanpsfmag", "g−i": "gmeanpsfmag - imeanpsfmag"},
    {"r": "modelmag_r", "g−i": "modelmag_g - modelmag_i"},
    {"r": "psfmag_r", "g−i": "psfmag_g - psfmag_i"},
    {"G": "phot_g_mean_mag", "G−RP": "phot_g_mean_mag - phot_rp_mean_mag"},
    {"K": "k_m_2mass", "J−K": "j_m_2mass - k_m_2mass"},
)
_BIN_COUNT, _MAX_CATEGORY_COUNT = 20, 20


@dataclass(frozen=True)
class CandidateFeatures:
    """`expressions` are by title. Each has the inner `edges` of its bins, and `classes` are those of `pred_class`.
    After a feature's bins comes one for the rows without a value."""

    reader: QuantityReader
    expressions: dict[str, str]
    edges: tuple[np.ndarray, ...] = ()
    classes: tuple[str, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return (*(len(edges) + 2 for edges in self.edges), *[len(self.classes) + 1] * bool(self.classes))

    def read_values(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Return a column for each feature. It has one row for each row of `frame`, even without features."""
        rows = self.reader.read_frame(frame)
        values = evaluate_expressions(rows, self.expressions) if self.expressions else ()
        columns = [
            pl.Series(f"feature {index}", np.where(np.isfinite(array), array, np.nan))
            for index, array in enumerate(values)
        ]
        columns += [rows[CLASS_COLUMN].cast(pl.String)] if CLASS_COLUMN in rows.columns else []
        return pl.DataFrame(columns or None, height=frame.height)

    def fit_bins(self, values: pl.DataFrame) -> "CandidateFeatures":
        """The bins hold equal numbers of the rows of `values`."""
        arrays = [column.drop_nans().to_numpy() for column in values.get_columns()[: len(self.expressions)]]
        levels = np.arange(1, _BIN_COUNT) / _BIN_COUNT
        edges = tuple(
            np.unique(np.quantile(array, levels, method="lower")) if len(array) else array for array in arrays
        )
        classes = (
            values[CLASS_COLUMN].drop_nulls().unique().sort()[:_MAX_CATEGORY_COUNT]
            if CLASS_COLUMN in values.columns
            else ()
        )
        return replace(self, edges=edges, classes=tuple(classes))

    def find_cells(self, values: pl.DataFrame) -> np.ndarray:
        cells = np.zeros(values.height, np.int64)
        for edges, column in zip(self.edges, values, strict=False):
            array = column.to_numpy()
            bins = find_upper_bounds(np.append(edges, np.inf), array)
            cells = cells * (len(edges) + 2) + np.where(np.isnan(array), len(edges) + 1, bins)
        if self.classes:
            indices = values[CLASS_COLUMN].cast(pl.Enum(self.classes), strict=False).to_physical()
            cells = cells * self.shape[-1] + indices.fill_null(len(self.classes)).to_numpy()
        return cells


def build_candidate_features(mapping: ColumnMapping, priors: Sequence[str] | None) -> CandidateFeatures:
    """`priors` are the user's expressions. None selects a magnitude, a colour and the class, where the table has
    them."""

    def is_computable(text: str) -> bool:
        return all(
            len(mapping.get_candidates(name)) == 1 or name in mapping.derived
            for name in sql.parse_expression(text).names
        )

    defaults = next((features for features in _DEFAULT_FEATURES if is_computable(next(iter(features.values())))), {})
    if priors is None:
        expressions = {title: text for title, text in defaults.items() if is_computable(text)}
        use_class = is_computable(CLASS_COLUMN)
    else:
        if len(priors) > 1 and "none" in (text.strip().lower() for text in priors):
            raise SkysiftError("--prior none uses positions alone. Give no other --prior with it.")
        # A default feature may be named by its title, unless the table has a column of that name.
        titles = {title.replace("−", "-"): text for title, text in defaults.items() if not is_computable(title)}
        texts = (text for text in priors if text.strip().lower() not in ("none", CLASS_COLUMN))
        expressions = {text: titles.get(text.replace("−", "-").replace(" ", ""), text) for text in texts}
        use_class = CLASS_COLUMN in (text.strip().lower() for text in priors)
    if len(expressions) > MAX_FEATURE_COUNT:
        raise SkysiftError(f"--prior is given {len(expressions)} times. Give at most {MAX_FEATURE_COUNT} expressions.")
    parsed = list(map(sql.parse_expression, expressions.values()))
    names = [*(name for expression in parsed for name in expression.names), *[CLASS_COLUMN] * use_class]
    return CandidateFeatures(build_reader(mapping, names, expressions=parsed), expressions)
