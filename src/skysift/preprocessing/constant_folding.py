"""Finds the expressions whose value follows from the columns that a table lacks."""

from collections.abc import Mapping

import polars as pl

from skysift.config import sql


class ConstantFolder:
    """`constants` holds a series of one value for each name that is the same in every row."""

    def __init__(self, constants: Mapping[str, pl.Series]) -> None:
        self.constants = dict(constants)

    def is_constant(self, text: str) -> bool:
        expression = sql.parse_expression(text)
        return self._is_null(expression) or (bool(expression.names) and set(expression.names) <= self.constants.keys())

    def evaluate_constants(self, expressions: Mapping[str, str]) -> dict[str, pl.Series]:
        """Return the value of each of `expressions` that is constant."""
        parsed = {name: sql.parse_expression(text) for name, text in expressions.items() if self.is_constant(text)}
        if not parsed:
            return {}
        # A variable input of an expression that is null anyway only has to give the result its type.
        inputs = {
            name: self.constants.get(name, pl.Series([None], dtype=pl.String if item.uses_strings else pl.Float32))
            for item in parsed.values()
            for name in item.names
        }
        return sql.evaluate_columns(pl.DataFrame(inputs), parsed).to_dict()

    def add_definitions(self, definitions: Mapping[str, str]) -> dict[str, pl.Series]:
        """Add the constant ones among `definitions` to `constants`, and return them."""
        folded: dict[str, pl.Series] = {}
        while values := self.evaluate_constants({k: text for k, text in definitions.items() if k not in folded}):
            folded |= values
            self.constants |= values
        return folded

    def _is_null(self, expression: sql.Expression) -> bool:
        values = (self.constants[name] for name in expression.names if name in self.constants)
        return expression.propagates_nulls and any(value.has_nulls() for value in values)
