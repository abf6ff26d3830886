"""Times skysift and its peers, checks that their results agree, and prints the ratios as a Markdown table."""

import argparse
import tempfile
from pathlib import Path

import analysis
import counterparts
import files
import learning
import matching
import scaling

GROUPS = {
    "svm": learning.time_svm,
    "news": learning.time_news,
    "network": learning.time_network,
    "train": learning.time_default_training,
    "redshifts": learning.time_redshifts,
    "studies": learning.time_studies,
    "classify": files.time_classify,
    "start": files.time_startup,
    "formats": files.time_formats,
    "memory": files.time_large_row_group,
    "after": analysis.time_report_and_select,
    "validate": analysis.time_validate,
    "commands": analysis.time_other_commands,
    "pairs": matching.time_match_in_memory,
    "match": matching.time_match_on_files,
    "crowded": matching.time_crowded_matches,
    "counterparts": counterparts.time_counterparts,
    "dask": matching.time_dask,
    "scale": scaling.time_scaling,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"{', '.join(GROUPS)}; by default all but scale")
    parser.add_argument("--data", type=Path, help="the directory of real survey files, which some benchmarks use")
    parser.add_argument("--work", type=Path, help="a directory that caches the simulated inputs between runs")
    arguments = parser.parse_args()
    print("| Job | skysift | Peers | Ratio | Goal | Notes |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as temporary_directory:
        work_directory = arguments.work or Path(temporary_directory)
        work_directory.mkdir(parents=True, exist_ok=True)
        for group in arguments.groups or list(GROUPS)[:-1]:
            GROUPS[group](work_directory, arguments.data)
