"""Finds the surveys in a table: by each archive's exact column names, and then by the grammar of band names."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from skysift.config.photometric_survey import Dialect, PhotometricSurvey, Quantity, load_surveys
from skysift.preprocessing.band_names import assign_band_names, find_foreign_columns, parse_band_names

ColumnPair = tuple[str, str]
Candidates = dict[str, tuple[str, ...]]
_Affixes = tuple[str, str]  # Prefix and suffix.
_NO_AFFIXES = ("", "")
_DUPLICATE_SUFFIX = re.compile(r"#\d+$")
_ERROR_AFFIX = re.compile(r"(?<![a-z])(e|err|error|unc|uncertainty|sig|sigma)(?![a-z])")
_ANY_SUFFIX = re.compile(r"(_[a-z0-9]+)*\d*")
_JOIN_SUFFIX = r"(_right)*(_?\d+|_[xy])?"


class ColumnIndex:
    """Looks up a table's columns by their lower-case names."""

    def __init__(self, columns: Sequence[str]) -> None:
        self.ordinals = {column: ordinal for ordinal, column in enumerate(columns)}
        self.by_key: Candidates = {}
        for column in columns:
            key = (_DUPLICATE_SUFFIX.sub("", column) if "#" in column else column).strip().lower()
            self.by_key[key] = (*self.by_key.get(key, ()), column)

    def get_columns(self, name: str, affixes: _Affixes = _NO_AFFIXES) -> tuple[str, ...]:
        return self.by_key.get(affixes[0] + name + affixes[1], ())

    def find_aliased_columns(self, name: str, spec: Quantity) -> tuple[str, ...]:
        return tuple(dict.fromkeys(column for alias in (name, *spec.names) for column in self.get_columns(alias)))

    def get_pairs(self, names: ColumnPair, affixes: _Affixes = _NO_AFFIXES) -> list[ColumnPair]:
        return list(zip(self.get_columns(names[0], affixes), self.get_columns(names[1], affixes), strict=False))

    def find_first_pairs(self, aliases: Sequence[ColumnPair], affixes: _Affixes = _NO_AFFIXES) -> list[ColumnPair]:
        return next(filter(None, (self.get_pairs(names, affixes) for names in aliases)), [])

    def iter_affixes(self, names: Sequence[str]) -> Iterator[_Affixes]:
        """Yield each prefix and suffix, such as `allwise.` or `_right`, with which all `names` are columns."""
        for key in self.by_key:
            if names[0] in key:
                for match in re.finditer(rf"(?<![^._]){re.escape(names[0])}(?![^._ (\[])", key):
                    affixes = key[: match.start()], key[match.end() :]
                    if all(self.get_columns(name, affixes) for name in names[1:]):
                        yield affixes


@dataclass
class SurveyMatches:
    """`archives` is keyed by survey. `ranked_pairs` holds each survey's position rank and position columns."""

    archives: dict[str, str] = field(default_factory=dict)
    candidates: Candidates = field(default_factory=dict)
    scales: dict[str, float] = field(default_factory=dict)
    ranked_pairs: list[tuple[int, list[ColumnPair]]] = field(default_factory=list)


def match_surveys(columns: Sequence[str], specs: Mapping[str, Quantity], recipe_names: Sequence[str]) -> SurveyMatches:
    """`specs` holds every known quantity. Those in `recipe_names` may share a column with a survey's."""
    result, band_names = SurveyMatches(), parse_band_names(columns)
    claimed: set[str] = set()
    rejected: set[tuple[str, str]] = set()
    for key, survey in sorted(load_surveys().items(), key=lambda item: not item[1].exclusive):
        hidden = claimed | find_foreign_columns(band_names, survey)
        index = ColumnIndex([column for column in columns if column not in hidden])
        matches, excluded_columns = _match_dialects(index, survey)
        rejected |= {(key, column) for column in excluded_columns}
        for dialect, affixes, survey_columns in matches:
            result.archives[key] = dialect.archive
            result.scales |= dialect.scales
            for name, options in survey_columns.items():
                result.candidates[name] = tuple(dict.fromkeys(result.candidates.get(name, ()) + options))
                claimed.update(options if survey.exclusive else ())
            if len(matches) == 1:
                result.ranked_pairs.append((survey.position_rank, index.find_first_pairs(dialect.positions, affixes)))
    result.ranked_pairs.sort(key=lambda item: item[0])

    candidates, index = result.candidates, ColumnIndex(columns)
    assigned = {column for options in candidates.values() for column in options}
    for name, spec in specs.items():
        if (name not in candidates and not spec.beside) or name in recipe_names:
            options = index.find_aliased_columns(name, spec)
            if available := tuple(c for c in options if c not in assigned or c in candidates.get(name, ())):
                candidates[name] = available
    for key, name, column in list(assign_band_names(band_names, candidates)):
        if (key, column) not in rejected:
            result.archives.setdefault(key, "band names")
            candidates[name] = (*candidates.get(name, ()), column)
    return result


