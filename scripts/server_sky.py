"""The simulated sky that the test servers serve, in the tables of server_schemas.toml.

server_sky.py tap DIRECTORY  writes the tables and their DaCHS resource descriptors
server_sky.py s3 ENDPOINT    uploads the Parquet and HATS copies
"""

import io
import sys
import tomllib
from functools import cache
from pathlib import Path

import astropy.units as u
import numpy as np
import polars as pl
from astropy.coordinates import Latitude, Longitude
from cdshealpix.nested import cone_search, lonlat_to_healpix

import skysift

FIELD = (35.0, 0.0, 1.2)
"""Slightly larger than the field of the shipped one-degree projects."""
SCHEMAS = tomllib.loads(Path(__file__).with_name("server_schemas.toml").read_text("utf-8"))
SURVEYS = tuple(SCHEMAS)
COARSE_ALLWISE = "nasa-irsa-wise/coarse"
"""The whole sky in 12 files. Of the 12,288 files in IRSA's layout, only those near FIELD are uploaded."""
_NULL_ELEMENT = '<values nullLiteral="-32767"/>'
_DTYPES = {
    "real": pl.Float32,
    "double precision": pl.Float64,
    "smallint": pl.Int16,
    "integer": pl.Int32,
    "bigint": pl.Int64,
    "text": pl.String,
}


def get_column_types(survey: str) -> dict[str, str]:
    return {name: sql_type for sql_type, names in SCHEMAS[survey]["columns"].items() for name in names}


@cache
def simulate_survey(survey: str) -> pl.DataFrame:
    """Return a dense field and a sparse all-sky sample. Columns that are not simulated are null."""
    simulated_survey = "spectra" if survey in ("sdss", "desi") else survey
    rows = pl.concat(
        [
            skysift.simulate(simulated_survey, 16_000, seed=1, cone=FIELD, mix=(2, 2, 1)),
            skysift.simulate(simulated_survey, 4_000, seed=2, first_id=10**6),
        ]
    )
    if survey == "sdss":
        rows = rows.filter(pl.int_range(pl.len()) % 4 != 0).with_columns(pl.col("specObjID").reinterpret(signed=True))
    if survey == "desi":
        rows = rows.gather_every(2).with_columns(
            targetid=pl.int_range(pl.len()) + 39_627_000_000_000_001,
            mean_fiber_ra="ra",
            mean_fiber_dec="dec",
            spectype="class",
            zwarn="zWarning",
            zcat_primary=pl.lit("t"),
        )
    by_lowercase = {name.lower(): name for name in rows.columns}
    return rows.select(
        (pl.col(by_lowercase[name.lower()]) if name.lower() in by_lowercase else pl.lit(None))
        .cast(_DTYPES[sql_type])
        .alias(name)
        for name, sql_type in get_column_types(survey).items()
    )


def get_tap_table(survey: str) -> str:
    """DaCHS requires a schema name, which IRSA's table does not have."""
    return "irsa.allwise_p3as_psd" if survey == "allwise" else SCHEMAS[survey]["table"]


def write_tap_inputs(directory: Path) -> None:
    for survey in SURVEYS:
        schema, table = get_tap_table(survey).split(".")
        ucds = dict(zip(SCHEMAS[survey]["position"], ("pos.eq.ra;meta.main", "pos.eq.dec;meta.main"), strict=True))
        columns = "".join(
            f'<column name="{name.lower()}" type="{sql_type}" ucd="{ucds.get(name, "")}">'
            f"{_NULL_ELEMENT if _DTYPES[sql_type].is_integer() else ''}</column>"
            for name, sql_type in get_column_types(survey).items()
        )
        (directory / schema).mkdir(parents=True, exist_ok=True)
        simulate_survey(survey).rename(str.lower).write_csv(directory / schema / "rows.csv")
        (directory / schema / "q.rd").write_text(
            f"""<resource schema="{schema}">
              <meta name="title">Simulated {survey}</meta>
              <table id="{table}" onDisk="True" adql="True">{columns}</table>
              <data id="import">
                <sources>rows.csv</sources>
                <csvGrammar>
                  <rowfilter><code>yield {{k: v or None for k, v in row.items()}}</code></rowfilter>
                </csvGrammar>
                <make table="{table}"/>
              </data>
            </resource>"""
        )


def build_parquet_files(survey: str, order: int, pixels: np.ndarray | None = None) -> dict[int, bytes]:
    """Return each file's content by nested pixel number. `pixels` defaults to all pixels that have rows."""
    rows = simulate_survey(survey)
    ra, dec = (rows[name].to_numpy() * u.deg for name in SCHEMAS[survey]["position"])
    row_pixels = lonlat_to_healpix(Longitude(ra), Latitude(dec), order)
    files = {}
    for pixel in np.unique(row_pixels) if pixels is None else pixels:
        rows.filter(row_pixels == pixel).write_parquet(content := io.BytesIO(), row_group_size=5000)
        files[int(pixel)] = content.getvalue()
    return files


def build_hats_files(survey: str, name: str) -> dict[str, bytes]:
    """Return the files of a HATS collection, which is the layout of MAST's copies."""
    parts = build_parquet_files(survey, 1)
    return {
        "collection.properties": f"hats_primary_table_url={name}\n".encode(),
        f"{name}/hats.properties": f"obs_collection={name}\nhats_npix_suffix=.parquet\n".encode(),
        f"{name}/partition_info.csv": "".join(["Norder,Npix\n", *(f"1,{pixel}\n" for pixel in parts)]).encode(),
        **{f"{name}/dataset/Norder=1/Dir=0/Npix={pixel}.parquet": part for pixel, part in parts.items()},
    }


def upload_copies(endpoint: str) -> None:
    import boto3

    roots = {survey: SCHEMAS[survey]["s3_prefix"] for survey in SURVEYS[:3]}
    field_pixels = cone_search(Longitude(FIELD[0] * u.deg), Latitude(FIELD[1] * u.deg), 5 * u.deg, 5, flat=True)[0]
    files = {
        f"{prefix}/healpix_k0={pixel >> 2 * order}/healpix_k5={pixel}/part0.snappy.parquet": part
        for prefix, order, pixels in ((roots["allwise"], 5, field_pixels), (COARSE_ALLWISE, 0, None))
        for pixel, part in build_parquet_files("allwise", order, pixels).items()
    }
    for survey, name in (("ps1", "otmo"), ("gaia", "gaia")):
        files |= {f"{roots[survey]}/{path}": content for path, content in build_hats_files(survey, name).items()}
    client = boto3.client(
        "s3", "us-east-1", endpoint_url=endpoint, aws_access_key_id="test", aws_secret_access_key="test"
    )
    for bucket in {path.partition("/")[0] for path in files}:
        client.create_bucket(Bucket=bucket, ACL="public-read")
    for path, content in files.items():
        bucket, _, key = path.partition("/")
        client.put_object(Bucket=bucket, Key=key, Body=content, ACL="public-read")


if __name__ == "__main__":
    write_tap_inputs(Path(sys.argv[2])) if sys.argv[1] == "tap" else upload_copies(sys.argv[2])
