"""`decode_flags`: the bits of `sift_flags` as Boolean columns."""

from typing import Any

import numpy as np
import polars as pl

from skysift.config.output_columns import FLAGS_COLUMN
from skysift.flags import Flag
from skysift.preprocessing.column_mapping import find_column
from skysift.tables.in_memory import convert_to_input_type, unwrap_table
from skysift.tables.reader import TableLike, open_table
from skysift.tables.table import Header


def decode_flags(table: TableLike) -> Any:
    """Return a Boolean column for each flag, named as in `skysift.Flag` but in lower case.

    A flag that could not be checked for this table is null. The columns have the type and the rows of `table`.

    Args:
        table: The output of `classify`, or its column `sift_flags`.

    Examples:
        >>> skysift.decode_flags("redshifts.parquet").columns[:3]
        ['failed_selection', 'missing_input', 'off_model']
    """
    is_column = isinstance(table, pl.Series) or getattr(table, "ndim", None) == 1
    source = pl.DataFrame({FLAGS_COLUMN: np.asarray(table)}) if is_column else unwrap_table(table)
    input_table = open_table(source)
    flags = input_table.collect([find_column(input_table, FLAGS_COLUMN)]).to_series().cast(pl.Int64, strict=False)
    unchecked, unknown = (
        input_table.header.metadata.unchecked_flags or (),
        pl.Series(dtype=pl.Boolean).clear(len(flags)),
    )
    frame = pl.DataFrame({flag.key: unknown if flag.key in unchecked else flags & int(flag) != 0 for flag in Flag})
    return convert_to_input_type(frame, Header(frame.schema), source, same_rows=True)