def _match_dialects(
    index: ColumnIndex, survey: PhotometricSurvey
) -> tuple[list[tuple[Dialect, _Affixes, Candidates]], set[str]]:
    """Return the best matches of `survey`, and the columns of the dialects that `unless` excludes.

    Matches without affixes are preferred, then those with the most quantities.
    """
    matches, excluded_columns = {}, set[str]()
    for dialect in survey.dialects:
        for affixes in {affixes for signature in dialect.marks for affixes in index.iter_affixes(signature)}:
            if _ERROR_AFFIX.search(" ".join(affixes)):
                continue
            candidates = _find_survey_columns(index, survey, dialect, affixes)
            if any(index.get_columns(name, affixes) or index.get_columns(name) for name in dialect.unless):
                excluded_columns.update(*(candidates.get(name, ()) for name in dialect.names))
            elif dialect.affixes or affixes == _NO_AFFIXES:
                score = (affixes == _NO_AFFIXES and bool(candidates), len(candidates))
                matches[dialect.archive, affixes] = score, (dialect, affixes, candidates)
    best_score = max((score for score, _ in matches.values()), default=None)
    return [match for _, (score, match) in sorted(matches.items()) if score == best_score], excluded_columns


def _find_survey_columns(
    index: ColumnIndex, survey: PhotometricSurvey, dialect: Dialect, affixes: _Affixes
) -> Candidates:
    candidates: Candidates = {}
    suffixes: dict[str, str] = {}
    ordered = sorted(survey.quantities.items(), key=lambda item: (bool(item[1].beside), item[1].kind == "motion_error"))
    for name, spec in ordered:
        archive_name = dialect.names.get(name, name)
        if spec.beside:
            suffix = suffixes.get(spec.beside, affixes[1])
            options = _find_adjacent(index, affixes[0] + archive_name, suffix, candidates.get(spec.beside, ()))
        elif spec.kind == "motion_error" and (column := _find_nearest(index, affixes[0] + archive_name, candidates)):
            options, suffixes[name] = (column,), column.strip().lower()[len(affixes[0] + archive_name) :]
        else:
            aliases = (name, archive_name, *spec.names)
            options = next(filter(None, (index.get_columns(alias, affixes) for alias in aliases)), ())
        if options:
            candidates[name] = options
    return candidates


def _find_nearest(index: ColumnIndex, stem: str, others: Candidates) -> str | None:
    """VizieR names the motion error of AllWISE, CatWISE and Gaia alike, so a join adds a suffix to all but one.
    Among several, return the one that is nearest to the survey's `others` columns."""
    keys = [key for key in index.by_key if key.startswith(stem) and _ANY_SUFFIX.fullmatch(key, len(stem))]
    if keys in ([], [stem]) or not others:
        return None
    centre = float(np.median([index.ordinals[columns[0]] for columns in others.values()]))
    return min((column for key in keys for column in index.by_key[key]), key=lambda c: abs(index.ordinals[c] - centre))


def _find_adjacent(index: ColumnIndex, stem: str, suffix: str, anchors: tuple[str, ...]) -> tuple[str, ...]:
    """AllWISE, Pan-STARRS1 and Gaia all have a `pmra`. Each survey's is adjacent to its error column, in `anchors`."""
    pattern = re.compile(f"{re.escape(stem)}({re.escape(suffix)})?{_JOIN_SUFFIX}")
    options = tuple(c for key, columns in index.by_key.items() if pattern.fullmatch(key) for c in columns)
    if len(anchors) != 1 or len(options) < 2:
        return options if anchors else ()
    for max_distance in (1, 2):
        if adjacent := tuple(c for c in options if abs(index.ordinals[c] - index.ordinals[anchors[0]]) <= max_distance):
            return adjacent
    return options
