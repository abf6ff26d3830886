"""The `validate` command."""

from pathlib import Path
from typing import Annotated

import skysift
from skysift.cli import options as o
from skysift.cli.cards import print_redshift_scores, print_scores
from skysift.cli.console import print_page_paths, print_removal_counts, run_command

_AGAINST_HELP = "Take the true classes from this list. It can be repeated."
_SURVEY_HELP = "Each list's survey, in the same order, or one for them all."
_DISAGREEMENTS_HELP = "Write the sources whose class and label differ, with viewer links."
_CORRECTIONS_HELP = "Corrected labels, such as the disagreements with `class` edited."


def validate(
    table: o.Tables,
    output: o.PageOutput = None,
    label: Annotated[str, o.make_option("COLUMN", "The column of true classes.")] = "class",
    against: Annotated[list[Path] | None, o.make_option("SPECTRA", _AGAINST_HELP)] = None,
    survey: Annotated[list[str] | None, o.make_option("NAME|FILE", _SURVEY_HELP)] = None,
    radius: o.Radius = 1.0,
    model: o.SourceModel = None,
    disagreements: Annotated[Path | None, o.make_option("OUT", _DISAGREEMENTS_HELP)] = None,
    corrections: Annotated[Path | None, o.make_option("TABLE", _CORRECTIONS_HELP)] = None,
    figures: o.Figures = None,
    figure_format: o.FigureFormat = "pdf",
    columns: o.Columns = None,
    spectra_columns: o.SpectraColumns = None,
    dust: o.Dust = None,
    magnitudes: o.Magnitudes = "check",
    overwrite: o.Overwrite = False,
    workers: o.Workers = None,
    scratch: Annotated[Path | None, o.make_option("DIR", "The directory for temporary files.")] = None,
    json: o.Json = False,
) -> None:
    """Score a classified table against a column of labels, or lists of spectra."""
    with run_command(skysift.validate, locals()) as result:
        print(result.verdict)
        print_removal_counts({reason: count for reason, count in result.removed.items() if count})
        scores_by_title = {
            "All classes": result.scores,
            "Star against extragalactic": result.scores.star_against_extragalactic,
            "Kinds of star": result.subclasses,
            "With the sample's own priors": result.reweighted,
        }
        for title, scores in (scores_by_title | (result.by_list if len(result.by_list) > 1 else {})).items():
            if scores:
                print_scores(title, scores)
        print_redshift_scores(result.redshifts)
        print_page_paths(result.output, result.figure_files)
