"""What `fetch` must return for the rows that the test servers hold."""

import polars as pl
from server_sky import simulate_survey

from skysift.archives.query import build_fetch_schema
from skysift.archives.schema import load_archive


def build_expected_rows(survey):
    """Return the served rows with the columns and types of a fetch."""
    rows, schema = simulate_survey(survey), build_fetch_schema(load_archive(survey), None, True)
    if survey == "sdss":
        rows = rows.with_columns(specobjid=pl.Series([str(value % 2**64) for value in rows["specobjid"]]))
    return rows.select(schema.names()).cast(schema)
