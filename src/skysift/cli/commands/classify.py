"""The `classify` command."""

from typing import Annotated

import skysift
from skysift.cli import options as o
from skysift.cli.console import print_bands, print_class_counts, print_flag_counts, print_skipped_cuts, run_command
from skysift.formatting import format_priors

_MODEL_HELP = "Default: sky, limited to the surveys that the table has."
_QUANTILES_HELP = "Also add N quantiles of each redshift, and write them to OUT.qp.fits for qp."
_PRIORS_HELP = (
    "sky, training, table, or star=0.7,galaxy=0.27,quasar=0.03. Default: sky for the shipped models, training for "
    "others."
)


def classify(
    table: o.Tables,
    output: o.TableOutput,
    model: Annotated[str | None, o.make_option("NAME|FILE", _MODEL_HELP)] = None,
    priors: Annotated[str | None, o.make_option("MIX", _PRIORS_HELP)] = None,
    redshift: Annotated[bool, o.make_option(None, "Add photometric redshifts.", "--redshift")] = False,
    redshift_quantiles: Annotated[int | None, o.make_option("N", _QUANTILES_HELP)] = None,
    keep: Annotated[str | None, o.make_option("COL,...", "Pass only these columns through.")] = None,
    columns: o.Columns = None,
    dust: o.Dust = None,
    magnitudes: o.Magnitudes = "check",
    format: o.Format = None,
    overwrite: o.Overwrite = False,
    workers: o.Workers = None,
    scheduler: o.Scheduler = None,
    json: o.Json = False,
) -> None:
    """Give every row a class, probabilities and flags."""
    with run_command(skysift.classify, locals()) as result:
        print(f"Classified {result.classified:,} of {result.rows:,} rows into {result.output}")
        print(f"Model: {result.model} ({result.model_hash[:12]}){', trained on SIMULATED rows' * result.simulated}")
        print(f"Priors: {format_priors(result.priors)}")
        print(f"Position: {', '.join(result.position) if result.position else 'none'}")
        print_bands(result.bands, result.unused_photometry)
        print_skipped_cuts(result.skipped_cuts)
        print_class_counts(result.classes, result.classified, result.subclasses)
        print_flag_counts(result.flags, result.unchecked_flags)
        if result.redshifts is not None:
            print(
                f"Redshifts: {result.redshifts:,} rows{f', with quantiles in {result.qp_file}' * bool(result.qp_file)}"
            )
