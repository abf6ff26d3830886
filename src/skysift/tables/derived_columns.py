"""Columns that are computed from stored columns when a part is read."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from skysift.tables.basic_types import flatten_vectors, get_vector_shape
from skysift.tables.table import Header, Part, Table


@dataclass(frozen=True)
class Derivation:
    """`compute` receives the part and the stored columns `inputs`, and returns the columns `outputs`."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    compute: Callable[..., Sequence[pl.Series]]


def derive_columns(table: Table, header: Header, derivations: Sequence[Derivation]) -> Table:
    """Return a table with `header`. Columns that no derivation outputs are read from `table` unchanged."""
    derivations_by_output = {name: derivation for derivation in derivations for name in derivation.outputs}

    def iter_parts() -> Iterator[Part]:
        for part in table.iter_indexed_parts():
            yield replace(part, read=partial(_read_derived, part, derivations_by_output), start=0)

    return replace(table, header=header, iter_parts=iter_parts)


def _read_derived(part: Part, derivations_by_output: Mapping[str, Derivation], names: list[str]) -> pl.DataFrame:
    derivations = dict.fromkeys(derivations_by_output[name] for name in names if name in derivations_by_output)
    stored_names = [name for name in names if name not in derivations_by_output]
    stored_names += [name for derivation in derivations for name in derivation.inputs]
    stored = part.load_columns(list(dict.fromkeys(stored_names)))
    columns = stored.to_dict()
    for derivation in derivations:
        outputs = derivation.compute(part, *(stored[name] for name in derivation.inputs))
        columns |= zip(derivation.outputs, outputs, strict=True)
    return pl.DataFrame([columns[name].alias(name) for name in names])


def apply_mask_columns(table: Table) -> Table:
    """Astropy stores the null mask of the column NAME in the Boolean column `NAME.mask`."""
    mask_names = {
        name: f"{name}.mask"
        for name, dtype in table.schema.items()
        if table.schema.get(f"{name}.mask") == _get_mask_type(dtype)
    }
    if not mask_names:
        return table
    schema = pl.Schema({name: dtype for name, dtype in table.schema.items() if name not in mask_names.values()})
    derivations = [Derivation((name, mask_name), (name,), _apply_mask) for name, mask_name in mask_names.items()]
    return derive_columns(table, replace(table.header, schema=schema), derivations)


def _get_mask_type(dtype: pl.DataType) -> pl.DataType:
    return pl.Array(pl.Boolean, shape) if (shape := get_vector_shape(dtype)) else pl.Boolean()


def _apply_mask(part: Part, column: pl.Series, mask: pl.Series) -> list[pl.Series]:
    flat, shape = flatten_vectors(column), get_vector_shape(column.dtype)
    flat = flat.zip_with(~flatten_vectors(mask).fill_null(False), flat.clear(len(flat)))
    return [flat.reshape((len(column), *shape)) if shape else flat]
