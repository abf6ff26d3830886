"""Simulated inputs for the benchmarks. Each `ensure_` function creates its file only if it does not exist."""

import skysift
from skysift.tables.reader import open_table
from skysift.tables.table import Header
from skysift.tables.writer import resolve_table_destination, write_file
from skysift.threads import map_threaded

CHUNK_ROWS = 500_000
KURCZ = ["cntr", "ra", "dec", "w1mpro", "w2mpro", "w1mag_1", "w1mag_3", "w1snr", "w2snr", "w1sat", "w2sat", "cc_flags"]
WISE = ["cntr", "ra", "dec", *(f"w{band}{suffix}" for band in "123" for suffix in ("mpro", "sigmpro"))]
WISE += [f"{band}_{suffix}_2mass" for band in "jhk" for suffix in ("m", "msig")]
PS1 = ["objID", "raMean", "decMean", *(f"{band}MeanPSFMag{suffix}" for band in "grizy" for suffix in ("", "Err"))]
MATCH_COLUMNS = {
    "allwise": ["cntr", "ra", "dec", "w1mpro", "w2mpro"],
    "ps1": ["objID", "raMean", "decMean", "gMeanPSFMag", "rMeanPSFMag"],
}


def simulate_chunk(survey, source_count, index, **options):
    """The survey `news` is AllWISE matched to Pan-STARRS1, with the true classes."""
    options = {"seed": 1000 + index, "first_id": index * CHUNK_ROWS, **options}
    if survey != "news":
        return skysift.simulate(survey, source_count, **options)
    tables = (skysift.simulate(name, source_count, **options) for name in ("labelled", "ps1"))
    return skysift.match(*tables, radius=1.5, pairs="unique", workers=1).table


def iter_chunks(survey, row_count, columns, exact=True, **options):
    """Yield `row_count` rows in total or, if `exact` is false, the survey's rows for that many sources."""
    indices = range(-(-row_count // CHUNK_ROWS) * (2 if exact and survey == "news" else 1))
    size = min(row_count, CHUNK_ROWS)
    for frame in map_threaded(lambda index: simulate_chunk(survey, size, index, **options).select(columns), indices):
        yield frame.head(row_count) if exact else frame
        row_count -= frame.height
        if exact and row_count <= 0:
            return


def ensure_table(path, survey, row_count, columns, **options):
    if not path.exists():
        header = Header(simulate_chunk(survey, 1000, 0).select(columns).schema)
        write_file(resolve_table_destination(path, False), header, iter_chunks(survey, row_count, columns, **options))
    return path


def ensure_format(source, suffix):
    path = source.with_name(source.stem + suffix)
    if not path.exists():
        table = open_table(source)
        frames = (part.load_columns(table.columns) for part in table.iter_parts())
        write_file(resolve_table_destination(path, False), table.header, frames)
    return path


def ensure_model(directory, recipe):
    path = directory / f"{recipe}.skysift"
    if not path.exists():
        rows = simulate_chunk("news" if recipe == "news2020" else "labelled", 70_000, 999, mix=(1, 1, 1))
        skysift.train(rows, path, recipe=recipe)
    return path
