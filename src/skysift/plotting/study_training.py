"""Figures and tables of the training set: its first two features, and its mock sources."""

import numpy as np
import polars as pl

from skysift.plotting.densities import draw_point_densities
from skysift.plotting.page import HtmlTable, Page, Plot, Section
from skysift.plotting.study_scores import DUST_LABELS
from skysift.training.studies.results import TrainingStudy


def build_training_page(study: TrainingStudy) -> Page:
    counts = ", ".join(f"{features.shape[1]:,} {name}" for name, features in study.class_features.items())
    summary = f"The training set holds {counts}."
    figure = draw_point_densities(study.class_features, study.feature_labels)
    caption = "The sources of each class, in the first two features that the classifier sees."
    sections = [Section("Features", [Plot("features", figure, caption)])]
    header, rows = [f"{study.magnitude_name} limit", DUST_LABELS[study.dust_column], *study.class_features], []
    if mocks := study.mocks:
        header.append(f"{mocks.class_name}, oversampled")
    if mocks and mocks.mock_features.size:
        summary += f" Oversampling adds {mocks.mock_features.shape[1]:,} mock sources of the class {mocks.class_name}."
        stages = {"before oversampling": mocks.real_features}
        stages["after"] = np.hstack([mocks.real_features, mocks.mock_features])
        figure = draw_point_densities(stages, mocks.feature_labels)
        caption = f"The class {mocks.class_name}. Each mock is a real source, shifted by the median errors."
        sections.append(Section("Oversampling", [Plot("oversampling", figure, caption)]))
    elif mocks:
        summary += f" The class {mocks.class_name} needs no oversampling in this sample."
    for key, group in study.table.group_by("limit", study.dust_column, maintain_order=True):
        oversampled_counts = group.filter(pl.col("class") == mocks.class_name)["after"] if mocks else ()
        rows.append([*key, *group["before"], *oversampled_counts])
    sections.append(Section("Counts", [HtmlTable(header, rows, "The labelled sources in each bin.")]))
    return Page("Training set", summary, sections)
